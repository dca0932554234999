"""Follow a project's folder that was moved or copied. Stored configs hold absolute paths."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

#: A project's old folder, and its new one.
Move = tuple[Path, Path]

#: The keys of a stored config that may name a file of the project: at its top, and in a section.
_PATH_KEYS = ("python", "module_dir", "data")
_PATH_KEYS_BY_SECTION = {"model": "source", "framework": "path"}


def move_of(project: str | None, old_folder: str, new_folder: Path) -> list[Move]:
    """Return the project's move, if a folder inside it has moved and taken it along.

    That is so if the folder still has the same path below the project.
    """
    if not project or not Path(old_folder).is_relative_to(project):
        return []
    if Path(old_folder) == new_folder:
        return []
    below_project = Path(old_folder).relative_to(project).parts
    project_depth = len(new_folder.parts) - len(below_project)
    if new_folder.parts[project_depth:] != below_project:
        return []
    return [(Path(project), Path(*new_folder.parts[:project_depth]))]


def followed(path: Any, moves: Sequence[Move]) -> Any:
    """Return where a file of the project is now. Any other value is returned as it is."""
    if not isinstance(path, str):
        return path
    for old_project, new_project in moves:
        if Path(path).is_relative_to(old_project):
            new_path = new_project / Path(path).relative_to(old_project)
            if new_path.exists():
                return str(new_path)
    return path


def followed_config(document: Any, moves: Sequence[Move]) -> Any:
    """Return a cell's stored config, with today's paths of checkpoint, data, code and Python."""
    if not moves or not isinstance(document, dict):
        return document
    config = dict(document)
    for key in _PATH_KEYS:
        if key in config:
            config[key] = followed(config[key], moves)
    for section_name, key in _PATH_KEYS_BY_SECTION.items():
        section = config.get(section_name)
        if isinstance(section, dict) and key in section:
            config[section_name] = section | {key: followed(section[key], moves)}
    return config

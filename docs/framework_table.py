"""Write the table in docs/frameworks.md from the declarations. ``make docs`` runs this."""

import re
from pathlib import Path

import yaml

from duelbench.catalog.frameworks import BUILT_IN, Declaration
from duelbench.catalog.media import AUDIO, IMAGES, TEXT
from duelbench.catalog.precisions import PRECISIONS, Precision
from duelbench.catalog.tasks import TASKS, Task
from duelbench.core.abilities import declaration_of
from duelbench.core.keys import Setup

PAGE = Path(__file__).with_name("frameworks.md")
_PRESETS = Path(__file__).parents[1] / "conf/framework"
_TABLE = re.compile(r"^\| \|.*\n(\|.*\n)+", re.MULTILINE)


def declarations() -> dict[str, Declaration]:
    """Return each built-in framework's declaration, in the order in which they are declared."""
    by_name = {}
    for preset in _PRESETS.glob("*.yaml"):
        backend = yaml.safe_load(preset.read_text())["_target_"]
        by_name[preset.stem] = declaration_of(Setup(backend=backend))
    order = list(BUILT_IN.values())
    return dict(sorted(by_name.items(), key=lambda pair: order.index(pair[1])))


def has_task(declared: Declaration, task: Task, medium: str) -> bool:
    return task in declared.tasks and medium in declared.tasks[task].media


def tasks_and_media() -> list[tuple[Task, str]]:
    """Return each task with each medium that some framework runs it on."""
    return [
        (task, medium)
        for task in TASKS.values()
        for medium in (TEXT, IMAGES, AUDIO)
        if any(has_task(declared, task, medium) for declared in BUILT_IN.values())
    ]


def module_libraries() -> list[str]:
    """Return the libraries that a user's own module may be written in."""
    supports = [declared.modules for declared in BUILT_IN.values() if declared.modules]
    return list(dict.fromkeys(support.library for support in supports))


def has_modules_of(declared: Declaration, library: str) -> bool:
    return declared.modules is not None and declared.modules.library == library


def _title(task: Task, medium: str) -> str:
    if medium != TEXT:
        return f"`{task.name}` on {medium}"
    return f"`{task.name}` on {'texts' if task.takes_texts else 'random ids'}"


def _yes_or_no(is_so: bool) -> str:
    return "yes" if is_so else "no"


def _word_for(declared: Declaration, precision: Precision) -> str:
    support = declared.precisions.get(precision)
    if support and support.depends_on_hardware:
        return "some"
    return _yes_or_no(support is not None)


def _column(declared: Declaration) -> dict[str, str]:
    """Return one framework's words, by the titles of the rows."""
    words = {}
    for task, medium in tasks_and_media():
        words[_title(task, medium)] = _yes_or_no(has_task(declared, task, medium))
    for library in module_libraries():
        words[f"A {library} `module`"] = _yes_or_no(has_modules_of(declared, library))
    for name, precision in PRECISIONS.items():
        words[f"`{name}`"] = _word_for(declared, precision)
    words["`device=cuda`"] = _yes_or_no("cuda" in declared.devices)
    words["`tune` and `export`"] = _yes_or_no(declared.script is not None)
    return words


def page() -> str:
    """Return the page with its table made anew."""
    columns = {name: _column(declared) for name, declared in declarations().items()}
    lines = ["| | " + " | ".join(f"`{name}`" for name in columns) + " |"]
    lines.append("|---" * (len(columns) + 1) + "|")
    for title in next(iter(columns.values())):
        words = [column[title] for column in columns.values()]
        lines.append(f"| {title} | {' | '.join(words)} |")
    return _TABLE.sub("\n".join(lines) + "\n", PAGE.read_text(), count=1)


if __name__ == "__main__":
    PAGE.write_text(page())

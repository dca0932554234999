"""``launcher.json``: the launcher that a sweep last used, and that ``resume`` uses again."""

import json
from pathlib import Path

from duelbench.config.launcher import Launcher
from duelbench.core.formats import FORMAT, check_format
from duelbench.errors import BadInput, StoreError
from duelbench.store.folder.files import write_file

LAUNCHER = "launcher.json"


def read(sweep_folder: Path) -> Launcher:
    """Return the sweep's launcher. A sweep without the file has the default one."""
    path = sweep_folder / LAUNCHER
    try:
        document = json.loads(path.read_bytes())
        check_format(document)
        return Launcher(document["name"], dict(document["options"]))
    except FileNotFoundError:
        return Launcher()
    except OSError as error:
        raise StoreError.of("read", path, error) from None
    except (BadInput, ValueError, LookupError, TypeError) as error:
        raise BadInput(
            f"{path} cannot be used ({error}). Delete it, and name a hydra/launcher."
        ) from None


def write(sweep_folder: Path, launcher: Launcher) -> None:
    document = {"format": FORMAT, "name": launcher.name, "options": launcher.options}
    write_file(sweep_folder / LAUNCHER, json.dumps(document, indent=1))

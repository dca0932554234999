"""``duelbench export RUN_ID DIR``"""

import shlex
from argparse import Namespace

from duelbench.config import schema
from duelbench.config.arguments import run_id_in, split_overrides, store_named
from duelbench.deploy.exporting import export_run
from duelbench.deploy.target import free_folder
from duelbench.errors import BadInput
from duelbench.report.render.printable import printable

#: Keys of this machine, which a run does not store.
_MACHINE_KEYS = ("cache_dir", "cache_limit", "lock_dir")


def main(options: Namespace) -> int:
    names, overrides = split_overrides(options.arguments)
    if len(names) != 2:
        raise BadInput("export takes a run's id and a folder: duelbench export RUN_ID deploy.")
    typed_id, typed_folder = names
    run_id = run_id_in(typed_id)
    folder = free_folder(typed_folder)
    machine_keys = {}
    other_overrides = []
    for override in overrides:
        key, _, value = override.partition("=")
        if key in _MACHINE_KEYS:
            machine_keys[key] = schema.parse(key, value)
        else:
            other_overrides.append(override)
    tracking = store_named(other_overrides, "export")

    for sentence in export_run(run_id, folder, tracking, machine_keys, is_trusted=options.trust):
        print(printable(sentence))
    command = shlex.join(["python", f"{typed_folder.rstrip('/')}/predict.py", "FILE"])
    print(printable(f"To run it: {command}"))
    return 0

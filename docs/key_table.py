"""Print docs/keys.md, from the keys' declarations. ``make docs`` saves it."""

from duelbench.config.planning import plan_sweep
from duelbench.core.declare import Key, params_of
from duelbench.core.keys import SETUP_KEYS, SWEEP_KEYS, WORKLOAD_KEYS

PAGE = """\
# Keys

Write a key as `key=value`, or as `key=a,b,c` to sweep it. Names are read in any letter case, and \
`pytorch`, `tensorflow`, `gpu`, `bf16` and `fp16` mean what you expect.

<!-- `make docs` writes this page from src/duelbench/core/keys.py. -->

## The workload: what is computed

{}

## The setup: how it is computed

{}

## The whole sweep

These cannot be swept.

{}

`shape` and `experiment` name [presets](presets.md). `hydra.sweep.dir`, the sweep's folder, is \
among [Hydra's settings](hydra.md#hydras-settings).
"""


def page() -> str:
    """Return the page, with a table for each kind of key."""
    (default_cell,) = plan_sweep([]).plan.cells
    from_presets = params_of(default_cell.workload, default_cell.setup)
    tables = [table_of(keys, from_presets) for keys in (WORKLOAD_KEYS, SETUP_KEYS, SWEEP_KEYS)]
    return PAGE.format(*tables)


def table_of(keys: tuple[Key, ...], from_presets: dict[str, str]) -> str:
    """Return a table of the keys that have a help. One without a default shows its preset's."""
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key in keys:
        if not key.help:
            continue
        default = from_presets[key.param] if key.default == "" else key.default_text
        default_as_code = f"`{default}`" if default else ""
        meaning = f"{key.help}. {key.more}".strip()
        rows.append(f"| `{key.as_typed}` | {default_as_code} | {meaning} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(page(), end="")

"""Give each setup those of the ``options.*`` that its backend declares."""

from collections.abc import Sequence
from dataclasses import replace

from duelbench.cells import Cell
from duelbench.errors import BadInput, nearest
from duelbench.frameworks import declaration_of, refusal_of


def with_own_options(cells: Sequence[Cell]) -> tuple[list[Cell], list[str]]:
    """Also what was dropped. An option that no backend takes is bad input, as is a false mode."""
    fitted, taken = [], set()
    offered: set[str] = set()
    dropped: dict[tuple[str, str, str], str] = {}
    for cell in cells:
        setup, declared = cell.setup, declaration_of(cell.setup).options
        kept: dict[str, str] = {}
        offered |= declared.keys()
        for name, value in setup.options.items():
            option = declared.get(name)
            if option and (value == option.default or setup.device in option.devices):
                taken.add((name, value))
                kept |= {} if value == option.default else {name: value}
            else:
                where = f"{setup.framework} on {setup.device}" if option else setup.framework
                needs = option and f"It needs device={' or '.join(option.devices)}."
                dropped[name, value, where] = needs or ""
        if kept != setup.options:
            cell = replace(cell, setup=replace(setup, options=kept))
        if refusal := refusal_of(cell.setup):
            raise BadInput(f"framework={setup.framework}: {refusal}")
        fitted.append(cell)
    for (name, value, where), needs in dropped.items():
        if (name, value) not in taken:
            advice = needs or (nearest(name, offered) if offered else "It declares none.")
            raise BadInput(f"options.{name}={value}: {where} has no such option. {advice}")
    lacking = dict.fromkeys(f"options.{name} for {where}" for name, _, where in dropped)
    return fitted, [f"{', '.join(lacking)} (no such option)"] if lacking else []

"""Fit each setup to what its backend declares: devices, dtypes and ``options.*``."""

from collections.abc import Sequence
from dataclasses import replace

from duelbench.core.abilities import declaration_of, refusal_of
from duelbench.core.cells import Cell
from duelbench.core.keys import Setup
from duelbench.errors import BadInput, nearest


def with_own_dtypes(cells: Sequence[Cell]) -> tuple[list[Cell], list[str]]:
    """Also the pairings that were dropped. A dtype or device that no backend has is bad input."""
    kept: list[Cell] = []
    dropped: dict[str, Setup] = {}
    for cell in cells:
        setup, declared = cell.setup, declaration_of(cell.setup)
        if setup.dtype in (dtypes := declared.dtypes_on(setup.device)):
            kept.append(cell)
        else:
            what = f" with {setup.dtype}" * bool(dtypes)
            where = f" on {setup.device}" * (not dtypes or setup.precision in declared.precisions)
            dropped[setup.framework + what + where] = setup
    dtypes_left, devices_left = {c.setup.dtype for c in kept}, {c.setup.device for c in kept}
    for setup in dropped.values():
        if setup.dtype not in dtypes_left or setup.device not in devices_left:
            raise BadInput(f"framework={setup.framework}: {refusal_of(setup)}")
    return kept, list(dropped)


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
            if option and (value == option.default or not option.needs(setup.device, setup.mode)):
                taken.add((name, value))
                kept |= {} if value == option.default else {name: value}
            else:
                where = setup.framework
                if option:
                    is_of_the_mode = setup.device in option.devices
                    where += f"-{setup.mode}" if is_of_the_mode else f" on {setup.device}"
                dropped[name, value, where] = (
                    f"It needs {option.needs(setup.device, setup.mode)}." if option else ""
                )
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

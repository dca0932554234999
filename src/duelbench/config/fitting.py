"""Fit each setup to what its backend declares: devices, dtypes and ``options.*``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from duelbench.core.abilities import declaration_of, refusal_of
from duelbench.core.cells import Cell
from duelbench.core.keys import Setup
from duelbench.errors import BadInput, nearest


class Fitted(NamedTuple):
    """The cells that their backends can run, and phrases on what was dropped on the way."""

    cells: list[Cell]
    dropped: list[str]


class _LackingOption(NamedTuple):
    """An option that a setup was given, and that does not apply to it."""

    name: str
    value: str
    #: What lacks it: ``tf``, ``torch-eager`` or ``torch on cpu``.
    where: str
    #: The override under which it would apply, or None if the backend has no such option at all.
    needs: str | None


def with_declared_dtypes(cells: Sequence[Cell]) -> Fitted:
    """Drop the cells whose backend lacks their dtype or their device.

    A dtype or a device that is then left in no cell is bad input.
    """
    kept: list[Cell] = []
    dropped: dict[str, Setup] = {}
    for cell in cells:
        setup = cell.setup
        if setup.dtype in declaration_of(setup).dtypes_on(setup.device):
            kept.append(cell)
        else:
            dropped[_lacking_pairing(setup)] = setup

    dtypes_left = {cell.setup.dtype for cell in kept}
    devices_left = {cell.setup.device for cell in kept}
    for setup in dropped.values():
        if setup.dtype not in dtypes_left or setup.device not in devices_left:
            raise BadInput(f"framework={setup.framework}: {refusal_of(setup)}")
    return Fitted(kept, list(dropped))


def _lacking_pairing(setup: Setup) -> str:
    """Name what the setup's backend lacks: its device, its dtype, or that dtype on that device."""
    declaration = declaration_of(setup)
    if not declaration.dtypes_on(setup.device):
        return f"{setup.framework} on {setup.device}"
    if setup.precision not in declaration.precisions:
        return f"{setup.framework} with {setup.dtype}"
    return f"{setup.framework} with {setup.dtype} on {setup.device}"


def with_declared_options(cells: Sequence[Cell]) -> Fitted:
    """Take from each cell the options that do not apply to it, or that are at their default.

    An option that applies to no cell is bad input, and so is a mode or an option's value that the
    backend does not declare.
    """
    fitted: list[Cell] = []
    lacking: list[_LackingOption] = []
    applied: set[tuple[str, str]] = set()
    for cell in cells:
        for name, value in cell.setup.options.items():
            if _applies(name, value, cell.setup):
                applied.add((name, value))
            else:
                lacking.append(_lacking_option(name, value, cell.setup))
        fitted.append(_with_options_that_matter(cell))

    for option in lacking:
        if (option.name, option.value) not in applied:
            raise _no_such_option(option, cells)
    if not lacking:
        return Fitted(fitted, [])
    phrases = dict.fromkeys(f"options.{option.name} for {option.where}" for option in lacking)
    return Fitted(fitted, [f"{', '.join(phrases)} (no such option)"])


def _applies(name: str, value: str, setup: Setup) -> bool:
    """Return whether the setup takes that option. Its default suits every setup."""
    option = declaration_of(setup).options.get(name)
    if option is None:
        return False
    return value == option.default or not option.needs(setup.device, setup.mode, setup.dtype)


def _with_options_that_matter(cell: Cell) -> Cell:
    """Return the cell with only the options that change it, or refuse what is not declared."""
    declared = declaration_of(cell.setup).options
    kept = {
        name: value
        for name, value in cell.setup.options.items()
        if _applies(name, value, cell.setup) and value != declared[name].default
    }
    if kept != cell.setup.options:
        cell = replace(cell, setup=replace(cell.setup, options=kept))
    refusal = refusal_of(cell.setup)
    if refusal:
        raise BadInput(f"framework={cell.setup.framework}: {refusal}")
    return cell


def _lacking_option(name: str, value: str, setup: Setup) -> _LackingOption:
    option = declaration_of(setup).options.get(name)
    if option is None:
        return _LackingOption(name, value, setup.framework, needs=None)
    if setup.device not in option.devices:
        where = f"{setup.framework} on {setup.device}"
    elif option.dtypes and setup.dtype not in option.dtypes:
        where = f"{setup.framework} with {setup.dtype}"
    else:
        where = f"{setup.framework}-{setup.mode}"
    return _LackingOption(name, value, where, option.needs(setup.device, setup.mode, setup.dtype))


def _no_such_option(option: _LackingOption, cells: Sequence[Cell]) -> BadInput:
    declared = {name for cell in cells for name in declaration_of(cell.setup).options}
    if option.needs:
        advice = f"It needs {option.needs}."
    elif declared:
        advice = nearest(option.name, declared)
    else:
        advice = "It declares none."
    return BadInput(
        f"options.{option.name}={option.value}: {option.where} has no such option. {advice}"
    )

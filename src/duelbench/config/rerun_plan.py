"""Plan stored cells again, with the user's overrides on top."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from duelbench.config import (
    data_keys,
    grid,
    hydra_node,
    model_keys,
    module_keys,
    paths,
    schema,
    stored,
)
from duelbench.config.cell_builder import cell_of
from duelbench.config.fitting import with_own_options
from duelbench.config.launcher import launcher_of
from duelbench.config.lengths import Lengths
from duelbench.config.overrides import Axis, Overrides, is_interpolated, read_overrides
from duelbench.config.plan_checks import checked_plan
from duelbench.config.planning import Planned
from duelbench.config.presets import Presets, open_presets
from duelbench.config.variables import without_secrets
from duelbench.core.cells import Cell, grouped
from duelbench.core.declare import Flat, build
from duelbench.core.keys import Tracking
from duelbench.core.secrecy import scrubbed
from duelbench.errors import BadInput


@dataclass(frozen=True)
class Original:
    run_id: str
    document: Any  # the run's config.yaml
    was_baseline: bool
    started_ms: int


def read_tracking(arguments: Sequence[str], config_dirs: Sequence[str] = ()) -> Tracking:
    """Check the overrides, and tell which store they name."""
    with open_presets(config_dirs, None, arguments) as presets:
        overrides = _single_valued(arguments, presets)
    return build(Tracking, schema.DEFAULTS | {axis.key: axis.values[0] for axis in overrides.axes})


def plan_rerun(
    originals: Sequence[Original], arguments: Sequence[str], config_dirs: Sequence[str], trust: bool
) -> Planned:
    with open_presets(config_dirs, None, arguments) as presets:
        overrides = _single_valued(arguments, presets)
        groups = {axis.key: axis.values[0] for axis in overrides.axes if axis.is_group}
        composed = presets.compose(groups, overrides.hydra)
        hydra_node.check(composed, overrides, presets)
        today, locator = dict(schema.flatten(composed.tree)), paths.Locator(presets)
        # From hydra.job.env_set and env_copy, which count as typed.
        variables = (Axis(f"env.{n}", (v,)) for n, v in schema.parse("env", today["env"]).items())
        axes = (*variables, *overrides.axes)
        newest_first = sorted(originals, key=lambda original: -original.started_ms)
        flats = [_changed(original, axes, today, locator) for original in newest_first]
        flats, secrets = without_secrets(flats)
        lengths, typed = Lengths(secrets), {axis.key for axis in axes}
        module_keys.check_typed(typed, flats)
        if typed & {"model", "checkpoint", "data", "seq_len"}:
            if not trust:  # a checkpoint is looked up by its cell's interpreter, with its variables
                pairs = zip(newest_first, flats, strict=True)
                looked_up = (_cell(original, flat) for original, flat in pairs if not flat["data"])
                stored.require_consent(looked_up, _chosen_now(axes))
            usual = None if "seq_len" in typed else schema.parse("seq_len", today["seq_len"])
            flats = [f if f["module"] else lengths.applied(_with_a_length(f, usual)) for f in flats]
        cells, dropped = with_own_options(list(map(_cell, newest_first, flats)))
        cells = _distinct(
            newest_first, cells if "git_ref" in typed else _as_of(newest_first, cells)
        )
        if not trust:
            stored.require_consent(cells, _chosen_now(axes))
        for python in {cell.setup.python for cell in cells if cell.setup.python}:
            paths.interpreter(python)
        on_dropped = [f"Dropped {what}." for what in dropped]
        notes = [*on_dropped, *lengths.notes()]
        if len(cells) < len(originals):
            notes.append(f"{len(originals)} runs are {len(cells)} distinct cells; each runs once.")
        if any(schema.settings_of(flat) != schema.settings_of(flats[0]) for flat in flats):
            notes.append("The runs differ in settings of the whole sweep; the newest run's hold.")
        grid.set_values(composed, scrubbed({a.key: a.values[0] for a in axes if not a.is_group}))
        hydra = hydra_node.read(composed, overrides, presets)
        plan = checked_plan(cells, flats[0], secrets)
        notes += data_keys.read(plan.cells)
        return Planned(plan, hydra, launcher_of(composed.config), notes, secrets, on_dropped)


def _with_a_length(flat: Flat, usual: int | None) -> Flat:
    """Random ids need one, where the run had none. The user's rows do not."""
    return flat if flat["data"] else flat | {"seq_len": flat["seq_len"] or usual}


def _chosen_now(axes: Sequence[Axis]) -> set[str]:
    """Code that the user has just named needs no consent. A key beside it is not enough."""
    typed = {axis.key: axis.values[0] for axis in axes}
    pythons = (
        v for key, v in typed.items() if v and key.partition(".")[0] in ("python", "interpreters")
    )
    keys = {key for key, value in typed.items() if value is not None and value is not False}
    keys |= {"module_dir"} if "module" in keys else set()  # which has become the working folder
    return keys | {paths.interpreter(python) for python in pythons}


def _single_valued(arguments: Sequence[str], presets: Presets) -> Overrides:
    overrides = read_overrides(arguments, presets)
    for axis in overrides.axes:
        is_preset = axis.is_group and axis.key not in schema.GROUPS
        if len(axis.values) > 1 or is_preset or is_interpolated(axis.values):
            raise BadInput(
                f"{axis.key}={','.join(map(str, axis.values))}: stored cells take one plain value "
                "for a key. Give one, or start a new sweep."
            )
    return overrides


def _changed(original: Original, axes: Sequence[Axis], today: Flat, locator: paths.Locator) -> Flat:
    _, flat = stored.load_run(original.run_id, original.document)
    flat = _with_groups(flat, axes, today)
    flat["new_tokens"] = flat["new_tokens"] or today["new_tokens"]
    values = {axis.key: axis.values[0] for axis in axes if not axis.is_group}
    model_keys.check_model_settings(axes, flat)
    is_from_presets = any(axis.key == "model" for axis in axes)
    flat = model_keys.with_model_renamed(schema.assigned(flat, values), values, is_from_presets)
    return _located(flat, {axis.key: axis.values[0] for axis in axes}, locator)


def _with_groups(flat: Flat, axes: Sequence[Axis], today: Flat) -> Flat:
    """A typed group replaces the stored one whole, and a new model drops the old one's source."""
    typed = {axis.key for axis in axes}
    for axis in axes:
        if axis.is_group:
            group = {key: value for key, value in today.items() if key.startswith(axis.key + ".")}
            flat = {key: value for key, value in flat.items() if not key.startswith(axis.key + ".")}
            flat = schema.DEFAULTS | flat | {k: schema.parse(k, v) for k, v in group.items()}
    if typed & {"model", "checkpoint", "module"}:
        flat |= {"checkpoint": None, "revision": None, "trust_remote_code": False}
        flat |= {"weights": None} if typed & {"checkpoint", "module"} else {}
        flat |= {"module": None, "module_dir": None}
        flat |= {} if "module" in typed else {"inputs": None, "git_ref": None}
    return flat


def _located(flat: Flat, typed: Flat, locator: paths.Locator) -> Flat:
    """Only what was typed is looked up; the stored source and backend stay as they are."""
    wished = {"checkpoint": typed.get("checkpoint"), "python": typed.get("python")}
    wished |= {"data": typed.get("data"), "data_digest": typed.get("data_digest")}
    wished |= {"module": flat["module"] if typed.keys() & {"module", "module_dir"} else None}
    wished |= {} if "framework" in typed else {"framework._target_": "duelbench"}
    located, _ = locator.located(flat | wished)
    flat |= {key: located[key] for key in ("model.source", "framework.path", "module_dir")}
    flat |= {key: located[key] for key in ("data", "data_digest") if located["data"]}
    return flat | {"python": located["python"] or flat["python"]}


def _cell(original: Original, flat: Flat) -> Cell:
    if cell := cell_of(flat, stored.interpreter_in(original.document)):
        return cell
    raise BadInput(
        f"run {original.run_id}: {flat['framework.name']} with {flat['accelerator.name']} "
        "makes no sense. Override both framework and accelerator, or select other runs."
    )


def _as_of(originals: Sequence[Original], cells: Sequence[Cell]) -> list[Cell]:
    """With the commits that their refs stood for. One that stood for several gives way to them."""
    commits = [stored.load_cell(original.document).setup.git_commit for original in originals]
    pairs, found = list(zip(cells, commits, strict=True)), []
    of_ref = grouped(pairs, lambda pair: pair[0].setup.git_ref)
    is_ambiguous = {ref: len({commit for _, commit in own}) > 1 for ref, own in of_ref.items()}
    for cell, commit in pairs:
        if commit and (ref := cell.setup.git_ref):
            ref = commit[:12] if is_ambiguous[ref] else ref
            cell = replace(cell, setup=replace(cell.setup, git_ref=ref, git_commit=commit))
        found.append(cell)
    return found


def _distinct(originals: Sequence[Original], cells: Sequence[Cell]) -> list[Cell]:
    """Old baselines first, then as they were; of twins, the newest run is the one re-run."""
    ranked: dict[str, tuple[tuple[bool, int, int], Cell]] = {}
    for original, cell in zip(originals, cells, strict=True):
        # Two sweeps may each have called a different interpreter their first.
        while cell.id in ranked and ranked[cell.id][1].setup.python != cell.setup.python:
            cell = replace(cell, setup=replace(cell.setup, interpreter=cell.setup.interpreter + 1))
        rank = (
            not original.was_baseline,
            original.started_ms,
            int(original.document["cell"]["position"]),
        )
        ranked.setdefault(cell.id, (rank, replace(cell, rerun_of=original.run_id)))
    return [cell for _, cell in sorted(ranked.values(), key=lambda pair: pair[0])]

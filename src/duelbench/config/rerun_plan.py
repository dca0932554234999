"""Plan stored cells again, with the user's overrides on top."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
from duelbench.config.fitting import with_declared_options
from duelbench.config.launcher import launcher_of
from duelbench.config.lengths import Lengths
from duelbench.config.overrides import Axis, Overrides, is_interpolated, read_overrides
from duelbench.config.plan_checks import checked_plan
from duelbench.config.planning import Planned
from duelbench.config.presets import Composed, Presets, open_presets
from duelbench.config.variables import without_secrets
from duelbench.core.cells import Cell
from duelbench.core.declare import Flat, build
from duelbench.core.keys import Tracking
from duelbench.core.records import is_own_name
from duelbench.core.secrecy import scrubbed
from duelbench.errors import BadInput, one_after_another

#: With one of these typed, a stored ``seq_len`` may no longer suit the inputs.
_KEYS_THAT_CHANGE_THE_LENGTH = ("model", "checkpoint", "data", "seq_len")
#: So many digits of a commit stand in place of a ref that has meant several.
_SHORT_COMMIT_LENGTH = 12


@dataclass(frozen=True)
class Original:
    """A run that is to be repeated."""

    run_id: str
    #: What the run's config.yaml holds.
    document: Any
    was_baseline: bool
    started_ms: int


@dataclass(frozen=True)
class _Changes:
    """What a command changes in stored cells."""

    #: Each has one value.
    axes: tuple[Axis, ...]
    #: What today's presets set, under the groups that were typed. Its values are not parsed.
    presets: Flat

    @property
    def typed(self) -> Flat:
        """Every typed key with its value. A group's value is its preset's name."""
        return {axis.key: axis.values[0] for axis in self.axes}

    @property
    def groups(self) -> list[str]:
        return [axis.key for axis in self.axes if axis.is_group]

    @property
    def plain_values(self) -> Flat:
        """The typed keys that are no groups, with their values."""
        return {axis.key: axis.values[0] for axis in self.axes if not axis.is_group}

    def has_any(self, *keys: str) -> bool:
        """Return whether one of these keys was typed."""
        return any(axis.key in keys for axis in self.axes)


def read_tracking(arguments: Sequence[str], config_dirs: Sequence[str] = ()) -> Tracking:
    """Check the overrides, and return the store that they name."""
    with open_presets(config_dirs, None, arguments) as presets:
        command = _single_valued(arguments, presets)
    return build(Tracking, schema.DEFAULTS | {axis.key: axis.values[0] for axis in command.axes})


def plan_rerun(
    originals: Sequence[Original], arguments: Sequence[str], config_dirs: Sequence[str], trust: bool
) -> Planned:
    """Plan a sweep of the originals' cells, with these overrides.

    The settings of the whole sweep are those of the newest run. Without ``trust``, a stored config
    that chooses code to run is refused.
    """
    with open_presets(config_dirs, None, arguments) as presets:
        command = _single_valued(arguments, presets)
        groups = {axis.key: axis.values[0] for axis in command.axes if axis.is_group}
        composed = presets.compose(groups, command.hydra)
        hydra_node.check(composed, command, presets)
        changes = _changes_of(command, composed)

        newest_first = sorted(originals, key=lambda original: -original.started_ms)
        locator = paths.Locator(presets)
        flats = [_changed_config(original, changes, locator) for original in newest_first]
        flats, secrets = without_secrets(flats)
        module_keys.check_typed_model(changes.typed, flats)

        lengths = Lengths(secrets)
        if changes.has_any(*_KEYS_THAT_CHANGE_THE_LENGTH):
            if not trust:
                _require_consent_to_look_up(newest_first, flats, changes)
            flats = [_with_fitting_length(flat, changes, lengths) for flat in flats]

        cells, lacking_options = with_declared_options(list(map(_cell_of, newest_first, flats)))
        if not changes.has_any("git_ref"):
            cells = _with_stored_commits(newest_first, cells)
        cells = _distinct_in_order(newest_first, cells)
        if not trust:
            stored.require_consent(cells, _chosen_now(changes))
        for python in {cell.setup.python for cell in cells if cell.setup.python}:
            paths.interpreter(python)  # This refuses one that is gone.

        grid.set_values(composed, scrubbed(changes.plain_values))
        hydra = hydra_node.read(composed, command, presets)
        _check_stored_tags(newest_first[0], flats[0], changes)
        plan = checked_plan(cells, flats[0], secrets)

        dropped = [f"Dropped {phrase}." for phrase in lacking_options]
        notes = [
            *dropped,
            *lengths.notes(),
            *_notes_on_merging(flats, cells),
            *data_keys.read(plan.cells),
        ]
        return Planned(
            plan=plan,
            hydra=hydra,
            launcher=launcher_of(composed.config),
            notes=notes,
            secrets=secrets,
            dropped=dropped,
        )


def _single_valued(arguments: Sequence[str], presets: Presets) -> Overrides:
    """Read the overrides, and refuse a sweep, an interpolation, or a preset that could sweep."""
    command = read_overrides(arguments, presets)
    for axis in command.axes:
        could_sweep = axis.is_group and axis.key not in schema.GROUPS
        if len(axis.values) > 1 or could_sweep or is_interpolated(axis.values):
            raise BadInput(
                f"{axis.key}={','.join(map(str, axis.values))}: stored cells take one plain value "
                "for a key. Give one, or start a new sweep."
            )
    return command


def _changes_of(command: Overrides, composed: Composed) -> _Changes:
    """Return the changes. Variables from ``hydra.job.env_set`` and ``env_copy`` count as typed."""
    from_presets = dict(schema.flatten(composed.tree))
    variables = schema.parse("env", from_presets["env"])
    variable_axes = [Axis(f"env.{name}", (value,)) for name, value in variables.items()]
    return _Changes((*variable_axes, *command.axes), from_presets)


def _changed_config(original: Original, changes: _Changes, locator: paths.Locator) -> Flat:
    """Return a run's stored config with the changes."""
    _, flat = stored.load_run(original.run_id, original.document)
    for group in changes.groups:
        flat = _with_group_replaced(flat, group, changes.presets)
    if changes.has_any("model", "checkpoint", "module"):
        flat = _without_the_old_model(flat, changes)
    # A cell that generated nothing stored no length, and its new task may need one.
    flat["new_tokens"] = flat["new_tokens"] or changes.presets["new_tokens"]

    model_keys.check_settings(changes.axes, flat)
    flat = schema.with_values(flat, changes.plain_values)
    flat = model_keys.with_model_renamed(
        flat, changes.plain_values, is_from_presets=changes.has_any("model")
    )
    return _with_typed_paths_located(flat, changes, locator)


def _with_group_replaced(flat: Flat, group: str, from_presets: Flat) -> Flat:
    """Return the config with today's preset in place of all that it stored of that group."""
    prefix = f"{group}."
    kept = {key: value for key, value in flat.items() if not key.startswith(prefix)}
    new = {
        key: schema.parse(key, value)
        for key, value in from_presets.items()
        if key.startswith(prefix)
    }
    return schema.DEFAULTS | kept | new


def _without_the_old_model(flat: Flat, changes: _Changes) -> Flat:
    """Reset the keys that said where the stored model came from, since a new one is typed."""
    reset = ["checkpoint", "revision", "trust_remote_code", "module", "module_dir"]
    if changes.has_any("checkpoint", "module"):
        reset.append("weights")
    if not changes.has_any("module"):
        reset += ["inputs", "git_ref"]
    return flat | {key: schema.DEFAULTS[key] for key in reset}


def _with_typed_paths_located(flat: Flat, changes: _Changes, locator: paths.Locator) -> Flat:
    """Look up the paths that were typed. The stored source and backend stay as they are."""
    # The locator is shown a config that lacks each path which was not typed.
    typed = changes.typed
    to_locate = flat | {
        key: typed.get(key) for key in ("checkpoint", "python", "data", "data_digest")
    }
    if not changes.has_any("module", "module_dir"):
        to_locate["module"] = None
    if not changes.has_any("framework"):
        del to_locate["framework._target_"]
    located = locator.located(to_locate).flat

    updated = ["model.source", "framework.path", "module_dir"]
    if located["data"]:
        updated += ["data", "data_digest"]
    if located["python"]:
        updated.append("python")
    return flat | {key: located[key] for key in updated}


def _require_consent_to_look_up(
    originals: Sequence[Original], flats: Sequence[Flat], changes: _Changes
) -> None:
    """Refuse stored code before a checkpoint is looked up, by its cell's Python and variables.

    For a config with data nothing is looked up, since the data tells its medium.
    """
    cells = [
        _cell_of(original, flat)
        for original, flat in zip(originals, flats, strict=True)
        if not flat["data"]
    ]
    stored.require_consent(cells, _chosen_now(changes))


def _chosen_now(changes: _Changes) -> set[str]:
    """Return the keys and the Pythons that the user has just named, and that need no consent.

    To type some other key beside the stored code is not enough, and neither is null or false.
    """
    chosen = set()
    for key, value in changes.typed.items():
        if value is None or value is False:
            continue
        chosen.add(key)
        if value and key.partition(".")[0] in ("python", "interpreters"):
            chosen.add(paths.interpreter(value))
    if "module" in chosen:
        chosen.add("module_dir")  # With a new module, that has become the working folder.
    return chosen


def _with_fitting_length(flat: Flat, changes: _Changes, lengths: Lengths) -> Flat:
    """Return the config with a ``seq_len`` that suits its new model or data."""
    if flat["module"]:
        return flat
    # Random ids need a length, where the run had none. The user's rows do not.
    if not flat["data"] and not flat["seq_len"] and not changes.has_any("seq_len"):
        flat = flat | {"seq_len": schema.parse("seq_len", changes.presets["seq_len"])}
    return lengths.fitted(flat)


def _cell_of(original: Original, flat: Flat) -> Cell:
    cell = cell_of(flat, stored.interpreter_in(original.document))
    if cell is None:
        raise BadInput(
            f"run {original.run_id}: {flat['framework.name']} with {flat['accelerator.name']} "
            "makes no sense. Override both framework and accelerator, or select other runs."
        )
    return cell


def _with_stored_commits(originals: Sequence[Original], cells: Sequence[Cell]) -> list[Cell]:
    """Return the cells with the commits that their refs stood for when they ran.

    A ref that stood for several commits gives way to those, so that its cells stay apart.
    """
    commits = [stored.load_cell(original.document).setup.git_commit for original in originals]
    commits_by_ref: dict[str | None, set[str | None]] = {}
    for cell, commit in zip(cells, commits, strict=True):
        commits_by_ref.setdefault(cell.setup.git_ref, set()).add(commit)

    pinned = []
    for cell, commit in zip(cells, commits, strict=True):
        ref = cell.setup.git_ref
        if commit and ref:
            if len(commits_by_ref[ref]) > 1:
                ref = commit[:_SHORT_COMMIT_LENGTH]
            cell = replace(cell, setup=replace(cell.setup, git_ref=ref, git_commit=commit))
        pinned.append(cell)
    return pinned


class _Repeat(NamedTuple):
    """A cell, and the run that it repeats."""

    cell: Cell
    original: Original


def _distinct_in_order(newest_first: Sequence[Original], cells: Sequence[Cell]) -> list[Cell]:
    """Return each cell once, as a re-run of its newest run.

    Old baselines come first, and then the others in the order in which they ran.
    """
    by_id: dict[str, _Repeat] = {}
    for original, cell in zip(newest_first, cells, strict=True):
        # Two sweeps may each have called a different interpreter their first.
        while cell.id in by_id and by_id[cell.id].cell.setup.python != cell.setup.python:
            cell = replace(cell, setup=replace(cell.setup, interpreter=cell.setup.interpreter + 1))
        by_id.setdefault(cell.id, _Repeat(cell, original))

    def order(repeat: _Repeat) -> tuple[bool, int, int]:
        original = repeat.original
        position = int(original.document["cell"]["position"])
        return not original.was_baseline, original.started_ms, position

    repeats = sorted(by_id.values(), key=order)
    return [replace(cell, rerun_of=original.run_id) for cell, original in repeats]


def _check_stored_tags(newest: Original, flat: Flat, changes: _Changes) -> None:
    """Refuse a stored tag whose name duelbench has reserved since, and say what to type."""
    reserved = [
        name
        for name in flat["mlflow.tags"]
        if is_own_name(name) and not changes.has_any("mlflow.tags", f"mlflow.tags.{name}")
    ]
    if reserved:
        overrides = " ".join(f"mlflow.tags.{name}=null" for name in reserved)
        raise BadInput(
            f"run {newest.run_id} was tagged with {one_after_another(reserved, 'and')}, which "
            f"duelbench now logs itself. To re-run it without that, add: {overrides}"
        )


def _notes_on_merging(flats: Sequence[Flat], cells: Sequence[Cell]) -> list[str]:
    """Return notes on what was lost by making one sweep of the runs, which have a config each."""
    notes = []
    if len(cells) < len(flats):
        notes.append(f"{len(flats)} runs are {len(cells)} distinct cells; each runs once.")
    newest_settings = schema.settings_of(flats[0])
    if any(schema.settings_of(flat) != newest_settings for flat in flats):
        notes.append("The runs differ in settings of the whole sweep; the newest run's hold.")
    return notes

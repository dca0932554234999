"""What a ``tune`` command leaves open, and what it fixes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from duelbench.catalog.tasks import GENERATE, PREDICT, Task
from duelbench.config.planning import Planned, plan_sweep
from duelbench.core.abilities import why_unsupported
from duelbench.core.cells import Cell
from duelbench.core.decision import (
    ID_TAG,
    OUTCOME_TAG,
    STAGE_TAG,
    TIMING_KEYS,
    USUAL_MAX_KL,
    USUAL_MIN_AGREEMENT,
    WHY_TAG,
    Wishes,
)
from duelbench.core.keys import Setup, Workload
from duelbench.core.secrecy import shown
from duelbench.deploy.handing import refusal_of
from duelbench.errors import BadInput
from duelbench.tuning.task_choice import is_of_a_generator

#: The values that are searched for each key that the command leaves out, by the task.
_OPEN = {
    PREDICT: {"framework": "torch,ort,openvino", "accelerator": "none,torchscript,compile"},
    GENERATE: {"framework": "torch,ort", "accelerator": "none,compile"},
}
_KEYS_OF_GENERATION = {"chat", "new_tokens"}
_OWN_TAGS = (ID_TAG, STAGE_TAG, OUTCOME_TAG, WHY_TAG)
_REFUSED = {
    **{f"measure.{name}": "--minutes decides how long it times" for name in TIMING_KEYS},
    **dict.fromkeys(("time_rows", "judge_rows", "skip_rows"), "it divides the rows itself"),
    **dict.fromkeys(("across", "replica", "fail_fast"), "it arranges its races itself"),
    **dict.fromkeys(("experiment", "shape"), "it takes keys, and no preset of a sweep"),
    **{f"mlflow.tags.{name}": "it sets that tag itself" for name in _OWN_TAGS},
    "autograd": "that applies to neither task=predict nor task=generate",
    **dict.fromkeys(("module", "inputs", "git_ref"), "it needs a checkpoint's task and tokeniser"),
    "rate": "it finds the rates itself, under --goal capacity --max-p99 TIME --rate N",
    "baseline": "its baseline is plain PyTorch",
}


@dataclass(frozen=True)
class Space:
    planned: Planned
    typed: frozenset[str]  # the names of the keys
    workload: Workload
    baseline: Setup
    #: As they were typed, before dtypes and options are filled in. They have the most threads
    #: and the fewest instances.
    setups: list[Setup]

    def values_of(self, key: str) -> list[object] | None:
        """None where the key is left to the search."""
        owners = (vars(cell.workload) | vars(cell.setup) for cell in self.planned.plan.cells)
        return list(dict.fromkeys(one[key] for one in owners)) if key in self.typed else None


def space_of(arguments: Sequence[str], config_dirs: Sequence[str], wishes: Wishes) -> Space:
    """Return the space of a command with these overrides, or refuse them."""
    typed = {word.lstrip("+~").partition("=")[0].lower(): word for word in arguments}
    for name in (name for name in typed if name in _REFUSED):
        raise BadInput(f"tune takes no {shown(typed[name])}: {_REFUSED[name]}. Leave it out.")
    names = {name.removesuffix(".name") for name in typed}
    if not names & {"checkpoint", "model"}:
        raise BadInput("tune needs a model. Add checkpoint=, with a Hub id or a folder.")
    task = GENERATE if names & _KEYS_OF_GENERATION else PREDICT
    planned = _plan_for(task, arguments, names, config_dirs)
    generates = planned.plan.cells[0].workload.task_kind.generates
    if "new_tokens" in names and not generates:
        raise BadInput(f"tune takes {typed['new_tokens']} only for task=generate. Leave it out.")
    if task is PREDICT and (generates or ("task" not in names and is_of_a_generator(planned))):
        planned = _plan_for(GENERATE, arguments, names, config_dirs)
    return space_in(planned, frozenset(names), wishes)


def _plan_for(
    task: Task, arguments: Sequence[str], typed: Collection[str], config_dirs: Sequence[str]
) -> Planned:
    """Plan the command with that task and its open keys, as far as those were not typed."""
    open_keys = {"task": task.name, **_OPEN[task]}
    more = [f"{name}={values}" for name, values in open_keys.items() if name not in typed]
    return plan_sweep([*arguments, *more], config_dirs)


def wishes_for(space: Space, wishes: Wishes) -> Wishes:
    """Add the task's own default limit on answers, and refuse the limits of the other task."""
    if space.workload.task_kind.generates:
        return replace(wishes, max_kl=wishes.max_kl or USUAL_MAX_KL)
    of_generation = {"--max-kl": wishes.max_kl, "--max-first-token": wishes.max_first_token_ms}
    for flag, limit in of_generation.items():
        if limit is not None:
            raise BadInput(f"{flag} is for task=generate, not {space.workload.task}. Leave it out.")
    if wishes.min_agreement is None:
        return replace(wishes, min_agreement=USUAL_MIN_AGREEMENT)
    return wishes


def space_in(planned: Planned, typed: frozenset[str], wishes: Wishes) -> Space:
    """Return the space of a plan, in which the keys with the ``typed`` names are fixed."""
    cells = planned.plan.cells
    if planned.launcher.name != "basic":
        raise BadInput("tune measures where it is started. Leave out hydra/launcher.")
    for refusal in filter(None, map(refusal_of, cells)):
        raise BadInput(f"tune could not hand that over: {refusal}. See docs/tune.md.")
    _check_one_workload(cells, wishes)
    _check_goal(cells, wishes)
    reasons = [why_unsupported(cell.workload, cell.setup) for cell in cells]
    if all(reasons):
        raise BadInput(f"tune has nothing to try: {reasons[0]}.")
    threads = [cell.setup.threads for cell in cells]
    most = None if None in threads else max(filter(None, threads))
    fewest = min(cell.setup.instances for cell in cells)
    setups = {(s := replace(cell.setup, threads=most, instances=fewest)).id: s for cell in cells}
    notes = [note for note in planned.notes if note not in planned.dropped]
    baseline = _plain_pytorch(list(setups.values()))
    workload, own = cells[0].workload, replace(planned, notes=notes)
    return Space(own, typed, workload, baseline, list(setups.values()))


def _check_goal(cells: Sequence[Cell], wishes: Wishes) -> None:
    workload = cells[0].workload
    if wishes.goal == "latency" and any(cell.setup.instances > 1 for cell in cells):
        raise BadInput("instances make no call quicker. Add --goal throughput or --goal capacity.")
    if wishes.goal == "capacity" and not workload.task_kind.is_one_pass:
        raise BadInput(f"--goal capacity is for task=predict, not task={workload.task}.")
    if wishes.goal == "capacity" and workload.padding == "sorted":
        raise BadInput("requests are answered as they come, so capacity has no padding=sorted.")


def _check_one_workload(cells: Sequence[Cell], wishes: Wishes) -> None:
    searched = ("batch", "padding") if wishes.goal == "throughput" else ()
    first = vars(cells[0].workload)
    for cell in cells:
        for name, value in vars(cell.workload).items():
            if name not in (*searched, "id") and value != first[name]:
                cure = ", or add --goal throughput" * (name in ("batch", "padding"))
                raise BadInput(f"tune takes one value for {name}. Give one{cure}.")
        if cell.setup.interpreter:
            raise BadInput("tune takes one value for python. Give one.")


def _plain_pytorch(setups: Sequence[Setup]) -> Setup:
    """On the candidates' device, with their threads, and the variables that they all have."""
    like = next((setup for setup in setups if setup.framework == "torch"), setups[0])
    shared = {n: v for n, v in like.env.items() if all(s.env.get(n) == v for s in setups)}
    plain = plan_sweep(["framework=torch"]).plan.cells[0].setup
    return replace(
        plain,
        device=like.device,
        device_index=like.device_index,
        threads=like.threads,
        instances=like.instances,
        python=like.python,
        env=shared,
    )

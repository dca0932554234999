"""What a ``tune`` command leaves open, and what it fixes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from duelbench.catalog.tasks import PREDICT
from duelbench.config.planning import Planned, plan_sweep
from duelbench.core.cells import Cell
from duelbench.core.decision import ID_TAG, OUTCOME_TAG, STAGE_TAG, TIMING_KEYS, WHY_TAG, Wishes
from duelbench.core.keys import Setup, Workload
from duelbench.core.secrecy import shown
from duelbench.deploy.handing import refusal_of
from duelbench.errors import BadInput

_OPEN = {
    "task": PREDICT.name,
    "framework": "torch,ort,openvino",
    "accelerator": "none,torchscript,compile",
}
_OWN_TAGS = (ID_TAG, STAGE_TAG, OUTCOME_TAG, WHY_TAG)
_REFUSED = {
    **{f"measure.{name}": "--minutes decides how long it times" for name in TIMING_KEYS},
    **dict.fromkeys(("time_rows", "judge_rows", "skip_rows"), "it divides the rows itself"),
    **dict.fromkeys(("across", "replica", "fail_fast"), "it arranges its races itself"),
    **dict.fromkeys(("experiment", "shape"), "it takes keys, and no preset of a sweep"),
    **{f"mlflow.tags.{name}": "it sets that tag itself" for name in _OWN_TAGS},
    **dict.fromkeys(("autograd", "new_tokens"), "that does not apply to task=predict"),
    **dict.fromkeys(("module", "inputs", "git_ref"), "it needs a checkpoint's task and tokeniser"),
    "baseline": "its baseline is plain PyTorch",
}


@dataclass(frozen=True)
class Space:
    planned: Planned
    typed: frozenset[str]  # the names of the keys
    workload: Workload
    baseline: Setup
    #: As they were typed, before dtypes and options are filled in, and with the most threads.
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
    more = [f"{name}={values}" for name, values in _OPEN.items() if name not in names]
    planned = plan_sweep([*arguments, *more], config_dirs)
    return space_in(planned, frozenset(names), wishes)


def space_in(planned: Planned, typed: frozenset[str], wishes: Wishes) -> Space:
    """Return the space of a plan, in which the keys with the ``typed`` names are fixed."""
    cells = planned.plan.cells
    if planned.launcher.name != "basic":
        raise BadInput("tune measures where it is started. Leave out hydra/launcher.")
    for refusal in filter(None, map(refusal_of, cells)):
        raise BadInput(f"tune could not hand that over: {refusal}. See docs/tune.md.")
    _check_one_workload(cells, wishes)
    threads = [cell.setup.threads for cell in cells]
    most = None if None in threads else max(filter(None, threads))
    setups = {(s := replace(cell.setup, threads=most)).id: s for cell in cells}
    notes = [note for note in planned.notes if note not in planned.dropped]
    baseline = _plain_pytorch(list(setups.values()))
    workload, own = cells[0].workload, replace(planned, notes=notes)
    return Space(own, typed, workload, baseline, list(setups.values()))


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
        python=like.python,
        env=shared,
    )

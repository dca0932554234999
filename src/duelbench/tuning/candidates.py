"""The setups and shapes that are worth trying, from what the backends declare."""

import itertools
import math
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from duelbench.catalog.decoders import BLOCK_SIZE, KEEP_INT8
from duelbench.catalog.frameworks import Declaration
from duelbench.catalog.media import IMAGES
from duelbench.catalog.precisions import PRECISIONS, Precision
from duelbench.catalog.recipes import PLAIN, RECIPES
from duelbench.catalog.tasks import Task
from duelbench.core.abilities import declaration_of, why_unsupported
from duelbench.core.decision import Wishes
from duelbench.core.keys import Setup, Workload
from duelbench.data.source import is_on_texts
from duelbench.measure.host import machine
from duelbench.measure.workers.environment import threads_of
from duelbench.tuning.space import Space

_BATCHES = {"cpu": (4, 8, 16, 32, 64), "cuda": (16, 32, 64, 128, 256)}
#: For an image, a clip or a prompt to write after, which is the work of many texts.
_BATCHES_OF_COSTLY_ROWS = {"cpu": (1, 2, 4, 8, 16), "cuda": (4, 8, 32, 64, 128)}
#: The threads of each instance that are tried, as far as two such instances fit.
_THREADS_OF_AN_INSTANCE = (1, 2, 4, 8, 16)


class Layout(NamedTuple):
    """A way to share the cores among instances."""

    instances: int
    threads: int | None  # of each; None shares the cores evenly

    @property
    def keys(self) -> str:
        threads = f" threads={self.threads}" if self.threads else ""
        return f"instances={self.instances}{threads}"


def setups_in(space: Space, wishes: Wishes) -> tuple[list[Setup], list[str]]:
    """Return the baseline's rivals, and the dtypes left out because they would be emulated."""
    instructions = set(machine.facts().get("hardware.cpu_instructions", "").split())
    is_dtype_open = "dtype" not in space.typed
    found: dict[str, Setup] = {}
    emulated: dict[str, None] = {}
    task = space.workload.task_kind
    for typed in space.setups:
        declared = declaration_of(typed).for_task(task)
        dtypes = declared.dtypes_on(typed.device) if is_dtype_open else [typed.dtype]
        for dtype in dtypes:
            may_be_left_out = is_dtype_open and typed.device == "cpu"
            if may_be_left_out and _is_emulated(PRECISIONS[dtype], instructions):
                emulated[dtype] = None
                continue
            in_dtype = replace(typed, dtype=dtype)
            for setup in _with_options(in_dtype, declared, space.typed, wishes):
                if not why_unsupported(space.workload, setup):
                    found[setup.id] = setup
    found.pop(space.baseline.id, None)
    return list(found.values()), list(emulated)


def _is_emulated(precision: Precision, instructions: set[str]) -> bool:
    """Return whether a processor with these instructions only emulates the precision, slowly."""
    return bool(precision.fast_with) and instructions.isdisjoint(precision.fast_with)


def _with_options(
    setup: Setup, declared: Declaration, typed: Collection[str], wishes: Wishes
) -> Iterator[Setup]:
    """Yield the setup with each combination of the options that the command leaves open."""
    if setup.mode == "torchscript" and setup.precision.is_lossy:
        return
    is_pointless = {
        "compile_mode": setup.device != "cuda",
        "performance_hint": wishes.goal != "throughput",
        "tf32": not setup.precision.is_full,
    }
    choices = [
        [{} if value == option.default else {name: value} for value in option.tried]
        for name, option in declared.options.items()
        if option.tried
        and not option.needs(setup.device, setup.mode, setup.dtype)
        and f"options.{name}" not in typed
        and not is_pointless.get(name)
    ]
    for parts in itertools.product(*choices):
        added = {name: value for part in parts for name, value in part.items()}
        # Layers are kept in 8 bits for the sake of the answers, which larger blocks would undo.
        if not added.keys() >= {BLOCK_SIZE, KEEP_INT8}:
            yield replace(setup, options=setup.options | added)


def packages_of(setup: Setup, task: Task) -> dict[str, str | None]:
    """Return the packages that the setup needs, each with its extra if not the framework's own."""
    declared = declaration_of(setup)
    packages: dict[str, str | None] = dict.fromkeys(declared.packages)
    for support in (declared.precisions[setup.precision], declared.tasks[task]):
        if support.package:
            packages[support.package] = support.extra
    return packages


def with_the_recipe_before(setup: Setup) -> Setup | None:
    """Return the setup one step down the ladder of recipes, or None if it is at the bottom."""
    if setup.recipe is PLAIN:
        return None
    ladder = list(RECIPES.values())
    before = ladder[ladder.index(setup.recipe) - 1]
    options = without(setup.options, "recipe")
    if before is not PLAIN:
        options["recipe"] = before.name
    return replace(setup, options=options)


def without(options: dict[str, str], *names: str) -> dict[str, str]:
    return {name: value for name, value in options.items() if name not in names}


def shapes_in(space: Space, wishes: Wishes, medium: str, rows: float) -> list[Workload]:
    """Return the workload at each batch and padding to try. Setups are compared at the first."""
    batches = _batches_in(space, wishes, rows)
    first_padding, *other_paddings = _paddings_in(space, wishes, medium)
    leans_to_small = bool(wishes.max_p95_ms) and len(batches) > 1
    middle = batches[len(batches) // 2 - leans_to_small]
    nearest_first = sorted(batches, key=lambda batch: abs(math.log(batch / middle)))
    return [
        *(replace(space.workload, batch=batch, padding=first_padding) for batch in nearest_first),
        *(replace(space.workload, batch=middle, padding=padding) for padding in other_paddings),
    ]


def _batches_in(space: Space, wishes: Wishes, rows: float) -> list[int]:
    """Return the batch sizes to try, in rising order."""
    if typed := space.values_of("batch"):
        return sorted(int(str(batch)) for batch in typed)
    if wishes.goal != "throughput":
        return [1]
    is_cheap = is_on_texts(space.workload) and not space.workload.task_kind.generates
    usual = (_BATCHES if is_cheap else _BATCHES_OF_COSTLY_ROWS)[space.baseline.device]
    wanted = {1, *usual} if wishes.max_p95_ms else set(usual)
    return sorted(batch for batch in wanted if batch <= rows) or [1]


def _paddings_in(space: Space, wishes: Wishes, medium: str) -> list[str]:
    """Return the paddings to try, the most promising first."""
    if typed := space.values_of("padding"):
        return sorted(map(str, typed), reverse=True)
    is_searched = wishes.goal == "throughput" and space.workload.data and medium != IMAGES
    return ["sorted", "longest"] if is_searched else ["longest"]


def fewer_threads_in(space: Space, wishes: Wishes) -> list[int]:
    """Return the thread counts to try beside the baseline's, which is the most."""
    most = threads_of(space.baseline)
    usual = set()
    if space.baseline.device == "cpu":
        usual.add(machine.physical_cores())
        if wishes.goal == "latency":
            usual |= {most // 2, most // 4}
    counts = space.values_of("threads") or sorted(usual, reverse=True)
    return [count for count in counts if isinstance(count, int) and 0 < count < most]


def layouts_in(space: Space, wishes: Wishes) -> list[Layout]:
    """Return the layouts to try that have more instances than the baseline, the fewest first."""
    baseline, cores = space.baseline, machine.usable_cores()
    can_run_several = space.workload.task_kind.is_one_pass and sys.platform == "linux"
    if "instances" in space.typed:
        layouts = {
            Layout(one.setup.instances, one.setup.threads) for one in space.planned.plan.cells
        }
    elif wishes.goal == "latency" or baseline.device != "cpu" or not can_run_several:
        layouts = set()
    elif baseline.threads:
        typed_threads = {one.setup.threads or cores for one in space.planned.plan.cells}
        layouts = {Layout(cores // threads, threads) for threads in typed_threads}
    else:
        layouts = {Layout(cores // threads, None) for threads in _THREADS_OF_AN_INSTANCE}
        if machine.physical_cores() < cores:  # one for each core, whose sibling then stays idle
            layouts.add(Layout(machine.physical_cores(), 1))
    more = (layout for layout in layouts if layout.instances > baseline.instances)
    return sorted(more, key=lambda layout: (layout.instances, layout.threads or 0))

"""The setups worth trying, from what their backends declare, the most promising first."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from duelbench.catalog.media import IMAGES
from duelbench.catalog.precisions import PRECISIONS, Precision
from duelbench.core.abilities import declaration_of, is_exact
from duelbench.core.cells import Cell, grouped
from duelbench.core.decision import Wishes
from duelbench.core.keys import Setup, Workload
from duelbench.data.source import is_on_texts
from duelbench.measure.host import machine
from duelbench.measure.workers.environment import threads_of
from duelbench.tuning.space import Space

#: Guesses at the speed-up of a framework, a mode or an option; a precision declares its own.
#: They decide only the order of trying, and so what a short limit drops.
_GAINS = {
    "tf32=true": 1.5,
    "openvino": 1.7,
    "ort": 1.55,
    "compile": 1.2,
    "torchscript": 1.1,
    "fusions=true": 1.1,
    "performance_hint=throughput": 0.9,
    "compile_mode=reduce-overhead": 1.1,
}
#: In eager mode a quantised model is slower than float32: only a compiler makes it fast.
_GAIN_OF_EAGER_QUANTIZATION = 0.5
#: ONNX Runtime gains nothing by calibrating, so such a precision keeps this share of its guess.
_ORT_CALIBRATION_FACTOR = 0.8
_BATCHES = {"cpu": (4, 8, 16, 32, 64), "cuda": (16, 32, 64, 128, 256)}
#: For an image or a clip, which is the work of many texts.
_FEWER = {"cpu": (1, 2, 4, 8, 16), "cuda": (4, 8, 32, 64, 128)}


Key = tuple[str, int, str]


def key_of(cell: Cell) -> Key:
    """The same in every stage, though each has rows of its own."""
    return cell.setup.id, cell.workload.batch, cell.workload.padding


def family_of(setup: Setup) -> str:
    """The same for setups that run the same files, and so give the same answers."""
    kept = {name: value for name, value in setup.options.items() if name != "performance_hint"}
    return replace(setup, threads=None, options=kept).id


def packages_of(setup: Setup) -> list[str]:
    declared = declaration_of(setup)
    return [*declared.packages, *filter(None, [declared.precisions[setup.precision].package])]


def setups_in(space: Space, wishes: Wishes) -> tuple[list[Setup], list[str]]:
    """Without the baseline. Also the dtypes that this processor would only emulate."""
    offered = set(machine.facts().get("hardware.cpu_instructions", "").split())
    found: dict[str, Setup] = {}
    emulated: dict[str, None] = {}
    for typed in space.setups:
        is_open = "dtype" not in space.typed
        for dtype in declaration_of(typed).dtypes_on(typed.device) if is_open else [typed.dtype]:
            if is_open and typed.device == "cpu" and _is_emulated(PRECISIONS[dtype], offered):
                emulated[dtype] = None
                continue
            for setup in _with_options(replace(typed, dtype=dtype), space.typed, wishes):
                found[setup.id] = setup
    found.pop(space.baseline.id, None)
    return list(found.values()), list(emulated)


def _is_emulated(precision: Precision, instructions: set[str]) -> bool:
    """Return whether a processor with these instructions only emulates the precision, slowly."""
    return bool(precision.fast_with) and instructions.isdisjoint(precision.fast_with)


def _with_options(setup: Setup, typed: Collection[str], wishes: Wishes) -> Iterator[Setup]:
    if setup.mode == "torchscript" and setup.precision.is_lossy:
        return
    choices = [
        [{} if value == option.default else {name: value} for value in option.tried]
        for name, option in declaration_of(setup).options.items()
        if option.tried
        and not option.needs(setup.device, setup.mode, setup.dtype)
        and f"options.{name}" not in typed
    ]
    for parts in itertools.product(*choices):
        added = {name: value for part in parts for name, value in part.items()}
        is_pointless = {
            "compile_mode": setup.device != "cuda",
            "performance_hint": wishes.goal != "throughput",
            "tf32": not setup.precision.is_full,
        }
        if not any(map(is_pointless.get, added)):
            yield replace(setup, options=setup.options | added)


def _promise(setup: Setup) -> float:
    """Return a guess at the setup's speed-up over plain PyTorch."""
    precision = setup.precision
    gain = precision.expected_speedup
    if setup.mode == "eager" and precision.quantization:
        gain = _GAIN_OF_EAGER_QUANTIZATION
    if setup.framework == "ort" and precision.needs_calibration:
        gain *= _ORT_CALIBRATION_FACTOR
    words = [setup.framework, setup.mode, *map("=".join, setup.options.items())]
    return gain * math.prod(_GAINS.get(word, 1) for word in words)


def usual_build_s(setup: Setup) -> float:
    """About the least that a small model takes, once its export exists."""
    return 60 if setup.mode == "compile" else 25 if setup.precision.needs_calibration else 10


def in_order(setups: Collection[Setup], is_short: bool) -> list[Setup]:
    """The dearest of the promising ones runs beside the rest, unless time is too short for it.

    A lossless engine comes early in any case: it is the answer if int8 changes too much.
    """
    ranked = sorted(setups, key=lambda s: -_promise(s) / (usual_build_s(s) if is_short else 1))
    lossless = grouped(filter(is_exact, ranked), lambda setup: setup.framework).values()
    safe = [best for best, *_ in lossless if declaration_of(best).is_exported]
    safe.sort(key=lambda setup: "fusions" not in setup.options)  # whose export is the quicker
    front = [*safe, *ranked[:2]] if is_short else [*ranked[:1], *safe[:1], *ranked[1:2], *safe[1:]]
    return list({setup.id: setup for setup in (*front, *ranked)}.values())


def batches_in(space: Space, wishes: Wishes, rows: float) -> list[int]:
    """In rising order. The search begins with the middle one."""
    if typed := space.values_of("batch"):
        return sorted(int(str(batch)) for batch in typed)
    usual = (_BATCHES if is_on_texts(space.workload) else _FEWER)[space.baseline.device]
    wanted = {1, *usual} if wishes.max_p95_ms else set(usual)
    return sorted(b for b in wanted if b <= rows) or [1] if wishes.goal == "throughput" else [1]


def paddings_in(space: Space, wishes: Wishes, medium: str) -> list[str]:
    """The search begins with the first."""
    if typed := space.values_of("padding"):
        return sorted(map(str, typed), reverse=True)
    is_searched = wishes.goal == "throughput" and space.workload.data and medium != IMAGES
    return ["sorted", "longest"] if is_searched else ["longest"]


def variants_of(
    cell: Cell, space: Space, wishes: Wishes, shapes: Collection[Workload]
) -> list[Cell]:
    """With other threads, and in each of the other ``shapes``."""
    setup, most = cell.setup, threads_of(cell.setup)
    usual = {machine.physical_cores(), *((most // 2, most // 4) * (wishes.goal == "latency"))}
    counts = space.values_of("threads") or sorted(
        usual if setup.device == "cpu" else (), reverse=True
    )
    fewer = [count for count in counts if isinstance(count, int) and 0 < count < most]
    return [
        *(replace(cell, workload=shape) for shape in shapes),
        *(replace(cell, setup=replace(setup, threads=count)) for count in fewer),
    ]

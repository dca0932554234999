"""All that ``tune`` assumes before it has measured: how much a setup may gain, and what work costs.

These figures choose what is tried, and in which order. None is ever reported as a measurement.
"""

import math
from collections.abc import Mapping

from duelbench.catalog.decoders import KEPT_PERCENTAGES, block_size_in, kept_percentage_in
from duelbench.catalog.precisions import PRECISIONS
from duelbench.catalog.recipes import MIXED, RECIPES, SMOOTH
from duelbench.catalog.tasks import Task
from duelbench.core.abilities import declaration_of
from duelbench.core.keys import Setup

#: A short race cannot order two setups that are closer than this factor.
CLOSE = 1.1
#: The same for a capacity, which magnifies every error in a time.
CLOSE_IN_CAPACITY = 1.3
#: The most that other threads or instances, or another batch or padding, are thought to gain.
GAIN_OF_A_VARIANT = 1.5

_ENGINES = ("ort", "openvino")
#: The most by which one engine is thought to beat another.
_GAIN_OVER_ANOTHER_ENGINE = 1.5
#: A precision may gain this many times its expected speed-up.
_HOPE_FOR_A_PRECISION = 1.5
#: The most that each trait of a setup is thought to gain. Any other trait gains nothing.
_GAINS = {
    **dict.fromkeys(_ENGINES, 3),
    "compile on cpu": 1.8,
    "compile on cuda": 3,
    "torchscript on cpu": 1.4,
    "torchscript on cuda": 1.6,
    "quantised without a compiler": 0.4,
    "unfused": 0.95,
    "unfused and static": 1.3,
    "tf32=true": 2.5,
    "compile_mode=reduce-overhead": 2,
    "performance_hint=throughput": 1.3,
    "block_size=64": 1.1,
    "block_size=128": 1.15,
    **{f"keep_int8={kept}": 1 - int(kept) / 500 for kept in KEPT_PERCENTAGES},
}
#: Begins the trait of a precision in which a model generates.
_WRITING_IN = "writing in "

#: A KL divergence may be as little as this share of what that of a like setup suggests.
_HOPE_FOR_A_DIVERGENCE = 0.75

#: The recipes that give up speed for their answers.
SLOWER_RECIPES = (MIXED,)

#: What a recipe adds to a build.
_BUILD_S_OF_RECIPES = {SMOOTH: 5, MIXED: 20}
#: What a race costs beside its cells, and what a cell costs it beside its calls.
RACE_S = 4
CELL_S = 1.5
#: A cell's profile in the confirming race takes this long, or as long as so many of its calls.
PROFILE_S = 2.5
PROFILE_CALLS = 8
#: What further instances take to import their libraries, and what requests take to warm up.
INSTANCES_S = 6
REQUESTS_S = 8
#: For writing the folder, running its script, and logging the model.
HANDOVER_S = 12


def traits_of(setup: Setup, task: Task) -> frozenset[str]:
    """Return the ways in which the setup differs from plain PyTorch.

    One that has all the traits of another is expected to be as fast, times the gains of the rest.
    """
    declared = declaration_of(setup).for_task(task)
    traits = {f"{name}={value}" for name, value in setup.options.items()}
    if declared.is_exported:
        traits.add(setup.framework)
    elif setup.mode != "eager":
        traits.add(f"{setup.mode} on {setup.device}")
    elif setup.precision.is_lossy:
        traits.add("quantised without a compiler")
    if not setup.precision.is_full:
        traits.add(_WRITING_IN + setup.dtype if task.generates else setup.dtype)
    # Fusing is what one would do anyway, so it is the graph without it that has a trait.
    if "fusions" in declared.options:
        traits.discard("fusions=true")
        if "fusions" not in setup.options:
            # Fused kernels read floats, and so can stand in the way of static int8.
            traits.add("unfused and static" if setup.precision.needs_calibration else "unfused")
    # Each recipe builds on those before it.
    ladder = list(RECIPES.values())
    traits |= {f"recipe={recipe.name}" for recipe in ladder[1 : ladder.index(setup.recipe)]}
    return frozenset(traits)


def gain_of(traits: frozenset[str]) -> float:
    """Return the most that these traits together are thought to gain."""
    # In a set's own order, rounding would break ties by chance.
    return math.prod(map(_gain_of_trait, sorted(traits)))


def _gain_of_trait(trait: str) -> float:
    precision = PRECISIONS.get(trait.removeprefix(_WRITING_IN))
    if precision is None:
        return _GAINS.get(trait, 1)
    if trait.startswith(_WRITING_IN):
        return precision.expected_writing_speedup * _HOPE_FOR_A_PRECISION
    return precision.expected_speedup * _HOPE_FOR_A_PRECISION


def hopes_for_engines(scores: Mapping[frozenset[str], float]) -> dict[frozenset[str], float]:
    """Return the most that each engine may gain in float32, given these scores by their traits.

    Where plain PyTorch is unusually slow, one engine's gain shows that the other's is as unusual.
    """
    engines = [frozenset([name]) for name in _ENGINES]
    best = max(scores.get(engine, 0) for engine in engines)
    return {engine: max(gain_of(engine), best * _GAIN_OVER_ANOTHER_ENGINE) for engine in engines}


def promise_of(setup: Setup, task: Task) -> tuple[float, bool]:
    """Return a key that sorts setups by their hoped speed, and then by their chance to agree."""
    return gain_of(traits_of(setup, task)), setup.recipe.needs_calibration


def build_s(setup: Setup, task: Task) -> float:
    """Return about how long a model of BERT's size takes to export, quantise or compile."""
    if setup.mode == "compile":
        return 100  # since its first race repeats a good part of the work
    if task.generates:
        return 25 if setup.needs_calibration else 5
    quantising_s = 20 if setup.precision.needs_calibration else 10
    return quantising_s + _BUILD_S_OF_RECIPES.get(setup.recipe, 0)


def least_kl(setup: Setup, known: Setup, known_kl: float) -> float:
    """Return the least KL divergence to hope for, given that of a setup with the same dtype.

    Larger blocks are no better. What is left in 4 bits is the part that does least harm, so the
    divergence may fall with the square of its share.
    """
    if block_size_in(setup.options) < block_size_in(known.options):
        return 0
    share, known_share = (1 - kept_percentage_in(one.options) / 100 for one in (setup, known))
    return _HOPE_FOR_A_DIVERGENCE * known_kl * min(share / known_share, 1) ** 2

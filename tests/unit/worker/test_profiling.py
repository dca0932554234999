"""Kinds of operators, and how a call's time is shared out among kernels."""

import random

import pytest

from duelbench.worker.profiling import xla
from duelbench.worker.profiling.attribution import outside_ms, time_by_operator
from duelbench.worker.profiling.events import Event, Kernel
from duelbench.worker.profiling.kinds import kind_of

NAMES = {
    "matmul": "aten::linear aten::addmm _MklNativeFusedMatMul DynamicQuantizeMatMul MatMulNBits "
    "FullyConnected aten::conv2d QLinearConv mkldnn::_linear_pointwise aten::_int_mm "
    "_MklNativeFusedConv2D aten::_addmm_activation",
    "attention": "aten::scaled_dot_product_attention GroupQueryAttention _MklSoftmax aten::bmm",
    "elementwise": "aten::add_ AddV2 aten::native_layer_norm_backward BiasGelu MVN "
    "aten::log_softmax aten::_foreach_mul_ FusedBatchNormV3 aten::max_pool2d",
    "movement": "aten::_to_copy _MklTranspose GatherND ConcatV2 Convert ResourceGather Reorder",
    "unattributed": "my::kernel NonMaxSuppression aten::fft_rfft",
}


@pytest.mark.parametrize("kind", NAMES)
def test_each_engines_names_get_their_kind_and_an_unknown_one_gets_none(kind):
    assert {name: kind_of(name) for name in NAMES[kind].split() if kind_of(name) != kind} == {}


@pytest.mark.parametrize("seed", range(20))
def test_kernels_that_overlap_add_up_to_the_time_in_which_any_ran(seed):
    chance = random.Random(seed)
    starts = [chance.randrange(100) for _ in range(30)]
    kernels = [Kernel(chance.choice("abc"), "matmul", s, s + chance.randrange(6)) for s in starts]
    busy = {ms for kernel in kernels for ms in range(kernel.start_ms, kernel.end_ms)}
    assert sum(time_by_operator(kernels).values()) == pytest.approx(len(busy))


def test_kernels_that_run_at_once_share_that_time():
    kernels = [Kernel("a", "matmul", 0, 10), Kernel("b", "movement", 6, 12)]
    assert time_by_operator(kernels) == {("a", "matmul"): 8, ("b", "movement"): 4}


@pytest.mark.parametrize(
    ("profiled_ms", "unprofiled_ms", "expected_ms"),
    [(30, 30, 10), (36, 30, 10), (36, 15, 0), (30, 50, 10)],
)
def test_what_the_profiler_adds_is_not_time_outside_kernels(
    profiled_ms, unprofiled_ms, expected_ms
):
    assert outside_ms(20, profiled_ms, unprofiled_ms) == expected_ms


def test_an_xla_kernel_goes_by_what_it_holds_and_lasts_until_its_end_in_another_thread():
    held = {
        "fusion.1": {"parameter", "dot", "add"},
        "fusion.2": {xla.BATCHED_DOT, "reduce"},
        "fusion.3": {"parameter", "transpose", "copy"},
        "fusion.4": {"parameter", "copy", "exponential-minus-one"},
        "loop": {"while"},
    }
    opcodes = {xla.Instruction("m", name): codes for name, codes in held.items()}
    events = [(Event(name, "a", at, at + 0.5), "m") for at, name in enumerate([*held, "other"])]
    events.append((Event("end: fusion.1", "b", 0.8, 0.9), None))
    kernels = sorted(xla.kernels_of(events, opcodes), key=lambda kernel: kernel.start_ms)
    kinds = ["matmul", "attention", "movement", "elementwise", "unattributed"]
    assert [kernel.kind for kernel in kernels] == kinds
    assert kernels[0][:4] == ("fusion", "matmul", 0, 0.9)

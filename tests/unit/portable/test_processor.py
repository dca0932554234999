"""How many bits of a weight a processor can multiply without overflow."""

import pytest

from duelbench.portable import processor


@pytest.mark.parametrize(
    ("machine", "flags", "cap", "bits"),
    [("x86_64", "avx2 avx512f", "", 7), ("x86_64", "avx2 avx_vnni", "", 8),
     ("x86_64", "avx512_vnni", "", 8), ("x86_64", "avx512_vnni", "avx2", 7),
     ("aarch64", "asimd", "", 8)],
)  # fmt: skip
def test_weights_lose_a_bit_only_where_products_would_overflow(
    monkeypatch, machine, flags, cap, bits
):
    monkeypatch.setattr(processor.platform, "machine", lambda: machine)
    monkeypatch.setattr(processor.Path, "read_text", lambda _: f"flags: sse2 {flags} bmi\n")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert processor.safe_weight_bits() == bits

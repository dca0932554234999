"""A small Transformer encoder, alone and with extra work of one kind in each call.

The extra work joins the outputs at one element, so that no engine can prune it.
"""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

_WIDTH = 512
_HEADS = 8
_LAYERS = 4


def _attended(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return nn.functional.scaled_dot_product_attention(queries, keys, values)


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(3))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 4 * _WIDTH),
            nn.GELU(),
            nn.Linear(4 * _WIDTH, _WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = (one(x).unflatten(2, (_HEADS, -1)).transpose(1, 2) for one in self.projections)
        x = x + _attended(*heads).transpose(1, 2).flatten(2)
        return x + self.feed_forward(x)


class _Net(nn.Module):
    def __init__(self, extra: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(_Layer() for _ in range(_LAYERS)))
        self.extra = extra

    def forward(self, x: Tensor) -> Tensor:
        x = self.layers(x)
        return x if self.extra is None else x + 1e-6 * self.extra(x).flatten()[0]


def _attention(x: Tensor) -> Tensor:
    """Attend over one long sequence, which is the same memory in narrow heads."""
    long = x.reshape(1, 4, -1, 64)
    for _ in range(8):
        long = _attended(long, long, long)
    return long


def _elementwise(x: Tensor) -> Tensor:
    for _ in range(50):
        x = torch.erf(torch.sin(x))
    return x


def _movement(x: Tensor) -> Tensor:
    backwards = torch.arange(x.shape[2] - 1, -1, -1)
    x = torch.cat([x] * 16)
    for _ in range(8):
        x = x[:, :, backwards]
    return x


def _outside(x: Tensor) -> Tensor:
    end_s = time.perf_counter() + 0.015
    while time.perf_counter() < end_s:
        pass
    return x


def plain() -> nn.Module:
    return _Net()


def matmul() -> nn.Module:
    return _Net(nn.Sequential(nn.Linear(_WIDTH, 5120), nn.Linear(5120, _WIDTH)))


def attention() -> nn.Module:
    return _Net(_attention)


def elementwise() -> nn.Module:
    return _Net(_elementwise)


def movement() -> nn.Module:
    return _Net(_movement)


def outside() -> nn.Module:
    return _Net(_outside)


def example(batch: int, seq_len: int) -> tuple[Tensor]:
    return (torch.randn(batch, seq_len, _WIDTH),)

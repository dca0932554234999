"""Round a linear layer's weights in blocks, each with a scale of its own."""

from typing import NamedTuple

import numpy as np

from duelbench.core.inputs import Array


class Blocks(NamedTuple):
    """A matrix in integers. A block is some consecutive inputs of one output."""

    #: By output, block and place in the block. They have a sign.
    integers: Array
    #: By output and block.
    scales: Array
    bits: int

    @property
    def packed(self) -> Array:
        """The integers as ``MatMulNBits`` takes them: unsigned, and with 4 bits two in a byte."""
        unsigned: Array = (self.integers.astype(np.int16) + 2 ** (self.bits - 1)).astype(np.uint8)
        if self.bits == 8:
            return unsigned
        return np.asarray(unsigned[..., 0::2] | unsigned[..., 1::2] << 4)

    def as_floats(self, inputs: int) -> Array:
        """Return the matrix that the integers stand for, by input and output."""
        by_output = (self.integers * self.scales[..., None]).reshape(len(self.scales), -1)
        return np.ascontiguousarray(by_output[:, :inputs].T)


def rounded(weights: Array, bits: int, block_size: int) -> Blocks:
    """Round a matrix, given by input and output, to the nearest integers of so many bits.

    There is one more negative integer than positive ones, so each block's largest weight gets it.
    """
    inputs, outputs = weights.shape
    filled = np.pad(weights.T, ((0, 0), (0, -inputs % block_size)))
    blocks = np.ascontiguousarray(filled).reshape(outputs, -1, block_size)
    lowest = -(2 ** (bits - 1))
    highs, lows = blocks.max(axis=-1), blocks.min(axis=-1)
    scales = np.where(highs > -lows, highs, lows) / np.float32(lowest)
    divisors = np.where(scales == 0, 1, scales)[..., None]
    integers = np.clip(np.rint(blocks / divisors), lowest, -lowest - 1).astype(np.int8)
    return Blocks(integers, scales, bits)

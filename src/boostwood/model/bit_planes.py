"""Conversion between a byte for each row of a block, and a mask for each bit of those bytes.

Row 64 j + b of the block is bit j of byte b of a mask. In that order, the conversion either way is
a transposition of 8 x 8 bits, which needs only shifts and XORs.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.vector import AVX512, Vector, load, reinterpret, store

BLOCK_ROWS = 512
MASK_BYTES, WORDS = BLOCK_ROWS // 8, BLOCK_ROWS // 64  # A mask has one bit for each row.
# The distance between two groups' bins, so that a row's are in different cache sets.
BIN_STRIDE = BLOCK_ROWS + 64
VECTOR_BYTES = 64 if AVX512 else 32  # eight vectors fit in the registers


@inline
def _swap_bits(low: Vector, high: Vector, shift: int, mask: int) -> tuple[Vector, Vector]:
    """Exchange the bits `mask << shift` of `low` with the bits `mask` of `high`."""
    difference = (low >> shift ^ high) & mask
    return low ^ difference << shift, high ^ difference


@inline
def _transpose_four(source: np.ndarray, offset: int) -> tuple[Vector, ...]:
    a = reinterpret(load(source, offset, VECTOR_BYTES), np.uint64)
    b = reinterpret(load(source, offset + MASK_BYTES, VECTOR_BYTES), np.uint64)
    c = reinterpret(load(source, offset + 2 * MASK_BYTES, VECTOR_BYTES), np.uint64)
    d = reinterpret(load(source, offset + 3 * MASK_BYTES, VECTOR_BYTES), np.uint64)
    (a, b), (c, d) = (
        _swap_bits(a, b, 1, 0x5555555555555555),
        _swap_bits(c, d, 1, 0x5555555555555555),
    )
    (a, c), (b, d) = (
        _swap_bits(a, c, 2, 0x3333333333333333),
        _swap_bits(b, d, 2, 0x3333333333333333),
    )
    return a, b, c, d


@inline
def transpose_bits(source: np.ndarray, out: np.ndarray) -> None:
    """Convert 512 bytes of `source` from rows to masks, or from masks to rows. It may be `out`."""
    for offset in range(0, MASK_BYTES, VECTOR_BYTES):
        first = _transpose_four(source, offset)
        second = _transpose_four(source, offset + 4 * MASK_BYTES)
        for j in range(4):
            low, high = _swap_bits(first[j], second[j], 4, 0x0F0F0F0F0F0F0F0F)
            store(out, offset + j * MASK_BYTES, reinterpret(low, np.uint8))
            store(out, offset + (j + 4) * MASK_BYTES, reinterpret(high, np.uint8))

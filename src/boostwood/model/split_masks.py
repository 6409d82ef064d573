"""The masks of a block of binned rows, from which any split's right rows take three loads.

A group's bins become nibble masks: the rows whose low, or high, nibble is at least 0, 1, 2 and so
on. A bin is at least t if its high nibble exceeds that of t, or if both nibbles are at least those
of t. A split that sends missing values right reads a copy of the high masks that includes them.

Each distinct categorical split has its own mask. Its bitset is a 16-bit word for each high nibble,
and a word is four subsets of the bin's low two bits. Words and subsets are stored as the XOR with
their predecessor, so the XOR of the terms up to a row's own is its bit of the bitset.
"""

from typing import Annotated

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.native import allocate_local
from boostwood._jit.struct import Struct, create_array_type
from boostwood._jit.vector import (
    Vector,
    count_set_bits,
    load,
    reinterpret,
    slice_from,
    splat,
    store,
)
from boostwood.binning.thresholds import CATEGORICAL
from boostwood.model.bit_planes import BIN_STRIDE, BLOCK_ROWS, MASK_BYTES, WORDS, transpose_bits

# The first masks are constant: all but one are empty, so the operands 0 send no row right.
FULL_MASK, N_CONSTANT_MASKS = 2, 4
NIBBLE_WORDS = 16 * WORDS

# `low` and `high` are the offsets of a group's nibble masks. A categorical group has none: the
# masks of its splits start at `low`, and its bitsets are constant after their first `n_words`.
GROUP = np.dtype(
    [(name, "i8") for name in ("low", "low_bits", "high", "high_bits")]
    + [(name, "i8") for name in ("first_bitset", "end_bitset", "n_words")]
)


class MaskLayout(Struct):
    groups: Annotated[np.ndarray, create_array_type(GROUP)]
    bitset_words: Annotated[np.ndarray, create_array_type(np.uint16, 2)]
    copy_offset: int  # From a high mask to its copy. It is a power of two above their offsets.
    size: int  # Of all masks, in words.


def create_mask_layout(
    n_thresholds: np.ndarray, split_groups: np.ndarray, codes: np.ndarray, bitsets: np.ndarray
) -> tuple[MaskLayout, np.ndarray]:
    """Return the layout for groups with `n_thresholds`, and each split's operands.

    A numeric split's code is its least right bin, plus 256 if missing values go right. A
    categorical split's is its index in `bitsets`, which hold the bins that go right.
    """
    groups, n_bits = np.zeros(len(n_thresholds), GROUP), np.frexp(n_thresholds + 1)[1]
    low_bits, high_bits = np.minimum(n_bits, 4), np.maximum(n_bits - 4, 0)
    sizes = ((1 << low_bits) + (1 << high_bits) + 1) * (n_bits > 0) * WORDS
    lows, end = np.cumsum(sizes) - sizes + N_CONSTANT_MASKS * WORDS, int(sizes.sum())
    highs, end = lows + (WORDS << low_bits), end + N_CONSTANT_MASKS * WORDS
    copy_offset = 1 << end.bit_length()
    operands = (
        highs[split_groups] + (codes >> 4 & 15) * WORDS + (codes >> 8) * np.int64(copy_offset)
    )
    operands |= lows[split_groups] + (codes & 15) * WORDS << 32
    splits = np.flatnonzero(n_thresholds[split_groups] == CATEGORICAL)
    words, first_bitset, indices = _list_bitsets(
        bitsets[codes[splits]], split_groups[splits], len(groups)
    )
    first_mask = copy_offset + end
    operands[splits] = FULL_MASK * WORDS | first_mask + indices * WORDS << 32
    groups["low"] = np.where(n_bits, lows, first_mask + first_bitset[:-1] * WORDS)
    groups["high"], groups["low_bits"], groups["high_bits"] = highs, low_bits, high_bits
    groups["first_bitset"], groups["end_bitset"] = first_bitset[:-1], first_bitset[1:]
    lengths = ((words != 0) * np.arange(1, 17, dtype=np.uint8)).max(axis=1)
    np.maximum.at(groups["n_words"], split_groups[splits], lengths[indices].astype(np.int64))
    size = first_mask + len(words) * WORDS
    layout = MaskLayout(groups=groups, bitset_words=words, copy_offset=copy_offset, size=size)
    return layout, operands


def _list_bitsets(
    bitsets: np.ndarray, split_groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the words of each group's distinct bitsets, its first one, and each split's."""
    keys = np.hstack([split_groups.astype(">u8")[:, None].view(np.uint8), bitsets])
    _, splits, indices = np.unique(keys.view("V40")[:, 0], return_index=True, return_inverse=True)
    words = bitsets[splits].view("<u2")
    words[:, 1:] ^= words[:, :-1]
    return words ^ words << 4, split_groups[splits].searchsorted(np.arange(n_groups + 1)), indices


@inline
def find_right_rows(masks: np.ndarray, operands: int, high_filter: int) -> Vector:
    """Return the mask of the rows that go right. `high_filter` is the result of `build_masks`.

    The split's `operands` are the offsets of its high and its low mask, 32 bits each.
    """
    high, low = slice_from(masks, operands & high_filter), operands >> 32
    return load(high, 0, WORDS) & load(masks, low, WORDS) | load(high, WORDS, WORDS)


@helper
def build_masks(layout: MaskLayout, bins: np.ndarray, masks: np.ndarray) -> int:
    """Fill in `masks`. Return the operand bits that select a high mask.

    They exclude `copy_offset`, and the copies are not made, unless a numeric value is missing.
    """
    planes = allocate_local(np.uint8, BLOCK_ROWS)  # One mask for each bit of the bins.
    all_present = splat(-1, WORDS)
    for index in range(N_CONSTANT_MASKS):
        store(masks, index * WORDS, splat(-np.int64(index == FULL_MASK), WORDS))
    for j in range(len(layout.groups)):
        group = layout.groups[j]
        transpose_bits(slice_from(bins, j * BIN_STRIDE), planes)
        if group.low_bits:
            _build_nibble_masks(planes, 0, group.low_bits, slice_from(masks, group.low))
            _build_nibble_masks(planes, 4, group.high_bits, slice_from(masks, group.high))
            store(masks, group.high + (WORDS << group.high_bits), splat(0, WORDS))
            all_present &= _find_present_rows(masks, group)
        else:
            _build_bitset_masks(layout, group, planes, slice_from(masks, group.low))
    if count_set_bits(all_present == -1) == WORDS:
        return layout.copy_offset - 1
    for j in range(len(layout.groups)):
        group = layout.groups[j]
        if group.low_bits:
            missing = _find_present_rows(masks, group) ^ -1
            for offset in range(group.high, group.high + (WORDS << group.high_bits) + 1, WORDS):
                store(masks, offset + layout.copy_offset, load(masks, offset, WORDS) | missing)
    return 0xFFFFFFFF


@inline
def _find_present_rows(masks: np.ndarray, group: np.record) -> Vector:
    return load(masks, group.low + WORDS, WORDS) | load(masks, group.high + WORDS, WORDS)


@inline
def _load_plane(planes: np.ndarray, bit: int) -> Vector:
    return reinterpret(load(planes, bit * MASK_BYTES, MASK_BYTES), np.int64)


@inline
def _build_nibble_masks(planes: np.ndarray, first_bit: int, n_bits: int, masks: np.ndarray) -> None:
    """Compute from a nibble's bit planes the masks of where it is at least 0, 1, 2 and so on."""
    store(masks, 0, splat(-1, WORDS))
    for bit in range(n_bits):
        plane, half = _load_plane(planes, first_bit + bit), WORDS << bit
        for offset in range(0, half, WORDS):
            lower = load(masks, offset, WORDS)
            store(masks, offset, plane | lower)
            store(masks, half + offset, plane & lower)


@inline
def _build_bitset_masks(
    layout: MaskLayout, group: np.record, planes: np.ndarray, out: np.ndarray
) -> None:
    subsets, highs = allocate_local(np.int64, NIBBLE_WORDS), allocate_local(np.int64, NIBBLE_WORDS)
    _build_nibble_masks(planes, 4, 4, highs)
    store(subsets, 0, splat(0, WORDS))
    for low in range(4):
        equal = (_load_plane(planes, 0) ^ (low & 1) - 1) & (_load_plane(planes, 1) ^ (low >> 1) - 1)
        for offset in range(0, WORDS << low, WORDS):
            store(subsets, (WORDS << low) + offset, load(subsets, offset, WORDS) | equal)
    from_8 = _load_plane(planes, 3)
    from_4, from_12 = from_8 | _load_plane(planes, 2), from_8 & _load_plane(planes, 2)
    for index in range(group.first_bitset, group.end_bitset):
        right = splat(0, WORDS)
        for high in range(group.n_words):
            word = np.int64(layout.bitset_words[index, high]) * WORDS
            term = load(subsets, word & 15 * WORDS, WORDS)
            term ^= load(subsets, word >> 4 & 15 * WORDS, WORDS) & from_4
            term ^= load(subsets, word >> 8 & 15 * WORDS, WORDS) & from_8
            term ^= load(subsets, word >> 12 & 15 * WORDS, WORDS) & from_12
            right ^= term & load(highs, high * WORDS, WORDS)
        store(out, (index - group.first_bitset) * WORDS, right)

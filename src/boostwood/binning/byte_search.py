"""Binning with AVX2: a binary search for 64 floats at once, which compares them byte by byte.

A float's key is an int32 that orders as the float does. A list of thresholds is preceded by the key
of NaN, so a value's bin is the number of keys in the list that are less than its own.

Each step of the search decides one bit of the bin, and looks up its thresholds by the higher bits,
in tables of 16 keys by [byte, key]. A step's later tables hold the XOR with the preceding one: a
negative index looks up 0, so the XOR of all lookups is the key from the right table.
"""

import numpy as np

from boostwood._jit.byte_vectors import look_up_bytes, split_bytes, subtract_saturating
from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import flip_negative_bits
from boostwood._jit.native import allocate_local
from boostwood._jit.shuffles import join_vectors
from boostwood._jit.vector import (
    Vector,
    count_set_bits,
    load,
    minimum,
    reinterpret,
    slice_from,
    splat,
    store,
    where,
)
from boostwood.binning.tiles import BINNING_BLOCK_ROWS
from boostwood.data.types import Array

SEARCH_LANES, TABLE_BYTES, BLOCK_BYTES = 64, 64, 4 * BINNING_BLOCK_ROWS
NAN_KEY, MAX_KEY = -(2**31), 2**31 - 1
SIGN_BITS = 0x00808080  # flipped, so that the low bytes compare as signed too


def create_search_tables(counts: Array, offsets: Array, thresholds: Array) -> tuple[Array, Array]:
    """Return the tables of the float32 lists `thresholds[offset : offset + count]`, and each
    list's offset in them. A list with a `count` of -1 has none."""
    n_keys = (counts + 1)[:, None] >> np.arange(8)
    sizes = TABLE_BYTES * ((n_keys >> 5) + (n_keys > 0)).sum(axis=1)
    tables = np.empty(sizes.sum(), np.int8)
    bits = (thresholds + np.float32(0)).view(np.int32)  # The addition turns -0.0 into 0.0.
    _fill_tables(counts, offsets, flip_negative_bits(bits), tables)
    return tables, np.cumsum(sizes) - sizes


@kernel
def _fill_tables(counts: Array, offsets: Array, keys: Array, tables: Array) -> None:
    start = 0
    for index in range(len(counts)):
        n_keys = counts[index] + 1
        for bit in range(_get_bit_length(n_keys) - 1, -1, -1):
            for i in range(16 * ((n_keys >> bit + 5) + 1)):
                position = ((2 * i + 1) << bit) - 1
                key = _get_key(keys, offsets[index], n_keys, position)
                key ^= _get_key(keys, offsets[index], n_keys, position - (32 << bit))
                for byte in range(4):
                    tables[start + TABLE_BYTES * (i >> 4) + 16 * byte + (i & 15)] = key >> 8 * byte
            start += TABLE_BYTES * ((n_keys >> bit + 5) + 1)


@inline
def _get_key(keys: Array, offset: int, n_keys: int, position: int) -> int:
    """Return the key at `position` of a padded list, or 0 before its start."""
    if 0 < position < n_keys:
        return int(keys[offset + position - 1] ^ SIGN_BITS)
    return 0 if position < 0 else (MAX_KEY if position else NAN_KEY) ^ SIGN_BITS


@inline
def _get_bit_length(number: int) -> int:
    """Return the bit length of a byte."""
    number |= number >> 1
    number |= number >> 2
    return count_set_bits(number | number >> 4)


@inline
def _load_bits(values: Array, start: int) -> Vector:
    """Return the bits of four values from `start`, and of four from `start + 16`."""
    x = join_vectors(load(values, start, 4), load(values, start + 16, 4))
    return where(x == x, reinterpret(x, np.int32), -1)  # the NaN whose key is least


@inline
def _split_keys(values: Array, key_bytes: Array) -> None:
    """Write the keys of a block of `values`, by [byte, value], with their SIGN_BITS flipped."""
    for start in range(0, BINNING_BLOCK_ROWS, 32):
        low, second = _load_bits(values, start), _load_bits(values, start + 4)
        third, high = _load_bits(values, start + 8), _load_bits(values, start + 12)
        planes = split_bytes(low, second, third, high)
        signs = planes[3] >> 7
        for byte in range(3):
            store(key_bytes, byte * BINNING_BLOCK_ROWS + start, planes[byte] ^ (signs ^ -128))
        store(key_bytes, 3 * BINNING_BLOCK_ROWS + start, planes[3] ^ signs & 127)


@inline
def _look_up_keys(tables: Array, offset: int, indices: Vector) -> tuple[Vector, ...]:
    return (
        look_up_bytes(load(tables, offset, 16), indices),
        look_up_bytes(load(tables, offset + 16, 16), indices),
        look_up_bytes(load(tables, offset + 32, 16), indices),
        look_up_bytes(load(tables, offset + 48, 16), indices),
    )


@inline
def _compare_byte(difference: Vector, is_greater: Vector) -> Vector:
    """Extend the comparison of the lower bytes, which is -1 if they are greater and otherwise 0."""
    return where(difference > is_greater, np.int8(-1), np.int8(0))


@inline
def search_bins(tables: Array, count: int, values: Array, finds_ties: bool, out: Array) -> bool:
    """Write the bins of a block of `values` under a list of `count` thresholds to `out`.

    With `finds_ties`, return whether any value equals a threshold.
    """
    key_bytes, has_ties = allocate_local(np.int8, BLOCK_BYTES), False
    _split_keys(values, key_bytes)
    for start in range(0, BINNING_BLOCK_ROWS, SEARCH_LANES):
        keys, bins = slice_from(key_bytes, start), slice_from(out, start)
        if finds_ties:  # constant arguments specialize the search
            has_ties |= _search_keys(tables, count, keys, True, bins)
        else:
            _search_keys(tables, count, keys, False, bins)
    return has_ties


@inline
def _search_keys(tables: Array, count: int, key_bytes: Array, finds_ties: bool, out: Array) -> bool:
    bins, offset = splat(np.int8(0), SEARCH_LANES), 0
    distances = splat(np.uint8(1), SEARCH_LANES)
    for bit in range(_get_bit_length(count + 1) - 1, -1, -1):
        indices, (a, b, c, d) = bins, _look_up_keys(tables, offset, bins)
        offset += TABLE_BYTES
        for _ in range(count + 1 >> bit + 5):
            indices -= 16
            changes = _look_up_keys(tables, offset, indices)
            a, b, c, d = a ^ changes[0], b ^ changes[1], c ^ changes[2], d ^ changes[3]
            offset += TABLE_BYTES
        a = subtract_saturating(load(key_bytes, 0, bins), a)
        b = subtract_saturating(load(key_bytes, BINNING_BLOCK_ROWS, bins), b)
        c = subtract_saturating(load(key_bytes, 2 * BINNING_BLOCK_ROWS, bins), c)
        d = subtract_saturating(load(key_bytes, 3 * BINNING_BLOCK_ROWS, bins), d)
        is_greater = _compare_byte(b, _compare_byte(a, splat(np.int8(0), bins)))
        bins = bins + bins - _compare_byte(d, _compare_byte(c, is_greater))
        if finds_ties:
            distances = minimum(distances, reinterpret(a | b | c | d, np.uint8))
    store(out, 0, reinterpret(bins, np.uint8))
    return count_set_bits(distances == 0) > 0

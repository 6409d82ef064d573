"""Fast factorization and lookup of Arrow or Polars strings with few, short distinct values.

Each string fits one vector, which is hashed and compared without branches. That is several times
faster than either library's own dictionary encoding, which would dominate the prediction time.
"""

from collections.abc import Mapping

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.native import allocate_local, copy_from_address, read_address
from boostwood._jit.shuffles import pack_mask, read_vector
from boostwood._jit.vector import (
    Vector,
    count_set_bits,
    iota,
    load,
    reduce_sum,
    reinterpret,
    store,
    where,
)
from boostwood.data.arrow_buffers import ArrowColumn, iterate_chunks
from boostwood.data.types import Array

# A key is the UTF-8 string, zero padding, and its length in the last byte. Short keys are faster.
SHORT_KEY_BYTES, KEY_BYTES = 32, 64
NULL_LENGTH = -1  # key 0 has this length
MAX_STRINGS, MAX_SLOTS = 8192, 1 << 15
MAX_PROBES = 256  # bounds the time that colliding strings can take
TOO_LONG, TOO_MANY = -1, -2
BATCH_ROWS = 128  # each step runs on a batch, so that the latencies of its rows overlap
BATCH_BYTES = BATCH_ROWS * KEY_BYTES
VIEW_BYTES, MAX_INLINE_BYTES = 16, 12
_ROW_BYTES = {b"u": 4, b"U": 8, b"vu": VIEW_BYTES}  # of an offset or a view, by Arrow's format
_HASH_FACTORS = np.random.default_rng(0).integers(-(2**31), 2**31, KEY_BYTES // 4, np.int32) | 1
_KEY_CODES = np.arange(-1, MAX_STRINGS, dtype=np.int32)

type _Strings = tuple[Array, Array, Array]  # each one's address, length, and its buffer's end


def factorize_strings(
    column: ArrowColumn, key_bytes: int = SHORT_KEY_BYTES
) -> tuple[list[str], Array] | None:
    """Return the distinct strings in order of appearance, and each row's code (-1 for null).

    Return None if a string has `KEY_BYTES` bytes or more, or there are more than `MAX_STRINGS`.
    """
    codes, slots = np.empty(len(column), np.int32), np.zeros(MAX_SLOTS, np.uint16)
    keys = np.empty((min(len(codes), MAX_STRINGS) + 1, key_bytes), np.int8)
    if (n_keys := _encode_column(column, slots, keys, 0, _KEY_CODES, codes)) < 0:
        can_widen = n_keys == TOO_LONG and key_bytes < KEY_BYTES
        return factorize_strings(column, KEY_BYTES) if can_widen else None
    packed = keys[1 : n_keys + 1].tobytes()
    starts = range(0, len(packed), key_bytes)
    return [packed[i : i + packed[i + key_bytes - 1]].decode() for i in starts], codes.astype(
        np.intp
    )


class StringIndex:
    """A hash table of distinct strings with a float32 each, which threads can share."""

    def __init__(self, values: Mapping[str, float]) -> None:
        texts = {text.encode(errors="surrogatepass"): value for text, value in values.items()}
        strings = [text for text in texts if len(text) < KEY_BYTES][:MAX_STRINGS]
        offsets, data = np.cumsum([0, *map(len, strings)]), np.frombuffer(b"".join(strings), "u1")
        is_short = np.diff(offsets).max(initial=0) < SHORT_KEY_BYTES
        self._keys = np.empty((len(strings) + 1, SHORT_KEY_BYTES if is_short else KEY_BYTES), "i1")
        self._slots = np.zeros(min(256 << len(strings).bit_length(), MAX_SLOTS), np.uint16)
        self._values = np.array([np.nan, *map(texts.get, strings)], np.float32).view(np.int32)
        layout = np.array([0, offsets.ctypes.data, data.ctypes.data]), offsets.itemsize, 0
        codes = np.empty(len(strings), np.int32)
        _encode_chunk(*layout, _HASH_FACTORS, self._slots, self._keys, 0, _KEY_CODES, codes)

    def look_up_strings(self, column: ArrowColumn) -> Array | None:
        """Return each row's value, NaN for null. Return None if the table lacks any string."""
        bits = np.empty(len(column), np.int32)  # A table with MAX_STRINGS accepts no new one.
        n_keys = _encode_column(column, self._slots, self._keys, MAX_STRINGS, self._values, bits)
        return None if n_keys < 0 else bits.view(np.float32)


def _encode_column(
    column: ArrowColumn, slots: Array, keys: Array, n_keys: int, key_codes: Array, codes: Array
) -> int:
    """Apply `_encode_chunk` to each chunk, until it fails."""
    for format_string, chunk in iterate_chunks(column):
        layout = np.array(chunk.buffers[: chunk.n_buffers]), _ROW_BYTES[format_string], chunk.offset
        n_keys = _encode_chunk(
            *layout, _HASH_FACTORS, slots, keys, n_keys, key_codes, codes[: chunk.length]
        )
        if n_keys < 0:
            break
        codes = codes[chunk.length :]
    return n_keys


@kernel
def _encode_chunk(
    buffers: Array,
    row_bytes: int,
    first_row: int,
    hash_factors: Array,
    slots: Array,
    keys: Array,
    n_keys: int,
    key_codes: Array,
    codes: Array,
) -> int:
    """Fill `codes` from `key_codes`, and return the new `n_keys`, or TOO_LONG or TOO_MANY."""
    addresses, lengths = allocate_local(np.int64, BATCH_ROWS), allocate_local(np.int64, BATCH_ROWS)
    strings = (addresses, lengths, allocate_local(np.int64, BATCH_ROWS))
    stop = first_row + len(codes)
    for start in range(first_row, stop, BATCH_ROWS):
        n, out = min(BATCH_ROWS, stop - start), codes[start - first_row :]
        if row_bytes == VIEW_BYTES:
            _locate_views(buffers, start, n, stop, strings)
        elif row_bytes == 4:
            _locate_offsets(buffers, start, n, stop, strings, np.int32, 4)
        else:
            _locate_offsets(buffers, start, n, stop, strings, np.int64, 8)
        for i in range(n if buffers[0] else 0):
            is_valid = read_address(buffers[0] + (start + i >> 3), np.uint8) >> (start + i & 7) & 1
            lengths[i] |= is_valid - 1  # NULL_LENGTH
        if keys.shape[1] == SHORT_KEY_BYTES:
            lanes = iota(np.int8, SHORT_KEY_BYTES)
            n_keys = _encode_batch(
                strings, n, lanes, hash_factors, slots, keys, n_keys, key_codes, out
            )
        else:
            all_lanes = iota(np.int8, KEY_BYTES)
            n_keys = _encode_batch(
                strings, n, all_lanes, hash_factors, slots, keys, n_keys, key_codes, out
            )
        if n_keys < 0:
            break
    return n_keys


@inline
def _locate_offsets(
    buffers: Array, start: int, n: int, stop: int, strings: _Strings, dtype: type, itemsize: int
) -> None:
    (addresses, lengths, ends), offsets, data = strings, buffers[1], buffers[2]
    end = data + read_address(offsets + stop * itemsize, dtype)
    for i in range(n):
        offset = read_address(offsets + (start + i) * itemsize, dtype)
        lengths[i] = read_address(offsets + (start + i + 1) * itemsize, dtype) - offset
        addresses[i], ends[i] = data + offset, end


@inline
def _locate_views(buffers: Array, start: int, n: int, stop: int, strings: _Strings) -> None:
    """A view is a length, then a short string, or a prefix, a data buffer's index and an offset."""
    (addresses, lengths, ends), views, sizes = strings, buffers[1], buffers[len(buffers) - 1]
    long_rows, n_long = allocate_local(np.int64, BATCH_ROWS), 0
    for i in range(n):
        view = views + (start + i) * VIEW_BYTES
        addresses[i], lengths[i], ends[i] = (
            view + 4,
            read_address(view, np.int32),
            views + stop * VIEW_BYTES,
        )
        long_rows[n_long] = i
        n_long += lengths[i] > MAX_INLINE_BYTES
    for j in range(n_long):
        i = long_rows[j]
        index = read_address(addresses[i] + 4, np.uint32)
        offset = read_address(addresses[i] + 8, np.uint32)
        if index < len(buffers) - 3:  # the view of a null can hold anything
            data = buffers[2 + index]
            addresses[i], ends[i] = data + offset, data + read_address(sizes + 8 * index, np.int64)


@inline
def _encode_batch(
    strings: _Strings,
    n: int,
    lanes: Vector,
    hash_factors: Array,
    slots: Array,
    keys: Array,
    n_keys: int,
    key_codes: Array,
    codes: Array,
) -> int:
    """`slots` is a hash table with linear probing. A slot holds a row of `keys`, or 0 if empty."""
    (addresses, lengths, ends), key_bytes = strings, count_set_bits(lanes == lanes)
    batch_keys, hashes = allocate_local(np.int8, BATCH_BYTES), allocate_local(np.uint32, BATCH_ROWS)
    factors, is_last = load(hash_factors, 0, reinterpret(lanes, np.int32)), lanes == key_bytes - 1
    store(keys, 0, where(is_last, np.int8(NULL_LENGTH), np.int8(0)))
    for i in range(n):
        address, length = addresses[i], lengths[i]
        if not NULL_LENGTH <= length < key_bytes:
            return TOO_LONG
        if address + key_bytes <= ends[i]:
            text = read_vector(address, np.int8, lanes)
        else:
            copy_from_address(
                batch_keys, i * key_bytes, address, max(min(length, ends[i] - address), 0)
            )
            text = load(batch_keys, i * key_bytes, lanes)
        key = where(is_last, np.int8(length), where(lanes < length, text, np.int8(0)))
        store(batch_keys, i * key_bytes, key)
        hashes[i] = reduce_sum(reinterpret(key, np.int32) * factors)
    for i in range(n):
        key, slot = load(batch_keys, i * key_bytes, lanes), np.int64(hashes[i]) * len(slots) >> 32
        index, n_probes = np.int64(slots[np.uint32(slot)]), 0
        while pack_mask(load(keys, index * key_bytes, lanes) == key) != pack_mask(lanes == lanes):
            if n_probes == MAX_PROBES or (index == 0 and n_keys == MAX_STRINGS):
                return TOO_MANY
            if index == 0:
                slots[slot] = n_keys = n_keys + 1
                store(keys, n_keys * key_bytes, key)
            else:
                slot, n_probes = (slot + 1) & (len(slots) - 1), n_probes + 1
            index = np.int64(slots[slot])
        codes[np.uint32(i)] = key_codes[np.uint32(index)]
    return n_keys

"""CityHash64 version 1.0.0 (Pike and Alakuijala, 2011), by which CatBoost identifies a category.

Later versions, which the libraries of that name implement, give other values. A helper receives its
integers as int64, so it converts them back to uint64.
"""

from collections.abc import Sequence

import numpy as np
from numpy import uint64

from boostwood._jit.decorators import helper, inline, kernel

_K0, _K1 = uint64(0xC3A5C85C97CB3127), uint64(0xB492B66FBE98F273)
_K2, _K3 = uint64(0x9AE16A3B2F90404F), uint64(0xC949D7C7509E6557)
_PAIR_MULTIPLIER = uint64(0x9DDFEA08EB382D69)


def hash_strings(strings: Sequence[str]) -> np.ndarray:
    """Return the low 32 bits of the hash of each string's UTF-8 bytes, as signed integers."""
    encoded = [string.encode(errors="surrogatepass") for string in strings]
    ends, hashes = np.cumsum([0, *map(len, encoded)]), np.empty(len(encoded), uint64)
    _hash_ranges(np.frombuffer(bytearray().join(encoded), np.uint8), ends, hashes)
    return hashes.astype(np.int32)


@kernel
def _hash_ranges(data: np.ndarray, ends: np.ndarray, hashes: np.ndarray) -> None:
    for i in range(len(hashes)):
        text = data[ends[i] : ends[i + 1]]
        if len(text) <= 32:
            hashes[i] = _hash_short(text)
        else:
            hashes[i] = _hash_medium(text) if len(text) <= 64 else _hash_long(text)


@helper
def _read_integer(text: np.ndarray, offset: int, n_bytes: int) -> uint64:
    value = uint64(0)
    for i in range(n_bytes):
        value |= uint64(text[offset + i]) << uint64(8 * i)
    return value


@inline
def _read_word(text: np.ndarray, offset: int) -> uint64:
    return _read_integer(text, offset, 8)


@helper
def _rotate_right(value: uint64, shift: int) -> uint64:
    return uint64(value) >> uint64(shift) | uint64(value) << uint64(64 - shift)


@helper
def _mix_bits(value: uint64) -> uint64:
    return uint64(value) ^ uint64(value) >> uint64(47)


@helper
def _hash_pair(low: uint64, high: uint64) -> uint64:
    mixed = _mix_bits(uint64(low ^ high) * _PAIR_MULTIPLIER)
    return _mix_bits((uint64(high) ^ mixed) * _PAIR_MULTIPLIER) * _PAIR_MULTIPLIER


@helper
def _hash_short(text: np.ndarray) -> uint64:
    n, length = len(text), uint64(len(text))
    if n > 16:
        a, b = _read_word(text, 0) * _K1, _read_word(text, 8)
        c, d = _read_word(text, n - 8) * _K2, _read_word(text, n - 16) * _K0
        low = _rotate_right(a - b, 43) + _rotate_right(c, 30) + d
        return _hash_pair(low, a + _rotate_right(b ^ _K3, 20) - c + length)
    if n > 8:
        last = _read_word(text, n - 8)
        return _hash_pair(_read_word(text, 0), _rotate_right(last + length, n)) ^ last
    if n >= 4:
        first = _read_integer(text, 0, 4)
        return _hash_pair(length + (first << uint64(3)), _read_integer(text, n - 4, 4))
    if n:
        low, high = uint64(text[0] + 256 * text[n >> 1]), uint64(n + 4 * text[n - 1])
        return _mix_bits(low * _K2 ^ high * _K3) * _K2
    return _K2


@helper
def _mix_block(text: np.ndarray, offset: int, a: uint64, z: uint64) -> tuple[uint64, uint64]:
    """Mix the two words at `offset` into `a`, and return two sums of rotations."""
    a, z = uint64(a), uint64(z)
    total = _rotate_right(a + z, 52) + _rotate_right(a, 37)
    a += _read_word(text, offset)
    total += _rotate_right(a, 7)
    a += _read_word(text, offset + 8)
    return a + z, total + _rotate_right(a, 31)


@helper
def _hash_medium(text: np.ndarray) -> uint64:
    n = len(text)
    head = _read_word(text, 0) + (uint64(n) + _read_word(text, n - 16)) * _K0
    v_low, v_high = _mix_block(text, 8, head, _read_word(text, 24))
    tail = _read_word(text, 16) + _read_word(text, n - 32)
    w_low, w_high = _mix_block(text, n - 24, tail, _read_word(text, n - 8))
    mixed = _mix_bits((v_low + w_high) * _K2 + (w_low + v_high) * _K0)
    return _mix_bits(mixed * _K0 + v_high) * _K2


@helper
def _hash_block(text: np.ndarray, offset: int, a: uint64, b: uint64) -> tuple[uint64, uint64]:
    """Return a 128-bit hash of the 32 bytes at `offset` and the seeds `a` and `b`."""
    first, last = uint64(a) + _read_word(text, offset), _read_word(text, offset + 24)
    total = first + _read_word(text, offset + 8) + _read_word(text, offset + 16)
    return total + last, _rotate_right(uint64(b) + first + last, 21) + _rotate_right(
        total, 44
    ) + first


@helper
def _hash_long(text: np.ndarray) -> uint64:
    n, y = len(text), _read_word(text, len(text) - 16) ^ _K1
    v_low, v_high = _hash_block(text, n - 64, uint64(n), y)
    w_low, w_high = _hash_block(text, n - 32, uint64(n) * _K1, _K0)
    z = (_read_word(text, n - 56) ^ _K0) + _mix_bits(v_high) * _K1
    x, y = _rotate_right(z + _read_word(text, 0), 39) * _K1, _rotate_right(y, 33) * _K1
    for start in range(0, (n - 1) & -64, 64):
        x = _rotate_right(x + y + v_low + _read_word(text, start + 16), 37) * _K1 ^ w_high
        y = _rotate_right(y + v_high + _read_word(text, start + 48), 42) * _K1 ^ v_low
        z = _rotate_right(z ^ w_low, 33)
        v_low, v_high = _hash_block(text, start, v_high * _K1, x + w_low)
        w_low, w_high = _hash_block(text, start + 32, z + w_high, y)
        x, z = z, x
    low = _hash_pair(v_low, w_low) + _mix_bits(y) * _K1 + z
    return _hash_pair(low, _hash_pair(v_high, w_high) + x)

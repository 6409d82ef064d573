"""Exponential, logarithm, float bits and random numbers for kernels.

They use only exactly rounded operations, so results are identical in every lane, on every machine.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.vector import (
    Vector,
    convert,
    maximum,
    minimum,
    multiply_add,
    reduce_sum,
    reinterpret,
    splat,
    where,
)

LN2_HIGH, LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which lands in the low bits


@inline
def exp(x: Vector) -> Vector:
    """Return e**x to 13 digits, with x clipped to ±700."""
    x = minimum(maximum(x, -700.0), 700.0)
    shifted = x * 1.4426950408889634 + ROUNDER
    exponent = shifted - ROUNDER
    r = x - exponent * LN2_HIGH - exponent * LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1.0 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    series = low + r4 * (middle + r4 * high)
    return series * reinterpret((reinterpret(shifted, np.int64) + 1023) << 52, np.float64)


@inline
def log(x: Vector) -> Vector:
    """Return the natural logarithm of positive, normal numbers to 14 digits."""
    bits = reinterpret(x, np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a factor between √½ and √2
    factor = reinterpret(bits - (exponent << 52), np.float64)
    s = (factor - 1.0) / (factor + 1.0)
    s2 = s * s
    s4 = s2 * s2
    low = (1.0 + s2 * (1 / 3)) + s4 * (1 / 5 + s2 * (1 / 7))
    high = (1 / 9 + s2 * (1 / 11)) + s4 * ((1 / 13 + s2 * (1 / 15)) + s4 * (1 / 17))
    power = convert(convert(exponent, np.int32), np.float64)
    return 2.0 * s * (low + s4 * s4 * high) + power * LN2_LOW + power * LN2_HIGH


def flip_negative_bits(bits: Vector) -> Vector:
    """Map an array of the bits of float32 to int32 keys that order as the floats do, or back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


_flip_negative_lanes = inline(flip_negative_bits)


@inline
def convert_floats_to_keys(values: Vector) -> Vector:
    return _flip_negative_lanes(reinterpret(values, np.int32))


@inline
def convert_keys_to_floats(keys: Vector) -> Vector:
    return reinterpret(_flip_negative_lanes(keys), np.float32)


@inline
def compute_abs(x: Vector) -> Vector:
    return where(x < 0.0, 0.0 - x, x)


@inline
def get_bits(x: float) -> int:
    return reduce_sum(reinterpret(splat(x, 1), np.int64))


@inline
def get_float(bits: int) -> float:
    return reduce_sum(reinterpret(splat(bits, 1), np.float64))


@inline
def order_bits(bits: int) -> int:
    """Map a float's bits to an integer that orders as the float does. It is its own inverse."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@inline
def get_next_float(x: float) -> float:
    """Return the least float greater than `x`, which is below infinity."""
    return get_float(order_bits(order_bits(get_bits(x + 0.0)) + 1))


@inline
def mix_seed(seed: Vector, index: Vector) -> Vector:
    """Return 63 random bits for `index` of the stream `seed`, for integers or vectors.

    This is SplitMix64. The masks make the signed shifts unsigned.
    """
    z = multiply_add(index + 1, -0x61C8864680B583EB, seed)
    z = multiply_add(z ^ ((z >> 30) & 0x3FFFFFFFF), -0x40A7B892E31B1A47, 0)
    z = multiply_add(z ^ ((z >> 27) & 0x1FFFFFFFFF), -0x6B2FB644ECCEEE15, 0)
    return (z ^ ((z >> 31) & 0x1FFFFFFFF)) & 0x7FFFFFFFFFFFFFFF

"""The vector operations that have their own IR for an instruction set, against NumPy."""

import numba
import numpy as np
from numpy.testing import assert_array_equal

from boostwood._jit.vector import convert, load, store


@numba.njit(_nrt=False)
def convert_both_ways(floats, integers, truncated, rounded):
    for i in range(0, len(floats), 8):
        store(truncated, i, convert(load(floats, i, 8), np.int64))
        store(rounded, i, convert(load(integers, i, 8), np.float64))


def test_convert_matches_astype_at_every_magnitude():
    rng, powers = np.random.default_rng(0), np.arange(64).repeat(32)
    floats = rng.uniform(-1, 1, len(powers)) * 2.0**powers
    floats[:8] = -0.0, 0.5, -1.5, 2.0**31, -(2.0**31), 2.0**32 - 0.5, 3 * 2.0**31, -(2.0**63)
    integers = rng.integers(-(2**63), 2**63, len(powers)) >> powers
    truncated, rounded = np.empty_like(integers), np.empty_like(floats)
    convert_both_ways(floats, integers, truncated, rounded)
    assert_array_equal(truncated, floats.astype(np.int64))
    assert_array_equal(rounded, integers.astype(np.float64))

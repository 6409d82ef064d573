"""The random number generator of the kernels, against SplitMix64 on Python's integers."""

import numba
import numpy as np
import pytest

from boostwood._jit.math import mix_seed
from boostwood._jit.vector import iota, store

SEEDS = [0, 1, 12345, 2**63 - 1, -7]


def compute_splitmix64(seed, index):
    z = (seed + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return (z ^ z >> 31) % 2**63


@numba.njit(_nrt=False)
def mix_constant_indices(seed):
    """LLVM knows the range of every operand, so it can prove that the products overflow."""
    return mix_seed(seed & 0xFFFF, 3), mix_seed(seed & 0xFF, 0), mix_seed(seed, 1)


@numba.njit(_nrt=False)
def mix_vector(seed, out):
    store(out, 0, mix_seed(seed, iota(np.int64, 8)))


@pytest.mark.parametrize("seed", SEEDS)
def test_mix_seed_wraps_with_constant_index(seed):
    arguments = (seed & 0xFFFF, 3), (seed & 0xFF, 0), (seed, 1)
    assert list(mix_constant_indices(seed)) == [compute_splitmix64(*pair) for pair in arguments]


@pytest.mark.parametrize("seed", SEEDS)
def test_mix_seed_matches_splitmix64_in_every_lane(seed):
    mix_vector(seed, out := np.zeros(8, np.int64))
    assert out.tolist() == [compute_splitmix64(seed, index) for index in range(8)]

"""The float32 screening of thresholds, against exact arithmetic."""

from fractions import Fraction

import numba
import numpy as np
import pytest

from boostwood.tree.cpu.gradients import create_quantized_gradients
from boostwood.tree.cpu.screening import screen_thresholds
from boostwood.tree.cpu.state import NODE, Grower

N_BINS = 64


@numba.njit(_nrt=False)
def screen_root(grower, prefix_sums, missing_right, mean, bound):
    return screen_thresholds(grower, 0, (prefix_sums, 0, N_BINS), missing_right, mean, bound)


def create_root(rng, n_table_rows, gradient_offset, hessian_spread):
    """Return a grower with one node of random rows, and that node's prefix sums."""
    gradients = create_quantized_gradients(n_table_rows, n_local_rows=0)
    n_rows, n_bits = int(rng.integers(2, min(n_table_rows, 3000))), 63 - gradients.count_bits
    hessians = hessian_spread ** -rng.random(n_rows) * 2.0 ** (n_bits - gradients.hessian_shift)
    values = (gradient_offset + rng.uniform(-1, 1, n_rows)) / (abs(gradient_offset) + 1)
    lanes = (
        (np.maximum(hessians.astype(np.int64), 1) << gradients.hessian_shift) + 1,
        (values * 2.0 ** (n_bits - 1)).astype(np.int64),
    )
    sums, bins = np.zeros((2, N_BINS), np.int64), rng.integers(N_BINS, size=n_rows)
    for lane_sums, lane in zip(sums, lanes, strict=True):
        np.add.at(lane_sums, bins, lane)
    nodes = np.zeros(1, NODE)
    nodes["count"] = n_rows
    grower = Grower.create_partial(gradients=gradients, nodes=nodes, sums=sums.sum(axis=1)[None])
    grower.l2 = rng.choice([0, 1e-6, 1, 1e6, 1e30]) * hessians.max()
    return grower, sums.cumsum(axis=1)


def compute_mean(grower):
    hessian, gradient = grower.sums[0].tolist()
    return gradient / ((hessian >> grower.gradients.hessian_shift) + 2 * grower.l2)


def compute_exact_ratios(grower, prefix_sums, missing_right, mean):
    """Return (G - mean L)² / (L R) for each bin whose sides have rows."""
    shift, total, ratios = grower.gradients.hessian_shift, int(grower.sums[0, 0]), {}
    left_sums = prefix_sums - prefix_sums[:, :1] * missing_right
    for bin, (hessian, gradient) in enumerate(left_sums.T.tolist()):
        if 0 < hessian < total:
            left = (hessian >> shift) + Fraction(grower.l2)
            right = (total >> shift) - (hessian >> shift) + Fraction(grower.l2)
            ratios[bin] = float((gradient - Fraction(mean) * left) ** 2 / (left * right))
    return ratios


@pytest.mark.parametrize("n_table_rows", [100, 5000, 2**20 - 1, 2**24])
@pytest.mark.parametrize("gradient_offset", [0, -3, 1e7])
@pytest.mark.parametrize("hessian_spread", [2, 1e12])
def test_screening_retains_every_threshold_that_reaches_bound(
    n_table_rows, gradient_offset, hessian_spread
):
    rng = np.random.default_rng(n_table_rows)
    for missing_right in [0, 1] * 10:
        grower, prefix_sums = create_root(rng, n_table_rows, gradient_offset, hessian_spread)
        mean = compute_mean(grower)
        ratios = compute_exact_ratios(grower, prefix_sums, missing_right, mean)
        for bound in sorted(ratios.values())[-3:]:
            first, stop = screen_root(grower, prefix_sums.ravel(), missing_right, mean, bound)
            assert all(first <= bin < stop for bin in ratios if ratios[bin] >= bound)


def test_screening_rejects_all_thresholds_just_below_bound():
    grower, prefix_sums = create_root(np.random.default_rng(0), 5000, 0, 2)
    grower.l2 = 2.0**36
    mean = compute_mean(grower)
    bound = 1.01 * max(compute_exact_ratios(grower, prefix_sums, 0, mean).values())
    first, stop = screen_root(grower, prefix_sums.ravel(), 0, mean, bound)
    assert first >= stop

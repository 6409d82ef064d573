"""The integrated Brier score, which estimates the score that uncensored times would give."""

import numpy as np
import pytest

from boostwood.metrics.brier_score import N_TIMES, compute_integrated_brier_score


@pytest.mark.parametrize("round_times", [np.asarray, np.ceil])
def test_censored_score_estimates_uncensored_score(round_times):
    rng = np.random.default_rng(0)
    hazards = rng.uniform(0.1, 1, 40_000)
    times, limits = round_times(rng.exponential([1 / hazards, np.full(40_000, 3)]))
    target = np.where(times <= limits, times, -limits)
    grid = np.linspace(*np.quantile(target[target > 0], [0.1, 0.9]), N_TIMES)
    expected = np.mean(((times > grid[:, None]) - np.exp(-np.outer(grid, hazards))) ** 2)
    actual = compute_integrated_brier_score(target, np.ones(40_000), lambda t: np.exp(-hazards * t))
    assert actual == pytest.approx(expected, rel=0.01)


def test_integer_weights_equal_repeated_rows():
    target, counts = np.array([1, -1, 2, -3, 4, 4.5]), np.array([2, 1, 3, 2, 1, 2])
    weighted = compute_integrated_brier_score(target, 1.0 * counts, lambda t: 1 / (1 + t))
    repeated = compute_integrated_brier_score(
        target.repeat(counts), np.ones(11), lambda t: 1 / (1 + t)
    )
    assert weighted == pytest.approx(repeated)

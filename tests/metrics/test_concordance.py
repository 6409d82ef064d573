"""The concordance index, against a comparison of all pairs."""

import numpy as np
import pytest
from survival_tables import create_signed_times

from boostwood.metrics.concordance import compute_concordance


@pytest.mark.parametrize("n_times", [1, 4, 10**6])
@pytest.mark.parametrize("n_risks", [1, 7, 10**6])
def test_concordance_matches_all_pairs(n_times, n_risks):
    rng = np.random.default_rng(0)
    target, risks = create_signed_times(150, n_times, rng), rng.integers(n_risks, size=150) / 3
    events, times = ~np.signbit(target), np.abs(target)
    outlives = (times[:, None] < times) | ((times[:, None] == times) & ~events)
    credits = (1 + np.sign(risks[:, None] - risks)) / 2
    for weights in (None, rng.uniform(0, 2, 150)):
        pair_weights = (
            events[:, None] * outlives * (1 if weights is None else np.outer(weights, weights))
        )
        expected = np.average(credits, weights=pair_weights)
        assert compute_concordance(target, risks, weights) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("target", [[-1.0, -2.0], [3.0, 3.0], [-1.0, 2.0]])
def test_concordance_without_comparable_pair_is_nan(target):
    assert np.isnan(compute_concordance(np.array(target), np.array([0.0, 1.0])))

"""The pooled baseline hazard, against the estimate with a step at every event."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from boostwood.boosting.baseline_hazard import (
    MIN_POOL_EVENTS,
    _assign_pools,
    fit_proportional_hazards,
)


def compute_kaplan_meier(target, query_times):
    events, times = ~np.signbit(target), np.abs(target)
    distinct = np.unique(times[events])
    factors = [1 - (events & (times == t)).sum() / (times >= t).sum() for t in distinct]
    return np.append(1, np.cumprod(factors))[np.searchsorted(distinct, query_times, "right")]


@pytest.mark.parametrize(
    ("round_times", "tolerance"),
    [
        (np.floor, 1e-12),
        (np.asarray, 0.005),
        (lambda times: np.where((times > 2) & (times < 5), 3.0, times), 0.005),
        (lambda times: np.exp(times) * 1e-9, 0.005),
    ],
    ids=["discrete", "continuous", "heaped", "skewed"],
)
def test_curve_without_features_matches_kaplan_meier(round_times, tolerance):
    rng = np.random.default_rng(0)
    times = round_times(np.minimum(rng.exponential(5, 3000), 9))
    target = np.where((rng.random(3000) < 0.8) & (times < times.max()), times, -times)
    curves = fit_proportional_hazards(target, None, np.full(3000, 1e4))
    query_times = np.concatenate([times[:200], times[:200] * 0.999, [0, 1e9]])
    actual = curves.predict_survival(np.array([1e4]), query_times)
    assert_allclose(actual, compute_kaplan_meier(target, query_times), atol=tolerance)


@pytest.mark.parametrize("n_events", [5, 9, 23, 400, 20_000])
def test_baseline_describes_no_single_event(n_events):
    rng = np.random.default_rng(0)
    times = np.sort(rng.lognormal(0, 2, n_events))
    assert np.bincount(_assign_pools(times, np.ones(n_events, int))).min() >= MIN_POOL_EVENTS
    curves = fit_proportional_hazards(times, None, rng.normal(size=n_events))
    assert len(curves.times) <= 1026
    assert not np.isin(times, curves.times).any()

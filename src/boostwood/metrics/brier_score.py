"""The Brier score of survival curves, with inverse probability of censoring weights."""

from collections.abc import Callable

import numpy as np

from boostwood.data.survival_target import decode_survival_target
from boostwood.data.types import Array
from boostwood.metrics.kaplan_meier import fit_kaplan_meier

N_TIMES = 50


def compute_integrated_brier_score(
    signed_times: Array, weights: Array, predict_survival: Callable[[float], Array]
) -> float:
    """Return the mean Brier score from the 10th to the 90th percentile of the event times.

    `predict_survival` maps a time to each row's probability. Rows whose outcome is known are
    weighted by the inverse probability of that, which is estimated without the features.
    """
    events, times = decode_survival_target(signed_times)
    if not events.any():
        return np.nan
    estimate, total = fit_kaplan_meier(signed_times, weights), 0.0
    event_weights = events * weights / estimate.follow_up[estimate.find_indices(times) - 1]
    bounds = np.quantile(times[events], [0.1, 0.9], weights=weights[events], method="inverted_cdf")
    for time in np.linspace(bounds[0], bounds[1], N_TIMES):
        is_at_risk, survival = times > time, predict_survival(time)
        total += (event_weights * survival**2)[~is_at_risk].sum()
        follow_up = estimate.follow_up[estimate.find_indices(time)]
        total += ((weights * (1 - survival) ** 2)[is_at_risk] / follow_up).sum()
    return float(total / N_TIMES / weights.sum())

"""The Kaplan-Meier estimates of the times until an event and until censoring."""

from typing import NamedTuple

import numpy as np

from boostwood.data.survival_target import decode_survival_target
from boostwood.data.types import Array


class KaplanMeier(NamedTuple):
    """The probabilities of no event and of no censoring: 1, then their values from each time on."""

    times: Array
    survival: Array
    follow_up: Array

    def find_indices(self, times: Array | float) -> Array:
        """Return the index of the probabilities at each of `times`."""
        return np.asarray(self.times.searchsorted(times, "right"))


def fit_kaplan_meier(signed_times: Array, weights: Array) -> KaplanMeier:
    """At equal times, events precede censoring. `weights` are positive."""
    events, times = decode_survival_target(signed_times)
    distinct, indices = np.unique(times, return_inverse=True)
    observed, censored = (np.bincount(indices, weights * x) for x in (events, ~events))
    at_risk = (observed + censored)[::-1].cumsum()[::-1]
    later = np.append(at_risk[1:], 0.0)
    survivors = later + censored
    followed = np.divide(later, survivors, out=np.ones(len(later)), where=survivors > 0)
    return KaplanMeier(
        distinct, *(np.append(1, x).cumprod() for x in (survivors / at_risk, followed))
    )

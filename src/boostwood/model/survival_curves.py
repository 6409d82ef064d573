"""The fitted mappings from a risk score to a survival curve."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from boostwood.data.types import Array

DISTRIBUTIONS = ("lognormal", "loglogistic", "weibull")
LOGNORMAL, LOGLOGISTIC, WEIBULL = range(3)
MAX_LOG_RISK = 300.0  # Sums and ratios of exponentials stay finite.


@dataclass(frozen=True)
class ProportionalHazards:
    """A piecewise linear cumulative hazard, which `exp(risk - center)` multiplies.

    It is 0 before the first knot and constant after the last. Two knots at one time are a jump.
    """

    times: Array
    cumulative_hazards: Array
    center: float

    def _compute_hazard_ratios(self, risks: Array) -> Array:
        return np.asarray(np.exp(np.clip(risks - self.center, -MAX_LOG_RISK, MAX_LOG_RISK)))

    def predict_survival(self, risks: Array, times: Array | float) -> Array:
        """Return the probability of no event up to and including `times`. Arguments broadcast."""
        hazards = np.interp(times, self.times, self.cumulative_hazards, left=0.0)
        exponents = self._compute_hazard_ratios(risks) * -hazards
        return np.asarray(np.exp(exponents, out=exponents))

    def predict_median_time(self, risks: Array) -> Array:
        hazards = math.log(2) / self._compute_hazard_ratios(risks)
        return np.asarray(np.interp(hazards, self.cumulative_hazards, self.times, right=np.inf))


@dataclass(frozen=True)
class AcceleratedFailureTime:
    """`(log(time) + risk + shift) / scale` is standard normal, logistic or minimum Gumbel."""

    distribution: str
    shift: float
    scale: float

    @np.errstate(divide="ignore", over="ignore")
    def predict_survival(self, risks: Array, times: Array | float) -> Array:
        """Return the probability of no event up to and including `times`. Arguments broadcast."""
        z = (risks + self.shift + np.log(times)) / self.scale
        if self.distribution == "weibull":
            return np.asarray(np.exp(-np.exp(z)))
        return np.asarray(ndtr(-z) if self.distribution == "lognormal" else expit(-z))

    @np.errstate(over="ignore")
    def predict_median_time(self, risks: Array) -> Array:
        median_z = math.log(math.log(2)) if self.distribution == "weibull" else 0.0
        return np.asarray(np.exp(median_z * self.scale - self.shift - risks))


type SurvivalCurves = ProportionalHazards | AcceleratedFailureTime

"""The Huber loss."""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.math import compute_abs
from boostwood._jit.vector import Vector, maximum, minimum, splat
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss, LossTerms
from boostwood.losses.quantile import estimate_quantile


def estimate_scale(values: Array) -> float:
    """Return the median of the nonzero absolute deviations from the median, or 1 if none exist."""
    deviations = np.abs(values - np.median(values))
    return float(np.median(deviations[deviations > 0])) if deviations.any() else 1.0


class HuberLoss(Loss):
    """`parameter` is delta, the absolute residual beyond which the loss is linear."""

    name = "huber"
    parameter_name = "huber_delta"
    leaf_update = "huber"

    @staticmethod
    @inline
    def compute_terms(delta: float, y_true: Vector, raw_score: Vector) -> LossTerms:
        residual = y_true - raw_score
        absolute_error = compute_abs(residual)
        clipped_error = minimum(absolute_error, delta)
        loss = clipped_error * (absolute_error - 0.5 * clipped_error)
        return loss, minimum(maximum(residual, -delta), delta), splat(1.0, 8)

    def compute_constant(self, dataset: Dataset, target: Array, weight: Array | None) -> Array:
        """Return the median, which is only approximately optimal."""
        return estimate_quantile(dataset, target, weight, 0.5)

    @classmethod
    def create_losses(cls, value: object, target: Array) -> list[Loss]:
        if value is None:
            return [cls(estimate_scale(column)) for column in target.T]
        return [cls(np.asarray(value, np.float64).item())] * target.shape[1]

    @property
    def tail_fraction(self) -> float:
        return 0.5

"""The log-cosh loss: a smooth regression loss that is robust to outliers."""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.math import compute_abs, exp, log
from boostwood._jit.vector import Vector, where
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss, LossTerms
from boostwood.losses.huber import estimate_scale
from boostwood.losses.quantile import estimate_quantile

SERIES_LIMIT = 0.01  # Below this |z|, Taylor series avoid the cancellation in the closed forms.
N_INIT_STEPS = 20


class LogCoshLoss(Loss):
    """`scale**2 * log(cosh(z))` for `z = residual / scale`, where `parameter` is the scale.

    The scale is estimated from the target, so the fit does not depend on the target's unit.
    """

    name = "log_cosh"

    @staticmethod
    @inline
    def compute_terms(scale: float, y_true: Vector, raw_score: Vector) -> LossTerms:
        """The true hessian vanishes exponentially in |z|, so Newton steps would diverge. This one
        is `tanh(z) / z`, that of the tightest quadratic upper bound: no step increases the loss."""
        residual = y_true - raw_score
        z = compute_abs(residual) / scale
        decay, z2, is_small = exp(-2.0 * z), z * z, z < SERIES_LIMIT
        tanh = where(
            is_small, z * (1.0 - z2 * (1 / 3 - z2 * (2 / 15))), (1.0 - decay) / (1.0 + decay)
        )
        loss = where(is_small, z2 * (1 / 2 - z2 * (1 / 12 - z2 / 45)), z + log(0.5 + 0.5 * decay))
        negative_gradient = scale * where(residual < 0.0, 0.0 - tanh, tanh)
        return scale * (scale * loss), negative_gradient, where(z > 0.0, tanh / z, 1.0)

    def compute_constant(self, dataset: Dataset, target: Array, weight: Array | None) -> Array:
        """Return the result of gradient descent from the median, on a row sample."""
        constant, scale = estimate_quantile(dataset, target, weight, 0.5), self.parameter
        sample = dataset.sample_values(target)
        weight = None if weight is None else dataset.sample_values(weight)
        for _ in range(N_INIT_STEPS):
            constant += scale * np.average(np.tanh((sample - constant) / scale), weights=weight)
        return dataset.collective.broadcast_value(constant)

    @classmethod
    def create_losses(cls, value: object, target: Array) -> list[Loss]:
        return [cls(estimate_scale(column)) for column in target.T]

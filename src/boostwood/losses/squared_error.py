"""Half the squared error."""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.vector import Vector, splat
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss, LossTerms


class SquaredErrorLoss(Loss):
    name = "squared_error"
    is_quadratic = True

    @staticmethod
    @inline
    def compute_terms(parameter: float, y_true: Vector, raw_score: Vector) -> LossTerms:
        residual = y_true - raw_score
        return 0.5 * residual * residual, residual, splat(1.0, 8)

    def compute_constant(self, dataset: Dataset, target: Array, weight: Array | None) -> Array:
        return np.array([dataset.collective.compute_mean(target, weight)])

"""The pinball loss of quantile regression, and the absolute error."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.vector import Vector, maximum, splat, where
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss, LossTerms


def estimate_quantile(dataset: Dataset, values: Array, weight: Array | None, alpha: float) -> Array:
    """Return the weighted quantile of a row sample of `values`, of shape (1,)."""
    sample = dataset.sample_values(values)
    weight = None if weight is None else dataset.sample_values(weight)
    return np.asarray(np.quantile(sample, [alpha], weights=weight, method="inverted_cdf"))


class QuantileLoss(Loss):
    """`parameter` is the quantile `alpha`, between 0 and 1."""

    name = "quantile"
    parameter_name: ClassVar[str | None] = "quantile"
    leaf_update = "quantile"

    @staticmethod
    @inline
    def compute_terms(alpha: float, y_true: Vector, raw_score: Vector) -> LossTerms:
        residual = y_true - raw_score
        # A tie gets the subgradient 0: trees could not separate it from rows of equal gradient.
        subgradient = where(y_true > raw_score, alpha, where(y_true < raw_score, alpha - 1.0, 0.0))
        return maximum(alpha * residual, (alpha - 1.0) * residual), subgradient, splat(1.0, 8)

    def compute_constant(self, dataset: Dataset, target: Array, weight: Array | None) -> Array:
        return estimate_quantile(dataset, target, weight, self.parameter)

    @classmethod
    def create_losses(cls, value: object, target: Array) -> list[Loss]:
        alphas = np.asarray(value, np.float64)
        increments = np.diff(alphas.ravel(), prepend=0, append=1)
        if alphas.ndim > 1 or not alphas.size or not (increments > 0).all():
            raise ValueError(
                "loss='quantile' needs a quantile between 0 and 1, or a strictly increasing list "
                f"of them, not {value!r}."
            )
        if alphas.ndim and target.shape[1] > 1:
            raise ValueError(
                f"A list for quantile needs a y of one column, but y has {target.shape[1]}."
            )
        losses: list[Loss] = [cls(alpha) for alpha in alphas.ravel().tolist()]
        return losses * int(target.shape[1])

    @property
    def tail_fraction(self) -> float:
        return min(self.parameter, 1 - self.parameter)


@dataclass(frozen=True)
class AbsoluteErrorLoss(QuantileLoss):
    """Half the absolute error."""

    parameter: float = 0.5

    name = "absolute_error"
    parameter_name = None

    @classmethod
    def create_losses(cls, value: object, target: Array) -> list[Loss]:
        return super().create_losses(0.5, target)

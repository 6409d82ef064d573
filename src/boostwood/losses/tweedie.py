"""Half the Tweedie deviance with a log link, including the Poisson and gamma deviances."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.math import exp
from boostwood._jit.vector import Vector
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss, LossTerms


@dataclass(frozen=True)
class TweedieLoss(Loss):
    """`parameter` is the variance power, from 1 to 2."""

    parameter: float = 1.5

    name = "tweedie"
    parameter_name: ClassVar[str | None] = "tweedie_power"
    link = "exp"
    is_nonnegative = False

    @staticmethod
    @inline
    def compute_terms(power: float, y_true: Vector, raw_score: Vector) -> LossTerms:
        low_rate, high_rate = 1.0 - power, 2.0 - power
        low, high = exp(low_rate * raw_score), exp(high_rate * raw_score)
        # The antiderivative of exp(rate * raw_score) is raw_score if the rate is 0.
        low_integral = low / low_rate if low_rate else raw_score
        high_integral = high / high_rate if high_rate else raw_score
        observed = y_true * low
        hessian = (power - 1.0) * observed + high_rate * high
        return high_integral - y_true * low_integral, observed - high, hessian

    def compute_constant(self, dataset: Dataset, target: Array, weight: Array | None) -> Array:
        return np.array([np.log(max(dataset.collective.compute_mean(target, weight), 1e-300))])

    @classmethod
    def create_losses(cls, value: object, target: Array) -> list[Loss]:
        loss = cls() if value is None else cls(np.asarray(value).item())
        return [loss] * target.shape[1]

    def validate_target(self, target: Array, is_training: bool) -> None:
        must_be_positive, minimum = self.parameter == 2, target.min()
        if minimum < 0 or (must_be_positive and minimum == 0):
            expected = "positive" if must_be_positive else "non-negative"
            raise ValueError(f"loss={self.name!r} needs a {expected} y, not {minimum:g}.")
        if is_training and not target.any(axis=0).all():
            raise ValueError(f"loss={self.name!r} needs a y that is not all zero.")

    def compute_hessian_unit(self, dataset: Dataset) -> float:
        return float(dataset.collective.compute_mean(dataset.target) ** (2 - self.parameter))

    def compute_init_score(self, dataset: Dataset) -> Array:
        if dataset.offset is None:
            return super().compute_init_score(dataset)
        offset = dataset.offset[:, 0]
        weight = np.exp((2 - self.parameter) * offset)
        weight = weight if dataset.weight is None else weight * dataset.weight
        return self.compute_constant(dataset, dataset.target / np.exp(offset), weight)


@dataclass(frozen=True)
class PoissonLoss(TweedieLoss):
    parameter: float = 1.0

    name = "poisson"
    parameter_name = None


@dataclass(frozen=True)
class GammaLoss(TweedieLoss):
    parameter: float = 2.0

    name = "gamma"
    parameter_name = None

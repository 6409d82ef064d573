"""`Loss`, the base class of the losses of gradient boosting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from boostwood._jit.vector import Vector
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array

type LossTerms = tuple[Vector, Vector, Vector]  # loss, negative gradient, hessian
type GradientFunction = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Loss:
    """The loss of one target.

    A row-wise loss defines `compute_terms` and `compute_constant`, and is listed in
    `losses.registry`. A loss in Python sets `is_compiled` to False and defines `compute_gradients`,
    which the booster calls once per iteration. `losses.coupled` has the remaining kind.
    """

    parameter: float = 0.0  # passed to `compute_terms`
    n_outputs: int = 1  # raw scores per row

    name: ClassVar[str]  # the value of the estimator's parameter `loss`
    parameter_name: ClassVar[str | None] = None  # the estimator's parameter that sets `parameter`
    # The inverse link function. It is applied to `link_scale` times the raw scores.
    link: ClassVar[Literal["identity", "exp", "logistic", "softmax"]] = "identity"
    link_scale: ClassVar[float] = 1.0
    # Leaf values are Newton steps, quantiles of the residuals, or one-step Huber estimates.
    leaf_update: ClassVar[Literal["newton", "quantile", "huber"]] = "newton"
    is_compiled: ClassVar[bool] = True
    is_quadratic: ClassVar[bool] = False
    is_nonnegative: ClassVar[bool] = True  # with a minimum of 0, so that ratios are meaningful

    @staticmethod
    def compute_terms(parameter: float, y_true: Vector, raw_score: Vector) -> LossTerms:
        """Return the loss, negative gradient and hessian of eight rows.

        An override is an `@inline` function. It is compiled for the CPU and the GPU, and each
        caller keeps only the terms that it uses. The loss may omit terms that do not depend on
        `raw_score`. The hessian is 1 unless `leaf_update` is "newton".
        """
        raise NotImplementedError

    def compute_gradients(self, target: Array, raw_scores: Array) -> tuple[Array, Array]:
        """Return unweighted gradients and hessians, in the shape (n_rows, n_outputs) of
        `raw_scores`, for a loss that is not compiled. The arguments must not be modified."""
        raise NotImplementedError

    def compute_constant(self, dataset: Dataset, target: Array, weight: Array | None) -> Array:
        """Return the constant raw scores that minimize the loss, of shape (n_outputs,).

        `target` and `weight` replace those of `dataset`, which provides sums and samples over all
        workers.
        """
        raise NotImplementedError

    @classmethod
    def create_losses(cls, value: object, target: Array) -> list["Loss"]:
        """Return the loss of each output, for a `target` of shape (n_rows, n_targets).

        `value` is the value of `parameter_name`, or None for the default.
        """
        return [cls()] * target.shape[1]

    @property
    def is_external(self) -> bool:
        """Whether the gradients come from `compute_gradients`, which may run the user's code."""
        return not self.is_compiled

    @property
    def tail_fraction(self) -> float | None:
        """The fraction of a leaf's rows on the smaller side of its value, if that is a quantile."""
        return None

    def validate_target(self, target: Array, is_training: bool) -> None:
        """Raise ValueError if `target`, of shape (n_rows, n_targets), is outside the domain."""

    def compute_hessian_unit(self, dataset: Dataset) -> float:
        """Return the factor for `l2_regularization` and `min_child_weight` that makes them
        independent of the scale of the target."""
        return 1.0

    def compute_init_score(self, dataset: Dataset) -> Array:
        """Return the constant raw scores to add to `dataset.offset`, of shape (n_outputs,).

        With offsets they are only approximately optimal, unless the link is the identity.
        """
        target, weight, offset = dataset.target, dataset.weight, dataset.offset
        if offset is None:
            return self.compute_constant(dataset, target, weight)
        if self.link == "identity":
            return self.compute_constant(dataset, target - offset[:, 0], weight)
        mean_offsets = [dataset.collective.compute_mean(column, weight) for column in offset.T]
        return np.asarray(self.compute_constant(dataset, target, weight) - mean_offsets)


@dataclass(frozen=True, kw_only=True)
class ExternalLoss(Loss):
    """A loss whose `compute_gradients` is `gradient_function`."""

    gradient_function: GradientFunction

    is_compiled = False
    is_nonnegative = False

    def compute_gradients(self, target: Array, raw_scores: Array) -> tuple[Array, Array]:
        return self.gradient_function(target, raw_scores)

"""The log loss or squared error of a linear function, and its penalized minimization."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, special
from scipy.sparse.linalg import LinearOperator

from boostwood.auto.budget import Deadline
from boostwood.data.types import Array
from boostwood.parallel.blas import limit_blas_threads

MAX_SOLVER_ITERATIONS = 60


@dataclass(frozen=True)
class Objective:
    """The negative log-likelihood of some rows, as a function of `scores` by [output, row].

    The raw scores are `init_score + unit * scores`. For regression the likelihood is Gaussian, and
    `unit` is its standard deviation. For classification `unit` is 1.
    """

    link: str
    init_score: Array
    target: Array  # values or class indices
    weight: Array  # of mean 1 over the training set
    unit: float = 1.0

    def take_rows(self, rows: Array | slice) -> Self:
        return replace(self, target=self.target[rows], weight=self.weight[rows])

    def compute_terms(self, scores: Array) -> tuple[Array, Array]:
        """Return the weighted loss of each row, and its gradient by [output, row]."""
        if self.link == "identity":
            gradient = scores - (self.target - self.init_score) / self.unit
            losses = gradient[0] ** 2 / 2
        elif self.link == "logistic":
            raw_scores = scores + self.init_score
            losses = np.logaddexp(0, raw_scores[0]) - raw_scores[0] * self.target
            gradient = special.expit(raw_scores) - self.target
        else:
            raw_scores = scores + self.init_score[:, None]
            raw_scores -= raw_scores.max(axis=0)
            true_class = self.target, np.arange(len(self.target))
            gradient = np.exp(raw_scores)
            totals = gradient.sum(axis=0)
            losses = np.log(totals) - raw_scores[true_class]
            gradient /= totals
            gradient[true_class] -= 1
        return losses * self.weight, gradient * self.weight

    def compute_mean_loss(self, tree_sums: Array) -> float:
        """Return the log loss, or the root mean squared error, of `init_score + tree_sums`."""
        loss = self.compute_terms(tree_sums / self.unit)[0].sum() / self.weight.sum()
        return float(self.unit * np.sqrt(2 * loss) if self.link == "identity" else loss)

    def scale_to_residuals(self, tree_sums: Array) -> Self:
        """Return the objective whose `unit` is the residual deviation of `tree_sums`."""
        if self.link != "identity":
            return self
        return replace(self, unit=max(self.compute_mean_loss(tree_sums), 1e-6 * self.unit))

    def minimize_loss(
        self,
        design: LinearOperator,
        start: Array,
        penalty: float,
        center: Array | float = 0.0,
        lower: float = -np.inf,
        deadline: Deadline | None = None,
    ) -> Array:
        """Return the `x >= lower` that minimizes the loss of the flattened scores `design @ x`,
        plus `penalty / 2 * |x - center|^2`."""

        def compute_objective(x: Array) -> tuple[float, Array]:
            losses, gradient = self.compute_terms(design.matvec(x).reshape(-1, len(self.target)))
            distance = x - center
            return (
                losses.sum() + penalty / 2 * distance @ distance,
                design.rmatvec(gradient.ravel()) + penalty * distance,
            )

        def check_deadline(_: Array) -> None:
            if deadline and deadline.check_expired():
                raise StopIteration

        with limit_blas_threads():
            result = optimize.minimize(
                compute_objective,
                start,
                method="L-BFGS-B",
                jac=True,
                bounds=None if np.isinf(lower) else optimize.Bounds(lower),
                callback=check_deadline,
                options={"maxiter": MAX_SOLVER_ITERATIONS, "ftol": 1e-6},
            )
        return np.asarray(result.x)

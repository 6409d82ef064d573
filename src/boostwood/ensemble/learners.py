"""One interface to the base learners of the reweighting methods: native trees or any estimator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from boostwood._jit.decorators import kernel
from boostwood.data.types import Array
from boostwood.model.trees import Trees
from boostwood.tree.cart import BaseTreeFitter

MAX_SEED = np.iinfo(np.int32).max


class FittedLearner(NamedTuple):
    """A fitted member. Its prediction for training row `i` is `values[leaves[i]]`."""

    member: Trees | BaseEstimator
    seed: int
    values: Array  # [leaf, 1] for regression, [leaf, class] for classification
    leaves: Array  # int32

    def predict_labels(self) -> Array:
        """Return the predicted class index of each training row."""
        return np.take(self.values.argmax(axis=1), self.leaves)


@dataclass
class BaseLearner(ABC):
    """Draws random numbers in scikit-learn's order, so that equal seeds give equal members."""

    rng: np.random.RandomState

    @abstractmethod
    def fit(self, weights: Array) -> FittedLearner:
        """Fit a member to the weighted rows."""

    @abstractmethod
    def fit_bootstrap(self, weights: Array) -> FittedLearner:
        """Fit a member to a bootstrap sample drawn with the probabilities `weights`."""

    def fit_subset(self, weights: Array) -> FittedLearner:
        """Fit a member to the rows of positive weight, which may all have the same class."""
        return self.fit(weights)

    def _draw_rows(self, weights: Array) -> Array:
        """Return the rows of `RandomState.choice`, whose binary searches cost more than a tree."""
        cdf, n_rows = weights.cumsum(), len(weights)
        rows, guide_table = np.empty(n_rows, np.intp), np.zeros(n_rows + 2, np.int32)
        _invert_cdf(cdf / cdf[-1], self.rng.random_sample(n_rows), guide_table, rows)
        return rows


@kernel
def _invert_cdf(cdf: Array, draws: Array, guide_table: Array, rows: Array) -> None:
    """Find the first row whose `cdf` exceeds each draw in [0, 1). The last `cdf` value is 1.

    `guide_table[k]` becomes the number of `cdf` values below `k / n_rows`.
    """
    n_rows = len(cdf)
    for row in range(n_rows):
        guide_table[int(cdf[row] * n_rows) + 1] += 1
    for k in range(n_rows):
        guide_table[k + 1] += guide_table[k]
    for i in range(n_rows):
        row = guide_table[int(draws[i] * n_rows)]
        row += cdf[row] <= draws[i]  # Two branchless steps cover most draws.
        row += cdf[row] <= draws[i]
        while cdf[row] <= draws[i]:
            row += 1
        rows[i] = row


@dataclass
class TreeLearner(BaseLearner):
    fitter: BaseTreeFitter

    def fit(self, weights: Array) -> FittedLearner:
        return self._fit_tree(weights, self.rng.randint(MAX_SEED))

    def fit_bootstrap(self, weights: Array) -> FittedLearner:
        seed = self.rng.randint(MAX_SEED)
        return self._fit_tree(np.bincount(self._draw_rows(weights), minlength=len(weights)), seed)

    def _fit_tree(self, weights: Array, seed: int) -> FittedLearner:
        trees, leaves = self.fitter.fit(weights, seed)
        return FittedLearner(trees, seed, trees.values, leaves.astype(np.int32, copy=False))


@dataclass
class EstimatorLearner(BaseLearner):
    """Fits clones of any estimator with scikit-learn's interface."""

    estimator: BaseEstimator
    X: Array | sparse.csr_array
    target: Array  # class indices or regression values
    classes: Array | None  # None for regression
    use_probabilities: bool
    single_class_estimator: BaseEstimator  # replaces `estimator` on a subset with one class

    def __post_init__(self) -> None:
        self.y = self.target if self.classes is None else self.classes[self.target]

    def fit(self, weights: Array) -> FittedLearner:
        member = self._clone_estimator(self.estimator)
        member.fit(self.X, self.y, sample_weight=weights.copy())
        return self._evaluate_member(member)

    def fit_bootstrap(self, weights: Array) -> FittedLearner:
        member, rows = self._clone_estimator(self.estimator), self._draw_rows(weights)
        member.fit(self.X[rows], self.y[rows])
        return self._evaluate_member(member)

    def fit_subset(self, weights: Array) -> FittedLearner:
        rows = np.flatnonzero(weights)
        weights, fit_params = weights[rows] / weights[rows].mean(), {}
        if not np.allclose(weights, 1.0):
            if has_fit_parameter(self.estimator, "sample_weight"):
                fit_params = {"sample_weight": weights}
            else:
                rows = rows[self._draw_rows(weights / weights.sum())]
        estimator = self.estimator if np.ptp(self.target[rows]) else self.single_class_estimator
        member = self._clone_estimator(estimator)
        member.fit(self.X[rows], self.y[rows], **fit_params)
        return self._evaluate_member(member)

    def _clone_estimator(self, estimator: BaseEstimator) -> BaseEstimator:
        """Return a clone with a new seed for each `random_state`, nested ones included."""
        member = clone(estimator)
        names = [name for name in member.get_params() if name.split("__")[-1] == "random_state"]
        member.set_params(**{name: self.rng.randint(MAX_SEED) for name in sorted(names)})
        return member

    def _evaluate_member(self, member: BaseEstimator) -> FittedLearner:
        values, leaves = predict_member(member, self.X, self.classes, self.use_probabilities)
        return FittedLearner(member, 0, values, leaves)


def predict_member(
    member: BaseEstimator,
    X: Array | sparse.csr_array,
    classes: Array | None,
    use_probabilities: bool,
) -> tuple[Array, Array]:
    """Return an estimator's predictions as the `values` and `leaves` of a `FittedLearner`."""
    if classes is not None and not use_probabilities:
        labels, leaves = np.unique(np.ravel(member.predict(X)), return_inverse=True)
        return (labels[:, None] == classes).astype(np.float64), leaves.astype(np.int32)
    values = member.predict(X) if classes is None else member.predict_proba(X)
    shape = X.shape[0], 1 if classes is None else len(classes)
    values = np.asarray(values, np.float64).reshape(shape)
    if not np.isfinite(values).all():
        raise ValueError(
            f"estimator={type(member).__name__} predicts NaN or infinity. The members of an "
            "ensemble must predict finite values."
        )
    return values, np.arange(len(values), dtype=np.int32)

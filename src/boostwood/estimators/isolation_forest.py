"""Isolation forests (Liu, Ting and Zhou 2008), which score anomalies without a target."""

import sys
import warnings
from dataclasses import replace
from numbers import Integral, Real
from typing import Self

import numpy as np
import sklearn.ensemble
from sklearn.base import OutlierMixin

from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.encoded import count_rows
from boostwood.data.schema import Schema
from boostwood.data.targets import check_sample_weight
from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    Encoded,
    RandomStateLike,
    TableLike,
    VectorLike,
)
from boostwood.ensemble.isolation import draw_tree_columns, draw_tree_rows, fit_isolation_trees
from boostwood.ensemble.resampling import Sampler
from boostwood.estimators.bagged_trees import BaseBaggedTrees
from boostwood.estimators.base import rollback_on_error, store_parameters, wrap_prediction
from boostwood.estimators.constraints import Interval, StrOptions, validate_parameter_constraints
from boostwood.estimators.drop_in_constraints import COUNT, DROP_IN_CONSTRAINTS, FRACTION
from boostwood.estimators.tree import BaseDecisionTree, DecisionTreeRegressor
from boostwood.estimators.tree_view import select_tree_columns
from boostwood.limits import HIGH_CARDINALITY
from boostwood.model.model import Model
from boostwood.model.trees import Trees, concatenate_trees
from boostwood.tree.isolation import compute_max_depth

AUTO_SAMPLES = 256
AUTO_OFFSET = -0.5  # the score of an average path length


def _order_large_categoricals(schema: Schema) -> Schema:
    """Mark the columns that the trees split by frequency rank as ordinal. Their codes stay."""
    if schema.n_categories.max() <= HIGH_CARDINALITY:
        return schema
    return schema.replace_columns(
        [replace(c, ordinal=True) if c.n_codes > HIGH_CARDINALITY else c for c in schema.columns]
    )


def _count_split_categories(schema: Schema) -> Array:
    """Return each column's category count, which exceeds a bitset only if it is ordinal."""
    counts = np.minimum(schema.n_categories, HIGH_CARDINALITY)
    for index, column in enumerate(schema.columns):
        if column.ordinal:
            counts[index] = len(column.levels)
    return np.asarray(counts)


class IsolationForest(OutlierMixin, BaseBaggedTrees, sklearn.ensemble.BaseEnsemble):
    """Anomaly detection by the number of random splits that isolate a row.

    It accepts text, dates and missing values. The other parameters and the attributes are those
    of `sklearn.ensemble.IsolationForest`.

    Parameters
    ----------
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The names or indices, or a mask, of numeric columns to treat as categorical. Text columns
        always are.
    n_jobs : int or None, default=None
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> X = {"amount": [10, 11, 12, 11, 10, 12, 11, 95], "shop": ["north"] * 7 + ["south"]}
    >>> IsolationForest(random_state=0).fit_predict(X)
    array([ 1,  1,  1,  1,  1,  1,  1, -1])
    """

    n_estimators: int
    max_samples: float | str
    contamination: float | str
    max_features: float
    offset_: float
    _parameter_constraints = DROP_IN_CONSTRAINTS | {
        "max_samples": [StrOptions({"auto"}), COUNT, FRACTION],
        "max_features": [Integral, FRACTION],
    }

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_samples: float | str = "auto",
        contamination: float | str = "auto",
        max_features: float = 1.0,
        bootstrap: bool = False,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
        warm_start: bool = False,
        categorical_features: CategoricalFeatures = "from_dtype",
    ) -> None:
        store_parameters(self, locals())

    def _validate_params(self) -> None:
        super()._validate_params()
        # In `_parameter_constraints`, scikit-learn's estimator checks require its private classes.
        options = [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")]
        validate_parameter_constraints({"contamination": options}, vars(self), type(self).__name__)

    @rollback_on_error
    def fit(self, X: TableLike, y: object = None, sample_weight: VectorLike | None = None) -> Self:
        """Grow the trees.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), default=None
            Each tree draws its rows in proportion to these weights.
        """
        features = self._encode_training_table(X, self.categorical_features)
        if not self._has_trees:
            self.schema_ = _order_large_categoricals(self.schema_)
        n_rows = count_rows(features)
        weights = check_sample_weight(sample_weight, n_rows)
        sampler = self._create_sampler(n_rows, weights)
        old_seeds = vars(self).get("seeds_", np.zeros(0, np.int64))
        if len(seeds := self._draw_new_seeds(len(old_seeds))):
            if self.verbose:
                print(f"Growing {len(seeds)} trees on {sampler.n_draws} rows.", file=sys.stderr)
            n_categories = _count_split_categories(self.schema_)
            trees = fit_isolation_trees(features, n_categories, sampler, seeds, self.n_jobs)
            self.trees_ = concatenate_trees([self.trees_, trees]) if self._has_trees else trees
            self.sampler_, self.seeds_ = sampler, np.concatenate([old_seeds, seeds])
            max_depth = compute_max_depth(self.max_samples_)
            self.estimator_ = DecisionTreeRegressor(
                splitter="random", max_features=1, max_depth=max_depth
            )
        self.offset_ = AUTO_OFFSET
        if not isinstance(self.contamination, str):
            scores = self._compute_scores(features)
            scores = scores if weights is None else scores[weights > 0]
            self.offset_ = float(np.quantile(scores, self.contamination))
        return self

    def _create_sampler(self, n_rows: int, weights: Array | None) -> Sampler:
        n_columns, size = self.n_features_in_, self.max_features
        n_drawn_columns = int(size) if isinstance(size, Integral) else max(1, int(size * n_columns))
        if not 1 <= n_drawn_columns <= n_columns:
            raise ValueError(f"max_features={size} must be from 1 to the {n_columns} columns of X.")
        n_draws = self._resolve_max_samples(
            n_rows if weights is None else int(np.count_nonzero(weights))
        )
        return Sampler(n_rows, n_draws, weights, bool(self.bootstrap), n_columns, n_drawn_columns)

    def _resolve_max_samples(self, n_rows: int) -> int:
        """Return the sample size of a tree, given `n_rows` rows of positive weight."""
        size = self.max_samples
        if isinstance(size, str):
            return min(AUTO_SAMPLES, n_rows)
        if not isinstance(size, Integral):
            return max(1, int(size * n_rows))
        if int(size) > n_rows:
            warnings.warn(
                f"max_samples ({size}) is greater than the total number of samples ({n_rows}). "
                "max_samples will be set to n_samples for estimation.",
                stacklevel=2,
            )
        return min(int(size), n_rows)

    def _create_model(self) -> Model:
        model = super()._create_model()
        model.link, model.anomaly_threshold = "isolation", self.offset_
        return model

    def _compute_scores(self, features: Encoded) -> Array:
        model = self._create_model()
        return model.apply_inverse_link(model.compute_raw_scores(features, self.n_jobs))

    @wrap_prediction
    def score_samples(self, X: TableLike) -> Array:
        """Return the negated anomaly score of each row, from -1 to 0. Lower is more anomalous.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to score. Columns are matched by name if they have names.
        """
        return self._compute_scores(self._encode_input(X))

    @wrap_prediction
    def decision_function(self, X: TableLike) -> Array:
        """Return ``score_samples(X) - offset_``, which is negative for an outlier.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to score. Columns are matched by name if they have names.
        """
        return np.asarray(self.score_samples(X) - self.offset_)

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Return -1 for each outlier and 1 for each inlier.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        return np.where(self.score_samples(X) < self.offset_, -1, 1)

    def fit_predict(
        self, X: TableLike, y: object = None, sample_weight: VectorLike | None = None
    ) -> Array:
        """Fit to `X`, and return `predict(X)`. The parameters are those of `fit`."""
        X = read_arrow_stream(X)
        return self.fit(X, y, sample_weight).predict(X)

    @property
    def max_samples_(self) -> int:
        """The number of rows that each tree draws."""
        self._check_fitted()
        return self.sampler_.n_draws or self.sampler_.n_rows

    @property
    def estimators_(self) -> tuple[BaseDecisionTree, ...]:
        """Read-only views of the trees. Each predicts the relative path length from its columns."""
        return self._get_member_views()

    @property
    def estimators_samples_(self) -> list[Array]:
        """The row indices drawn for each tree."""
        self._check_fitted()
        return list(draw_tree_rows(self.sampler_, self.seeds_))

    @property
    def estimators_features_(self) -> list[Array]:
        """The column indices drawn for each tree."""
        self._check_fitted()
        return list(draw_tree_columns(self.sampler_, self.seeds_))

    def _select_member_columns(self, tree: Trees, seed: int) -> tuple[Trees, Schema]:
        [columns] = draw_tree_columns(self.sampler_, np.array([seed]))
        return select_tree_columns(tree, self.schema_, columns)

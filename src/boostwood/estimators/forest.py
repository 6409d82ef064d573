"""Random forests (Breiman 2001) and extremely randomized trees (Geurts et al. 2006)."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import sklearn.ensemble
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags

from boostwood.data.dataset import Dataset
from boostwood.data.encoded import convert_to_csr
from boostwood.data.targets import check_sample_weight, extract_target_column, split_target_columns
from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    ClassWeightLike,
    MonotonicConstraints,
    RandomStateLike,
    TableLike,
    TargetLike,
    VectorLike,
)
from boostwood.ensemble.resampling import Sampler, balance_class_weights
from boostwood.estimators.averaging import BaseTreeAverageClassifier
from boostwood.estimators.bagged_trees import BaseBaggedTrees, OutOfBagScore, resolve_max_samples
from boostwood.estimators.base import (
    rollback_on_error,
    store_parameters,
    wrap_prediction,
)
from boostwood.estimators.constraints import Interval, ParameterConstraints, RealNotInt, StrOptions
from boostwood.estimators.drop_in_constraints import COUNT
from boostwood.estimators.tree import (
    BaseDecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from boostwood.estimators.tree_view import SparseOutput, find_decision_paths, find_leaf_ids
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.cart import CartContext
from boostwood.tree.forest.fitter import create_forest_context, needs_sparse_bins
from boostwood.tree.target import TreeTarget

_FOREST_CONSTRAINTS: ParameterConstraints = {
    "max_samples": [None, Interval(RealNotInt, 0, None, closed="neither"), COUNT],
    "oob_score": ["boolean", callable],
    "class_weight": [StrOptions({"balanced", "balanced_subsample"}), dict, list, None],
}


class BaseForest(BaseBaggedTrees, sklearn.ensemble.BaseEnsemble):
    @property
    def estimators_(self) -> tuple[BaseDecisionTree, ...]:
        """The trees, as read-only views."""
        return self._get_member_views()

    @property
    def estimators_samples_(self) -> list[Array]:
        """The row indices drawn for each tree."""
        return [rows.astype(np.int32) for rows in self._draw_member_rows()]

    def apply(self, X: TableLike) -> Array:
        """Return the leaf indices, of shape (n_rows, n_estimators).

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        features = self._encode_input(X)
        return find_leaf_ids(self.trees_, features, self.n_jobs)

    def decision_path(self, X: TableLike) -> tuple[SparseOutput, Array]:
        """Return an indicator of the nodes that each row visits, and each tree's column offset.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        features = self._encode_input(X)
        return find_decision_paths(self.trees_, features, self.n_jobs), self.trees_.roots.copy()


class _Forest(MultiOutputMixin, BaseForest):
    _tree_class: ClassVar[type[BaseDecisionTree]]
    _splitter = "best"

    @rollback_on_error
    def fit(self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None = None) -> Self:
        """Grow the trees. With `bootstrap`, rows are drawn in proportion to their weights.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        """
        if self.max_samples is not None and not self.bootstrap:
            raise ValueError(
                "`max_sample` cannot be set if `bootstrap=False`. Either switch to "
                "`bootstrap=True` or set `max_sample=None`."
            )
        y = extract_target_column(y) if len(split_target_columns(y)) == 1 else y
        dataset = self._create_dataset(X, y, sample_weight, self.categorical_features)
        dataset, target = self._group_categories(dataset)
        weights, reweight = self._apply_class_weight(target, dataset.weight)
        n_rows = len(dataset)
        n_draws = resolve_max_samples(self.max_samples, n_rows, weights) if self.bootstrap else None
        sampler = Sampler(n_rows, n_draws, weights)
        self._fit_trees(self.estimator, dataset, target, sampler, reweight)
        return self

    @property
    def estimator(self) -> BaseDecisionTree:
        """An unfitted tree with this forest's parameters."""
        tree = self._tree_class(splitter=self._splitter)
        names = vars(tree).keys() - {"splitter", "class_weight", "random_state"}
        return tree.set_params(**{name: getattr(self, name) for name in names})

    def _create_context(
        self,
        tree: BaseDecisionTree,
        dataset: Dataset,
        target: TreeTarget,
        sampler: Sampler,
        thread_pool: ThreadPool,
    ) -> CartContext:
        if is_sparse := needs_sparse_bins(dataset.features):
            dataset = replace(dataset, features=convert_to_csr(dataset.features))
        context = super()._create_context(tree, dataset, target, sampler, thread_pool)
        return context if is_sparse else create_forest_context(context)

    def _apply_class_weight(
        self, target: TreeTarget, weights: Array | None
    ) -> tuple[Array | None, Callable[[Array], Array] | None]:
        """Return the row weights, and the function that reweights each resample, if any."""
        if (class_weight := getattr(self, "class_weight", None)) is None:
            return weights, None
        classes = self._get_classes_per_output()
        row_weights = np.ones(len(target.labels)) if weights is None else weights
        if not isinstance(class_weight, str):
            row_weights = row_weights * target.compute_class_weights(class_weight, classes)
            return check_sample_weight(row_weights, len(row_weights)), None
        if self.warm_start:
            warnings.warn(
                f"class_weight={class_weight!r} balances only the data of this fit. If a warm "
                "start uses other data, pass class_weight as a dict.",
                stacklevel=2,
            )
        class_indices = target.get_class_indices(classes)
        reweight = functools.partial(balance_class_weights, class_indices=class_indices)
        if class_weight == "balanced_subsample" and self.bootstrap:
            return weights, reweight
        return reweight(row_weights), None

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Return the mean prediction of the trees, or the class with the highest mean probability.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        return self._predict_target(X)


class _ForestClassifier(BaseTreeAverageClassifier, _Forest):
    _tree_class = DecisionTreeClassifier
    _parameter_constraints = _tree_class._parameter_constraints | _FOREST_CONSTRAINTS

    @wrap_prediction
    def predict_proba(self, X: TableLike) -> Array | list[Array]:
        """Return the trees' mean class probabilities; for several outputs, a list of arrays.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        return self._predict_probabilities(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class _ForestRegressor(RegressorMixin, _Forest):
    _tree_class = DecisionTreeRegressor
    _parameter_constraints = _tree_class._parameter_constraints | _FOREST_CONSTRAINTS


class RandomForestClassifier(_ForestClassifier):
    """A forest of classification trees on bootstrap samples, with features sampled per node.

    It accepts text, dates and missing values. The other parameters and the attributes are those
    of `sklearn.ensemble.RandomForestClassifier`.

    Parameters
    ----------
    monotonic_cst : array-like or dict, default=None
        -1, 0 or 1 for each column, or a dict of them by column name or index.
    categorical_features : array-like, "from_dtype" or None, default=None
        The names or indices, or a mask, of numeric columns to treat as categorical. Text and
        categorical columns always are.
    n_jobs : int or None, default=None
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> X = {"sky": ["sun", "rain"] * 10, "wind": [3.0, None] * 10}
    >>> model = RandomForestClassifier(random_state=0).fit(X, ["go", "stay"] * 10)
    >>> model.predict({"sky": "sun", "wind": 3})
    array(['go'], dtype=object)
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: OutOfBagScore = False,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: ClassWeightLike = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: MonotonicConstraints = None,
        categorical_features: CategoricalFeatures = None,
    ) -> None:
        store_parameters(self, locals())


class RandomForestRegressor(_ForestRegressor):
    """A forest of regression trees on bootstrap samples, with features sampled per node.

    It accepts text, dates and missing values. The other parameters and the attributes are those
    of `sklearn.ensemble.RandomForestRegressor`.

    Parameters
    ----------
    monotonic_cst : array-like or dict, default=None
        -1, 0 or 1 for each column, or a dict of them by column name or index.
    categorical_features : array-like, "from_dtype" or None, default=None
        The names or indices, or a mask, of numeric columns to treat as categorical. Text and
        categorical columns always are.
    n_jobs : int or None, default=None
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> X = {"sky": ["sun", "rain"] * 10, "wind": [3.0, None] * 10}
    >>> model = RandomForestRegressor(random_state=0).fit(X, [10, 30] * 10)
    >>> model.predict({"sky": "sun", "wind": 3})
    array([10.])
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: OutOfBagScore = False,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: MonotonicConstraints = None,
        categorical_features: CategoricalFeatures = None,
    ) -> None:
        store_parameters(self, locals())


class ExtraTreesClassifier(_ForestClassifier):
    """A forest of classification trees that try one random threshold per sampled feature.

    It accepts text, dates and missing values. The other parameters and the attributes are those
    of `sklearn.ensemble.ExtraTreesClassifier`.

    Parameters
    ----------
    monotonic_cst : array-like or dict, default=None
        -1, 0 or 1 for each column, or a dict of them by column name or index.
    categorical_features : array-like, "from_dtype" or None, default=None
        The names or indices, or a mask, of numeric columns to treat as categorical. Text and
        categorical columns always are.
    n_jobs : int or None, default=None
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> X = {"sky": ["sun", "rain"] * 10, "wind": [3.0, None] * 10}
    >>> model = ExtraTreesClassifier(random_state=0).fit(X, ["go", "stay"] * 10)
    >>> model.predict({"sky": "sun", "wind": 3})
    array(['go'], dtype=object)
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: OutOfBagScore = False,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: ClassWeightLike = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: MonotonicConstraints = None,
        categorical_features: CategoricalFeatures = None,
    ) -> None:
        store_parameters(self, locals())


class ExtraTreesRegressor(_ForestRegressor):
    """A forest of regression trees that try one random threshold per sampled feature.

    It accepts text, dates and missing values. The other parameters and the attributes are those
    of `sklearn.ensemble.ExtraTreesRegressor`.

    Parameters
    ----------
    monotonic_cst : array-like or dict, default=None
        -1, 0 or 1 for each column, or a dict of them by column name or index.
    categorical_features : array-like, "from_dtype" or None, default=None
        The names or indices, or a mask, of numeric columns to treat as categorical. Text and
        categorical columns always are.
    n_jobs : int or None, default=None
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> X = {"sky": ["sun", "rain"] * 10, "wind": [3.0, None] * 10}
    >>> model = ExtraTreesRegressor(random_state=0).fit(X, [10, 30] * 10)
    >>> model.predict({"sky": "sun", "wind": 3})
    array([10.])
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: OutOfBagScore = False,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: MonotonicConstraints = None,
        categorical_features: CategoricalFeatures = None,
    ) -> None:
        store_parameters(self, locals())

"""Decision trees. They subclass scikit-learn's, whose plot and export functions require that."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Self

import numpy as np
import sklearn.tree
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED

from boostwood.data.dataset import Dataset
from boostwood.data.schema import Schema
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
from boostwood.estimators.averaging import BaseTreeAverage, BaseTreeAverageClassifier
from boostwood.estimators.base import (
    draw_seed,
    normalize_to_unit_sum,
    rollback_on_error,
    store_parameters,
    wrap_prediction,
)
from boostwood.estimators.constraints import Hidden, StrOptions
from boostwood.estimators.drop_in_constraints import DROP_IN_CONSTRAINTS
from boostwood.estimators.tree_view import (
    SparseOutput,
    TreeView,
    find_decision_paths,
    find_leaf_ids,
)
from boostwood.model.trees import Trees
from boostwood.parallel.mapping import resolve_thread_count
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool
from boostwood.tree.cart import (
    CRITERIA,
    BinnedCartContext,
    CartContext,
    CartParams,
    are_weights_counts,
    bin_features,
)
from boostwood.tree.constraints import (
    resolve_limit,
    resolve_max_features,
    resolve_monotonic_constraints,
)
from boostwood.tree.params import SQUARED_ERROR, TreeParams
from boostwood.tree.pruning import compute_pruning_path
from boostwood.tree.sklearn_fallback import SklearnCartContext, create_sklearn_matrix
from boostwood.tree.target import TreeTarget, create_regression_target

CELLS_PER_THREAD = 100_000
_NOT_ROUTED = {"check_input": UNUSED}
# boostwood applies these parameters itself when scikit-learn grows the tree.
_NATIVE_PARAMS = ("n_jobs", "categorical_features", "class_weight", "ccp_alpha", "monotonic_cst")


def resolve_tree_threads(n_jobs: int | None, dataset: Dataset) -> int:
    return resolve_thread_count(n_jobs, len(dataset) * dataset.schema.n_columns / CELLS_PER_THREAD)


def resolve_row_count(size: float, n_rows: int) -> int:
    """Return `size` if it is an integer, or else that fraction of `n_rows`, rounded up."""
    return resolve_limit(math.ceil(size if isinstance(size, Integral) else size * n_rows))


def _is_sklearn_criterion(value: object) -> bool:
    return any(base.__name__ == "Criterion" for base in type(value).__mro__)  # a private class


class BaseDecisionTree(BaseTreeAverage):
    __metadata_request__fit = __metadata_request__predict = _NOT_ROUTED

    @rollback_on_error
    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        check_input: bool = True,
    ) -> Self:
        """Grow the tree.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        check_input : bool, default=True
            Ignored: the input is always validated.
        """
        dataset = self._create_dataset(X, y, sample_weight, self.categorical_features)
        dataset, target = self._group_categories(dataset)
        n_rows, classes = len(dataset), self._get_classes_per_output()
        if not (classes or dataset.weight is None or dataset.weight.all()):
            # Zero-weight rows would change the quantization, and so the choice among tied splits.
            dataset = dataset.drop_zero_weight_rows()
            target = create_regression_target(dataset.target)
        weights = dataset.get_row_weights()
        # An integer is used as the seed, so that a bagged tree can be refitted from its seed.
        state = self.random_state
        seed = int(state) if isinstance(state, Integral) else draw_seed(state)
        with create_thread_pool(resolve_tree_threads(self.n_jobs, dataset)) as thread_pool:
            context = self._create_context(
                dataset, target, thread_pool, classes, exact=True, n_rows=n_rows
            )
            fitter = context.create_fitter(thread_pool, count_weights=are_weights_counts(weights))
            self.trees_ = fitter.fit(weights, seed).trees
        return self

    def _create_context(
        self,
        dataset: Dataset,
        target: TreeTarget,
        thread_pool: ThreadPool,
        classes: Sequence[Array] = (),
        *,
        exact: bool = False,
        n_rows: int | None = None,
        n_features: int | None = None,
    ) -> CartContext:
        """Check the validated parameters against `dataset`, and bin it for repeated fits.

        `classes` has the labels of each output, for `class_weight`. `exact` requests one bin per
        distinct value. Fractional parameters refer to `n_rows` and `n_features`, by default those
        of `dataset`.
        """
        schema, class_weight = dataset.schema, getattr(self, "class_weight", None)
        self._check_target(target)
        n_rows, n_features = n_rows or len(dataset), n_features or schema.n_columns
        params, weights = self._resolve_params(schema, n_rows, n_features), None
        if class_weight is not None:
            weights = target.compute_class_weights(class_weight, classes)
        if self.criterion in CRITERIA:
            bins = bin_features(dataset, params.tree_params, exact, thread_pool)
            return BinnedCartContext(params, target, weights, bins)
        sklearn_class = sklearn.tree.DecisionTreeRegressor
        if target.is_classification:
            sklearn_class = sklearn.tree.DecisionTreeClassifier
        parameters = {k: v for k, v in self.get_params(False).items() if k not in _NATIVE_PARAMS}
        monotonic = resolve_monotonic_constraints(self.monotonic_cst, schema)
        tree = sklearn_class(**parameters, monotonic_cst=monotonic)
        matrix = create_sklearn_matrix(dataset)
        return SklearnCartContext(params, target, weights, tree, dataset, matrix)

    def _check_target(self, target: TreeTarget) -> None:
        if self.criterion == "poisson" and target.values.min() < 0:
            raise ValueError(
                "Some value(s) of y are negative which is not allowed for Poisson regression."
            )
        if self.criterion == "poisson" and not target.values.any():
            raise ValueError("Sum of y is not positive which is necessary for Poisson regression.")
        if self.monotonic_cst is not None and (target.n_outputs > 1 or target.n_values > 2):
            case = "multiple outputs" if target.n_outputs > 1 else "multiclass classification"
            raise ValueError(
                f"Monotonicity constraints are not supported with {case}. Set monotonic_cst=None."
            )
        if self.criterion not in CRITERIA and target.is_classification and target.n_outputs > 1:
            raise ValueError(
                f"criterion={self.criterion!r} is not supported for multi-output classification. "
                'Use "gini" or "entropy".'
            )

    def _resolve_params(self, schema: Schema, n_rows: int, n_features: int) -> CartParams:
        tree_params = TreeParams(
            criterion=CRITERIA.get(self.criterion, SQUARED_ERROR),
            max_depth=resolve_limit(self.max_depth),
            max_leaf_nodes=resolve_limit(self.max_leaf_nodes),
            min_samples_leaf=resolve_row_count(self.min_samples_leaf, n_rows),
            min_samples_split=max(2, resolve_row_count(self.min_samples_split, n_rows)),
            max_features=resolve_limit(resolve_max_features(self.max_features, n_features)),
            random_thresholds=self.splitter == "random",
        )
        if (monotonic := resolve_monotonic_constraints(self.monotonic_cst, schema)) is not None:
            tree_params.monotonic = monotonic
        limits = self.min_weight_fraction_leaf, self.min_impurity_decrease, self.ccp_alpha
        return CartParams(tree_params, *limits)

    def _create_view(
        self, tree: Trees, schema: Schema, classes: Sequence[Array] = (), **parameters: object
    ) -> Self:
        """Return a fitted copy, with `parameters` overridden, that predicts with `tree`.

        `tree` is one tree with an initial score of 0. A classifier needs each output's `classes`.
        """
        view = type(self)(**(self.get_params(deep=False) | parameters))
        view._set_schema(schema)
        view._is_view = True
        view.trees_, view.n_outputs_ = tree, len(tree.init_score)
        if isinstance(view, BaseTreeAverageClassifier):
            view._set_classes(list(classes))
        return view

    @property
    def tree_(self) -> TreeView:
        """The read-only node arrays of the tree, in scikit-learn's layout."""
        self._check_fitted()
        return self._get_cached("tree_view", self._create_tree_view)

    def _create_tree_view(self) -> TreeView:
        n_classes = list(map(len, self._get_classes_per_output())) or [1] * self.n_outputs_
        return TreeView(self.trees_, self.n_features_in_, np.array(n_classes))

    @property
    def max_features_(self) -> int:
        """The number of features that each node samples."""
        self._check_fitted()
        return resolve_max_features(self.max_features, self.n_features_in_)

    @property
    def feature_importances_(self) -> Array:
        """The fraction of the total impurity decrease that is due to each column."""
        self._check_fitted()
        return normalize_to_unit_sum(self.trees_.sum_gains(self.n_features_in_))

    @wrap_prediction
    def predict(self, X: TableLike, check_input: bool = True) -> Array:
        """Return the predicted class or value of each row.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        check_input : bool, default=True
            Ignored: the input is always validated.
        """
        return self._predict_target(X)

    def apply(self, X: TableLike, check_input: bool = True) -> Array:
        """Return the leaf of each row, as an index into the arrays of `tree_`.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        check_input : bool, default=True
            Ignored: the input is always validated.
        """
        features = self._encode_input(X)
        return find_leaf_ids(self.trees_, features, self.n_jobs)[:, 0]

    def decision_path(self, X: TableLike, check_input: bool = True) -> SparseOutput:
        """Return a sparse (n_rows, n_nodes) indicator of the nodes that each row visits.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        check_input : bool, default=True
            Ignored: the input is always validated.
        """
        features = self._encode_input(X)
        return find_decision_paths(self.trees_, features, self.n_jobs)

    def cost_complexity_pruning_path(
        self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None = None
    ) -> Bunch:
        """Return the `ccp_alphas` at which subtrees are pruned, and the leaf `impurities` at each.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        """
        unpruned = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = compute_pruning_path(unpruned.trees_)
        return Bunch(ccp_alphas=alphas, impurities=impurities)


class DecisionTreeClassifier(
    BaseTreeAverageClassifier, BaseDecisionTree, sklearn.tree.DecisionTreeClassifier
):
    """A classification tree that accepts text, dates and missing values.

    The other parameters and the attributes are those of `sklearn.tree.DecisionTreeClassifier`.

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
    >>> DecisionTreeClassifier().fit({"sky": ["sun", "rain"]}, [1, 0]).predict({"sky": "sun"})
    array([1])
    """

    __metadata_request__predict_proba = _NOT_ROUTED
    _parameter_constraints = DROP_IN_CONSTRAINTS | {
        "criterion": [StrOptions({"gini", "entropy", "log_loss"}), Hidden(_is_sklearn_criterion)],
        "class_weight": [dict, list, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: RandomStateLike = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: ClassWeightLike = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: MonotonicConstraints = None,
        categorical_features: CategoricalFeatures = None,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    @wrap_prediction
    def predict_proba(self, X: TableLike, check_input: bool = True) -> Array | list[Array]:
        """Return the class fractions of each row's leaf; for several outputs, a list of arrays.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        check_input : bool, default=True
            Ignored: the input is always validated.
        """
        return self._predict_probabilities(X)


class DecisionTreeRegressor(BaseDecisionTree, sklearn.tree.DecisionTreeRegressor):
    """A regression tree that accepts text, dates and missing values.

    The other parameters and the attributes are those of `sklearn.tree.DecisionTreeRegressor`.

    Parameters
    ----------
    criterion : {"squared_error", "poisson", "absolute_error"}, default="squared_error"
        `"friedman_mse"` is an alias of `"squared_error"`. With `"absolute_error"`, scikit-learn
        grows the tree.
    monotonic_cst : array-like or dict, default=None
        -1, 0 or 1 for each column, or a dict of them by column name or index.
    categorical_features : array-like, "from_dtype" or None, default=None
        The names or indices, or a mask, of numeric columns to treat as categorical. Text and
        categorical columns always are.
    n_jobs : int or None, default=None
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> DecisionTreeRegressor().fit({"rooms": [1, 2]}, [10, 30]).predict({"rooms": 2})
    array([30.])
    """

    _parameter_constraints = DROP_IN_CONSTRAINTS | {
        "criterion": [
            StrOptions({"squared_error", "absolute_error", "poisson"}),
            Hidden(StrOptions({"friedman_mse"})),
            Hidden(_is_sklearn_criterion),
        ]
    }

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: RandomStateLike = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: MonotonicConstraints = None,
        categorical_features: CategoricalFeatures = None,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _compute_partial_dependence_recursion(self, grid: Array, features: Array) -> Array:
        """Implement the recursion method of `sklearn.inspection.partial_dependence`."""
        encoders = [self.schema_.columns[j].get_cell_encoder() for j in features]
        points = [[encode(x) for encode, x in zip(encoders, point, strict=True)] for point in grid]
        means = np.zeros(len(points))
        self.tree_.compute_partial_dependence(np.array(points), features, means)
        return means


_NATIVE_CLASSES: dict[type, type[BaseDecisionTree]] = {
    sklearn.tree.DecisionTreeClassifier: DecisionTreeClassifier,
    sklearn.tree.ExtraTreeClassifier: DecisionTreeClassifier,
    sklearn.tree.DecisionTreeRegressor: DecisionTreeRegressor,
    sklearn.tree.ExtraTreeRegressor: DecisionTreeRegressor,
}


def convert_to_native_tree(estimator: BaseEstimator) -> BaseDecisionTree | None:
    """Return a boostwood or scikit-learn tree as a boostwood tree, and otherwise None.

    Subclasses return None, because they may override the behavior.
    """
    if isinstance(estimator, BaseDecisionTree) and type(estimator) in _NATIVE_CLASSES.values():
        return estimator
    native_class = _NATIVE_CLASSES.get(type(estimator))
    return None if native_class is None else native_class(**estimator.get_params(deep=False))

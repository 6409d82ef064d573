"""The base class of all estimators: input encoding, atomic fits, Dask dispatch and export."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.schema import Schema
from boostwood.data.types import (
    Array,
    Encoded,
    PathLike,
    RandomStateLike,
    TableLike,
    TargetLike,
    VectorLike,
)
from boostwood.estimators import storage
from boostwood.estimators.constraints import ParameterConstraints, validate_parameter_constraints
from boostwood.estimators.drop_in_constraints import DROP_IN_CONSTRAINTS
from boostwood.estimators.peer_names import reject_peer_names
from boostwood.io.categories.pruning import prune_categories, restore_categories
from boostwood.limits import MAX_ESTIMATORS, check_limit
from boostwood.metrics.accuracy import compute_accuracy
from boostwood.model.decision_threshold import apply_threshold
from boostwood.model.model import Model
from boostwood.model.trees import Trees

if TYPE_CHECKING:
    import onnx
    import polars

    from boostwood.boosting.callbacks import Progress
    from boostwood.boosting.fit_input import FitInput
    from boostwood.boosting.fitted_state import FittedState
    from boostwood.boosting.params import BoostParams
    from boostwood.boosting.training import TrainingOutput
    from boostwood.explain.explanation import Explanation


_SHAP_HINT = "For feature importances, use sklearn.inspection.permutation_importance."


def is_dask_collection(value: object) -> bool:
    """Return whether `value` is a Dask collection, without importing Dask."""
    # On an instance, a data frame would search its columns for the attribute.
    return hasattr(type(value), "__dask_graph__")


def wrap_prediction[Method: Callable[..., object]](method: Method) -> Method:
    """Give a prediction method the behaviour that all of them share.

    It returns a lazy array for a Dask collection, reads an Arrow stream, and rejects other
    libraries' parameter names. `predict` also applies a classifier's `decision_threshold_`.
    """
    is_predict = method.__name__ == "predict"

    @functools.wraps(method)
    def dispatch_input(self: "Estimator", X: object, *args: object, **kwargs: object) -> object:
        if is_predict and "decision_threshold_" in self.__dict__ and not is_dask_collection(X):
            probabilities = self.predict_proba(X, *args, **kwargs)
            return self.classes_.take(apply_threshold(probabilities, self.decision_threshold_))
        if type(X) is np.ndarray and not (args or kwargs):  # Fast path for one-row prediction.
            return method(self, X)
        if kwargs:
            reject_peer_names(type(self), kwargs, method)
        if not is_dask_collection(X):
            return method(self, read_arrow_stream(X), *args, **kwargs)
        from boostwood.dask.prediction import predict_lazily

        return predict_lazily(self, method.__name__, cast(Any, X), *args, **kwargs)

    return cast(Method, dispatch_input)


def train_on_dask(
    params: "BoostParams",
    inputs: "list[FitInput]",
    seed: int,
    previous: "FittedState | None",
    callback: "Callable[[Progress], object] | None",
    estimator_name: str,
) -> "TrainingOutput":
    """Run a distributed fit. Dask is an optional dependency, so it is imported on first use."""
    from boostwood.dask.driver import fit_distributed

    return fit_distributed(params, inputs, seed, previous, callback, estimator_name)


def rollback_on_error[Fit: Callable[..., object]](fit: Fit) -> Fit:
    """Make `fit` validate the parameters, and restore the previous state if it raises.

    The snapshot is shallow, so `fit` must replace fitted attributes and never mutate them.
    """

    @functools.wraps(fit)
    def fit_atomically(self: "Estimator", *args: object, **kwargs: object) -> object:
        reject_peer_names(type(self), kwargs, fit)
        self._validate_params()
        arguments = *args, *kwargs.values()
        if not self._supports_dask_training and any(map(is_dask_collection, arguments)):
            raise TypeError(
                f"{type(self).__name__} cannot train on a cluster. Use BoostClassifier or "
                "BoostRegressor, or call compute() on the data if it fits on one machine."
            )
        args = tuple(map(read_arrow_stream, args))
        kwargs = {name: read_arrow_stream(value) for name, value in kwargs.items()}
        state, snapshot = self.__dict__, dict(self.__dict__)
        try:
            if not getattr(self, "warm_start", False):
                for name in filter(storage.is_fitted_name, snapshot):
                    del state[name]
            elif "pruned_columns_" in state:
                X = args[0] if args else kwargs.get("X")
                if not is_dask_collection(X):
                    restore_categories(self, cast(TableLike, X))
            return fit(self, *args, **kwargs)
        except BaseException:
            state.clear()
            state.update(snapshot)
            raise

    return cast(Fit, fit_atomically)


def store_parameters(estimator: BaseEstimator, arguments: Mapping[str, object]) -> None:
    """Store a constructor's `locals()` unchanged, as scikit-learn requires."""
    vars(estimator).update({k: v for k, v in arguments.items() if k not in ("self", "__class__")})


def draw_seed(random_state: RandomStateLike) -> int:
    """Return the seed for all random draws of one fit."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def normalize_to_unit_sum(values: Array) -> Array:
    """Divide `values` by their sum, unless all of them are 0."""
    return values / values.sum() if values.any() else values


class _InitSignature:
    """Gives a class the signature of `__init__`, which `Estimator.__new__` would hide."""

    def __get__(self, _: object, owner: type["Estimator"]) -> inspect.Signature:
        return inspect.signature(functools.partial(owner.__init__, None))


class Estimator(BaseEstimator):
    """The base of all estimators. `save` stores the attributes that end in an underscore."""

    schema_: Schema
    trees_: Trees  # absent if the members are other estimators
    _parameter_constraints: ClassVar[ParameterConstraints] = DROP_IN_CONSTRAINTS
    _supports_dask_training = False
    _is_view = False  # A view of an ensemble's tree accepts arrays, as scikit-learn's members do.

    __signature__ = _InitSignature()

    def __new__(cls, *args: object, **parameters: object) -> Self:
        reject_peer_names(cls, parameters, cls.__init__)
        return super().__new__(cls)  # type: ignore[no-any-return]

    def set_params(self, **params: object) -> Self:
        """Set parameters, as scikit-learn's method does, and return the estimator."""
        try:
            super().set_params(**params)
        except ValueError:  # Only now: an ensemble's member may have a peer's parameter name.
            reject_peer_names(type(self), params, type(self).__init__, ValueError)
            raise
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _validate_params(self) -> None:
        params = self.get_params(deep=False)
        validate_parameter_constraints(self._parameter_constraints, params, type(self).__name__)
        for name in ("n_estimators", "max_iter", "max_stages"):
            if isinstance(count := vars(self).get(name), int | np.integer):
                check_limit(int(count), MAX_ESTIMATORS, f"for {name}")

    def _set_schema(self, schema: Schema) -> None:
        self.schema_, self.n_features_in_ = schema, schema.n_columns
        if schema.has_string_names:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _check_fitted(self) -> None:
        if "schema_" not in self.__dict__:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )

    def _encode_input(self, X: TableLike) -> Encoded:
        self._check_fitted()
        owner, n_jobs = type(self).__name__, self.__dict__.get("n_jobs", 1)
        return self.schema_.encode_table(
            X, owner, n_jobs, expects_names=self._expects_feature_names
        )

    @property
    def _expects_feature_names(self) -> bool:
        """Whether an `X` without column names causes a warning."""
        return self.schema_.has_string_names and not self._is_view

    @property
    def _has_trees(self) -> bool:
        return "trees_" in self.__dict__

    def _get_cached[T](self, key: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached on `trees_`, so that it is neither saved nor left stale."""
        cache = self.trees_.predictor_cache
        if key not in cache:
            cache[key] = compute()
        value: T = cache[key]
        return value

    def _create_model(self) -> Model:
        """Return the `Model` of this fitted estimator, without `_get_external_estimator`'s part."""
        raise NotImplementedError

    def _get_external_estimator(self) -> object:
        """Return a member or `init` estimator that a `Model` cannot hold, or None."""
        return None

    def to_model(self) -> Model:
        """Return the fitted ensemble as a `Model`, which explanation and export take.

        Raises
        ------
        TypeError
            If a member or the `init` estimator is not made of boostwood's trees.
        """
        self._check_fitted()
        if (external := self._get_external_estimator()) is not None:
            name = type(external).__name__
            raise TypeError(f"It predicts through a {name}, which is not boostwood's trees.")
        model = self._create_model()
        model.name = type(self).__name__
        model.decision_threshold = vars(self).get("decision_threshold_")
        if extractors := [x for _, member in model.members for x in member.schema.extractors]:
            model.schema = model.schema.replace_extractors(list(dict.fromkeys(extractors)))
        return model

    def _to_additive_model(self, lacking: str = "SHAP values", hint: str = _SHAP_HINT) -> Model:
        """Return the model if it is a sum of trees. The arguments complete the error message."""
        try:
            (model := self.to_model()).check_additive()
        except TypeError as error:
            name = type(self).__name__
            raise TypeError(f"This {name} has no {lacking}. {error} {hint}") from None
        return model

    def _to_listable_model(self) -> Model:
        """Return a model of the estimator's trees, which need not sum to its prediction."""
        if self._has_trees:
            return self._create_model()
        return self._to_additive_model("trees of its own to list", "Inspect each member instead.")

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator to one file, which `boostwood.load` reads.

        The file contains no pickle. It replaces an existing file only when it is complete.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Raises
        ------
        TypeError
            If a member cannot be stored without pickle.
        """
        self._check_fitted()
        storage.save(self, path)

    def explain(self, X: TableLike, *, interactions: bool = False) -> "Explanation":
        """Compute exact path-dependent SHAP values: each column's contribution to each output.

        They sum to the raw score of a boosting model, and to the prediction or the probabilities
        of a tree or a forest.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to explain.
        interactions : bool, default=False
            Whether to also divide the values among pairs of columns.

        Raises
        ------
        TypeError
            If the prediction is not a sum or a mean of boostwood's trees.

        Examples
        --------
        >>> from boostwood import DecisionTreeRegressor
        >>> model = DecisionTreeRegressor().fit({"rooms": [1, 2], "floor": [0, 0]}, [10, 30])
        >>> explanation = model.explain({"rooms": 2, "floor": 0})
        >>> explanation.feature_names, explanation.base_values, explanation.values
        (['rooms', 'floor'], array([20.]), array([[10.,  0.]]))
        """
        from boostwood.explain.explainer import explain_model

        model, n_jobs = self._to_additive_model(), vars(self).get("n_jobs")
        if model.members and model.schema.extractors:
            encoded = model.schema.encode_table(X, model.name, n_jobs)
        else:
            encoded = self._encode_input(X)
        return explain_model(model, encoded, bool(interactions), n_jobs)

    def to_text(self, tree: int = 0) -> str:
        """Return one tree as indented text.

        Parameters
        ----------
        tree : int, default=0
            The index of the tree.
        """
        from boostwood.explain.listing import to_text

        return to_text(self._to_listable_model(), tree)

    def to_frame(self) -> "polars.DataFrame":
        """Return the trees as a Polars data frame, with one row for each node."""
        from boostwood.explain.listing import to_frame

        return to_frame(self._to_listable_model())

    def to_onnx(self) -> "onnx.ModelProto":
        """Export the model to ONNX. The first output is that of `predict`.

        A model fitted on a float array has one input, ``X``. One fitted on a data frame has an
        input of shape [rows, 1] for each column. A classifier's second output is its probabilities.

        Raises
        ------
        TypeError
            If a part of the estimator is not made of boostwood's trees.
        ValueError
            If ONNX cannot represent one of its columns, or a model of this size.
        """
        from boostwood.io.onnx.export import export_model, require_onnx

        require_onnx()
        self._check_fitted()
        try:
            return export_model(prune_categories(self, for_onnx=True).to_model())
        except TypeError as error:
            name = type(self).__name__
            raise TypeError(f"This {name} cannot be exported to ONNX. {error}") from None


class LabelClassifierMixin(ClassifierMixin):
    """Scores every label type that `fit` accepts. Must precede scikit-learn's base classes."""

    def score(self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None = None) -> float:
        """Return the weighted accuracy. With several outputs, all of a row's labels must match.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row.
        """
        return compute_accuracy(y, self.predict(X), sample_weight=sample_weight)


class EnsembleMixin(MetaEstimatorMixin):
    """Makes a fitted ensemble a sequence of its `estimators_`, as in scikit-learn."""

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: int | slice) -> BaseEstimator:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[BaseEstimator]:
        yield from self.estimators_

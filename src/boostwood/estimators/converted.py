"""`convert`, and the estimators that it returns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.category_names import name_categories
from boostwood.data.types import Array, Encoded, TableLike, VectorLike
from boostwood.estimators.additive import AdditiveClassifier, AdditiveEstimator, AdditiveRegressor
from boostwood.estimators.base import normalize_to_unit_sum, wrap_prediction
from boostwood.estimators.converted_batches import predict_encoded, predict_stored_entries
from boostwood.estimators.converted_input import ConvertedSchema
from boostwood.explain.attribution import compute_column_gains
from boostwood.features.transforms import FeatureTransforms
from boostwood.io.convert.conversion import Conversion
from boostwood.io.convert.detection import convert_source
from boostwood.model.model import NO_TRANSFORMS, Aggregation, Model
from boostwood.model.predict import iterate_prefix_sums
from boostwood.parallel.mapping import resolve_thread_count

if TYPE_CHECKING:
    import onnx

    from boostwood.explain.explanation import Explanation


def convert(
    source: object,
    X: TableLike | None = None,
    *,
    classes: VectorLike | None = None,
    n_jobs: int | None = None,
) -> "ConvertedClassifier | ConvertedRegressor":
    """Convert a tree model of LightGBM, XGBoost, CatBoost or scikit-learn to a fitted estimator.

    Reading a file needs none of these libraries, and executes no code from it, even from a pickle.

    Parameters
    ----------
    source : fitted model, str, bytes or path-like
        A booster or an estimator, a file that its `save_model` method wrote, or a pickle or joblib
        file of it. Bytes, or a string such as that of `model_to_string`, are a file's content.
    X : table-like of shape (n_rows, n_columns), default=None
        The training table. It supplies the names of columns and categories that `source` does not
        store. A CatBoost model with categorical features needs it for `to_onnx`.
    classes : array-like of shape (n_classes,), default=None
        The label of each class of a classifier, in the order of its probabilities. LightGBM's and
        XGBoost's own files store no labels.
    n_jobs : int, default=None
        The maximum number of threads for prediction. None means all cores.

    Returns
    -------
    ConvertedClassifier or ConvertedRegressor
        An estimator that predicts as `source` does. A ranker becomes a regressor of its scores.

    Raises
    ------
    ValueError
        If the file is damaged, or the model uses an option that cannot be converted exactly.
    TypeError
        If `source` is neither a file nor an object of one of these libraries.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from boostwood import convert
    >>> convert(DecisionTreeRegressor().fit([[0], [1]], [10, 30])).predict([[1]])
    array([30.])
    """
    resolve_thread_count(n_jobs)
    conversion = convert_source(source, None if X is None else read_arrow_stream(X))
    if classes is not None:
        conversion.model.classes = [_check_labels(classes, conversion.model)]
    estimator_class = ConvertedClassifier if conversion.model.classes else ConvertedRegressor
    estimator = estimator_class(n_jobs=n_jobs)
    estimator._store_conversion(conversion)
    return estimator


def _check_labels(classes: VectorLike, model: Model) -> Array:
    if len(model.classes) != 1 or model.is_multilabel:
        raise ValueError("classes can be set only for a classifier with one target.")
    labels, n_classes = np.array(classes), len(model.classes[0])
    if labels.shape != (n_classes,) or len(set(labels.tolist())) != n_classes:
        raise ValueError(
            f"classes must be {n_classes} distinct labels, not {labels.tolist()!r:.200}."
        )
    return labels


class BaseConverted(AdditiveEstimator):
    transforms_: FeatureTransforms
    aggregation_: Aggregation

    def __init__(self, *, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def fit(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise TypeError. A converted model has no training parameters."""
        raise TypeError(
            f"A {type(self).__name__} cannot be fitted. Create it with boostwood.convert, or train "
            "another estimator."
        )

    def _store_conversion(self, conversion: Conversion) -> None:
        model = conversion.model
        self._set_schema(model.schema)
        self.trees_, self.transforms_ = model.get_trees(), model.transforms
        self.link_, self.link_scale_ = model.link, model.link_scale
        self.aggregation_, self.library_ = model.aggregation, conversion.library
        self.coded_columns_ = np.array(conversion.coded_columns, np.int64)
        self.has_category_names_ = conversion.has_category_names
        if model.aggregation == "weighted_median":
            self.estimator_weights_ = np.asarray(model.tree_weights)

    def _create_model(self) -> Model:
        return Model(
            self._get_schema(),
            self.trees_,
            link=self.link_,
            link_scale=self.link_scale_,
            aggregation=self.aggregation_,
            n_averaged=len(self.trees_) if self.aggregation_ == "mean" else 1,
            tree_weights=vars(self).get("estimator_weights_", ()),
            transforms=self.transforms_ if len(self.transforms_) else NO_TRANSFORMS,
            name=type(self).__name__,
        )

    def _get_schema(self) -> ConvertedSchema:
        return self._get_cached("schema", self._create_schema)

    def _create_schema(self) -> ConvertedSchema:
        features = self.trees_.nodes["feature_index"]
        columns = features[(features >= 0) & (features < self.schema_.n_columns)]
        sources = self.transforms_.get_source_columns()
        used_columns = np.unique(np.concatenate([[0], columns, *sources]))  # never empty
        coded_columns = self.coded_columns_.tolist()
        return ConvertedSchema(self.schema_, self.library_, used_columns, coded_columns)

    def _encode_input(self, X: TableLike) -> Encoded:
        self._check_fitted()
        schema, name = self._get_schema(), type(self).__name__
        # LightGBM, XGBoost and CatBoost accept an array without a warning.
        expects_names = self._expects_feature_names and self.library_ == "scikit-learn"
        return schema.encode_table(X, name, self.n_jobs, expects_names=expects_names)

    def _compute_raw_scores(self, model: Model, X: TableLike) -> Array:
        if (schema := self._get_schema()).has_missing_entries(X):
            return predict_stored_entries(model, schema, sparse.csr_array(X), self.n_jobs)
        return predict_encoded(model, self._encode_input(X), self.n_jobs)

    def _iterate_raw_scores(self, X: TableLike) -> Iterator[Array]:
        if self._get_model().aggregation != "sum":
            raise TypeError(f"This {type(self).__name__} has no stages, since it is not a sum.")
        # An iteration ends before the next tree of the first output.
        trees, outputs = self.trees_, np.append(self.trees_.outputs, 0)
        ends = np.flatnonzero(np.diff(outputs) < 0 if outputs.any() else outputs[1:] == 0) + 1
        features = self.transforms_.append_features(self._encode_input(X), self.n_jobs)
        return iterate_prefix_sums(trees, features, ends.tolist(), self.n_jobs)

    @property
    def feature_importances_(self) -> Array:
        """Each column's fraction of the total split gain."""
        return normalize_to_unit_sum(compute_column_gains(self.to_model(), self.n_jobs))

    def explain(self, X: TableLike, *, interactions: bool = False) -> "Explanation":
        """Compute SHAP values of the raw score. See `BoostRegressor.explain`.

        As in CatBoost, the value of a CTR is divided equally among its categorical columns.
        """
        explanation = super().explain(X := read_arrow_stream(X), interactions=interactions)
        explanation.columns = list(name_categories(self.schema_, X).columns)
        return explanation

    def to_onnx(self) -> "onnx.ModelProto":
        """Export the model to ONNX. See `BoostRegressor.to_onnx`.

        A CatBoost model with categorical features must have been converted with its training table.
        """
        self._check_fitted()
        if not self.has_category_names_:
            raise ValueError(
                "ONNX cannot compute CatBoost's hashes, so it needs the name of every category. "
                "Convert the model with all of its training rows as X, or as --data."
            )
        return super().to_onnx()


class ConvertedRegressor(BaseConverted, AdditiveRegressor):
    """A regressor or ranker of another library, as `convert` returns it.

    Parameters
    ----------
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.

    Attributes
    ----------
    library_ : str
        "LightGBM", "XGBoost", "CatBoost" or "scikit-learn".
    n_outputs_ : int
        The number of targets or quantiles.
    """

    def _store_conversion(self, conversion: Conversion) -> None:
        super()._store_conversion(conversion)
        self.n_outputs_ = conversion.model.n_outputs
        self.sorted_quantiles_ = np.array(conversion.model.quantiles, np.float64)

    def _create_model(self) -> Model:
        model = super()._create_model()
        model.quantiles = self.sorted_quantiles_.tolist()
        model.sorts_outputs = bool(model.quantiles)
        return model


class ConvertedClassifier(BaseConverted, AdditiveClassifier):
    """A classifier of another library, as `convert` returns it.

    Parameters
    ----------
    n_jobs : int, default=None
        The maximum number of threads. None means all cores.

    Attributes
    ----------
    library_ : str
        "LightGBM", "XGBoost", "CatBoost" or "scikit-learn".
    classes_ : ndarray or list of ndarray
        The labels, or a list of them for each target. If the source stores none, 0, 1, 2 and so on.
    """

    def _store_conversion(self, conversion: Conversion) -> None:
        super()._store_conversion(conversion)
        model = conversion.model
        self.classes_ = cast(Array, model.classes[0] if len(model.classes) == 1 else model.classes)
        self.multilabel_, self.zero_is_positive_ = model.is_multilabel, model.zero_is_positive

    def _create_model(self) -> Model:
        model = super()._create_model()
        model.classes = self.classes_ if isinstance(self.classes_, list) else [self.classes_]
        model.is_multilabel, model.zero_is_positive = self.multilabel_, self.zero_is_positive_
        return model

    @available_if(lambda self: vars(self).get("aggregation_") != "mean")
    def decision_function(self, X: TableLike) -> Array:
        """Return the raw score of each row and class. For two classes, return the second's only."""
        return super().decision_function(X)

    @wrap_prediction
    def predict_proba(self, X: TableLike) -> Array:
        """Predict the probability of each row and class, as a list if there are several targets."""
        probabilities = super().predict_proba(X)
        if isinstance(self.classes_, list):
            return self._get_model().split_by_target(probabilities)
        return probabilities

"""The base of voting, stacking and blending.

It adds default members, all input and label types, and saving to scikit-learn's classes.
"""

import contextlib
import copy
import inspect
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import ClassVar, Self, cast

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.schema import Schema
from boostwood.data.targets import (
    check_sample_weight,
    encode_labels,
    encode_numeric_target,
    extract_target_column,
    split_target_columns,
)
from boostwood.data.types import Array, TableLike, TargetLike, VectorLike
from boostwood.estimators.base import Estimator, wrap_prediction
from boostwood.estimators.member_input import convert_dict_to_frame, get_monotonic_constraints
from boostwood.estimators.storage import get_fitted_attributes
from boostwood.model.model import Model

# `estimators`: named members, each an estimator or "drop". None selects the default members.
type NamedEstimators = list[tuple[str, BaseEstimator | str]] | None


def override_optional_method[Method: Callable[..., object]](
    sklearn_class: type[BaseEstimator],
) -> Callable[[Method], Method]:
    """Add Dask dispatch to an override, and keep the `available_if` check of `sklearn_class`."""

    def decorate_method(method: Method) -> Method:
        check = inspect.getattr_static(sklearn_class, method.__name__).check
        return cast(Method, available_if(check)(wrap_prediction(method)))

    return decorate_method


def _create_default_members(is_classification: bool, n_jobs: int | None) -> NamedEstimators:
    # Ensembles with explicit members do not need these slow imports.
    from boostwood.estimators import boost_classifier, boost_regressor, forest

    classes = {
        "boost": (boost_regressor.BoostRegressor, boost_classifier.BoostClassifier),
        "random_forest": (forest.RandomForestRegressor, forest.RandomForestClassifier),
        "extra_trees": (forest.ExtraTreesRegressor, forest.ExtraTreesClassifier),
    }
    members = {
        name: pair[is_classification](n_jobs=n_jobs, random_state=0)
        for name, pair in classes.items()
    }
    with config_context(enable_metadata_routing=True):  # The user cannot reach these members.
        return [(name, item.set_fit_request(sample_weight=True)) for name, item in members.items()]


class BaseHeterogeneousEnsemble(Estimator):
    """Must precede scikit-learn's class among the bases."""

    _private_attributes: ClassVar[tuple[str, ...]] = ()  # fitted by scikit-learn's class

    n_jobs: int | None
    estimators_: list[BaseEstimator]

    def _resolve_defaults(self) -> Self:
        """Return a shallow copy whose `estimators` are the default members if they were None."""
        resolved = copy.copy(self)
        if self.estimators is None:
            resolved.estimators = _create_default_members(is_classifier(self), self.n_jobs)
            resolved.n_jobs = None  # The members use the threads.
        return resolved

    def _fit_ensemble(self, X: TableLike, y: TargetLike, fit_params: Mapping[str, object]) -> None:
        resolved, classes = self._resolve_defaults(), None
        # Members such as text pipelines accept non-tabular input. The others raise on their own.
        with contextlib.suppress(TypeError, ValueError):
            resolved.schema_ = resolved._infer_schema(X)
        if not is_classifier(self):
            y = encode_numeric_target(extract_target_column(y))
        elif len(split_target_columns(y)) == 1:
            classes, class_indices = encode_labels(y)
            y = class_indices.astype(np.intp)
        if (weights := fit_params.get("sample_weight")) is not None:
            weights = check_sample_weight(cast(VectorLike, weights), len(cast(Sized, y)))
            fit_params = {**fit_params, "sample_weight": weights}
        resolved._fit_members(convert_dict_to_frame(X), y, fit_params)
        self.__dict__.update(resolved._get_fitted_state())
        if classes is not None:
            self.classes_ = self._get_label_encoder().classes_ = classes

    def _infer_schema(self, X: TableLike) -> Schema:
        """Infer the schema. An ordered categorical is ordinal if any member constrains it."""
        constraints = get_monotonic_constraints(*(member for _, member in self.estimators))
        return Schema.infer_columns(X, None, constraints=constraints)[0]

    def _fit_members(self, X: TableLike, y: TargetLike, fit_params: Mapping[str, object]) -> None:
        super().fit(X, y, **fit_params)

    def _get_label_encoder(self) -> LabelEncoder:
        raise NotImplementedError

    def _get_fitted_state(self) -> dict[str, object]:
        private = {k: v for k, v in vars(self).items() if k in self._private_attributes}
        return get_fitted_attributes(self) | private

    def _check_fitted(self) -> None:
        check_is_fitted(self)

    def _get_external_estimator(self) -> object:
        return next((item for item in self.estimators_ if not isinstance(item, Estimator)), None)

    def _create_member_model(self, weights: Sequence[float]) -> Model:
        """Return the weighted sum of the members' models."""
        members = [(w, item.to_model()) for w, item in zip(weights, self.estimators_, strict=True)]
        classes = [self.classes_] if is_classifier(self) else []
        return Model(self.schema_, None, classes, members=members)

    def transform(self, X: TableLike) -> TableLike:
        """Return the members' predictions or probabilities for the rows of `X`, as columns."""
        return cast(TableLike, super().transform(read_arrow_stream(X)))

    def fit_transform(self, X: TableLike, y: TargetLike, **fit_params: object) -> TableLike:
        """Fit to `X` and `y`, and return `transform(X)`. The parameters are those of `fit`."""
        X = read_arrow_stream(X)
        return cast(TableLike, self.fit(X, y, **fit_params).transform(X))

    # scikit-learn's versions of the following read `estimators`, which must not be None.

    @property
    def named_estimators(self) -> Bunch:
        """The unfitted members by name."""
        return Bunch(**dict(self._resolve_defaults().estimators))

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of metadata to the members."""
        return super(BaseHeterogeneousEnsemble, self._resolve_defaults()).get_metadata_routing()

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Return the names of the columns of `transform`. `input_features` is only validated."""
        resolved = self._resolve_defaults()
        return np.asarray(
            super(BaseHeterogeneousEnsemble, resolved).get_feature_names_out(input_features)
        )

    def _sk_visual_block_(self) -> object:
        return super(BaseHeterogeneousEnsemble, self._resolve_defaults())._sk_visual_block_()

    def __sklearn_tags__(self) -> Tags:
        """Return the tags. Explicit members determine the support for NaN and sparse input."""
        if self.estimators is None:
            return super().__sklearn_tags__()
        return super(Estimator, self).__sklearn_tags__()

"""The bases of the estimators that fit CART trees, and of those that predict their mean."""

from dataclasses import replace

import numpy as np

from boostwood.data.dataset import Dataset
from boostwood.data.encoded import count_rows
from boostwood.data.schema import Schema
from boostwood.data.targets import (
    check_sample_weight,
    encode_labels,
    encode_numeric_target,
    match_labels,
    split_target_columns,
)
from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    Encoded,
    TableLike,
    TargetLike,
    VectorLike,
)
from boostwood.estimators.base import Estimator, LabelClassifierMixin, wrap_prediction
from boostwood.estimators.category_groups import group_tree_categories
from boostwood.estimators.member_input import get_monotonic_constraints
from boostwood.model.model import Model
from boostwood.tree.target import TreeTarget, create_class_target, create_regression_target


class BaseCartEstimator(Estimator):
    n_jobs: int | None

    def _create_dataset(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None,
        categorical: CategoricalFeatures,
    ) -> Dataset:
        """Encode the training data. A warm start keeps its schema and classes."""
        features = self._encode_training_table(X, categorical)
        n_rows = count_rows(features)
        weight = check_sample_weight(sample_weight, n_rows)
        return Dataset(self.schema_, features, self._encode_target(y, n_rows), weight)

    def _encode_training_table(self, X: TableLike, categorical: CategoricalFeatures) -> Encoded:
        if self._has_trees:
            return self._encode_input(X)
        constraints = get_monotonic_constraints(self, vars(self).get("estimator"))
        schema, features = Schema.infer_columns(X, categorical, constraints=constraints)
        self._set_schema(schema)
        return features

    def _encode_target(self, y: TargetLike, n_rows: int) -> Array:
        """Return the values or the class indices as [row, output]."""
        raise NotImplementedError

    def _group_categories(self, dataset: Dataset) -> tuple[Dataset, TreeTarget]:
        """Return `dataset` with high-cardinality categories grouped, and its tree target."""
        if n_classes := [len(classes) for classes in self._get_classes_per_output()]:
            target = create_class_target(list(dataset.target.T), n_classes)
        else:
            target = create_regression_target(dataset.target)
        if self._has_trees:
            return dataset, target
        self.schema_, features = group_tree_categories(
            dataset.schema, dataset.features, target, dataset.weight
        )
        return replace(dataset, schema=self.schema_, features=features), target

    def _get_classes_per_output(self) -> list[Array]:
        return []


class BaseTreeAverage(BaseCartEstimator):
    n_outputs_: int

    def _encode_target(self, y: TargetLike, n_rows: int) -> Array:
        target = encode_numeric_target(y, n_rows).reshape(n_rows, -1)
        self._set_output_count(target.shape[1])
        return target

    def _set_output_count(self, n_outputs: int) -> None:
        if self.__dict__.setdefault("n_outputs_", n_outputs) != n_outputs:
            raise ValueError(
                f"y has {n_outputs} outputs, but the fitted trees have {self.n_outputs_}. Set "
                "warm_start=False to refit."
            )

    @property
    def is_categorical_(self) -> Array | None:
        """Whether each column is categorical, or None if no column is."""
        self._check_fitted()
        mask = np.array([column.kind == "category" for column in self.schema_.columns])
        return mask if mask.any() else None

    def _create_model(self) -> Model:
        classes, n_averaged = self._get_classes_per_output(), self._count_averaged_trees()
        return Model(self.schema_, self.trees_, classes, aggregation="mean", n_averaged=n_averaged)

    def _get_external_estimator(self) -> object:
        return None if self._has_trees else self.estimator_

    def _predict_target(self, X: TableLike) -> Array:
        features, model = self._encode_input(X), self._create_model()
        means = model.compute_raw_scores(features, self.n_jobs)
        return model.convert_to_labels(means) if model.classes else model.apply_inverse_link(means)

    def _count_averaged_trees(self) -> int:
        return len(self.trees_)


class BaseTreeAverageClassifier(LabelClassifierMixin, BaseTreeAverage):
    """A leaf holds the class fractions of all outputs, concatenated."""

    classes_: Array | list[Array]
    n_classes_: int | Array

    def _encode_target(self, y: TargetLike, n_rows: int) -> Array:
        columns = split_target_columns(y, n_rows)
        self._set_output_count(len(columns))
        if self._has_trees:
            return np.column_stack(list(map(match_labels, columns, self._get_classes_per_output())))
        classes, class_indices = zip(*map(encode_labels, columns), strict=True)
        self._set_classes(list(classes))
        return np.column_stack(class_indices)

    def _set_classes(self, classes: list[Array]) -> None:
        self.n_outputs_ = len(classes)
        if self.n_outputs_ == 1:
            self.classes_, self.n_classes_ = classes[0], len(classes[0])
        else:
            self.classes_, self.n_classes_ = classes, np.array(list(map(len, classes)))

    def _get_classes_per_output(self) -> list[Array]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    def _predict_probabilities(self, X: TableLike) -> Array | list[Array]:
        features, model = self._encode_input(X), self._create_model()
        probabilities = model.compute_raw_scores(features, self.n_jobs)
        return probabilities if self.n_outputs_ == 1 else model.split_by_target(probabilities)

    @wrap_prediction
    def predict_log_proba(self, X: TableLike) -> Array | list[Array]:
        """Return the logarithm of `predict_proba(X)`."""
        probabilities = self._predict_probabilities(X)
        with np.errstate(divide="ignore"):
            if isinstance(probabilities, list):
                return list(map(np.log, probabilities))
            return np.log(probabilities)

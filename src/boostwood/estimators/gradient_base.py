"""The input handling, warm starts and raw scores of both scikit-learn boosting families."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.base import is_classifier

from boostwood.boosting.backend import count_cells
from boostwood.data.dataset import Dataset, concatenate_labels
from boostwood.data.encoded import count_rows
from boostwood.data.schema import Schema
from boostwood.data.targets import (
    check_sample_weight,
    encode_labels,
    encode_numeric_target,
    extract_target_column,
    match_labels,
)
from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    Encoded,
    TableLike,
    TargetLike,
    VectorLike,
)
from boostwood.estimators.additive import AdditiveEstimator
from boostwood.estimators.category_groups import group_categories
from boostwood.estimators.member_input import get_monotonic_constraints
from boostwood.model.model import Model
from boostwood.model.predict import iterate_prefix_sums, predict_trees
from boostwood.model.trees import Trees, concatenate_trees
from boostwood.parallel.mapping import resolve_thread_count

CELLS_PER_THREAD = 60_000


class BaseGradientBoosting(AdditiveEstimator):
    """`datasets` is always a training set, optionally followed by a validation set. Before
    training, `_has_trees` is true only in a warm start."""

    n_jobs: int | None
    classes_: Array
    trees_: Trees
    n_trees_per_iteration_: int
    link_: str
    link_scale_: float

    @property
    def _n_iterations(self) -> int:
        return len(self.trees_) // self.n_trees_per_iteration_ if self._has_trees else 0

    def _read_training_data(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None,
        categorical_features: CategoricalFeatures = "auto",
    ) -> Dataset:
        """Return the dataset. Unless this is a warm start, infer the schema and the classes."""
        if self._has_trees:
            return self._encode_dataset(X, y, sample_weight)
        constraints = get_monotonic_constraints(self)
        schema, features = Schema.infer_columns(X, categorical_features, constraints=constraints)
        self._set_schema(schema)
        self.n_trees_per_iteration_, n_rows = 1, count_rows(features)
        if is_classifier(self):
            self.classes_, target = encode_labels(y, n_rows)
            self.n_trees_per_iteration_ = len(self.classes_) if len(self.classes_) > 2 else 1
        else:
            target = encode_numeric_target(extract_target_column(y, n_rows))
        return Dataset(schema, features, target, check_sample_weight(sample_weight, n_rows))

    def _encode_dataset(
        self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None
    ) -> Dataset:
        """Return a dataset with the fitted schema and classes."""
        features = self._encode_input(X)
        n_rows = count_rows(features)
        if is_classifier(self):
            target = match_labels(y, self.classes_, n_rows)
        else:
            target = encode_numeric_target(extract_target_column(y, n_rows))
        return Dataset(self.schema_, features, target, check_sample_weight(sample_weight, n_rows))

    def _group_categories(self, datasets: list[Dataset]) -> list[Dataset]:
        """Group the categories of high-cardinality columns, unless this is a warm start."""
        if not self._has_trees:
            n_classes = len(self.classes_) if is_classifier(self) else 0
            self.schema_, datasets = group_categories(self.schema_, datasets, n_classes)
        return datasets

    def _count_threads(self, dataset: Dataset) -> int:
        return resolve_thread_count(self.n_jobs, count_cells(dataset.features) / CELLS_PER_THREAD)

    def _create_booster_input(self, datasets: list[Dataset]) -> tuple[Dataset, Array | None]:
        """Return the concatenated labels, with the current raw scores as offsets, and the mask of
        the validation rows."""
        predict = self._predict_raw_scores if self._has_trees else self._predict_offset
        labels = concatenate_labels(
            [replace(dataset, offset=predict(dataset.features)) for dataset in datasets]
        )
        mask = np.arange(len(labels)) >= len(datasets[0]) if len(datasets) > 1 else None
        return replace(labels, target=labels.target.astype(np.float64)), mask

    def _predict_offset(self, features: Encoded) -> Array | None:
        """Return the raw scores that are added to those of the trees, if any."""
        return None

    def _predict_raw_scores(self, features: Encoded) -> Array:
        sums = predict_trees(self.trees_, features, self.n_jobs)
        return sums if (offset := self._predict_offset(features)) is None else sums + offset

    def _compute_raw_scores(self, model: Model, X: TableLike) -> Array:
        return self._predict_raw_scores(self._encode_input(X))

    def _iterate_raw_scores(self, X: TableLike) -> Iterator[Array]:
        features, step = self._encode_input(X), self.n_trees_per_iteration_
        offset = self._predict_offset(features)
        tree_counts = range(step, len(self.trees_) + 1, step)
        for sums in iterate_prefix_sums(self.trees_, features, tree_counts, self.n_jobs):
            yield sums if offset is None else sums + offset

    def _create_model(self) -> Model:
        classes = [self.classes_] if "classes_" in self.__dict__ else ()
        return Model(
            self.schema_, self.__dict__.get("trees_"), classes, self.link_, self.link_scale_
        )


def append_trees(previous: Trees | None, new: Trees) -> Trees:
    """Return the `previous` trees of a warm start, then the `new` ones, whose init score is 0."""
    if previous is None:
        return new
    return concatenate_trees([previous, new]) if len(new) else previous

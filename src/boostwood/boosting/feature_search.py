"""Feature selection and derivation before training, validated by short trial fits on a sample."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.boosting.backend import Backend
from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.boosting.defaults import apply_depth_trial, can_run_depth_trial
from boostwood.boosting.tasks import OutputConfig, Task
from boostwood.boosting.trials import TRIAL_ROWS, Trials
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import get_dense_columns
from boostwood.data.schema import Schema
from boostwood.data.time_order import TimeOrder
from boostwood.data.types import Array, Encoded
from boostwood.features.cross import Cross, fit_cross
from boostwood.features.dates import append_differences, fit_calendar
from boostwood.features.projection import Projection, fit_projection
from boostwood.features.selection import (
    MAX_LOW_CARDINALITY,
    find_dense_columns,
    find_unrelated_categories,
)
from boostwood.features.target_encoding import N_ENCODING_FOLDS, TargetEncoding, fit_target_encoding
from boostwood.features.transforms import FeatureTransforms

MIN_CROSS_ROWS = 1500  # On fewer rows, a trial cannot separate useful crosses from chance.
MIN_SCREENING_ROWS = 400  # On fewer rows, it cannot separate a useful category from noise.
MIN_PENALTY_ROWS = 5000  # On fewer rows, a trial penalizes categories that deep trees need.
N_PRINCIPAL_COMPONENTS = 10  # They let deep trees split along oblique directions.


@dataclass(frozen=True)
class FeatureSearch:
    train_set: Dataset
    task: Task
    backend: Backend
    time_order: TimeOrder | None = None

    @functools.cached_property
    def _encoding_targets(self) -> Array:
        return self.task.compute_encoding_targets(self.train_set)

    def select_features(
        self, config: BaggingConfig, outputs: Sequence[OutputConfig]
    ) -> tuple[BaggingConfig, FeatureTransforms, list[Array]]:
        """Return `config` with the excluded features and the adapted settings, the feature
        transforms, and the out-of-fold values of their target encodings."""
        params, n_rows = self.task.params, self.train_set.collective.n_rows
        if params.is_automatic:
            config = config.exclude_features(self._find_noise_categories(config, outputs))
        get_trials = functools.cache(functools.partial(self._create_trials, config, outputs[0]))
        needs_deep_trees = False
        # Future rows have later times and new strings, which a trial on random folds does not test.
        has_text = self.train_set.schema.n_features > self.train_set.schema.n_columns
        if not (self.time_order or has_text) and can_run_depth_trial(config, outputs, n_rows):
            needs_deep_trees = get_trials().favors_deep_trees()
            config = apply_depth_trial(config, params, n_rows, needs_deep_trees)
            is_reliable = not needs_deep_trees or n_rows >= MIN_PENALTY_ROWS
            if is_reliable and self._has_high_cardinality(config):
                penalty = get_trials().select_category_penalty()
                config = config.replace_tree_params(fixed_penalty=penalty)
        if not params.uses_derived_features:
            return config, FeatureTransforms(), []
        n_components = N_PRINCIPAL_COMPONENTS if needs_deep_trees else 0
        transforms, out_of_fold_values = self._fit_transforms(config, get_trials, n_components)
        if len(self._encoding_targets) == 1:  # A single encoding replaces its column.
            config = config.exclude_features(transforms.target_encoding.columns.tolist())
        return config, transforms, out_of_fold_values

    def _create_trials(self, config: BaggingConfig, output: OutputConfig) -> Trials:
        return Trials(self.train_set, self.task, output, config, self.backend)

    def _has_high_cardinality(self, config: BaggingConfig) -> bool:
        """Return whether the trees can split on a feature with many categories."""
        counts = np.delete(self.train_set.n_categories, config.booster.excluded_features)
        return bool(((counts > MAX_LOW_CARDINALITY) & (counts <= MAX_CATEGORY_BINS)).any())

    def _find_noise_categories(
        self, config: BaggingConfig, outputs: Sequence[OutputConfig]
    ) -> list[int]:
        """Return the high-cardinality categorical features that are unrelated to the target.

        Their splits gain so much by chance that training would stop before it fits other features.
        """
        train_set, n_rows = self.train_set, self.train_set.collective.n_rows
        if n_rows < MIN_SCREENING_ROWS or not train_set.n_categories.any():
            return []
        candidates = np.flatnonzero(train_set.n_categories > MAX_LOW_CARDINALITY)
        unrelated = find_unrelated_categories(train_set, candidates, self._encoding_targets)
        # Equal target means do not rule out an interaction, or an effect on a quantile.
        for output in outputs if unrelated else ():
            reduced_loss, full_loss = (
                self._create_trials(trial_config, output).baseline.validation_loss
                for trial_config in (config.exclude_features(unrelated), config)
            )
            noise = abs(reduced_loss) / 2 / np.sqrt(min(n_rows, TRIAL_ROWS))
            if train_set.collective.broadcast_value(full_loss < reduced_loss - noise):
                return []
        return unrelated

    def _fit_transforms(
        self, config: BaggingConfig, get_trials: Callable[[], Trials], n_components: int
    ) -> tuple[FeatureTransforms, list[Array]]:
        train_set, tree_params = self.train_set, config.booster.tree_params
        n_categories = train_set.n_categories
        is_included = np.ones(len(n_categories), bool)
        is_included[list(config.booster.excluded_features)] = False
        encoding, projection, cross = TargetEncoding(), Projection(), Cross()
        out_of_fold_values: list[Array] = []
        if encoded := np.flatnonzero(is_included & (n_categories > MAX_CATEGORY_BINS)).tolist():
            folds = self.task.assign_folds(
                train_set, N_ENCODING_FOLDS, config.booster.seed + 1, stratify=False
            )
            encoding, out_of_fold_values = fit_target_encoding(
                _read_columns(train_set, encoded),
                n_categories,
                self._encoding_targets,
                train_set.weight,
                folds,
                train_set.collective,
            )
        is_numeric = is_included & (n_categories == 0)
        if "monotonic" in tree_params:
            is_numeric &= tree_params.monotonic == 0
        kinds = [column.kind for column in train_set.schema.columns]
        dates = [j for j, kind in enumerate(kinds) if kind == "datetime" and is_numeric[j]]
        samples = get_dense_columns(train_set.sample_features(), dates) if dates else {}
        dates = [j for j in dates if not np.isnan(samples[j]).all()]
        if self.time_order:  # A sum that includes the time would memorize as the time does.
            is_numeric[self.time_order.proxies] = False
        if "interaction_constraints" not in tree_params:
            sources = find_dense_columns(train_set, np.flatnonzero(is_numeric))
            projection = fit_projection(train_set, sources, self._encoding_targets, n_components)
            if train_set.collective.n_rows >= MIN_CROSS_ROWS and len(sources) > 1:
                cross = fit_cross(train_set, sources, get_trials().evaluate_cross)
            cross = append_differences(cross, dates) if len(dates) > 1 else cross
        transforms = FeatureTransforms(encoding, projection, cross)
        if dates:
            time_index = self.time_order.column if self.time_order else None
            calendar = fit_calendar(train_set.schema, samples, time_index)
            transforms = replace(transforms, calendar=calendar)
        return train_set.collective.broadcast_value(transforms), out_of_fold_values


def _read_columns(dataset: Dataset, indices: list[int]) -> dict[int, Array]:
    def copy_columns(features: Encoded, _: slice) -> dict[int, Array]:
        return {j: column.copy() for j, column in get_dense_columns(features, indices).items()}

    partitions, empty = dataset.map_partitions(copy_columns), np.zeros(0, np.float32)
    return {j: np.concatenate([empty, *(columns[j] for columns in partitions)]) for j in indices}


def append_derived_features(
    datasets: Sequence[Dataset],
    transforms: FeatureTransforms,
    out_of_fold_values: list[Array],
    backend: Backend,
) -> list[Dataset]:
    """Append the features of `transforms`. In the training set, which is the first dataset,
    `out_of_fold_values` replace the leading ones."""

    def append_features(dataset: Dataset, leading: list[Array]) -> Dataset:
        def compute_columns(features: Encoded, rows: Array | slice) -> list[Array]:
            columns = backend.compute_features(transforms, features)[len(leading) :]
            return [values[rows] for values in leading] + columns

        return dataset.append_features(compute_columns) if len(transforms) else dataset

    return list(map(append_features, datasets, [out_of_fold_values, []]))


def configure_derived_features(
    config: BaggingConfig, transforms: FeatureTransforms, schema: Schema, n_fold_boosters: int
) -> BaggingConfig:
    """Return `config` for the columns of `schema` followed by the features of `transforms`."""
    if config.early_stopping_rounds is not None and n_fold_boosters > 1:
        first = schema.n_features + len(transforms.target_encoding.columns)
        projections = range(first, first + len(transforms.projection.weights))
        config = replace(config, optional_features=tuple(projections))
    return config.append_features(transforms.get_source_columns())


def extend_constraints(config: BaggingConfig, schema: Schema) -> BaggingConfig:
    """Return `config` for the columns of `schema` followed by its extracted features."""
    return config.append_features(list(schema.source_columns[schema.n_columns :, None]))

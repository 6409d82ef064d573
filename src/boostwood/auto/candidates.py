"""The `Candidate` protocol, the data that all candidates share, and the boosted candidates."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from boostwood.auto.budget import Deadline
from boostwood.auto.objective import Objective
from boostwood.boosting.bagged_boosting import BaggedBoosting, BaggingConfig, average_trees
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import take_rows
from boostwood.data.types import Array, Encoded
from boostwood.features.projection import Projection
from boostwood.model.predict import predict_trees
from boostwood.model.trees import Trees

MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 50_000, 4_000_000


@dataclass(frozen=True)
class SearchContext:
    """The features, bins, folds and default configuration of `Boost*`."""

    boosting: BaggedBoosting
    masks: Sequence[Array]  # the validation rows of each fold
    projection: Projection

    @functools.cached_property
    def objective(self) -> Objective:
        """The objective of all rows."""
        dataset, init_score = self.boosting.dataset, self.boosting.init_score
        weight = dataset.get_row_weights()
        link, unit = self.boosting.loss.link, 1.0
        if link == "identity":
            unit = float(np.abs(dataset.target - init_score).max()) or 1.0
        objective = Objective(link, init_score, dataset.target, weight / weight.mean(), unit)
        return objective.scale_to_residuals(np.zeros((1, 1)))

    @functools.cached_property
    def sample_rows(self) -> Array:
        """The rows for forests and linear models, whose steps a deadline cannot interrupt."""
        dataset = self.boosting.dataset
        n_cells = len(dataset.n_categories) + self.boosting.loss.n_outputs
        return dataset.sample_indices(max(min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // n_cells), 1000))

    @functools.cached_property
    def sample(self) -> Dataset:
        return self.boosting.dataset.gather_rows(self.sample_rows)

    @functools.cached_property
    def sample_masks(self) -> list[Array]:
        """`masks` for the sample. Empty if very unequal groups leave a fold without some rows."""
        masks = [mask[self.sample_rows] for mask in self.masks]
        return masks if all(mask.any() and not mask.all() for mask in masks) else []

    @functools.cached_property
    def _validation_features(self) -> list[Encoded]:
        return [take_rows(self.boosting.dataset.features, np.flatnonzero(x)) for x in self.masks]

    def predict_folds(self, fold_trees: Sequence[Trees]) -> Array:
        """Return each fold's tree sums for its validation rows, concatenated, by [output, row]."""
        pairs = zip(fold_trees, self._validation_features, strict=True)
        # `replace` keeps the predictor's layout out of the cache of the retained trees.
        sums = [predict_trees(replace(x), rows, self.boosting.backend.n_jobs) for x, rows in pairs]
        return np.ascontiguousarray(np.concatenate(sums).T)


class CrossFit(NamedTuple):
    """All trees have an initial score of 0, and their sum is added to that of the loss."""

    predictions: Array  # from `SearchContext.predict_folds`
    fold_average: Trees
    # Takes a seed, and fits on all rows. Returns None if it reaches the deadline.
    refit: Callable[[int, Deadline], Trees | None]
    refit_cost: float  # the time of `refit`, relative to that of the cross-fit
    has_late_shift: bool = False  # in the latest rows, which only `refit` learns
    rotations: Array | None = None  # the weights of the features that a `RotationCandidate` adds


class Candidate(Protocol):
    @property
    def relative_cost(self) -> float:
        """The time that a useful cross-fit needs, relative to that of the default candidate."""

    def cross_fit(self, context: SearchContext, seed: int, deadline: Deadline) -> CrossFit | None:
        """Fit without each fold. Return None if the method does not apply, or lacks the time."""


@dataclass(frozen=True)
class BoostCandidate:
    """Gradient boosting, with some fields of the default configuration replaced."""

    tree_fields: Mapping[str, object] = field(default_factory=dict)
    booster_fields: Mapping[str, float] = field(default_factory=dict)
    leaf_factor: float = 1.0  # multiplies `max_leaf_nodes`, which depends on the row count
    uses_projections: bool | None = False  # None: every second booster does
    needs_categories: bool = False  # a feature with more than two
    relative_cost: float = 1.0

    def cross_fit(self, context: SearchContext, seed: int, deadline: Deadline) -> CrossFit | None:
        if self.needs_categories and context.boosting.dataset.n_categories.max() <= 2:
            return None
        config = self._create_config(context.boosting.config)

        def create_boosting(config: BaggingConfig, seed: int) -> BaggedBoosting:
            booster = replace(config.booster, seed=seed)
            return replace(context.boosting, config=replace(config, booster=booster))

        boosting = create_boosting(replace(config, n_refit_boosters=0), seed)
        folds = boosting.train_ensemble(context.masks, callbacks=[deadline])

        def average_boosters(boosters: Sequence[Trees]) -> Trees:
            trees = average_trees(boosters, folds.odd_weight)
            return replace(trees, init_score=np.zeros_like(trees.init_score))

        def refit_boosters(seed: int, deadline: Deadline) -> Trees | None:
            boosting = create_boosting(replace(config, n_iterations=folds.n_iterations), seed)
            result = boosting.train_ensemble([], callbacks=[deadline])
            is_complete = result.n_iterations == folds.n_iterations
            return average_boosters(result.refit_trees) if is_complete else None

        return CrossFit(
            context.predict_folds([average_boosters([trees]) for trees in folds.fold_trees]),
            average_boosters(folds.fold_trees),
            refit_boosters,
            config.n_refit_boosters / len(context.masks),
            folds.has_late_shift,
        )

    def _create_config(self, config: BaggingConfig) -> BaggingConfig:
        if self.uses_projections is not None:
            excluded = () if self.uses_projections else config.optional_features
            config = replace(config.exclude_features(excluded), optional_features=())
            config = replace(config, n_refit_boosters=1)
        n_leaves = round(config.booster.tree_params.max_leaf_nodes * self.leaf_factor)
        config = config.replace_tree_params(**{"max_leaf_nodes": n_leaves, **self.tree_fields})
        return config.replace_booster_fields(**self.booster_fields)

"""`FittedState`: what a `Boost*` estimator keeps from training, and what a warm start continues."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from boostwood.boosting.tasks import Task
from boostwood.data.schema import Schema
from boostwood.data.types import Array
from boostwood.features.background import Background
from boostwood.features.transforms import FeatureTransforms
from boostwood.model.intervals import Intervals
from boostwood.model.survival_curves import SurvivalCurves
from boostwood.model.trees import Trees, concatenate_trees, stack_outputs

_NO_TREES = Trees(*[np.zeros(0)] * 6)  # a placeholder of length 0, never used to predict


@dataclass(frozen=True)
class FittedState:
    schema: Schema
    task: Task
    seed: int
    transforms: FeatureTransforms = field(default_factory=FeatureTransforms)
    trees: Trees = _NO_TREES
    # A row for each booster: its first tree, trees per iteration, first and last iteration.
    booster_ranges: Array = field(default_factory=lambda: np.zeros((0, 4), np.int64))
    has_offset: bool = False  # whether `fit` received `offset`
    offset_index: int | None = None  # of `offset_column`
    time_index: int | None = None  # of the column by which the validation rows were the latest
    init_score: Array | None = None  # of a log link, before `shift_intercept`
    tree_scale: float | None = None  # by which calibration has multiplied the trees
    background: Background | None = None
    intervals: Intervals | None = None
    survival_curves: SurvivalCurves | None = None

    @property
    def n_iterations(self) -> int:
        return int(self.booster_ranges[:, 3].max(initial=0))

    def append_boosters(self, ensembles: Sequence[Trees], n_boosters: int) -> Self:
        """Return the state with more iterations: an ensemble for each loss, in output order.

        Each ensemble is the mean of `n_boosters` boosters of equal length.
        """
        ranges, first_tree, start = self.booster_ranges.tolist(), len(self.trees), self.n_iterations
        for ensemble in filter(len, ensembles):
            trees_per_iteration = len(ensemble.init_score) // ensemble.values.shape[1]
            trees_per_booster = len(ensemble) // n_boosters
            stop = start + trees_per_booster // trees_per_iteration
            for _ in range(n_boosters):
                ranges.append([first_tree, trees_per_iteration, start, stop])
                first_tree += trees_per_booster
        trees = stack_outputs(ensembles)
        if len(self.trees):
            trees = concatenate_trees([self.trees, trees]) if len(trees) else self.trees
        return replace(self, trees=trees, booster_ranges=np.array(ranges, np.int64).reshape(-1, 4))

"""Survival analysis: how `BoostSurvival` encodes a target, and the defaults that it changes."""

import math
from dataclasses import dataclass

import numpy as np

from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.boosting.calibration import Calibration, CalibrationInput
from boostwood.boosting.params import is_auto
from boostwood.boosting.survival_calibration import calibrate_survival, compute_residuals
from boostwood.boosting.tasks import OutputConfig, Task
from boostwood.data.dataset import Dataset
from boostwood.data.folds import assign_folds
from boostwood.data.survival_target import decode_survival_target, encode_survival_target
from boostwood.data.types import Array, TargetLike
from boostwood.losses.aft import AftLoss
from boostwood.losses.cox import CoxLoss

MAX_DELTA_STEP = 3.0  # A large Newton step on a log scale diverges.
MIN_LEAF_NODES, MAX_LEAF_NODES = 4, 128
_OUTPUTS = slice(0, 1)


@dataclass(frozen=True)
class Survival(Task):
    """The target is a column of times, whose sign bit is set if the time is censored."""

    def _create_loss(self) -> CoxLoss | AftLoss:
        loss, distribution = self.params.loss, self.params.loss_params["distribution"]
        if loss == "aft":
            return AftLoss(distribution=str("lognormal" if is_auto(distribution) else distribution))
        if not is_auto(distribution):
            raise ValueError(f"distribution is for loss='aft', but loss is {loss!r}.")
        return CoxLoss()

    def encode_target(self, y: TargetLike, n_rows: int) -> Array:
        target = encode_survival_target(y, n_rows)
        events, times = decode_survival_target(target)
        if not events.any():
            raise ValueError(
                "y has no event among the rows of positive sample_weight: every time is censored. "
                "The training set and each validation set need at least one."
            )
        if not times.any():
            raise ValueError("Every time in y is 0, but at least one must be positive.")
        return target[:, None]

    def create_outputs(self, train_set: Dataset) -> list[OutputConfig]:
        loss = self._create_loss()
        init_score = loss.compute_init_score(train_set.select_output(0, _OUTPUTS))
        return [OutputConfig(loss, 0, _OUTPUTS, init_score)]

    def compute_encoding_targets(self, train_set: Dataset) -> Array:
        """Return martingale residuals. If a feature does not affect the hazard, their mean is 0 at
        each of its values, even if it determines the length of the follow-up."""
        dataset = train_set.select_output(0, _OUTPUTS)
        offsets = dataset.get_row_offsets()
        return compute_residuals(CoxLoss(), dataset, offsets)[None]

    def compute_grouping_target(self, train_set: Dataset) -> Array:
        return self.compute_encoding_targets(train_set).T

    def assign_folds(
        self, dataset: Dataset, n_folds: int, seed: int, stratify: bool = True
    ) -> Array:
        """Return the fold index of each row. With `stratify`, the folds share the events evenly."""
        events = decode_survival_target(dataset.target[:, 0])[0].astype(np.int32)
        return assign_folds(
            len(dataset), n_folds, seed, events if stratify else None, dataset.group
        )

    def adjust_config(self, config: BaggingConfig, train_set: Dataset) -> BaggingConfig:
        """Size the trees of automatic mode by the events, which carry nearly all information."""
        params = self.params
        config = config.replace_booster_fields(max_delta_step=MAX_DELTA_STEP)
        if not all(map(is_auto, (params.n_estimators, params.max_depth, params.max_leaf_nodes))):
            return config
        n_leaves = round(math.sqrt(decode_survival_target(train_set.target)[0].sum()) / 6)
        return config.replace_tree_params(
            max_leaf_nodes=min(max(n_leaves, MIN_LEAF_NODES), MAX_LEAF_NODES)
        )

    def calibrate_trees(self, fit: CalibrationInput) -> Calibration:
        return calibrate_survival(self, self._create_loss(), fit)

"""The resolution of "auto" parameters. docs/boosting.md lists the values."""

import math
from collections.abc import Sequence
from dataclasses import replace

from boostwood.binning.threshold_selection import MIN_BINS_FOR_TAILS
from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.params import BoostParams, is_auto
from boostwood.boosting.tasks import OutputConfig
from boostwood.data.dataset import Dataset
from boostwood.data.schema import Schema
from boostwood.losses.base import Loss
from boostwood.losses.coupled import CoupledLoss
from boostwood.tree.constraints import (
    resolve_interaction_constraints,
    resolve_limit,
    resolve_max_features,
    resolve_monotonic_constraints,
)
from boostwood.tree.params import UNLIMITED, TreeParams

INITIAL_ITERATION_LIMIT, MAX_ITERATIONS = 2000, 100_000
MIN_EARLY_STOPPING_ROWS = 30  # on fewer, the validation loss is noise
SMALL_DATASET_ROWS, LARGE_DATASET_ROWS = 2000, 100_000
COARSE_BINS = MIN_BINS_FOR_TAILS  # With fewer, no split could isolate a rare extreme value.
MAX_COARSE_BIN_ROWS = 5000  # On more, deep trees gain from 255 bins.
MAX_DEEP_ADAPTATION_ROWS = 10_000  # On more, deep trees gain from the low learning rate.
MAX_ADAPTATION_ROWS = 30_000  # On more, even a noisy table supports the full tree size.


def resolve_config(
    state: FittedState, train_set: Dataset, losses: Sequence[Loss], has_validation_set: bool
) -> BaggingConfig:
    """Return the configuration of the boosters that will be appended to `state`."""
    params, link, n_rows = state.task.params, state.task.link, train_set.collective.n_rows
    is_automatic, is_small = params.is_automatic, n_rows < SMALL_DATASET_ROWS
    booster = BoostConfig(
        _resolve_tree_params(params, train_set.schema, n_rows, losses, link),
        learning_rate=float(_resolve_auto(params.learning_rate, 0.04 if is_automatic else 0.1)),
        subsample=float(_resolve_auto(params.subsample, 0.9 if is_automatic else 1.0)),
        # A Newton step is valid only locally, and a large one on a log scale diverges.
        max_delta_step={"exp": 3.0, "identity": math.inf}.get(link, 20.0),
        excluded_features=() if state.offset_index is None else (state.offset_index,),
        # A warm start continues trees with vector leaves.
        sketch_size=int(len(state.trees) > 0 and state.trees.values.shape[1] > 1),
        dropout_rate=float(params.dropout_rate),
        dropout_skip_rate=float(params.dropout_skip_rate),
        first_iteration=state.n_iterations,
        seed=state.seed,
    )
    early_stopping_rounds = None
    if params.uses_early_stopping and (
        has_validation_set
        or (n_rows >= MIN_EARLY_STOPPING_ROWS and state.task.can_validate(train_set))
    ):
        early_stopping_rounds = _resolve_auto(params.patience, 40)
    n_iterations = max(100, math.ceil(min(4 / booster.learning_rate, MAX_ITERATIONS)))
    if is_averaged := is_automatic and early_stopping_rounds is not None:
        n_iterations = INITIAL_ITERATION_LIMIT
    if is_automatic:
        fraction = params.max_features if isinstance(params.max_features, float) else None
        booster = replace(
            booster,
            full_scan_interval=4 if is_small else 2,
            feature_fraction_bynode=0.4 if is_auto(params.max_features) else fraction,
            sketch_size=int(losses[0].link == "softmax"),
        )
        if is_auto(params.learning_rate):
            booster = replace(booster, learning_rate_increment=0.0004, max_learning_rate=0.12)

    # Small datasets need many validation rows and gain most from averaging; large ones do not.
    n_folds, n_fold_boosters, n_refit_boosters = (6, 4, 2) if is_small else (6, 2, 2)
    if n_rows >= LARGE_DATASET_ROWS:
        n_folds, n_fold_boosters, n_refit_boosters = 10, 1, 1
    while (
        n_fold_boosters < n_folds
        and n_rows * n_fold_boosters < params.min_validation_rows * n_folds
    ):
        n_fold_boosters += 2
    if has_validation_set:
        n_fold_boosters, n_refit_boosters = 1, n_refit_boosters if is_automatic else 0
    elif params.intervals:
        n_folds = 4 if is_small else n_folds
        if not is_automatic:
            n_fold_boosters = n_refit_boosters = 1
    elif not is_averaged:
        n_fold_boosters, n_refit_boosters = int(early_stopping_rounds is not None), 1

    return BaggingConfig(
        booster,
        max_bins=_resolve_auto(params.max_bins, 63 if is_automatic and is_small else 255),
        n_iterations=_resolve_auto(params.n_estimators, n_iterations) - state.n_iterations,
        early_stopping_rounds=early_stopping_rounds,
        max_iterations=MAX_ITERATIONS if is_averaged else 0,
        is_averaged=is_averaged,
        n_folds=n_folds,
        n_fold_boosters=n_fold_boosters,
        n_refit_boosters=n_refit_boosters,
        shares_fold=params.intervals,
    )


def can_run_depth_trial(
    config: BaggingConfig, outputs: Sequence[OutputConfig], n_rows: int
) -> bool:
    """Return whether trial fits may choose the tree size. They fit only the first output."""
    is_supported = len(outputs) == 1 and n_rows <= MAX_ADAPTATION_ROWS
    is_row_wise = not isinstance(outputs[0].loss, CoupledLoss)
    return config.is_averaged and is_supported and is_row_wise


def apply_depth_trial(
    config: BaggingConfig, params: BoostParams, n_rows: int, needs_deep_trees: bool
) -> BaggingConfig:
    """Return `config` for a table on which deep trees do or do not outperform shallow ones."""
    if needs_deep_trees and n_rows > MAX_DEEP_ADAPTATION_ROWS:
        return config
    is_small = n_rows < SMALL_DATASET_ROWS
    # On few rows, random thresholds and more boosters gain more than a low learning rate.
    config = config.replace_booster_fields(full_scan_interval=12 if is_small else 4)
    if is_auto(params.learning_rate):
        config = replace(config, early_stopping_rounds=_resolve_auto(params.patience, 25))
        config = config.replace_booster_fields(
            learning_rate=0.07, learning_rate_increment=0.0012, max_learning_rate=0.2
        )
    if config.n_fold_boosters > 1:  # A single one has a validation set, and so all training rows.
        # Where few rows determine a complex function, the rows that a fold booster lacks cost as
        # much as averaging gains, and it would only enlarge the model.
        is_redundant = needs_deep_trees and is_small
        config = replace(config, fold_weight=0.0 if is_redundant else 1 / config.n_fold_boosters)
    if needs_deep_trees:
        max_bins = COARSE_BINS if n_rows <= MAX_COARSE_BIN_ROWS else 255
        return replace(
            config, n_refit_boosters=4, max_bins=_resolve_auto(params.max_bins, max_bins)
        )
    if not (is_auto(params.max_depth) and is_auto(params.max_leaf_nodes)):
        return config
    config = replace(
        config, max_bins=_resolve_auto(params.max_bins, 63 if is_small else COARSE_BINS)
    )
    config = config.replace_tree_params(
        max_depth=4 if is_small else 5,
        max_leaf_nodes=max(round(math.sqrt(n_rows) / 6), 6),
        l2_regularization=float(_resolve_auto(params.l2_regularization, 1.0)),
        category_smoothing=min(max(n_rows / 50, 30.0), 100.0),
    )
    return config.replace_booster_fields(subsample=float(_resolve_auto(params.subsample, 0.8)))


def _resolve_auto[T](value: T | str, default: T) -> T:
    return default if isinstance(value, str) else value


def _resolve_tree_params(
    params: BoostParams, schema: Schema, n_rows: int, losses: Sequence[Loss], link: str
) -> TreeParams:
    is_automatic = params.is_automatic
    max_depth, max_leaf_nodes = _resolve_tree_size(params, n_rows)
    min_samples_leaf = min(max(n_rows // 50, 1), 20)
    if is_automatic:
        min_samples_leaf = 3 if n_rows >= MIN_EARLY_STOPPING_ROWS else 1
        # A leaf whose value is a quantile needs enough rows on both sides of it.
        for tail in (loss.tail_fraction for loss in losses if loss.tail_fraction is not None):
            quantile_rows = min(max(20, math.ceil(3 / tail)), n_rows // 20)
            min_samples_leaf = max(min_samples_leaf, quantile_rows)
    max_features = UNLIMITED
    if not (params.max_features is None or is_auto(params.max_features)):
        max_features = resolve_max_features(params.max_features, schema.n_columns)
    l2_regularization = _resolve_auto(params.l2_regularization, 0.2 if is_automatic else 1.0)
    tree_params = TreeParams(
        max_depth=resolve_limit(max_depth),
        max_leaf_nodes=resolve_limit(max_leaf_nodes),
        min_samples_leaf=resolve_limit(_resolve_auto(params.min_samples_leaf, min_samples_leaf)),
        min_child_weight=float(
            _resolve_auto(params.min_hessian_leaf, 0.05 if is_automatic else 1e-3)
        ),
        min_split_gain=float(params.min_split_gain),
        l1_regularization=float(params.l1_regularization),
        l2_regularization=float(l2_regularization),
        max_features=max_features,
        min_category_rows=min(max(n_rows // 50, 1), 10 if is_automatic else 20),
        min_category_split_rows=1 if is_automatic else min(n_rows // 50, 100),
        category_smoothing=10.0 if is_automatic else 50.0,
        variance_penalty=0.0,  # It needs all rows of a node, which no Dask worker has.
        n_unpenalized_categories=2,
        fixed_penalty=0.1 if link in ("logistic", "softmax") and not is_automatic else 0.0,
    )
    if (monotonic := resolve_monotonic_constraints(params.monotonic_cst, schema)) is not None:
        tree_params.monotonic = monotonic
    if (groups := resolve_interaction_constraints(params.interaction_cst, schema)) is not None:
        tree_params.interaction_constraints = groups
    return tree_params


def _resolve_tree_size(params: BoostParams, n_rows: int) -> tuple[int | None, int | None]:
    """Return `max_depth` and `max_leaf_nodes`. If the user sets one, it is the only limit."""
    max_depth, max_leaf_nodes = params.max_depth, params.max_leaf_nodes
    if not isinstance(max_depth, str):
        return max_depth, _resolve_auto(max_leaf_nodes, 31 if max_depth is None else None)
    if not isinstance(max_leaf_nodes, str):
        return None, max_leaf_nodes
    if params.is_automatic:
        return 10, min(max(round(math.sqrt(n_rows) / 3), 8), 128)
    return 6, None

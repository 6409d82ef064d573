"""Training for rows that are later than all training rows.

A forecast must not depend on what happened at a single time. A row from within the training period,
as in a random split, gains from just that. So if the time order was only detected, a model has both
kinds of trees, and the time of a row selects those that apply.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.params import BoostParams, is_auto
from boostwood.boosting.tasks import Task
from boostwood.data.dataset import Dataset
from boostwood.data.time_order import TimeOrder, find_time_order
from boostwood.features.calendar import PERIOD
from boostwood.model.intervals import EarlierRatios, Intervals
from boostwood.model.time_split import join_trees

MAX_FOLD_BOOSTERS = 2
# A node that lacks the best feature splits on a correlated one, and correlations change over time.
FEATURE_FRACTION = 0.7


def resolve_time_order(
    task: Task, datasets: Sequence[Dataset], config: BaggingConfig
) -> TimeOrder | None:
    """Return the time order by which to validate. Only automatic mode detects one."""
    params = task.params
    if is_auto(params.time_column) and not params.is_automatic:
        return None
    time_order = find_time_order(datasets, params.time_column, task.n_classes > 0)
    if time_order is None or not config.n_fold_boosters:
        return None
    if (mask := time_order.validation_mask) is None:
        return time_order
    return time_order._replace(validation_mask=task.adjust_time_mask(datasets[0], mask))


def configure_forecast(
    config: BaggingConfig, state: FittedState, time_order: TimeOrder
) -> BaggingConfig:
    """Return `config` for validation on later rows. The period replaces the time as a feature."""
    config = replace(
        config,
        is_time_ordered=time_order.validation_mask is not None,
        has_new_classes=time_order.has_new_classes,
    )
    if PERIOD not in state.transforms.calendar.definitions[:, 1]:
        return config
    if state.task.params.is_automatic and is_auto(state.task.params.max_features):
        config = config.replace_booster_fields(feature_fraction_bynode=FEATURE_FRACTION)
    return config.exclude_features(time_order.proxies)


def needs_earlier_trees(params: BoostParams, config: BaggingConfig, time_order: TimeOrder) -> bool:
    """Return whether to train separate trees for rows that are not later than the training rows."""
    tree_params = config.booster.tree_params
    # A split between the two kinds of trees would violate these constraints.
    is_monotonic = "monotonic" in tree_params and tree_params.monotonic[time_order.column] != 0
    if is_monotonic or "interaction_constraints" in tree_params:
        return False
    return is_auto(params.time_column) and time_order.validation_mask is not None


def join_states(earlier: FittedState, later: FittedState, time_order: TimeOrder) -> FittedState:
    """Return a state that predicts as `later` after the training period, and else as `earlier`."""
    split = time_order.column, time_order.end
    earlier_ranges = earlier.booster_ranges + np.array([len(later.trees), 0, 0, 0])
    state = replace(
        later,
        trees=join_trees(earlier.trees, later.trees, *split),
        booster_ranges=np.vstack([later.booster_ranges, earlier_ranges]),
    )
    if earlier.intervals is None or later.intervals is None:
        return state
    scales = earlier.intervals.log_scale, later.intervals.log_scale
    factor = np.exp(scales[0].init_score - scales[1].init_score)
    intervals = Intervals(
        join_trees(earlier.intervals.center, later.intervals.center, *split),
        join_trees(*scales, *split),
        later.intervals.ratios,
        EarlierRatios(*split, earlier.intervals.ratios * factor),
    )
    return replace(state, intervals=intervals)

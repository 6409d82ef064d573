"""Ranking, the task of `BoostRanker`. The groups of a dataset are its queries."""

from dataclasses import dataclass, replace

import numpy as np

from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.boosting.params import is_auto
from boostwood.boosting.tasks import OutputConfig, Task
from boostwood.data.dataset import Dataset
from boostwood.data.folds import assign_folds
from boostwood.data.queries import check_queries, encode_grades, find_varying_groups
from boostwood.data.sampling import sample_rows
from boostwood.data.types import Array, TargetLike
from boostwood.losses.lambdamart import LambdaMartLoss

MIN_EARLY_STOPPING_QUERIES = 10  # with different grades
# NDCG is a step function of the scores. Its curve is so noisy that the best of the first iterations
# is often a chance, and that later improvements are further apart than those of a smooth loss.
MIN_ITERATIONS, EARLY_STOPPING_ROUNDS = 60, 80
MAX_DELTA_STEP = 20.0  # as for the other losses on a logit scale
L2_REGULARIZATION = 0.1  # The hessians of a whole query sum to about 1, however long it is.
# Favoring pairs with close scores needs fewer iterations, as in LightGBM, but overfits more.
DISTANCE_PENALTY = 10.0


@dataclass(frozen=True)
class Ranking(Task):
    """The target is one column of relevance grades. `params.loss_params` has `gain` and `top_k`."""

    allows_missing_groups = False

    def encode_target(self, y: TargetLike, n_rows: int) -> Array:
        return encode_grades(y, n_rows, str(self.params.loss_params["gain"]))[:, None]

    def validate_dataset(self, dataset: Dataset) -> None:
        check_queries(dataset.target[:, 0], _get_queries(dataset), dataset.weight)

    def create_outputs(self, train_set: Dataset) -> list[OutputConfig]:
        gain, top_k = (str(self.params.loss_params[name]) for name in ("gain", "top_k"))
        penalty = 0.0 if self.params.is_automatic else DISTANCE_PENALTY
        loss = LambdaMartLoss(gain=gain, top_k=int(top_k), distance_penalty=penalty)
        return [OutputConfig(loss, 0, slice(0, 1), loss.compute_init_score(train_set))]

    def compute_encoding_targets(self, train_set: Dataset) -> Array:
        """Subtract the mean of each query, which says nothing about the order of its rows."""
        grades, queries = train_set.target[:, 0], _get_queries(train_set)
        means = np.bincount(queries, grades) / np.bincount(queries)
        return np.asarray(grades - means[queries])[None]

    def compute_grouping_target(self, train_set: Dataset) -> Array:
        return self.compute_encoding_targets(train_set).T

    def adjust_config(self, config: BaggingConfig, train_set: Dataset) -> BaggingConfig:
        params = self.params
        config = config.replace_booster_fields(max_delta_step=MAX_DELTA_STEP)
        if is_auto(params.l2_regularization):
            config = config.replace_tree_params(l2_regularization=L2_REGULARIZATION)
        if config.early_stopping_rounds is None:
            return config
        if is_auto(params.patience):
            config = replace(config, early_stopping_rounds=EARLY_STOPPING_ROUNDS)
        if params.is_automatic and is_auto(params.learning_rate) and is_auto(params.patience):
            config = replace(config, min_iterations=MIN_ITERATIONS)
        return config

    def can_validate(self, train_set: Dataset) -> bool:
        return bool(_find_varying_queries(train_set).sum() >= MIN_EARLY_STOPPING_QUERIES)

    def sample_trial_rows(self, train_set: Dataset, size: int) -> Array:
        """Sample whole queries, and at least as many as early stopping needs."""
        queries, is_varying = _get_queries(train_set), _find_varying_queries(train_set)
        candidates = np.flatnonzero(is_varying)
        n_queries = size * len(candidates) // np.count_nonzero(is_varying[queries])
        indices = sample_rows(len(candidates), max(int(n_queries), MIN_EARLY_STOPPING_QUERIES))
        return np.flatnonzero(np.isin(queries, candidates[indices]))

    def assign_folds(
        self, dataset: Dataset, n_folds: int, seed: int, stratify: bool = True
    ) -> Array:
        """Stratify by whether a query has different grades, because only then does it count."""
        queries = _get_queries(dataset)
        classes = _find_varying_queries(dataset).astype(np.int32)[queries] if stratify else None
        return assign_folds(len(dataset), n_folds, seed, classes, queries)

    def adjust_time_mask(self, train_set: Dataset, mask: Array) -> Array:
        """Validate on the queries in which most rows are among the latest."""
        queries, is_varying = _get_queries(train_set), _find_varying_queries(train_set)
        is_late = 2 * np.bincount(queries, mask) > np.bincount(queries)
        if not 0 < np.count_nonzero(is_late & is_varying) < np.count_nonzero(is_varying):
            raise ValueError(
                f"time_column {self.params.time_column!r} does not divide the queries into earlier "
                "and later ones. Pass time_column=None, or X_val, y_val and groups_val."
            )
        return np.asarray(is_late[queries])


def _get_queries(dataset: Dataset) -> Array:
    """Return each row's query index."""
    if dataset.group is None:
        raise ValueError("Ranking needs groups: the query of each row.")
    return dataset.group


def _find_varying_queries(dataset: Dataset) -> Array:
    """Return which queries have rows with different grades."""
    return find_varying_groups(_get_queries(dataset), dataset.target[:, 0])

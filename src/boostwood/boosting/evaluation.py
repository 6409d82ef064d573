"""The metrics of each iteration: on the validation rows, and on sets that are only monitored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boostwood.boosting.backend import Backend
from boostwood.boosting.booster import Booster
from boostwood.boosting.callbacks import Progress
from boostwood.boosting.feature_search import append_derived_features
from boostwood.boosting.fitted_state import FittedState
from boostwood.data.dataset import Dataset
from boostwood.data.offsets import add_offset_column
from boostwood.data.types import Array
from boostwood.features.transforms import FeatureTransforms
from boostwood.losses.mean_loss import bind_mean_loss
from boostwood.metrics.base import Metric, Predictions


class MonitoredSet(NamedTuple):
    """An entry of `validation_sets`. It has no effect on the model."""

    name: str
    dataset: Dataset  # with the user's weights
    metrics: Mapping[str, Metric]


class Monitors(NamedTuple):
    metrics: Mapping[str, Metric]  # of the validation rows, by name
    sets: Sequence[MonitoredSet]


@dataclass(frozen=True)
class Evaluation:
    state: FittedState  # to which the new boosters will be appended
    monitors: Monitors
    # Both have the user's weights. `metric_set` holds the validation rows, and may be `train_set`.
    train_set: Dataset
    metric_set: Dataset
    backend: Backend

    def bind_boosters(
        self, rows: Array, boosters: Sequence[Booster]
    ) -> Callable[[Progress], Progress]:
        """Return a function that adds the metrics of `boosters` to a `Progress`. It must be called
        before the first iteration and after each. `rows` are their validation rows, if any."""
        metrics = self.monitors.metrics if len(rows) else {}
        first_name = next(iter(self.state.task.params.scorers))
        trackers = [_SetTracker(self, x, boosters) for x in self.monitors.sets]

        def evaluate_iteration(progress: Progress) -> Progress:
            values, score = {}, progress.score
            if metrics:
                raw_scores = np.concatenate([x.get_raw_scores(x.validation_mask) for x in boosters])
                values = _compute_metrics(metrics, self.metric_set, boosters, rows, raw_scores)
            if first_name in metrics:
                score = values[first_name] * (1 if metrics[first_name].greater_is_better else -1)
            values = {f"validation_{name}": value for name, value in values.items()}
            for tracker in trackers:
                values |= tracker.evaluate_iteration(progress.round)
            return progress._replace(score=score, metrics=values)

        return evaluate_iteration


class _SetTracker:
    """Keeps the raw scores of the mean of `boosters` for a monitored set."""

    def __init__(
        self, evaluation: Evaluation, monitored: MonitoredSet, boosters: Sequence[Booster]
    ) -> None:
        state, backend, dataset = evaluation.state, evaluation.backend, monitored.dataset
        if state.offset_index is not None:
            dataset = add_offset_column(dataset, state.offset_index, state.task.n_outputs)
        dataset = append_derived_features([dataset], state.transforms, [], backend)[0]
        self._monitored = monitored._replace(dataset=dataset)
        self._boosters, self._backend, loss = boosters, backend, boosters[0].loss
        self._raw_scores = np.tile(boosters[0].init_score, (len(dataset), 1))
        if dataset.offset is not None:
            self._raw_scores += dataset.offset
        if len(state.trees):
            self._raw_scores += backend.predict_raw_scores(
                state.trees, FeatureTransforms(), dataset.features
            )
        weighted = state.task.apply_class_weight(dataset, evaluation.train_set)
        weighted = replace(weighted, target=dataset.target[:, 0])
        self._compute_loss = None if loss.is_external else bind_mean_loss(loss, weighted)

    def evaluate_iteration(self, iteration: int) -> dict[str, float]:
        (set_name, dataset, metrics), boosters = self._monitored, self._boosters
        for booster in boosters if iteration else ():
            sums = self._backend.predict_update(booster.get_last_update(), dataset.features)
            self._raw_scores = self._raw_scores + sums / len(boosters)
        values = {"loss": self._compute_loss(self._raw_scores)} if self._compute_loss else {}
        rows = np.arange(len(dataset))
        values |= _compute_metrics(metrics, dataset, boosters, rows, self._raw_scores)
        return {f"{set_name}_{name}": value for name, value in values.items()}


def _compute_metrics(
    metrics: Mapping[str, Metric],
    dataset: Dataset,
    boosters: Sequence[Booster],
    rows: Array,
    raw_scores: Array,
) -> dict[str, float]:
    predictions = Predictions(rows, raw_scores, lambda: [x.get_trees() for x in boosters])
    return {name: metric.compute_metric(dataset, predictions) for name, metric in metrics.items()}

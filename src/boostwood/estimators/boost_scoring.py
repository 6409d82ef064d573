"""The metrics of `Boost*`: its parameter `scoring`, on each set of validation rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import sklearn

from boostwood.boosting.bagged_boosting import average_trees
from boostwood.boosting.evaluation import MonitoredSet, Monitors
from boostwood.boosting.fit_input import FitInput
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.params import Scorer, Scoring, name_scorers
from boostwood.boosting.tasks import Classification, Regression
from boostwood.data.hashing import hash_rows
from boostwood.data.offsets import OffsetLike
from boostwood.data.types import Array, Encoded, TableLike
from boostwood.estimators.boost_checks import name_invalid_set
from boostwood.estimators.boost_input import read_datasets, take_input_rows
from boostwood.estimators.constraints import StrOptions, validate_parameter_constraints
from boostwood.estimators.peer_names import reject_peer_value
from boostwood.metrics.base import Metric, Predictions
from boostwood.metrics.scorer import ScorerMetric
from boostwood.metrics.sklearn_equivalents import find_equivalent_metric


class BoostEstimator(Protocol):
    _builtin_metrics: ClassVar[dict[str, Metric]]

    def _set_state(self, state: FittedState) -> None: ...

    def _encode_input(self, X: TableLike) -> Encoded: ...

    def _predict_encoded(self, features: Encoded, offset: OffsetLike) -> Array: ...


def check_scoring(estimator: BoostEstimator, scoring: Scoring) -> None:
    """Raise ValueError unless each entry of `scoring` is a function or a known name."""
    if isinstance(scoring, list | tuple) and not all(isinstance(name, str) for name in scoring):
        raise ValueError("A list as scoring must hold names. For functions, pass a dict by name.")
    if not (scorers := name_scorers(scoring)):
        raise ValueError("scoring is empty. Pass at least one name, such as 'loss'.")
    names = {"loss", *estimator._builtin_metrics}
    for name, scorer in scorers.items():
        if not isinstance(name, str) or (name == "loss") != (scorer == "loss"):
            raise ValueError(
                f"The keys of scoring must be strings, with 'loss' only for the loss, not {name!r}."
            )
        # scikit-learn's scorers are slow to import.
        if not (callable(scorer) or (isinstance(scorer, str) and scorer in names)):
            reject_peer_value("scoring", scorer)
            options = [StrOptions({*names, *sklearn.metrics.get_scorer_names()}), None, callable]
            validate_parameter_constraints(
                {"scoring": options}, {"scoring": scorer}, type(estimator).__name__
            )


def create_monitors(
    estimator: BoostEstimator,
    validation_input: FitInput,
    monitored_inputs: Mapping[str, FitInput],
    state: FittedState,
) -> Monitors:
    """Return the metrics of the validation rows, and the encoded `validation_sets` with theirs."""
    params, sets = state.task.params, []

    def create_metrics(fit_input: FitInput) -> dict[str, Metric]:
        scorers = {name: scorer for name, scorer in params.scorers.items() if name != "loss"}
        return {k: _create_metric(estimator, v, fit_input, state) for k, v in scorers.items()}

    for name, fit_input in monitored_inputs.items():
        with name_invalid_set(f"validation_sets[{name!r}]"):
            _, [dataset] = read_datasets(params, [fit_input], state, type(estimator).__name__)
        sets.append(MonitoredSet(name, dataset, create_metrics(fit_input)))
    return Monitors(create_metrics(validation_input), sets)


def _create_metric(
    estimator: BoostEstimator,
    scoring: Scorer,
    validation_input: FitInput,
    initial_state: FittedState,
) -> Metric:
    """Return the built-in metric that `scoring` names, or else a scorer.

    A scorer's copy of the estimator has the trees so far. It predicts a validation row, in any
    table, with the booster that did not train on that row.
    """
    if isinstance(scoring, str) and scoring in estimator._builtin_metrics:
        return estimator._builtin_metrics[scoring]
    task = initial_state.task
    if (
        isinstance(scoring, str)
        and isinstance(task, Classification | Regression)
        and (metric := find_equivalent_metric(scoring, task.link, task.n_classes))
    ):
        return metric
    X: TableLike = []
    state, indices_by_hash = None, dict[int, int]()

    def prepare_copy(estimator_copy: BoostEstimator, predictions: Predictions) -> object:
        nonlocal state, X
        # A named scorer only predicts for its `X`, so it needs no features and no new trees.
        if state is None and callable(scoring):
            X = take_input_rows(validation_input, predictions.rows).X
        if state is None or callable(scoring):
            trees = predictions.get_trees()
            state = initial_state.append_boosters([average_trees(trees)], len(trees))
        estimator_copy._set_state(state)
        predictor = _OutOfFoldPredictor(estimator_copy, X, predictions.raw_scores, indices_by_hash)
        vars(estimator_copy).update(
            _predict_raw_scores=predictor.predict_raw_scores, _is_scorer_copy=True
        )
        return X

    return ScorerMetric(estimator, scoring, prepare_copy)


@dataclass
class _OutOfFoldPredictor:
    estimator: BoostEstimator
    X: TableLike  # the validation rows
    raw_scores: Array
    indices_by_hash: dict[int, int]  # of the rows of `X`; filled on first use, for the whole fit

    def predict_raw_scores(self, X: TableLike, offset: OffsetLike = None) -> Array:
        if X is self.X and offset is None:
            return self.raw_scores
        features = self.estimator._encode_input(X)
        raw_scores = self.estimator._predict_encoded(features, offset)
        if offset is not None:
            return raw_scores
        if not self.indices_by_hash:
            hashes = hash_rows(self.estimator._encode_input(self.X)).tolist()
            self.indices_by_hash.update((key, index) for index, key in enumerate(hashes))
        indices = np.array([self.indices_by_hash.get(x, -1) for x in hash_rows(features).tolist()])
        raw_scores[indices >= 0] = self.raw_scores[indices[indices >= 0]]
        return raw_scores

"""`boostwood compare`."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from sklearn.base import is_classifier

from boostwood.cli import fitting, summary
from boostwood.cli.commands.train import TrainJob
from boostwood.cli.methods import (
    METHODS,
    check_parameters,
    create_estimator,
    get_class_name,
)
from boostwood.cli.predictions import get_quantiles, get_tweedie_power
from boostwood.cli.ranking import get_ndcg_params
from boostwood.cli.scoring import compute_scores, format_score, get_metric
from boostwood.cli.series import strip_name
from boostwood.cli.terminal import print_lines, print_note, print_table, quote_value, show_spinner
from boostwood.cli.training_data import TrainingData
from boostwood.estimators.base import Estimator

_WARM_UP_ROWS = 200


def compare_methods(job: TrainJob, methods: Sequence[str], n_folds: int) -> summary.Document:
    """Cross-validate `methods`, by default all that support the task. Print and return the ranking.

    A method that raises ValueError is skipped with a note, unless it is the only one.
    """
    path, parameters = job.path, job.parameters
    file, data = job.read_data()
    if len(data.target) < 2 * n_folds:
        raise ValueError(f"--folds {n_folds} requires {2 * n_folds} rows, but {path} has fewer.")
    time_column = fitting.find_time_column(data, parameters)
    if len(splits := list(fitting.iterate_splits(data, n_folds, time_column))) < 2:
        raise ValueError(f"{path} has too few distinct times or groups for two folds.")
    methods = methods or [x for x in METHODS if get_class_name(x, file.task) and x != "auto"]
    estimators = {method: create_estimator(method, file.task, parameters) for method in methods}
    check_parameters(estimators.values(), parameters)
    document = summary.print_task(file, data)
    metric, results = data.options.metric, {}
    for method, estimator in estimators.items():
        try:
            fitting.configure_estimator(estimator, data.options, parameters)
            metric = metric or _select_metric(estimator, data, splits)
            results[method] = _cross_validate(method, estimator, data, splits, metric)
        except ValueError as error:
            if len(estimators) == 1:
                raise
            print_note(f"Skipped {method}: {error}")
    if not (results and metric):
        raise ValueError(f"No method could be trained on {path}.")
    label, _, sign, _ = get_metric(metric)
    ranking = sorted(results.items(), key=lambda item: -sign * item[1]["mean"])
    order = "" if time_column is None else f" in order of {quote_value(time_column)}"
    print_lines("", f"Mean and standard deviation over {len(splits)} folds{order}, best first:")
    rows = (
        (method, format_score(x["mean"]), format_score(x["std"]), f"{x['seconds']:.2f}")
        for method, x in ranking
    )
    print_table(rows, header=("method", label, "std", "seconds per fold"))
    return document | {"metric": metric, "n_folds": len(splits), "methods": dict(ranking)}


def _select_metric(estimator: Estimator, data: TrainingData, splits: list[fitting.Split]) -> str:
    if is_classifier(estimator):
        class_counts = {data.target[rows].n_unique() for split in splits for rows in split}
        return "auc" if class_counts == {2} and data.target.n_unique() == 2 else "accuracy"
    if get_ndcg_params(estimator):
        return "ndcg"
    if data.options.event is not None:
        return "concordance"
    if get_quantiles(estimator):
        return "pinball"
    return "rmse" if get_tweedie_power(estimator) is None else "deviance"


def _cross_validate(
    method: str, estimator: Estimator, data: TrainingData, splits: list[fitting.Split], metric: str
) -> dict[str, float]:
    """Return the mean and the standard deviation of `metric`, and the seconds per fold."""
    fitting.check_metric(estimator, replace(data, options=replace(data.options, metric=metric)))
    # The warm-up excludes loading and compiling from the timing. It may have too few rows to fit.
    with show_spinner(f"{method}: warming up"), suppress(ValueError):
        mask = np.arange(len(data.target)) % (len(data.target) // _WARM_UP_ROWS + 1) == 0
        if is_classifier(estimator):
            mask |= strip_name(data.target).is_first_distinct().to_numpy()
        if "max_time" not in estimator.get_params():
            fitting.score_split(estimator, data, (np.flatnonzero(mask), np.flatnonzero(mask)))
    scores, start = [], time.perf_counter()
    for fold, split in enumerate(splits, 1):
        with show_spinner(f"{method}: fold {fold} of {len(splits)}"):
            fold_scores = compute_scores(fitting.score_split(estimator, data, split), metric)
        if metric not in fold_scores:
            raise ValueError(f"The metric {metric} is not defined for fold {fold}.")
        scores.append(fold_scores[metric])
    seconds = (time.perf_counter() - start) / len(splits)
    return {
        "mean": float(np.mean(scores)),
        "std": float(np.std(scores, ddof=1)),
        "seconds": seconds,
    }

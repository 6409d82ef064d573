"""Fitting with the options of `train` and `compare`, and the validation splits of both."""

import functools
import inspect
import math
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
from sklearn.base import clone, is_classifier

from boostwood.cli.job import JobOptions
from boostwood.cli.predictions import (
    Output,
    create_outputs,
    get_quantiles,
    get_tweedie_power,
    predict_outputs,
)
from boostwood.cli.ranking import get_ndcg_params
from boostwood.cli.scoring import METRICS, LabeledOutput, compute_scores, get_metric
from boostwood.cli.series import strip_name
from boostwood.cli.training_data import TrainingData
from boostwood.data.time_order import detect_time_column
from boostwood.estimators.base import Estimator

type Split = tuple[np.ndarray, np.ndarray]  # The indices of the training and the validation rows.


def configure_estimator(
    estimator: Estimator, options: JobOptions, settings: Mapping[str, object]
) -> None:
    """Set the parameters that `options` implies. `settings` holds the values of `--set`."""
    parameters: dict[str, object] = {}
    current = estimator.get_params(deep=False)
    if options.offset_column is not None:
        option = "--offset" if options.exposure is None else "--exposure"
        if "offset_column" not in current:
            raise ValueError(f"{option} requires --method boost.")
        parameters["offset_column"] = options.offset_column
        if options.exposure is not None and "loss" not in settings:
            parameters["loss"] = "poisson"
        elif options.exposure is not None and get_tweedie_power(estimator) is None:
            raise ValueError("--exposure requires the loss poisson, gamma or tweedie.")
    if options.time is not None and "time_column" in current:
        parameters["time_column"] = options.time
    if options.metric is not None and _is_stopped_by_metric(estimator):
        parameters["scoring"] = _create_scoring(estimator, options, options.metric)
    for name in parameters.keys() & settings.keys():
        if parameters[name] != settings[name]:
            raise ValueError(f"--set {name} conflicts with the option that sets it. Remove one.")
    estimator.set_params(**parameters)


def _is_stopped_by_metric(estimator: Estimator) -> bool:
    parameters = estimator.get_params(deep=False)
    if not {"patience", "scoring"} <= parameters.keys() or len(get_quantiles(estimator)) > 1:
        return False
    return bool(parameters["n_estimators"] == "auto" or parameters["patience"] != "auto")


def _create_scoring(estimator: Estimator, options: JobOptions, name: str) -> object:
    """Return the value of the parameter `scoring` that stops early on the metric `name`."""
    is_squared_error = estimator.get_params()["loss"] == "squared_error" and not options.exposure
    if name in ("log_loss", "deviance", "d2", "pinball", "brier_score"):
        return "loss"
    if name == "concordance":
        return name
    if name in ("rmse", "r2") and is_squared_error:
        return "loss"
    if not is_classifier(estimator) or name == "auc":
        return get_metric(name).scorer
    if name == "accuracy" and options.threshold is None:
        return name
    return functools.partial(_score_classifier, options, name)


def _score_classifier(
    options: JobOptions,
    name: str,
    estimator: Estimator,
    X: pl.DataFrame,
    y: np.ndarray,
    sample_weight: np.ndarray | None = None,
) -> float:
    """Return a metric that depends on the positive class or the threshold. Greater is better."""
    (output,) = create_outputs(estimator, estimator.predict_proba(X), options)
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    labeled = LabeledOutput("", output, np.searchsorted(estimator.classes_, y), weights)
    return get_metric(name).sign * compute_scores(labeled, name).get(name, math.nan)


def check_metric(estimator: Estimator, data: TrainingData) -> None:
    """Raise ValueError unless `--metric` is defined for a constant prediction of the target."""
    if (name := data.options.metric) is None:
        return
    if data.options.event is not None:
        if name not in ("concordance", "brier_score"):
            raise ValueError(
                f"--metric must be concordance or brier_score with --event, not {name}."
            )
        return
    if is_classifier(estimator):
        classes = strip_name(data.target).unique().sort()
        output = Output(np.empty((len(data.target), len(classes))), classes)
    else:
        quantiles, power = get_quantiles(estimator), get_tweedie_power(estimator)
        values, ndcg = np.empty((len(data.target), 1)), get_ndcg_params(estimator)
        output = Output(values, quantiles=quantiles, power=power, ndcg_params=ndcg)
        if ndcg is not None and name == "ndcg":  # If it is undefined, `fit` names the cause.
            return
    scores = compute_scores(data.label_output(output).create_baseline(), name)
    if name not in scores:
        valid_names = ", ".join(key for key in scores if key in METRICS and METRICS[key].sign)
        raise ValueError(
            f"--metric {name} does not apply to this target and loss. These do: {valid_names}."
        )


def fit_estimator(
    estimator: Estimator, data: TrainingData, validation: TrainingData | None = None
) -> Estimator:
    """Fit `estimator`. It receives the groups and the `validation` rows if it can use them."""
    accepted, keywords = inspect.signature(estimator.fit).parameters, dict[str, object]()
    if data.weights is not None:
        keywords["sample_weight"] = data.weights
    if data.groups is not None and "groups" in accepted:
        keywords["groups"] = data.groups
    stops_early = estimator.get_params().get("early_stopping", True) is True
    if validation is not None and "X_val" in accepted and stops_early:
        keywords |= {"X_val": validation.features, "y_val": validation.y}
        keywords["sample_weight_val"] = validation.weights
        if "groups_val" in accepted:
            keywords["groups_val"] = validation.groups
    try:
        estimator.fit(data.features, data.y, **keywords)
    except ValueError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
        # The estimators validate the type of a parameter, but not of all items of a container.
        raise ValueError(f"Cannot train {' '.join(repr(estimator).split())}: {error}") from error
    return estimator


def score_split(estimator: Estimator, data: TrainingData, split: Split) -> LabeledOutput:
    """Fit a clone of `estimator` on the training rows, and predict the validation rows."""
    fitted = fit_estimator(clone(estimator), data.select_rows(split[0]))
    (output,) = predict_outputs(fitted, data.features[split[1]], data.options)
    return data.label_output(output, split[1])


def find_time_column(data: TrainingData, settings: Mapping[str, object]) -> str | None:
    """Return the column that orders the validation split: `--time`, or the one Boost* detects."""
    names, key = data.features.columns, data.options.time or settings.get("time_column", "auto")
    if key != "auto":
        return next((name for j, name in enumerate(names) if key in (name, j)), None)
    dates = {j: _to_numbers(x) for j, x in enumerate(data.features) if x.dtype == pl.Datetime}
    index = (
        detect_time_column(names, dates)
        if data.groups is None and data.options.event is None
        else None
    )
    return None if index is None else names[index]


def _to_numbers(times: pl.Series) -> np.ndarray:
    """Return floats with NaN for missing values, in seconds if `times` are timestamps."""
    times = strip_name(times)
    numbers = times.dt.epoch("us") / 1e6 if times.dtype == pl.Datetime else times.to_physical()
    return numbers.cast(pl.Float64).to_numpy()


def iterate_splits(data: TrainingData, n_folds: int, time_column: str | None) -> Iterator[Split]:
    """Yield a split for each fold that has both training and validation rows.

    With `time_column`, the folds are consecutive periods, latest first, and each is predicted from
    the earlier rows. Otherwise they keep each group whole, or are stratified by the target.
    """
    n_rows, rng = len(data.target), np.random.default_rng(0)
    if time_column is not None:
        times = pl.Series(_to_numbers(data.features[time_column])).fill_nan(-np.inf)
        # Equal times are in one period. The earliest period is only trained on.
        periods = ((times.rank("average").to_numpy() - 1) * (n_folds + 1) / n_rows).astype(np.intp)
        for period in np.unique(periods)[:0:-1]:
            yield np.flatnonzero(periods < period), np.flatnonzero(periods == period)
        return
    if data.groups is not None:
        groups = np.unique(data.groups, return_inverse=True)[1]
        folds = rng.permutation(groups.max() + 1)[groups] % n_folds
    else:
        order, folds = rng.permutation(n_rows), np.empty(n_rows, np.intp)
        order = order[
            np.argsort(strip_name(data.target).rank("dense").to_numpy()[order], kind="stable")
        ]
        folds[order] = np.arange(n_rows) % n_folds
    for fold in np.roll(np.arange(n_folds), -2):  # The first split is the one that `train` scores.
        if 0 < (mask := folds == fold).sum() < n_rows:
            yield np.flatnonzero(~mask), np.flatnonzero(mask)

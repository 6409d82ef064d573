"""The values of `--method`, and the creation of their estimators with the values of `--set`."""

import ast
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import TYPE_CHECKING

import boostwood
from boostwood.cli.job import JobOptions
from boostwood.cli.readers.options import TaskName
from boostwood.estimators.peer_names import describe_peer_name, get_replacement

if TYPE_CHECKING:
    from boostwood.estimators.base import Estimator

DEFAULT_METHOD = "boost"
ANOMALY_METHOD = "isolation-forest"  # It has no target, so only `train` accepts it.
# Prefixes of class names in `boostwood`, so that listing the methods imports no estimator.
METHODS = {
    "boost": "Boost",
    "auto": "Auto",
    "tree": "DecisionTree",
    "random-forest": "RandomForest",
    "extra-trees": "ExtraTrees",
    "bagging": "Bagging",
    "iterated-bagging": "IteratedBagging",
    "adaboost": "AdaBoost",
    "multiboost": "MultiBoost",
    "schapire": "SchapireBoost",
    "gradient-boosting": "GradientBoosting",
    "hist-gradient-boosting": "HistGradientBoosting",
    "voting": "Voting",
    "stacking": "Stacking",
    "blending": "Blending",
}
_CLASS_SUFFIXES = {
    TaskName.classification: "Classifier",
    TaskName.regression: "Regressor",
    TaskName.ranking: "Ranker",
    TaskName.survival: "Survival",
}
_REGRESSION_METRICS = ("deviance", "d2", "pinball", "rmse", "mae", "r2")
# The option for each argument of `fit`.
_FIT_OPTIONS = {
    "X_val": "--validation",
    "sample_weight": "--weight",
    "offset": "--offset",
    "groups": "--group",
}
_CONSTANTS = {"true": True, "false": False, "none": None}


def check_method(method: str) -> None:
    """Raise ValueError if `method` is not in `METHODS`."""
    if method == ANOMALY_METHOD:
        raise ValueError(f"--method {method} has no target, so it cannot be cross-validated.")
    if method not in METHODS:
        names = ", ".join([*METHODS, ANOMALY_METHOD])
        raise ValueError(f"Unknown --method {method!r}. Valid values are: {names}.")


def get_class_name(method: str, task: TaskName) -> str | None:
    """Return the name of the estimator class, or None if `method` does not support `task`."""
    name = METHODS[method] + _CLASS_SUFFIXES[task]
    return name if name in boostwood.__all__ else None


def parse_settings(settings: Sequence[str]) -> dict[str, object]:
    """Parse `name=value` pairs. A value that is not a Python literal remains a string."""
    parameters = {}
    for setting in settings:
        name, equals_sign, text = map(str.strip, setting.partition("="))
        if not equals_sign:
            raise ValueError(f"--set requires NAME=VALUE, such as max_depth=4, not {setting!r}.")
        try:
            value = ast.literal_eval(text)
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            value = _CONSTANTS.get(text.lower(), text)
        parameters[name.replace("-", "_")] = value
    return parameters


def create_estimator(method: str, task: TaskName, parameters: Mapping[str, object]) -> "Estimator":
    """Return the estimator of `method`, with those of `parameters` that it accepts.

    By default, `random_state=0` makes a command reproducible, and `voting="soft"` provides the
    probabilities that the commands score and write.
    """
    if (class_name := get_class_name(method, task)) is None:
        raise ValueError(f"--method {method!r} does not support {task}.")
    estimator: Estimator = getattr(boostwood, class_name)()
    accepted_names = estimator.get_params()
    parameters = {"random_state": 0, "verbose": 0, "voting": "soft", **parameters}
    estimator.set_params(**{k: v for k, v in parameters.items() if k in accepted_names})
    return estimator


def infer_task_from_options(
    method: str, parameters: Mapping[str, object], options: JobOptions
) -> TaskName | None:
    """Return the task that the options imply, such as regression for `--set loss=poisson`."""
    if options.event is not None:
        return TaskName.survival
    if options.positive is not None or options.threshold is not None:
        return TaskName.classification
    if options.exposure is not None or options.metric in _REGRESSION_METRICS:
        return TaskName.regression
    if options.metric == "ndcg":
        return TaskName.ranking
    if not parameters or len(tasks := [x for x in TaskName if get_class_name(method, x)]) < 2:
        return None
    # Each check imports an estimator, so they end at the second match.
    tasks = [*islice((x for x in tasks if _accepts_parameters(method, x, parameters)), 2)]
    return tasks[0] if len(tasks) == 1 else None


def _accepts_parameters(method: str, task: TaskName, parameters: Mapping[str, object]) -> bool:
    estimator = create_estimator(method, task, parameters)
    try:
        estimator._validate_params()
    except ValueError:
        return False
    return set(parameters) <= set(estimator.get_params())


def check_parameters(estimators: Collection["Estimator"], names: Collection[str]) -> None:
    """Raise ValueError if one of `names` is not a parameter of any of `estimators`."""
    valid_names = sorted({name for estimator in estimators for name in estimator.get_params()})
    for name in names:
        if name not in valid_names:
            hint = f"Valid names are: {', '.join(valid_names)}."
            if similar_names := get_close_matches(name, valid_names, n=1, cutoff=0.75):
                hint = f"Did you mean {similar_names[0]}?"
            peer_hints = (describe_peer_name(type(estimator), name) for estimator in estimators)
            hint = next(filter(None, peer_hints), hint)
            if option := _FIT_OPTIONS.get(get_replacement(name) or name):
                hint = f"Use {option}."
            raise ValueError(f"Unknown parameter {name!r} in --set. {hint}")

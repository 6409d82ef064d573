"""Small instances of every public estimator, and a mixed-type table that all of them can fit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.model_selection import KFold

import boostwood as bw

NAMES = [name for name in bw.__all__ if name.endswith(("Classifier", "Regressor"))]
# On thousands of rows without noise, each of its many boosters runs to the iteration limit.
SLOW_ESTIMATORS = ["AutoRegressor"]
_SMALL_PARAMETERS = {
    "AdaBoost": {"n_estimators": 12},
    "Auto": {"candidates": [], "verbose": 0},
    "Bagging": {"n_estimators": 6},
    "ExtraTrees": {"n_estimators": 10},
    "GradientBoosting": {"n_estimators": 10, "learning_rate": 0.5},
    "HistGradientBoosting": {"max_iter": 10, "learning_rate": 0.5, "min_samples_leaf": 3},
    "IteratedBagging": {"n_estimators": 12, "max_stages": 2},
    "MultiBoost": {"n_estimators": 6},
    "RandomForest": {"n_estimators": 10},
    "Stacking": {"cv": KFold(2, shuffle=True, random_state=0)},
}


def get_family(name):
    return name.removesuffix("Classifier").removesuffix("Regressor")


def create_small_estimator(name, **parameters):
    """Return an estimator that fits quickly. `Boost*` keeps its defaults, except as a member."""
    family = get_family(name)
    task = name.removeprefix(family)
    model = getattr(bw, name)(**_SMALL_PARAMETERS.get(family, {}))
    if family in ("Voting", "Stacking", "Blending"):
        boost = create_small_estimator("Boost" + task, n_estimators=8, learning_rate=0.5)
        tree = create_small_estimator("DecisionTree" + task)
        model.set_params(estimators=[("boost", boost), ("tree", tree)])
    defaults = {"random_state": 0, "voting": "soft"}
    supported = {key: value for key, value in defaults.items() if key in model.get_params()}
    return model.set_params(**supported | parameters)


def parametrize_estimators(*, task="", exclude=()):
    """Parametrize `name` over the estimators of `task`, without the names and families in
    `exclude`."""
    names = [name for name in NAMES if task in name and not {name, get_family(name)} & {*exclude}]
    return pytest.mark.parametrize("name", names)


def create_raw_table(n_rows=300, seed=0):
    """Return a data frame, and a signal from 0 to 3 that its colour and size determine."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "colour": rng.choice(["red", "green", "blue", None], n_rows),
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows).round(2)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=n_rows), "D"),
        }
    )
    return frame, (2.0 * (frame["colour"] == "green") + (frame["size"] > 0)).to_numpy()


def create_target(name, signal):
    return np.where(signal > 0.5, "high", "low") if "Classifier" in name else 1.0 * signal


def fit_estimator(name, X, signal, **fit_params):
    return create_small_estimator(name).fit(X, create_target(name, signal), **fit_params)


def predict_output(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def predict_is_high(model, X):
    """Return whether the predicted signal of each row exceeds 0.5."""
    return model.predict(X) == "high" if is_classifier(model) else model.predict(X) > 0.5

"""`boostwood compile`: populate the kernel cache."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import boostwood
from boostwood._jit.decorators import find_cache_path
from boostwood.cli.terminal import print_note
from boostwood.estimators.base import Estimator

N_ROWS = 6000  # Enough to use generated features, a second thread and the batch predictor.
FAMILIES = ("Boost", "RandomForest", "ExtraTrees", "Bagging", "AdaBoost", "GradientBoosting")


def _create_table() -> tuple[dict[str, np.ndarray], np.ndarray]:
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(size=N_ROWS) for index in range(15)}
    y = columns["x0"] * columns["x1"] + rng.normal(size=N_ROWS)
    dates = np.datetime64("2000-01-01") + rng.integers(1000, size=N_ROWS)
    text = np.where(y > 0, "a positive target", "a negative target")
    return columns | {"category": rng.choice(list("abc"), N_ROWS), "date": dates, "text": text}, y


def _fit_models(X: dict[str, np.ndarray], y: np.ndarray) -> Iterator[Estimator]:
    """Yield a small model for each estimator family, task and loss that has its own kernels."""
    grades = np.digitize(y, [-1, 1])
    for task, target in (("Regressor", y), ("Classifier", y > 0), ("Classifier", grades)):
        for family in FAMILIES:
            yield getattr(boostwood, family + task)(n_estimators=3).fit(X, target)
        yield getattr(boostwood, f"Boost{task}")(patience=1, learning_rate=1.0).fit(X, target)
        yield getattr(boostwood, f"HistGradientBoosting{task}")(max_iter=3).fit(X, target)
    yield boostwood.BoostRegressor("huber", n_estimators=3).fit(X, y)
    yield boostwood.GradientBoostingRegressor(loss="huber", n_estimators=3).fit(X, y)
    yield boostwood.BoostRanker(patience=1, learning_rate=1.0).fit(
        X, grades, groups=np.arange(N_ROWS) // 10
    )
    for loss in ("cox", "aft"):
        yield boostwood.BoostSurvival(loss, patience=1, learning_rate=1.0).fit(
            X, (X["x2"] > 0, np.exp(y))
        )
    yield boostwood.IsolationForest(n_estimators=3).fit(X)
    yield boostwood.BoostRegressor(text_features=["text"], patience=1, learning_rate=1.0).fit(X, y)


def _predict_wide_rows() -> None:
    """Compile the traversal that reads numeric rows in place."""
    X = np.random.default_rng(0).normal(size=(N_ROWS, 100))
    model = boostwood.BoostRegressor(n_estimators=1, max_depth=6).fit(X, X.sum(axis=1))
    for rows in (X, X[:1]):
        model.predict(rows)


def compile_kernels() -> None:
    """Fit, save, load and predict with each estimator family, which compiles its kernels."""
    if find_cache_path(compile_kernels) is None:
        raise ValueError("No cache directory is writable. Set NUMBA_CACHE_DIR.")
    X, y = _create_table()
    row = {name: column[0] for name, column in X.items()}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for model in _fit_models(X, y):
            model.save(path := Path(temporary_directory, "model.bw"))
            loaded = boostwood.load(path)
            for table in (X, row):
                getattr(loaded, "predict_proba", loaded.predict)(table)
    loaded.explain(row)
    _predict_wide_rows()
    print_note("The kernels for this CPU are cached.", "Done")

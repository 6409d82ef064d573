"""Compare default `Boost*` with skrub's features plus LightGBM or CatBoost, on dated tables.

Usage: python benchmarks/dated.py DIRECTORY [--split time|random] [--tables NAME ...] [--cache FILE]

DIRECTORY holds Parquet files with a column `target`, and an index.csv with the columns `name`,
`task` and `time`. The test set is the latest quarter of the rows, or a random quarter. The loss is
the mean squared error or the log loss. Every fit uses one thread. The peer `boostwood-None` is
`Boost*` with `time_column=None`.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_squared_error

import boostwood as bw


def create_model(name, is_regression):
    if name.startswith("boostwood"):
        estimator_class = bw.BoostRegressor if is_regression else bw.BoostClassifier
        params = {"time_column": None} if name.endswith("None") else {}
        return estimator_class(n_jobs=1, random_state=0, **params)
    import catboost
    import lightgbm
    import skrub
    from sklearn.pipeline import make_pipeline

    if name == "lightgbm":
        estimator_class = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
        estimator = estimator_class(n_jobs=1, verbose=-1)
    else:
        estimator_class = (
            catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
        )
        estimator = estimator_class(thread_count=1, verbose=0, allow_writing_files=False)
    # skrub omits the weekday by default, which would make the peers much weaker.
    vectorizer = skrub.TableVectorizer(datetime=skrub.DatetimeEncoder(add_weekday=True))
    return make_pipeline(vectorizer, estimator)


def load_split(path, time_column, split):
    """Return the training features and target, and the test features and target."""
    X = pd.read_parquet(path).sort_values(time_column, kind="stable")
    if split == "random":
        X = X.sample(frac=1, random_state=0)
    y, n_train = X.pop("target"), len(X) * 3 // 4
    return X[:n_train], y[:n_train], X[n_train:], y[n_train:]


def measure_model(name, is_regression, X, y, X_test, y_test):
    """Return the test loss, and the CPU seconds of the fit."""
    model, start = create_model(name, is_regression), time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start
    if is_regression:
        return mean_squared_error(y_test, model.predict(X_test)), seconds
    return log_loss(y_test, model.predict_proba(X_test)), seconds


def measure_coverage(time_column, X, y, X_test, y_test):
    """For later rows, naming `time_column` gives the intervals of "auto" in less time."""
    model = bw.BoostRegressor(intervals=True, time_column=time_column, n_jobs=1).fit(X, y)
    low, high = model.predict_interval(X_test, 0.9).T
    return ((low <= y_test) & (y_test <= high)).mean()


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--split", choices=["time", "random"], default="time")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--peers", nargs="+", default=["lightgbm", "catboost"])
    parser.add_argument("--cache", type=Path, help="a JSON file for the results of the peers")
    arguments = parser.parse_args()
    cache_path, rows = arguments.cache, {}
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    for table in pd.read_csv(arguments.directory / "index.csv").itertuples():
        if arguments.tables and table.name not in arguments.tables:
            continue
        data = load_split(
            arguments.directory / f"{table.name}.parquet", table.time, arguments.split
        )
        is_regression, row = table.task == "regression", {}
        for peer in arguments.peers:
            if (key := f"{table.name} {arguments.split} {peer}") not in cache:
                cache[key] = measure_model(peer, is_regression, *data)
            row[peer], row[f"{peer} s"] = cache[key]
        if cache_path:
            cache_path.write_text(json.dumps(cache))
        row["ours"], row["ours s"] = measure_model("boostwood", is_regression, *data)
        row["ratio"] = row["ours"] / min(row[peer] for peer in arguments.peers)
        if is_regression and arguments.split == "time":
            row["coverage"] = measure_coverage(table.time, *data)
        rows[table.name] = row
    results = pd.DataFrame(rows).T
    print(results.to_string(float_format="{:.4g}".format))
    print(f"Geometric mean of the ratios: {np.exp(np.log(results['ratio']).mean()):.3f}")
    if "coverage" in results:
        print(f"Mean coverage of 90% intervals: {results['coverage'].mean():.3f}")


if __name__ == "__main__":
    run_benchmark()

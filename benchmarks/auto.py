"""Compare Auto* in 20 seconds with AutoGluon in 90 seconds, and with Boost*, on real tables.

    AUTOGLUON_PYTHON benchmarks/auto.py DATA_DIRECTORY --library autogluon
    python benchmarks/auto.py DATA_DIRECTORY

The first command runs in an environment that has AutoGluon, and caches its results in
`benchmarks/.cache`. Both limits are wall-clock times, so use an idle machine. `accuracy.py`
describes DATA_DIRECTORY.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd
from accuracy import CACHE_DIRECTORY, split_table
from sklearn.metrics import log_loss, root_mean_squared_error

AUTO_SECONDS, AUTOGLUON_SECONDS = 20, 90
TABLES = """
    credit_scoring satellite concrete adult portal_rodents diamonds
    spam hpc_jobs ames police_stops vehicle california_housing
"""


def fit_boostwood(family, task, X, y, n_threads, **parameters):
    """Return the prediction function of a fitted estimator."""
    import boostwood

    name = family + ("Regressor" if task == "regression" else "Classifier")
    model = getattr(boostwood, name)(n_jobs=n_threads, **parameters).fit(X, y)
    return model.predict if task == "regression" else model.predict_proba


def fit_autogluon(task, X, y, n_threads, directory):
    """Return the prediction function of a fitted predictor, which optimizes the test metric."""
    from autogluon.tabular import TabularPredictor

    metric = "root_mean_squared_error" if task == "regression" else "log_loss"
    predictor = TabularPredictor("target", task, metric, directory).fit(
        X.assign(target=y),
        presets="best_quality",
        time_limit=AUTOGLUON_SECONDS,
        excluded_model_types=["NN_TORCH", "FASTAI"],
        num_cpus=n_threads,
    )
    if task == "regression":
        return predictor.predict
    return lambda X_test: predictor.predict_proba(X_test)[sorted(set(y))].to_numpy()


def measure_library(library, table, task, n_threads):
    """Return the test loss, and the fit time in seconds."""
    X, X_test, y, y_test = split_table(table, task == "regression", seed=0)
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        if library == "autogluon":
            predict = fit_autogluon(task, X, y, n_threads, directory)
        elif library == "auto":
            predict = fit_boostwood("Auto", task, X, y, n_threads, max_time=AUTO_SECONDS)
        else:
            predict = fit_boostwood("Boost", task, X, y, n_threads)
        fit_time, predictions = time.perf_counter() - start_time, predict(X_test)
    if task == "regression":
        return {"loss": root_mean_squared_error(y_test, predictions), "fit": fit_time}
    return {"loss": log_loss(y_test, predictions, labels=sorted(set(y))), "fit": fit_time}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--library", choices=["boostwood", "autogluon"], default="boostwood")
    parser.add_argument("--tables", nargs="+", default=TABLES.split())
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    tasks = pd.read_csv(options.data_directory / "index.csv", index_col="name").task
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    rows = {}
    for name in options.tables:
        table = pd.read_parquet(options.data_directory / f"{name}.parquet")
        arguments = table, tasks[name], options.threads
        cache_path = CACHE_DIRECTORY / f"autogluon-{name}-{options.threads}.json"
        if options.library == "autogluon":
            cache_path.write_text(json.dumps(measure_library("autogluon", *arguments)))
            continue
        peer = json.loads(cache_path.read_text())
        boost, auto = measure_library("boost", *arguments), measure_library("auto", *arguments)
        rows[name] = {
            "loss / AutoGluon": auto["loss"] / peer["loss"],
            "loss / Boost": auto["loss"] / boost["loss"],
            "seconds": auto["fit"],
            "AutoGluon seconds": peer["fit"],
        }
    if rows:
        report = pd.DataFrame.from_dict(rows, orient="index")
        summary = pd.concat([report, report.agg(["median", "max"])])
        print(summary.to_string(float_format="{:.3f}".format))
        n_wins = (report["loss / AutoGluon"] < 1).sum()
        print(f"Lower loss than AutoGluon on {n_wins} of {len(report)}")


if __name__ == "__main__":
    main()

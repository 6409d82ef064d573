"""Time text features, ranking, survival, Auto* and a converted model through each interface.

    python benchmarks/task_interfaces.py DATA_DIRECTORY [--rows 1000]

DATA_DIRECTORY holds the Parquet files that `TABLES` names. Each model is fitted on one thread, and
predicts its training rows. The array is the pandas frame's `to_numpy()`, of objects if it has text.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
from lightgbm import LGBMRegressor
from timing import measure_best_time

import boostwood as bw

TABLES = {
    "text": "text/clothing_reviews",
    "ranking": "ranking/mode_canada",
    "survival": "survival/support",
    "auto": "hotel_rates",
    "converted": "protein",
}


def create_fit_function(task, table):
    """Return a function of X that returns a fitted model. Remove its labels from `table`."""
    if task == "survival":
        y = table.pop("event"), table.pop("time")
        return lambda X: bw.BoostSurvival(n_jobs=1).fit(X, y)
    y = table.pop("target")
    if task == "ranking":
        groups = table.pop("query")
        return lambda X: bw.BoostRanker(n_jobs=1).fit(X, y, groups=groups)
    if task == "converted":
        source = LGBMRegressor(verbose=-1, n_jobs=1).fit(table, y)
        return lambda _: bw.convert(source, n_jobs=1)
    if task == "auto":
        return lambda X: bw.AutoRegressor(max_time=3, n_jobs=1, verbose=0).fit(X, y)
    return lambda X: bw.BoostClassifier(n_jobs=1).fit(X, y)


def measure_task(task, table, directory):
    fit, times = create_fit_function(task, table), {}
    model = fit(table)
    containers = {"array": table.to_numpy(), "pandas": table, "polars": pl.from_pandas(table)}
    for name, X in containers.items():
        times["fit, s", name] = measure_best_time(partial(fit, X), 0)
        times["batch, ms", name] = 1e3 * measure_best_time(partial(model.predict, X), 0.2)
        times["row, µs", name] = 1e6 * measure_best_time(partial(model.predict, X[:1]), 0.05)
    model_path, table_path = directory / "model.bw", directory / "table.csv"
    times["save, ms", ""] = 1e3 * measure_best_time(partial(model.save, model_path), 0.1)
    times["load, ms", ""] = 1e3 * measure_best_time(partial(bw.load, model_path), 0.1)
    containers["polars"].write_csv(table_path)
    command = sys.executable, "-m", "boostwood", "predict", model_path, table_path
    run_command = partial(subprocess.run, command, check=True, capture_output=True)
    return times | {("boostwood predict, s", ""): measure_best_time(run_command, 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, help="Default: all.")
    options, results = parser.parse_args(), {}
    warnings.simplefilter("ignore")  # An array has no column names.
    with tempfile.TemporaryDirectory() as directory:
        for task, name in TABLES.items():
            table = pd.read_parquet(options.directory / f"{name}.parquet")[: options.rows]
            results[task, len(table)] = measure_task(task, table, Path(directory))
    print(pd.DataFrame(results).sort_index().to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()

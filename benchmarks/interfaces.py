"""Time the same fit and prediction through each interface, and time the start-up.

    python benchmarks/interfaces.py [WORKLOAD ...] [--peer hessboost]

Workloads are described in `speed.py`. The peer receives the same array, frame or file, with text
encoded beforehand. Its command line is a script that reads the file with Polars. Command lines are
timed as whole processes, and `boostwood train` fits twice because it also prints a test score.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from libraries import convert_tables, create_estimator
from timing import measure_best_time
from workloads import load_workload

BOOSTWOOD_COMMAND = [sys.executable, "-m", "boostwood"]
PEER_SCRIPT = """
import pickle, sys
import polars as pl
from libraries import create_estimator
action, library, task, table_path, model_path, output_path = sys.argv[1:]
X = pl.read_csv(table_path).with_columns(pl.col(pl.String).cast(pl.Categorical))
y, X = X["target"].to_numpy(), X.drop("target").to_pandas()
if action == "train":
    pickle.dump(create_estimator(library, task, "depth6", 100, 2).fit(X, y), open(model_path, "wb"))
else:
    model = pickle.load(open(model_path, "rb"))
    pl.DataFrame(getattr(model, "predict_proba", model.predict)(X)).write_csv(output_path)
"""
STARTUP_SCRIPT = """
import numpy as np
from {} as Model
X = np.random.default_rng(0).normal(size=(1000, 10))
Model({}).fit(X, X[:, 0] + X[:, 1] ** 2 > 1).predict(X)
"""


def measure_process(*command, total_seconds=3, **environment):
    options = {"cwd": Path(__file__).parent, "env": os.environ | environment}
    run_process = partial(subprocess.run, command, check=True, capture_output=True, **options)
    return measure_best_time(run_process, total_seconds)


def convert_to_containers(X):
    """Return `X` in each container type, by name."""
    containers = {}
    if isinstance(X, np.ndarray):
        containers["array"], X = X, pd.DataFrame(X).add_prefix("x")
    return containers | {"pandas": X, "polars": pl.from_pandas(X)}


def measure_python_api(library, task, X, y, X_test):
    """Return the fit and prediction times for each container type."""
    X, X_test, fit_params = convert_tables(library, X, X_test)
    test_tables, times = convert_to_containers(X_test), {}
    for name, train_table in convert_to_containers(X).items():
        model = create_estimator(library, task, "depth6", 100, 2)
        fit_time = measure_best_time(partial(model.fit, train_table, y, **fit_params), 2)
        times[name] = [fit_time, measure_best_time(partial(model.predict, test_tables[name]), 0.3)]
    return times


def measure_command_line(library, task, X, y, directory):
    paths = [f"{directory}/{name}" for name in ("table.csv", "model", "out.csv")]
    table_path, model_path, output_path = paths
    convert_to_containers(X)["polars"].with_columns(target=y).write_csv(table_path)
    if library != "boostwood":
        return [
            measure_process(sys.executable, "-c", PEER_SCRIPT, action, library, task, *paths)
            for action in ("train", "predict")
        ]
    train = ["train", table_path, "--target", "target", "--output", model_path]
    train += ["--set", "n_estimators=100"]
    predict = ["predict", model_path, table_path, "--output", output_path]
    return [measure_process(*BOOSTWOOD_COMMAND, *arguments) for arguments in (train, predict)]


def compare_interfaces(workload, peer):
    X, y, X_test, _ = load_workload(workload)
    task, results = "Regressor" if y.dtype.kind == "f" else "Classifier", {}
    for library in ("boostwood", peer):
        times = measure_python_api(library, task, X, y, X_test)
        with tempfile.TemporaryDirectory() as directory:
            times["command line"] = measure_command_line(library, task, X, y, directory)
        results[library] = pd.DataFrame(times, ["fit", "predict"]).T
    return results["boostwood"].add_suffix(" s").join(results[peer] / results["boostwood"])


def measure_startup():
    run_script = partial(measure_process, sys.executable, "-c")
    script = STARTUP_SCRIPT.format("boostwood import BoostClassifier", "")
    lightgbm_script = STARTUP_SCRIPT.format("lightgbm import LGBMClassifier", "verbose=-1")
    with tempfile.TemporaryDirectory() as cache:
        return {
            "first fit on a machine": run_script(script, total_seconds=0, NUMBA_CACHE_DIR=cache),
            "import, fit and predict": run_script(script, total_seconds=6, NUMBA_CACHE_DIR=cache),
            "the same with LightGBM": run_script(lightgbm_script, total_seconds=6),
            "boostwood --help": measure_process(*BOOSTWOOD_COMMAND, "--help", total_seconds=1),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--peer", default="hessboost")
    options = parser.parse_args()
    for workload in options.workloads:
        print(f"\n{Path(workload).stem}: boostwood's seconds, and the peer's time divided by them")
        results = compare_interfaces(workload, options.peer)
        print(results.to_string(float_format="{:.3g}".format), flush=True)
    print(pd.Series(measure_startup()).to_string(float_format="{:.2f} s".format))


if __name__ == "__main__":
    main()

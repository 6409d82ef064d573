"""Time `boostwood train` on a clean CSV file as a whole process, against Polars and hessboost.

    python benchmarks/train_process.py [10000x28 1000000x28] [--threads 2]

Every program reads the file, fits 100 trees of depth 6 and saves the model. `train` also prints a
validation score, for which it fits a second model on four fifths of the rows. The scripts "with
score" do the same. The programs alternate, and each one's best time counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from workloads import create_chunked_table

READ_SCRIPT = """
import sys
import numpy as np
import polars as pl
frame, n_threads = pl.read_csv("table.csv"), int(sys.argv[1])
X, y = frame.drop("target").to_numpy(), frame["target"].to_numpy()
"""
SKLEARN_SCRIPT = """
from hessboost.sklearn import HessboostClassifier
def fit_model(X, y):
    return HessboostClassifier(n_estimators=100, learning_rate=0.1, max_depth=6, max_bin=255,
                               tree_method="hist", n_jobs=n_threads).fit(X, y)
def predict_probabilities(model, X):
    return model.predict_proba(X)[:, 1]
"""
NATIVE_SCRIPT = """
import hessboost
def fit_model(X, y):
    params = {"objective": "binary:logistic", "eta": 0.1, "max_depth": 6, "max_bin": 255,
              "tree_method": "hist", "nthread": n_threads}
    return hessboost.train(params, hessboost.DMatrix(X, label=y), 100)
def predict_probabilities(model, X):
    return model.predict(hessboost.DMatrix(X))
"""
SAVE_SCRIPT = """
import pickle
pickle.dump(fit_model(X, y), open("model.pickle", "wb"))
"""
SCORE_SCRIPT = """
mask = np.random.default_rng(0).random(len(y)) < 0.2
p = predict_probabilities(fit_model(X[~mask], y[~mask]), X[mask])
print(-np.log(np.where(y[mask], p, 1 - p)).mean())
"""


def create_commands(n_threads):
    """Return the arguments of Python for each program, by name."""
    train = "-m boostwood train table.csv --target target --output model.bw --set n_estimators=100"
    scripts = {
        "hessboost.sklearn, with score": SKLEARN_SCRIPT + SAVE_SCRIPT + SCORE_SCRIPT,
        "hessboost.sklearn, no score": SKLEARN_SCRIPT + SAVE_SCRIPT,
        "hessboost.train, with score": NATIVE_SCRIPT + SAVE_SCRIPT + SCORE_SCRIPT,
    }
    commands = {name: ["-c", READ_SCRIPT + x, str(n_threads)] for name, x in scripts.items()}
    return {"boostwood train": [*train.split(), "--set", f"n_jobs={n_threads}"]} | commands


def measure_commands(commands, shape, n_repeats):
    """Return the best wall-clock time of each command, on a table of `shape`."""
    X, y = create_chunked_table(*map(int, shape.split("x")), seed=10)
    # An installed package has bytecode, so a source checkout must be allowed to write it.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    times = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as directory:
        pl.DataFrame(X).with_columns(target=y).write_csv(Path(directory, "table.csv"))
        options = {"cwd": directory, "env": environment, "stdout": subprocess.DEVNULL}
        for _ in range(n_repeats):
            for name, arguments in commands.items():
                start_time = time.perf_counter()
                subprocess.run([sys.executable, *arguments], check=True, **options)
                times[name].append(time.perf_counter() - start_time)
    return {name: min(values) for name, values in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", default=["10000x28", "1000000x28"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, help="Default: 7, or 2 from 100,000 rows.")
    options = parser.parse_args()
    for shape in options.shapes:
        n_repeats = options.repeats or (7 if int(shape.split("x")[0]) < 100_000 else 2)
        times = measure_commands(create_commands(options.threads), shape, n_repeats)
        print(f"\n{shape}: seconds, and their ratio to boostwood's")
        for name, seconds in times.items():
            print(f"{name:32}{seconds:7.2f}{seconds / times['boostwood train']:7.2f}", flush=True)


if __name__ == "__main__":
    main()

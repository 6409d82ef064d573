"""Compare each drop-in estimator with scikit-learn's, at equal parameters and threads.

    python benchmarks/drop_ins.py speed [--rows 200 15000 200000] [--classes RandomForest ...]
    python benchmarks/drop_ins.py speed DATA_DIRECTORY [--tables a b] [--classes ...]
    python benchmarks/drop_ins.py accuracy DATA_DIRECTORY [--tables a b] [--classes ...]

`speed` prints the speedup of fit and prediction, and the size of the model file as a fraction of
scikit-learn's pickle. On real tables it prints that of fit, and scikit-learn's excludes encoding.
`accuracy` prints the mean accuracy or R² over five splits, and fails if boostwood's is lower by
more than both 0.005 and two paired standard errors. DATA_DIRECTORY is described in `accuracy.py`.

scikit-learn's results are cached in `benchmarks/.cache`; `--fresh` measures them again.
"""

import argparse
import json
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import sklearn.ensemble
import sklearn.tree
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits
from timing import measure_best_time

import boostwood

CACHE_DIRECTORY = Path(__file__).parent / ".cache" / f"scikit-learn-{sklearn.__version__}"
FAMILIES = (
    "DecisionTree",
    "RandomForest",
    "ExtraTrees",
    "Bagging",
    "AdaBoost",
    "GradientBoosting",
    "HistGradientBoosting",
    "Voting",
    "Stacking",
)
CLASS_NAMES = [family + task for family in FAMILIES for task in ("Classifier", "Regressor")]
MAX_ROWS, N_SPLITS, TOLERANCE = 20_000, 5, 0.005


def create_estimator(library, name, n_threads):
    """Return the class `name` of `library`. Voting and stacking combine a forest and a tree."""
    sklearn_module = sklearn.tree if "DecisionTree" in name else sklearn.ensemble
    estimator_class = getattr(boostwood if library == "boostwood" else sklearn_module, name)
    if name.startswith(("Voting", "Stacking")):
        task = "Classifier" if name.endswith("Classifier") else "Regressor"
        forest = create_estimator(library, f"RandomForest{task}", n_threads)
        tree = create_estimator(library, f"DecisionTree{task}", n_threads)
        model = estimator_class([("forest", forest), ("tree", tree)])
        return model.set_params(forest__n_estimators=20, tree__max_depth=5)
    model = estimator_class(random_state=0)
    return model.set_params(n_jobs=n_threads) if "n_jobs" in model.get_params() else model


def load_or_measure(cache_key, measure, ignore_cache):
    path = CACHE_DIRECTORY / f"{cache_key}.json"
    if ignore_cache or not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def measure_file_size(model):
    if not hasattr(model, "save"):
        return len(pickle.dumps(model))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.bw")
        model.save(path)
        return path.stat().st_size


def measure_costs(model, n_rows):
    """Return the seconds to fit, to predict `n_rows` rows and one row, and the file size."""
    X, y = make_friedman1(2 * n_rows, 20, noise=1, random_state=0)
    y = y > np.median(y) if type(model).__name__.endswith("Classifier") else y
    X, X_test = np.split(X.astype(np.float32), 2)
    if hasattr(model, "save"):  # Excludes boostwood's compilation from the timing.
        clone(model).fit(X[:3000], y[: min(n_rows, 3000)]).predict(X_test[:100])
    fit_time = measure_best_time(lambda: model.fit(X, y[:n_rows]), 1)
    predict_times = [
        measure_best_time(partial(model.predict, rows), 0.2) for rows in (X_test, X_test[:1])
    ]
    return [fit_time, *predict_times, measure_file_size(model)]


def compare_speed(name, n_rows, options):
    sklearn_costs = load_or_measure(
        f"speed-{name}-{n_rows}-{options.threads}",
        lambda: measure_costs(create_estimator("sklearn", name, options.threads), n_rows),
        options.fresh,
    )
    costs = measure_costs(create_estimator("boostwood", name, options.threads), n_rows)
    fit_ratio, predict_ratio, one_row_ratio, size_ratio = np.divide(sklearn_costs, costs)
    print(
        f"{name:31}{n_rows:8,} rows  fit {costs[0]:7.3f} s {fit_ratio:6.1f}x  "
        f"predict {predict_ratio:5.1f}x  one row {one_row_ratio:6.1f}x  size {1 / size_ratio:.3f}",
        flush=True,
    )


def encode_for_sklearn(table, name):
    """Encode text as integers, and impute medians if the class `name` rejects missing values."""
    text_columns = [column for column in table if not pd.api.types.is_numeric_dtype(table[column])]
    codes = {column: pd.factorize(table[column], sort=True)[0] for column in text_columns}
    table = table.assign(**codes).astype(float)
    if name.startswith("Hist"):
        categorical_columns = [column for column in text_columns if table[column].nunique() < 255]
        return table.astype(dict.fromkeys(categorical_columns, "category"))
    rejects_missing = name.startswith(("AdaBoost", "GradientBoosting"))
    return table.fillna(table.median()).fillna(0) if rejects_missing else table


def compute_test_scores(model, X, y):
    scores = []
    for seed in range(N_SPLITS):
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)
        scores.append(clone(model).fit(X_train, y_train).score(X_test, y_test))
    return scores


def load_table(table_name, options):
    table = pd.read_parquet(options.data_directory / f"{table_name}.parquet")
    table = table.sample(MAX_ROWS, random_state=0) if len(table) > MAX_ROWS else table
    return table.drop(columns="target"), table["target"].to_numpy()


def compare_fit_time(name, table_name, options):
    """Return scikit-learn's time to fit a real table, divided by boostwood's."""
    X, y = load_table(table_name, options)
    X_encoded = encode_for_sklearn(X, name)
    sklearn_model = create_estimator("sklearn", name, options.threads)
    sklearn_time = load_or_measure(
        f"fit-{name}-{table_name}-{options.threads}",
        lambda: measure_best_time(partial(sklearn_model.fit, X_encoded, y), 2),
        options.fresh,
    )
    model = create_estimator("boostwood", name, options.threads)
    fit = partial(model.fit, X_encoded if options.codes else X, y)
    fit()  # Excludes compilation from the timing.
    fit_time = measure_best_time(fit, 2)
    print(f"{table_name:25}{name:31}{fit_time:7.3f} s {sklearn_time / fit_time:6.1f}x", flush=True)
    return sklearn_time / fit_time


def compare_accuracy(name, table_name, options):
    """Return whether boostwood's mean score is within the tolerance of scikit-learn's."""
    X, y = load_table(table_name, options)
    X_encoded = encode_for_sklearn(X, name)
    sklearn_model = create_estimator("sklearn", name, options.threads)
    sklearn_scores = load_or_measure(
        f"accuracy-{name}-{table_name}",
        lambda: compute_test_scores(sklearn_model, X_encoded, y),
        options.fresh,
    )
    model = create_estimator("boostwood", name, options.threads)
    scores = compute_test_scores(model, X_encoded if options.codes else X, y)
    differences = np.subtract(scores, sklearn_scores)
    standard_error = differences.std(ddof=1) / np.sqrt(N_SPLITS)
    is_acceptable = differences.mean() >= -max(TOLERANCE, 2 * standard_error)
    print(
        f"{table_name:25}{name:31} boostwood {np.mean(scores):.4f}  "
        f"scikit-learn {np.mean(sklearn_scores):.4f}  "
        f"{differences.mean():+.4f} ± {standard_error:.4f}{'' if is_acceptable else '  WORSE'}",
        flush=True,
    )
    return is_acceptable


def compare_all_tables(compare, names, options):
    index, results = pd.read_csv(options.data_directory / "index.csv"), []
    for entry in index.sort_values("rows").itertuples():
        if not options.tables or entry.name in options.tables:
            task = "Regressor" if entry.task == "regression" else "Classifier"
            results += [compare(name, entry.name, options) for name in names if name.endswith(task)]
    return results


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["speed", "accuracy"])
    parser.add_argument("data_directory", nargs="?", type=Path)
    parser.add_argument("--classes", nargs="+", default=FAMILIES, help="class names or prefixes")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 15_000, 200_000])
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    parser.add_argument("--codes", action="store_true", help="encode the input of boostwood too")
    parser.add_argument("--fresh", action="store_true", help="ignore cached results")
    options = parser.parse_args()
    if options.mode == "accuracy" and options.data_directory is None:
        parser.error("mode accuracy requires data_directory")
    names = [name for name in CLASS_NAMES if name.startswith(tuple(options.classes))]
    with threadpool_limits(options.threads):
        if options.mode == "accuracy":
            results = compare_all_tables(compare_accuracy, names, options)
            print(f"{sum(results)} of {len(results)} are no worse than scikit-learn's.")
            return int(not all(results))
        if options.data_directory:
            speedups = compare_all_tables(compare_fit_time, names, options)
            print(f"Geometric mean: {np.exp(np.log(speedups).mean()):.1f}x")
            return 0
        for n_rows in options.rows:
            for name in names:
                compare_speed(name, n_rows, options)
    return 0


if __name__ == "__main__":
    sys.exit(main())

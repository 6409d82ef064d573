"""Compare converted models with their source: the largest error, and the speed of prediction.

    python benchmarks/converting.py DATA_DIRECTORY [--tables a b] [--libraries a b] [--cache DIR]

DATA_DIRECTORY is as for accuracy.py. Each library trains at its defaults on up to TRAIN_ROWS rows,
and the models are cached. They predict PREDICT_ROWS rows, drawn from the whole table, so some have
unknown categories. Times are CPU seconds on one thread, for a pandas frame with category dtypes.
"""

import argparse
import pickle
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import CACHE_DIRECTORY
from threadpoolctl import threadpool_limits

import boostwood as bw

LIBRARIES = ["lightgbm", "xgboost", "catboost", "sklearn"]
# Each has categories and missing values.
TABLES = """
    adult ames california_housing credit_scoring flights hotel_rates income_survey police_stops
    portal_rodents soybean
"""
TRAIN_ROWS, PREDICT_ROWS = 10_000, 50_000
MULTICLASS_ITERATIONS = 100  # for CatBoost, whose default of 1,000 would take many minutes


def read_table(path, library):
    """Return the features, with the dtypes that `library` needs, and the target."""
    table = pd.read_parquet(path).sample(frac=1, random_state=0)
    X = table.drop(columns="target")
    for name in X.columns[[not pd.api.types.is_numeric_dtype(dtype) for dtype in X.dtypes]]:
        values = X[name].astype(object)
        X[name] = (values.fillna("") if library == "catboost" else values).astype("category")
        if library == "sklearn" and values.nunique() > 255:  # It accepts no more.
            del X[name]
    return X, table["target"]


def fit_source(library, X, y, task):
    kind = "Regressor" if task == "regression" else "Classifier"
    y = y if task == "regression" else pd.factorize(y)[0]
    if library == "lightgbm":
        import lightgbm

        return getattr(lightgbm, f"LGBM{kind}")(n_jobs=1, verbose=-1).fit(X, y)
    if library == "xgboost":
        import xgboost

        return getattr(xgboost, f"XGB{kind}")(n_jobs=1, enable_categorical=True).fit(X, y)
    if library == "sklearn":
        from sklearn import ensemble

        return getattr(ensemble, f"HistGradientBoosting{kind}")(early_stopping=False).fit(X, y)
    import catboost

    options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    options |= {"iterations": MULTICLASS_ITERATIONS} if task == "multiclass" else {}
    categorical = X.select_dtypes("category").columns.tolist()
    return getattr(catboost, f"CatBoost{kind}")(**options).fit(X, y, cat_features=categorical)


def measure_cpu_time(function, min_seconds=0.1):
    """Return the shortest CPU time of at least two calls."""
    durations = []
    while len(durations) < 2 or sum(durations) < min_seconds:
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def compare_with_source(library, path, task, cache_directory):
    X, y = read_table(path, library)
    if not (model_path := cache_directory / f"converting-{library}-{path.stem}.pkl").exists():
        n_rows = min(TRAIN_ROWS, len(X) * 4 // 5)
        model_path.write_bytes(pickle.dumps(fit_source(library, X[:n_rows], y[:n_rows], task)))
    source, start = pickle.loads(model_path.read_bytes()), time.process_time()
    converted = bw.convert(model_path, n_jobs=1)
    result = {"convert_s": time.process_time() - start}
    X = X.sample(PREDICT_ROWS, replace=True, random_state=0)
    method = "predict" if task == "regression" else "predict_proba"
    options = {"thread_count": 1} if library == "catboost" else {}
    ours, theirs = getattr(converted, method), lambda X: getattr(source, method)(X, **options)
    expected = theirs(X)
    # Relative to the largest prediction, since a float32 sum is only that precise.
    result["error"] = np.abs(ours(X) - expected).max() / np.abs(expected).max()
    for name, rows in ("batch", X), ("row", X[:1]):
        seconds = measure_cpu_time(lambda rows=rows: ours(rows))
        result[f"{name}_us"] = 1e6 * seconds / len(rows)
        result[f"{name}_speedup"] = measure_cpu_time(lambda rows=rows: theirs(rows)) / seconds
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES.split())
    parser.add_argument("--libraries", nargs="+", default=LIBRARIES, choices=LIBRARIES)
    parser.add_argument("--cache", type=Path, default=CACHE_DIRECTORY)
    arguments = parser.parse_args()
    arguments.cache.mkdir(exist_ok=True)
    tasks = pd.read_csv(arguments.data_directory / "index.csv", index_col="name")["task"]
    warnings.simplefilter("ignore")
    for library in arguments.libraries:
        results = {
            name: compare_with_source(
                library, arguments.data_directory / f"{name}.parquet", tasks[name], arguments.cache
            )
            for name in arguments.tables
        }
        report = pd.DataFrame(results).T
        report = pd.concat([report, report.agg(["min", "median", "max"])])
        print(library, report.to_string(float_format="{:.3g}".format), sep="\n", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

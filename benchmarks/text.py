"""Compare the default fit with skrub + LightGBM and with CatBoost on tables with text columns.

    python benchmarks/text.py DATA_DIRECTORY [--tables a b] [--rows N] [--cache DIRECTORY]

DATA_DIRECTORY is as for accuracy.py. Each library fits one split on one thread. Times are CPU
seconds to fit and predict. The peers' results are cached.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import CACHE_DIRECTORY, split_table
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

PEERS = ("skrub", "catboost")
MAX_TRAIN_ROWS = 20_000
MIN_TEXT_VALUES = 256  # CatBoost gets a column with this many distinct strings as text too


def prepare_catboost_table(table):
    """Return the table without dates and missing strings, its categorical and its text columns."""
    table, categorical, text = table.copy(), [], []
    for name, values in list(table.drop(columns="target").items()):
        if pd.api.types.is_datetime64_any_dtype(values):
            table[name] = (values - values.min()).dt.total_seconds()
        elif not pd.api.types.is_numeric_dtype(values):
            table[name] = values.fillna("").astype(object)
            categorical.append(name)
            if values.nunique() >= MIN_TEXT_VALUES:
                table[f"{name} text"] = table[name]
                text.append(f"{name} text")
    return table, {"cat_features": categorical, "text_features": text}


def create_estimator(library, task, catboost_columns):
    if library == "boostwood":
        import boostwood

        return getattr(boostwood, f"Boost{task}")(n_jobs=1, random_state=0)
    if library == "catboost":
        import catboost

        options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
        return getattr(catboost, f"CatBoost{task}")(**catboost_columns, **options)
    import lightgbm
    import skrub

    booster = getattr(lightgbm, f"LGBM{task}")(n_jobs=1, verbose=-1)
    # LightGBM rejects the punctuation in skrub's column names.
    return make_pipeline(skrub.TableVectorizer(), FunctionTransformer(np.asarray), booster)


def measure_library(library, table, is_regression, n_rows=MAX_TRAIN_ROWS):
    """Return the test loss and the CPU time in seconds."""
    catboost_columns = {}
    if library == "catboost":
        table, catboost_columns = prepare_catboost_table(table)
    X, X_test, y, y_test = split_table(table, is_regression, seed=0)
    task = "Regressor" if is_regression else "Classifier"
    model = create_estimator(library, task, catboost_columns)
    with threadpool_limits(1):
        start_time = time.process_time()
        model.fit(X[:n_rows], y[:n_rows])
        predictions = model.predict(X_test) if is_regression else model.predict_proba(X_test)
        seconds = time.process_time() - start_time
    if is_regression:
        return {"loss": root_mean_squared_error(y_test, predictions), "seconds": seconds}
    return {"loss": log_loss(y_test, predictions, labels=model.classes_), "seconds": seconds}


def load_or_measure_peer(library, table, entry, n_rows, cache_directory):
    cache_path = cache_directory / f"text-{library}-{entry.name}-{n_rows}.json"
    if not cache_path.exists():
        result = measure_library(library, table, entry.task == "regression", n_rows)
        cache_directory.mkdir(exist_ok=True)
        cache_path.write_text(json.dumps(result))
    return json.loads(cache_path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tables", nargs="*")
    parser.add_argument("--rows", type=int, default=MAX_TRAIN_ROWS, help="maximum training rows")
    parser.add_argument("--cache", type=Path, default=CACHE_DIRECTORY)
    arguments = parser.parse_args()
    rows = {}
    for entry in pd.read_csv(arguments.data_directory / "index.csv").itertuples():
        if arguments.tables and entry.name not in arguments.tables:
            continue
        table = pd.read_parquet(arguments.data_directory / f"{entry.name}.parquet")
        is_regression = entry.task == "regression"
        measure_library(
            "boostwood", table.sample(2000, random_state=0), is_regression
        )  # loads the kernels
        results = {"boostwood": measure_library("boostwood", table, is_regression, arguments.rows)}
        results |= {
            x: load_or_measure_peer(x, table, entry, arguments.rows, arguments.cache) for x in PEERS
        }
        row = {f"{x} {key}": value for x in results for key, value in results[x].items()}
        better_peer = min(PEERS, key=lambda peer: results[peer]["loss"])
        for key in ("loss", "seconds"):
            row[f"{key} ratio"] = results["boostwood"][key] / results[better_peer][key]
        rows[entry.name] = row
    summary = pd.DataFrame(rows).T
    summary.loc["geometric mean"] = gmean(summary)
    print(summary.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()

"""Compare the default parameters with CatBoost's and chimeraboost's on real tables.

    python benchmarks/accuracy.py DATA_DIRECTORY [--tables a b] [--splits 3] [--max-train-rows 8000]

DATA_DIRECTORY contains `index.csv` (columns name, task, rows) and, for each of its rows, a file
`NAME.parquet` with a column `target`. The peers' results are cached in `benchmarks/.cache`. Every
library runs on one thread, and times are CPU times.
"""

import argparse
import importlib
import json
import time
from pathlib import Path

import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

CACHE_DIRECTORY = Path(__file__).parent / ".cache"
PEERS = ("chimeraboost", "catboost")
SMALL_TABLE_ROWS, WARM_UP_ROWS = 2500, 200
# With many classes and many categorical columns, each of these fits takes minutes.
SLOW_FITS = {
    "chimeraboost": {"soybean"},
    "catboost": {"soybean", "income_survey", "fars", "portal_rodents"},
}


def select_held_out_tables(index):
    """Return every third table in the order of task and size. No default may be chosen on them."""
    return set(index.sort_values(["task", "rows", "name"])["name"].iloc[1::3])


def create_default_estimator(library, is_regression, text_columns):
    module, task = importlib.import_module(library), "Regressor" if is_regression else "Classifier"
    if library == "boostwood":
        return getattr(module, f"Boost{task}")(n_jobs=1)
    if library == "catboost":
        return getattr(module, f"CatBoost{task}")(
            cat_features=text_columns, thread_count=1, verbose=0, allow_writing_files=False
        )
    return getattr(module, f"ChimeraBoost{task}")(
        cat_features=text_columns or None, thread_count=1, random_state=0
    )


def split_table(table, is_regression, seed, max_train_rows=None):
    """Test on a quarter of the rows, and on those beyond `max_train_rows`."""
    y = table["target"]
    return train_test_split(
        table.drop(columns="target"),
        y,
        train_size=min(len(table) * 3 // 4, max_train_rows or len(table)),
        random_state=seed,
        stratify=None if is_regression else y,
    )


def measure_split(library, table, is_regression, seed, max_train_rows):
    """Return the test loss, and the fit and prediction times in seconds, for one split."""
    text_columns = [
        name for name in table.columns[:-1] if not pd.api.types.is_numeric_dtype(table[name])
    ]
    if library in PEERS:  # They reject missing values in text columns.
        filled = {name: table[name].fillna("?").astype(object) for name in text_columns}
        table = table.assign(**filled)
    X, X_test, y, y_test = split_table(table, is_regression, seed, max_train_rows)
    model = create_default_estimator(library, is_regression, text_columns)
    start_time = time.process_time()
    model.fit(X, y)
    fit_end_time = time.process_time()
    predictions = model.predict(X_test) if is_regression else model.predict_proba(X_test)
    end_time = time.process_time()
    if is_regression:
        loss = root_mean_squared_error(y_test, predictions)
    else:
        is_known = y_test.isin(model.classes_).to_numpy()  # A rare class may lack training rows.
        loss = log_loss(y_test[is_known], predictions[is_known], labels=model.classes_)
    return {"loss": loss, "fit": fit_end_time - start_time, "predict": end_time - fit_end_time}


def load_or_measure_split(library, data_directory, entry, seed, max_train_rows):
    cache_path = CACHE_DIRECTORY / f"{library}-{entry.name}-{seed}-{max_train_rows}.json"
    if library in PEERS and cache_path.exists():
        return json.loads(cache_path.read_text())
    table = pd.read_parquet(data_directory / f"{entry.name}.parquet")
    result = measure_split(library, table, entry.task == "regression", seed, max_train_rows)
    if library in PEERS:
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        cache_path.write_text(json.dumps(result))
    return result


def compare_results(results, peer_results):
    """Return the ratios to one peer, from a frame of results by split for each library."""
    return {
        "loss ratio": results.loss.mean() / peer_results.loss.mean(),
        "standard error": (results.loss - peer_results.loss).sem() / peer_results.loss.mean(),
        "fit speed": peer_results.fit.median() / results.fit.median(),
        "predict speed": peer_results.predict.median() / results.predict.median(),
    }


def summarize_tables(report):
    ratios = report["loss ratio"]
    return (
        f"median {ratios.median():.3f}, won {(ratios < 1).sum()} of {len(ratios)}, "
        f"worst {ratios.max():.3f} ({ratios.idxmax()}); geometric mean speed-up of fitting "
        f"{gmean(report['fit speed']):.1f}, of predicting {gmean(report['predict speed']):.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--splits", type=int, default=10, help="a third as many on large tables")
    parser.add_argument("--max-train-rows", type=int)
    options = parser.parse_args()
    index, rows = pd.read_csv(options.data_directory / "index.csv"), {peer: {} for peer in PEERS}
    for entry in index.itertuples():
        peers = [peer for peer in PEERS if entry.name not in SLOW_FITS[peer]]
        if not peers or (options.tables and entry.name not in options.tables):
            continue
        n_splits = options.splits if entry.rows < SMALL_TABLE_ROWS else max(options.splits // 3, 1)
        # Load the kernels that this table needs before the timed fits.
        load_or_measure_split("boostwood", options.data_directory, entry, 0, WARM_UP_ROWS)
        results = {
            library: pd.DataFrame(
                load_or_measure_split(
                    library, options.data_directory, entry, seed, options.max_train_rows
                )
                for seed in range(n_splits)
            )
            for library in ("boostwood", *peers)
        }
        for peer in peers:
            rows[peer][entry.name] = compare_results(results["boostwood"], results[peer])
    for peer in filter(rows.get, PEERS):
        report = pd.DataFrame.from_dict(rows[peer], orient="index")
        report["held out"] = report.index.isin(select_held_out_tables(index))
        print(f"\n{peer}\n{report.to_string(float_format='{:.3f}'.format)}")
        for is_held_out, tables in report.groupby("held out"):
            print("Held out:" if is_held_out else "Tuned on:", summarize_tables(tables))
        print("All:", summarize_tables(report))


if __name__ == "__main__":
    main()

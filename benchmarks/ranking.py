"""Compare `BoostRanker` with the rankers of LightGBM, XGBoost and CatBoost.

Usage: python benchmarks/ranking.py accuracy DIRECTORY [--tables NAME ...] [--cache FILE]
       python benchmarks/ranking.py speed [--rows N] [--query-size N] [--trees N] [--threads N]

`accuracy` compares the defaults, on one thread. DIRECTORY holds Parquet files with the columns
`query` and `target`. The queries form three folds, and the result is the mean NDCG@10 of all, with
the gain 2**grade - 1. `speed` compares equal parameters with LightGBM, on synthetic queries.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from libraries import convert_tables, create_estimator
from sklearn.metrics import ndcg_score

import boostwood as bw

PEERS, N_FOLDS = ["lightgbm", "xgboost", "catboost"], 3


def compute_ndcg(grades, scores, queries):
    """Return scikit-learn's NDCG@10, averaged over the queries that have different grades."""
    frame = pd.DataFrame({"gain": 2.0 ** np.asarray(grades) - 1, "score": scores})
    tables = (table for _, table in frame.groupby(np.asarray(queries)) if table.gain.nunique() > 1)
    return np.mean([ndcg_score([table.gain], [table.score], k=10) for table in tables])


def create_default_ranker(library, grades):
    """Return a ranker, and `grades` in a form that it accepts with the same gains."""
    is_integral = (grades % 1 == 0).all()
    if library == "lightgbm":
        import lightgbm

        distinct, indices = np.unique(grades, return_inverse=True)
        params = {} if is_integral else {"label_gain": list(2**distinct - 1)}
        return lightgbm.LGBMRanker(
            n_jobs=1, verbose=-1, **params
        ), grades if is_integral else indices
    if library == "xgboost":
        import xgboost

        ranker = xgboost.XGBRanker(n_jobs=1, enable_categorical=True, ndcg_exp_gain=is_integral)
        return ranker, grades if is_integral else 2**grades - 1
    if library == "catboost":
        import catboost

        return catboost.CatBoostRanker(thread_count=1, verbose=0, allow_writing_files=False), grades
    return bw.BoostRanker(n_jobs=1), grades


def create_query_arguments(library, queries):
    """Return the keywords by which `fit` receives the sorted `queries`."""
    if library == "lightgbm":
        return {"group": np.unique(queries, return_counts=True)[1]}
    return {{"xgboost": "qid", "catboost": "group_id"}.get(library, "groups"): queries}


def load_table(path):
    """Return the features, grades, queries and folds. The rows of each query are shuffled."""
    X = pd.read_parquet(path).sample(frac=1, random_state=0).sort_values("query", kind="stable")
    grades, queries = X.pop("target").to_numpy(), pd.factorize(X.pop("query"))[0]
    folds = np.random.default_rng(0).permutation(queries.max() + 1)[queries] % N_FOLDS
    return X, grades, queries, folds


def measure_accuracy(library, X, grades, queries, folds):
    """Return the cross-validated NDCG, and the mean CPU seconds of a fit."""
    scores, seconds = np.zeros(len(X)), 0.0
    for is_test in (folds == fold for fold in range(N_FOLDS)):
        X_train, X_test, arguments = convert_tables(library, X[~is_test], X[is_test])
        arguments |= create_query_arguments(library, queries[~is_test])
        ranker, target = create_default_ranker(library, grades[~is_test])
        start = time.process_time()
        ranker.fit(X_train, target, **arguments)
        seconds += time.process_time() - start
        scores[is_test] = ranker.predict(X_test)
    return compute_ndcg(grades, scores, queries), seconds / N_FOLDS


def compare_accuracy(arguments):
    cache_path, rows = arguments.cache, {}
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    for path in sorted(arguments.directory.glob("*.parquet")):
        if arguments.tables and path.stem not in arguments.tables:
            continue
        data, row = load_table(path), {}
        for peer in PEERS:
            if (key := f"{path.stem} {peer}") not in cache:
                cache[key] = measure_accuracy(peer, *data)
                if cache_path:
                    cache_path.write_text(json.dumps(cache))
            row[peer], row[f"{peer} s"] = cache[key]
        row["boostwood"], row["boostwood s"] = measure_accuracy("boostwood", *data)
        row["lead"] = row["boostwood"] - max(row[peer] for peer in PEERS)
        rows[path.stem] = row
    results = pd.DataFrame(rows).T
    results.loc["mean"] = results.mean()
    print(results.to_string(float_format="{:.4f}".format))


def create_queries(n_rows, query_size, seed):
    """Return 28 float32 features, grades from 0 to 4, and sorted queries of varying sizes."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 28), np.float32)
    queries = np.cumsum(rng.random(n_rows) < 1 / query_size)
    signal = X[:, :10] @ np.linspace(1, 0.1, 10) + X[:, 10] * X[:, 11] + np.sin(2 * X[:, 12])
    signal += rng.normal(size=n_rows) + rng.normal(size=queries[-1] + 1)[queries]
    return X, np.digitize(signal, np.quantile(signal, [0.5, 0.8, 0.95, 0.99])), queries


def compare_speed(arguments):
    X, grades, queries = create_queries(arguments.rows, arguments.query_size, seed=0)
    X_test, *test_labels = create_queries(1000 * arguments.query_size, arguments.query_size, seed=1)
    n_warm_up = min(50 * arguments.query_size, len(X))
    for library in arguments.libraries:
        ranker = create_estimator(library, "Ranker", "leaves31", arguments.trees, arguments.threads)
        for rows in (slice(n_warm_up), slice(None)):
            keywords, start = create_query_arguments(library, queries[rows]), time.perf_counter()
            ranker.fit(X[rows], grades[rows], **keywords)
        seconds = time.perf_counter() - start
        ndcg = compute_ndcg(test_labels[0], ranker.predict(X_test), test_labels[1])
        print(f"{library:10} {seconds:6.2f} s, test NDCG@10 {ndcg:.4f}", flush=True)


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    accuracy = commands.add_parser("accuracy")
    accuracy.set_defaults(run=compare_accuracy)
    accuracy.add_argument("directory", type=Path)
    accuracy.add_argument("--tables", nargs="+")
    accuracy.add_argument("--cache", type=Path, help="a JSON file for the results of the peers")
    speed = commands.add_parser("speed")
    speed.set_defaults(run=compare_speed)
    speed.add_argument("--rows", type=int, default=1_000_000)
    speed.add_argument("--query-size", type=int, default=100, help="the mean number of rows")
    speed.add_argument("--trees", type=int, default=100)
    speed.add_argument("--threads", type=int, default=2)
    speed.add_argument("--libraries", nargs="+", default=["boostwood", "lightgbm"])
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    run_benchmark()

"""Compare `IsolationForest` and `RandomTreesEmbedding` with scikit-learn's, at their defaults.

Usage: python benchmarks/anomaly.py DIRECTORY [--seeds N] [--embedding]

DIRECTORY holds Parquet files of numeric columns, whose column `target` is 1 for an anomaly. Each
model is fitted on all rows without the target, and then scores or transforms them, on one thread.
The AUC is the mean over the seeds, and the time is the median CPU time.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl
import sklearn.ensemble
from sklearn.metrics import roc_auc_score

import boostwood as bw


def run_isolation_forest(library, X, y, seed):
    """Return the AUC, and the seconds to fit and to score."""
    start = time.process_time()
    model = library.IsolationForest(n_jobs=1, random_state=seed).fit(X)
    fit_end = time.process_time()
    scores = model.score_samples(X)
    seconds = fit_end - start, time.process_time() - fit_end
    return roc_auc_score(y, -scores), *seconds


def time_embedding(library, X, seed):
    start = time.process_time()
    library.RandomTreesEmbedding(n_jobs=1, random_state=seed).fit_transform(X)
    return time.process_time() - start


def compare_isolation_forests(X, y, n_seeds):
    row = {}
    for name, library in (("boostwood", bw), ("sklearn", sklearn.ensemble)):
        results = np.array([run_isolation_forest(library, X, y, seed) for seed in range(n_seeds)])
        row[f"{name} AUC"] = results[:, 0].mean()
        row[f"{name} fit ms"], row[f"{name} score ms"] = 1000 * np.median(results[:, 1:], axis=0)
    seconds = [row[f"{name} fit ms"] + row[f"{name} score ms"] for name in ("sklearn", "boostwood")]
    return row | {"speedup": seconds[0] / seconds[1]}


def compare_embeddings(X, n_seeds):
    row = {
        f"{name} ms": 1000 * np.median([time_embedding(library, X, s) for s in range(n_seeds)])
        for name, library in (("boostwood", bw), ("sklearn", sklearn.ensemble))
    }
    return row | {"speedup": row["sklearn ms"] / row["boostwood ms"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--embedding", action="store_true")
    arguments, rows = parser.parse_args(), []
    for path in sorted(arguments.directory.glob("*.parquet")):
        table = pl.read_parquet(path)
        X, y = table.drop("target").to_numpy(order="c"), table["target"].to_numpy()
        if arguments.embedding:
            row = compare_embeddings(X, arguments.seeds)
        else:
            row = compare_isolation_forests(X, y, arguments.seeds)
        rows.append({"table": path.stem, "rows": len(X), "columns": X.shape[1]} | row)
    results = pl.DataFrame(rows)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=160, float_precision=4):
        print(results, results.drop("table", "rows", "columns").describe(), sep="\n")


if __name__ == "__main__":
    main()

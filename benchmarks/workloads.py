"""Benchmark tables: synthetic ones named by their shape, and real ones named by their file."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from scipy import sparse

MAX_CLASSES = 30  # A numeric target with more distinct values is a regression target.


def create_dense_table(n_rows, n_columns, seed):
    """Return X and a binary y from a linear term, a product, two nonlinear terms and noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    decay = np.sqrt(np.arange(n_columns) + 1)
    coefficients = (np.random.default_rng(1).standard_normal(n_columns) / decay).astype(np.float32)
    logits = X @ coefficients + X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + abs(X[:, 3])
    return X, (logits + rng.logistic(size=n_rows) > 0.8).astype(np.int8)


def create_chunked_table(n_rows, n_columns, seed, chunk_size=1_000_000):
    """Return `create_dense_table` chunks, each generated with its own seed on its own thread."""
    X, y = np.empty((n_rows, n_columns), np.float32), np.empty(n_rows, np.int8)

    def fill_chunk(start):
        rows = slice(start, min(start + chunk_size, n_rows))
        X[rows], y[rows] = create_dense_table(rows.stop - start, n_columns, seed + start)

    with ThreadPoolExecutor() as executor:
        list(executor.map(fill_chunk, range(0, n_rows, chunk_size)))
    return X, y


def create_sparse_table(n_rows, n_columns, seed, density=0.001):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((n_rows, n_columns), density=density, dtype=np.float32, rng=rng).tocsr()
    is_informative = np.arange(n_columns) % 20 == 0
    logits = 3 * X @ (np.random.default_rng(1).standard_normal(n_columns) * is_informative)
    return sparse.csr_matrix(X), (logits + rng.logistic(size=n_rows) > 0).astype(np.int8)


def load_workload(name):
    """Return X, y, X_test and y_test for `100000x100`, `sparse:100000x50000` or `table.parquet`."""
    if name.endswith(".parquet"):
        table = pd.read_parquet(name).sample(frac=1, random_state=0, ignore_index=True)
        y, n_train = table.pop("target"), len(table) * 4 // 5
        is_regression = pd.api.types.is_numeric_dtype(y) and y.nunique() > MAX_CLASSES
        y = y.to_numpy(float) if is_regression else pd.factorize(y, sort=True)[0]
        return table[:n_train], y[:n_train], table[n_train:], y[n_train:]
    is_sparse = name.startswith("sparse:")
    create_table = create_sparse_table if is_sparse else create_chunked_table
    n_rows, n_columns = map(int, name.removeprefix("sparse:").split("x"))
    n_test = min(200_000, n_rows if is_sparse else 20_000_000 // n_columns)
    return *create_table(n_rows, n_columns, seed=10), *create_table(n_test, n_columns, seed=11)

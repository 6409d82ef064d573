"""Tables for the tests of the boosting estimators."""

import numpy as np


def create_grid_table(n_rows, n_classes, n_columns=5):
    """Return columns with fewer values than bins, a target, and weights.

    The target is numeric if `n_classes` is 0.
    """
    rng = np.random.default_rng(0)
    X = rng.integers(-32, 32, (n_rows, n_columns)) / 16
    y = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + 0.7 * rng.standard_normal(n_rows)
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / (n_classes + 0.5)), y)
    return X, y, rng.uniform(0.5, 2.0, n_rows)

"""Compare SHAP values, with and without derived features, with sampled Shapley values.

    python benchmarks/attribution.py TABLE.parquet ...

Each table needs a numeric or binary target. The reference averages random column permutations, each
with a random training row as the background. The output is the fraction of rows on which both rank
the same column first, and the relative L1 error.
"""

import sys
from pathlib import Path

import numpy as np
from workloads import load_workload

from boostwood import BoostClassifier, BoostRegressor

N_TRAINING_ROWS, N_EXPLAINED_ROWS, N_PERMUTATIONS = 5000, 300, 600


def sample_shapley_values(model, row, background, rng):
    n_columns = len(row)
    background_rows = background[rng.integers(len(background), size=N_PERMUTATIONS // 2)].repeat(
        2, axis=0
    )
    ranks = rng.random((N_PERMUTATIONS // 2, n_columns)).argsort(axis=1)
    ranks = np.stack([ranks, n_columns - 1 - ranks], axis=1).reshape(N_PERMUTATIONS, n_columns)
    is_in_coalition = ranks[:, None] < np.arange(n_columns + 1)[:, None]
    table = np.where(is_in_coalition, row, background_rows[:, None]).reshape(-1, n_columns)
    raw_scores = model.to_model().compute_raw_scores(table, None).reshape(N_PERMUTATIONS, -1)
    return np.take_along_axis(np.diff(raw_scores), ranks, axis=1).mean(axis=0)


def main():
    for path in sys.argv[1:]:
        X, y, X_test, _ = load_workload(path)
        X, y, X_test = X[:N_TRAINING_ROWS], y[:N_TRAINING_ROWS], X_test[:N_EXPLAINED_ROWS]
        for derived_columns in (True, False):
            estimator_class = BoostRegressor if y.dtype.kind == "f" else BoostClassifier
            model = estimator_class(derived_columns=derived_columns).fit(X, y)
            explanation, rng = model.explain(X_test), np.random.default_rng(0)
            actual, background = explanation.values, np.column_stack(model.schema_.encode_table(X))
            expected = np.array(
                [sample_shapley_values(model, row, background, rng) for row in explanation.data]
            )
            agreement = np.mean(abs(actual).argmax(axis=1) == abs(expected).argmax(axis=1))
            error = abs(actual - expected).sum() / abs(expected).sum()
            print(
                f"{Path(path).stem:20} derived_columns={derived_columns!s:6} "
                f"top {agreement:4.0%}  L1 {error:5.1%}"
            )


if __name__ == "__main__":
    main()

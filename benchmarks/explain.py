"""Time SHAP values against XGBoost, LightGBM and shap, on models of equal size.

    python benchmarks/explain.py [--threads 2] [--rows 1000 100000] [--depths 6 10] [--interactions]

Each library fits its trees to the same table, and the output lists the leaf counts. `shap` runs its
single-threaded implementation on XGBoost's trees. A peer that would exceed `--budget` is timed on
fewer rows and extrapolated, which the output marks with ~.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import lightgbm
import numpy as np
import shap
import xgboost
from timing import measure_best_time

import boostwood

N_COLUMNS, N_TRAINING_ROWS = 28, 50_000
Explainer = Callable[[np.ndarray], object]


def create_table(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, N_COLUMNS)).astype(np.float32)
    y = np.sin(2 * X[:, :8]).sum(axis=1) + (X[:, 8:18] * X[:, 18:]).sum(axis=1) / 2
    return X, y + X.sum(axis=1) / 2 + rng.normal(size=n_rows)


def create_explainers(depth: int, options: argparse.Namespace) -> dict[str, tuple[int, Explainer]]:
    """Return, for each library, the leaf count of its model and the function to time."""
    X, y = create_table(N_TRAINING_ROWS, 0)
    params = {"n_estimators": options.trees, "max_depth": depth, "learning_rate": 0.1}
    params["n_jobs"] = options.threads
    model = boostwood.BoostRegressor(max_leaf_nodes=None, min_samples_leaf=1, **params).fit(X, y)
    xgb_booster = xgboost.XGBRegressor(**params).fit(X, y).get_booster()
    n_xgb_leaves = sum(tree.count("leaf=") for tree in xgb_booster.get_dump())
    xgb_params = {"pred_interactions" if options.interactions else "pred_contribs": True}
    shap_explainer = shap.TreeExplainer(xgb_booster)
    shap_explainer.model.model_type = "internal"  # Otherwise it delegates to XGBoost.
    explainers: dict[str, tuple[int, Explainer]] = {
        "boostwood": (
            int(model.to_frame()["column"].null_count()),
            partial(model.explain, interactions=options.interactions),
        ),
        "XGBoost": (
            n_xgb_leaves,
            lambda X: xgb_booster.predict(
                xgboost.DMatrix(X, nthread=options.threads), **xgb_params
            ),
        ),
        "shap": (
            n_xgb_leaves,
            shap_explainer.shap_interaction_values
            if options.interactions
            else partial(shap_explainer.shap_values, check_additivity=False),
        ),
    }
    if not options.interactions:
        lgb = lightgbm.LGBMRegressor(num_leaves=2**depth, min_child_samples=1, verbose=-1, **params)
        trees = lgb.fit(X, y).booster_.dump_model()["tree_info"]
        n_leaves = sum(tree["num_leaves"] for tree in trees)
        explainers["LightGBM"] = n_leaves, partial(lgb.predict, pred_contrib=True)
    return explainers


def measure_explainer(explain: Explainer, X: np.ndarray, time_budget: float) -> tuple[float, bool]:
    """Return the best time of up to five calls, and whether it is extrapolated from fewer rows."""

    def measure_call(n_rows: int) -> float:
        return measure_best_time(lambda: explain(X[:n_rows]), 0)

    measure_call(2)
    n_rows = min(len(X), 16)
    while n_rows < len(X) and measure_call(n_rows) < time_budget / 4:
        n_rows = min(len(X), 4 * n_rows)
    durations = [measure_call(n_rows)]
    while len(durations) < 5 and sum(durations) + durations[0] < time_budget:
        durations.append(measure_call(n_rows))
    return min(durations) * len(X) / n_rows, n_rows < len(X)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000])
    parser.add_argument("--depths", type=int, nargs="+", default=[6, 10])
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--budget", type=float, default=10, help="seconds per measurement")
    parser.add_argument("--interactions", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Depth | Rows | Library | Leaves | Seconds | Ratio | Ratio per leaf |")
    print("|---" * 7 + "|")
    for depth in options.depths:
        explainers = create_explainers(depth, options)
        for n_rows in options.rows:
            X = create_table(n_rows, 1)[0]
            for library, (n_leaves, explain) in explainers.items():
                time_budget = options.budget * (10 if library == "boostwood" else 1)
                seconds, is_extrapolated = measure_explainer(explain, X, time_budget)
                if library == "boostwood":
                    reference_seconds, n_reference_leaves = seconds, n_leaves
                ratio = seconds / reference_seconds
                print(
                    f"| {depth} | {n_rows:,} | {library} | {n_leaves:,} "
                    f"| {'~' * is_extrapolated}{seconds:.3g} "
                    f"| {ratio:.1f} | {ratio * n_reference_leaves / n_leaves:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

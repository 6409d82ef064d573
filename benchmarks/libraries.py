"""Each library's booster with equivalent parameters, and input in the form that it requires."""

import importlib
import re

import numpy as np
import pandas as pd

MODULES = {
    "boostwood": "boostwood",
    "lightgbm": "lightgbm",
    "hessboost": "hessboost.sklearn",
    "bonsai": "bonsai",
    "lightgbm-quantised": "lightgbm",
    "xgboost": "xgboost",
    "catboost": "catboost",
}
LEARNING_RATE, MAX_BINS, MIN_SAMPLES_LEAF, L2_REGULARIZATION = 0.1, 255, 20, 1.0


def parse_growth(growth):
    """Return (max_depth, max_leaves) for `depth6` or `leaves255`. One of the two is None."""
    limit_name, limit = re.fullmatch(r"(depth|leaves)(\d+)", growth).groups()
    return (int(limit), None) if limit_name == "depth" else (None, int(limit))


def create_estimator(library, task, growth, n_trees, n_threads):
    """Return an unfitted booster. `task` is "Classifier" or "Regressor"."""
    module = importlib.import_module(MODULES[library])
    max_depth, max_leaves = parse_growth(growth)
    common = {"n_estimators": n_trees, "learning_rate": LEARNING_RATE, "n_jobs": n_threads}
    if library == "boostwood":
        return getattr(module, f"Boost{task}")(
            max_depth=max_depth,
            max_leaf_nodes=max_leaves,
            min_samples_leaf=MIN_SAMPLES_LEAF,
            l2_regularization=L2_REGULARIZATION,
            max_bins=MAX_BINS,
            **common,
        )
    if library.startswith("lightgbm"):
        return getattr(module, f"LGBM{task}")(
            max_depth=max_depth or -1,
            num_leaves=max_leaves or 2**max_depth,
            min_child_samples=MIN_SAMPLES_LEAF,
            reg_lambda=L2_REGULARIZATION,
            max_bin=MAX_BINS,
            use_quantized_grad=library != "lightgbm",
            verbose=-1,
            **common,
        )
    if library == "catboost":
        return getattr(module, f"CatBoost{task}")(
            depth=max_depth or 16,
            thread_count=common.pop("n_jobs"),
            l2_leaf_reg=L2_REGULARIZATION,
            border_count=MAX_BINS - 1,
            verbose=0,
            allow_writing_files=False,
            **({"grow_policy": "Lossguide", "max_leaves": max_leaves} if max_leaves else {}),
            **common,
        )
    if library == "bonsai":
        return getattr(module, f"Bonsai{task}")(
            n_trees,
            LEARNING_RATE,
            grower="leafwise" if max_leaves else "depthwise",
            max_depth=max_depth or 24,
            max_leaves=max_leaves or 2**max_depth,
            max_bin=MAX_BINS,
            n_threads=n_threads,
        )
    params = common | {
        "max_depth": max_depth or 0,
        "max_leaves": max_leaves or 0,
        "min_child_weight": MIN_SAMPLES_LEAF if task == "Regressor" else 1,
        "reg_lambda": L2_REGULARIZATION,
        "max_bin": MAX_BINS,
        "grow_policy": "lossguide" if max_leaves else "depthwise",
        "tree_method": "hist",
    }
    if library == "xgboost":
        return getattr(module, f"XGB{task}")(enable_categorical=True, **params)
    return getattr(module, f"Hessboost{task}")(**params)


def convert_tables(library, X, X_test):
    """Return `X` and `X_test` in the form that `library` accepts, and the keywords for `fit`."""
    if not isinstance(X, pd.DataFrame) or library == "boostwood":
        return X, X_test, {}
    table = pd.concat([X, X_test]).rename(columns=lambda name: re.sub(r"\W", "_", name))
    text_columns = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    for name in text_columns:
        categorical = table[name].fillna("?").astype("category")
        table[name] = categorical.cat.codes if library == "bonsai" else categorical
    if library == "bonsai":
        table = table.to_numpy(np.float32)
    fit_params = {"cat_features": text_columns} if library == "catboost" else {}
    return table[: len(X)], table[len(X) :], fit_params

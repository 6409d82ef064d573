"""Compare each loss with LightGBM's, and measure the coverage of prediction intervals.

    python benchmarks/modelling.py DATA_DIRECTORY {losses,intervals} [--splits 10]

DATA_DIRECTORY is described in `accuracy.py`. Its regression tables of over 2,000 rows are used.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import split_table
from scipy.special import huber
from sklearn import metrics

from boostwood import BoostRegressor

LIGHTGBM_DEFAULTS = {"n_estimators": 100, "max_leaf_nodes": 31, "l2_regularization": 0.0}


def get_loss_configs(y):
    """Return, for each loss, boostwood's parameters, LightGBM's parameters and the metric."""
    delta = float(y.std() / 4)
    deviance = metrics.mean_tweedie_deviance
    return {
        "squared_error": ({}, {"objective": "l2"}, metrics.mean_squared_error),
        "absolute_error": ({}, {"objective": "l1"}, metrics.mean_absolute_error),
        "huber": (
            {"huber_delta": delta},
            {"objective": "huber", "alpha": delta},
            lambda y, predicted: huber(delta, y - predicted).mean(),
        ),
        "quantile": (
            {"quantile": 0.9},
            {"objective": "quantile", "alpha": 0.9},
            partial(metrics.mean_pinball_loss, alpha=0.9),
        ),
        "poisson": ({}, {"objective": "poisson"}, partial(deviance, power=1)),
        "gamma": ({}, {"objective": "gamma"}, partial(deviance, power=2)),
        "tweedie": ({}, {"objective": "tweedie"}, partial(deviance, power=1.5)),
    }


def compute_loss_ratios(table, seed, match_params):
    """Return boostwood's test loss divided by that of LightGBM at its defaults.

    boostwood uses its own defaults, or LightGBM's with `match_params`.
    """
    from lightgbm import LGBMRegressor

    table = table[table.target > 0]
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    X, X_test, y, y_test = split_table(table, True, seed)
    ratios = {}
    for loss, (params, lightgbm_params, metric) in get_loss_configs(y).items():
        model = BoostRegressor(loss, **params, **(LIGHTGBM_DEFAULTS if match_params else {}))
        peer = LGBMRegressor(verbose=-1, **lightgbm_params)
        test_loss = metric(y_test, model.fit(X, y).predict(X_test))
        ratios[loss] = test_loss / metric(y_test, peer.fit(X, y).predict(X_test))
    return ratios


def measure_coverage(table, seed):
    X, X_test, y, y_test = split_table(table, True, seed)
    lower, upper = BoostRegressor(intervals=True).fit(X, y).predict_interval(X_test, 0.9).T
    narrow, wide = np.quantile(upper - lower, [0.1, 0.9])
    return {
        "coverage": ((lower <= y_test) & (y_test <= upper)).mean(),
        "wide / narrow": wide / narrow,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("benchmark", choices=["losses", "intervals"])
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--match-params", action="store_true", help="use LightGBM's defaults")
    options = parser.parse_args()
    measure = measure_coverage
    if options.benchmark == "losses":
        measure = partial(compute_loss_ratios, match_params=options.match_params)
    index, results = pd.read_csv(options.data_directory / "index.csv"), {}
    for name in index.query("task == 'regression' and rows > 2000").name:
        table = pd.read_parquet(options.data_directory / f"{name}.parquet")
        results[name] = pd.DataFrame(measure(table, seed) for seed in range(options.splits)).mean()
    print(pd.DataFrame(results).T.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()

"""Test early stopping on tables where a random validation split leaks or misleads.

    python benchmarks/validation.py [KIND ...] [--cases 16] [--seed 0]

Each case draws its size, noise, class balance and row order. The loss is the log loss or the RMSE
on test rows. The exit status is 1 if boostwood's loss exceeds that of a constant prediction, or
exceeds that of LightGBM's defaults by 10%.
"""

import argparse
import sys

import lightgbm
import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import log_loss, root_mean_squared_error

from boostwood import BoostClassifier, BoostRegressor

N_TEST_ROWS = 20_000


class Task:
    """Converts a signal of unit variance into a classification or regression target."""

    def __init__(self, rng, is_classification):
        self.rng, self.is_classification = rng, is_classification
        self.positive_rate = rng.choice([0.03, 0.15, 0.5])
        self.noise = rng.choice([0.5, 1.0, 2.0])

    def draw_target(self, signal):
        if not self.is_classification:
            return signal + self.noise * self.rng.normal(size=len(signal))
        probabilities = expit(signal / self.noise + logit(self.positive_rate))
        return (self.rng.random(len(signal)) < probabilities).astype(int)


def draw_independent_rows(task, n_rows, n_columns):
    X = pd.DataFrame(task.rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return X, task.draw_target(((X.x0 + X.x1 * X.x2 + X.x3.abs()) / 1.5 - 0.5).to_numpy())


def create_few_distinct_rows(task):
    rng, n_products = task.rng, task.rng.choice([10, 50, 200])
    products = pd.DataFrame({"name": [f"p{index}" for index in range(n_products)]})
    products = products.assign(size=rng.random(n_products)) if rng.random() < 0.5 else products
    effects = rng.normal(size=n_products)
    task.noise *= 1 if task.is_classification else rng.choice([0, 1])
    codes = [
        rng.integers(n_products, size=n_rows)
        for n_rows in (n_products * rng.choice([8, 40, 200]) + 300, N_TEST_ROWS)
    ]
    return [(products.iloc[indices], task.draw_target(effects[indices])) for indices in codes]


def create_frequency_table(task):
    rng, sizes = task.rng, task.rng.choice([3, 5, 8], 3)
    effects = rng.normal(size=sizes) / 1.4 + rng.normal(size=sizes[0])[:, None, None] / 1.4
    tables = []
    for n_rows in (rng.choice([3000, 30_000, 300_000]), N_TEST_ROWS):
        codes = rng.integers(sizes, size=(n_rows, 3))
        y = task.draw_target(effects[tuple(codes.T)]).round()
        tables.append((pd.DataFrame(codes).add_prefix("x").astype(str).add("_"), y))
    counts = tables[0][0].assign(y=tables[0][1]).value_counts().reset_index()
    y, weights = counts.pop("y").to_numpy(), counts.pop("count").to_numpy()
    return (counts, y, weights), tables[1]


def create_repeated_customers(task):
    rng, n_columns, n_customers = task.rng, task.rng.choice([6, 20]), task.rng.choice([500, 3000])
    X, y = draw_independent_rows(task, n_customers + N_TEST_ROWS, n_columns)
    repeats = rng.choice([2, 5, 12])
    repeats = repeats if rng.random() < 0.5 else rng.integers(1, 2 * repeats, n_customers)
    rows = np.repeat(np.arange(n_customers), repeats)
    is_varying = rng.random(n_columns) < rng.choice([0.5, 1.0])
    jitter = rng.choice([0, 0.02, 0.1]) * rng.normal(size=(len(rows), n_columns)) * is_varying
    train, test = X.iloc[rows] + jitter, X[n_customers:]
    if rng.random() < 0.5:
        train, test = (
            table.assign(customer=table.index.map("c{}".format)) for table in (train, test)
        )
    return (train, y[rows]), (test, y[n_customers:])


def create_oversampled_rows(task):
    """Return oversampled training rows, and test rows with the same class balance."""
    rng, n_rows = task.rng, task.rng.choice([1500, 8000])
    task.is_classification, task.positive_rate = True, rng.choice([0.03, 0.15])
    X, y = draw_independent_rows(task, n_rows + 2 * N_TEST_ROWS, rng.choice([6, 20]))

    def balance_rows(rows):
        positives = rows[y[rows] == 1]
        return np.r_[rows, rng.choice(positives, len(rows) - 2 * len(positives))]

    rows, test_rows = balance_rows(np.arange(n_rows)), balance_rows(np.arange(n_rows, len(y)))
    jitter = rng.choice([0, 0.01, 0.05]) * rng.normal(size=(len(rows), X.shape[1]))
    return (X.iloc[rows] + jitter, y[rows]), (X.iloc[test_rows], y[test_rows])


def create_noise_category(task):
    rng = task.rng
    n_rows, n_categories = rng.choice([1000, 5000, 20_000]), rng.choice([30, 200, 1000])
    X, y = draw_independent_rows(task, n_rows + N_TEST_ROWS, 4)
    X["code"] = [f"c{code}" for code in rng.integers(n_categories, size=len(y))]
    return (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:])


KINDS = {
    "few_distinct": create_few_distinct_rows,
    "counts": create_frequency_table,
    "customers": create_repeated_customers,
    "oversampled": create_oversampled_rows,
    "noise_category": create_noise_category,
}


def measure_case(kind, seed):
    rng = np.random.default_rng(seed)
    task = Task(rng, is_classification=seed % 3 > 0)
    (X, y, *weights), (X_test, y_test) = KINDS[kind](task)
    weights = weights[0] if weights else np.ones(len(y))
    feature_order = X.reset_index(drop=True).sort_values(list(X)).index
    orders = np.arange(len(y)), rng.permutation(len(y)), np.argsort(y, kind="stable"), feature_order
    rows = orders[seed % 4]
    X, y, weights = X.iloc[rows], y[rows], weights[rows]
    estimator = BoostClassifier() if task.is_classification else BoostRegressor()
    peer = (lightgbm.LGBMClassifier if task.is_classification else lightgbm.LGBMRegressor)(
        verbose=-1
    )
    peer_dtypes = dict.fromkeys(X.select_dtypes(exclude="number"), "category")
    outputs = {"constant": np.full(len(y_test), np.average(y, weights=weights))}
    for name, model, dtypes in (("boostwood", estimator, {}), ("lightgbm", peer, peer_dtypes)):
        model.fit(X.astype(dtypes), y, sample_weight=weights)
        test = X_test.astype(dtypes)
        outputs[name] = (
            model.predict_proba(test)[:, 1] if task.is_classification else model.predict(test)
        )
    metric = log_loss if task.is_classification else root_mean_squared_error
    losses = {name: metric(y_test, output) for name, output in outputs.items()}
    # An RMSE that is under 1% of the constant's counts as a perfect fit.
    return {
        "kind": kind,
        "seed": seed,
        "rows": len(y),
        "iterations": estimator.n_iter_,
        "loss / constant": losses["boostwood"] / losses["constant"],
        "loss / lightgbm": losses["boostwood"] / max(losses["lightgbm"], losses["constant"] / 100),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--cases", type=int, default=16, help="the number of cases of each kind")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first case")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.cases)
    table = pd.DataFrame(measure_case(kind, seed) for kind in options.kinds for seed in seeds)
    ratios = table.groupby("kind", sort=False)[["loss / constant", "loss / lightgbm"]]
    print(ratios.agg(["median", "max"]).round(3))
    failures = table[(table["loss / constant"] > 1) | (table["loss / lightgbm"] > 1.1)]
    sys.exit(failures.round(3).to_string(index=False) if len(failures) else None)


if __name__ == "__main__":
    main()

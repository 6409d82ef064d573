"""Reproduce the published tables of the classic ensemble methods.

    python benchmarks/published.py DATA_DIRECTORY [--only hastie breiman iterations friedman]

DATA_DIRECTORY contains letter.parquet and satellite.parquet: the UCI tables in their original row
order, with the class in a column named "target". docs/methods.md discusses the results.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import make_friedman1, make_hastie_10_2

import boostwood as bw


def split_rows(X, y, n_train):
    return X[:n_train], y[:n_train], X[n_train:], y[n_train:]


def read_table(data_directory, name, n_train):
    table = pl.read_parquet(data_directory / f"{name}.parquet")
    labels = np.unique(table["target"].to_numpy(), return_inverse=True)[1]
    return split_rows(table.drop("target").to_numpy().astype(float), labels, n_train)


def compute_test_error(model, split):
    """Fit `model`, and return its test error in percent."""
    return 100 * (1 - model.fit(*split[:2]).score(*split[2:]))


def create_adaboost(n_trees):
    """Return AdaBoost on C4.5-like trees: entropy splits and at least two rows per leaf."""
    tree = bw.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)
    return bw.AdaBoostClassifier(tree, n_estimators=n_trees, random_state=0)


def reproduce_hastie(_):
    """Reproduce The Elements of Statistical Learning, figure 10.2."""
    split = split_rows(*make_hastie_10_2(n_samples=12_000, random_state=1), 2000)
    stumps = {"n_estimators": 400, "learning_rate": 1.0}
    exponential = bw.GradientBoostingClassifier(loss="exponential", max_depth=1, **stumps)
    for method, model, published in [
        ("one stump", bw.DecisionTreeClassifier(max_depth=1), 45.8),
        ("one full tree", bw.DecisionTreeClassifier(), 24.7),
        ("400 stumps, SAMME", bw.AdaBoostClassifier(**stumps), 5.8),
        ("400 stumps, SAMME.R", bw.AdaBoostClassifier(algorithm="SAMME.R", **stumps), 5.8),
        ("400 stumps, exponential loss", exponential, 5.8),
    ]:
        yield "Hastie 10.2, test error %", method, published, compute_test_error(model, split)


def reproduce_breiman(data_directory):
    """Reproduce Random Forests, table 2, which selects one of two forests by out-of-bag error."""
    for name, n_train, published in [
        ("letter", 15_000, (3.4, 3.5, 4.7)),
        ("satellite", 4435, (8.8, 8.6, 10.5)),
    ]:
        split, title = read_table(data_directory, name, n_train), f"{name}, test error %"
        forests = [
            bw.RandomForestClassifier(max_features=size, oob_score=True, random_state=0)
            for size in (1, int(math.log2(split[0].shape[1]) + 1))
        ]
        errors = [compute_test_error(forest, split) for forest in forests]
        selected_error = errors[np.argmax([forest.oob_score_ for forest in forests])]
        yield (
            title,
            "AdaBoost, 50 trees",
            published[0],
            compute_test_error(create_adaboost(50), split),
        )
        yield title, "forest, 100 trees", published[1], selected_error
        yield title, "forest, one feature per node", published[2], errors[0]


def reproduce_iterations(data_directory):
    """Reproduce boosted C4.5 on letter: the test error decreases after the training error is 0."""
    X, y, X_test, y_test = read_table(data_directory, "letter", 16_000)
    model = create_adaboost(1000).fit(X, y)
    for subset, scores, published in [
        ("training", list(model.staged_score(X, y)), (0.0, 0.0, 0.0)),
        ("test", list(model.staged_score(X_test, y_test)), (8.4, 3.3, 3.1)),
    ]:
        for n_trees, published_error in zip((5, 100, 1000), published, strict=True):
            measured = 100 * (1 - scores[:n_trees][-1])
            yield (
                f"letter, {subset} error %",
                f"AdaBoost, {n_trees} trees",
                published_error,
                measured,
            )


def reproduce_friedman(_):
    """Reproduce Random Forests, table 6, as the mean over ten samples."""
    splits = [split_rows(*make_friedman1(2200, noise=1.0, random_state=i), 200) for i in range(10)]
    for method, model, published in [
        ("bagging", bw.BaggingRegressor(n_estimators=50, random_state=0), 6.3),
        ("iterated bagging", bw.IteratedBaggingRegressor(random_state=0), 4.1),
    ]:
        residuals = [model.fit(X, y).predict(X_test) - y_test for X, y, X_test, y_test in splits]
        yield "Friedman #1, test MSE", method, published, np.mean(np.square(residuals))


def main():
    tables = {
        "hastie": reproduce_hastie,
        "breiman": reproduce_breiman,
        "iterations": reproduce_iterations,
        "friedman": reproduce_friedman,
    }
    parser = argparse.ArgumentParser(description="Reproduce the published tables.")
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    arguments = parser.parse_args()
    print("| Data | Method | Published | boostwood |\n|---|---|---|---|")
    for name in arguments.only:
        for title, method, published, measured in tables[name](arguments.data_directory):
            print(f"| {title} | {method} | {published} | {measured:.1f} |", flush=True)


if __name__ == "__main__":
    main()

"""The adaptation of automatic mode to a table, and the size of its models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import boostwood as bw
from boostwood.boosting import defaults, feature_search, output_training, trials
from boostwood.boosting.leaf_rounding import round_leaf_values

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(900, 8)), RNG.normal(size=900)
NOISY_Y = X[:, 0] + 2 * NOISE
INTERACTION_Y = np.sign(X[:, 0]) * (X[:, 1] > 0) * (1 + np.sign(X[:, 2])) + 0.3 * NOISE
CLASSES = np.digitize(X[:, 0] * X[:, 1] + NOISE / 4, np.linspace(-1, 1, 7))


def count_boosters(estimator):
    return len(estimator.to_model().trees) / estimator.n_iter_


def test_noisy_table_gets_small_trees_and_keeps_fold_boosters():
    model = bw.BoostRegressor().fit(X, NOISY_Y)
    assert (model.max_leaf_nodes_, model.l2_regularization_, model.subsample_) == (6, 1.0, 0.8)
    assert len(model.to_model().transforms.projection) == 1
    assert (model.max_depth_, model.learning_rate_, model.patience_) == (4, 0.07, 25)
    assert count_boosters(model) == 6


def test_small_table_with_interactions_gets_components_and_keeps_only_refits():
    model = bw.BoostRegressor().fit(X, INTERACTION_Y)
    assert (model.max_leaf_nodes_, model.l2_regularization_, model.subsample_) == (10, 0.2, 0.9)
    assert len(model.to_model().transforms.projection) == 9
    assert count_boosters(model) == 4


def test_table_above_row_limit_keeps_full_tree_size(monkeypatch):
    monkeypatch.setattr(defaults, "MAX_ADAPTATION_ROWS", len(X) - 1)
    assert bw.BoostRegressor().fit(X, NOISY_Y).max_leaf_nodes_ == 10


def test_only_deep_trees_keep_low_learning_rate_above_their_row_limit(monkeypatch):
    monkeypatch.setattr(defaults, "MAX_DEEP_ADAPTATION_ROWS", len(X) - 1)
    rates = [bw.BoostRegressor().fit(X, y).learning_rate_ for y in (INTERACTION_Y, NOISY_Y)]
    assert rates == [0.04, 0.07]


@pytest.mark.parametrize(
    "params",
    [
        {"max_leaf_nodes": 20},
        {"max_depth": 7},
        {"l2_regularization": 0.0},
        {"subsample": 1.0},
        {"learning_rate": 0.05},
        {"patience": 7},
        {"max_bins": 200},
    ],
    ids=str,
)
def test_adaptation_keeps_explicit_parameters(params):
    model = bw.BoostRegressor(**params).fit(X, NOISY_Y)
    assert {name: getattr(model, f"{name}_") for name in params} == params


def test_explicit_learning_rate_keeps_longer_patience():
    assert bw.BoostRegressor(learning_rate=0.05).fit(X, NOISY_Y).patience_ == 40


def test_category_penalty_reduces_splits_on_noise_categories_at_any_target_scale(monkeypatch):
    monkeypatch.setattr(feature_search, "MIN_SCREENING_ROWS", len(X) + 1)  # It would exclude them.
    codes = np.random.default_rng(1).integers(40, size=(3, len(X)))
    table = pd.DataFrame({"x": X[:, 0]} | {f"c{i}": pd.Categorical(x) for i, x in enumerate(codes)})

    def compute_categorical_fraction(y):
        split_counts = bw.BoostRegressor().fit(table, y).split_counts_
        return split_counts[1:].sum() / split_counts.sum()

    fraction = compute_categorical_fraction(NOISY_Y)
    assert compute_categorical_fraction(1024 * NOISY_Y) == fraction
    monkeypatch.setattr(trials, "CATEGORY_PENALTY", 0.0)
    assert fraction < 0.7 * compute_categorical_fraction(NOISY_Y)


def test_components_are_uncorrelated_and_omit_collinear_directions():
    table = np.column_stack([X[:, :3], X[:, 0]])
    transforms = bw.BoostRegressor().fit(table, INTERACTION_Y).to_model().transforms
    covariance = np.cov(transforms.compute_features(table)[1:], bias=True)
    variances = np.diag(covariance)
    assert_allclose(covariance, np.diag(variances), atol=1e-9)
    assert len(variances) == 3
    assert_array_equal(variances, np.sort(variances)[::-1])
    assert variances.sum() == pytest.approx(4)


def test_rounded_leaves_halve_the_file_and_keep_the_probabilities(tmp_path, monkeypatch):
    rounded = bw.BoostClassifier().fit(X, CLASSES)
    monkeypatch.setattr(output_training, "round_leaf_values", lambda trees: trees)
    exact = bw.BoostClassifier().fit(X, CLASSES)
    rounded.save(tmp_path / "rounded.bw")
    exact.save(tmp_path / "exact.bw")
    assert (tmp_path / "rounded.bw").stat().st_size < (tmp_path / "exact.bw").stat().st_size / 2
    assert_allclose(rounded.predict_proba(X), exact.predict_proba(X), atol=1e-4)

    trees = exact.to_model().trees
    assert_allclose(round_leaf_values(trees).values, trees.values, rtol=1.3e-4, atol=1e-4)
    constant = replace(trees, values=np.full_like(trees.values, -1 - 3 * 2.0**-14))
    assert_array_equal(round_leaf_values(constant).values, -1 - 2.0**-12)

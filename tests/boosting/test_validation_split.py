"""The internal validation split: duplicates, identifiers, frequency tables and noise categories."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, r2_score

from boostwood import BoostClassifier, BoostRegressor
from boostwood.data.dataset import Dataset
from boostwood.data.duplicates import find_duplicate_groups
from boostwood.data.folds import assign_folds
from boostwood.data.hashing import hash_rows
from boostwood.data.schema import Schema


def create_product_column(codes):
    return {"product": [f"p{code}" for code in codes]}


def create_customer_data(rng, n_rows):
    X = rng.normal(size=(n_rows, 8))
    return X, (rng.random(n_rows) < expit(X[:, 0] - 1)).astype(np.int32)


def get_group_indices(X, y):
    dataset = Dataset(Schema.infer_columns(X)[0], X, y[:, None])
    return find_duplicate_groups(dataset, hash_rows, 1).indices


@pytest.mark.parametrize("n_repeats", [5, 60])
@pytest.mark.parametrize("arrange", [np.sort, lambda codes: codes], ids=["sorted", "cyclic"])
def test_fit_memorizes_repeated_categories(n_repeats, arrange):
    codes = arrange(np.arange(60 * n_repeats) % 60)
    prices = np.random.default_rng(0).lognormal(3, 1, 60)[codes]
    model = BoostRegressor().fit(create_product_column(codes), prices)
    assert model.score(create_product_column(codes), prices) > 0.95


def test_coincidental_duplicates_form_no_groups():
    rng = np.random.default_rng(0)
    X = rng.integers(40, size=(3000, 6)).astype(float)
    X[:1500] = X[rng.integers(1500, 3000, 1500)]
    rare_class = np.sort(rng.random(3000) < 0.004).astype(np.int32)
    assert get_group_indices(X, rare_class) is None
    grid = rng.integers(6, size=(2000, 4)).astype(float)
    assert get_group_indices(grid, np.sin(grid @ [1.0, 7, 31, 101])) is None


def test_independent_rows_of_smooth_target_form_no_groups():
    X = np.random.default_rng(0).random((3000, 2)).round(3)
    assert get_group_indices(X, np.sin(9 * X[:, 0]) + X[:, 1]) is None


@pytest.mark.parametrize("kind", ["duplicates", "near-duplicates", "identifier"])
def test_rows_of_same_entity_form_one_group(kind):
    rng = np.random.default_rng(0)
    X, y = create_customer_data(rng, 600)
    rows = rng.permutation(np.repeat(np.arange(600), 4))
    table = X[rows] + {"duplicates": 0, "near-duplicates": 0.02, "identifier": 1}[
        kind
    ] * rng.normal(size=(2400, 8))
    table[:, 6:] = X[rows, 6:] if kind == "identifier" else table[:, 6:]
    indices = get_group_indices(table, y[rows])
    assert len(set(zip(indices, rows, strict=True))) < 1.05 * 600 < 1.1 * len(set(indices))


def test_identifier_is_excluded_with_warning_unless_groups_are_given():
    rng = np.random.default_rng(0)
    (X, y), rows = create_customer_data(rng, 500), np.repeat(np.arange(500), 4)
    table = pd.DataFrame(X[rows] + rng.normal(size=(2000, 8)) / 3).assign(
        **create_product_column(rows)
    )
    with pytest.warns(UserWarning, match="'product' have one target"):
        assert BoostClassifier().fit(table, y[rows]).feature_importances_[-1] == 0
    recurring = BoostClassifier().fit(table, y[rows], groups=range(2000))
    assert recurring.score(table, y[rows]) > 0.95


def test_predictive_category_among_noise_columns_is_not_identifier():
    rng = np.random.default_rng(0)
    codes, prices = rng.integers(300, size=3000), rng.lognormal(size=300)
    table = pd.DataFrame(rng.normal(size=(3000, 3))).assign(**create_product_column(codes))
    assert BoostRegressor().fit(table, prices[codes]).score(table, prices[codes]) > 0.9


def test_oversampled_rows_do_not_cause_overfitting():
    rng = np.random.default_rng(0)
    (X, y), (X_test, y_test) = create_customer_data(rng, 1500), create_customer_data(rng, 4000)
    rows = np.r_[np.arange(1500), rng.choice(np.flatnonzero(y), 2500)]
    model = BoostClassifier().fit(X[rows] + 0.02 * rng.normal(size=(4000, 8)), y[rows])
    weights = np.where(y_test, 1 + 2500 / y.sum(), 1)
    loss, constant_loss = (
        log_loss(y_test, probabilities, sample_weight=weights)
        for probabilities in (model.predict_proba(X_test)[:, 1], np.full(4000, y[rows].mean()))
    )
    assert loss < 0.95 * constant_loss


@pytest.mark.parametrize("params", [{}, {"n_estimators": 500, "patience": 20}], ids=str)
def test_fit_supports_frequency_table(params):
    rates = np.random.default_rng(0).beta(1, 3, 60)
    cells = pd.DataFrame(itertools.product("abcde", "fghi", "jkl"))
    counts = (500 * np.r_[1 - rates, rates]).round()
    model = BoostClassifier(**params).fit(pd.concat([cells, cells]), np.repeat([0, 1], 60), counts)
    assert r2_score(rates, model.predict_proba(cells)[:, 1]) > 0.9
    assert model.held_out_.rows.max() < 120


def test_fit_memorizes_categories_with_count_weights():
    products, prices = create_product_column(range(50)), np.random.default_rng(0).lognormal(size=50)
    model = BoostRegressor().fit(products, prices, 100 + np.arange(50))
    assert model.score(products, prices) > 0.95


def test_survey_weights_are_not_treated_as_counts():
    rng = np.random.default_rng(0)
    X, y = create_customer_data(rng, 800)
    model = BoostClassifier().fit(X, y, rng.integers(100, 900, 800))
    assert model.n_iter_ < 150


def test_weights_with_continuous_target_are_not_treated_as_counts():
    rng = np.random.default_rng(0)
    X = rng.integers(5, size=(2500, 4))
    y = 0.4 * X[:, 0] + rng.normal(size=2500)
    model = BoostRegressor().fit(X[:500], y[:500], rng.integers(1, 10, 500))
    assert model.score(X[500:], y[500:]) > 0.1


def test_fit_memorizes_repeated_entities_with_noisy_or_coarse_features():
    rng = np.random.default_rng(0)
    codes, prices = rng.integers(60, size=1500), rng.uniform(5, 100, 100)
    measured = rng.normal(size=(60, 4))[codes] + 1e-3 * rng.normal(size=(1500, 4))
    assert BoostRegressor().fit(measured, prices[codes]).score(measured, prices[codes]) > 0.9
    codes = rng.integers(100, size=1500)
    coarse = create_product_column(codes) | {"department": codes % 5, "quantity": rng.random(1500)}
    assert BoostRegressor().fit(coarse, prices[codes]).score(coarse, prices[codes]) > 0.8


@pytest.mark.parametrize("role", ["slope", "beside strong column", "variance", "second target"])
def test_category_without_mean_effect_is_retained(role):
    rng = np.random.default_rng(0)
    codes, (x, noise), effects = (
        rng.integers(20, size=900),
        rng.normal(size=(2, 900)),
        rng.normal(size=20),
    )
    y = {
        "slope": x * effects[codes] + noise / 3,
        "beside strong column": 15 * x + 1.5 * effects[codes] + noise / 3,
        "variance": np.where(codes % 2, 5, 0.5) * noise,
        "second target": np.c_[x, x * effects[codes]],
    }[role]
    model = BoostRegressor("quantile", quantile=0.9) if role == "variance" else BoostRegressor()
    assert model.fit({"x": x, **create_product_column(codes)}, y).feature_importances_[1] > 0


def test_folds_of_sorted_table_are_random_and_equal_in_size():
    folds = assign_folds(6000, 6, 0, None, None)
    assert (np.bincount(folds) == 1000).all()
    assert 2 < (folds == 0).reshape(100, 60).sum(axis=1).std() < 4  # 2.9 for a random draw


@pytest.mark.parametrize(("n_rows", "n_categories"), [(1200, 100), (4000, 100), (4000, 800)])
def test_noise_category_is_excluded(n_rows, n_categories):
    rng = np.random.default_rng(0)
    X = {
        "flag": rng.random(n_rows) < 0.2,
        **create_product_column(rng.integers(n_categories, size=n_rows)),
    }
    model = BoostClassifier().fit(X, rng.random(n_rows) < 0.2 + 0.25 * X["flag"])
    assert model.feature_importances_.tolist() == [1, 0]


def test_category_with_only_interaction_effect_is_retained():
    rng = np.random.default_rng(0)
    codes, x = np.arange(6000) % 20, np.repeat(rng.normal(size=3000), 2) * np.tile([1, -1], 3000)
    X, y = (
        {"x": x, **create_product_column(codes // 2 * 2 + np.arange(6000) // 20 % 2)},
        np.zeros(6000),
    )
    y += x * np.where(codes // 2 % 2, 1, -1) + rng.normal(size=6000) / 3
    assert BoostRegressor().fit(X, y).score(X, y) > 0.8

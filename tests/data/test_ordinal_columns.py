"""Monotonic constraints on ordered categoricals."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from every_estimator import NAMES, create_small_estimator, create_target, predict_output
from numpy.testing import assert_allclose, assert_array_equal

import boostwood as bw

GRADES = ["poor", "fair", "unused", "good", "best"]
RANKS = np.random.default_rng(0).choice([0, 1, 3, 4], 600)
CELLS = [GRADES[rank] for rank in RANKS]
Y = np.array([0.0, 0.45, 0, 0.2, 1])[RANKS] + np.random.default_rng(1).normal(0, 0.2, 600)
X = pd.DataFrame({"grade": pd.Categorical(CELLS, GRADES, ordered=True)})
ROWS = pd.DataFrame({"grade": GRADES})


@pytest.mark.parametrize(
    "name", [n for n in NAMES if "monotonic_cst" in create_small_estimator(n).get_params()]
)
def test_constraint_follows_declared_order(name):
    model = create_small_estimator(name, monotonic_cst={"grade": 1}).fit(X, create_target(name, Y))
    predictions = predict_output(model, ROWS).reshape(len(GRADES), -1)[:, -1]
    assert (np.diff(predictions) >= 0).all()
    assert "Classifier" in name or predictions[-1] > predictions[0] + 0.5


@pytest.mark.parametrize(
    "table",
    [
        X,
        pl.DataFrame({"grade": pl.Series(CELLS, dtype=pl.Enum(GRADES))}),
        pa.concat_tables([pa.Table.from_pandas(part) for part in (X[:100], X[100:])]),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_ordered_categorical_is_split_by_rank(table, tmp_path):
    model = bw.BoostClassifier(n_estimators=20, monotonic_cst=[1])
    expected = model.fit(RANKS[:, None], Y > 0.4).predict_proba(np.c_[[0, 1, 2, 3, 4, np.nan]])
    model.fit(table, Y > 0.4).save(tmp_path / "model.bw")
    for fitted in (model, bw.load(tmp_path / "model.bw")):
        assert_array_equal(fitted.predict_proba({"grade": [*GRADES, "new"]}), expected)
        assert_array_equal(fitted.predict_proba({"grade": "GOOD"}), expected[[3]])


@pytest.mark.parametrize(
    "model",
    [
        bw.BaggingRegressor(bw.DecisionTreeRegressor(monotonic_cst={"grade": 1})),
        bw.BaggingRegressor(bw.BoostRegressor(n_estimators=30, monotonic_cst=[1]), 2),
        bw.AdaBoostRegressor(bw.DecisionTreeRegressor(monotonic_cst=[1]), n_estimators=3),
    ],
)
def test_ensemble_passes_category_order_to_base_estimators(model):
    predictions = model.fit(X, Y).predict(ROWS)
    assert (np.diff(predictions) >= 0).all() and predictions[-1] > predictions[0] + 0.5


def test_voting_explains_constrained_and_unconstrained_estimators():
    members = [
        ("a", bw.DecisionTreeRegressor(monotonic_cst=[1])),
        ("b", bw.DecisionTreeRegressor()),
    ]
    model = bw.VotingRegressor(members).fit(X, Y)
    explanation = model.explain(ROWS)
    assert_allclose(explanation.base_values + explanation.values[:, 0], model.predict(ROWS))


def test_tree_listings_name_ordinal_categories():
    model = bw.DecisionTreeRegressor(max_depth=1, monotonic_cst=[1]).fit(X, Y)
    assert "grade in {poor, fair, unused, good}" in model.to_text()
    assert model.to_frame()["levels"][0].to_list() == GRADES[:4]


def test_unconstrained_ordered_column_stays_categorical():
    assert bw.DecisionTreeRegressor().fit(X, Y).schema_.n_categories.tolist() == [4]


@pytest.mark.parametrize("cells", [CELLS, pd.Series(CELLS, dtype="category")])
def test_constraint_on_unordered_categorical_raises(cells):
    with pytest.raises(ValueError, match="'grade' has no order"):
        bw.DecisionTreeRegressor(monotonic_cst=[1]).fit({"grade": cells}, Y)

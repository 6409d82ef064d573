"""`to_text` and `to_frame`."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

import boostwood as bw

SALES = pl.DataFrame(
    {
        "shop": ["north", "south", "east"] * 4,
        "day": [dt.date(2024, 1, 1)] * 6 + [dt.date(2024, 1, 3)] * 6,
    }
)
SOLD = [1, 10, 10] * 2 + [1, 12, 12] * 2


def test_text_shows_names_categories_and_dates():
    assert bw.DecisionTreeRegressor().fit(SALES, SOLD).to_text() == (
        "tree 0 of 1 (prediction)\n"
        "|- shop = north: 1 (4 rows)\n"
        "`- shop in {east, south} or missing\n"
        "   |- day <= 2024-01-02: 10 (4 rows)\n"
        "   `- day > 2024-01-02 or missing: 12 (4 rows)"
    )


def test_frame_has_one_row_per_node():
    frame = bw.DecisionTreeRegressor().fit(SALES, SOLD).to_frame()
    assert frame.select("left", "column", "levels", "date", "count", "value").rows() == [
        (1, "shop", ["north"], None, 12, None),
        (None, None, None, None, 4, 1),
        (3, "day", None, dt.datetime(2024, 1, 2), 8, None),
        (None, None, None, None, 4, 10),
        (None, None, None, None, 4, 12),
    ]


def test_frame_traversal_reproduces_probabilities():
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"a": rng.normal(size=60), "b": rng.choice(list("pqrs"), 60)})
    X = X.with_columns(pl.when(pl.int_range(60) % 7 > 0).then(pl.col("a")))
    model = bw.RandomForestClassifier(3, random_state=0).fit(X, rng.integers(3, size=60))
    nodes = {(node["tree"], node["node"]): node for node in model.to_frame().to_dicts()}

    def find_leaf_value(tree, row):
        node = nodes[tree, 0]
        while node["column"]:
            value = row[node["column"]]
            if value is None:
                left = node["missing_left"]
            else:
                left = (
                    value in node["levels"] if node["column"] == "b" else value <= node["threshold"]
                )
            node = nodes[tree, node["left" if left else "right"]]
        return node["value"]

    sums = [
        np.sum([find_leaf_value(tree, row) for tree in range(3)], axis=0) for row in X.to_dicts()
    ]
    np.testing.assert_allclose(sums, model.predict_proba(X))


def test_text_formats_missing_values_durations_and_large_integers():
    def format_stump(values):
        return bw.DecisionTreeRegressor().fit(pl.DataFrame({"x": values}), [0, 1]).to_text()

    assert "x is missing: 1 " in format_stump([1.0, None])
    assert "x <= 2:00:00" in format_stump([dt.timedelta(hours=1), dt.timedelta(hours=3)])
    assert f"x <= {2**60 + 1}" in format_stump([2**60, 2**60 + 2])
    assert "x <= 1234567.5" in format_stump([1234567, 1234568])


def test_listing_names_derived_features_per_member():
    X = np.random.default_rng(0).normal(size=(300, 3))
    members = [
        ("tree", bw.DecisionTreeRegressor(max_depth=1)),
        ("boost", bw.BoostRegressor(n_estimators=2, derived_columns=True)),
    ]
    model = bw.VotingRegressor(members).fit(X, X.sum(axis=1))
    assert model.to_text(1).startswith("tree 1 of 3 (prediction)\n|- projection 1 <= ")
    assert model.to_frame().filter(tree=1, node=0)["column"].item() == "projection 1"
    assert model.to_text(-1) == model.to_text(2)
    with pytest.raises(IndexError, match="has 3 trees"):
        model.to_text(3)


def test_listing_supports_non_additive_trees():
    for model in (bw.AdaBoostRegressor(n_estimators=2), bw.SchapireBoostClassifier()):
        assert "shop" in model.fit(SALES, SOLD).to_text()
        assert "shop" in model.to_frame()["column"]
    with pytest.raises(TypeError, match="no trees of its own"):
        bw.BaggingRegressor(Ridge()).fit(np.eye(12), SOLD).to_frame()

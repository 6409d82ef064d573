"""Inexact matching of values to categories, and the warnings about unknown values and names."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from every_estimator import (
    create_raw_table,
    create_small_estimator,
    create_target,
    fit_estimator,
    parametrize_estimators,
    predict_output,
)
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

import boostwood as bw
from boostwood.data.schema import Schema
from boostwood.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("error::boostwood.errors.InputWarning")


def infer_schema(cells):
    return Schema.infer_columns({"c": cells}, ["c"])[0]


@pytest.mark.parametrize(
    ("categories", "cell", "expected"),
    [
        (["Male", "Female"], " MALE\t", "Male"),
        (["Male  ", "Female"], "male", "Male  "),
        (["Straße", "e\u0301"], "STRASSE", "Straße"),
        (["Straße", "e\u0301"], "É", "e\u0301"),
        (["ab", "AB"], "AB ", "AB"),
        (["ab", "AB"], "Ab", None),
        (["10", "x"], "10.0", "10"),
        (["10.0", "x"], 10, "10.0"),
        (["007", "x"], "7", "007"),
        (["01", "1.0"], "1", None),
        ([0.1, 0.2], float(np.float32(0.1)), 0.1),
        (["0.1", "x"], float(np.float32(0.1)), "0.1"),
        (np.float32([0.1, 0.2]), 0.1, float(np.float32(0.1))),
        ([0.1, 0.1 + 1e-12], float(np.float32(0.1)), None),
        ([0.1, 0.2], 0.1 + 1e-12, None),
        ([123456789, 5], float(np.float32(123456789)), 123456789),
        (np.float32([123456789, 5]), 123456789, 123456792),
        ([123456789, 5], 123456792, None),
        ([100_000_000, 5], 100_000_001, None),
        ([123456789, 200_000_001, 200_000_002], 123456792.0, None),
        ([1, 2], "n/a", None),
    ],
)
def test_value_matches_only_unambiguous_category(categories, cell, expected):
    schema = infer_schema(categories)
    code = np.nan if expected is None else schema.columns[0].levels.index(expected)
    assert_array_equal(schema.encode_table({"c": cell}), [[code]])
    for container in (list, pd.Series, pl.Series, pa.array):
        encoded = schema.encode_table({"c": container([cell] * 17)})
        assert_array_equal(np.ravel(encoded), [code] * 17)


def test_dropped_value_matches_equally_at_fit_and_predict():
    cells = [*(f"id{number}" for number in range(300)), "Acme", "Acme", "ACME"]
    schema, (encoded,) = Schema.infer_columns({"c": cells})
    assert_array_equal(encoded[-4:], [np.nan, 0, 0, 0])
    assert_array_equal(schema.encode_table({"c": cells})[0], encoded)


@parametrize_estimators()
def test_estimator_matches_categories_and_warns_on_unknown_values(name):
    X, labels = create_raw_table()
    model = fit_estimator(name, X, labels)
    padded = X.assign(colour=X["colour"].str.upper() + " ")
    assert_array_equal(predict_output(model, padded), predict_output(model, X))
    with pytest.warns(InputWarning, match="Column 'colour' .* such as 'verde'"):
        model.predict(X.replace({"colour": {"green": "verde"}}))


def test_loaded_model_warns_at_caller_location(tmp_path):
    bw.DecisionTreeRegressor().fit({"c": ["a", "b"] * 50}, [0, 1] * 50).save(tmp_path / "model.bw")
    with pytest.warns(InputWarning, match="30 of 40 rows") as records:
        bw.load(tmp_path / "model.bw").predict({"c": ["z"] * 30 + ["a"] * 10 + [None, ""] * 9})
    assert [record.filename for record in records] == [__file__]


@pytest.mark.parametrize("row_count", [60, 600, 20_000])
@pytest.mark.parametrize("exponent", [1.1, 1.5, 2.5])
def test_rows_from_training_distribution_do_not_warn(row_count, exponent):
    for seed in range(10):
        cells = np.random.default_rng(seed).zipf(exponent, 2 * row_count) % 10**6
        cells = np.char.add("category ", cells.astype(str))
        schema = Schema.infer_columns({"c": cells[:row_count]})[0]
        for batch_size in (25, row_count):
            with warnings.catch_warnings(record=True, action="always") as records:
                schema.encode_table({"c": cells[-batch_size:]})
            assert not records


@pytest.mark.parametrize(
    ("known", "unknown"),
    [
        (["a", "b"] * 50, ["z"] * 19),
        (["a", "b"] * 50, [None, "", "NA"] * 50),
        ([f"c{number}" for number in range(500)], [f"d{number}" for number in range(500)]),
        ([f"c{number}" for number in range(500)] * 5, [f"d{number}" for number in range(500)]),
    ],
    ids=["small batch", "missing", "identifier", "repeated identifier"],
)
def test_expected_unknown_values_do_not_warn(known, unknown):
    assert np.isnan(Schema.infer_columns({"c": known})[0].encode_table({"c": unknown})).all()


@parametrize_estimators()
@pytest.mark.parametrize("row_count", [1, 50])
def test_array_input_warns_after_fit_with_feature_names(name, row_count):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])
    y = create_target(name, X["a"].to_numpy())
    model = create_small_estimator(name).fit(X, y)
    expected = model.predict(X[:row_count])
    with pytest.warns(InputWarning, match="X does not have valid feature names"):
        assert_array_equal(model.predict(X.to_numpy()[:row_count]), expected)


@pytest.mark.parametrize(
    "model",
    [
        bw.BaggingRegressor(Ridge(), 2),
        bw.BaggingRegressor(bw.BoostRegressor(n_estimators=2), 2),
        bw.AdaBoostRegressor(bw.BoostRegressor(n_estimators=2), n_estimators=2),
        bw.GradientBoostingRegressor(init=bw.DecisionTreeRegressor(), n_estimators=2),
    ],
)
def test_feature_name_warning_is_issued_once_per_ensemble(model):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])
    model.fit(X, X["a"]).predict(X)
    with pytest.warns(InputWarning) as records:
        model.predict(X.to_numpy())
    assert len(records) == 1


def test_tree_views_and_unnamed_frames_accept_arrays_without_warning():
    X = np.random.default_rng(0).normal(size=(80, 2))
    forest = bw.RandomForestRegressor(1).fit(frame := pd.DataFrame(X, columns=["a", "b"]), X[:, 0])
    assert_array_equal(forest.estimators_[0].predict(X), forest.predict(frame))
    assert_array_equal(bw.DecisionTreeRegressor().fit(pd.DataFrame(X), X[:, 0]).predict(X), X[:, 0])


@pytest.mark.parametrize(
    ("used", "unused"), [("abc", "ABC"), (200_000_001.0, 200_000_000.0)], ids=["case", "float32"]
)
def test_pruned_category_does_not_match_retained_category(used, unused, tmp_path):
    X = {"c": [used, unused, *map(type(used), range(50))] * 20}
    model = bw.DecisionTreeRegressor(categorical_features=["c"])
    expected = model.fit(X, [cell == used for cell in X["c"]]).predict(X)
    model.save(tmp_path / "model.bw")
    loaded = bw.load(tmp_path / "model.bw")
    assert len(loaded.schema_.columns[0].levels) < 5
    assert_array_equal(loaded.predict(X), expected)

"""Parsing numeric strings, and strings that must remain categories."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from every_estimator import (
    create_small_estimator,
    create_target,
    parametrize_estimators,
    predict_is_high,
)
from numpy.testing import assert_array_equal

import boostwood as bw
from boostwood.data.schema import Schema
from boostwood.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("error::boostwood.errors.InputWarning")
NAN = np.nan


def infer_schema(cells, categorical="auto"):
    schema, (encoded,) = Schema.infer_columns({"c": cells}, categorical)
    return schema, encoded


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pa.array, np.array])
def test_numeric_text_is_parsed(container):
    cells = container(["N/A", "1.5", " -2 ", "1e3", "", "0", "0.25", "nan", "?", "-inf"])
    expected = [NAN, 1.5, -2, 1000, NAN, 0, 0.25, NAN, NAN, -np.inf]
    schema, encoded = infer_schema(cells)
    assert schema.columns[0].kind == "number"
    assert_array_equal(encoded, expected)
    assert_array_equal(np.ravel(schema.encode_table({"c": cells})), expected)
    assert_array_equal(schema.encode_table({"c": "7.5"}), [[7.5]])


@pytest.mark.parametrize(
    "cell", ["n/a", " 1E3 ", "-nan", "007", "1_0", "true", str(2**53 + 1), None]
)
def test_bulk_parsing_equals_single_cell_parsing(cell):
    schema = infer_schema(["1.5"])[0]
    encoded = schema.encode_table({"c": [*map(str, range(300)), cell]})[0]
    assert_array_equal(encoded, [*range(300), schema.encode_table({"c": cell})[0, 0]])


def test_numbers_mixed_with_numeric_text_are_parsed():
    assert_array_equal(infer_schema([1.5, "2", None, "NA"])[1], [1.5, 2, NAN, NAN])


def test_large_integer_strings_stay_distinct():
    assert_array_equal(infer_schema([str(2**62 + step) for step in range(3)])[1], [-1, 0, 1])


@pytest.mark.parametrize(
    ("cells", "categorical"),
    [
        (["02134", "94107"], "auto"),
        (["94107", " -01 "], "auto"),
        (["1_0", "2"], "auto"),
        (["1" * 25, "2"], "auto"),
        (["1", "2", "3+"], "auto"),
        (["true", "false"], "auto"),
        (["NA", "none"], "auto"),
        (["1", "2"], ["c"]),
        (pd.Series(["1", "2"], dtype="category"), "auto"),
        (pd.Series(["1", "2"], dtype="category"), None),
        (pd.Categorical(["1", "2"]), "auto"),
        (pl.Series(["1", "2"], dtype=pl.Categorical), "auto"),
        (pa.array(["1", "2"]).dictionary_encode(), "auto"),
    ],
)
def test_codes_and_declared_categories_are_not_parsed(cells, categorical):
    assert infer_schema(cells, categorical)[0].n_categories.tolist() == [len(cells)]


def test_missing_marker_is_accepted_in_float_column():
    assert_array_equal(
        np.ravel(infer_schema([1.5])[0].encode_table({"c": ["NA", "null", "2"]})), [NAN, NAN, 2]
    )


def test_non_numeric_string_is_unknown_value_in_parsed_column(tmp_path):
    """A rare string that occurs only in a test fold must not fail cross-validation."""
    model = bw.DecisionTreeRegressor().fit({"c": ["1", "2", None]}, [1, 2, 9])
    model.save(tmp_path / "model.bw")
    model = bw.load(tmp_path / "model.bw")
    assert_array_equal(model.predict({"c": ["2", "3+"]}), [2, 9])
    with pytest.warns(InputWarning, match="'c' has a value .* such as '1,5'"):
        model.predict({"c": ["1,5"] * 50})


@pytest.mark.parametrize(
    "cells", [[*map(str, range(100)), "error"], [f"${amount:,}" for amount in range(950, 1050)]]
)
def test_mostly_numeric_text_warns(cells):
    with pytest.warns(InputWarning, match="'c' is read as a category"):
        infer_schema(cells)
    assert infer_schema(cells, ["c"])[0].columns[0].kind == "category"


@parametrize_estimators()
def test_estimator_learns_from_numeric_text(name):
    values = np.random.default_rng(0).normal(size=400)
    X, labels = pd.DataFrame({"amount": values.astype(str)}), 1.0 * (values > 0)
    model = create_small_estimator(name).fit(X[:300], create_target(name, labels[:300]))
    assert np.mean(predict_is_high(model, X[300:]) == labels[300:]) > 0.9


@pytest.mark.parametrize("ensemble", [bw.BaggingRegressor, bw.AdaBoostRegressor])
def test_base_estimators_receive_numeric_categories_as_strings(ensemble):
    codes = np.arange(200) % 4
    model = ensemble(bw.BoostRegressor(n_estimators=3), n_estimators=2, random_state=0)
    model.fit(pd.DataFrame({"c": pd.Categorical(codes)}), codes % 2)
    assert set(model.estimators_[0].schema_.columns[0].levels) == {"0", "1", "2", "3"}

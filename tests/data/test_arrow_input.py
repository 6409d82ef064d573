"""Arrow streams, dictionaries and string views as input."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from every_estimator import (
    create_raw_table,
    create_small_estimator,
    create_target,
    parametrize_estimators,
    predict_output,
)
from numpy.testing import assert_array_equal

import boostwood as bw
from boostwood.data.schema import Schema
from boostwood.data.series import read_series

CELLS = ["b", None, "a", "b"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["b", "c", "a"])], ids=str)
def test_string_views_are_encoded_as_in_polars(dtype):
    frame = pl.DataFrame({"level": pl.Series(CELLS, dtype=dtype)})
    table = pa.table(frame)
    assert "string_view" in str(table.schema)
    expected_schema, expected = Schema.infer_columns(frame)
    schema, encoded = Schema.infer_columns(table)
    assert schema.columns == expected_schema.columns
    assert_array_equal(encoded, expected)
    assert read_series(table["level"]).order == read_series(frame["level"]).order


@parametrize_estimators(task="Classifier")
def test_single_use_stream_gives_same_model_as_table(name):
    frame, signal = create_raw_table(60)
    table, y = pa.table(frame), create_target(name, signal)
    expected = predict_output(create_small_estimator(name).fit(table, y), table)
    model = create_small_estimator(name).fit(table.to_reader(25), y)
    assert model.feature_names_in_.tolist() == table.column_names
    assert_array_equal(predict_output(model, table.to_reader(25)), expected)
    if hasattr(model, "transform"):
        expected = model.fit_transform(table.to_reader(), y)
        assert_array_equal(model.transform(table.to_reader()), expected)


def test_stream_is_read_once_for_extracted_features():
    notes = [f"the order {row} was {'late' if row % 2 else 'on time'} today" for row in range(80)]
    table = pa.table({"note": notes})
    model = bw.BoostRegressor(n_estimators=3, text_features=["note"])
    model.fit(X=table.to_reader(), y=np.arange(80) % 2)
    assert model.schema_.extractors
    assert_array_equal(model.explain(table.to_reader()).values, model.explain(table).values)


def test_duckdb_relation_is_accepted():
    relation = duckdb.sql("select range % 2 as parity from range(20)")
    model = bw.DecisionTreeRegressor().fit(relation, relation)
    assert model.predict(relation).tolist() == [0, 1] * 10


def test_exhausted_stream_raises():
    reader = pa.table({"size": [0.0, 1.0]}).to_reader()
    model = bw.DecisionTreeRegressor().fit(reader, [0.0, 1.0])
    with pytest.raises(ValueError, match="read only once"):
        model.predict(reader)

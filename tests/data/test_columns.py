"""Inference and encoding of one column: categories, large integers, dates and type mismatches."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from boostwood.data import inference
from boostwood.data.schema import Schema

NAN = np.nan


def create_table(series):
    return series.to_frame("c") if isinstance(series, pd.Series | pl.Series) else {"c": series}


def infer_schema(series, categorical="auto"):
    schema, (encoded,) = Schema.infer_columns(create_table(series), categorical)
    assert_array_equal(encode_series(schema, series), encoded)
    return schema, encoded


def encode_series(schema, series):
    """Encode `series`, and assert that the row-wise and column-wise paths agree."""
    encoded = np.ravel(schema.encode_table(create_table(series)))
    schema._max_rowwise_rows, max_rows = 0, schema._max_rowwise_rows
    assert_array_equal(np.ravel(schema.encode_table(create_table(series))), encoded)
    schema._max_rowwise_rows = max_rows
    return encoded


WORDS = ["c", "b", None, "b", "a"]


@pytest.mark.parametrize(
    "series",
    [
        WORDS,
        ["c", "b", pd.NA, "b", "a"],
        ["c", np.str_("b"), NAN, b"b", "a"],
        pd.Series(WORDS, dtype=pd.CategoricalDtype(["unused", "c", "a", "b"])),
        pd.Series(WORDS, dtype="string[python]"),
        pl.Series(WORDS, dtype=pl.Categorical),
        pl.Series(WORDS, dtype=pl.Enum(["c", "unused", "b", "a"])),
        pa.array(WORDS).dictionary_encode(),
        pa.array(WORDS, pa.string_view()),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (WORDS[:2], WORDS[2:])]),
    ],
)
def test_categories_are_sorted_by_frequency_then_value(series):
    schema, encoded = infer_schema(series)
    assert schema.columns[0].levels == ("b", "a", "c")
    assert_array_equal(encoded, [2, 0, NAN, 0, 1])
    assert_array_equal(encode_series(schema, ["a", "new", None]), [1, NAN, NAN])


def test_numeric_categories_are_compared_by_value():
    schema, encoded = infer_schema([7, 1, 1.0, np.int8(1), Decimal(7), 2.5], ["c"])
    assert schema.columns[0].levels == (1, 7, 2.5)
    assert_array_equal(encoded, [1, 0, 0, 0, 1, 2])
    assert_array_equal(encode_series(schema, np.array([7.0, NAN, 3.0])), [1, NAN, NAN])
    assert_array_equal(encode_series(schema, ["7", "2.50", "3"]), [1, 2, NAN])


def test_categorical_dtype_is_ignored_with_explicit_categorical_features():
    series = pd.Series([30, 10, 30], dtype="category")
    assert_array_equal(infer_schema(series)[1], [0, 1, 0])
    assert_array_equal(infer_schema(series, None)[1], [30, 10, 30])
    assert_array_equal(infer_schema(pd.Series(pd.cut([1, 9, 9], 2)))[1], [1, 0, 0])


def test_singleton_identifiers_are_not_categories(monkeypatch):
    ids = [f"id{number}" for number in range(1000)]
    schema, encoded = infer_schema(ids)
    assert schema.n_categories.tolist() == [0]
    assert np.isnan(encoded).all()
    assert infer_schema([*ids, "id5", "id7", "id7"])[0].columns[0].levels == ("id7", "id5")
    assert infer_schema(ids * 2)[0].n_categories.tolist() == [1000]
    monkeypatch.setattr(inference, "MAX_CATEGORIES", 300)
    assert infer_schema(ids * 2)[0].n_categories.tolist() == [300]


def test_unambiguous_strings_and_numbers_are_converted():
    codes, _ = infer_schema(["007", "007", "12", "x"])
    assert_array_equal(encode_series(codes, [12, 7.0, 5]), [1, 0, NAN])
    assert_array_equal(encode_series(infer_schema(["False", "True"])[0], [True, False]), [1, 0])
    assert_array_equal(
        encode_series(infer_schema([1.5, 2.0])[0], ["2.5", " 1e3", "", None]), [2.5, 1e3, NAN, NAN]
    )


@pytest.mark.parametrize(
    ("before", "after", "categorical"),
    [
        ([1.5], ["1,5"], None),
        ([1.5], pd.Series(pd.to_datetime(["2020-01-01"])), None),
        (["red"], [3], None),
        (["01", "1"], [1], None),
        ([1, 2], ["red"], ["c"]),
        (["2020-01-01"], [1577836800], None),
        (["2020-01-01"], ["01/02/2020"], None),
        (["2020-01-01"], [dt.timedelta(1)], None),
    ],
)
def test_type_mismatch_error_names_column(before, after, categorical):
    with pytest.raises(ValueError, match="Cannot read column 'c'"):
        encode_series(infer_schema(before, categorical)[0], after)


@pytest.mark.parametrize("cells", [["a"], [1.5], ["2020-01-01"], [dt.timedelta(1)], [2**60]])
@pytest.mark.parametrize(
    "missing",
    [[None], np.array([NAN]), pl.Series([None]), pl.Series([None], dtype=pl.String), pa.nulls(1)],
)
def test_all_missing_column_is_compatible_with_any_kind(cells, missing):
    assert_array_equal(encode_series(infer_schema(cells)[0], missing), [NAN])
    assert len(encode_series(infer_schema(missing)[0], cells)) == 1


IDS = [2**62 + 1, 2**62 + 2, 2**62 + 3, None]


@pytest.mark.parametrize(
    "series", [IDS, pd.Series(IDS, dtype="Int64"), pl.Series(IDS), pa.array(IDS, pa.uint64())]
)
def test_large_integers_stay_distinct(series):
    schema, encoded = infer_schema(series)
    assert_array_equal(encoded, [-1, 0, 1, NAN])
    assert_array_equal(encode_series(schema, np.array([2**62 + 5, -(2**63)])), [3, -3 * 2.0**62])


def test_large_integers_stay_distinct_with_floats_and_sentinels():
    assert_array_equal(infer_schema(np.array([-1, *IDS[:3]]))[1][1:], [-1, 0, 1])
    for X in ([[IDS[0], 0.5], [IDS[1], 0.5]], np.array([IDS[:1], IDS[1:2]])):
        assert_array_equal(Schema.infer_columns(X)[1][0], [-1, 0])
    table = pd.DataFrame({"id": IDS[:2], "x": 0.5})
    assert_array_equal(Schema.infer_columns(table)[0].encode_table(table), [[-1, 0.5], [0, 0.5]])


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pa.array])
def test_decimals_are_encoded_as_numbers(container):
    assert_array_equal(
        infer_schema(container([Decimal("1.25"), None, Decimal("3.00")]))[1], [1.25, NAN, 3]
    )


DATETIMES = [dt.datetime(2021, 3, 4, 5, 6, 7, 123000), None]


@pytest.mark.parametrize(
    "series",
    [
        DATETIMES,
        ["2021-03-04T07:06:07.123+02:00", ""],
        np.array(DATETIMES, "M8[ms]"),
        pd.Series(DATETIMES, dtype="M8[ns]"),
        pd.Series(DATETIMES, dtype="category"),
        pd.Series(DATETIMES).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.Series(DATETIMES).dt.to_period("ms"),
        pl.Series(DATETIMES).dt.replace_time_zone("UTC").dt.convert_time_zone("America/Lima"),
        pa.array(DATETIMES, pa.timestamp("ns", "Asia/Tokyo")),
    ],
)
def test_datetime_encoding_is_independent_of_unit_and_time_zone(series):
    schema, encoded = infer_schema(series)
    assert schema.columns[0].kind == "datetime"
    assert_array_equal(encoded, [1614834367.123, NAN])


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    ("cell", "seconds"),
    [(dt.date(1969, 12, 30), -172800), (dt.timedelta(0, -1.5), -1.5), (dt.time(1, 1), 3660)],
)
def test_dates_durations_and_times_are_encoded_as_seconds(container, cell, seconds):
    assert_array_equal(infer_schema(container([cell, None]))[1], [seconds, NAN])


def test_durations_preserve_nanoseconds():
    durations = np.array([5, 10**9], "m8[ns]")
    for container in (np.array, pd.Series, pl.Series):
        assert_array_equal(infer_schema(container(durations))[1], [5e-9, 1])


def test_eight_digit_string_is_parsed_as_number():
    assert_array_equal(infer_schema(["20200101"])[1], [20200101])


@pytest.mark.parametrize("cells", [["2020-01-01", "soon"], ["2020-13-01"]])
def test_invalid_date_strings_make_column_categorical(cells):
    assert infer_schema(cells)[0].columns[0].kind == "category"


@pytest.mark.parametrize("cells", [[1.5, "two"], ["2020-01-01", 3], [1, dt.date(2020, 1, 1)]])
def test_mixed_cells_are_categorical_in_any_order(cells):
    assert infer_schema(cells)[0].columns == infer_schema(cells[::-1])[0].columns
    assert infer_schema(cells)[0].n_categories.tolist() == [2]

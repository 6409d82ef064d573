"""Validation and encoding of labels, numeric targets and sample weights."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from boostwood.data.targets import (
    check_sample_weight,
    encode_labels,
    encode_numeric_target,
    match_labels,
    split_target_columns,
)

CONTAINERS = [
    list,
    np.array,
    lambda cells: np.array(cells, dtype=object),
    pd.Series,
    pd.Categorical,
    lambda cells: pd.Series(cells, dtype="category"),
    lambda cells: pd.Series(cells).convert_dtypes(),
    pl.Series,
    pa.array,
]
PAIRS = [
    ("no", "yes"),
    (False, True),
    (-5, 3),
    (2**60, 2**60 + 1),
    (1.0, 2.0),
    (dt.datetime(2020, 1, 1), dt.datetime(2021, 1, 1)),
]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("low", "high"), PAIRS)
def test_encode_labels_accepts_any_label_type_and_container(container, low, high):
    classes, codes = encode_labels(container([high, low, high]))
    assert (codes.dtype, codes.tolist()) == (np.int32, [1, 0, 1])
    assert classes.tolist() == [low, high]
    for other in CONTAINERS:
        assert match_labels(other([high, high, low]), classes).tolist() == [1, 1, 0]


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, bool, "U4", "S4"])
def test_classes_equal_numpy_unique(dtype):
    y = np.random.default_rng(0).integers(-100, 100, 300).astype(dtype)
    classes, codes = encode_labels(y)
    assert_array_equal(classes, np.unique(y), strict=True)
    assert_array_equal(classes[codes], y)


def test_labels_preserve_time_zone():
    y = pd.Series(pd.date_range("2020-01-01", periods=2, tz="Asia/Tokyo"))
    classes, codes = encode_labels(y)
    assert (y == classes[codes]).all()


def test_unused_categories_are_not_classes():
    y = pd.Series(["b", "a"], dtype=pd.CategoricalDtype(["z", "b", "a"]))
    assert encode_labels(y)[0].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed, but the target y is None"),
        ([0.5, 1], "Unknown label type: continuous"),
        (["a", 1], "Unknown label type: y mixes"),
        (["a", None], "missing value: 1 of 2 rows, first at index 1"),
        (pd.Series([1, None], dtype="Int64"), "missing value"),
        (pl.Series(["a", None]), "missing value"),
        (np.array(["2020", "NaT"], "M8[D]"), "missing value"),
        ([1, np.inf], "infinity"),
        ([1j, 2j], "Complex data not supported"),
        ([1, 2, 3], "X has 2 rows and y has 3"),
        ([], "0 sample"),
        (np.eye(2), "y should be a 1d array"),
    ],
)
def test_encode_labels_rejects_invalid_labels(y, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(y, n_rows=2)


def test_encode_labels_rejects_too_many_classes():
    with pytest.raises(ValueError, match="70,000 classes"):
        encode_labels(np.arange(70_000))


def test_match_labels_reports_unknown_label():
    with pytest.raises(ValueError, match="not seen in training: 'c'"):
        match_labels(["a", "c"], np.array(["a", "b"]))


@pytest.mark.parametrize("y", [[[1], [0]], pd.DataFrame({"y": [1, 0]})])
def test_column_vector_target_warns(y):
    with pytest.warns(DataConversionWarning, match="A column-vector y"):
        assert encode_labels(y)[1].tolist() == [1, 0]


def test_split_target_columns_preserves_dtypes():
    first, second = split_target_columns(pl.DataFrame({"a": ["x", "y"], "b": [2, 1]}))
    assert encode_labels(first)[0].tolist() == ["x", "y"]
    assert encode_labels(second)[0].tolist() == [1, 2]


def test_encode_numeric_target_copies_and_validates():
    assert encode_numeric_target([Decimal("1.5"), 2, True]).tolist() == [1.5, 2, 1]
    assert encode_numeric_target(pd.DataFrame({"a": [1, 2], "b": [3.0, 4]})).tolist() == [
        [1, 3],
        [2, 4],
    ]
    y = np.ones(3)
    assert not np.shares_memory(encode_numeric_target(y), y)
    for invalid, message in [([1, None], "NaN"), ([np.inf], "infinity"), (["high"], "'high'")]:
        with pytest.raises(ValueError, match=message):
            encode_numeric_target(invalid)


def test_check_sample_weight_accepts_none_scalar_and_series():
    assert check_sample_weight(None, 2) is None
    assert check_sample_weight(2, 2).tolist() == [2, 2]
    assert check_sample_weight(pl.Series([0, 3]), 2).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "Negative"),
        ([1, np.nan], "NaN"),
        ([1, np.inf], "infinity"),
        ([0, 0], "weight.*zero"),
        ([1, 1, 1], "shape"),
        ([[1], [1]], "shape"),
    ],
)
def test_check_sample_weight_rejects_invalid_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        check_sample_weight(weights, 2)

"""Parsing dates in text columns, and strings that must remain categories."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import boostwood as bw
from boostwood.data.schema import Schema
from boostwood.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("error::boostwood.errors.InputWarning")
TIMES = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=31 * i, minutes=i) for i in range(40)]


def format_times(date_format):
    return [time.strftime(date_format) for time in TIMES]


def infer_column(cells):
    schema, (encoded,) = Schema.infer_columns({"c": cells}, "auto")
    return schema.columns[0], encoded


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d %H:%M",
        "%Y/%m/%d",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M:%S %p",
        "%m-%d-%YT%H:%M:%S.%f",
        "%d-%b-%Y",
        "%B %d, %Y",
    ],
)
def test_dates_with_missing_markers_are_parsed(date_format):
    texts = format_times(date_format)
    column, encoded = infer_column(["NA", *texts, None, "unknown"])
    expected = [dt.datetime.strptime(text, date_format) for text in texts]
    assert column.kind == "datetime"
    assert_array_equal(encoded, infer_column([None, *expected, None, None])[1])


@pytest.mark.parametrize(
    ("cells", "example"),
    [
        (format_times("%d/%m/%Y")[:10], "01/01/2024"),
        (format_times("%d/%m/%y"), "01/01/24"),
        ([*format_times("%Y-%m-%d"), "soon"], "soon"),
        ([*format_times("%d/%m/%Y"), "soon"], "soon"),
    ],
)
def test_ambiguous_or_damaged_dates_are_categories_with_warning(cells, example):
    with pytest.warns(InputWarning, match=f"or dates: '{example}' cannot be parsed"):
        assert infer_column(cells * 2)[0].kind == "category"


def test_versions_and_declared_categories_are_not_dates():
    assert infer_column([f"1.{i}.10b" for i in range(40)] * 2)[0].kind == "category"
    assert infer_column(pd.Categorical(format_times("%d/%m/%Y")))[0].kind == "category"


def test_saved_order_applies_to_ambiguous_rows(tmp_path):
    model = bw.DecisionTreeRegressor().fit({"c": format_times("%d/%m/%Y %H:%M")}, np.arange(40.0))
    model.save(tmp_path / "model.bw")
    model = bw.load(tmp_path / "model.bw")
    for cell in ("02/01/2024 07:01", "2024-01-02T07:01", TIMES[1]):
        assert model.predict({"c": cell}) == model.predict({"c": [cell]}) == 1
    with pytest.raises(ValueError, match="Expected dates, as at fit, but got '01/31/2024'"):
        model.predict({"c": "01/31/2024"})

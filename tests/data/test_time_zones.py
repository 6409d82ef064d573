import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import boostwood as bw
from boostwood.data.schema import Schema
from boostwood.data.time_zones import build_offset_table, convert_to_utc

ZONE = "America/Los_Angeles"
AWARE = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=500, freq="h", tz=ZONE)})
NAIVE = pd.DataFrame({"time": AWARE["time"].dt.tz_localize(None)})
CONVERTERS = {
    "pandas": lambda X: X,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "objects": lambda X: X.astype(object),
    "records": lambda X: X.to_dict("records"),
}


@pytest.mark.parametrize("name", [ZONE, "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Tokyo"])
def test_convert_to_utc_matches_zoneinfo_around_transitions(name):
    table, epoch = build_offset_table(name), dt.datetime(1970, 1, 1)
    local = (table.local_transitions[:, None] + [-3601, -1800, -1, 0, 1800]).ravel()
    local = np.append(local, np.random.default_rng(0).integers(-2e9, 4e9, 500))
    expected = [
        (epoch + dt.timedelta(seconds=x)).replace(tzinfo=ZoneInfo(name)).timestamp() for x in local
    ]
    assert_array_equal(convert_to_utc(local, name), expected)


@pytest.mark.parametrize("library", CONVERTERS)
def test_naive_timestamps_take_training_zone(library):
    convert = CONVERTERS[library]
    schema, expected = Schema.infer_columns(convert(AWARE))
    assert schema.columns[0].time_zone == ZONE
    other_zone = AWARE.assign(time=AWARE["time"].dt.tz_convert("Asia/Tokyo"))
    utc = AWARE.assign(time=AWARE["time"].dt.tz_convert("UTC"))
    for X in (NAIVE, other_zone, utc):
        assert_array_equal(schema.encode_table(convert(X)), expected)
        assert schema.encode_table(convert(X[-1:]))[0][0] == expected[0][-1]
    assert schema.encode_record({"time": str(NAIVE["time"].iloc[-1])}) == expected[0][-1]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-01-01T10:00+05:30"], "+05:30"),
        (["2024-01-01T10:00+01:00", "2024-06-01T10:00+02:00", "2024-07-01T10:00+02:00"], "+02:00"),
        (["2024-01-01T10:00Z"], None),
        (["2024-01-01"], None),
        (["2024-01-01T10:00+05:30", "2024-01-01", "2024-01-02"], None),
        (["2024-01-01T10:00+05:30", None, ""], "+05:30"),
        (pd.Series(pd.date_range("2024", periods=2, tz="dateutil/Europe/Oslo")), "Europe/Oslo"),
        (pd.Series(pd.date_range("2024", periods=2, tz="-03:00")), "-03:00"),
    ],
)
def test_infer_columns_names_zone(cells, expected):
    assert Schema.infer_columns({"time": cells})[0].columns[0].time_zone == expected


def test_saved_model_keeps_zone(tmp_path):
    model = bw.DecisionTreeRegressor().fit(AWARE, np.arange(500.0))
    model.save(tmp_path / "model.bw")
    assert_array_equal(bw.load(tmp_path / "model.bw").predict(NAIVE), model.predict(AWARE))


def test_from_document_rejects_unknown_zone():
    document = Schema.infer_columns(AWARE)[0].to_document()
    document["described"][0]["time_zone"] = "Mars/Olympus"
    with pytest.raises(ValueError, match="'Mars/Olympus' is not in the time zone database"):
        Schema.from_document(document)

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from boostwood.features import calendar
from boostwood.features.cross import SUM, Cross
from boostwood.features.dates import append_differences
from boostwood.features.transforms import FeatureTransforms

PARTS = {
    calendar.HOUR: lambda t: (t.hour * 3600 + t.minute * 60 + t.second) / 3600,
    calendar.WEEKDAY: lambda t: t.isoweekday(),
    calendar.DAY_OF_MONTH: lambda t: t.day,
    calendar.MONTH: lambda t: t.month,
    calendar.DAY_OF_YEAR: lambda t: dt.date(2001, t.month, 1).timetuple().tm_yday + t.day - 1,
    calendar.YEAR: lambda t: t.year,
}


def compute_parts(seconds, zone):
    definitions = np.array([(0, part, 0, 1) for part in PARTS])
    transforms = FeatureTransforms(calendar=calendar.Calendar(definitions, [zone] * len(PARTS)))
    return np.array(transforms.compute_features([seconds]))


@pytest.mark.parametrize(
    ("zone", "low", "high"),
    [("UTC", -6e10, 2.5e11), ("Australia/Melbourne", -2e9, 4e9), ("Asia/Kathmandu", -2e9, 4e9)],
)
def test_parts_match_datetime_module(zone, low, high):
    transition_week = 1_712_016_000 + 1800 * np.arange(336)  # Melbourne's clocks go back.
    leap_days = 951_696_000 + 86_400 * np.arange(3)
    random_times = np.random.default_rng(0).uniform(low, high, 3000).round(2)
    seconds = np.concatenate([transition_week, leap_days, random_times])
    times = [dt.datetime.fromtimestamp(x, ZoneInfo(zone)) for x in seconds]
    expected = [list(map(compute_part, times)) for compute_part in PARTS.values()]
    assert_array_equal(compute_parts(seconds, zone), expected)


def test_missing_time_has_missing_parts_and_extreme_time_is_clipped():
    parts = compute_parts(np.array([np.nan, -np.inf, 1e300]), "Europe/Oslo")
    assert np.isnan(parts[:, 0]).all()
    assert parts[-1, 1:].tolist() == [1, 9999]


def test_append_differences_skips_existing_and_grows_linearly():
    cross = append_differences(Cross(np.array([[0, 2, SUM]]), np.array([-1.0])), [0, 1, 2])
    assert cross.definitions[:, :2].tolist() == [[0, 2], [1, 0], [2, 1]]
    assert len(append_differences(Cross(), list(range(100)))) == 15 + 94

"""Choosing the features of datetime columns: their calendar parts, and their differences."""

import math
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from boostwood.data.schema import Schema
from boostwood.data.time_order import mask_outliers
from boostwood.data.time_zones import SECONDS_PER_DAY, UTC
from boostwood.data.types import Array
from boostwood.features.calendar import (
    DAY_OF_MONTH,
    DAY_OF_YEAR,
    HOUR,
    MAX_SECONDS,
    MIN_SECONDS,
    MONTH,
    PERIOD,
    WEEKDAY,
    YEAR,
    Calendar,
)
from boostwood.features.cross import SUM, Cross
from boostwood.features.transforms import FeatureTransforms

N_PERIODS = 24  # into which the time column is divided: enough for a trend, too few to memorize
MAX_PAIRED_COLUMNS = 6
# The time span, in days, that a column needs for each part. A part that never recurs only copies
# the order of the timestamps.
_MIN_SPANS = {HOUR: 1, WEEKDAY: 7, DAY_OF_MONTH: 62, MONTH: 366, DAY_OF_YEAR: 366}


def fit_calendar(schema: Schema, samples: Mapping[int, Array], time_index: int | None) -> Calendar:
    """Return the parts that vary and recur in the `samples` of datetime columns, by column index.

    The column `time_index` also gets its year and its period, which can replace it as a feature.
    """
    definitions, time_zones = [], []
    for index, sample in samples.items():
        if not len(seconds := sample[(sample >= MIN_SECONDS) & (sample <= MAX_SECONDS)]):
            continue
        inliers = mask_outliers(seconds, seconds)
        span = float(np.nanmax(inliers) - np.nanmin(inliers))
        parts = [part for part, days in _MIN_SPANS.items() if span >= days * SECONDS_PER_DAY]
        parts += [YEAR] * (index == time_index and MONTH in parts)
        definitions += [(index, part, 0, 1) for part in parts]
        time_zones += [schema.columns[index].time_zone or UTC] * len(parts)
        if index == time_index:
            definitions.append(
                (index, PERIOD, math.floor(seconds.min()), int(span / N_PERIODS) + 1)
            )
            time_zones.append(UTC)
    calendar = Calendar(np.array(definitions, np.int64).reshape(-1, 4), time_zones)
    if not len(calendar):
        return calendar
    missing = np.full(len(next(iter(samples.values()))), np.nan)
    table = [samples.get(j, missing) for j in range(schema.n_columns)]
    features = FeatureTransforms(calendar=calendar).compute_features(table)
    return calendar.select_features(np.array([np.nanmin(x) < np.nanmax(x) for x in features]))


def append_differences(cross: Cross, columns: list[int]) -> Cross:
    """Return `cross` with the difference of each pair of the first datetime `columns`, and of each
    further column and its predecessor."""
    pairs = [*combinations(columns[:MAX_PAIRED_COLUMNS], 2)]
    pairs += zip(columns[MAX_PAIRED_COLUMNS - 1 :], columns[MAX_PAIRED_COLUMNS:], strict=False)
    is_difference = (cross.definitions[:, 2] == SUM) & (cross.factors == -1)
    existing = {frozenset(pair) for pair in cross.definitions[is_difference, :2].tolist()}
    added = [(b, a, SUM) for a, b in pairs if {a, b} not in existing]
    return Cross(
        np.vstack([cross.definitions, np.array(added, np.int64).reshape(-1, 3)]),
        np.append(cross.factors, [-1.0] * len(added)),
    )

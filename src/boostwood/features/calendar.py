"""Calendar features of datetime columns, in the local time of each column's zone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood.data.time_zones import SECONDS_PER_DAY, build_offset_table
from boostwood.data.types import Array

HOUR, WEEKDAY, DAY_OF_MONTH, MONTH, DAY_OF_YEAR, PERIOD, YEAR = range(7)
PART_NAMES = "hour", "weekday", "day of month", "month", "day of year", "period", "year"
SECONDS_PER_HOUR = 3600.0
# Of the years 1 to 9999, in seconds since the Unix epoch. Other values are clipped.
MIN_SECONDS, MAX_SECONDS = -62_135_596_800.0, 253_402_300_799.0
_EPOCH_DAYS = 719_468  # from 1 March of the year 0


class Integer(Protocol):
    """The operations that `compute_part` needs. ONNX export implements them as graph nodes."""

    def __add__(self, other: Self | int, /) -> Self: ...
    def __sub__(self, other: Self | int, /) -> Self: ...
    def __mul__(self, other: int, /) -> Self: ...
    def __floordiv__(self, other: int, /) -> Self: ...
    def __mod__(self, other: int, /) -> Self: ...


@dataclass(frozen=True)
class Calendar:
    """Feature `i` is a part of the local time, in the zone `time_zones[i]`, of a datetime column.

    `definitions[i]` holds the column index, the part, and for PERIOD the start of period 0 in local
    seconds and the length of a period. Monday is weekday 1, and the hour includes its fraction.
    """

    definitions: Array = field(default_factory=lambda: np.zeros((0, 4), np.int64))
    time_zones: list[str] = field(default_factory=list)

    @property
    def columns(self) -> Array:
        return self.definitions[:, 0]

    def __len__(self) -> int:
        return len(self.definitions)

    def select_features(self, mask: Array) -> "Calendar":
        return Calendar(self.definitions[mask], [self.time_zones[i] for i in np.flatnonzero(mask)])

    def get_source_columns(self) -> list[Array]:
        return list(self.definitions[:, :1])

    def get_feature_names(self, column_names: Sequence[str]) -> list[str]:
        return [f"{PART_NAMES[part]} of {column_names[j]}" for j, part in self.definitions[:, :2]]

    @cached_property
    def packed_definitions(self) -> tuple[Array, Array]:
        """`definitions`, each followed by a range of rows of the second array. A row of that holds
        a time in UTC, and the offset that applies from then on."""
        ranges, blocks, n_rows = {}, [np.zeros((0, 2))], 0
        for name in dict.fromkeys(self.time_zones):
            transitions, offsets, _ = build_offset_table(name)
            blocks.append(np.column_stack([np.append(-np.inf, transitions), offsets]))
            ranges[name], n_rows = (n_rows, n_rows + len(offsets)), n_rows + len(offsets)
        rows = np.array([ranges[name] for name in self.time_zones], np.int64).reshape(-1, 2)
        return np.hstack([self.definitions, rows]), np.vstack(blocks)

    def fill_features(self, table: Array, indices: Array, out: Array) -> None:
        definitions, offsets = self.packed_definitions
        _fill_calendar(definitions, offsets, table, indices, out)


def compute_part[T: Integer](seconds: T, part: int, start: int, length: int) -> T:
    """Return a part of the local time `seconds` since the Unix epoch. HOUR is given in seconds.

    The date follows Hinnant's `civil_from_days`. The day of the year ignores leap days, so that a
    date has the same value in every year.
    """
    if part == PERIOD:  # Negative periods may round either way, because no threshold is below 0.
        return (seconds - start) // length
    shifted = seconds + _EPOCH_DAYS * SECONDS_PER_DAY  # not negative
    if part == HOUR:
        return shifted % SECONDS_PER_DAY
    days = shifted // SECONDS_PER_DAY
    if part == WEEKDAY:
        return (days + 2) % 7 + 1
    day_of_era = days % 146_097
    year = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
    day_from_march = day_of_era - (year * 365 + year // 4 - year // 100)
    if part == YEAR:
        return days // 146_097 * 400 + year + day_from_march // 306
    if part == DAY_OF_YEAR:
        return (day_from_march + 59) % 365 + 1
    month_from_march = (day_from_march * 5 + 2) // 153
    if part == MONTH:
        return (month_from_march + 2) % 12 + 1
    return day_from_march - (month_from_march * 153 + 2) // 5 + 1


_compute_scalar_part = inline(compute_part)


@inline
def compute_calendar_feature(
    definitions: np.ndarray, offsets: np.ndarray, k: int, x: float
) -> float:
    """Return feature `k` of the UTC seconds `x`. The arrays are `packed_definitions`."""
    if x != x:
        return x
    low, high = definitions[k, 4], definitions[k, 5]
    while high - low > 1:
        middle = (low + high) >> 1
        if offsets[middle, 0] <= x:
            low = middle
        else:
            high = middle
    seconds = math.floor(min(max(x + offsets[low, 1], MIN_SECONDS), MAX_SECONDS))
    part = definitions[k, 1]
    value: float = _compute_scalar_part(seconds, part, definitions[k, 2], definitions[k, 3])
    return value / (SECONDS_PER_HOUR if part == HOUR else 1.0)


@kernel
def _fill_calendar(
    definitions: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    indices: np.ndarray,
    out: np.ndarray,
) -> None:
    for k in range(len(out)):
        index = indices[k]
        for i in range(out.shape[1]):
            out[k, i] = compute_calendar_feature(definitions, offsets, k, table[index, i])

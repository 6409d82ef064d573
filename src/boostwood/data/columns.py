"""`Column`: the type of an input column, inferred at fit, and the encoding of its cells."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, cast

import numpy as np

from boostwood.data.arrow_strings import StringIndex
from boostwood.data.category_matching import CategoryMatcher
from boostwood.data.date_text import FieldOrder, parse_ordered_date
from boostwood.data.diagnostics import UnknownValues
from boostwood.data.numeric_text import parse_floats
from boostwood.data.scalars import (
    Category,
    TimeValue,
    convert_scalar,
    convert_to_category,
    convert_to_seconds,
    get_time_kind,
    is_missing_marker,
    parse_date,
    parse_number,
)
from boostwood.data.series import (
    MAX_EXACT_INTEGER,
    FactorizedColumn,
    RawColumn,
    Series,
    factorize_column,
    get_arrow_strings,
)
from boostwood.data.time_zones import convert_to_utc, get_array_zone, get_cell_zone
from boostwood.data.types import Array
from boostwood.limits import HIGH_CARDINALITY, MAX_CATEGORIES

Kind = Literal["number", "category", "datetime", "duration"]
type CellEncoder = Callable[[object], float]

NO_GROUP = HIGH_CARDINALITY  # trees treat this code as a missing value
_CONTENTS = {"number": "numbers", "category": "text", "datetime": "dates", "duration": "durations"}


@dataclass(frozen=True)
class Column:
    """The type of one input column, and the parameters of its encoding as floats.

    Attributes
    ----------
    kind : {"number", "category", "datetime", "duration"}
        Datetimes are encoded as seconds since the Unix epoch, and durations as seconds.
    levels : tuple
        The categories of a categorical column. Without `groups`, a category's code is its index.
    origin : int
        An offset subtracted from numbers, so that integers beyond 2**53 stay distinct as floats.
    float32 : bool
        Whether the column had dtype float32 at fit.
    is_all_missing : bool
        Whether all values were missing at fit. The column then accepts values of any type.
    from_text : bool
        Whether the numbers were parsed from strings at fit. A non-numeric string is then an
        unknown value, not an error.
    ordinal : bool
        Whether `levels` is in the declared order, and trees split the codes by thresholds.
    groups : tuple of int
        The group of each category, or empty if the categories are not grouped. Trees split on
        groups, and treat group 255 as a missing value. A category's code is then
        ``group + index / 32768``, which is exact in float32; trees read only its integer part.
    unknown_rate : float or None
        The expected fraction of new rows with an unknown value. A much higher fraction causes an
        `InputWarning`. None disables the warning.
    time_zone : str or None
        The zone of a datetime column at fit, as an IANA key or an offset such as "+05:30". Naive
        datetimes are read as its local time. None stands for UTC.
    date_order : {"ymd", "dmy", "mdy"} or None
        The order of the fields, if a datetime column held text such as "31/01/2024" at fit.
    """

    kind: Kind = "number"
    levels: tuple[Category, ...] = ()
    origin: int = 0
    float32: bool = False
    is_all_missing: bool = False
    from_text: bool = False
    ordinal: bool = False
    groups: tuple[int, ...] = ()
    unknown_rate: float | None = field(default=None, compare=False)
    time_zone: str | None = None
    date_order: FieldOrder | None = None

    @property
    def is_passthrough(self) -> bool:
        """Whether a float in this column is encoded as itself."""
        return self.kind == "number" and not self.origin

    @property
    def n_codes(self) -> int:
        """The number of codes that categorical splits distinguish, or 0 for threshold splits."""
        if self.ordinal:
            return 0
        return min(max(self.groups) + 1, NO_GROUP) if self.groups else len(self.levels)

    @cached_property
    def category_codes(self) -> Array:
        """The code of each category in `levels`."""
        indices = np.arange(len(self.levels), dtype=np.float64)
        return np.array(self.groups) + indices / MAX_CATEGORIES if self.groups else indices

    @cached_property
    def matcher(self) -> CategoryMatcher:
        """The index for values that are not exactly equal to a category."""
        return CategoryMatcher(self.levels, self.float32)

    def find_indices(self, codes: Array) -> Array:
        """Return each code's index in `levels`, or -1 for NaN."""
        indices = (codes - np.floor(codes)) * MAX_CATEGORIES if self.groups else codes
        return np.where(np.isnan(indices), -1, indices).astype(np.intp)

    def encode_values(
        self, raw: RawColumn, report: Callable[[UnknownValues], None] | None = None
    ) -> Array:
        """Encode a column. If it has unknown values and `unknown_rate` is set, call `report`."""
        if isinstance(raw, np.ndarray):
            if raw.dtype.kind in "mM":
                if self.kind == get_time_kind(raw.dtype):
                    seconds = convert_to_seconds(raw)
                    if self.time_zone and get_array_zone(raw) is None:
                        return convert_to_utc(seconds, self.time_zone)
                    return seconds
            elif self.kind == "number":
                return _subtract_origin(raw, self.origin) if self.origin else convert_to_floats(raw)
        factorized = factorize_column(raw)
        lookup = self.build_lookup_table(factorized.values, self.get_cell_encoder())
        encoded: Array = lookup[factorized.codes]
        is_checked = self.unknown_rate is not None
        if report and is_checked and (unknown := _count_unknown(factorized, lookup, encoded)):
            report(unknown)
        return encoded

    def encode_known_strings(self, series: Series) -> Array | None:
        """Encode Arrow strings that all equal a category, faster than `encode_values` does.

        Return None for any other column.
        """
        strings = get_arrow_strings(series) if self.kind == "category" else None
        return None if strings is None else self._string_index.look_up_strings(strings)

    def build_lookup_table(self, cells: Sequence[object], encode_cell: CellEncoder) -> Array:
        """Return `encode_cell` of each cell, followed by NaN for the code -1."""
        dtype = np.float32 if self.kind == "category" else np.float64
        # The branches are fast paths for many distinct strings.
        if len(cells) > HIGH_CARDINALITY and self.is_passthrough and not self.is_all_missing:
            if (floats := parse_floats(cells, allow_codes=True)) is not None:
                return np.append(floats, math.nan)
        elif len(cells) > max(HIGH_CARDINALITY, 2 * len(self.levels)) and self.kind == "category":
            lookup = np.full(len(cells) + 1, math.nan, dtype)
            indices = self.matcher.screen_cells(cells)
            lookup[indices] = [encode_cell(cells[index]) for index in indices]
            return lookup
        elif self.kind == "category" and set(map(type, cells)) == {str}:
            codes = [*map(self._codes.get, cast(Sequence[str], cells))]
            if None in codes:
                pairs = zip(cells, codes, strict=True)
                codes = [encode_cell(cell) if code is None else code for cell, code in pairs]
            return np.array([*codes, math.nan], dtype)
        return np.array([*map(encode_cell, cells), math.nan], dtype)

    def get_cell_encoder(self) -> CellEncoder:
        """Return the function that encodes one cell. It raises ValueError on a type mismatch."""
        if self.kind == "category":
            return self._encode_category
        if self.is_all_missing:
            return _encode_any_type
        return self._encode_number if self.kind == "number" else self._encode_time

    def match_category(self, cell: object) -> float:
        """Return the code of the only category that `cell` matches, or NaN, whatever its type."""
        value = cell if type(cell) is str else convert_to_category(cell)
        if (code := self._codes.get(value)) is not None:
            return code
        candidates = [] if value is None else self._find_candidates(cell, value)
        return self._codes[candidates[0]] if len(candidates) == 1 else math.nan

    def _encode_number(self, cell: object) -> float:
        if (type(cell) is float or type(cell) is int) and not self.origin:
            return float(cell)
        value = convert_scalar(cell)
        if isinstance(value, str):
            text, value = value, parse_number(value)
            if value is None and (self.from_text or is_missing_marker(text)):
                return math.nan
        elif value is None:
            return math.nan
        if not isinstance(value, int | float):
            raise _create_mismatch_error(self.kind, cell)
        return float(value - self.origin)

    def _encode_time(self, cell: object) -> float:
        value = convert_scalar(cell)
        if value is None or (isinstance(value, str) and is_missing_marker(value)):
            return math.nan
        if isinstance(value, str):
            date = self.date_order and parse_ordered_date(value, self.date_order)
            value = convert_scalar(date) if date else parse_date(value)
        if not isinstance(value, TimeValue) or value.kind != self.kind:
            raise _create_mismatch_error(self.kind, cell)
        if self.time_zone and get_cell_zone(cell) is None:
            return float(convert_to_utc(value.seconds, self.time_zone))
        return value.seconds

    def _encode_category(self, cell: object) -> float:
        value = cell if type(cell) is str else convert_to_category(cell)
        if (code := self._codes.get(value)) is not None:
            return code
        if value is None or not self.levels:
            return math.nan
        candidates = self._find_candidates(cell, value)
        if len(candidates) == 1:
            return self._codes[candidates[0]]
        if isinstance(value, str):
            is_mismatch = str not in self._category_types and parse_number(value) is None
            if is_mismatch and not is_missing_marker(value):
                raise _create_mismatch_error("number", value)
        elif candidates and self._category_types == {str}:
            raise ValueError(f"{value!r} matches each of {candidates}. Pass the column as strings.")
        elif not self.matcher.has_numbers:
            raise _create_mismatch_error("category", value)
        return math.nan

    def _find_candidates(self, cell: object, value: Category) -> list[Category]:
        # Only `cell` shows whether an integral `value` was a float, and so may have been rounded.
        is_float = isinstance(cell, float | np.floating)
        return self.matcher.find_candidates(float(value) if is_float else value)

    @cached_property
    def _codes(self) -> dict[Category | None, float]:
        return dict(zip(self.levels, self.category_codes.tolist(), strict=True))

    @cached_property
    def _string_index(self) -> StringIndex:
        return StringIndex({text: code for text, code in self._codes.items() if type(text) is str})

    @cached_property
    def _category_types(self) -> set[type]:
        return set(map(type, self.levels))


# Shared instances, so that a wide numeric table costs one pointer per column.
NUMBER = Column()
NUMBER32 = Column(float32=True)


def _encode_any_type(cell: object) -> float:
    value = convert_scalar(cell)
    return float(value) if isinstance(value, int | float) else math.nan


def _create_mismatch_error(kind: Kind, cell: object) -> ValueError:
    return ValueError(f"Expected {_CONTENTS[kind]}, as at fit, but got {cell!r}.")


def _count_unknown(
    factorized: FactorizedColumn, lookup: Array, encoded: Array
) -> UnknownValues | None:
    """Summarize the values that `lookup` encodes as NaN although they are not missing."""
    unknown = list[int]()
    for index in np.flatnonzero(np.isnan(lookup[:-1])).tolist():
        value = convert_scalar(factorized.values[index])
        if not (value is None or (isinstance(value, str) and is_missing_marker(value))):
            unknown.append(index)
    if not unknown:
        return None
    nan_codes = factorized.codes[np.isnan(encoded)]
    counts = FactorizedColumn(factorized.values, nan_codes).count_values()[unknown]
    example = convert_to_category(factorized.values[unknown[counts.argmax()]])
    n_unknown = int(counts.sum())
    return UnknownValues(n_unknown, len(encoded) - len(nan_codes) + n_unknown, example)


def convert_to_floats(array: Array) -> Array:
    """Return aligned, native-endian floats: float32 if that is exact. Copy only if necessary."""
    if array.dtype.kind == "f":
        fits_float32 = array.itemsize <= 4
    else:
        fits_float32 = array.itemsize <= 2 or _is_within(array, 2**24)
    floats = array.astype(np.float32 if fits_float32 else np.float64, copy=False)
    return floats if floats.flags.aligned else floats.copy()


def needs_origin(array: Array) -> bool:
    """Return whether `array` has integers that a float64 cannot represent exactly."""
    is_int64 = array.dtype.kind in "iu" and array.itemsize == 8
    return is_int64 and not _is_within(array, MAX_EXACT_INTEGER)


def _is_within(integers: Array, bound: int) -> bool:
    if 0 <= int(np.bitwise_or.reduce(integers, None)) <= bound:  # one pass, if none is negative
        return True
    return -bound <= int(integers.min(initial=0)) and int(integers.max(initial=0)) <= bound


def _subtract_origin(array: Array, origin: int) -> Array:
    if array.dtype.kind not in "iu" or array.itemsize < 8:
        return array.astype(np.float64) - float(origin)
    # An integer difference can overflow, so subtract the 32-bit halves, which are exact as floats.
    high = (array >> 32).astype(np.float64) - float(origin >> 32)
    low = (array & 0xFFFFFFFF).astype(np.float64) - float(origin & 0xFFFFFFFF)
    return np.asarray(high * 2.0**32 + low)

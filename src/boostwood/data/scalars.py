"""Converting a cell of any library to a built-in scalar, and parsing dates and numbers."""

import datetime as dt
import numbers
import re
from decimal import Decimal
from typing import Literal, NamedTuple

import numpy as np

from boostwood.data.types import Array

EPOCH = dt.datetime(1970, 1, 1)
_EPOCH_UTC = EPOCH.replace(tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
# The dashes are required, because ISO 8601 would otherwise accept eight-digit codes as dates.
_ISO_PREFIX = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:)")
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)")
_BOOLEANS = {"true": True, "false": False}
# Lower-case strings that denote a missing value in a column of any kind.
MISSING_MARKERS = (
    *("na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "?"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
# The same for numeric and date columns. In a text column, the additional ones can be categories.
NUMERIC_MISSING_MARKERS = (
    *MISSING_MARKERS,
    *("none", "nil", "missing", "unknown", "-", "--", "\u2013", "\u2014", ".", "..", "..."),
)
_MARKER_SET = frozenset(("", *NUMERIC_MISSING_MARKERS))


class TimeValue(NamedTuple):
    """A datetime as seconds since the Unix epoch, or a duration as seconds."""

    kind: Literal["datetime", "duration"]
    seconds: float

    def __str__(self) -> str:
        if self.kind == "duration":
            return f"{self.seconds} s"
        return (EPOCH + dt.timedelta(seconds=self.seconds)).isoformat().removesuffix("T00:00:00")


class CategoryText(str):
    """A category that an ensemble passes to a base estimator. It is never parsed as a number."""

    __slots__ = ()


type Category = bool | int | float | str
type Scalar = Category | TimeValue | None


def convert_scalar(value: object) -> Scalar:
    """Convert a cell to a built-in type that compares by value. Every missing value is None."""
    if type(value) is str or type(value) is int or type(value) is bool or value is None:
        return value
    if isinstance(value, float | np.floating):
        return float(value) if value == value else None
    if isinstance(value, np.datetime64 | np.timedelta64):
        seconds = float(convert_to_seconds(value))
        return None if np.isnat(value) else TimeValue(get_time_kind(value.dtype), seconds)
    if isinstance(value, np.generic):
        return convert_scalar(value.item())
    if isinstance(value, str):
        return str.__str__(value)
    # The pandas types are matched by name, because pandas is optional.
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__name__ == "Period":
        value = getattr(value, "start_time", value)
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        return _convert_time(value)
    if isinstance(value, Decimal):
        if value.is_nan():
            return None
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, complex):
        raise ValueError("Complex data not supported.")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    # Intervals, UUIDs and enum members are hashable and define `__str__`; containers are not.
    if type(value).__hash__ is not None and type(value).__str__ is not object.__str__:
        return str(value)
    raise create_cell_type_error(value)


def convert_to_category(cell: object) -> Category | None:
    """Return the category that `cell` denotes, or None for a missing value."""
    value = convert_scalar(cell)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return str(value) if isinstance(value, TimeValue) else value


def create_cell_type_error(cell: object) -> TypeError:
    """Return the error for an unsupported cell type. scikit-learn's checks match its wording."""
    return TypeError(
        f"Each argument must be a string, a date or a number, not {type(cell).__name__!r}."
    )


def _convert_time(value: dt.date | dt.time | dt.timedelta) -> TimeValue:
    """Convert one value. The result is bit-identical to that of `convert_to_seconds`."""
    if isinstance(value, dt.timedelta):
        nanoseconds = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
        return TimeValue("duration", value.days * 86400 + value.seconds + nanoseconds / 1e9)
    if isinstance(value, dt.time):
        return _convert_time(dt.datetime.combine(EPOCH, value, tzinfo=None) - EPOCH)
    if not isinstance(value, dt.datetime):
        value = dt.datetime(value.year, value.month, value.day)
    elapsed = dt.datetime.__sub__(value, EPOCH if value.tzinfo is None else _EPOCH_UTC)
    return TimeValue("datetime", float(elapsed // _MICROSECOND) / 1e6)


def get_time_kind(dtype: np.dtype) -> Literal["datetime", "duration"]:
    return "datetime" if dtype.kind == "M" else "duration"


def convert_to_seconds(times: Array | np.datetime64 | np.timedelta64) -> Array:
    """Convert datetimes or durations to float64 seconds, with the same result for any unit."""
    values, second = np.asarray(times), np.timedelta64(1, "s")
    if values.dtype.kind == "M":
        seconds = values.astype("M8[us]").astype(np.int64) / 1e6
    else:
        with np.errstate(invalid="ignore"):
            seconds = values // second + values % second / second
    return np.where(np.isnat(values), np.nan, seconds)


def parse_date(text: str) -> TimeValue | None:
    """Parse an ISO 8601 date or datetime. Return None for any other text."""
    value = parse_datetime(text)
    return None if value is None else _convert_time(value)


def parse_datetime(text: str) -> dt.datetime | None:
    text = text.strip()
    try:
        return dt.datetime.fromisoformat(text) if _ISO_PREFIX.match(text) else None
    except ValueError:
        return None


def parse_number(text: str) -> int | float | None:
    """Parse an integer, a float or a boolean. Return None for any other text."""
    text = text.strip().lower()
    if not _NUMBER.fullmatch(text):
        return _BOOLEANS.get(text)
    return int(text) if len(text) < 100 and text.lstrip("+-").isdecimal() else float(text)


def is_missing_marker(text: str) -> bool:
    """Return whether `text` denotes a missing value in a numeric column."""
    return text.strip().lower() in _MARKER_SET

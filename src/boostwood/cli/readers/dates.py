"""Parsing of dates, such as 2024-01-31, 31/01/2024, 31JAN24 and 45322, with an optional time."""

import datetime as dt
import os

import polars as pl

from boostwood.cli.readers.column_format import ColumnFormat, Parses
from boostwood.cli.readers.options import DateOrder
from boostwood.data.date_text import MONTH_NUMBERS

# Without this, Polars rejects a time zone such as +05:30. With it, the name reaches the estimator.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

_TIMESTAMP = pl.Datetime("us")
POSIX_LAST_YEAR = 2068
SERIAL_PATTERN = r"^[1-6]\d{4}([.,]\d+)?$"  # Excel's day numbers from 1927 to 2091.
SERIAL_UNIX_EPOCH = 25_569
COMPACT_PATTERN = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"  # as in 20240131
_ISO_FORMATS = (
    "%Y-%m-%d",
    *(
        f"%Y-%m-%d{separator}%H:%M{suffix}"
        for suffix in (":%S%.f", "", ":%S%.f%#z")
        for separator in " T"
    ),
)
_ZONE_SAMPLE_SIZE = 1000
_MONTH_NUMBERS = {name: str(number) for name, number in MONTH_NUMBERS.items()}
_FIELDS_PATTERN = (
    r"^(?<year>\d{4})-(?<month>\w+)-(?<day>\d\d?)"
    r"(?:(?:t|:|,? +)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? ?(?<ampm>[ap]m)?"
    r" ?(?<utc>z|utc|gmt)?(?:(?<sign>[-+])(?<zone_hour>[01]\d):?(?<zone_minute>[0-5]\d)?)?)?$"
)
# Rewrite rules from a lowercase date to year-month-day. The suffix "y" marks a two-digit year.
_UNAMBIGUOUS_RULES = (
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"^(\d{4}) ?[-/.年년] ?(\d\d?) ?[-/.月월] ?(\d\d?)[日일]?", "${1}-${2}-${3}"),
    (COMPACT_PATTERN, "${1}-${2}-${3}"),
    (r"^(\d{4})[-/](\d\d)$", "${1}-${2}-01"),
    (r"^(\d\d?)\. ?(\d\d?)\. ?(\d{4})\b", "${3}-${2}-${1}"),
    (r"^(\d\d)\.(\d\d)\.(\d\d)\b", "${3}y-${2}-${1}"),
    (r"^(\d\d?)(?:st|nd|rd|th|\.)?[- /]?([a-z]{3,9})\.?,?[- /]?(\d{4})\b", "${3}-${2}-${1}"),
    (r"^(\d\d?)[- /]?([a-z]{3,9})[- /]?(\d\d)\b", "${3}y-${2}-${1}"),
    (r"^([a-z]{3,9})[- ]?(\d{4})$", "${2}-${1}-01"),
    (r"^([a-z]{3,9})\.? (\d\d?)(?:st|nd|rd|th)?,? (\d{4})\b", "${3}-${1}-${2}"),
)
_MONTH_AND_DAY = {DateOrder.day_first: "${2}-${1}", DateOrder.month_first: "${1}-${2}"}


def parse_iso_dates(strings: pl.Series) -> pl.Series | None:
    """Parse `strings` as timestamps, or return None unless all have one ISO format. A fast path."""
    if not strings.head(100).str.contains(r"^\d{4}-").all():
        return None
    for date_format in _ISO_FORMATS:
        for values in (strings.head(100), strings):  # A prefix rejects most formats cheaply.
            timestamps = values.str.to_datetime(date_format, time_unit="us", strict=False)
            if timestamps.null_count() != values.null_count():
                break
        else:
            if not strings.str.contains(r"^\d{4}").all():
                return None
            if not get_time_zone(timestamps):
                return timestamps
            sample = strings.drop_nulls().gather_every(strings.count() // _ZONE_SAMPLE_SIZE + 1)
            zone = get_time_zone(_parse_timestamps(sample.str.to_lowercase()))
            return timestamps.dt.convert_time_zone(zone or "UTC")
    return None


def get_time_zone(values: pl.Series) -> str | None:
    """Return the time zone of `values`, or None unless they are aware timestamps."""
    return values.dtype.time_zone if isinstance(values.dtype, pl.Datetime) else None


def infer_date_format(values: pl.Series) -> ColumnFormat:
    """Return the format of `values`, with a `last_year` if they have two-digit years.

    The years are taken to be one range around the current year or before it. The century ends in
    the middle of the longest run of years that do not occur.
    """
    text = _move_year_first(_apply_rules(values), DateOrder.day_first)
    years = text.str.extract(r"^(\d\d)y-").cast(pl.Int64, strict=False).drop_nulls().unique()
    if years.is_empty():
        return {"kind": "date"}
    current_year = dt.date.today().year
    # In this order, ties go to the range that ends closest to the current year.
    ends = sorted(current_year - (current_year - year) % 100 for year in years)
    starts = [*ends[1:], ends[0] + 100]
    gap, end = max((start - end, end) for start, end in zip(starts, ends, strict=True))
    if end + gap <= current_year + 5 and end + 100 <= current_year + 40:
        end += 100
    return {"kind": "date", "last_year": end + gap // 2}


def parse_dates(values: pl.Series, column_format: ColumnFormat) -> Parses:
    """Parse `values` as timestamps in each date order. An invalid date becomes null."""
    text, last_year = _apply_rules(values), column_format.get("last_year", POSIX_LAST_YEAR)
    if (is_serial := text.str.contains(SERIAL_PATTERN)).any():
        days = text.str.replace(",", ".").cast(pl.Float64, strict=False) - SERIAL_UNIX_EPOCH
        microseconds = ((days * 86_400).round() * 1e6).cast(pl.Int64, strict=False)
        serials = pl.when(is_serial).then(microseconds).cast(_TIMESTAMP).dt.to_string("%F %T")
        text = pl.select(serials.fill_null(text)).to_series()
    return {
        order: _parse_timestamps(_expand_years(_move_year_first(text, order), last_year))
        for order in DateOrder
    }


def _apply_rules(values: pl.Series) -> pl.Series:
    text = values.str.normalize("NFKC").str.to_lowercase()
    for pattern, replacement in _UNAMBIGUOUS_RULES:
        text = text.str.replace(pattern, replacement)
    return text


def _move_year_first(text: pl.Series, order: DateOrder) -> pl.Series:
    text = text.str.replace(r"^(\d\d?)[-/](\d\d?)[-/](\d{4})\b", "${3}-" + _MONTH_AND_DAY[order])
    return text.str.replace(r"^(\d\d?)[-/](\d\d?)[-/](\d\d)\b", "${3}y-" + _MONTH_AND_DAY[order])


def _expand_years(text: pl.Series, last_year: int) -> pl.Series:
    years = range(last_year - 99, last_year + 1)
    return text.str.replace_many({f"{year % 100:02}y-": f"{year}-" for year in years})


def _parse_timestamps(text: pl.Series) -> pl.Series:
    """Parse year-month-day strings. If any has a UTC offset, the most frequent one is the zone."""
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(field).cast(pl.Float64, strict=False).fill_null(0)
        for field in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    fields = text.str.extract_groups(_FIELDS_PATTERN).struct.unnest()
    offset = (zone_hour * 60 + zone_minute) * pl.when(sign="-").then(-1).otherwise(1)
    is_aware = pl.coalesce("sign", "utc").is_not_null()
    offsets = fields.select(pl.when(is_aware).then(offset)).to_series()
    modes = offsets.drop_nulls().mode().sort()
    zone_offset = int(modes[0]) if len(modes) else 0
    is_valid, ampm = (hour <= 24) & (minute < 60) & (second < 61), pl.col("ampm")
    hour = pl.when(ampm.is_null()).then(hour).otherwise(hour % 12 + 12 * (ampm == "pm"))
    minutes = hour * 60 + minute - offsets.fill_null(zone_offset)
    time = pl.duration(microseconds=((minutes * 60 + second) * 1e6).round().cast(pl.Int64))
    date = pl.concat_str("year", pl.col("month").replace(_MONTH_NUMBERS), "day", separator="-")
    timestamp = date.str.to_date("%Y-%m-%d", strict=False).cast(_TIMESTAMP) + time
    timestamps = fields.select(pl.when(is_valid).then(timestamp)).to_series()
    if modes.is_empty():
        return timestamps
    zone = str(dt.timezone(dt.timedelta(minutes=zone_offset))).removeprefix("UTC") or "UTC"
    return timestamps.dt.convert_time_zone(zone)

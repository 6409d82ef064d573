"""Detection of dates in a column of numbers: Excel's serial numbers, and digits like 20240131."""

import datetime as dt
import re

import polars as pl

from boostwood.cli.readers.dates import COMPACT_PATTERN, SERIAL_PATTERN, SERIAL_UNIX_EPOCH
from boostwood.cli.readers.header import split_words
from boostwood.cli.readers.unparsed_column import UnparsedColumn
from boostwood.cli.terminal import quote_value

# Patterns for the lowercase words of a column name, joined by spaces.
_DATE_NAME = re.compile(r"\b(date|datetime|timestamp|dob|birthday|birthdate|fecha)\b|datum\b|日期")
_EVENT_NAME = re.compile(r"\b(day|dt|tag|jour|dia|día|created|updated|signup|expiry)$|ed (at|on)$")
_PATTERN = re.compile(f"{SERIAL_PATTERN}|{COMPACT_PATTERN}")
_PREFIX_SIZE = 5
_MIN_DISTINCT_VALUES = 20
# Counts of days since 1960, as SAS stores dates, are below this Excel serial number of 1980.
_MIN_LAST_SERIAL = 29_221
_FIRST_RECENT_SERIAL = 36_526  # 2000-01-01
_MAX_FUTURE_DAYS = 5 * 365


def detect_numeric_dates(column: UnparsedColumn) -> bool:
    """Return whether a column of numbers has dates. Print a note if that is only plausible.

    A serial number can equally be a price or a postal code, so it needs a name as evidence.
    """
    # A prefix rejects most columns cheaply.
    prefix = (str(x).removesuffix(".0") for x in column.cells.head(_PREFIX_SIZE).to_list())
    if any(text[:1].isdigit() and not _PATTERN.match(text) for text in prefix):
        return False
    values, name = column.unique_values.drop_nulls(), " ".join(split_words(column.name))
    if values.is_empty():
        return False
    has_date_name = _DATE_NAME.search(name) is not None
    has_event_name, is_diverse = _EVENT_NAME.search(name), len(values) >= _MIN_DISTINCT_VALUES
    if values.str.contains(COMPACT_PATTERN).all():
        is_valid = not values.str.to_date("%Y%m%d", strict=False).has_nulls()
        return is_valid and bool(has_date_name or has_event_name or is_diverse)
    if not values.str.contains(SERIAL_PATTERN).all():
        return False
    serials = values.str.replace(",", ".").cast(pl.Float64)
    if has_date_name:
        return (serials >= _MIN_LAST_SERIAL).any()
    today = (dt.date.today() - dt.date(1970, 1, 1)).days + SERIAL_UNIX_EPOCH
    if not serials.is_between(_FIRST_RECENT_SERIAL, today + _MAX_FUTURE_DAYS).all():
        return False
    if is_diverse and not has_event_name:
        column.print_note(
            f"is read as numbers, although all of them, such as {values[0]}, could be Excel serial "
            f"dates. If they are, pass --date {quote_value(column.name)}."
        )
    return has_event_name is not None

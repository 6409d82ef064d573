"""Detecting and parsing text columns of dates that are not in ISO 8601, such as 31/01/2024."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from boostwood.data.scalars import convert_scalar, is_missing_marker, parse_datetime

FieldOrder = Literal["ymd", "dmy", "mdy"]
DATE_ORDERS: tuple[FieldOrder, ...] = get_args(FieldOrder)

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH_NUMBERS = {name[:n]: month for month, name in enumerate(_MONTH_NAMES, 1) for n in (3, 4, 9)}
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/. ])(\d\d?|[a-z]{3,9}),?\2(\d{1,4})"
    r"(?:(?:t|,? )(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? ?([ap]m)?)?"
)
_PREFIX_SIZE, _MIN_VALUES_TO_WARN, _SAMPLE_SIZE = 4, 10, 200


def parse_ordered_date(text: str, order: FieldOrder) -> dt.datetime | None:
    """Parse a date with a four-digit year and an optional time, or return None."""
    if not (match := _DATE.fullmatch(text.strip().lower())):
        return None
    first, separator, second, third, hour, minute, seconds, fraction, period = match.groups("")
    year, month, day = ((first, second, third)[order.index(field)] for field in "ymd")
    if len(year) != 4 or (order, separator) == ("mdy", "."):  # No locale writes 01.31.2024.
        return None
    hours = int(hour or 0) % 12 + 12 * (period == "pm") if period else int(hour or 0)
    try:
        date = int(year), MONTH_NUMBERS.get(month) or int(month), int(day)
        microseconds = int(fraction[1:7].ljust(6, "0"))
        return dt.datetime(*date, hours, int(minute or 0), int(seconds or 0), microseconds)
    except ValueError:
        return None


def infer_date_order(cells: Sequence[object]) -> FieldOrder | None:
    """Return the order in which all `cells` are dates or missing values, if there is only one."""
    orders = DATE_ORDERS
    for value in iterate_present_values(cells):
        if type(value) is not str:
            return None
        orders = tuple(order for order in orders if parse_ordered_date(value, order))
        if len(orders) < 2:  # Encoding validates the other cells.
            return orders[0] if orders else None
    return None


def find_unparsed_date(cells: Sequence[object]) -> str | None:
    """Return a cell that is invalid or ambiguous, if at least 90% of the cells look like dates."""
    if not any(isinstance(x, str) and _looks_like_date(x) for x in cells[:_PREFIX_SIZE]):
        return None
    sample = cells[:: len(cells) // _SAMPLE_SIZE + 1]
    texts = [x for x in iterate_present_values(sample) if type(x) is str]
    if len(texts) < _MIN_VALUES_TO_WARN or sum(map(_looks_like_date, texts)) < 0.9 * len(texts):
        return None
    others = (x for x in iterate_present_values(cells) if not _looks_like_date(str(x)))
    return str(next(others, texts[0]))


def _looks_like_date(text: str) -> bool:
    if match := _DATE.fullmatch(text.strip().lower()):
        return match[2] == "/" or any(parse_ordered_date(text, order) for order in DATE_ORDERS)
    return parse_datetime(text) is not None


def iterate_present_values(cells: Sequence[object]) -> Iterator[object]:
    """Yield the scalar of each cell that is neither a missing value nor a marker of one."""
    for value in map(convert_scalar, cells):
        if not (value is None or (type(value) is str and is_missing_marker(value))):
            yield value

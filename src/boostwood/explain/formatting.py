"""Decoding and formatting of encoded values: categories, dates and durations."""

import datetime as dt
import math

import numpy as np

from boostwood.data.columns import Column
from boostwood.data.scalars import EPOCH
from boostwood.data.time_zones import load_zone


def decode_value(column: Column, number: float) -> object:
    """Return the original value of an encoded number, or None if it is missing or unknown."""
    if math.isnan(number):
        return None
    if column.kind == "category":
        index = int(column.find_indices(np.asarray(number)))
        return column.levels[index] if index >= 0 else None
    if column.kind == "number":
        has_origin = column.origin and math.isfinite(number)
        return column.origin + math.floor(number) if has_origin else float(number)
    try:
        duration = dt.timedelta(seconds=float(number))
        if column.time_zone:
            return (EPOCH + duration).replace(tzinfo=dt.UTC).astimezone(load_zone(column.time_zone))
        return EPOCH + duration if column.kind == "datetime" else duration
    except OverflowError:  # It is infinite, or outside the years 1 to 9999.
        return float(number)


def format_value(value: object, digits: int = 6) -> str:
    """Format a decoded value. Integers keep all their digits."""
    if value is None:
        return "missing"
    if isinstance(value, dt.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float):
        is_integer = value.is_integer() and abs(value) < 1e15
        return str(int(value)) if is_integer else f"{value:.{digits}g}"
    return str(value)


def format_column(column: Column, numbers: np.ndarray) -> np.ndarray:
    """Return numbers unchanged for a passthrough column, and as text for any other."""
    if column.is_passthrough:
        return numbers
    distinct, indices = np.unique(numbers, return_inverse=True)
    return np.array([format_value(decode_value(column, x)) for x in distinct.tolist()], object)[
        indices
    ]

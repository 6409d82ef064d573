"""Right-censored times as one column of floats, whose sign bit is set if the time is censored."""

from datetime import timedelta
from typing import cast

import numpy as np

from boostwood.data.series import is_series, read_series
from boostwood.data.sources import convert_to_array
from boostwood.data.targets import raise_invalid_rows, read_numbers, split_target_columns
from boostwood.data.types import Array, TargetLike, VectorLike

_EXPECTED = (
    "y must be (event, time): a structured array of two fields, a table of two columns, or a "
    "tuple of two vectors"
)


def encode_survival_target(y: TargetLike, n_rows: int | None = None) -> Array:
    """Validate the events and times of `y`, and return the signed times, of shape (n_rows,)."""
    columns = split_target_columns(convert_tuple_to_table(y), n_rows)
    if len(columns) != 2:
        raise ValueError(f"{_EXPECTED}. It has {len(columns)} column(s).")
    events = read_numbers(columns[0], "the event column of y")
    if len(invalid := events[(events != 0) & (events != 1)]):
        raise ValueError(
            f"{_EXPECTED}. The event must be 1 or True if it was observed and 0 or False if the "
            f"time is censored, but the first column of y contains {invalid[0]:g}."
        )
    times = read_times(columns[1], "the time column of y")
    return np.where(events == 1, np.abs(times), -np.abs(times))


def convert_tuple_to_table(y: TargetLike) -> TargetLike:
    """Return a tuple of two vectors as columns. Other readers would take them for two rows."""
    if isinstance(y, tuple) and len(y) == 2 and not np.isscalar(y[0]):
        if (shapes := [np.shape(cast(Array, column)) for column in y])[0] != shapes[1]:
            raise ValueError(f"{_EXPECTED} of equal length, but they have the shapes {shapes}.")
        return cast(TargetLike, {"event": y[0], "time": y[1]})
    return y


def read_times(times: VectorLike | float, name: str) -> Array:
    """Return nonnegative, finite `times` as a vector of floats. Durations are converted to days."""
    column = times if is_series(times) else np.atleast_1d(convert_to_array(times))
    if isinstance(column, np.ndarray):
        if column.ndim != 1 or not column.size:
            raise ValueError(f"{name} must be a nonempty vector, not of shape {column.shape}.")
        if column.dtype == object and all(isinstance(x, timedelta) for x in column):
            column = column.astype("timedelta64[us]")
    if isinstance(raw := read_series(column), np.ndarray) and raw.dtype.kind in "mM":
        if raw.dtype.kind == "M":
            raise ValueError(f"Expected durations in {name}, not dates. Subtract the start dates.")
        column = raw / np.timedelta64(1, "D")
    numbers = read_numbers(column, name)
    raise_invalid_rows(numbers < 0, f"Negative values in {name}")
    return numbers


def decode_survival_target(signed_times: Array) -> tuple[Array, Array]:
    """Return whether each row's event was observed, and its time."""
    return ~np.signbit(signed_times), np.abs(signed_times)


def sort_by_descending_time(signed_times: Array) -> Array:
    """Return the row indices by descending time. At equal times, censored rows come first.

    So the rows that outlive an event precede it, and tied events are adjacent.
    """
    bits = np.ascontiguousarray(signed_times).view(np.uint64)
    return np.argsort(~(bits << 1 | bits >> 63), kind="stable")

"""Time zones by name, and their UTC offsets as tables for vectorized conversion.

A name is an IANA key or a fixed offset such as "+05:30".
"""

import datetime as dt
import re
from bisect import bisect_left
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from boostwood.data.scalars import parse_datetime
from boostwood.data.types import Array

UTC = "UTC"
SECONDS_PER_DAY = 86_400
# From 1900 to 2100, more often than any zone changes its offset. Outside, the offset is constant.
_PROBE_TIMES = range(-2_208_988_800, 4_102_444_800, 6 * SECONDS_PER_DAY)
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_DATEUTIL_KEY = re.compile(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)")


class OffsetTable(NamedTuple):
    """`offsets[i]` applies from `transitions[i - 1]` up to `transitions[i]`, all in seconds."""

    transitions: Array  # in UTC
    offsets: Array
    # In local time. A repeated or skipped local time has the earlier offset, as with `fold=0`.
    local_transitions: Array


def get_zone_name(zone: dt.tzinfo) -> str:
    """Return the name of a zone of zoneinfo, pytz or dateutil, or else of its fixed offset."""
    if isinstance(zone, dt.timezone) or not is_zone_name(
        name := _DATEUTIL_KEY.sub(r"\1", str(zone))
    ):
        offset = dt.datetime(2000, 1, 1, tzinfo=zone).strftime("%:z")
        return UTC if offset == "+00:00" else offset
    return name


def load_zone(name: str) -> dt.tzinfo:
    """Return the zone `name`. Raise ValueError if it is unknown."""
    try:
        if name.startswith(("+", "-")):
            return dt.datetime.strptime(name, "%z").tzinfo or dt.UTC
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError, ValueError):
        raise ValueError(f"The time zone {name!r} is not in the time zone database.") from None


@lru_cache(256)
def is_zone_name(name: str) -> bool:
    try:
        return bool(load_zone(name))
    except ValueError:
        return False


def get_cell_zone(cell: object) -> dt.tzinfo | None:
    """Return the zone of a datetime or of ISO 8601 text, or None if it is naive."""
    value = parse_datetime(cell) if isinstance(cell, str) else cell
    return value.tzinfo if isinstance(value, dt.datetime) else None


def attach_zone(times: Array, name: str | None) -> Array:
    """Return UTC `times` with their zone in the dtype's metadata, because NumPy has no zones."""
    return times if name is None else times.view(np.dtype(times.dtype, metadata={"zone": name}))


def get_array_zone(times: Array) -> str | None:
    """Return the name from `attach_zone`, or None if `times` are naive."""
    metadata = times.dtype.metadata
    return metadata.get("zone") if metadata else None


@lru_cache(64)
def build_offset_table(name: str) -> OffsetTable:
    """Tabulate a zone by bisection, because zoneinfo does not expose its transitions."""
    zone = load_zone(name)

    def get_offset(seconds: int) -> float:
        offset = (_EPOCH + dt.timedelta(0, seconds)).astimezone(zone).utcoffset()
        return offset.total_seconds() if offset else 0.0

    def find_transition(start: int, stop: int, offset: float) -> int:
        return start + bisect_left(range(start, stop), True, key=lambda x: get_offset(x) != offset)

    times = _PROBE_TIMES if name != UTC and isinstance(zone, ZoneInfo) else [0]
    probes = [(seconds, get_offset(seconds)) for seconds in times]
    changes = [
        (find_transition(start, stop, old), new)
        for (start, old), (stop, new) in pairwise(probes)
        if old != new
    ]
    transitions = np.array([seconds for seconds, _ in changes], np.float64)
    offsets = np.array([probes[0][1], *(offset for _, offset in changes)])
    return OffsetTable(transitions, offsets, transitions + np.maximum(offsets[:-1], offsets[1:]))


def convert_to_utc(local_seconds: Array | float, name: str) -> Array:
    """Convert wall-clock times in the zone `name` to seconds since the Unix epoch."""
    table = build_offset_table(name)
    indices = table.local_transitions.searchsorted(local_seconds, "right")
    return np.asarray(local_seconds - table.offsets[indices])

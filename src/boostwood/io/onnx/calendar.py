"""Calendar features in an ONNX graph, by the integer arithmetic of `features.calendar`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boostwood.data.time_zones import build_offset_table
from boostwood.features.calendar import (
    HOUR,
    MAX_SECONDS,
    MIN_SECONDS,
    SECONDS_PER_HOUR,
    Calendar,
    compute_part,
)
from boostwood.io.onnx.graph import Graph, to_floats, to_integers


@dataclass(frozen=True)
class _Integers:
    """An int64 value of a graph. Each operator adds a node."""

    graph: Graph
    name: str

    def _add_operator(self, operator: str, other: "_Integers | int") -> "_Integers":
        operand = other.name if isinstance(other, _Integers) else to_integers(other)
        return _Integers(self.graph, self.graph.add_node(operator, self.name, operand))

    def __add__(self, other: "_Integers | int") -> "_Integers":
        return self._add_operator("Add", other)

    def __sub__(self, other: "_Integers | int") -> "_Integers":
        return self._add_operator("Sub", other)

    def __mul__(self, other: int) -> "_Integers":
        return self._add_operator("Mul", other)

    def __floordiv__(self, other: int) -> "_Integers":
        return self._add_operator("Div", other)

    def __mod__(self, other: int) -> "_Integers":
        return self._add_operator("Mod", other)


def add_calendar_features(graph: Graph, table: str, calendar: Calendar) -> Iterator[str]:
    local_times: dict[tuple[int, str], tuple[str, _Integers]] = {}
    rows = zip(calendar.definitions.tolist(), calendar.time_zones, strict=True)
    for (j, part, start, length), zone in rows:
        if (j, zone) not in local_times:
            local_times[j, zone] = _add_local_seconds(graph, graph.gather_columns(table, [j]), zone)
        is_missing, seconds = local_times[j, zone]
        values = graph.add_cast(compute_part(seconds, part, start, length).name, np.float64)
        if part == HOUR:
            values = graph.add_node("Div", values, to_floats(SECONDS_PER_HOUR))
        yield graph.add_node("Where", is_missing, to_floats(np.nan), values)


def _add_local_seconds(graph: Graph, times: str, zone: str) -> tuple[str, _Integers]:
    """Return whether each of `times` is missing, and its local time in whole seconds."""
    is_missing = graph.add_node("IsNaN", times)
    times = graph.add_node("Where", is_missing, to_floats(0), times)
    transitions, offsets, _ = build_offset_table(zone)
    n_steps = len(transitions).bit_length()
    starts = np.full(1 << n_steps, np.nan)  # No time is at or after the padding.
    starts[1 : len(offsets)] = transitions
    index = graph.add_constant(to_integers([[0]]))
    for step in reversed(range(n_steps)):  # A binary search, for which ONNX has no operator.
        middle = graph.add_node("Add", index, to_integers(1 << step))
        is_after = graph.add_node("LessOrEqual", graph.add_node("Gather", starts, middle), times)
        index = graph.add_node("Where", is_after, middle, index)
    local = graph.add_node("Sum", times, graph.add_node("Gather", offsets, index))
    local = graph.add_node("Clip", local, to_floats(MIN_SECONDS), to_floats(MAX_SECONDS))
    return is_missing, _Integers(graph, graph.add_cast(graph.add_node("Floor", local), np.int64))

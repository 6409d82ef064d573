"""`Lookups` and `Masking` in an ONNX graph."""

from collections.abc import Iterator

import numpy as np

from boostwood.features.lookup import (
    EQUAL,
    FLOOR,
    GREATER,
    MAX_CODE,
    MISSING_CODE,
    NOT_AT_MOST,
    Lookups,
)
from boostwood.features.masking import Masking
from boostwood.io.onnx.graph import Graph, to_floats, to_integers


def add_lookup_features(graph: Graph, table: str, lookups: Lookups) -> Iterator[str]:
    """Yield the features of each table. A code is increased by 1, and is 0 if it is missing."""
    terms: dict[tuple[int, int, float], str] = {}
    for lookup in lookups.tables:
        key = graph.add_constant(to_integers(0))
        definitions = zip(lookup.columns, lookup.operations, lookup.operands, strict=True)
        for definition, multiplier in zip(definitions, lookup.multipliers, strict=True):
            if definition not in terms:
                terms[definition] = _add_term(graph, table, *definition)
            product = graph.add_node("Mul", terms[definition], to_integers(multiplier))
            key = graph.add_node("Add", key, product)
        rows = graph.add_node(
            "LabelEncoder",
            key,
            keys_int64s=lookup.keys,
            values_int64s=np.arange(1, len(lookup.values)),
            default_int64=0,
        )
        values = lookup.values if lookup.statistics else np.nan_to_num(lookup.values + 1)
        yield graph.add_cast(graph.add_node("Gather", values, rows), np.float64)


def _add_term(graph: Graph, table: str, j: int, operation: int, operand: float) -> str:
    x = graph.gather_columns(table, j)
    if operation in (EQUAL, GREATER):
        x = graph.add_node("Equal" if operation == EQUAL else "Greater", x, to_floats(operand))
    elif operation == NOT_AT_MOST:
        x = graph.add_node("Not", graph.add_node("LessOrEqual", x, to_floats(operand)))
    else:
        clipped = graph.add_node("Clip", x, to_floats(-MAX_CODE), to_floats(MAX_CODE))
        x = graph.add_node("Where", graph.add_node("IsNaN", x), to_floats(MISSING_CODE), clipped)
        x = graph.add_node("Floor", x) if operation == FLOOR else x
    return graph.add_cast(x, np.int64)


def add_masked_features(graph: Graph, table: str, masking: Masking) -> Iterator[str]:
    if len(masking):
        x = graph.gather_columns(table, masking.columns)
        is_below = graph.add_node("Less", x, to_floats(masking.lower))
        is_above = graph.add_node("Greater", x, to_floats(masking.upper))
        yield graph.add_node(
            "Where", graph.add_node("Or", is_below, is_above), x, to_floats(np.nan)
        )

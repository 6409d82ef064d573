"""The inputs of an ONNX graph, and their encoding as the float64 table that the trees read.

In this table a category is its code plus 1, and a missing value or an unknown category is 0.
A grouped category has its group's code, and an ordinal column is numeric.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from boostwood.data.category_matching import list_text_variants, round_to_float32
from boostwood.data.columns import NO_GROUP, Column
from boostwood.data.recoding import build_code_table
from boostwood.data.scalars import Category
from boostwood.data.schema import Schema
from boostwood.features.cross import PRODUCT, SUM
from boostwood.features.projection import Projection
from boostwood.features.transforms import FeatureTransforms
from boostwood.io.categories.pruning import (
    FLOAT_PLACEHOLDER,
    INT64_PLACEHOLDER,
    TEXT_PLACEHOLDER,
    choose_placeholder,
)
from boostwood.io.onnx.calendar import add_calendar_features
from boostwood.io.onnx.graph import Graph, to_floats, to_integers
from boostwood.io.onnx.lookups import add_lookup_features, add_masked_features
from boostwood.model.model import Model

MATRIX = "X"
_CATEGORY_DTYPES: dict[Category, type] = {
    TEXT_PLACEHOLDER: object,
    FLOAT_PLACEHOLDER: np.float64,
    INT64_PLACEHOLDER: np.int64,
}
_DESCRIPTIONS = {
    "number": "A number. NaN is a missing value.",
    "category": "A category. An unknown category is a missing value.",
    "datetime": "Microseconds since 1970 in UTC, divided by 1e6. NaN is a missing value.",
    "duration": "Whole seconds, plus the fraction. NaN is a missing value.",
}


def get_input_names(schema: Schema) -> list[str]:
    if _has_matrix_input(schema):
        return [MATRIX]
    if "" in schema.labels:
        raise ValueError("An ONNX input needs a name, but one of this model's columns is named ''.")
    return list(schema.labels)


def add_inputs(graph: Graph, model: Model) -> str:
    """Declare the inputs, and return them as one table."""
    schema = model.schema
    if _has_matrix_input(schema):
        return _add_matrix_input(graph, schema.columns)
    columns = [
        _add_integer_input(graph, name, column.origin, _find_max_threshold(model, j))
        if column.origin
        else _add_column_input(graph, name, column)
        for j, (name, column) in enumerate(zip(schema.labels, schema.columns, strict=True))
    ]
    return graph.concatenate_columns(columns)


def _has_matrix_input(schema: Schema) -> bool:
    """Return whether the model was fitted on an array whose values fit in floats."""
    return schema.names is None and all(
        column.is_passthrough
        or (column.kind == "category" and _get_category_dtype(column) is np.float64)
        for column in schema.columns
    )


def _add_matrix_input(graph: Graph, columns: tuple[Column, ...]) -> str:
    is_float32 = {column.float32 for column in columns if column.is_passthrough} == {True}
    matrix = graph.add_input(MATRIX, np.float32 if is_float32 else np.float64, [len(columns)])
    table = graph.add_cast(matrix, np.float64) if is_float32 else matrix
    categories = [j for j, column in enumerate(columns) if not column.is_passthrough]
    codes = {
        j: _add_category_encoder(graph, graph.gather_columns(table, [j]), columns[j])
        for j in categories
    }
    return _replace_columns(graph, table, len(columns), codes)


def _add_column_input(graph: Graph, name: str, column: Column) -> str:
    description = _DESCRIPTIONS[column.kind]
    if column.kind == "category":
        if _get_category_dtype(column) is object and len(set(map(str, column.levels))) < len(
            column.levels
        ):
            raise ValueError(
                f"Column {name!r} has a number and a string with the same text, which ONNX "
                "cannot distinguish. Convert the column to strings, and fit again."
            )
        inputs = graph.add_input(name, _get_category_dtype(column), [1], description)
        return _add_category_encoder(graph, inputs, column)
    if column.float32:
        return graph.add_cast(graph.add_input(name, np.float32, [1], description), np.float64)
    return graph.add_input(name, np.float64, [1], description)


def _get_category_dtype(column: Column) -> type:
    """Return the dtype that distinguishes all categories of `column`. `object` is a string."""
    return _CATEGORY_DTYPES[choose_placeholder(column.levels)]


def _add_category_encoder(graph: Graph, inputs: str, column: Column) -> str:
    dtype = _get_category_dtype(column)
    codes = _list_codes(column, dtype) or {0.0: np.nan}
    keys: dict[str, object]
    if dtype is object:
        keys = {"keys_strings": list(codes)}
    else:
        keys = {"keys_int64s" if dtype is np.int64 else "keys_tensor": np.array([*codes], dtype)}
    values = _convert_codes(np.array([*codes.values(), np.nan]), column)
    return _add_lookup(graph, inputs, values, **keys)


def _add_lookup(graph: Graph, inputs: str, values: np.ndarray, **keys: object) -> str:
    """Map each key to its entry in `values`, and any other input to the last entry."""
    attributes = {"values_tensor": values[:-1], "default_tensor": values[-1:]}
    return graph.add_node("LabelEncoder", inputs, **keys, **attributes)


def _list_codes(column: Column, dtype: type) -> dict[Category, float]:
    """Return the code of each category, and of each common variant that `predict` matches."""
    categories, variants = list(column.levels), list[Category]()
    if dtype is object:
        categories = [str(category) for category in categories]
        variants += chain.from_iterable(map(list_text_variants, column.levels))
    elif dtype is np.float64:
        variants += [round_to_float32(float(category)) for category in categories]
    codes = dict(zip(categories, column.category_codes.tolist(), strict=True))
    for variant in variants:
        if variant not in codes and not np.isnan(code := column.match_category(variant)):
            codes[variant] = code
    return codes


def _convert_codes(codes: np.ndarray, column: Column) -> np.ndarray:
    """Convert the codes of `Column.encode_values` to the values of the graph's table."""
    if column.ordinal:
        return to_floats(codes)
    is_known = codes < (NO_GROUP if column.groups else np.inf)
    return to_floats(np.where(is_known, np.floor(codes) + 1, 0))


def add_recoding(
    graph: Graph, table: str, source: Sequence[Column], target: Sequence[Column]
) -> str:
    """Add the equivalent of `recode_table`. `source` has no category groups."""
    changed = [j for j, column in enumerate(source) if column != target[j]]
    columns = {}
    for j in changed:
        keys = _convert_codes(source[j].category_codes, source[j])
        values = _convert_codes(build_code_table(source[j], target[j]), target[j])
        columns[j] = _add_lookup(graph, graph.gather_columns(table, [j]), values, keys_tensor=keys)
    return _replace_columns(graph, table, len(source), columns)


def _replace_columns(graph: Graph, table: str, n_columns: int, columns: dict[int, str]) -> str:
    if not columns:
        return table
    order = np.arange(n_columns)
    order[list(columns)] = n_columns + np.arange(len(columns))
    return graph.gather_columns(graph.concatenate_columns([table, *columns.values()]), order)


def _find_max_threshold(model: Model, j: int) -> int:
    """Return the largest threshold on column `j`, or 0. It decides between int64 and uint64."""
    if (trees := model.trees) is None:
        return max(_find_max_threshold(member, j) for _, member in model.members)
    thresholds = trees.nodes["threshold"][trees.nodes["feature_index"] == j]
    return int(thresholds[np.abs(thresholds) < 2.0**64].max(initial=0))


def _add_integer_input(graph: Graph, name: str, origin: int, max_threshold: int) -> str:
    """Subtract `origin` in two 32-bit halves, as `Column.encode_values` does."""
    if origin < -(2**63) or origin + max_threshold >= 2**64:
        raise ValueError(f"Column {name!r} holds integers beyond ONNX's 64 bits.")
    dtype, missing = (np.int64, -(2**63)) if origin + max_threshold < 2**63 else (np.uint64, 0)
    inputs = graph.add_input(name, dtype, [1], f"An integer. {missing} is a missing value.")
    unit = np.array(2**32, dtype)
    low = graph.add_node("Mod", inputs, unit)
    high = graph.add_node("Div", graph.add_node("Sub", inputs, low), unit)
    high = graph.add_terms(graph.add_cast(high, np.float64), -float(origin >> 32))
    low = graph.add_terms(graph.add_cast(low, np.float64), -float(origin & 0xFFFFFFFF))
    shifted = graph.add_node("Add", graph.multiply_factors(high, 2.0**32), low)
    is_missing = graph.add_node("Equal", graph.add_cast(inputs, np.int64), to_integers(missing))
    return graph.add_node("Where", is_missing, to_floats(np.nan), shifted)


def add_derived_features(graph: Graph, table: str, transforms: FeatureTransforms) -> str:
    """Append the derived features, with the operations and so the bits of `append_features`."""
    columns, encoding, cross = [table], transforms.target_encoding, transforms.cross
    for j, values in zip(encoding.columns, encoding.encodings, strict=True):
        codes = graph.add_cast(graph.gather_columns(table, [j]), np.int64)
        columns.append(graph.add_node("Gather", np.roll(to_floats(values), 1), codes))
    if len(transforms.projection):
        columns += _add_projections(graph, table, transforms.projection)
    for (a, b, operation), factor in zip(cross.definitions, cross.factors, strict=True):
        operands = graph.gather_columns(table, [a]), graph.gather_columns(table, [b])
        columns.append(_add_cross(graph, *operands, operation, factor))
    columns += add_calendar_features(graph, table, transforms.calendar)
    columns += add_lookup_features(graph, table, transforms.lookups)
    columns += add_masked_features(graph, table, transforms.masking)
    return graph.concatenate_columns(columns)


def _add_projections(graph: Graph, table: str, projection: Projection) -> Iterator[str]:
    values = graph.gather_columns(table, projection.columns)
    clipped = graph.add_node("Max", values, to_floats(projection.lower))
    clipped = graph.add_node("Min", clipped, to_floats(projection.upper))
    centered = graph.add_terms(clipped, -projection.center)
    terms = graph.add_node("Where", graph.add_node("IsNaN", values), to_floats(0), centered)
    for weights in projection.weights:
        # CumSum adds from left to right. MatMul and ReduceSum add in any order.
        sums = graph.add_node("CumSum", graph.multiply_factors(terms, weights), to_integers(1))
        yield graph.gather_columns(sums, [len(projection.columns) - 1])


def _add_cross(graph: Graph, a: str, b: str, operation: int, factor: float) -> str:
    if operation == SUM:
        return graph.add_node("Add", a, graph.multiply_factors(b, factor))
    if operation == PRODUCT:
        return graph.add_node("Mul", a, b)
    # The sign of a zero would decide that of an infinity, and an optimizer removes `b + 0.0`.
    is_zero = graph.add_node("Equal", b, to_floats(0))
    return graph.add_node("Div", a, graph.add_node("Where", is_zero, to_floats(0), b))

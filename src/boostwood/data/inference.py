"""Inferring the `Column` of each input column at fit."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from boostwood.data.columns import NUMBER, NUMBER32, Column, Kind, needs_origin
from boostwood.data.date_text import infer_date_order, iterate_present_values
from boostwood.data.diagnostics import estimate_unknown_rate
from boostwood.data.encoded import get_column
from boostwood.data.numeric_text import parse_floats, parse_numeric_cells
from boostwood.data.scalars import (
    Category,
    CategoryText,
    TimeValue,
    convert_scalar,
    convert_to_category,
    get_time_kind,
    parse_date,
)
from boostwood.data.series import (
    MAX_EXACT_INTEGER,
    FactorizedColumn,
    RawColumn,
    factorize_column,
    is_float32,
)
from boostwood.data.sources import Matrix
from boostwood.data.time_zones import UTC, get_array_zone, get_cell_zone, get_zone_name
from boostwood.data.types import Array
from boostwood.limits import HIGH_CARDINALITY, MAX_CATEGORIES, MAX_SINGLETON_CATEGORIES, check_limit


def infer_column(
    raw: RawColumn, categorical: bool, monotonic: bool = False, float32: bool = False
) -> tuple[Column, Array]:
    """Return the inferred `Column` and the encoded values.

    `categorical` forces a categorical column. `monotonic` indicates a monotonic constraint, and
    `float32` that the values of a factorized column were float32.
    """
    if isinstance(raw, np.ndarray) and not categorical:
        column = _infer_array_column(raw)
        return column, column.encode_values(raw)
    factorized = factorize_column(raw)
    values, codes, declared, order = factorized
    if not categorical:
        column = _infer_candidate_column(values, declared)
        if column.kind != "category":
            with suppress(ValueError):  # encoding validates the candidate, and parses dates once
                return column, column.encode_values(factorized)
        elif not declared and (floats := parse_floats(values, allow_codes=False)) is not None:
            return Column(unknown_rate=0.0, from_text=True), np.append(floats, math.nan).take(codes)
        elif not declared and (numbers := parse_numeric_cells(values)):
            origin = _compute_origin([number for number in numbers if type(number) is int])
            column = Column(origin=origin, unknown_rate=0.0, from_text=True)
            return column, column.encode_values(FactorizedColumn(numbers, codes))
    if monotonic and order is not None:
        # Every declared category has a rank, including those that no training row has.
        categories = dict.fromkeys(x for x in map(convert_to_category, order) if x is not None)
        check_limit(len(categories), MAX_CATEGORIES, "categories in an ordered categorical")
        column = Column("category", tuple(categories), ordinal=True, unknown_rate=0.0)
        return column, column.encode_values(factorized)
    min_count = 2 if not categorical and has_identifier_values(factorized) else 1
    return _infer_categorical_column(factorized, min_count, float32 or is_float32(raw))


def is_numeric_matrix(matrix: "Array | sparse.csr_array", forced: set[int]) -> bool:
    """Return whether `matrix` is encoded as a whole, without inspecting each column."""
    if not isinstance(matrix, np.ndarray):
        return True
    return not forced and matrix.dtype.kind in "biuf" and not needs_origin(matrix)


def has_numeric_categories(raw: RawColumn) -> bool:
    """Return whether `raw` has a categorical dtype whose categories are numbers."""
    if not (isinstance(raw, FactorizedColumn) and raw.declared):
        return False
    return infer_kind(factorize_column(raw).values) == "number"


def infer_matrix_columns(matrix: Matrix, forced: set[int]) -> list[Column]:
    """Infer the columns of a numeric matrix. Only a sparse one can have `forced` categoricals."""
    is_float32 = matrix.dtype.kind == "f" and matrix.dtype.itemsize == 4
    columns = [NUMBER32 if is_float32 else NUMBER] * matrix.shape[1]
    if forced:
        csc = sparse.csc_array(matrix)
        for index in forced:
            columns[index], _ = infer_column(get_column(csc, index), categorical=True)
    return columns


def has_identifier_values(factorized: FactorizedColumn) -> bool:
    """Return whether most rows of a low-cardinality column have a value that no other row has.

    One split on such a column would fit the training rows and generalize to no others.
    """
    if len(factorized.values) > HIGH_CARDINALITY or factorized.declared:
        return False
    counts = factorized.count_values()[[convert_scalar(x) is not None for x in factorized.values]]
    return bool(np.count_nonzero(counts == 1) > max(MAX_SINGLETON_CATEGORIES, counts.sum() / 2))


def infer_kind(cells: Sequence[object]) -> Kind | None:
    """Return the kind of all `cells`, "category" if they differ, or None if all are missing."""
    common_kind = None
    for kind in filter(None, map(_infer_cell_kind, cells)):
        if kind == "category" or common_kind not in (None, kind):
            return "category"
        common_kind = kind
    return common_kind


def _infer_cell_kind(cell: object) -> Kind | None:
    value = convert_scalar(cell)
    if isinstance(value, str):
        if not value.strip():
            return None
        return "category" if parse_date(value) is None else "datetime"
    if isinstance(value, TimeValue):
        return value.kind
    return None if value is None else "number"


def _infer_candidate_column(cells: Sequence[object], is_declared: bool) -> Column:
    """Infer from the first non-missing cell. If that is a number, check the others too."""
    kind = next(filter(None, map(_infer_cell_kind, cells)), None)
    if kind in ("datetime", "category"):
        first = next(iterate_present_values(cells), None)
        if isinstance(first, TimeValue) or _infer_cell_kind(first) == "datetime":
            return Column("datetime", time_zone=_infer_time_zone(cells))
        is_category = is_declared or any(type(cell) is CategoryText for cell in cells[:2])
        if not is_category and (order := infer_date_order(cells)):
            return Column("datetime", date_order=order)
    if kind != "number":
        return Column(is_all_missing=True) if kind is None else Column(kind)
    non_floats = [cell for cell in cells if type(cell) is not float]
    if infer_kind(non_floats) not in ("number", None):
        return Column("category")
    return Column(origin=_compute_origin(non_floats))


def _infer_time_zone(cells: Sequence[object]) -> str | None:
    """Return the most frequent zone of the distinct `cells`. None is UTC, or mostly naive cells."""
    counts, zones = Counter[str](), {}
    for zone in filter(None, map(get_cell_zone, cells)):
        zones[key := repr(zone)] = zone  # Some zones are not hashable.
        counts[key] += 1
    if not counts or 2 * counts.total() <= sum(_infer_cell_kind(x) is not None for x in cells):
        return None
    name = get_zone_name(zones[max(sorted(counts), key=counts.__getitem__)])
    return None if name == UTC else name


def _infer_array_column(array: Array) -> Column:
    if array.dtype.kind in "mM":
        zone = get_array_zone(array)
        return Column(get_time_kind(array.dtype), time_zone=None if zone == UTC else zone)
    if needs_origin(array):
        # Use the median, because the minimum can be a sentinel such as -1, far from the rest.
        values = np.unique(array)
        return Column(origin=int(values[len(values) // 2]))
    if np.isnan(array[0]) and np.isnan(array).all():
        return Column(float32=is_float32(array), is_all_missing=True)
    return NUMBER32 if is_float32(array) else NUMBER


def _compute_origin(cells: Sequence[object]) -> int:
    integers = sorted(value for value in map(convert_scalar, cells) if isinstance(value, int))
    if integers and max(-integers[0], integers[-1]) > MAX_EXACT_INTEGER:
        return integers[len(integers) // 2]
    return 0


def _infer_categorical_column(
    factorized: FactorizedColumn, min_count: int, float32: bool
) -> tuple[Column, Array]:
    """Infer and encode a column whose categories are the values of at least `min_count` rows."""
    values, counts = factorized.values, factorized.count_values()
    if len(values) > HIGH_CARDINALITY and set(map(type, values)) == {str}:
        min_count = 2
    else:
        counts = counts[[convert_scalar(value) is not None for value in values]]
    # Dropping values first keeps the Python loops short for an identifier column.
    frequent = factorized.drop_rare_values(min_count) if min_count > 1 else factorized
    column = Column("category", _rank_categories(frequent), float32=float32)
    if not column.levels:
        return column, np.full(len(factorized.codes), math.nan, np.float32)
    # An ensemble checks its own input, and its base estimators' resamples would bias the estimate.
    if not any(type(value) is CategoryText for value in frequent.values):
        dropped_counts = np.sort(counts)[: max(len(counts) - len(column.levels), 0)]
        rate = estimate_unknown_rate(counts, int(dropped_counts.max(initial=0)) + 1)
        column = replace(column, unknown_rate=rate)
    # A dropped value can match a category, and must do so at fit as it does at prediction.
    return column, column.build_lookup_table(values, column.match_category).take(factorized.codes)


def _rank_categories(factorized: FactorizedColumn) -> tuple[Category, ...]:
    """Return the categories within the limits, by descending row count and then by value."""
    categories = [x if type(x) is str else convert_to_category(x) for x in factorized.values]
    counts = factorized.count_values().tolist()
    totals = dict(zip(categories, counts, strict=True))
    if len(totals) < len(categories):  # values that their library distinguishes are one category
        totals = Counter()
        for category, count in zip(categories, counts, strict=True):
            totals[category] += count
    min_count = 2 if len(totals) - (None in totals) > HIGH_CARDINALITY else 1
    ranked = sorted(
        (-count, isinstance(category, str), category)
        for category, count in totals.items()
        if count >= min_count and category is not None
    )
    return tuple(category for _, _, category in ranked[:MAX_CATEGORIES])

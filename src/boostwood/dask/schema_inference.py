"""Schema inference for a distributed table, from partition summaries that merge in any order."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from boostwood.dask.partitions import Partition
from boostwood.data.columns import NUMBER, Column
from boostwood.data.diagnostics import warn_unparsed_value
from boostwood.data.inference import infer_column, infer_kind
from boostwood.data.names import add_column_context, find_constrained_columns, find_name_indices
from boostwood.data.numeric_text import find_unparsed_value
from boostwood.data.schema import Schema
from boostwood.data.series import (
    FactorizedColumn,
    RawColumn,
    factorize_column,
    is_float32,
    merge_orders,
    read_series,
)
from boostwood.data.sources import Frame, open_source
from boostwood.data.time_zones import attach_zone, get_array_zone
from boostwood.data.types import CategoricalFeatures, MonotonicConstraints

MAX_DISTINCT_VALUES = 1 << 20  # per text column, because every worker receives them all


class ValueCountColumn(FactorizedColumn):
    """A column with one row per distinct value, which reports the counts of the whole column.

    `infer_column` therefore decides as it would on all rows.
    """

    counts: np.ndarray

    @classmethod
    def from_counts(
        cls, counts: Mapping[object, int], declared: bool, order: tuple[object, ...] | None
    ) -> Self:
        column = cls(list(counts), np.arange(len(counts)), declared, order)
        column.counts = np.array(list(counts.values()), np.int64)
        return column

    def count_values(self) -> np.ndarray:
        return self.counts

    def drop_rare_values(self, min_count: int) -> FactorizedColumn:
        pairs = zip(self.values, self.counts.tolist(), strict=True)
        frequent = {value: count for value, count in pairs if count >= min_count}
        return self.from_counts(frequent, self.declared, self.order)


@dataclass
class ColumnSummary:
    """A column's value counts or, for numeric and temporal dtypes, its representative values."""

    counts: Counter[object] = field(default_factory=Counter)
    representatives: np.ndarray | None = None
    has_categorical_dtype: bool = False
    is_float32: bool = False
    orders: set[tuple[object, ...]] = field(default_factory=set)  # of ordered categorical dtypes

    @classmethod
    def from_column(cls, raw: RawColumn, is_selected: bool) -> Self:
        """Summarize one partition. `is_selected` means that `categorical_features` lists it."""
        if isinstance(raw, np.ndarray) and not is_selected:
            return cls(representatives=_select_representatives(raw))
        column = factorize_column(raw)
        counts = Counter(dict(zip(column.values, column.count_values().tolist(), strict=True)))
        orders = set() if column.order is None else {column.order}
        return cls(counts, None, column.declared, is_float32(raw), orders)

    def merge_summary(self, other: Self) -> None:
        self.counts.update(other.counts)
        if len(self.counts) > MAX_DISTINCT_VALUES:
            raise ValueError(
                f"It has more than {MAX_DISTINCT_VALUES:,} distinct values, the limit for "
                "distributed training. Drop it, or convert it to numbers or dates."
            )
        if self.representatives is None:
            self.representatives = other.representatives
        elif other.representatives is not None:
            values = np.concatenate([self.representatives, other.representatives])
            values = attach_zone(values, get_array_zone(self.representatives))
            self.representatives = _select_representatives(values)
        self.has_categorical_dtype |= other.has_categorical_dtype
        self.is_float32 &= other.is_float32
        self.orders |= other.orders

    def create_column(self, is_categorical: bool, is_monotonic: bool) -> Column:
        order = merge_orders(list(self.orders)) if self.orders else None
        value_counts = ValueCountColumn.from_counts(self.counts, self.has_categorical_dtype, order)
        column, _ = infer_column(value_counts, is_categorical, is_monotonic, self.is_float32)
        if self.representatives is not None:
            array_column, _ = infer_column(self.representatives, False)
            if column.is_all_missing:
                column = array_column
            elif not array_column.is_all_missing and array_column.kind != column.kind:
                raise ValueError("Its type differs between partitions. Convert it with astype.")
        if column.origin:
            raise ValueError(
                "Distributed training does not support integers beyond 2**53. "
                "Drop the column, or convert it to float."
            )
        return column


def _select_representatives(values: np.ndarray) -> np.ndarray:
    """Return the extremes of integers, or else the first value that is not missing."""
    if values.dtype.kind in "iu":
        return np.array([values.min(), values.max()])
    index = int(np.argmax(values == values)) if values[0] != values[0] else 0
    return values[index : index + 1].copy()


@contextlib.contextmanager
def _label_errors(label: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise add_column_context(label, error) from None


class TableSummary:
    """The column summaries of one non-empty partition, or of several after `merge_summaries`."""

    def __init__(self, X: Partition, categorical_features: CategoricalFeatures) -> None:
        source = open_source(X)
        if not isinstance(source, Frame | np.ndarray):
            raise TypeError("Distributed training does not support a sparse X. Densify its blocks.")
        self.names = source.names if isinstance(source, Frame) else None
        numeric_schema = Schema([NUMBER] * source.shape[1], self.names)
        if numeric_schema.names:
            find_name_indices(numeric_schema.names, numeric_schema.names)  # Rejects duplicates.
        self.labels, self.uses_dtypes = numeric_schema.labels, isinstance(categorical_features, str)
        self.selected: set[int] = set()
        if categorical_features is not None and not self.uses_dtypes:
            self.selected = set(numeric_schema.resolve_columns(categorical_features))
        # `Schema.infer_columns` does not inspect the values of a numeric matrix.
        self.is_numeric_matrix = (
            not isinstance(source, Frame) and source.dtype.kind in "biuf" and not self.selected
        )
        self.columns: list[ColumnSummary] = []
        for index, label in enumerate(self.labels):
            with _label_errors(label):
                series = source.get_column(index) if isinstance(source, Frame) else source[:, index]
                summary = ColumnSummary.from_column(read_series(series), index in self.selected)
            self.columns.append(summary)

    def create_schema(self, monotonic_cst: MonotonicConstraints) -> Schema:
        columns, constrained = [], find_constrained_columns(monotonic_cst, self.labels)
        for index, (label, summary) in enumerate(zip(self.labels, self.columns, strict=True)):
            values, is_selected = list(summary.counts), index in self.selected
            with _label_errors(label):
                is_declared = self.uses_dtypes and summary.has_categorical_dtype
                is_categorical = is_selected or (is_declared and infer_kind(values) == "number")
                column = summary.create_column(is_categorical, index in constrained)
            is_inferred = not (is_selected or summary.has_categorical_dtype)
            if column.kind == "category" and is_inferred and (text := find_unparsed_value(values)):
                warn_unparsed_value(label, text)
            columns.append(Column(float32=column.float32) if self.is_numeric_matrix else column)
        return Schema(columns, self.names)


def merge_summaries(first: TableSummary | None, second: TableSummary | None) -> TableSummary | None:
    """Merge `second` into `first` in place, and return the result. None stands for no rows."""
    if first is None or second is None:
        return first or second
    if first.labels != second.labels:
        raise ValueError("All partitions of X must have the same columns, in the same order.")
    for label, summary, other in zip(first.labels, first.columns, second.columns, strict=True):
        with _label_errors(label):
            summary.merge_summary(other)
    return first

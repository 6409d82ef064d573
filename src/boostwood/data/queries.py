"""The grades and queries of a ranking table. A query's rows may be anywhere in the table."""

from typing import NamedTuple

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood.data.targets import encode_numeric_target, extract_target_column
from boostwood.data.types import Array, TargetLike

MAX_EXPONENTIAL_GRADE = 31


class Queries(NamedTuple):
    """Query `q` has the rows `rows[starts[q]:starts[q + 1]]`, and at least one."""

    rows: Array
    starts: Array

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @property
    def first_rows(self) -> Array:
        return self.rows.take(self.starts[:-1])


def index_queries(group: Array, is_selected: Array) -> Queries:
    """Return the queries where `is_selected` is true. `group` holds each row's index into it."""
    sizes = np.bincount(group, minlength=len(is_selected)) * is_selected
    rows = np.empty(sizes.sum(), np.int64)
    _sort_rows(np.asarray(group, np.int64), is_selected, sizes.cumsum() - sizes, rows)
    return Queries(rows, np.append(0, sizes[is_selected].cumsum()))


@kernel
def _sort_rows(group: Array, is_selected: Array, offsets: Array, rows: Array) -> None:
    """A counting sort. `offsets` are the starts of the queries, and become their ends."""
    for row in range(len(group)):
        if is_selected[group[row]]:
            rows[offsets[group[row]]] = row
            offsets[group[row]] += 1


def find_varying_groups(group: Array, values: Array) -> Array:
    """Return, for each index up to the greatest in `group`, whether its rows' `values` differ."""
    examples = np.zeros(group.max(initial=-1) + 1)
    examples[group] = values
    return np.bincount(group[values != examples[group]], minlength=len(examples)) > 0


def encode_grades(y: TargetLike, n_rows: int, gain: str) -> Array:
    """Return the validated relevance grades, for `gain` "exponential" or "linear"."""
    grades = encode_numeric_target(extract_target_column(y, n_rows), n_rows)
    if grades.min() < 0:
        raise ValueError(
            f"Relevance grades must be nonnegative, but y is {grades.min():g} at index "
            f"{grades.argmin()}. Use 0 for an irrelevant row."
        )
    if gain == "exponential" and grades.max() > MAX_EXPONENTIAL_GRADE:
        raise ValueError(
            f'With gain="exponential", relevance grades must be at most {MAX_EXPONENTIAL_GRADE}, '
            f'but y is {grades.max():g} at index {grades.argmax()}. Set gain="linear".'
        )
    return grades


def check_queries(grades: Array, group: Array, weight: Array | None) -> None:
    """Raise ValueError unless a query has different grades, and each query has one weight."""
    if not find_varying_groups(group, grades).any():
        raise ValueError(
            f"Among {len(group):,} rows, no query has two different grades, so there is nothing to "
            "rank. Rows are in one query if their values in groups are equal."
        )
    if weight is not None and (is_invalid := find_varying_groups(group, weight)).any():
        values = weight[group == is_invalid.argmax()]
        raise ValueError(
            "sample_weight weights whole queries, so the rows of a query must have equal weights, "
            f"but one has both {values.min():g} and {values.max():g}."
        )

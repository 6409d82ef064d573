"""Merging the categories of a high-cardinality column into the 255 groups that a split supports.

Categories with similar targets form a group. To limit target leakage, a category is grouped only if
its mean is reliable under a one-way random-effects model. A column of noise or of rare categories
is therefore not grouped.
"""

import heapq
from typing import NamedTuple

import numpy as np

from boostwood.data.columns import NO_GROUP
from boostwood.data.types import Array

MIN_CATEGORY_ROWS = 10
MIN_Z_SCORE = 4.0  # of the variance between categories, under the null hypothesis of none
# The relative increase in the sampling variance of the category means that merging may cause.
# Finer groups would only let trees fit more noise.
MERGE_TOLERANCE = 0.02
MAX_IDENTIFIER_ROWS = 20  # per category on average; with more, future rows repeat the categories


class CategoryMoments(NamedTuple):
    """Weighted statistics, by category, of standardized targets or of their residuals."""

    row_counts: Array  # effective counts: the squared sum of weights over their sum of squares
    means: Array  # shape (n_targets, n_categories)
    variances: Array  # shape (n_targets, n_categories)


def assign_groups(moments: CategoryMoments) -> tuple[int, ...]:
    """Return each category's group or `NO_GROUP`, or () if the column should not be grouped.

    `moments` describes the residuals of a model on the other columns.
    """
    candidates = np.flatnonzero(moments.row_counts >= MIN_CATEGORY_ROWS)
    if len(candidates) <= NO_GROUP:
        return ()
    counts, means = moments.row_counts[candidates], moments.means[:, candidates]
    means = means - (means * counts).sum(axis=1, keepdims=True) / counts.sum()
    degrees_of_freedom = len(counts) - 1
    within = (moments.variances[:, candidates] * counts).sum(axis=1) / (counts - 1).sum()
    within = np.maximum(within, 1e-12)
    excess = (means * means * counts).sum(axis=1) - degrees_of_freedom * within
    if excess.sum() <= MIN_Z_SCORE * np.sqrt(2 * degrees_of_freedom) * within.sum():
        return ()
    between = np.maximum(excess, 0) / (counts.sum() - (counts * counts).sum() / counts.sum())
    # A mean is reliable if its sampling variance is below the variance between categories.
    is_reliable = counts * between.sum() > within.sum()
    if np.count_nonzero(is_reliable) <= NO_GROUP:
        return ()
    shrunk_means = means * (between[:, None] / (between[:, None] + within[:, None] / counts))
    groups = np.full(len(moments.row_counts), NO_GROUP)
    tolerance = MERGE_TOLERANCE * within.sum() * np.count_nonzero(is_reliable)
    shrunk_means, counts = shrunk_means[:, is_reliable], counts[is_reliable]
    groups[candidates[is_reliable]] = _partition_categories(shrunk_means, counts, tolerance)
    return tuple(groups.tolist())


def is_identifier(target: CategoryMoments, prediction: CategoryMoments) -> bool:
    """Return whether each category is a few near-duplicates, such as the rows of one customer.

    Such rows have the same `target`, and a similar `prediction` from the other columns. Trees would
    fit their groups exactly, and would not generalize to new categories.
    """
    return bool(
        target.row_counts.mean() < MAX_IDENTIFIER_ROWS
        and _compute_within_fraction(target) < 0.02
        and _compute_within_fraction(prediction) < 0.5
    )


def _compute_within_fraction(moments: CategoryMoments) -> float:
    """Return the fraction of the variance that is within categories, or 1 if there is none."""
    fractions = moments.row_counts / moments.row_counts.sum()
    deviations = moments.means - (moments.means * fractions).sum(axis=1, keepdims=True)
    within = (moments.variances * fractions).sum()
    total = within + (deviations * deviations * fractions).sum()
    return float(within / total) if total > 1e-12 else 1.0


def _partition_categories(means: Array, counts: Array, tolerance: float) -> Array:
    """Return each category's group. Groups are numbered in the order of their first categories.

    A category with at least the rows of an average group forms a group alone, so that trees can
    still fit its interactions. Of the other groups, the one with the largest sum of squares is
    bisected repeatedly, until the total is at most `tolerance`.
    """
    order = np.argsort(-counts, kind="stable")
    remaining_rows = np.cumsum(counts[order][::-1])[::-1][:NO_GROUP]
    fills_group = counts[order[:NO_GROUP]] * np.arange(NO_GROUP, 0, -1) >= remaining_rows
    n_singletons = int(fills_group.argmin())
    heap = [_plan_split(np.sort(order[n_singletons:]), means, counts)]
    while n_singletons + len(heap) < NO_GROUP and -sum(s.priority for s in heap) > tolerance:
        split = heapq.heappop(heap)
        for side in (split.is_upper, ~split.is_upper):
            heapq.heappush(heap, _plan_split(split.categories[side], means, counts))
    first_categories = np.arange(len(counts))
    for split in heap:
        first_categories[split.categories] = split.first_category
    return np.unique(first_categories, return_inverse=True)[1]


class _Split(NamedTuple):
    priority: float  # the negated sum of squares within the group, or 0 if it cannot be split
    first_category: int
    categories: Array
    is_upper: Array  # whether each category exceeds the group's mean of its most variable target


def _plan_split(categories: Array, means: Array, counts: Array) -> _Split:
    values, weights = means[:, categories], counts[categories]
    deviations = values - (values * weights).sum(axis=1, keepdims=True) / weights.sum()
    squares = (deviations * deviations * weights).sum(axis=1)
    is_upper = deviations[squares.argmax()] > 0
    priority = -float(squares.sum()) if is_upper.any() and not is_upper.all() else 0.0
    return _Split(priority, int(categories[0]), categories, is_upper)

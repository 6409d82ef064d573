"""Fitting the category groups of high-cardinality columns to a local or distributed dataset."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from boostwood.data import category_grouping as grouping
from boostwood.data.columns import NO_GROUP, Column
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import get_column
from boostwood.data.recoding import recode_table
from boostwood.data.schema import Schema
from boostwood.data.types import Array, Encoded
from boostwood.tree.target import TreeTarget


def group_categories(
    schema: Schema,
    datasets: list[Dataset],
    n_classes: int,
    compute_target: Callable[[Dataset], Array] = attrgetter("target"),
) -> tuple[Schema, list[Dataset]]:
    """Return the schema with groups fitted to the first dataset, and all datasets recoded."""
    if schema.n_categories.max() <= NO_GROUP:  # `compute_target` may be slow.
        return schema, datasets
    train_set = replace(datasets[0], target=compute_target(datasets[0]))
    grouped = fit_category_groups(schema, train_set, n_classes)
    if grouped is schema:
        return schema, datasets
    recode = partial(recode_table, source=schema.columns, target=grouped.columns)
    return grouped, [replace(x, schema=grouped, features=recode(x.features)) for x in datasets]


def group_tree_categories(
    schema: Schema, features: Encoded, target: TreeTarget, weight: Array | None
) -> tuple[Schema, Encoded]:
    """Apply `group_categories` with the target of a decision tree."""
    n_classes = target.n_values if target.is_classification and target.n_outputs == 1 else 0
    dataset = Dataset(schema, features, target.labels if n_classes else target.values.T, weight)
    schema, (dataset,) = group_categories(schema, [dataset], n_classes)
    return schema, dataset.features


def fit_category_groups(schema: Schema, train_set: Dataset, n_classes: int) -> Schema:
    """Return `schema` with groups in the columns that benefit from them, or `schema` itself.

    `train_set.target` has class indices if `n_classes` is positive, and otherwise numbers.
    """
    if schema.n_categories.max() <= NO_GROUP:
        return schema
    from boostwood.boosting.pilot import fit_pilot  # slow to import, and rarely needed

    train_set = train_set.drop_zero_weight_rows()
    columns, collective, pilot = list(schema.columns), train_set.collective, None
    for j in np.flatnonzero(schema.n_categories > NO_GROUP).tolist():
        indices = _read_category_indices(train_set, j, columns[j])
        counts = collective.count_indices(indices, len(columns[j].levels) + 1)[:-1]
        if np.count_nonzero(counts >= grouping.MIN_CATEGORY_ROWS) <= NO_GROUP:
            continue
        y, predictions = pilot = pilot or fit_pilot(train_set, schema.n_categories, n_classes)
        compute_moments = partial(_compute_moments, train_set, indices, counts)
        groups = grouping.assign_groups(compute_moments(y - predictions))
        if groups and grouping.is_identifier(compute_moments(y), compute_moments(predictions)):
            groups = ()
        columns[j] = replace(columns[j], groups=collective.broadcast_value(groups))
    return schema.replace_columns(columns) if any(x.groups for x in columns) else schema


def _read_category_indices(dataset: Dataset, j: int, column: Column) -> Array:
    """Return each row's category index in column `j`, or the category count if it is missing."""
    indices = dataset.map_partitions(lambda x, _: column.find_indices(get_column(x, j)))
    return np.asarray(np.concatenate([np.zeros(0, np.intp), *indices]) % (len(column.levels) + 1))


def _compute_moments(
    dataset: Dataset, indices: Array, counts: Array, targets: Array
) -> grouping.CategoryMoments:
    collective, weights = dataset.collective, dataset.weight

    def sum_by_category(values: Array) -> Array:
        weighted = values if weights is None else values * weights
        return collective.compute_sum(weighted, indices, len(counts) + 1)[:-1]

    weight_sums, row_counts = np.maximum(counts, 1), counts
    if weights is not None:
        weights = weights / collective.allreduce_max(weights.max(initial=0.0))
        weight_sums = np.maximum(sum_by_category(np.ones(len(indices))), 1e-100)
        # With rounding, equal weights give exactly the number of rows.
        row_counts = (weight_sums**2 / np.maximum(sum_by_category(weights), 1e-100)).round(6)
    means = np.array([sum_by_category(target) for target in targets]) / weight_sums
    squares = np.array([sum_by_category(target * target) for target in targets]) / weight_sums
    return grouping.CategoryMoments(row_counts, means, squares - means * means)

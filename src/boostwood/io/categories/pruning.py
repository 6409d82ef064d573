"""Removing unused categories from an estimator before export, and restoring them for a warm start.

A removed category becomes an unknown value. The model treats that as a missing value, as it did the
category. `pruned_columns_` maps the index of each pruned column to a placeholder category.
"""

import copy
from collections import defaultdict
from dataclasses import replace

from sklearn.base import BaseEstimator

from boostwood.data.category_matching import get_number
from boostwood.data.columns import Column
from boostwood.data.exact_columns import ExactColumn
from boostwood.data.scalars import Category
from boostwood.data.schema import Schema
from boostwood.data.series import MAX_EXACT_INTEGER
from boostwood.data.sources import Frame, open_source
from boostwood.data.types import TableLike
from boostwood.io.categories.renumbering import replace_columns
from boostwood.io.categories.usage import Usage, find_used_categories, is_encoded_as_missing
from boostwood.limits import MAX_CATEGORIES

TEXT_PLACEHOLDER, FLOAT_PLACEHOLDER, INT64_PLACEHOLDER = "", 0, 2**62
# A used column of up to this size is not pruned, so that tree listings name both sides of a split.
MAX_UNPRUNED_CATEGORIES = 32


def choose_placeholder(categories: tuple[Category, ...]) -> Category:
    """Return a data-free category of the type that can represent `categories` exactly."""
    numbers = [category for category in categories if not isinstance(category, str)]
    if len(numbers) < len(categories):
        return TEXT_PLACEHOLDER
    if all(isinstance(number, float) or abs(number) <= MAX_EXACT_INTEGER for number in numbers):
        return FLOAT_PLACEHOLDER
    is_int64 = all(isinstance(number, int) and -(2**63) <= number < 2**63 for number in numbers)
    return INT64_PLACEHOLDER if is_int64 else TEXT_PLACEHOLDER


def prune_categories[T: BaseEstimator](model: T, for_onnx: bool = False) -> T:
    """Return a pruned copy of `model` with the same predictions. Unchanged arrays are not copied.

    With `for_onnx`, small columns are pruned too, and a column with no remaining category gets its
    placeholder, so that its graph input retains its type.
    """
    copies: dict[int, T] = {}
    _copy_estimators(model, copies)
    pruned, estimators = copies[id(model)], [x for x in copies.values() if "schema_" in vars(x)]
    estimators = [x for x in estimators if "pruned_columns_" in vars(x) or _get_categoricals(x)]
    for estimator in estimators if for_onnx else ():
        vars(estimator).pop("intervals_", None)  # not part of the graph
    required = _find_required_categories(estimators, 0 if for_onnx else MAX_UNPRUNED_CATEGORIES)
    for estimator in estimators:
        placeholders, columns = dict(vars(estimator).get("pruned_columns_", {})), {}
        for index, column in _get_categoricals(estimator).items():
            if not required[index].issuperset(column.levels):
                columns[index] = _select_categories(column, required[index])
                placeholders.setdefault(index, choose_placeholder(column.levels))
        if columns:
            replace_columns(estimator, columns)
            estimator.pruned_columns_ = placeholders
    if for_onnx:
        _insert_placeholders(pruned, estimators)
    return pruned


def restore_categories(estimator: BaseEstimator, X: TableLike) -> None:
    """Append the categories of `X` that the pruned columns lack. No prediction changes."""
    schema, source = estimator.schema_, open_source(X)
    indices = [index for index in estimator.pruned_columns_ if not schema.columns[index].groups]
    schema.encode_table(X, type(estimator).__name__)  # raises if X does not match the schema
    by_name = isinstance(source, Frame) and schema.names is not None
    keys = [schema.labels[index] for index in indices] if by_name else indices
    inferred, columns = Schema.infer_columns(X, keys)[0], {}
    for index, inferred_index in zip(indices, inferred.resolve_columns(keys), strict=True):
        column, categories = schema.columns[index], inferred.columns[inferred_index].levels
        added = [category for category in categories if is_encoded_as_missing(column, category)]
        columns[index] = replace(column, levels=(*column.levels, *added)[:MAX_CATEGORIES])
    replace_columns(estimator, columns)


def _copy_estimators(item: object, copies: dict[int, BaseEstimator]) -> object:
    """Copy the estimators in `item` and their containers, and record them in `copies` by id."""
    if isinstance(item, dict):
        copied = copy.copy(item)  # preserves a subclass such as Bunch
        copied.update({key: _copy_estimators(value, copies) for key, value in item.items()})
        return copied
    if isinstance(item, list | tuple):
        values = [_copy_estimators(value, copies) for value in item]
        return values if isinstance(item, list) else tuple(values)
    if isinstance(item, BaseEstimator) and id(item) not in copies:
        copies[id(item)] = object.__new__(type(item))
        copies[id(item)].__dict__ = _copy_estimators(vars(item), copies)
    return copies.get(id(item), item)


def _get_categoricals(estimator: BaseEstimator) -> dict[int, Column]:
    schema = estimator.schema_
    columns = {index: schema.columns[index] for index in schema.n_categories.nonzero()[0].tolist()}
    return {j: column for j, column in columns.items() if not isinstance(column, ExactColumn)}


def _select_categories(column: Column, categories: set[Category]) -> Column:
    """Return `column` with only `categories`, and without the `unknown_rate` of the full set."""
    indices = [index for index, category in enumerate(column.levels) if category in categories]
    groups = column.groups and tuple(column.groups[index] for index in indices)
    retained = tuple(column.levels[index] for index in indices)
    return replace(column, levels=retained, groups=groups, unknown_rate=None)


def _find_required_categories(estimators: list[BaseEstimator], max_unpruned: int) -> Usage:
    """Return one set per column index, so that equal columns of base estimators remain equal."""
    required: Usage = defaultdict(set)
    distinct_columns: dict[tuple[int, Column], None] = {}
    for estimator in estimators:
        usage = find_used_categories(estimator)
        for index, column in _get_categoricals(estimator).items():
            distinct_columns[index, column] = None
            if index in usage:
                is_small = len(column.levels) <= max_unpruned
                required[index].update(column.levels if is_small else usage[index])
    is_complete = False
    while not is_complete:
        is_complete = True
        for index, column in distinct_columns:
            if conflicts := _find_conflicts(column, required[index]):
                required[index].update(conflicts)
                is_complete = False
    return required


def _find_conflicts(column: Column, required: set[Category]) -> list[Category]:
    """Return unused categories without which `column` would encode some value differently."""
    pruned = _select_categories(column, required)
    if not pruned.levels:
        return []
    removed = [category for category in column.levels if category not in required]
    if choose_placeholder(pruned.levels) != (placeholder := choose_placeholder(column.levels)):
        for category in removed:
            if choose_placeholder((*pruned.levels, category)) == placeholder:
                return [category]
    # A column without a numeric category raises an error for numbers.
    if not is_encoded_as_missing(pruned, 0.5):
        for category in removed:
            number = get_number(category)
            if number is not None and not is_encoded_as_missing(pruned, number):
                return [category]
    # Without these, a float would match any remaining integer that rounds to it.
    if column.matcher.colliding_integers and not pruned.matcher.colliding_integers:
        return column.matcher.colliding_integers
    # These would match a remaining category, as "1" matches 1.
    return [category for category in removed if not is_encoded_as_missing(pruned, category)]


def _insert_placeholders(model: BaseEstimator, estimators: list[BaseEstimator]) -> None:
    """Give each emptied column of `model` its placeholder, in all of `estimators`."""
    placeholders = _get_empty_columns(model)
    for estimator in estimators:
        columns = {
            index: replace(estimator.schema_.columns[index], levels=(placeholders[index],))
            for index in _get_empty_columns(estimator).keys() & placeholders.keys()
        }
        if columns:
            replace_columns(estimator, columns)


def _get_empty_columns(estimator: BaseEstimator) -> dict[int, Category]:
    placeholders = vars(estimator).get("pruned_columns_", {})
    return {j: x for j, x in placeholders.items() if not estimator.schema_.columns[j].levels}

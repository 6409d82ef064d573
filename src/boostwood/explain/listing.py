"""The trees of a `Model` as text and as a data frame, with the input columns' names."""

import datetime as dt
import math
import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.data.columns import NUMBER, Column
from boostwood.explain.formatting import decode_value, format_value
from boostwood.model.model import Model
from boostwood.model.trees import LEAF

if TYPE_CHECKING:
    import polars

MAX_LISTED_CATEGORIES = 12
_MAX_SECONDS = (dt.datetime.max - dt.datetime(1970, 1, 1)).total_seconds()


class _SplitFormatter:
    """Describes the splits of one term of a model."""

    def __init__(self, model: Model, term: Model) -> None:
        self.trees = term.get_trees()
        names = term.schema.get_feature_names(model.schema.labels)
        self.names = [*names, *term.transforms.get_feature_names(names)]
        self.columns = [*term.schema.columns, *[NUMBER] * (len(self.names) - term.schema.n_columns)]
        start = len(self.names) - len(term.transforms.masking)
        self.columns[start:] = [self.columns[j] for j in term.transforms.masking.columns]
        lookups = term.transforms.lookups
        self.columns[start - len(lookups) : start] = lookups.describe_features(self.columns)
        self._has_counts = self.trees.nodes["count"][:1].any()

    def format_size(self, node: np.void) -> str:
        """Return the row count of a node, or its weight if the model has no counts."""
        if not self._has_counts:
            return f"weight {node['weight']:,.6g}"
        return f"{node['count']:,} row{'s' * int(node['count'] != 1)}"

    def partition_categories(self, node: np.void) -> tuple[list[str], list[str]]:
        """Return the categories that go left, and those that go right."""
        column = self.columns[node["feature_index"]]
        codes = column.category_codes.astype(np.intp)
        if column.ordinal:
            goes_left = codes <= node["threshold"]
        else:
            bitset = self.trees.category_bitsets[node["bitset_index"]]
            bits = np.unpackbits(bitset, bitorder="little")
            goes_left = bits[np.where(codes < MAX_CATEGORY_BINS, codes + 1, 0)]
        pairs = list(zip(map(str, column.levels), goes_left.tolist(), strict=True))
        return [name for name, left in pairs if left], [name for name, left in pairs if not left]

    def format_conditions(self, node: np.void) -> tuple[str, str]:
        """Return the conditions of the left and of the right child."""
        name, column = self.names[node["feature_index"]], self.columns[node["feature_index"]]
        if column.kind == "category":
            left, right = (_format_membership(name, c) for c in self.partition_categories(node))
        elif node["threshold"] == math.inf:
            left, right = f"{name} is present", ""
        else:
            threshold = _format_threshold(column, float(node["threshold"]))
            left, right = f"{name} <= {threshold}", f"{name} > {threshold}"
        default = left if node["missing_left"] else right
        default = f"{default} or missing" if default else f"{name} is missing"
        return (default, right) if node["missing_left"] else (left, default)


def _format_membership(name: str, categories: list[str]) -> str:
    if len(categories) < 2:
        return f"{name} = {categories[0]}" if categories else ""
    n_omitted = len(categories) - MAX_LISTED_CATEGORIES
    suffix = f", and {n_omitted:,} more" if n_omitted > 0 else ""
    return f"{name} in {{{', '.join(categories[:MAX_LISTED_CATEGORIES])}{suffix}}}"


def _format_threshold(column: Column, threshold: float) -> str:
    """Format with six significant digits, or more if needed to show one decimal."""
    value = decode_value(column, threshold)
    if isinstance(value, float) and 1e5 <= abs(value) < 1e15:
        return f"{value:.1f}".removesuffix(".0")
    return format_value(value)


def select_tree(model: Model, index: int) -> tuple[Model, int, int]:
    """Return `model` reduced to one tree, the tree's non-negative index, and the tree count."""
    terms = model.split_into_terms()
    n_trees = sum(len(term.get_trees()) for term in terms)
    if not isinstance(index, numbers.Integral):
        raise TypeError(f"tree must be an integer, not {index!r}.")
    if not -n_trees <= index < n_trees:
        raise IndexError(f"Tree index={index} is out of range: the model has {n_trees} trees.")
    offset = index = int(index) % n_trees
    for term in terms:
        if offset < len(trees := term.get_trees()):
            break
        offset -= len(trees)
    selected = replace(term, trees=trees[offset : offset + 1])
    if model.members:
        selected = replace(model, members=[(1.0, selected)])
    return selected, index, n_trees


def to_text(model: Model, index: int) -> str:
    """Return the tree at `index` as indented text."""
    model, index, n_trees = select_tree(model, index)
    formatter = _SplitFormatter(model, model.split_into_terms()[0])
    first, width = formatter.trees.outputs[0], formatter.trees.values.shape[1]
    heading = f"tree {index} of {n_trees} ({', '.join(model.output_names[first : first + width])})"
    return "\n".join(_iterate_lines(formatter, heading))


def _iterate_lines(formatter: _SplitFormatter, heading: str) -> Iterator[str]:
    stack = [(0, heading, "")]
    while stack:
        index, line, indent = stack.pop()
        node = formatter.trees.nodes[index]
        if node["feature_index"] == LEAF:
            values = ", ".join(f"{value + 0.0:.4g}" for value in formatter.trees.values[index])
            yield f"{line}: {values} ({formatter.format_size(node)})"
            continue
        yield line
        left, right = formatter.format_conditions(node)
        stack.append((node["left"] + 1, f"{indent}`- {right}", f"{indent}   "))
        stack.append((node["left"], f"{indent}|- {left}", f"{indent}|  "))


def to_frame(model: Model) -> "polars.DataFrame":
    """Return a data frame with one row for each node of each tree."""
    import polars as pl

    frames, n_trees = [], 0
    for term in model.split_into_terms():
        frames.append(_create_term_frame(model, term).with_columns(pl.col("tree") + n_trees))
        n_trees += len(term.get_trees())
    return pl.concat(frames, how="vertical_relaxed")


def _create_term_frame(model: Model, term: Model) -> "polars.DataFrame":
    import polars as pl

    formatter = _SplitFormatter(model, term)
    trees, nodes, width = formatter.trees, formatter.trees.nodes, formatter.trees.values.shape[1]
    tree_indices = np.repeat(np.arange(len(trees)), np.diff(trees.roots))
    features, is_split = np.maximum(nodes["feature_index"], 0), nodes["feature_index"] != LEAF
    kinds = np.array([column.kind for column in formatter.columns])[features]
    origins = np.array([float(column.origin) for column in formatter.columns])[features]
    is_categorical = is_split & (kinds == "category")

    def mask_values(mask: np.ndarray, values: np.ndarray | pl.Series) -> pl.Expr:
        values = np.ascontiguousarray(values) if isinstance(values, np.ndarray) else values
        return pl.when(pl.Series(mask)).then(pl.Series(values))

    def convert_thresholds(kind: str, dtype: pl.DataType) -> pl.Expr:
        mask = is_split & (kinds == kind) & (np.abs(nodes["threshold"]) < _MAX_SECONDS)
        microseconds = np.rint(np.where(mask, nodes["threshold"], 0) * 1e6).astype(np.int64)
        return mask_values(mask, microseconds).cast(dtype)

    left_categories = [formatter.partition_categories(node)[0] for node in nodes[is_categorical]]
    categories = pl.Series(left_categories or [[]], dtype=pl.List(pl.String))
    output_names = pl.Series(model.output_names).gather(trees.outputs[tree_indices])
    return pl.select(
        tree=pl.Series(tree_indices),
        node=pl.Series(np.arange(len(nodes)) - trees.roots[tree_indices]),
        left=mask_values(is_split, nodes["left"].astype(np.int64)),
        right=mask_values(is_split, nodes["left"].astype(np.int64) + 1),
        column=mask_values(is_split, pl.Series(formatter.names).gather(features)),
        threshold=mask_values(is_split & (kinds == "number"), nodes["threshold"] + origins),
        date=convert_thresholds("datetime", pl.Datetime("us")),
        duration=convert_thresholds("duration", pl.Duration("us")),
        levels=mask_values(
            is_categorical, categories.gather(np.maximum(np.cumsum(is_categorical) - 1, 0))
        ),
        missing_left=mask_values(is_split, nodes["missing_left"]),
        gain=mask_values(is_split, nodes["gain"]),
        count=pl.Series(nodes["count"].astype(np.int64)),
        weight=pl.Series(nodes["weight"].copy()),
        output=mask_values(np.full(len(nodes), width == 1), output_names),
        value=mask_values(~is_split, trees.values[:, 0] if width == 1 else trees.values),
    )

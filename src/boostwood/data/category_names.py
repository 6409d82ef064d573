"""Naming the categories of hashed columns from the cells of a table."""

from boostwood.data.exact_columns import HashedColumn
from boostwood.data.schema import Schema
from boostwood.data.series import factorize_column
from boostwood.data.types import TableLike


def name_categories(schema: Schema, X: TableLike) -> Schema:
    """Return a schema that encodes as `schema` does, and can decode every category of `X`."""
    columns = list(schema.columns)
    for j, column in enumerate(columns):
        if isinstance(column, HashedColumn):
            columns[j] = column.add_levels(factorize_column(schema.read_raw_column(X, j)).values)
    return schema if tuple(columns) == schema.columns else schema.replace_columns(columns)

"""Access to the values of a Polars column that has a user's name.

Most methods of a Series select it by its name, and fail if that is a pattern, such as `^a$`.
"""

import polars as pl


def strip_name(column: pl.Series) -> pl.Series:
    """Return `column` without its name, so that all of its methods work."""
    return column.alias("")

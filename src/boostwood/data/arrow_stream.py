"""Tables that arrive as an Arrow C stream, which may be readable only once."""

from collections.abc import Iterable
from typing import cast

from narwhals import dependencies as libraries


def read_arrow_stream[Table](X: Table) -> Table:
    """Return the table of a stream, such as a `RecordBatchReader` or a DuckDB relation.

    Anything else is returned unchanged. A function that reads `X` twice must call this first.
    """
    table_type = type(X)  # On an instance, a data frame would search its columns.
    if hasattr(table_type, "__array__") or not hasattr(table_type, "__arrow_c_stream__"):
        return X
    arrow = libraries.get_pyarrow()
    if arrow is not None and isinstance(X, arrow.RecordBatchReader):
        table = X.read_all()  # Polars would lose the order of a dictionary.
    else:
        import polars  # slow to import

        table = polars.DataFrame(cast(Iterable[object], X))
    if not len(table):
        raise ValueError(
            f"The {table_type.__name__} has no rows. An Arrow stream can be read only once: read "
            "it into a table to use it again."
        )
    return cast(Table, table)

"""Dask frames and arrays as lists of aligned partitions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import dask.array
import numpy as np
from dask.delayed import Delayed
from dask.typing import Key
from distributed import Future

from boostwood.estimators.base import is_dask_collection

if TYPE_CHECKING:
    import dask.dataframe
    import pandas as pd

type DaskTable = dask.array.Array | dask.dataframe.DataFrame
type Partition = np.ndarray | pd.DataFrame | pd.Series
# A partition of X, followed by the matching partition, scalar or None of each per-row argument.
type DelayedPartition = tuple[Delayed, *tuple[object, ...]]

_ALIGNMENT_HINT = "Select them from one frame, or rechunk them to equal chunks."


def require_dask_collection(value: object, name: str) -> DaskTable:
    if not is_dask_collection(value):
        raise TypeError(
            f"{name} must be a Dask collection like the other arguments, "
            f"not {type(value).__name__}."
        )
    return cast(DaskTable, value)


def align_partitions(
    X: DaskTable, row_arguments: Mapping[str, object], table_name: str = "X"
) -> list[DelayedPartition]:
    """Return the partitions of `X` with those of `row_arguments`, which may be None or scalars."""
    if getattr(X, "ndim", 0) != 2:
        raise ValueError(f"{table_name} must be a Dask frame or a two-dimensional Dask array.")
    table_partitions = _split_collection(X)
    arguments: list[Sequence[object]] = []
    for name, values in row_arguments.items():
        if values is None or np.isscalar(values):
            arguments.append([values] * len(table_partitions))
            continue
        arguments.append(_split_collection(require_dask_collection(values, name)))
        if len(arguments[-1]) != len(table_partitions):
            raise ValueError(
                f"The partitions of {table_name} and {name} are not aligned: {table_name} has "
                f"{len(table_partitions)} and {name} has {len(arguments[-1])}. {_ALIGNMENT_HINT}"
            )
    return list(zip(table_partitions, *arguments, strict=True))


def _split_collection(collection: DaskTable) -> list[Delayed]:
    # Graph optimization would fuse the files of a narrow selection, such as y, but not those of X.
    if not isinstance(collection, dask.array.Array):
        return list(collection.to_delayed(optimize_graph=False))
    if collection.ndim > 1 and collection.numblocks[1] > 1:
        collection = collection.rechunk({1: -1})
    return list(collection.to_delayed(optimize_graph=False).ravel())  # type: ignore[no-untyped-call]


def find_source_keys(X: DaskTable, keys: list[Key]) -> list[Key]:
    """Return, for each partition key, the key at the start of its chain of single-input tasks.

    A worker may hold that key's data. `futures_of` is insufficient: it misses futures within tasks.
    """
    graph, source_keys = dict(X.__dask_graph__()), []
    for key in keys:
        for _ in range(len(graph)):
            task = graph.get(key)
            if task is None or isinstance(task, Future):
                break
            if len(dependencies := list(getattr(task, "dependencies", ()))) != 1:
                break  # The task is a data source, or combines several partitions.
            key = dependencies[0]
        source_keys.append(getattr(graph.get(key), "key", key))
    return source_keys


def check_row_counts(
    index: int, X: Partition, row_arguments: Mapping[str, Partition | None]
) -> int:
    """Return the row count of the computed partition `index`, which all arguments must have."""
    for name, values in row_arguments.items():
        if values is not None and np.ndim(values) and len(values) != X.shape[0]:
            raise ValueError(
                f"The partitions of X and {name} are not aligned: partition {index} has "
                f"{X.shape[0]:,} rows of X and {len(values):,} of {name}. {_ALIGNMENT_HINT}"
            )
    return int(X.shape[0])

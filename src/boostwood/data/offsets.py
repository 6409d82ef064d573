"""Per-row offsets of the raw scores, from an argument or from a column of `X`."""

from dataclasses import replace

import numpy as np

from boostwood.data.dataset import Dataset
from boostwood.data.encoded import count_rows, get_dense_columns
from boostwood.data.schema import Schema
from boostwood.data.types import Array, ColumnKey, Encoded, VectorLike

type OffsetLike = VectorLike | float | None


def read_offset(offset: OffsetLike, n_rows: int, n_outputs: int) -> Array | None:
    """Validate the argument `offset`, and broadcast it to shape (n_rows, n_outputs)."""
    if offset is None:
        return None
    values = np.asarray(offset, np.float64)
    if values.shape not in ((), (n_rows,), (n_rows, n_outputs)):
        raise ValueError(
            f"offset must have shape ({n_rows},) or ({n_rows}, {n_outputs}), not {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("offset must be finite, without missing values.")
    return np.broadcast_to(
        values.reshape(len(values), -1) if values.ndim else values, (n_rows, n_outputs)
    )


def find_offset_column(schema: Schema, offset_column: ColumnKey | None) -> int | None:
    """Return the index of `offset_column`, which must be numeric."""
    if offset_column is None:
        return None
    (index,) = schema.resolve_columns([offset_column])
    if schema.columns[index].kind != "number" or not schema.columns[index].is_passthrough:
        raise ValueError(f"offset_column {schema.labels[index]!r} must hold numbers.")
    return index


def read_offset_column(features: Encoded, schema: Schema, index: int) -> Array:
    """Return the column at `index` as offsets of shape (n_rows, 1), in host memory."""
    column = get_dense_columns(features, [index])[index]
    values = column[np.arange(count_rows(features))].astype(np.float64)
    if not np.isfinite(values).all():
        label = schema.labels[index]
        raise ValueError(f"offset_column {label!r} must be finite, without missing values.")
    return values[:, None]


def add_offset_column(dataset: Dataset, index: int, n_outputs: int) -> Dataset:
    """Return `dataset` with the column at `index` as the offset of every output."""
    partitions = dataset.map_partitions(
        lambda features, _: read_offset_column(features, dataset.schema, index)
    )
    offset = np.concatenate([np.zeros((0, 1)), *partitions])
    return replace(dataset, offset=np.broadcast_to(offset, (len(dataset), n_outputs)))

"""A worker's first pass over its partitions.

It keeps their targets, weights and offsets, and determines, together with the other workers, the
schema, the task and the global index of each row.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd

from boostwood.boosting.params import BoostParams
from boostwood.boosting.tasks import Task, read_target
from boostwood.dask.collective import DaskCollective
from boostwood.dask.communicator import Communicator
from boostwood.dask.dataset import DaskDataset, FeatureStream
from boostwood.dask.partitions import Partition, check_row_counts
from boostwood.dask.schema_inference import TableSummary, merge_summaries
from boostwood.data.offsets import read_offset
from boostwood.data.schema import Schema
from boostwood.data.targets import (
    check_sample_weight,
    encode_labels,
    encode_numeric_target,
    split_target_columns,
)
from boostwood.data.types import Array, Encoded
from boostwood.limits import MAX_ROWS, check_limit


@dataclass
class PartitionLabels:
    """The target, weights and offset of a partition's rows with a positive weight."""

    y: Partition
    weight: Array | None
    offset: Array | None


class DatasetLoader:
    """Loads the local partitions `indices` of the training set or the validation set.

    `dataset_index` is 0 or 1 respectively. The constructor reads the partitions once, and with
    `infers_schema` it also summarizes their columns.
    """

    def __init__(
        self,
        params: BoostParams,
        estimator_name: str,
        communicator: Communicator,
        dataset_index: int,
        indices: list[int],
        infers_schema: bool = False,
    ) -> None:
        self.params, self.estimator_name, self.communicator = params, estimator_name, communicator
        self.dataset_index, self.infers_schema = dataset_index, infers_schema
        self._summary: TableSummary | None = None
        self._summary_lock = threading.Lock()  # The worker's threads read partitions concurrently.
        # By partition index: the row count, and the retained rows or None for all rows.
        self._row_selections: dict[int, tuple[int, Array | None]] = {}
        results = communicator.map_partitions(self._read_labels, dataset_index, indices, True)
        self._labels = {
            index: labels for index, labels in zip(indices, results, strict=True) if labels
        }
        self.collective = self._create_collective()

    def _read_labels(
        self,
        index: int,
        X: Partition,
        y: Partition,
        sample_weight: Partition | None,
        offset: Partition | None,
    ) -> PartitionLabels | None:
        row_arguments = {"y": y, "sample_weight": sample_weight, "offset": offset}
        n_rows = check_row_counts(index, X, row_arguments)
        if n_rows == 0 or (sample_weight is not None and np.asarray(sample_weight == 0).all()):
            return None
        weight = check_sample_weight(sample_weight, n_rows)
        rows = None if weight is None or weight.all() else np.flatnonzero(weight)
        self._row_selections[index] = n_rows, rows
        if self.infers_schema:
            summary = TableSummary(_take_rows(X, rows), self.params.categorical_features)
            with self._summary_lock:
                self._summary = merge_summaries(self._summary, summary)
        # Copy, because a column can be a view that keeps the whole partition in memory.
        return PartitionLabels(
            _take_rows(y, rows).copy(),
            None if weight is None else _take_rows(weight, rows),
            None if offset is None else np.array(_take_rows(offset, rows)),
        )

    def _create_collective(self) -> DaskCollective:
        local_sizes = {index: len(labels.y) for index, labels in self._labels.items()}
        sizes = self.communicator.allgather_items(local_sizes)
        if not sizes:
            raise ValueError("X has no rows, or sample_weight is zero for every row.")
        n_rows = sum(sizes.values())
        check_limit(n_rows, MAX_ROWS, "rows")
        starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        sizes_by_start = {starts[index]: size for index, size in local_sizes.items()}
        return DaskCollective(self.communicator, sizes_by_start, n_rows)

    def infer_schema(self) -> Schema:
        summary = self.communicator.allreduce_value(self._summary, merge_summaries)
        self._summary = None
        assert summary is not None  # The table has rows.
        return summary.create_schema(self.params.monotonic_cst)

    def infer_task(self) -> Task:
        local_rows = self._select_target_rows([labels.y for labels in self._labels.values()])
        [y] = self.communicator.allreduce_value(
            local_rows, lambda first, second: self._select_target_rows(first + second)
        )
        return read_target(self.params, y, len(y))[0]

    def _select_target_rows(self, targets: list[Partition]) -> list[Partition]:
        """Reduce `targets` to at most one that gives the same task.

        It has one row of each class, or else the row with the maximum of each column.
        """
        selections = []
        for y in targets:
            if self.params.is_classifier and len(split_target_columns(y)) == 1:
                rows = np.unique(encode_labels(y)[1], return_index=True)[1]
            else:
                rows = np.unique(encode_numeric_target(y).argmax(axis=0))
            selections.append(_take_rows(y, rows))
        if len(selections) <= 1:
            return selections
        concatenate = np.concatenate if isinstance(selections[0], np.ndarray) else pd.concat
        return self._select_target_rows([concatenate(selections)])

    def create_dataset(self, schema: Schema, task: Task) -> DaskDataset:
        """Encode the labels. This releases them, so it can be called only once."""
        chunks = [
            (
                task.encode_target(labels.y, len(labels.y)),
                labels.weight,
                read_offset(labels.offset, len(labels.y), task.n_outputs),
            )
            for labels in self._labels.values()
        ]
        self._labels.clear()
        # A worker without rows takes the dtypes and shapes from another worker.
        local_empty = [[None if x is None else x[:0].copy() for x in chunk] for chunk in chunks[:1]]
        [empty] = self.communicator.allreduce_value(local_empty, lambda x, y: x or y)
        target, weight, offset = (
            None if field[0] is None else np.concatenate(field)
            for field in zip(empty, *chunks, strict=True)
        )
        assert target is not None
        features = self.create_stream(schema)
        n_extracted = schema.n_features - schema.n_columns  # in a warm start
        return DaskDataset(
            schema, features, target, weight, offset, None, self.collective, n_extracted
        )

    def create_stream(self, schema: Schema) -> FeatureStream:
        """Return the features of the local partitions, encoded by `schema`."""
        indices = sorted(self._row_selections)
        local_slices = dict(zip(indices, self.collective.local_slices.values(), strict=True))

        def map_partitions[T](function: Callable[[Encoded, slice], T]) -> list[T]:
            return self.communicator.map_partitions(
                lambda index, X: function(self._encode_rows(schema, index, X), local_slices[index]),
                self.dataset_index,
                indices,
            )

        return FeatureStream(map_partitions, schema.n_features, self.collective)

    def _encode_rows(self, schema: Schema, index: int, X: Partition) -> Encoded:
        n_rows, rows = self._row_selections[index]
        if X.shape[0] != n_rows:
            raise ValueError(
                f"Partition {index} of X had {n_rows:,} rows, and now has {X.shape[0]:,}. It is "
                "computed several times and must be deterministic. Call persist() on X."
            )
        # The value checks assume a random sample, but one partition can hold all rare categories.
        X = _take_rows(X, rows)
        return schema.encode_table(X, self.estimator_name, self.params.n_jobs, checks_values=False)


def _take_rows(values: Partition, rows: Array | None) -> Partition:
    if rows is None or np.ndim(values) == 0:
        return values
    return values.iloc[rows] if hasattr(values, "iloc") else values[rows]

"""`Dataset`: encoded features with their per-row target, weight, offset and group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import sklearn

from boostwood.data.encoded import append_columns, take_rows
from boostwood.data.sampling import SAMPLE_ROWS, sample_local_rows
from boostwood.data.schema import Schema
from boostwood.data.series import RawColumn
from boostwood.data.types import Array, Encoded, RandomStateLike
from boostwood.parallel.collective import Collective


@dataclass(frozen=True)
class Dataset:
    """The local rows of a training or validation set.

    A fold is a mask over the rows, never a slice: bin thresholds, row sampling and gradient
    quantization depend on the row count and on each row's index.

    In distributed training every worker holds a subclass that streams its partitions. Code that
    must run there reads `features` only through `map_partitions` and the `gather` methods, and
    sums over rows only through `collective`.
    """

    schema: Schema
    features: Encoded  # the schema's columns, then `n_derived_features` derived features
    target: Array  # values or class indices, of shape (n_rows,) or (n_rows, n_targets)
    weight: Array | None = None
    offset: Array | None = None  # added to the raw scores, of shape (n_rows, n_outputs)
    group: Array | None = None  # group indices; a group is never split between folds
    cluster: Collective | None = None  # set in distributed training
    n_derived_features: int = 0  # including those of the schema's extractors
    # Returns a column's cells, for fitting an extractor. None on a cluster and in a row subset.
    read_raw_column: Callable[[int], RawColumn] | None = None

    def __len__(self) -> int:
        return len(self.target)

    @property
    def collective(self) -> Collective:
        """The reductions over the rows of all workers."""
        return self.cluster or Collective(len(self))

    @property
    def n_categories(self) -> Array:
        """The number of categories of each feature, 0 for a numeric feature."""
        return np.append(self.schema.n_categories, np.zeros(self.n_derived_features, np.int64))

    def get_row_weights(self) -> Array:
        """Return `weight`, or 1 for each row if it is None."""
        return np.ones(len(self)) if self.weight is None else self.weight

    def take_weights(self, rows: Array) -> Array | None:
        """Return the weights of `rows`, or None if `weight` is None."""
        return None if self.weight is None else self.weight[rows]

    def get_row_offsets(self) -> Array:
        """Return the offsets of the first output, or 0 for each row if `offset` is None."""
        return np.zeros(len(self)) if self.offset is None else self.offset[:, 0]

    def map_partitions[T](self, function: Callable[[Encoded, slice], T]) -> list[T]:
        """Return `function(features, local_rows)` for each local partition, in row order."""
        return [function(self.features, slice(0, len(self)))]

    def gather_features(self, rows: Array) -> Encoded:
        """Return the features of every worker's `rows`, a subset of `sample_indices()`."""
        return take_rows(self.features, rows)

    def append_features(self, compute: Callable[[Encoded, Array | slice], list[Array]]) -> Self:
        """Return the dataset with the derived features `compute(features, local_rows)`."""
        columns = compute(self.features, slice(0, len(self)))
        return replace(
            self,
            features=append_columns(self.features, columns),
            n_derived_features=self.n_derived_features + len(columns),
        )

    def sample_indices(self, size: int = SAMPLE_ROWS) -> Array:
        """Return the local row indices of a sample of at most `size` rows over all workers."""
        return sample_local_rows(self.collective, size)

    def sample_features(self, size: int = SAMPLE_ROWS) -> Encoded:
        """Return the features of `sample_indices(size)`, gathered from all workers."""
        return self.gather_features(self.sample_indices(size))

    def sample_values(self, values: Array, size: int = SAMPLE_ROWS) -> Array:
        """Return the per-row `values` of `sample_indices(size)`, gathered from all workers."""
        return self.collective.allgather_rows(values, self.sample_indices(size))

    def gather_rows(self, rows: Array) -> "Dataset":
        """Return every worker's `rows`, a subset of `sample_indices()`, as a local dataset."""
        features = self.gather_features(rows)
        target = self.collective.allgather_rows(self.target, rows)
        weight, offset, group = (
            None if values is None else self.collective.allgather_rows(values, rows)
            for values in (self.weight, self.offset, self.group)
        )
        return Dataset(
            self.schema, features, target, weight, offset, group, None, self.n_derived_features
        )

    def drop_zero_weight_rows(self) -> "Dataset":
        """Return the rows with a positive weight."""
        if self.weight is None or self.weight.all():
            return self
        return self.gather_rows(self.weight > 0)

    def select_output(self, target_index: int, outputs: slice) -> Self:
        """Return the dataset with one target, as a vector, and with the offsets of `outputs`."""
        offset = None if self.offset is None else self.offset[:, outputs]
        return replace(self, target=self.target[:, target_index], offset=offset)

    def split_rows(
        self, validation_size: float, stratify: bool, random_state: RandomStateLike
    ) -> tuple["Dataset", "Dataset"]:
        """Return a training and a validation set, drawn by `train_test_split`, in row order.

        With `stratify`, a class's only row is a training row.
        """
        rows, labels = np.arange(len(self)), None
        if stratify:
            rows = rows[np.bincount(self.target)[self.target] > 1]
            labels = self.target[rows]
        _, validation_rows = sklearn.model_selection.train_test_split(
            rows, test_size=validation_size, stratify=labels, random_state=random_state
        )
        train_rows = np.delete(np.arange(len(self)), validation_rows)
        return self.gather_rows(train_rows), self.gather_rows(np.sort(validation_rows))


def concatenate_labels(datasets: Sequence[Dataset]) -> Dataset:
    """Return the targets, weights and offsets of a training set and an optional validation set.

    The result has no features: a booster reads them from a binned matrix of the same rows. It has
    groups if both sets do, and they have none in common.
    """
    if len(datasets) == 1:
        return datasets[0]
    train_set, validation_set = datasets

    def concatenate_field(field: list[Array | None], default: float) -> Array | None:
        shapes = [values.shape[1:] for values in field if values is not None]
        if not shapes:
            return None
        return np.concatenate(
            [
                np.full((len(dataset), *shapes[0]), default) if values is None else values
                for dataset, values in zip(datasets, field, strict=True)
            ]
        )

    group = None
    if train_set.group is not None and validation_set.group is not None:
        group = np.append(train_set.group, validation_set.group + train_set.group.max() + 1)
    return Dataset(
        train_set.schema,
        features=[],
        target=np.concatenate([train_set.target, validation_set.target]),
        weight=concatenate_field([train_set.weight, validation_set.weight], 1.0),
        offset=concatenate_field([train_set.offset, validation_set.offset], 0.0),
        group=group,
        cluster=train_set.cluster and train_set.cluster.concatenate_rows(validation_set.collective),
    )

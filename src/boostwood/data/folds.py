"""Assigning rows to the folds of the internal cross-validation."""

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import mix_seed
from boostwood.data.types import Array
from boostwood.parallel.collective import Collective

NO_FOLD = -1  # marks rows that are never used for validation
MIN_CLASS_ROWS = 3  # the rows of a smaller class get NO_FOLD


def assign_folds(
    n_rows: int,
    n_folds: int,
    seed: int,
    class_indices: Array | None,
    group_indices: Array | None,
    collective: Collective | None = None,
) -> Array:
    """Return the int8 fold index of each local row, stratified by `class_indices`.

    Rows with equal `group_indices` get the same fold. Rows that are never used for validation get
    `NO_FOLD`. The result does not depend on how the rows are distributed among workers.
    """
    collective = collective or Collective(n_rows)
    if group_indices is not None:
        return _assign_group_folds(n_folds, seed, class_indices, group_indices, collective)
    if class_indices is None:
        class_indices, ranks = np.zeros(n_rows, np.int32), collective.global_indices
        counts = sizes = np.array([collective.n_rows])
    else:
        n_classes = 1 + int(collective.allreduce_max(class_indices.max(initial=0)))
        counts = collective.count_indices(class_indices, n_classes)
        ranks = collective.compute_class_ranks(class_indices, n_classes)
        sizes = counts * (counts >= MIN_CLASS_ROWS)
    strata = np.column_stack([np.cumsum(counts) - counts, sizes, np.cumsum(sizes) - sizes])
    folds, class_indices = np.empty(n_rows, np.int8), np.ascontiguousarray(class_indices, np.int32)
    _fill_folds(np.asarray(ranks, np.int64), class_indices, strata, n_folds, seed, folds)
    return folds


def _assign_group_folds(
    n_folds: int, seed: int, classes: Array | None, groups: Array, collective: Collective
) -> Array:
    """Assign folds to whole groups, each stratified by its largest class index."""
    n_groups, group_classes = int(collective.allreduce_max(groups.max(initial=0))) + 1, None
    if classes is not None:
        group_classes = np.zeros(n_groups, classes.dtype)
        np.maximum.at(group_classes, groups, classes)
        group_classes = collective.allreduce_max(group_classes)
    folds = assign_folds(n_groups, n_folds, seed, group_classes, None)
    if (folds == NO_FOLD).all():  # too few groups to stratify
        folds = assign_folds(n_groups, n_folds, seed, None, None)
    return folds.take(groups)


@inline
def _permute_index(index: int, size: int, seed: int) -> int:
    """Return the image of `index` under a pseudorandom permutation of `range(size)`.

    The permutation is a Feistel network on an even number of bits, with cycle walking.
    """
    half_bits = 1
    while 1 << 2 * half_bits < size:
        half_bits += 1
    mask = (1 << half_bits) - 1
    while True:
        high, low = index >> half_bits, index & mask
        for step in range(4):
            high, low = low, high ^ (mix_seed(seed + step, low) & mask)
        index = high << half_bits | low
        if index < size:
            return index


@kernel
def _fill_folds(
    ranks: Array, classes: Array, strata: Array, n_folds: int, seed: int, folds: Array
) -> None:
    """Shuffle each class, and assign the folds round-robin.

    Without the shuffle, a sorted table would put near-identical rows into every fold, and the
    validation loss would reward overfitting.
    """
    for row in range(len(ranks)):
        stratum = strata[classes[row]]
        first_rank, size, offset = stratum[0], stratum[1], stratum[2]
        folds[row] = NO_FOLD
        if size:
            index = _permute_index(ranks[row] - first_rank, size, mix_seed(seed, classes[row]))
            folds[row] = (offset + index) % n_folds

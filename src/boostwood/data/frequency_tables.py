"""Frequency tables: one row per combination of values, with its observation count as weight.

Validating on such a row would remove all its observations from training. They are therefore
divided among the folds.
"""

from collections.abc import Callable

import numpy as np

from boostwood.data.dataset import Dataset
from boostwood.data.sampling import SAMPLE_ROWS
from boostwood.data.types import Array, Encoded

N_SUBSETS = 12  # divisible by 3, 4 and 6 folds
MIN_MEAN_COUNT = 2


def is_frequency_table(train_set: Dataset, hash_rows: Callable[[Encoded], Array]) -> bool:
    """Return whether the weights are counts of otherwise identical observations."""
    if train_set.weight is None or train_set.collective.n_rows > SAMPLE_ROWS:
        return False
    weights = train_set.sample_values(train_set.weight)
    if weights.mean() < MIN_MEAN_COUNT or weights.max() >= 2**53 or (weights % 1).any():
        return False
    dataset = train_set.gather_rows(train_set.sample_indices())
    hashes, n_rows, n_categories = hash_rows(dataset.features), len(dataset), dataset.n_categories
    pairs = np.column_stack([hashes, dataset.target.astype(np.float64).view(np.int64)])
    if len(np.unique(pairs, axis=0)) < n_rows:  # aggregation would have merged equal rows
        return False
    n_distinct, n_targets = len(np.unique(hashes)), len(np.unique(dataset.target, axis=0))
    # With one categorical column, no other row is informative about a validation row. If all its
    # categories are singletons, they may have become missing values, which leaves one distinct row.
    if len(n_categories) == 1 and (n_distinct == 1 or (n_categories[0] and n_distinct == n_rows)):
        return True
    # Observations can share a target only if it has few distinct values.
    return n_distinct < 0.9 * n_rows and n_targets <= max(n_rows // 4, 2)


def split_counts(counts: Array, seed: int) -> tuple[Array, Array, Array]:
    """Assign each observation a random subset. Return each nonempty (row, subset) and its count."""
    probabilities = np.full(N_SUBSETS, 1 / N_SUBSETS)
    subset_counts = np.random.default_rng(seed).multinomial(counts.astype(np.int64), probabilities)
    rows, subsets = np.nonzero(subset_counts)
    return rows, subsets, subset_counts[rows, subsets].astype(np.float64)

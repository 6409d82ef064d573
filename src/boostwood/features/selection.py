"""Selecting and sampling the input columns from which features are derived.

`encoding_targets`, of shape (n_targets, n_rows), are what the features should predict: regression
targets, or one-hot class indicators.
"""

import numpy as np

from boostwood.data.dataset import Dataset
from boostwood.data.encoded import count_rows, get_dense_columns
from boostwood.data.types import Array, Encoded

MAX_ENCODING_TARGETS = 8
FIT_SAMPLE_ROWS, SMALL_SAMPLE_ROWS = 20_000, 1000
MAX_MAGNITUDE = 1e150  # The square of a larger value may overflow.
# Up to this many categories, the gain by chance is too small to hide the effect of another column.
MAX_LOW_CARDINALITY = 12
MIN_Z_SCORE = 3.0


def stack_numeric_columns(features: Encoded, indices: Array) -> Array:
    """Return a float64 matrix by [column, row], with NaN for values beyond MAX_MAGNITUDE."""
    values = np.array(list(get_dense_columns(features, indices.tolist()).values()), np.float64)
    values[np.abs(values) > MAX_MAGNITUDE] = np.nan
    return values


def find_dense_columns(train_set: Dataset, candidates: Array) -> Array:
    """Return the `candidates` with at least 10% nonzero values, which are cheap to densify."""
    sample = train_set.sample_features(SMALL_SAMPLE_ROWS)
    if isinstance(sample, list | np.ndarray):
        n_nonzero = np.count_nonzero(sample, axis=1 if isinstance(sample, list) else 0)
    else:
        n_nonzero = np.bincount(sample.indices[sample.data != 0], minlength=sample.shape[1])
    return candidates.compress(np.asarray(n_nonzero)[candidates] >= 0.1 * count_rows(sample))


def find_unrelated_categories(
    train_set: Dataset, candidates: Array, encoding_targets: Array
) -> list[int]:
    """Return the categorical `candidates` whose category means pass a chi-squared test of
    homogeneity for every target."""
    if not len(candidates):
        return []
    rows, collective = train_set.sample_indices(), train_set.collective
    columns = get_dense_columns(train_set.gather_features(rows), candidates.tolist())
    targets = collective.allgather_rows(encoding_targets.T, rows).T
    weight = np.ones(targets.shape[1])
    if train_set.weight is not None:
        weight = collective.allgather_rows(train_set.weight, rows)
    targets = (targets - np.average(targets, 1, weight)[:, None]) * weight
    unrelated = []
    for index, column in columns.items():
        codes = np.nan_to_num(column + 1).astype(np.intp)
        squared_weights = np.bincount(codes, weight**2)
        is_present = squared_weights > 0
        n_degrees = max(int(is_present.sum()) - 1, 1)
        z_scores = [0.0]
        for target in targets[targets.any(axis=1)]:
            variance = (target**2).sum() / squared_weights.sum()
            category_sums = np.bincount(codes, target)[is_present]
            chi_squared = (category_sums**2 / squared_weights[is_present]).sum() / variance
            z_scores.append((chi_squared - n_degrees) / np.sqrt(2 * n_degrees))
        if np.max(z_scores) < MIN_Z_SCORE:
            unrelated.append(index)
    return unrelated

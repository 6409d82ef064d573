"""Synthetic background rows, by which SHAP attributes derived features to their source columns."""

import numpy as np

from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.features.selection import SMALL_SAMPLE_ROWS, stack_numeric_columns
from boostwood.features.transforms import FeatureTransforms
from boostwood.parallel.blas import limit_blas_threads

type Background = tuple[Array, Array]  # column indices, and their values by [column, row]

BACKGROUND_ROWS, BACKGROUND_COLUMNS = 128, 32


def draw_background(transforms: FeatureTransforms, train_set: Dataset, gains: Array) -> Background:
    """Draw rows for `transforms.numeric_columns` and for the columns with the highest `gains`.

    The rows have the quantiles and rank correlations of the training set (the method of Iman and
    Conover), but are not training rows.
    """
    top_columns = np.argsort(-gains, kind="stable")[:BACKGROUND_COLUMNS]
    indices = np.union1d(transforms.numeric_columns, top_columns[gains[top_columns] > 0])
    values = stack_numeric_columns(train_set.sample_features(SMALL_SAMPLE_ROWS), indices)
    n_rows, rng = values.shape[1], np.random.default_rng(0)
    sorted_values, n_present = np.sort(values), (values == values).sum(axis=1, keepdims=True)
    ranks = np.array(
        [
            sorted_column.searchsorted(column) + sorted_column.searchsorted(column, "right")
            for sorted_column, column in zip(sorted_values, values, strict=True)
        ]
    )
    ranks = np.where(values == values, ranks - n_present, 0.0)
    with limit_blas_threads():
        draws = ranks @ rng.normal(size=(n_rows, BACKGROUND_ROWS // 2))
    draws = np.hstack([draws, -draws])
    draws[rng.random(draws.shape) * n_rows >= n_present] = np.nan
    n_drawn = np.maximum((draws == draws).sum(axis=1, keepdims=True), 1)
    quantiles = (draws.argsort(kind="stable").argsort() + 0.5) / n_drawn
    value_ranks = np.minimum(quantiles * n_present, n_rows - 1).astype(np.intp)
    result = np.where(draws == draws, np.take_along_axis(sorted_values, value_ranks, 1), np.nan)
    return indices, train_set.collective.broadcast_value(result)

"""Linear projections of the numeric columns, which capture trends that trees learn slowly."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.features.selection import FIT_SAMPLE_ROWS, stack_numeric_columns
from boostwood.parallel.blas import limit_blas_threads

MAX_PROJECTED_COLUMNS = 256
MIN_RELATIVE_VARIANCE = 1e-8  # A principal component with less may be rounding error.
MIN_ROWS_PER_DEGREE = 25  # of freedom, so that a projection does not overfit its training rows


@dataclass(frozen=True)
class Projection:
    """Feature `i` is the sum over `columns`, in order, of `weights[i] * (clip(x) - center)`.

    `x` is clipped to `lower` and `upper`. A missing value adds 0.
    """

    columns: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    lower: Array = field(default_factory=lambda: np.zeros(0))
    upper: Array = field(default_factory=lambda: np.zeros(0))
    center: Array = field(default_factory=lambda: np.zeros(0))
    weights: Array = field(default_factory=lambda: np.zeros((0, 0)))  # [feature, column]

    def __len__(self) -> int:
        return len(self.weights)

    def get_source_columns(self) -> list[Array]:
        return [self.columns] * len(self)

    def get_feature_names(self, column_names: Sequence[str]) -> list[str]:
        return [f"projection {index + 1}" for index in range(len(self))]

    @cached_property
    def packed_terms(self) -> Array:
        """For each column: `lower`, `upper`, `center`, and its weight in each feature."""
        terms = np.vstack([self.lower, self.upper, self.center, *self.weights]).T
        if len(terms) != len(self.columns):
            raise ValueError("Projection needs bounds, a center and weights for each column.")
        return np.ascontiguousarray(terms)

    def fill_features(self, table: Array, indices: Array, out: Array) -> None:
        _fill_projections(self.packed_terms, table, indices, out)


@inline
def compute_projection_term(
    x: float, bounds: tuple[float, float], center: float, weight: float
) -> float:
    return weight * (min(max(x, bounds[0]), bounds[1]) - center) if x == x else 0.0


@kernel
def _fill_projections(
    terms: np.ndarray, table: np.ndarray, indices: np.ndarray, out: np.ndarray
) -> None:
    n_features, n_rows = out.shape
    for k in range(n_features):
        for i in range(n_rows):
            out[k, i] = 0.0
        for j in range(len(terms)):
            bounds, center, weight = (terms[j, 0], terms[j, 1]), terms[j, 2], terms[j, 3 + k]
            index = indices[j]
            for i in range(n_rows):
                out[k, i] += compute_projection_term(table[index, i], bounds, center, weight)


def fit_projection(
    train_set: Dataset, candidates: Array, encoding_targets: Array, n_components: int = 0
) -> Projection:
    """Fit a ridge regression of each target on the columns `candidates`, with clipped outliers,
    followed by up to `n_components` principal components of the standardized columns.

    `encoding_targets` has the shape (n_targets, n_rows). The result may be empty.
    """
    if not 2 <= len(candidates) <= MAX_PROJECTED_COLUMNS:
        return Projection()
    rows = train_set.sample_indices(FIT_SAMPLE_ROWS)
    sample = train_set.gather_rows(rows)
    targets = np.ascontiguousarray(train_set.collective.allgather_rows(encoding_targets.T, rows))
    values = stack_numeric_columns(sample.features, candidates)
    n_present = (values == values).sum(axis=1)
    bound_ranks = np.maximum(np.array([n_present // 200, n_present - 1 - n_present // 200]), 0)
    lower, upper = np.sort(values)[np.arange(len(candidates)), bound_ranks]
    is_varying = lower < upper
    if is_varying.sum() < 2:
        return Projection()
    lower, upper = lower[is_varying], upper[is_varying]
    values = np.clip(values[is_varying], lower[:, None], upper[:, None])
    center = np.nanmean(values, axis=1)
    values = np.nan_to_num(values - center[:, None])
    scales = np.sqrt(np.mean(values * values, axis=1))
    weight = np.ones(len(sample)) if sample.weight is None else sample.weight / sample.weight.mean()
    with limit_blas_threads():
        coefficients, components = _solve_ridge(values.T / scales, targets, weight)
    weights = np.vstack([coefficients, components[:n_components]]) / scales
    return Projection(candidates[is_varying], lower, upper, center, weights)


def _solve_ridge(design: Array, targets: Array, weight: Array) -> tuple[Array, Array]:
    """Return the coefficients for the penalty with the least generalized cross-validation error,
    by [target, column], and the principal components of `design` in order of variance."""
    n_rows, sqrt_weight = len(design), np.sqrt(weight)[:, None]
    targets = targets - np.average(targets, axis=0, weights=weight)
    targets = targets * sqrt_weight / np.maximum(np.abs(targets).max(axis=0), 1e-300)
    design = design * sqrt_weight
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
    moments = eigenvectors.T @ (design.T @ targets)
    penalties = n_rows * np.logspace(-4, 3, 15)[:, None]
    inverse = 1 / (eigenvalues + penalties)
    n_degrees = (eigenvalues * inverse).sum(axis=1)
    explained = ((2 - eigenvalues * inverse) * inverse) @ (moments * moments).sum(axis=1)
    errors = ((targets * targets).sum() - explained) / np.maximum(n_rows - n_degrees, 1) ** 2
    errors[:-1][n_degrees[:-1] * MIN_ROWS_PER_DEGREE > n_rows] = np.inf
    coefficients = eigenvectors @ (moments * inverse[errors.argmin(), :, None])
    components = eigenvectors.T[eigenvalues > MIN_RELATIVE_VARIANCE * eigenvalues[-1]][::-1]
    # The sign of an eigenvector depends on the LAPACK build. Unequal factors avoid a sum of 0.
    signs = np.where(components @ np.sqrt(np.arange(1, len(eigenvalues) + 1)) < 0, -1.0, 1.0)
    return coefficients.T, components * signs[:, None]

"""Feature crosses: weighted sums, products and ratios of two numeric columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import get_dense_columns
from boostwood.data.types import Array
from boostwood.features.selection import FIT_SAMPLE_ROWS, MAX_MAGNITUDE

SUM, PRODUCT, RATIO = range(3)
MAX_CROSSED_COLUMNS, MAX_CROSSES = 6, 10


@dataclass(frozen=True)
class Cross:
    """Feature `i` is `a + factors[i] * b`, `a * b` or `a / b`.

    `definitions[i]` holds the column indices of `a` and `b`, and SUM, PRODUCT or RATIO.
    """

    definitions: Array = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    factors: Array = field(default_factory=lambda: np.zeros(0))

    @property
    def columns(self) -> Array:
        return self.definitions[:, :2].ravel()

    def __len__(self) -> int:
        return len(self.definitions)

    def get_source_columns(self) -> list[Array]:
        return list(self.definitions[:, :2])

    def get_feature_names(self, column_names: Sequence[str]) -> list[str]:
        return [
            f"{column_names[a]} {(f'{factor:+.3g} *', '*', '/')[operation]} {column_names[b]}"
            for (a, b, operation), factor in zip(self.definitions, self.factors, strict=True)
        ]

    def fill_features(self, table: Array, indices: Array, out: Array) -> None:
        _fill_crosses(self.definitions, self.factors, table, indices, out)


def compute_cross[Value: (float, Array)](
    a: Value, b: Value, operation: int, factor: float
) -> Value:
    """Return the cross of two numbers, or of two arrays that broadcast."""
    if operation == SUM:
        result: Value = a + factor * b
    else:  # Adding 0.0 turns -0.0 into 0.0, as a sparse matrix does.
        result = a * (b + 0.0) if operation == PRODUCT else a / (b + 0.0)
    return result


compute_scalar_cross = inline(compute_cross)


@kernel
def _fill_crosses(
    definitions: np.ndarray,
    factors: np.ndarray,
    table: np.ndarray,
    indices: np.ndarray,
    out: np.ndarray,
) -> None:
    for k in range(len(out)):
        a, b, operation, factor = indices[2 * k], indices[2 * k + 1], definitions[k, 2], factors[k]
        for i in range(out.shape[1]):
            out[k, i] = compute_scalar_cross(table[a, i], table[b, i], operation, factor)


class TrialResult(NamedTuple):
    """The result of a short fit on a row sample."""

    validation_loss: float
    gains: Array  # the total split gain of each feature


def fit_cross(
    train_set: Dataset, candidates: Array, run_trial: Callable[[Cross], TrialResult]
) -> Cross:
    """Return the crosses with the highest gains, or none if they do not lower the validation loss.

    Every cross of the most important columns of `candidates` is tried. `run_trial` fits the input
    columns followed by the given crosses.
    """
    if len(candidates) < 2:
        return Cross()
    baseline = run_trial(Cross())
    ranked = candidates[np.argsort(-baseline.gains[candidates], kind="stable")]
    ranked = ranked[:MAX_CROSSED_COLUMNS]
    sample = train_set.sample_features(FIT_SAMPLE_ROWS)
    columns = get_dense_columns(sample, ranked[baseline.gains[ranked] > 0].tolist())
    scales = {index: _compute_scale(values) for index, values in columns.items()}
    crosses = [
        ((a, b, operation), factor)
        for a, b in combinations([index for index, scale in scales.items() if scale], 2)
        for operation, factor in (
            (SUM, -1.0),
            (SUM, -scales[a] / scales[b]),
            (SUM, scales[a] / scales[b]),
            (PRODUCT, 1.0),
            (RATIO, 1.0),
        )
    ]
    if not crosses:
        return Cross()
    definitions, factors = map(np.array, zip(*crosses, strict=True))
    gains = run_trial(Cross(definitions, factors)).gains[-len(crosses) :]
    best = np.argsort(-gains, kind="stable")[:MAX_CROSSES]
    selected = Cross(definitions[best], factors[best])
    return Cross() if run_trial(selected).validation_loss >= baseline.validation_loss else selected


def _compute_scale(values: Array) -> float:
    """Return the standard deviation, or 0 for a column with too few distinct values to cross."""
    finite = values[np.abs(values) < np.float64(MAX_MAGNITUDE)].astype(np.float64)
    return float(finite.std()) if len(np.unique(finite)) > 3 else 0.0

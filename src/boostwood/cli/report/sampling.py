"""Streaming selection of the rows whose features the report retains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from boostwood.cli.scoring import LabeledOutput, compute_pinball_losses
from boostwood.data.survival_target import decode_survival_target

SAMPLE_SIZE, N_WORST_ROWS, MAX_DETAILED_TARGETS = 2000, 10, 8


@dataclass(frozen=True)
class RowSubset:
    """Rows with their features, and a sort key for each."""

    keys: np.ndarray
    indices: np.ndarray  # Into the labeled rows of the file.
    features: pl.DataFrame

    def select_first(self, n_rows: int) -> "RowSubset":
        """Return the `n_rows` rows with the smallest keys, sorted. Infinite keys are excluded."""
        order = np.argsort(self.keys, kind="stable")[:n_rows]
        order = order[self.keys[order] < np.inf]
        return RowSubset(self.keys[order], self.indices[order], self.features[order])

    def merge_rows(self, other: "RowSubset", n_rows: int) -> "RowSubset":
        """Return the `n_rows` rows of both subsets with the smallest keys."""
        other = other.select_first(n_rows)
        if not len(self.keys):
            return other
        return RowSubset(
            np.concatenate([self.keys, other.keys]),
            np.concatenate([self.indices, other.indices]),
            pl.concat([self.features, other.features], how="vertical_relaxed"),
        ).select_first(n_rows)


_NO_ROWS = RowSubset(np.empty(0), np.empty(0, np.intp), pl.DataFrame())


class RowSampler:
    """Accumulator of a uniform `sample` of the rows, the `worst` rows of each target, and `times`.

    `sample` is in random order, so each of its prefixes is also a uniform sample. The subsets
    exclude rows with an unknown label, and `worst` excludes correct predictions. `times` has the
    batches of `time_column`, if that is a feature.
    """

    def __init__(self, time_column: str | None) -> None:
        self.time_column, self._rng, self._n_rows = time_column, np.random.default_rng(0), 0
        self.sample = _NO_ROWS
        self.worst: dict[str, RowSubset] = {}
        self.times: list[pl.Series] = []

    def add_batch(self, features: pl.DataFrame, targets: Sequence[LabeledOutput]) -> None:
        """Update the subsets with the next labeled rows of the file."""
        indices = self._n_rows + np.arange(features.height)
        random_keys = self._rng.random(features.height)
        self._n_rows += features.height
        for target in targets[:MAX_DETAILED_TARGETS]:
            if target.output.ndcg_params is not None:  # A score has no error outside its query.
                continue
            if target.output.classes is not None:
                random_keys[target.y_true < 0] = np.inf
            rows = RowSubset(_compute_error_keys(target), indices, features)
            worst = self.worst.get(target.name, _NO_ROWS)
            self.worst[target.name] = worst.merge_rows(rows, N_WORST_ROWS)
        self.sample = self.sample.merge_rows(RowSubset(random_keys, indices, features), SAMPLE_SIZE)
        if self.time_column is not None and self.time_column in features.columns:
            times = features[self.time_column]  # A numeric column's type can differ by batch.
            self.times.append(times.cast(pl.Float64) if times.dtype.is_numeric() else times)


def _compute_error_keys(target: LabeledOutput) -> np.ndarray:
    """Return a key that is smallest for the worst row, and infinite for a correct prediction."""
    output, y_true = target.output, target.y_true
    if output.classes is not None:
        is_misclassified = (y_true >= 0) & (output.y_pred != y_true)
        return np.where(is_misclassified, output.values[np.arange(len(y_true)), y_true], np.inf)
    if (curves := output.survival_curves) is not None:
        events, times = decode_survival_target(y_true)
        return np.where(events, -curves.predict_survival(output.y_pred, times), np.inf)
    errors = compute_pinball_losses(y_true, output.values, output.quantiles or [0.5])
    return np.where(errors == 0, np.inf, -errors)

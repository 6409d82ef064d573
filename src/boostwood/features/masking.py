"""Copies of columns in which a range of values is missing, as for LightGBM's `zero_as_missing`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from boostwood.data.types import Array


@dataclass(frozen=True)
class Masking:
    """Feature `i` is the column `columns[i]`, with NaN for the values from `lower` to `upper`."""

    columns: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    lower: float = 0.0
    upper: float = 0.0

    def __len__(self) -> int:
        return len(self.columns)

    def get_source_columns(self) -> list[Array]:
        return list(self.columns[:, None])

    def get_feature_names(self, column_names: Sequence[str]) -> list[str]:
        return [column_names[index] for index in self.columns]

    def fill_features(self, table: Array, indices: Array, out: Array) -> None:
        values = table[indices]
        out[:] = np.where((values >= self.lower) & (values <= self.upper), np.nan, values)

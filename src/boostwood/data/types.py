"""Type aliases for user input and for encoded data.

Optional libraries (pandas, Polars, Arrow, Dask, CuPy) are matched by protocol, not imported.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SupportsArray(Protocol):
    """An object that `np.asarray` converts, such as an array or a series."""

    def __array__(self) -> np.ndarray: ...


class SupportsShape(Protocol):
    """An array, data frame or sparse matrix of any library. Dask's dimensions can be lazy."""

    @property
    def shape(self) -> tuple[object, ...]: ...


type Array = np.ndarray

# One value per row: a target, sample weights, offsets or groups.
type VectorLike = SupportsShape | SupportsArray | Sequence[object]
# A vector, or a matrix with one column per output.
type TargetLike = VectorLike
# `X`: a matrix, a data frame, a list of rows, a dict of columns, or a dict that is one row.
type TableLike = VectorLike | Mapping[str, object] | Mapping[int, object]
# The output of `Schema.encode_table`: a float matrix, a list of float columns, or a canonical
# float CSR matrix. Missing values are NaN.
type Encoded = np.ndarray | list[np.ndarray] | csr_array

type RandomStateLike = int | np.random.RandomState | None
type PathLike = str | os.PathLike[str]

# A column's name or index.
type ColumnKey = str | int
# One column, several columns, or a boolean mask over the columns.
type ColumnSelector = ColumnKey | Iterable[ColumnKey]
# `categorical_features`: "auto", "from_dtype", a selector, or None for no numeric categories.
type CategoricalFeatures = ColumnSelector | None
# `monotonic_cst`: -1, 0 or 1 for each column, in column order or by name or index.
type MonotonicConstraints = Mapping[str, int] | Mapping[int, int] | Iterable[int] | None
# `interaction_cst`: the sets of columns that may interact.
type InteractionConstraints = (
    Literal["pairwise", "no_interactions"] | Sequence[Iterable[ColumnKey]] | None
)
# `class_weight`: "balanced", a weight per class label, or one such dict per output.
type ClassWeights = Mapping[str, float] | Mapping[int, float] | Mapping[object, float]
type ClassWeightLike = str | ClassWeights | Sequence[ClassWeights] | None

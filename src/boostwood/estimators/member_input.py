"""Input conversion for the members of an ensemble and for scikit-learn's splitters."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from boostwood.data.recoding import recode_table
from boostwood.data.scalars import CategoryText
from boostwood.data.schema import Schema
from boostwood.data.series import Series
from boostwood.data.sources import convert_to_frame
from boostwood.data.types import Array, Encoded, MonotonicConstraints, TableLike
from boostwood.estimators.base import Estimator

if TYPE_CHECKING:
    import polars


def stack_columns(features: Encoded) -> Array | sparse.csr_array:
    return np.column_stack(features) if isinstance(features, list) else features


def get_categorical_features(member: object) -> str | None:
    """Return `categorical_features` for an ensemble. Third-party members keep numeric codes."""
    return "auto" if isinstance(member, Estimator) else None


def get_monotonic_constraints(*estimators: object) -> list[MonotonicConstraints]:
    """Return each estimator's `monotonic_cst` or None, for `Schema.infer_columns`."""
    return [getattr(estimator, "monotonic_cst", None) for estimator in estimators]


def create_member_input(
    member: object, schema: Schema, features: Encoded
) -> Array | sparse.csr_array:
    """Return `features` as a matrix. A boostwood member gets categories as text, not as codes."""
    if schema.n_categories.any():
        ungrouped = [replace(c, groups=()) if c.groups else c for c in schema.columns]
        features = recode_table(features, schema.columns, ungrouped)
    matrix = stack_columns(features)
    if not (isinstance(member, Estimator) and schema.n_categories.any()) or sparse.issparse(matrix):
        return matrix
    cells = matrix.astype(object)
    for j in np.flatnonzero(schema.n_categories):
        categories = np.array([*map(CategoryText, schema.columns[j].levels), None], object)
        cells[:, j] = categories[np.nan_to_num(matrix[:, j], nan=-1).astype(np.intp)]
    return cells


def convert_dict_to_frame(X: TableLike) -> TableLike:
    """Convert a dict of columns, or one row as a dict, to a data frame. Otherwise return X."""
    if type(X) is not dict or (frame := convert_to_frame(X)) is None:
        return X
    import polars  # slow to import

    return polars.DataFrame(
        [_convert_to_series(str(name), frame.get_column(j)) for j, name in enumerate(frame.names)]
    )


def _convert_to_series(name: str, cells: Series) -> "polars.Series":
    """Preserve mixed types, which Polars would convert to text, NaN included."""
    import polars

    if str(getattr(cells, "dtype", "")) == "object":  # an array or a pandas series
        cells = np.asarray(cells)
    if not isinstance(cells, np.ndarray) or cells.dtype.kind in "biufU":
        return polars.Series(name, cells)
    is_text = all(cell is None or type(cell) is str for cell in cells)
    return polars.Series(name, list(cells), polars.String if is_text else polars.Object)

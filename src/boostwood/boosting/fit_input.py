"""`FitInput`: the per-row arguments of `Boost*.fit`, before encoding."""

from typing import NamedTuple

from boostwood.data.offsets import OffsetLike
from boostwood.data.types import Array, TableLike, TargetLike, VectorLike


class FitInput(NamedTuple):
    """The training rows or the validation rows, as the user passed them."""

    X: TableLike
    y: TargetLike
    weight: VectorLike | None = None
    offset: OffsetLike = None
    groups: VectorLike | None = None
    row_indices: Array | None = None  # in the user's table, if rows were dropped or repeated

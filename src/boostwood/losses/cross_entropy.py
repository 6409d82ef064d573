"""The log loss of soft labels: a regression target that is a probability or a proportion."""

from boostwood.data.types import Array
from boostwood.losses.classification import LogisticLoss


class CrossEntropyLoss(LogisticLoss):
    name = "cross_entropy"
    is_nonnegative = False  # Its minimum is the entropy of the target.

    def validate_target(self, target: Array, is_training: bool) -> None:
        if (invalid := target[(target < 0) | (target > 1)]).size:
            raise ValueError(f"loss={self.name!r} needs a y from 0 to 1, not {invalid[0]:g}.")

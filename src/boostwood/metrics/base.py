"""The `Metric` protocol."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.model.trees import Trees


class Predictions(NamedTuple):
    """The current output of the boosters for their validation rows."""

    rows: Array  # indices into the dataset; a row occurs once for each booster that validates on it
    raw_scores: Array  # of shape (len(rows), n_outputs)
    get_trees: Callable[[], list[Trees]]  # returns each booster's trees, at the cost of a copy


class Metric(Protocol):
    """An evaluation metric for early stopping."""

    greater_is_better: bool

    def compute_metric(self, dataset: Dataset, predictions: Predictions) -> float:
        """Return the metric of `predictions`. `dataset` has the user's sample weights."""

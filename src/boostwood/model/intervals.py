"""`Intervals`: the fitted state of conformal prediction intervals."""

import math
from dataclasses import dataclass

import numpy as np

from boostwood.data.encoded import append_columns, get_column
from boostwood.data.types import Array, Encoded
from boostwood.model.links import REGRESSION_LINKS
from boostwood.model.predict import predict_trees
from boostwood.model.trees import Trees


def predict_centers(
    trees: Trees, features: Encoded, offset: Array | None, link: str, n_jobs: int | None
) -> Array:
    """Return the predictions of single-output `trees`, of shape (n_rows,)."""
    raw_scores = predict_trees(trees, features, n_jobs)
    raw_scores = (raw_scores if offset is None else raw_scores + offset)[:, 0]
    return REGRESSION_LINKS[link](raw_scores)


@dataclass(frozen=True)
class EarlierRatios:
    """The `ratios` for rows whose time is missing or at most `end`. See `model.time_split`."""

    time_index: int
    end: float
    ratios: Array


@dataclass(frozen=True)
class Intervals:
    center: Trees
    log_scale: Trees  # of the errors; on the model's features, then the prediction of `center`
    ratios: Array  # of the calibration errors to their predicted scale, sorted
    earlier: EarlierRatios | None = None

    def predict_bounds(
        self,
        features: Encoded,
        offset: Array | None,
        link: str,
        coverage: float,
        n_jobs: int | None,
    ) -> Array:
        """Return the lower and upper bounds, of shape (n_rows, 2)."""
        tails = _select_tails(self.ratios, coverage)
        if earlier := self.earlier:
            is_later = get_column(features, earlier.time_index)[:, None] > earlier.end
            tails = np.where(is_later, tails, _select_tails(earlier.ratios, coverage))
        centers = predict_centers(self.center, features, offset, link, n_jobs)
        scales = np.exp(predict_trees(self.log_scale, append_columns(features, [centers]), n_jobs))
        bounds: Array = centers[:, None] + scales * tails
        return np.asarray(np.clip(bounds, *REGRESSION_LINKS[link](np.array([-np.inf, np.inf]))))


def _select_tails(ratios: Array, coverage: float) -> Array:
    """Return the ratios at the lower and the upper bound."""
    n_ratios = len(ratios)
    n_tail = math.floor((n_ratios + 1) * (1 - coverage) / 2 + 1e-9)
    if n_tail < 1:
        maximum = math.floor(1000 * (n_ratios - 1) / (n_ratios + 1)) / 1000
        raise ValueError(
            f"coverage={coverage} exceeds {maximum}, the maximum for {n_ratios} calibration "
            "rows. Lower coverage or fit on more rows."
        )
    return ratios[[n_tail - 1, n_ratios - n_tail]]

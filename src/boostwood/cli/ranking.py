"""The NDCG of a ranker's predictions, for the commands."""

from typing import NamedTuple

import numpy as np
import polars as pl

from boostwood.cli.series import strip_name
from boostwood.estimators.base import Estimator


class NdcgParams(NamedTuple):
    """The parameters of `BoostRanker` of the same names."""

    top_k: int
    gain: str


def get_ndcg_params(estimator: Estimator) -> NdcgParams | None:
    """Return the parameters of a ranker's NDCG, or None for any other estimator."""
    if "top_k" not in (parameters := vars(estimator)):
        return None
    estimator._validate_params()
    return NdcgParams(parameters["top_k"], parameters["gain"])


def encode_group_column(values: pl.Series) -> np.ndarray:
    """Return the index of each value among the sorted distinct values."""
    return strip_name(values).rank("dense").to_numpy().astype(np.intp) - 1

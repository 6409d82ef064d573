"""Deterministic row samples that depend only on the row count."""

import numpy as np

from boostwood.data.types import Array
from boostwood.parallel.collective import Collective

SAMPLE_ROWS = 1 << 17  # size of the sample from which bin thresholds are computed


def sample_rows(n_rows: int, size: int | None) -> Array:
    """Return one row index from each of `size` equal ranges, or all rows if there are no more.

    The index within each range is random, so that periodic data does not bias the sample.
    """
    if size is None or n_rows <= size:
        return np.arange(n_rows)
    starts = np.arange(size + 1) * n_rows // size
    return starts[:-1] + np.random.default_rng(0).integers(np.diff(starts))


def sample_local_rows(collective: Collective, size: int = SAMPLE_ROWS) -> Array:
    """Return the local indices of a global sample, which is a subset of the binning sample."""
    binning_sample = sample_rows(collective.n_rows, SAMPLE_ROWS)
    return collective.get_local_indices(binning_sample[sample_rows(len(binning_sample), size)])

"""The interpolation that gives rows their coordinates in the search for near-duplicates."""

import numpy as np
import pytest

from boostwood.data.duplicates import interpolate_in_place


@pytest.mark.parametrize("n_knots", [1, 2, 7, 64])
def test_interpolation_matches_numpy(n_knots):
    rng = np.random.default_rng(n_knots)
    knots, y = np.sort(rng.normal(size=(2, n_knots)))
    x = np.concatenate([3 * rng.normal(size=200), knots, [-np.inf, np.inf]])
    actual = np.append(x, np.nan)
    interpolate_in_place(actual, knots, y)
    np.testing.assert_allclose(actual, np.append(np.interp(x, knots, y), np.nan), atol=1e-12)

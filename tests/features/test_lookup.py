"""The lookup kernel against a dict."""

import math

import numpy as np
from numpy.testing import assert_array_equal

from boostwood.features.lookup import MAX_CODE, MISSING_CODE, Lookups, LookupTable
from boostwood.features.transforms import FeatureTransforms


def compute_key(row, columns, operations, operands, multipliers):
    key = 0
    for j, operation, operand, multiplier in zip(
        columns, operations, operands, multipliers, strict=True
    ):
        x = row[j]
        code = MISSING_CODE if math.isnan(x) else min(max(x, -MAX_CODE), MAX_CODE)
        terms = int(code), math.floor(code), x == operand, x > operand, not x <= operand
        key += int(multiplier) * int(terms[operation])
    return (key + 2**63) % 2**64 - 2**63


def test_lookups_match_dict():
    rng = np.random.default_rng(0)
    X = rng.choice([-np.inf, -1.5, -0.5, 0, 1, 2.5, 2**31, 1e300, np.nan], (1300, 4))
    tables, expected = [], []
    for n_terms in (1, 2, 3, 4, 5, 5):
        terms = (
            rng.integers(4, size=n_terms),
            rng.permutation(5)[:n_terms],
            rng.choice([0.0, 1.0], n_terms),
            rng.integers(-(2**63), 2**63, n_terms),
        )
        row_keys = [compute_key(row, *terms) for row in X.tolist()]
        keys = np.unique(row_keys)[::2]
        values = rng.normal(size=(len(keys) + 1, n_terms)).astype(np.float32)
        tables.append(LookupTable(*terms, keys, values, []))
        rows = dict(zip(keys.tolist(), values[1:], strict=True))
        expected += list(np.transpose([rows.get(key, values[0]) for key in row_keys]))
    assert_array_equal(FeatureTransforms(lookups=Lookups(tables)).compute_features(X), expected)

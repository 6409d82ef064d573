"""The feature transforms against their definitions, and their fit functions."""

import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from boostwood.data.dataset import Dataset
from boostwood.data.schema import Schema
from boostwood.features import transforms as transforms_module
from boostwood.features.cross import PRODUCT, RATIO, SUM, Cross, TrialResult, fit_cross
from boostwood.features.projection import Projection, fit_projection
from boostwood.features.target_encoding import PRIOR_WEIGHT, TargetEncoding, fit_target_encoding
from boostwood.features.transforms import FeatureTransforms
from boostwood.parallel.collective import Collective

TRANSFORMS = FeatureTransforms(
    TargetEncoding(np.array([0]), [np.array([10.0, 20.0, 15.0])]),
    Projection(
        columns=np.array([1, 2]),
        lower=np.array([0.0, 0.0]),
        upper=np.array([5.0, 5.0]),
        center=np.array([1.0, 2.0]),
        weights=np.array([[2.0, -1.0]]),
    ),
    Cross(np.array([[1, 2, SUM], [1, 2, PRODUCT], [1, 2, RATIO]]), np.array([-3.0, 1.0, 1.0])),
)
X = np.array([[1, 9, 3], [np.nan, 2, 0], [0, np.nan, 4]])
EXPECTED = np.array([[20, 7, 0, 27, 3], [15, 4, 2, 0, np.inf], [10, -2, np.nan, np.nan, np.nan]])


def create_dataset(X, y):
    return Dataset(*Schema.infer_columns(X), y)


def test_transforms_compute_expected_features():
    assert_array_equal(np.column_stack(TRANSFORMS.compute_features(X)), EXPECTED)
    assert_array_equal(TRANSFORMS.append_features(sparse.csr_array(X)).toarray()[:, 3:], EXPECTED)
    for row in range(len(X)):
        assert_array_equal(TRANSFORMS.append_features(X[[row]]), np.c_[X, EXPECTED][[row]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_features_do_not_depend_on_blocks(dtype, monkeypatch):
    monkeypatch.setattr(transforms_module, "BLOCK_CELLS", 5000)
    rows = np.random.default_rng(0).integers(3, size=2000)
    features = pickle.loads(pickle.dumps(TRANSFORMS)).compute_features(X[rows].astype(dtype))
    assert_array_equal(np.column_stack(features), EXPECTED[rows])


def test_names_and_sources_follow_feature_order():
    names = ["target encoding of c", "projection 1", "a -3 * b", "a * b", "a / b"]
    assert TRANSFORMS.get_feature_names(["c", "a", "b"]) == names
    assert [columns.tolist() for columns in TRANSFORMS.get_source_columns()] == [[0]] + [[1, 2]] * 4


class Negation:
    columns = np.array([2])

    def __len__(self):
        return 1

    def fill_features(self, table, indices, out):
        out[0] = -table[indices[0]]


def test_new_transform_needs_only_field():
    @dataclass(frozen=True)
    class ExtendedTransforms(FeatureTransforms):
        negation: Negation = field(default_factory=Negation)

    transforms = ExtendedTransforms(cross=TRANSFORMS.cross)
    expected = np.c_[X, EXPECTED[:, 2:], -X[:, 2]]
    assert_array_equal(np.column_stack(transforms.append_features(X)), expected)
    assert_array_equal(transforms.append_features(X[:1]), expected[:1])


def test_target_encoding_excludes_fold_of_each_row():
    rng = np.random.default_rng(0)
    codes, y, folds = rng.integers(3, size=90), rng.normal(size=90), np.arange(90) % 10
    encoding, [out_of_fold_values] = fit_target_encoding(
        {0: codes.astype(float)}, np.array([3]), y[None], None, folds, Collective(90)
    )

    def compute_smoothed_mean(mask):
        return (y - y.mean())[mask].sum() / (mask.sum() + PRIOR_WEIGHT)

    assert_allclose(encoding.encodings[0], [compute_smoothed_mean(codes == k) for k in range(4)])
    masks = (codes == codes[:, None]) & (folds != folds[:, None])
    assert_allclose(out_of_fold_values, [*map(compute_smoothed_mean, masks)])


def test_projection_recovers_slopes_and_skips_constant_column():
    X = np.random.default_rng(0).normal(size=(2000, 3)) * [1.0, 0.0, 100.0]
    y = 2 * X[:, 0] - X[:, 2] / 100
    projection = fit_projection(create_dataset(X, y), np.arange(3), y[None])
    assert projection.columns.tolist() == [0, 2]
    assert projection.weights[0, 0] / projection.weights[0, 1] == pytest.approx(-200, rel=0.02)


@pytest.mark.parametrize(("loss_with_crosses", "n_expected"), [(0.5, 5), (1.0, 0)])
def test_crosses_require_lower_validation_loss(loss_with_crosses, n_expected):
    X = np.random.default_rng(0).normal(size=(100, 2))

    def run_trial(cross):
        return TrialResult(loss_with_crosses if len(cross) else 1.0, np.ones(2 + len(cross)))

    assert len(fit_cross(create_dataset(X, X[:, 0]), np.arange(2), run_trial)) == n_expected

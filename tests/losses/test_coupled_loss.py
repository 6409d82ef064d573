"""The booster's side of `CoupledLoss`, tested with a loss that also has a row-wise form."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from boostwood import BoostRegressor
from boostwood.boosting.tasks import Regression
from boostwood.losses.coupled import CoupledLoss


@dataclass
class SquaredErrorEvaluator:
    target: np.ndarray
    set_indices: np.ndarray

    @property
    def weight_sums(self):
        return np.bincount(self.set_indices, minlength=2).astype(float)

    def evaluate_scores(self, raw_scores, gradients, computes_loss):
        residuals = self.target - raw_scores
        gradients[0, : len(residuals)], gradients[1] = residuals, 1.0
        return np.bincount(self.set_indices, residuals**2 / 2, 2)


class CoupledSquaredError(CoupledLoss):
    def create_evaluator(self, dataset, validation_mask, thread_pool):
        mask = np.zeros(len(dataset)) if validation_mask is None else validation_mask
        return SquaredErrorEvaluator(dataset.target, mask.astype(int))


class CoupledRegression(Regression):
    def create_outputs(self, train_set):
        return [x._replace(loss=CoupledSquaredError()) for x in super().create_outputs(train_set)]


class CoupledRegressor(BoostRegressor):
    def _create_task(self, params):
        return CoupledRegression(params, 1, "identity", 0)


@pytest.mark.parametrize("has_validation_set", [False, True])
def test_coupled_loss_trains_like_row_wise_loss(has_validation_set):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = X[:, 0] * X[:, 1] + rng.normal(size=400)
    validation = {"X_val": X[300:], "y_val": y[300:]} if has_validation_set else {}
    actual, expected = (
        cls(n_estimators=50, patience=5).fit(X[:300], y[:300], **validation)
        for cls in (CoupledRegressor, BoostRegressor)
    )
    assert 1 < actual.n_iter_ == expected.n_iter_ < 50
    assert_allclose(actual.predict(X), expected.predict(X), atol=1e-9)
    assert_allclose(actual.validation_loss_, expected.validation_loss_)
    assert_allclose(actual.train_loss_, expected.train_loss_)

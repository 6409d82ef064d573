"""The Cox and accelerated failure time losses, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from survival_tables import create_signed_times

from boostwood.data.dataset import Dataset
from boostwood.losses.aft import PRIOR_SCALE, AftLoss
from boostwood.losses.cox import CoxLoss
from boostwood.parallel.thread_pool import create_thread_pool

DISTRIBUTIONS = {"lognormal": stats.norm, "loglogistic": stats.logistic, "weibull": stats.gumbel_l}
LOSSES = [CoxLoss(), *(AftLoss(distribution=name) for name in DISTRIBUTIONS)]


def evaluate_loss(loss, target, raw_scores, weights=None, mask=None, n_threads=1):
    """Return the evaluator, the loss sums, the negative gradients and the hessians."""
    gradients = np.zeros((2, len(target) + 8))
    with create_thread_pool(n_threads) as thread_pool:
        evaluator = loss.create_evaluator(Dataset(None, [], target, weights), mask, thread_pool)
        loss_sums = evaluator.evaluate_scores(raw_scores, gradients, True)
    return evaluator, loss_sums, *gradients[:, :-8]


def compute_efron_loss(target, raw_scores, weights):
    events, times, risks = ~np.signbit(target), np.abs(target), weights * np.exp(raw_scores)
    loss = -(weights * raw_scores)[events].sum()
    for time in np.unique(times[events]):
        is_tied = events & (times == time)
        fractions = np.arange(is_tied.sum()) / is_tied.sum()
        denominators = risks[times >= time].sum() - fractions * risks[is_tied].sum()
        loss += weights[is_tied].mean() * np.log(denominators).sum()
    return loss


def compute_aft_losses(name, target, raw_scores, scale):
    z = (np.log(np.abs(target)) + raw_scores) / scale
    return -np.where(
        target > 0, DISTRIBUTIONS[name].logpdf(z) - np.log(scale), DISTRIBUTIONS[name].logsf(z)
    )


@pytest.mark.parametrize("n_distinct", [1, 5, 10**6])
def test_cox_loss_and_gradient_match_efron_definition(n_distinct):
    rng = np.random.default_rng(0)
    target, mask = create_signed_times(61, n_distinct, rng), rng.random(61) < 0.3
    raw_scores, weights = rng.normal(size=61), rng.uniform(0.2, 3, 61)
    evaluator, loss_sums, negative_gradients, hessians = evaluate_loss(
        CoxLoss(), target, raw_scores, weights, mask
    )
    expected = [compute_efron_loss(target[x], raw_scores[x], weights[x]) for x in (~mask, mask)]
    assert_allclose(loss_sums, expected, rtol=1e-11)
    assert_allclose(evaluator.weight_sums, [weights[~mask].sum(), weights[mask].sum()])
    lower, upper = np.transpose(
        [
            [
                compute_efron_loss(target[~mask], raw_scores[~mask] + x, weights[~mask])
                for x in (-d, d)
            ]
            for d in 1e-4 * np.eye((~mask).sum())
        ]
    )
    assert_allclose((weights * negative_gradients)[~mask], (lower - upper) / 2e-4, atol=1e-7)
    assert ((weights * hessians)[~mask] >= (lower + upper - 2 * expected[0]) / 1e-8 - 1e-4).all()


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_aft_terms_match_scipy_in_both_tails(name):
    target = np.resize([1.0, -1.0], 600)
    raw_scores = np.repeat(np.linspace(-25, 5 if name == "weibull" else 25, 300), 2)
    evaluator, *_ = evaluate_loss(AftLoss(distribution=name), target, raw_scores)
    evaluator.rows.inverse_scales[:] = 2.0
    loss_sum = evaluator.compute_sums()[0, 0] - 300 * np.log(2)
    lower, center, upper = (
        compute_aft_losses(name, target, raw_scores + step, 0.5) for step in (-1e-3, 0, 1e-3)
    )
    assert_allclose(loss_sum, center.sum(), rtol=1e-11)
    expected = np.array([(lower - upper) / 2e-3, (lower + upper - 2 * center) / 1e-6]) * 0.5**2
    assert_allclose(evaluator.rows.gradients[:, :-8], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_aft_shift_and_scales_maximize_likelihood(name):
    rng, loss = np.random.default_rng(0), AftLoss(distribution=name)
    times, weights = rng.weibull(2, 200) * 1e5, rng.uniform(0.5, 1.5, 200)
    target, raw_scores = np.where(times < 4e4, times, -4e4), rng.normal(0, 0.1, 200)

    def compute_objective(point):
        losses = compute_aft_losses(name, target, raw_scores + point[0], np.exp(point[1]))
        return (weights * losses).sum() + point[1] + PRIOR_SCALE / np.exp(point[1])

    expected = optimize.minimize(compute_objective, [-11, 0]).x
    shift, scale = loss.fit_shift_and_scale(Dataset(None, [], target, weights), raw_scores)
    assert_allclose([shift, np.log(scale)], expected, atol=1e-3)
    evaluator, *_ = evaluate_loss(loss, target, raw_scores + shift, weights)
    assert_allclose(1 / evaluator.rows.inverse_scales[0], scale, rtol=1e-3)


@pytest.mark.parametrize("loss", LOSSES[:2], ids=["cox", "aft"])
def test_gradients_ignore_validation_rows_and_thread_count(loss):
    rng = np.random.default_rng(0)
    target, raw_scores = create_signed_times(3001, 900, rng), rng.normal(size=3001)
    mask = rng.random(3001) < 0.2
    _, *expected = evaluate_loss(loss, target, raw_scores, mask=mask)
    _, *actual = evaluate_loss(loss, target, raw_scores, mask=mask, n_threads=3)
    assert_array_equal(np.concatenate(actual), np.concatenate(expected))
    target[mask], raw_scores[mask] = 1e-3, 50.0
    _, _, negative_gradients, _ = evaluate_loss(loss, target, raw_scores, mask=mask)
    assert_array_equal(negative_gradients[~mask], expected[1][~mask])


@pytest.mark.parametrize("loss", LOSSES, ids=["cox", *DISTRIBUTIONS])
def test_extreme_scores_give_finite_terms(loss):
    rng = np.random.default_rng(0)
    target, raw_scores = create_signed_times(100, 20, rng), rng.normal(0, 1e4, 100)
    _, loss_sums, negative_gradients, hessians = evaluate_loss(loss, target, raw_scores)
    assert np.isfinite([*loss_sums, *negative_gradients, *hessians]).all()
    assert (hessians >= 0).all()

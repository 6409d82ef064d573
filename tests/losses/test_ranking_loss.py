"""NDCG and LambdaMART's gradients, against direct implementations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ranking_tables import compute_reference_ndcg

from boostwood.data.dataset import Dataset
from boostwood.data.queries import find_varying_groups, index_queries
from boostwood.losses.lambdamart import EXTRA_POSITIONS, MIN_DISCOUNT_CHANGE, LambdaMartLoss
from boostwood.losses.ndcg import compute_ndcg
from boostwood.parallel.thread_pool import create_thread_pool

SIZES = [1, 2, 3, 7, 8, 9, 16, 23, 24, 31, 70]


def create_queries(seed):
    """Return grades, scores and group indices. Group 4 is absent, and group 2 has one grade."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.repeat(np.delete(np.arange(len(SIZES) + 1), 4), SIZES))
    grades = np.where(group == 2, 1.0, rng.integers(4, size=len(group)))
    return grades, 2 * rng.normal(size=len(group)), group


def evaluate_loss(loss, grades, scores, group, mask=None, weight=None, n_threads=1):
    """Return the negative gradients and hessians, and the mean training and validation loss."""
    dataset, gradients = Dataset(None, [], grades, weight, group=group), np.zeros((2, len(group)))
    with create_thread_pool(n_threads) as thread_pool, np.errstate(invalid="ignore"):
        evaluator = loss.create_evaluator(dataset, mask, thread_pool)
        return gradients, evaluator.evaluate_scores(scores, gradients, True) / evaluator.weight_sums


def compute_query_gradients(gains, scores, top_k, penalty):
    size, order = len(gains), np.argsort(-scores)
    n_top, discounts = min(top_k + EXTRA_POSITIONS, size), 1 / np.log2(np.arange(size + 1) + 2)
    ideal_dcg = (np.sort(gains)[::-1] * discounts[:size])[:top_k].sum()
    discounts[n_top:] = discounts[(n_top + size) // 2]
    result, total = np.zeros((2, size)), 0.0
    for upper in range(n_top):
        for lower in range(upper + 1, size):
            worse, better = sorted(order[[upper, lower]], key=gains.__getitem__)
            if gains[worse] < gains[better]:
                weight = discounts[upper] - discounts[lower] + MIN_DISCOUNT_CHANGE
                weight *= (gains[better] - gains[worse]) / ideal_dcg
                weight /= 1 + penalty * abs(scores[better] - scores[worse])
                error = 1 / (1 + np.exp(scores[better] - scores[worse]))
                result[0, [better, worse]] += weight * error * np.array([1, -1])
                result[1, [better, worse]] += weight * error * (1 - error)
                total += 2 * weight * error
    return result * (np.log2(1 + total) / total if total else 0.0)


@pytest.mark.parametrize(("top_k", "gain"), [(3, "exponential"), (10, "linear"), (100, "linear")])
@pytest.mark.parametrize("penalty", [0.0, 10.0])
def test_gradients_match_sum_over_pairs(top_k, gain, penalty):
    grades, scores, group = create_queries(top_k)
    gains, expected = grades if gain == "linear" else 2**grades - 1, np.zeros((2, len(group)))
    for mask in (group == index for index in np.unique(group)):
        expected[:, mask] = compute_query_gradients(gains[mask], scores[mask], top_k, penalty)
    loss = LambdaMartLoss(gain=gain, top_k=top_k, distance_penalty=penalty)
    actual, losses = evaluate_loss(loss, grades, scores, group)
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    assert_allclose(-losses[0], compute_reference_ndcg(gains, scores, group, top_k))


def test_validation_queries_have_own_weighted_loss_on_any_thread_count():
    grades, scores, group = create_queries(0)
    loss, mask, weight = LambdaMartLoss(gain="linear", top_k=5), group % 3 == 0, 1.0 + group
    gradients, losses = evaluate_loss(loss, grades, scores, group, mask, weight)
    assert not gradients[:, mask].any()
    for rows, actual in zip((~mask, mask), losses, strict=True):
        expected = compute_reference_ndcg(grades[rows], scores[rows], group[rows], 5, weight[rows])
        assert_allclose(-actual, expected)
    threaded = evaluate_loss(loss, grades, scores, group, mask, weight, n_threads=3)
    assert_array_equal(threaded[0], gradients)
    assert_array_equal(threaded[1], losses)


def test_extreme_scores_give_finite_gradients_towards_grades():
    loss, scores = LambdaMartLoss(gain="exponential", top_k=10), np.array([-1e6, 0.0, 1e6])
    gradients, _ = evaluate_loss(loss, np.array([31.0, 1, 0]), scores, np.zeros(3, int))
    assert np.isfinite(gradients).all() and gradients[0, 0] > 0 > gradients[0, 2]


def test_tied_scores_do_not_favor_row_order():
    grades, group = np.tile(np.arange(2.0).repeat(50), 200), np.arange(20_000) // 100
    loss = LambdaMartLoss(gain="linear", top_k=10)
    hessians = evaluate_loss(loss, grades, np.zeros(20_000), group)[0][1].reshape(200, 4, 25)
    assert_allclose(hessians.mean(axis=(0, 2)), hessians.mean(), rtol=0.1)


@pytest.mark.parametrize("top_k", [1, 5, 1000])
@pytest.mark.parametrize("decimals", [-2, 0, 8])
def test_ndcg_matches_sklearn_with_ties(top_k, decimals):
    grades, scores, group = create_queries(1)
    scores = scores.round(decimals)
    expected = compute_reference_ndcg(grades, scores, group, top_k)
    assert_allclose(compute_ndcg(grades, scores, group, None, top_k, "linear").mean, expected)


def test_index_queries_lists_rows_of_selected_queries():
    group = np.array([3, 0, 3, 1, 0, 1])
    is_varying = find_varying_groups(group, np.array([1.0, 0, 2, 5, 1, 5]))
    queries = index_queries(group, is_varying)
    assert is_varying.tolist() == [True, False, False, True]
    assert (queries.rows.tolist(), queries.starts.tolist()) == ([1, 4, 0, 2], [0, 2, 4])

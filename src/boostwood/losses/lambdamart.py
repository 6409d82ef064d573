"""LambdaMART: a logistic loss on the pairs of rows of a query, weighted by their effect on NDCG.

See Burges, "From RankNet to LambdaRank to LambdaMART: An Overview" (2010).
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.math import LN2_HIGH, exp, log, mix_seed
from boostwood._jit.struct import UNSET, Floats2D, Struct, create_array_type
from boostwood._jit.vector import convert, iota, load, maximum, reduce_sum, splat, store, where
from boostwood.data.dataset import Dataset
from boostwood.data.queries import find_varying_groups, index_queries
from boostwood.data.types import Array
from boostwood.losses.coupled import CoupledLoss
from boostwood.losses.ndcg import (
    SCORES,
    TOP,
    QueryState,
    compute_gains,
    compute_query_ndcg,
    create_query_state,
    select_top,
)
from boostwood.parallel.thread_pool import ThreadPool, run_step

# One row of a pair is within `top_k` plus this many positions, so the time is linear in the rows.
EXTRA_POSITIONS = 20
# Added to the difference of two discounts. Without it, a few pairs with the first row of each
# query have most of the weight, and the trees overfit them.
MIN_DISCOUNT_CHANGE = 0.15
MAX_SCORE_RANGE = 60.0  # A score that is further below its query's greatest would underflow.
TIE_BREAK_SCALE = 2.0**-93  # turns 63 random bits into less than 1e-9

N_COLUMNS = 6
GAINS, DISCOUNTS, RELATIVE_SCORES, EXP_SCORES, GRADIENTS, HESSIANS = range(N_COLUMNS)


class LambdaState(Struct):
    queries: QueryState
    n_top: int  # One row of a pair is among the first `n_top`.
    distance_penalty: float
    # By [thread, one of the N_COLUMNS, row of the thread's current query].
    columns: Annotated[np.ndarray, create_array_type(np.float32, 3)]
    gradients: Floats2D = UNSET  # as in `LossEvaluator.evaluate_scores`


@dataclass(frozen=True, kw_only=True)
class LambdaMartLoss(CoupledLoss):
    """Its value is the negative mean NDCG of the first `top_k` positions. A dataset's groups are
    the queries, each of which has one weight and is entirely inside or outside a validation mask.
    """

    gain: str
    top_k: int
    # A pair's weight is divided by 1 plus this times the distance between its scores.
    distance_penalty: float = 0.0

    def create_evaluator(
        self, dataset: Dataset, validation_mask: Array | None, thread_pool: ThreadPool
    ) -> "LambdaMartEvaluator":
        return LambdaMartEvaluator(self, dataset, validation_mask, thread_pool)


class LambdaMartEvaluator:
    """Ignores the queries whose rows all have the same grade, because any order of them is best."""

    def __init__(
        self,
        loss: LambdaMartLoss,
        dataset: Dataset,
        validation_mask: Array | None,
        thread_pool: ThreadPool,
    ) -> None:
        assert dataset.group is not None
        gains = compute_gains(dataset.target, loss.gain)
        group = dataset.group
        weight = dataset.weight
        is_varying = find_varying_groups(group, gains)
        is_validation = np.zeros_like(is_varying)
        if validation_mask is not None:
            is_validation[group[validation_mask]] = True
        self._sets: list[tuple[QueryState, Array]] = []  # with the weight of each query
        for is_selected in (is_varying & ~is_validation, is_varying & is_validation):
            queries = index_queries(group, is_selected)
            weights = np.ones(len(queries.sizes)) if weight is None else weight[queries.first_rows]
            self._sets.append(
                (create_query_state(queries, gains, loss.top_k, thread_pool.size), weights)
            )
        self.weight_sums = np.array([weights.sum() for _, weights in self._sets])
        train_queries, self._thread_pool = self._sets[0][0], thread_pool
        self._state = LambdaState(
            queries=train_queries,
            distance_penalty=loss.distance_penalty,
            n_top=loss.top_k + EXTRA_POSITIONS,
            columns=np.zeros(
                (thread_pool.size, N_COLUMNS, train_queries.floats.shape[2]), np.float32
            ),
        )

    def evaluate_scores(self, raw_scores: Array, gradients: Array, computes_loss: bool) -> Array:
        state, thread_pool = self._state, self._thread_pool
        state.queries.raw_scores, state.gradients = raw_scores, gradients
        run_step(thread_pool, _fill_gradients, state)
        if not computes_loss:
            return np.zeros(2)
        terms = (compute_query_ndcg(x, raw_scores, thread_pool) * w for x, w in self._sets)
        return np.array([-values.sum() for values in terms])


@kernel
def _fill_gradients(state: LambdaState, rank: int) -> None:
    queries, columns = state.queries, state.columns[rank]
    for query in range(queries.thread_bounds[rank], queries.thread_bounds[rank + 1]):
        start, size = queries.starts[query], queries.starts[query + 1] - queries.starts[query]
        n_top = min(state.n_top, size)
        _load_query(state, rank, start, size, n_top)
        total = 0.0
        for position in range(n_top):
            upper = queries.indices[rank, TOP, position]
            total += 2 * _add_pairs(columns, size, upper, state.distance_penalty)
        # LightGBM's normalization: a query with many misordered pairs must not dominate the rest.
        total = max(total, 1e-6)
        factor = reduce_sum(log(splat(1.0 + total, 1))) / (LN2_HIGH * total)
        for index in range(size):
            row = queries.rows[start + index]
            state.gradients[0, row] = columns[GRADIENTS, index] * factor
            state.gradients[1, row] = columns[HESSIANS, index] * factor


@helper
def _load_query(state: LambdaState, rank: int, start: int, size: int, n_top: int) -> None:
    """Fill the thread's columns and TOP for the query whose rows begin at `start`."""
    queries, columns = state.queries, state.columns[rank]
    scores = queries.floats[rank, SCORES]
    top_indices = queries.indices[rank, TOP]
    max_score = -np.inf
    for index in range(size):
        row = queries.rows[start + index]
        # Ties are broken at random, because the rows may be sorted by grade.
        scores[index] = queries.raw_scores[row] + mix_seed(0, row) * TIE_BREAK_SCALE
        columns[GAINS, index] = queries.gains[start + index]
        max_score = max(max_score, scores[index])
    # The rows after the first `n_top` are not sorted, and share the discount of their median.
    tail_discount = queries.discounts[(n_top + size) // 2]
    for index in range(0, size, 8):
        is_row = iota(np.int64, 8) < size - index
        relative_scores = maximum(load(scores, index, 8) - max_score, -MAX_SCORE_RANGE)
        relative_scores = where(is_row, relative_scores, 0.0)
        store(columns[RELATIVE_SCORES], index, convert(relative_scores, np.float32))
        store(columns[EXP_SCORES], index, convert(exp(relative_scores), np.float32))
        # No discount exceeds 1, so the padding is in no pair.
        store(columns[DISCOUNTS], index, convert(where(is_row, tail_discount, 1.0), np.float32))
        store(columns[GRADIENTS], index, splat(np.float32(0), 8))
        store(columns[HESSIANS], index, splat(np.float32(0), 8))
    select_top(queries, rank, size, n_top)
    for position in range(n_top):
        columns[DISCOUNTS, top_indices[position]] = queries.discounts[position]


@inline
def _add_pairs(columns: np.ndarray, size: int, upper: int, distance_penalty: float) -> float:
    """Add the terms of the pairs of the row `upper` with each row that is ranked below it. Return
    the sum of their absolute gradients."""
    gain, discount = columns[GAINS, upper], columns[DISCOUNTS, upper]
    exp_score = columns[EXP_SCORES, upper]
    gradients = columns[GRADIENTS]
    hessians = columns[HESSIANS]
    gradient_sum = hessian_sum = absolute_sum = splat(np.float32(0), 8)
    for lower in range(0, size, 8):
        discount_change = discount - load(columns[DISCOUNTS], lower, 8)
        discount_change = where(discount_change > 0.0, discount_change + MIN_DISCOUNT_CHANGE, 0.0)
        weight = (gain - load(columns[GAINS], lower, 8)) * discount_change
        if distance_penalty:
            distance = columns[RELATIVE_SCORES, upper] - load(columns[RELATIVE_SCORES], lower, 8)
            weight /= 1.0 + distance_penalty * maximum(distance, 0.0)
        lower_exp_score = load(columns[EXP_SCORES], lower, 8)
        inverse = 1.0 / (exp_score + lower_exp_score)
        upper_probability, lower_probability = exp_score * inverse, lower_exp_score * inverse
        gradient = weight * where(weight > 0.0, lower_probability, upper_probability)
        hessian = maximum(weight, 0.0 - weight) * upper_probability * lower_probability
        gradient_sum += gradient
        hessian_sum += hessian
        absolute_sum += maximum(gradient, 0.0 - gradient)
        store(gradients, lower, load(gradients, lower, 8) - gradient)
        store(hessians, lower, load(hessians, lower, 8) + hessian)
    gradients[upper] += reduce_sum(gradient_sum)
    hessians[upper] += reduce_sum(hessian_sum)
    return np.float64(reduce_sum(absolute_sum))

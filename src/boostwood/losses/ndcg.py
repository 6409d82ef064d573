"""The normalized discounted cumulative gain (NDCG) of each query."""

from typing import Annotated, NamedTuple

import numpy as np

from boostwood._jit.decorators import helper, kernel
from boostwood._jit.struct import UNSET, Floats, Int64s, Struct, create_array_type
from boostwood._jit.vector import load, splat, store, where
from boostwood.data.queries import Queries, find_varying_groups, index_queries
from boostwood.data.types import Array
from boostwood.parallel.thread_pool import ThreadPool, create_serial_pool, run_step

SCRATCH_PADDING = 16  # for vector loads, and against false sharing

SCORES, KEYS = range(2)
TOP, CANDIDATES, N_GREATER, N_TIED = range(4)


class QueryState(Struct):
    """Queries with the layout of `Queries`, divided among the threads of a pool."""

    rows: Int64s
    starts: Int64s
    gains: Floats  # of `rows`, divided by the ideal DCG of their query
    discounts: Floats  # by position
    top_k: int
    thread_bounds: Int64s  # rank r has the queries from thread_bounds[r] to thread_bounds[r + 1]
    # Scratch buffers by [thread, one of the constants above, row of the thread's current query].
    floats: Annotated[np.ndarray, create_array_type(np.float64, 3)]
    indices: Annotated[np.ndarray, create_array_type(np.int64, 3)]
    raw_scores: Floats = UNSET
    ndcg: Floats  # by query


def compute_gains(grades: Array, gain: str) -> Array:
    """Return the gain of each relevance grade, for `gain` "exponential" or "linear"."""
    # For small grades, `expm1` avoids cancellation.
    return np.array(grades if gain == "linear" else np.expm1(grades * np.log(2)), np.float64)


def create_query_state(queries: Queries, gains: Array, top_k: int, n_threads: int) -> QueryState:
    """Return the state of `queries`, each of which has a positive entry in `gains`."""
    sizes = queries.sizes
    max_size = int(sizes.max(initial=0))
    row_bounds = np.linspace(0, len(queries.rows), n_threads + 1)
    state = QueryState(
        rows=queries.rows,
        starts=queries.starts,
        gains=gains[queries.rows],
        discounts=1 / np.log2(np.arange(max_size + 1) + 2),
        top_k=min(top_k, max_size),
        thread_bounds=np.searchsorted(queries.starts, row_bounds),
        floats=np.zeros((n_threads, 2, max_size + SCRATCH_PADDING)),
        indices=np.zeros((n_threads, 4, max_size + SCRATCH_PADDING), np.int64),
        raw_scores=gains,
        ndcg=np.zeros(len(sizes)),
    )
    for rank in range(n_threads):  # Ranked by their gains, the rows have the ideal DCG.
        _fill_ndcg(state, rank)
    state.gains /= state.ndcg.repeat(sizes)
    return state


def compute_query_ndcg(state: QueryState, raw_scores: Array, thread_pool: ThreadPool) -> Array:
    """Return the NDCG of each query. The next call overwrites the result."""
    state.raw_scores = raw_scores
    run_step(thread_pool, _fill_ndcg, state)
    return state.ndcg


class QueryNdcg(NamedTuple):
    """The NDCG of the queries that have different grades."""

    queries: Queries
    values: Array
    mean: float  # weighted; NaN if there is no such query


def compute_ndcg(
    grades: Array, scores: Array, group: Array, weight: Array | None, top_k: int, gain: str
) -> QueryNdcg:
    """Return the NDCG of `scores`. The rows of each group have one `weight`."""
    gains = compute_gains(grades, gain)
    queries = index_queries(group, find_varying_groups(group, gains))
    state, scores = create_query_state(queries, gains, top_k, 1), np.array(scores, np.float64)
    values = compute_query_ndcg(state, scores, create_serial_pool())
    weights = None if weight is None else weight[queries.first_rows]
    return QueryNdcg(
        queries, values, float(np.average(values, weights=weights)) if len(values) else np.nan
    )


@helper
def select_top(state: QueryState, rank: int, size: int, n_top: int) -> None:
    """Fill the thread's TOP with the indices of the `n_top` greatest of its first `size` SCORES, in
    descending order of score.

    A row is a candidate if it beats the last of the top rows so far. When there are twice `n_top`
    candidates, they are sorted by counting, which has no unpredictable branches.
    """
    scores, keys = state.floats[rank, SCORES], state.floats[rank, KEYS]
    top, candidates = state.indices[rank, TOP], state.indices[rank, CANDIDATES]
    n_greater, n_tied = state.indices[rank, N_GREATER], state.indices[rank, N_TIED]
    n_candidates, threshold = 0, -np.inf
    for index in range(size):
        keys[n_candidates], candidates[n_candidates] = scores[index], index
        n_candidates += scores[index] > threshold
        if n_candidates < 2 * n_top and index < size - 1:
            continue
        for i in range(0, n_candidates, 8):
            vector, counts = load(keys, i, 8), splat(0, 8)
            for j in range(n_candidates):
                counts += where(vector < keys[j], 1, 0)
            store(n_greater, i, counts)
            store(n_tied, i, splat(0, 8))
        for i in range(n_candidates):
            top[n_greater[i] + n_tied[n_greater[i]]] = candidates[i]
            n_tied[n_greater[i]] += 1
        if index < size - 1:
            for i in range(n_top):
                keys[i], candidates[i] = scores[top[i]], top[i]
            n_candidates, threshold = n_top, keys[n_top - 1]


@kernel
def _fill_ndcg(state: QueryState, rank: int) -> None:
    """Rows with equal scores share their mean gain, so the result is independent of row order."""
    scores, top_indices = state.floats[rank, SCORES], state.indices[rank, TOP]
    for query in range(state.thread_bounds[rank], state.thread_bounds[rank + 1]):
        start, size = state.starts[query], state.starts[query + 1] - state.starts[query]
        for index in range(size):
            scores[index] = state.raw_scores[state.rows[start + index]]
        n_top = min(state.top_k, size)
        select_top(state, rank, size, n_top)
        dcg = gain_sum = discount_sum = 0.0
        n_tied = 0
        for position in range(n_top):
            score = scores[top_indices[position]]
            gain_sum += state.gains[start + top_indices[position]]
            discount_sum += state.discounts[position]
            n_tied += 1
            if position + 1 < n_top and scores[top_indices[position + 1]] < score:
                dcg += gain_sum * discount_sum / n_tied
                gain_sum, discount_sum, n_tied = 0.0, 0.0, 0
        # The last tie may extend past `top_k`.
        gain_sum, n_tied, score = 0.0, 0, scores[top_indices[n_top - 1]]
        for index in range(size):
            if scores[index] == score:
                gain_sum += state.gains[start + index]
                n_tied += 1
        state.ndcg[query] = dcg + gain_sum * discount_sum / n_tied

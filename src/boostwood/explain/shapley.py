"""SHAP values of a sum of trees, for an encoded table."""

import functools
from collections.abc import Callable

import numpy as np

from boostwood._jit.struct import allocate_aligned
from boostwood.data.encoded import count_features
from boostwood.data.types import Encoded
from boostwood.explain.quadrature import (
    LANES,
    ShapState,
    ThreadWorkspace,
    explain_features,
    explain_pairs,
    mark_pairs,
)
from boostwood.explain.splits import Cover, SplitTable, get_split_table
from boostwood.model.predict import create_checked_view
from boostwood.model.trees import Trees
from boostwood.parallel.mapping import resolve_thread_count
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool, run_step

# A term is one row at one split, quadrature point and output.
TERMS_PER_THREAD, TERMS_BETWEEN_SIGNALS = 3_000_000, 400_000_000


def compute_expected_value(
    trees: Trees, cover: Cover, players: np.ndarray | None = None
) -> np.ndarray:
    """Return the base value of each output, to which a row's SHAP values are added."""
    return np.asarray(trees.init_score + get_split_table(trees, cover, players).expected_value)


def compute_shap_values(
    trees: Trees,
    encoded: Encoded,
    cover: Cover,
    interactions: bool = False,
    n_jobs: int | None = None,
    players: np.ndarray | None = None,
) -> np.ndarray:
    """Return values by [row, feature, output], or by [row, feature, feature, output]."""
    splits, table = get_split_table(trees, cover, players), create_checked_view(trees, encoded)
    n_features, n_outputs = count_features(encoded), len(trees.init_score)
    result = np.zeros((table.n_rows, *[n_features] * (1 + interactions), n_outputs))
    row_work = int(np.diff(splits.starts) @ splits.n_points) * trees.values.shape[1]
    row_work *= 1 + interactions * splits.depth // 4
    if not row_work:
        return result
    targets, pair_indices = _list_targets(splits, interactions)
    max_threads = min(table.n_rows * row_work / TERMS_PER_THREAD, -(-table.n_rows // LANES))
    points, weights = _compute_quadrature_rules(int(splits.n_points.max()))
    with create_thread_pool(resolve_thread_count(n_jobs, max_threads)) as thread_pool:
        state = ShapState(
            split_table=splits,
            thread_pool=thread_pool,
            table=table,
            workspaces=[
                _create_workspace(splits, len(targets) * n_outputs) for _ in range(thread_pool.size)
            ],
            points=points,
            weights=weights,
            n_outputs=n_outputs,
            target_features=targets,
            pair_indices=pair_indices,
            n_features=n_features,
            result=result.reshape(table.n_rows, -1),
        )
        step = explain_pairs if interactions else explain_features
        _run_interruptibly(thread_pool, step, state, row_work)
    return result


def _run_interruptibly(
    thread_pool: ThreadPool, step: Callable[[ShapState, int], None], state: ShapState, row_work: int
) -> None:
    """Run `step` in smaller chunks than `run_row_ranges`, so that Ctrl-C works in deep forests."""
    n_rows = state.table.n_rows
    chunk_size = max(1, TERMS_BETWEEN_SIGNALS // (row_work * LANES)) * LANES * thread_pool.size
    for start in range(0, n_rows, chunk_size):
        thread_rows = -(-min(chunk_size, n_rows - start) // (LANES * thread_pool.size)) * LANES
        bounds = start + thread_rows * np.arange(thread_pool.size + 1)
        thread_pool.row_bounds = np.minimum(bounds, n_rows)
        run_step(thread_pool, step, state)


@functools.cache
def _compute_quadrature_rules(max_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Legendre points and weights on [0, 1], by [number of points, point]."""
    points, weights = np.zeros((2, max_points + 1, max_points))
    for n in range(1, max_points + 1):
        x, w = np.polynomial.legendre.leggauss(n)
        points[n, :n], weights[n, :n] = (x + 1) / 2, w / 2
    return points, weights


def _list_targets(splits: SplitTable, interactions: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return `target_features` and `pair_indices`. Only features that share a path interact."""
    used = splits.used_features
    diagonal = np.column_stack([used, used])
    if not interactions:
        return diagonal, np.zeros((0, 0), np.int32)
    shares_path = np.zeros((len(used), len(used)), np.bool_)
    mark_pairs(splits, np.empty(splits.depth, np.int64), shares_path)
    i, j = np.nonzero(np.triu(shares_path | shares_path.T, 1))
    pair_indices = np.zeros(shares_path.shape, np.int32)
    pair_indices[i, j] = pair_indices[j, i] = len(used) + np.arange(len(i))
    return np.concatenate([diagonal, np.column_stack([used[i], used[j]])]), pair_indices


def _create_workspace(splits: SplitTable, n_sums: int) -> ThreadWorkspace:
    def allocate_vectors(count: int) -> np.ndarray:
        return allocate_aligned(count * LANES, np.float64)

    n_slots, n_points = 2 * splits.depth + 2, int(splits.n_points.max())
    return ThreadWorkspace(
        path=np.zeros(splits.depth + 8, np.int64),  # Padded against false sharing.
        feature_values=allocate_vectors(len(splits.used_features)),
        followed=allocate_vectors(n_slots),
        deviation=allocate_vectors(splits.depth),
        reach=allocate_vectors(n_slots * n_points),
        means=allocate_vectors(n_slots * n_points * splits.values.shape[1]),
        log_derivatives=allocate_vectors(n_slots * n_points),
        terms=allocate_vectors(n_points),
        sums=allocate_vectors(n_sums),
    )

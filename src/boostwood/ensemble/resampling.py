"""Bagging (Breiman 1996) and iterated bagging (Breiman 2001).

A forest is bagging of trees that sample features at each node. A resample is represented by row
weights: the number of times that each row was drawn.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils.random import sample_without_replacement

from boostwood._jit.decorators import kernel
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import take_rows
from boostwood.data.types import Array, Encoded
from boostwood.model.predict import predict_trees
from boostwood.model.sparse_trees import MIN_SPARSE_CLASSES, SparseTreeAccumulator
from boostwood.model.trees import TreeAccumulator, Trees
from boostwood.parallel.mapping import map_items
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.cart import BaseTreeFitter, CartContext

MAX_ERROR_RATIO = 1.1  # Iterated bagging stops above this multiple of its minimum error.
MAX_RANDOM_WORDS = 1 << 16  # They are drawn in batches that stay in cache.


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws a member's columns and rows from its seed, exactly as scikit-learn does."""

    n_rows: int
    n_draws: int | None  # None selects every row once, with its sample weight.
    weights: Array | None = None  # Rows are drawn in proportion to these.
    replace_rows: bool = True
    n_columns: int = 0
    n_drawn_columns: int = 0  # 0 disables column sampling.
    replace_columns: bool = False

    def draw_indices(self, seed: int, rng: np.random.RandomState) -> tuple[Array, Array]:
        """Return the column and row indices."""
        columns = self._draw_columns(seed, rng)
        if self.n_draws is None:
            return columns, np.arange(self.n_rows)
        if self.weights is None:
            return columns, _draw_uniform(rng, self.n_rows, self.n_draws, self.replace_rows)
        probabilities = self.weights / self.weights.sum()
        return columns, rng.choice(self.n_rows, self.n_draws, self.replace_rows, probabilities)

    def draw_weights(self, seed: int, rng: np.random.RandomState) -> tuple[Array, Array]:
        """Return the columns of `draw_indices`, and the weights of its rows."""
        if self.n_draws is None or self.weights is not None or not self.replace_rows:
            columns, rows = self.draw_indices(seed, rng)
            return columns, self.compute_weights(rows)
        columns, counts, n_left = self._draw_columns(seed, rng), np.zeros(self.n_rows), self.n_draws
        mask = (1 << (self.n_rows - 1).bit_length()) - 1
        while n_left:
            size = min(n_left * (mask + 1) // self.n_rows + 256, MAX_RANDOM_WORDS)
            words = rng.randint(0, 2**32, size, np.uint32)  # type: ignore[arg-type]
            n_left = _count_draws(words, mask, n_left, counts)
        return columns, counts

    def _draw_columns(self, seed: int, rng: np.random.RandomState) -> Array:
        """Return the columns. Reseeds `rng`, which is faster than creating one."""
        rng.seed(seed)
        if not self.n_drawn_columns:
            return np.empty(0, np.intp)
        return _draw_uniform(rng, self.n_columns, self.n_drawn_columns, self.replace_columns)

    def iterate_indices(self, seeds: Array) -> Iterator[tuple[Array, Array]]:
        rng = np.random.RandomState(0)
        return (self.draw_indices(seed, rng) for seed in seeds.tolist())

    def compute_weights(self, rows: Array) -> Array:
        """Return the row weights of the resample `rows`."""
        if self.n_draws is None and self.weights is not None:
            return self.weights
        return np.bincount(rows, minlength=self.n_rows).astype(np.float64)

    @property
    def has_count_weights(self) -> bool:
        """Whether the weights of a resample are small integers."""
        return self.weights is None if self.n_draws is None else self.n_draws <= 16 * self.n_rows


def _draw_uniform(rng: np.random.RandomState, stop: int, size: int, replace: bool) -> Array:
    if replace:
        return rng.randint(0, stop, size)
    return np.asarray(sample_without_replacement(stop, size, random_state=rng))


@kernel
def _count_draws(words: Array, mask: int, n_left: int, counts: Array) -> int:
    """Add up to `n_left` draws from random `words` to `counts`, and return how many are left.

    This is the rejection sampling of `RandomState.randint`, without its mispredicted branch.
    """
    n_accepted = 0
    for i in range(len(words)):
        words[n_accepted] = row = words[i] & mask
        n_accepted += row < len(counts)
    for i in range(min(n_accepted, n_left)):
        counts[words[i]] += 1
    return max(n_left - n_accepted, 0)


def fit_bagged_trees(
    context: CartContext,
    sampler: Sampler,
    seeds: Array,
    n_threads: int,
    reweight: Callable[[Array], Array] | None = None,
) -> Trees:
    """Fit one tree for each seed. `reweight` transforms the row weights of each resample."""
    feature_subsets = sampler.replace_columns or 0 < sampler.n_drawn_columns < sampler.n_columns
    options = {"count_weights": sampler.has_count_weights and reweight is None}
    options |= {"feature_subsets": feature_subsets, "routes_all_rows": False}
    thread_states: dict[ThreadPool, tuple[BaseTreeFitter, np.random.RandomState]] = {}
    has_many_classes = context.target.n_values >= MIN_SPARSE_CLASSES * context.target.n_outputs
    accumulator = SparseTreeAccumulator() if has_many_classes else TreeAccumulator(len(seeds))

    def fit_tree(index: int, thread_pool: ThreadPool) -> None:
        if thread_pool not in thread_states:
            fitter = context.create_fitter(thread_pool, **options)
            thread_states[thread_pool] = fitter, np.random.RandomState(0)
        (fitter, rng), seed = thread_states[thread_pool], int(seeds[index])
        columns, weights = sampler.draw_weights(seed, rng)
        weights = weights if reweight is None else reweight(weights)
        tree = fitter.fit(weights, seed, columns if feature_subsets else None)
        accumulator.add_trees(index, tree.trees)

    map_items(fit_tree, range(len(seeds)), n_threads)
    return accumulator.get_trees()


def balance_class_weights(weights: Array, class_indices: Array) -> Array:
    """Give each class the same total weight. `class_indices` has the shape [output, row]."""
    balanced = weights
    for indices in class_indices:
        totals = np.bincount(indices, weights)
        factors = weights.sum() / np.count_nonzero(totals) / np.where(totals, totals, 1)
        balanced = balanced * factors[indices]
    return balanced


def predict_out_of_bag(
    trees: Trees, features: Encoded, sampler: Sampler, seeds: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Return each row's mean out-of-bag prediction, or 0, and a mask of the rows that have one."""
    *_, (sums, counts) = iterate_out_of_bag(trees, features, sampler, seeds, n_jobs)
    return sums / np.maximum(counts, 1)[:, None], counts > 0


def iterate_out_of_bag(
    trees: Trees, features: Encoded, sampler: Sampler, seeds: Array, n_jobs: int | None
) -> Iterator[tuple[Array, Array]]:
    """After each tree, yield the sum and count of each row's out-of-bag predictions, in place."""
    sums, counts = np.zeros((sampler.n_rows, len(trees.init_score))), np.zeros(sampler.n_rows)
    for i, (_, rows) in enumerate(sampler.iterate_indices(seeds)):
        if len(oob_rows := np.flatnonzero(sampler.compute_weights(rows) == 0)):
            sums[oob_rows] += predict_trees(trees[i : i + 1], take_rows(features, oob_rows), n_jobs)
            counts[oob_rows] += 1
        yield sums, counts


def iterate_bagging[Stage](
    fit_stage: Callable[[Array], tuple[Stage, Array, Array]], dataset: Dataset, max_stages: int
) -> tuple[Sequence[Stage], Array]:
    """Fit each stage to the out-of-bag residuals of the previous one, while the error decreases.

    `fit_stage(target)` returns a stage, its predictions, and a mask of the out-of-bag ones.
    Returns the stages up to the minimum error, and the error of every fitted stage.
    """
    stages, residuals = [], dataset.target[:, 0]
    weights = dataset.get_row_weights()
    errors: list[float] = []
    for _ in range(max_stages):
        stage, predictions, oob_mask = fit_stage(residuals)
        residuals = residuals - predictions
        stages.append(stage)
        if not weights[oob_mask].any():
            break
        errors.append(np.average(residuals[oob_mask] ** 2, weights=weights[oob_mask]))
        if errors[-1] == 0 or errors[-1] > MAX_ERROR_RATIO * min(errors):
            break
    return stages[: 1 + int(np.argmin(errors or [0]))], np.array(errors)

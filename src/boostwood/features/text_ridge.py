"""A linear model on n-grams, fitted for all folds at once by dual coordinate descent.

Each SIMD lane holds one model: lane `i` excludes the rows of fold `i`, and the last excludes none.
The loss is the squared error or, for a 0/1 target, the squared hinge. The solver is sequential, so
its result does not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.vector import Vector, load, maximum, minimum, splat, store
from boostwood.data.types import Array
from boostwood.features.text_ngrams import NgramRows

LANES = 8
N_TEXT_FOLDS = LANES - 1
PENALTIES = (16, 4, 1, 1 / 4, 1 / 16)  # tried in order, while the out-of-fold loss falls
EPOCHS_PER_PENALTY = 3
PRIOR_ROWS = 3.0  # of the class frequencies, in the class counts of each n-gram
NORM_OFFSET = np.float32(0.05)  # limits the scores of a string with few known n-grams


class RidgeFit(NamedTuple):
    weights: Array  # of each n-gram, fitted on all rows
    out_of_fold_scores: Array  # of each row


class NgramMatrix:
    """The TF-IDF vectors of strings: n-gram `j` has the value `sqrt(scales[j])` wherever it occurs,
    and each vector is multiplied by its entry in `inverse_norms`."""

    def __init__(self, rows: NgramRows, scales: Array) -> None:
        self.rows, self.scales = rows, scales.astype(np.float32)
        sums = sum_weights(rows, pad_lanes(self.scales[None]))[:, 0]
        self.inverse_norms = compute_inverse_norms(sums)

    def compute_scores(self, weights: Array) -> Array:
        return np.asarray(sum_weights(self.rows, weights) * self.inverse_norms[:, None])


def compute_inverse_norms(scale_sums: Array) -> Array:
    return np.asarray(1 / np.sqrt(scale_sums + NORM_OFFSET))


def pad_lanes(weights: Array) -> Array:
    """Transpose `weights` to float32 by [n-gram, output], with a multiple of LANES outputs."""
    padded = np.zeros((weights.shape[1], -(-len(weights) // LANES) * LANES), np.float32)
    padded[:, : len(weights)] = weights.T
    return padded


def sum_weights(rows: NgramRows, weights: Array) -> Array:
    """Return the sum of the padded `weights` of each string's n-grams, by [string, output]."""
    sums = np.empty((len(rows.offsets) - 1, weights.shape[1]), np.float32)
    _fill_sums(rows.entries, rows.offsets, weights, sums)
    return sums


def _compute_relevance(matrix: NgramMatrix, keys: Array, sample_weights: Array) -> Array:
    """Return factors of mean 1 for the scales, by [n-gram, lane], which grow with an n-gram's
    naive Bayes log-count ratio (Wang and Manning 2012). A key is `2 * code + class`."""
    counts = np.zeros((2, len(matrix.scales), LANES), np.float32)
    _fill_class_counts(*matrix.rows, keys, sample_weights.astype(np.float32), counts)
    totals = np.array([sample_weights[keys % 2 == label].sum(axis=0) for label in (0, 1)]) + 1e-30
    balanced = counts * (totals.sum(axis=0) / totals)[:, None] + PRIOR_ROWS
    squares = np.log(balanced[1] / balanced[0]) ** 2 + 1e-6
    occurrences = counts.sum(axis=0) * matrix.scales[:, None] + 1e-30
    return np.asarray((1 + squares / np.average(squares, 0, occurrences)) / 2)


def fit_ridge(
    matrix: NgramMatrix, codes: Array, target: Array, weight: Array, folds: Array
) -> RidgeFit:
    """Fit the standardized `target`. Row `i` has the string `codes[i]`, and `folds[i]` is below
    N_TEXT_FOLDS. Rows with equal strings, and equal classes, are merged into one sample."""
    is_binary = bool(np.isin(target, (0, 1)).all())
    keys, samples = np.unique(2 * codes + (is_binary & (target == 1)), return_inverse=True)

    def sum_by_lane(values: Array) -> Array:
        sums = np.bincount(samples * LANES + folds, values, len(keys) * LANES).reshape(-1, LANES)
        return np.asarray(sums.sum(axis=1, keepdims=True) - sums)

    target = (target - target.mean()) / (target.std() or 1.0)
    sample_weights, target_sums = sum_by_lane(weight), sum_by_lane(weight * target)
    # Each lane has its own mean, which would otherwise carry the targets of its fold.
    means = target_sums.sum(axis=0) / np.maximum(sample_weights.sum(axis=0), 1e-30)
    targets = (target_sums / np.maximum(sample_weights, 1e-30) - means).astype(np.float32)
    bounds = np.full((len(keys), 2), [-np.inf, np.inf], np.float32)
    scales = np.repeat(matrix.scales[:, None], LANES, axis=1)
    if is_binary:
        bounds[np.arange(len(keys)), 1 - keys % 2] = 0  # A score beyond its target has no loss.
        scales *= _compute_relevance(matrix, keys, sample_weights)
    squared_norms = matrix.compute_scores(scales) * matrix.inverse_norms[:, None]
    duals, weights = np.zeros_like(targets), np.zeros((len(matrix.scales), LANES), np.float32)
    rng, row_targets, row_bounds = np.random.default_rng(0), target - means[folds], bounds[samples]
    best, best_loss = None, np.inf
    for penalty in PENALTIES:
        costs = (sample_weights / penalty).astype(np.float32)
        for _ in range(EPOCHS_PER_PENALTY):
            _run_epoch(
                (matrix.rows.entries, matrix.rows.offsets, scales),
                (matrix.inverse_norms, squared_norms),
                (keys // 2, targets, costs, bounds),
                rng.permutation(len(keys)),
                duals,
                weights,
            )
        scores = matrix.compute_scores(weights)[codes, folds]
        loss = (weight * np.clip(row_targets - scores, *row_bounds.T) ** 2).sum()
        if best is not None and loss >= best_loss:
            break
        best, best_loss = RidgeFit(weights[:, -1].copy(), scores), loss
    assert best is not None
    return best


@inline
def _sum_lanes(indices: Array, start: int, stop: int, weights: Array, first_lane: int) -> Vector:
    total, width = splat(np.float32(0), LANES), weights.shape[1]
    for entry in range(start, stop):
        total += load(weights, indices[entry] * width + first_lane, LANES)
    return total


@kernel
def _fill_sums(indices: Array, offsets: Array, weights: Array, sums: Array) -> None:
    width = weights.shape[1]
    for row in range(len(sums)):
        for lane in range(0, width, LANES):
            total = _sum_lanes(indices, offsets[row], offsets[row + 1], weights, lane)
            store(sums, row * width + lane, total)


@kernel
def _fill_class_counts(
    indices: Array, offsets: Array, keys: Array, sample_weights: Array, counts: Array
) -> None:
    for sample in range(len(keys)):
        code, first_index = keys[sample] >> 1, (keys[sample] & 1) * counts.shape[1]
        weight = load(sample_weights, sample * LANES, LANES)
        for entry in range(offsets[code], offsets[code + 1]):
            offset = (first_index + indices[entry]) * LANES
            store(counts, offset, load(counts, offset, LANES) + weight)


@kernel
def _run_epoch(
    matrix: tuple[Array, Array, Array],
    norms: tuple[Array, Array],
    samples: tuple[Array, Array, Array, Array],
    order: Array,
    duals: Array,
    weights: Array,
) -> None:
    """Minimize over the dual variable of each sample in `order`, and update `weights` to match."""
    (indices, offsets, scales), (inverse_norms, squared_norms) = matrix, norms
    codes, targets, costs, bounds = samples
    for sample in order:
        code, first_lane = codes[sample], sample * LANES
        start, stop = offsets[code], offsets[code + 1]
        squared_norm = load(squared_norms, code * LANES, LANES)
        score = _sum_lanes(indices, start, stop, weights, 0) * inverse_norms[code]
        old_dual, cost = load(duals, first_lane, LANES), load(costs, first_lane, LANES)
        residual = load(targets, first_lane, LANES) - score + squared_norm * old_dual
        dual = cost * residual / (cost * squared_norm + 1)
        dual = minimum(maximum(dual, bounds[sample, 0]), bounds[sample, 1])
        store(duals, first_lane, dual)
        step = (dual - old_dual) * inverse_norms[code]
        for entry in range(start, stop):
            offset = np.int64(indices[entry]) * LANES
            updated = load(weights, offset, LANES) + step * load(scales, offset, LANES)
            store(weights, offset, updated)

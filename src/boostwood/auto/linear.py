"""Ridge and logistic regression on binned features, stored as one tree for each feature.

As trees, the terms pass through the same predictors, SHAP values, model files and ONNX export as
the other members. A term is constant beyond the range of the training values.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from boostwood.auto.budget import Deadline
from boostwood.auto.candidates import CrossFit, SearchContext
from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.data.encoded import get_column
from boostwood.data.types import Array
from boostwood.features.selection import MAX_MAGNITUDE, find_dense_columns
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees, concatenate_trees

MAX_FEATURES = 1000
N_GRID_POINTS = 48  # quantiles, and as many equidistant values
MIN_CATEGORY_ROWS = 3  # A rarer category is treated as a missing value.
MAX_Z_SCORE = 4.0
PENALTIES = (1024.0, 128.0, 16.0, 2.0, 0.25, 0.03)


@dataclass(frozen=True)
class BinnedTerm:
    """The bins of one feature. Bin 0 is the missing value."""

    row_bins: Array
    basis: Array  # [bin, coefficient]
    thresholds: Array | None = None  # the upper bound of each numeric bin but the last
    category_bins: Array | None = None  # the bin of each bit of a category bitset


@dataclass(frozen=True)
class LinearCandidate:
    n_harmonics: int = 0  # cosines of each numeric feature's rank, for a smooth additive model
    relative_cost: float = 1.0

    def cross_fit(self, context: SearchContext, seed: int, deadline: Deadline) -> CrossFit | None:
        sample, masks, config = context.sample, context.sample_masks, context.boosting.config
        # A projection is a linear model that was fitted on the validation rows too.
        excluded = config.booster.excluded_features + config.optional_features
        indices = np.setdiff1d(np.arange(len(sample.n_categories)), excluded)
        if len(indices) > MAX_FEATURES:
            indices = find_dense_columns(sample, indices)
        if not (masks and 0 < len(indices) <= MAX_FEATURES):
            return None
        terms = {}
        for j, n_categories in zip(indices.tolist(), sample.n_categories[indices], strict=True):
            values = get_column(sample.features, j).astype(np.float64)
            terms[j] = _bin_codes(values) if n_categories else _bin_values(values, self.n_harmonics)
            if deadline.check_expired():
                return None
        model = _AdditiveModel(context, terms)
        if (selected := model.select_penalty(masks, deadline)) is None:
            return None
        penalty, fold_coefficients = selected
        mean = np.mean(fold_coefficients, axis=0)

        def refit_model(seed: int, deadline: Deadline) -> Trees | None:
            coefficients = model.fit_coefficients(slice(None), mean, penalty, deadline)
            return None if deadline.is_reached else model.create_trees(coefficients)

        predictions = context.predict_folds(list(map(model.create_trees, fold_coefficients)))
        return CrossFit(predictions, model.create_trees(mean), refit_model, 0.3 / len(masks))


def _bin_codes(codes: Array) -> BinnedTerm:
    bits = np.where(codes < MAX_CATEGORY_BINS, codes + 1, 0).astype(np.intp)
    is_frequent = np.bincount(bits, minlength=MAX_CATEGORY_BINS + 1) >= MIN_CATEGORY_ROWS
    is_frequent[0] = False
    category_bins = np.cumsum(is_frequent) * is_frequent
    basis = np.eye(is_frequent.sum() + 1)
    return BinnedTerm(category_bins[bits], basis, category_bins=category_bins)


def _bin_values(values: Array, n_harmonics: int) -> BinnedTerm:
    is_present = values > -np.inf  # A tree cannot separate minus infinity from its left neighbor.
    present = np.clip(values[is_present], -MAX_MAGNITUDE, MAX_MAGNITUDE)
    row_bins = np.zeros(len(values), np.intp)
    if len(distinct := np.unique(present)) < 2:
        return BinnedTerm(is_present.astype(np.intp), np.eye(2), np.array([-np.inf]))
    quantiles = np.quantile(present, np.linspace(0.002, 0.998, N_GRID_POINTS))
    grid = np.append(quantiles, np.linspace(quantiles[0], quantiles[-1], N_GRID_POINTS))
    ends = np.unique(distinct[:-1].searchsorted(grid).clip(max=len(distinct) - 2))
    midpoints = (distinct[ends] + distinct[ends + 1]) / 2
    thresholds = np.append(
        -np.inf, np.minimum(midpoints, np.nextafter(distinct[ends + 1], -np.inf))
    )
    row_bins[is_present] = bins = thresholds.searchsorted(present)
    counts, centered = np.bincount(bins)[1:], present - present.mean()
    centered /= np.abs(centered).max()
    z_scores = np.bincount(bins, centered)[1:] / counts / centered.std()
    ranks, frequencies = (np.cumsum(counts) - counts / 2) / len(bins), 1 + np.arange(n_harmonics)
    harmonics = np.cos(np.pi * np.outer(ranks, frequencies)) / frequencies
    curves = np.column_stack([z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE), harmonics])
    basis = np.pad(curves - np.average(curves, 0, counts), (1, 0))
    basis[0, 0] = 1
    return BinnedTerm(row_bins, basis, thresholds)


class _AdditiveModel:
    """The scores are `indicators @ basis @ coefficients`, with a column for each output."""

    def __init__(self, context: SearchContext, terms: dict[int, BinnedTerm]) -> None:
        self._objective = context.objective.take_rows(context.sample_rows)
        self._n_outputs = len(self._objective.init_score)
        self._offsets = np.cumsum([0, *(len(term.basis) for term in terms.values())])
        bins = np.column_stack([term.row_bins for term in terms.values()]) + self._offsets[:-1]
        row_starts = np.arange(len(bins) + 1) * len(terms)
        self._indicators = sparse.csr_array(
            (np.ones(bins.size), bins.ravel(), row_starts), (len(bins), self._offsets[-1])
        )
        intercept = np.zeros((self._offsets[-1], 1))
        intercept[: self._offsets[1]] = 1  # Every row is in one bin of the first term.
        blocks = sparse.block_diag([sparse.coo_array(term.basis) for term in terms.values()])
        self._basis = sparse.hstack([blocks, sparse.coo_array(intercept)], format="csr")
        self._templates = [_create_template(j, term) for j, term in terms.items()]

    def _create_design(self, rows: Array | slice) -> LinearOperator:
        indicators, basis, width = self._indicators[rows], self._basis, self._n_outputs
        indicators_t, basis_t = indicators.T, basis.T
        return LinearOperator(
            (indicators.shape[0] * width, basis.shape[1] * width),
            lambda x: (indicators @ (basis @ x.reshape(-1, width))).T.ravel(),
            lambda x: (basis_t @ (indicators_t @ x.reshape(width, -1).T)).ravel(),
            dtype=np.float64,
        )

    def fit_coefficients(
        self, rows: Array | slice, start: Array, penalty: float, deadline: Deadline
    ) -> Array:
        design, objective = self._create_design(rows), self._objective.take_rows(rows)
        return objective.minimize_loss(design, start, penalty, deadline=deadline)

    def select_penalty(
        self, masks: list[Array], deadline: Deadline
    ) -> tuple[float, list[Array]] | None:
        """Lower the penalty while the validation loss falls. Return the best one with each fold's
        coefficients, or None if the deadline precedes the first."""
        best, best_loss = None, np.inf
        coefficients = [np.zeros(self._basis.shape[1] * self._n_outputs)] * len(masks)
        for penalty in PENALTIES:
            starts, coefficients, loss = coefficients, [], 0.0
            for mask, start in zip(masks, starts, strict=True):
                coefficients.append(self.fit_coefficients(~mask, start, penalty, deadline))
                if deadline.is_reached:
                    return best
                scores = self._create_design(mask).matvec(coefficients[-1])
                objective = self._objective.take_rows(mask)
                loss += objective.compute_terms(scores.reshape(self._n_outputs, -1))[0].sum()
            if loss >= 0.999 * best_loss:
                break
            best, best_loss = (penalty, coefficients), loss
        return best

    def create_trees(self, coefficients: Array) -> Trees:
        effects = self._basis @ coefficients.reshape(-1, self._n_outputs) * self._objective.unit
        parts = []
        for (tree, averaging), bin_effects in zip(
            self._templates, np.split(effects, self._offsets[1:-1]), strict=True
        ):
            values, nodes = np.einsum("nb,bo->no", averaging, bin_effects), tree.nodes.copy()
            # The gain of a split is its part of the sum of squares.
            squares, left = nodes["count"] * (values**2).sum(axis=1), nodes["left"]
            is_split = left > 0
            nodes["gain"][is_split] = (
                squares[left[is_split]] + squares[left[is_split] + 1] - squares[is_split]
            )
            parts.append(replace(tree, nodes=nodes, values=values))
        return replace(concatenate_trees(parts), init_score=np.zeros(self._n_outputs))


def _create_template(feature_index: int, term: BinnedTerm) -> tuple[Trees, Array]:
    """Return a balanced tree with values of 0 that has a leaf for each bin, and the matrix by
    [node, bin] that averages the bins' values in each node."""
    ranges = [(0, len(term.basis))]
    for start, stop in ranges:  # The list grows in level order.
        if stop - start > 1:
            ranges += [(start, (start + stop) // 2), ((start + stop) // 2, stop)]
    (starts, stops), bins = np.array(ranges).T, np.arange(len(term.basis))
    counts = np.maximum(np.bincount(term.row_bins, minlength=len(bins)), 1)  # SHAP divides by it.
    averaging = ((starts[:, None] <= bins) & (bins < stops[:, None])) * counts
    is_split, nodes = stops - starts > 1, np.zeros(len(ranges), NODE)
    middles = (starts + stops)[is_split] // 2
    nodes["count"] = nodes["weight"] = averaging.sum(axis=1)
    nodes["feature_index"] = np.where(is_split, feature_index, LEAF)
    nodes["left"], nodes["missing_left"] = (2 * np.cumsum(is_split) - 1) * is_split, is_split
    nodes["bitset_index"], bitsets = NO_BITSET, np.zeros((0, 32), np.uint8)
    if term.thresholds is not None:
        nodes["threshold"][is_split] = term.thresholds[middles - 1]
    if term.category_bins is not None:
        nodes["bitset_index"][is_split] = np.arange(len(middles))
        bitsets = np.packbits(term.category_bins < middles[:, None], axis=1, bitorder="little")
    roots, outputs = np.array([0, len(nodes)]), np.zeros(1, np.int64)
    tree = Trees(nodes, np.zeros((len(nodes), 1)), roots, outputs, bitsets, np.zeros(1))
    return tree, averaging / nodes["count"][:, None]

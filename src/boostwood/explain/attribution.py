"""Attribution of the SHAP values of derived features to their source columns.

The main effect of a derived feature is its partial dependence curve, which is a function of its
source columns. The Shapley values of that function are computed against a synthetic background
sample. The residual of the feature's SHAP value is divided in proportion to their magnitudes.
"""

from typing import NamedTuple

import numpy as np

from boostwood.data.encoded import count_rows, get_dense_columns
from boostwood.data.types import Encoded
from boostwood.features.background import Background
from boostwood.features.cross import compute_cross
from boostwood.features.transforms import FeatureTransforms
from boostwood.model.model import Model
from boostwood.model.predict import predict_trees
from boostwood.model.trees import LEAF, Trees

GRID_SIZE = 25
MAX_MAGNITUDE = 1e300


class Attribution(NamedTuple):
    """A source column gets its fraction of the derived feature's value, plus its correction.

    Over the sources, fractions sum to 1 and corrections to 0. Arrays are by [row, source, output].
    """

    columns: np.ndarray
    effects: np.ndarray  # The sources' Shapley values of the main effect.
    fractions: np.ndarray
    corrections: np.ndarray


class _Curve(NamedTuple):
    grid: np.ndarray  # Ascending values of the feature.
    effects: np.ndarray  # [grid point, output], with a last row for a missing value.

    def evaluate_at(self, values: np.ndarray) -> np.ndarray:
        """Return the effects, with the outputs as a new last axis."""
        missing = self.effects[-1]
        columns = [np.interp(values, self.grid, effect) for effect in self.effects[:-1].T]
        return np.where(np.isnan(values)[..., None], missing, np.stack(columns, axis=-1))


def _compute_curve(
    trees: Trees, table: list[np.ndarray], feature: int, n_jobs: int | None
) -> _Curve:
    """Return the partial dependence on `feature`, over the rows of `table`.

    The grid consists of quantiles of the feature's values and of its thresholds.
    """
    thresholds, points = _list_thresholds(trees, feature), [np.zeros(0)]
    for values in (table[feature], np.nextafter(thresholds, np.inf)):
        if len(values := values[np.abs(values) < MAX_MAGNITUDE]):
            points.append(np.quantile(values, np.linspace(0, 1, GRID_SIZE)))
    grid = np.unique([*np.concatenate(points), thresholds.min() if len(thresholds) else 0.0])
    n_rows, n_points = len(table[feature]), len(grid) + 1
    repeated = [
        np.tile(column, n_points)
        if column.strides[0]
        else np.broadcast_to(column[0], n_rows * n_points)
        for column in table
    ]
    repeated[feature] = np.append(grid, np.nan).repeat(n_rows)
    sums = predict_trees(trees, repeated, n_jobs)
    return _Curve(grid, sums.reshape(n_points, n_rows, -1).mean(axis=1))


def _list_thresholds(trees: Trees, feature: int) -> np.ndarray:
    thresholds: np.ndarray = trees.nodes["threshold"][trees.nodes["feature_index"] == feature]
    return thresholds.compress(np.abs(thresholds) < MAX_MAGNITUDE)


def _create_attribution(columns: np.ndarray, effects: np.ndarray) -> Attribution:
    magnitudes = np.abs(effects)
    magnitudes += ~magnitudes.any(axis=1, keepdims=True)
    fractions = magnitudes / magnitudes.sum(axis=1, keepdims=True)
    corrections = effects - fractions * effects.sum(axis=1, keepdims=True)
    return Attribution(columns, effects, fractions, corrections)


class SourceAttributor:
    """Computes attributions for a model. The trees cache it, so it must not reference them."""

    def __init__(self, model: Model, n_jobs: int | None) -> None:
        trees, transforms, n_columns = model.get_trees(), model.transforms, model.schema.n_features
        columns, values = model.background or _sample_thresholds(trees, transforms)
        column_values = dict(zip(columns.tolist(), values, strict=True))
        self._transforms, self.n_background_rows = transforms, values.shape[1]
        missing = np.broadcast_to(np.nan, self.n_background_rows)
        self._table = [column_values.get(j, missing) for j in range(n_columns)]
        self._background = get_dense_columns(self._table, transforms.numeric_columns.tolist())
        extended = [*self._table, *transforms.compute_features(self._table)]
        first = n_columns + len(transforms.target_encoding)
        # The projections and the crosses. Any other feature is divided equally among its sources.
        self._mixed = range(first, first + len(transforms.projection) + len(transforms.cross))
        self._sources = dict(enumerate(transforms.get_source_columns(), n_columns))
        self._curves = [_compute_curve(trees, extended, feature, n_jobs) for feature in self._mixed]

    def attribute_gains(self, gains: np.ndarray) -> np.ndarray:
        """Return the split gain of each input column, given those of all features.

        The gain of all projections and crosses is divided by the mean square of each column's net
        effect through them. A column that one cross adds and another subtracts gets none.
        """
        n_columns, start, stop = len(self._table), self._mixed.start, self._mixed.stop
        column_gains = gains[:n_columns].copy()
        for feature, sources in self._sources.items():
            if feature not in self._mixed:
                column_gains[sources] += gains[feature] / len(sources)
        all_attributions = self.compute_attributions(self._table)
        if attributions := all_attributions[start - n_columns : stop - n_columns]:
            sources, n_outputs = self._transforms.numeric_columns, attributions[0].effects.shape[2]
            effects = np.zeros((self.n_background_rows, len(sources), n_outputs))
            for attribution in attributions:
                effects[:, sources.searchsorted(attribution.columns)] += attribution.effects
            squares = (effects**2).sum(axis=(0, 2)) + (not effects.any())
            total_gain = gains[start:stop].sum()
            column_gains[sources] += total_gain * squares / squares.sum()
        return column_gains

    def compute_attributions(self, encoded: Encoded) -> list[Attribution]:
        """Return the attribution of each derived feature."""
        cross = self._transforms.cross
        sources = get_dense_columns(encoded, list(self._background))
        columns = {j: values.astype(np.float64) for j, values in sources.items()}
        curves, attributions = iter(self._curves), []
        for weights in self._transforms.projection.weights:
            attributions.append(self._attribute_projection(columns, weights, next(curves)))
        for definition, factor in zip(cross.definitions, cross.factors, strict=True):
            attributions.append(self._attribute_cross(columns, definition, factor, next(curves)))
        mixed, n_rows = dict(zip(self._mixed, attributions, strict=True)), count_rows(encoded)
        return [
            mixed.get(feature) or _create_attribution(sources, np.zeros((n_rows, len(sources), 1)))
            for feature, sources in self._sources.items()
        ]

    def _attribute_projection(
        self, columns: dict[int, np.ndarray], weights: np.ndarray, curve: _Curve
    ) -> Attribution:
        """Weight each term's difference from a background row by the curve's secant slope.

        The secant spans the sums that coalitions reach. The terms of correlated columns can be
        large and cancel, so a narrower one would extrapolate a slope where the curve is flat.
        """
        projection = self._transforms.projection

        def compute_terms(source: dict[int, np.ndarray]) -> np.ndarray:
            values = np.column_stack([source[j] for j in projection.columns.tolist()])
            centered = np.clip(values, projection.lower, projection.upper) - projection.center
            return np.asarray(np.nan_to_num(centered) * weights)

        terms, background_terms = compute_terms(columns), compute_terms(self._background)
        sums, background_sums = terms.sum(axis=1, keepdims=True), background_terms.sum(axis=1)
        squares = (terms**2).sum(axis=1, keepdims=True) + (background_terms**2).sum(axis=1)
        squared_distances = squares - 2 * np.einsum("rs,bs->rb", terms, background_terms)
        centers = (sums + background_sums) / 2
        radii = np.sqrt((sums - background_sums) ** 2 + np.maximum(squared_distances, 0)) / 2
        radii[radii == 0] = 1.0
        rises = curve.evaluate_at(centers + radii) - curve.evaluate_at(centers - radii)
        slopes = rises / (2 * len(background_sums) * radii[..., None])
        effects = terms[..., None] * slopes.sum(axis=1)[:, None]
        effects -= np.einsum("rbo,bs->rso", slopes, background_terms)
        return _create_attribution(projection.columns, effects)

    def _attribute_cross(
        self, columns: dict[int, np.ndarray], cross: np.ndarray, factor: float, curve: _Curve
    ) -> Attribution:
        """Compute the exact Shapley values of the two source columns."""
        first, second, operation = cross.tolist()

        def compute_mean_effect(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                values = compute_cross(a, b, operation, factor)
            return curve.evaluate_at(values).mean(axis=1)

        a, b = columns[first][:, None], columns[second][:, None]
        background_a, background_b = self._background[first][None], self._background[second][None]
        total = compute_mean_effect(a, b) - compute_mean_effect(background_a, background_b)
        difference = compute_mean_effect(a, background_b) - compute_mean_effect(background_a, b)
        effects = np.stack([total + difference, total - difference], axis=1) / 2
        return _create_attribution(cross[:2], effects)


def get_source_attributor(model: Model, n_jobs: int | None) -> SourceAttributor:
    cache = model.get_trees().predictor_cache
    if SourceAttributor not in cache:
        cache[SourceAttributor] = SourceAttributor(model, n_jobs)
    attributor: SourceAttributor = cache[SourceAttributor]
    return attributor


def compute_column_gains(model: Model, n_jobs: int | None) -> np.ndarray:
    """Return the split gain of each input column, including that of its derived features."""
    gains = model.get_trees().sum_gains(model.schema.n_features + len(model.transforms))
    return _sum_by_column(model, gains, n_jobs)


def count_column_splits(model: Model, time_index: int | None, n_jobs: int | None) -> np.ndarray:
    """Return the number of splits of each input column, without those that `join_trees` added on
    `time_index`."""
    nodes = model.get_trees().nodes
    features = nodes["feature_index"]
    is_counted = (features != LEAF) & ((features != time_index) | (nodes["gain"] != 0))
    counts = np.bincount(
        features[is_counted], minlength=model.schema.n_features + len(model.transforms)
    )
    return _sum_by_column(model, counts.astype(np.float64), n_jobs)


def _sum_by_column(model: Model, values: np.ndarray, n_jobs: int | None) -> np.ndarray:
    if len(model.transforms):
        values = get_source_attributor(model, n_jobs).attribute_gains(values)
    return np.bincount(model.schema.source_columns, values)


def _sample_thresholds(trees: Trees, transforms: FeatureTransforms) -> Background:
    """Return a background for a model that stores none. Thresholds approximate the data."""
    projection = transforms.projection
    centers = dict(zip(projection.columns.tolist(), projection.center.tolist(), strict=True))
    columns, rng = transforms.numeric_columns, np.random.default_rng(0)
    background = np.empty((len(columns), 4 * GRID_SIZE))
    for values, column in zip(background, columns.tolist(), strict=True):
        thresholds = np.append(_list_thresholds(trees, column), centers.get(column, 0.0))
        values[:] = rng.permutation(np.quantile(thresholds, np.linspace(0, 1, len(values))))
    return columns, background

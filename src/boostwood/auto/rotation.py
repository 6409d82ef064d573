"""Boosting on the principal axes of random column subsets, as in a rotation forest (Rodríguez,
Kuncheva and Alonso 2006). Its oblique splits make errors unlike those of the other candidates.

The rotations do not depend on the target, so all folds share them. During the search they follow
all other features. `insert_rotations` then makes them ordinary projections of the model.
"""

from dataclasses import dataclass, replace

import numpy as np

from boostwood.auto.budget import Deadline
from boostwood.auto.candidates import BoostCandidate, CrossFit, SearchContext
from boostwood.boosting.fitted_state import FittedState
from boostwood.data.types import Array
from boostwood.features.projection import Projection
from boostwood.features.selection import FIT_SAMPLE_ROWS, stack_numeric_columns
from boostwood.features.transforms import FeatureTransforms
from boostwood.parallel.blas import limit_blas_threads

MAX_ROTATIONS, ROTATIONS_PER_COLUMN = 64, 4
MIN_SUBSET_SIZE, MAX_SUBSET_SIZE = 3, 7
MAX_ROTATION_BINS = 63  # The thresholds are random, so more bins would only cost time.


def fit_rotations(context: SearchContext) -> Projection:
    """Return the rotations of the columns of the default model's projections, if it has any."""
    projection = context.projection
    if not (n_columns := len(projection.columns)):
        return projection
    sample = context.boosting.dataset.sample_features(FIT_SAMPLE_ROWS)
    values = stack_numeric_columns(sample, projection.columns).T
    values = np.nan_to_num(np.clip(values, projection.lower, projection.upper) - projection.center)
    scales, rng = values.std(axis=0), np.random.default_rng(context.boosting.config.booster.seed)
    n_rotations, weights = min(MAX_ROTATIONS, ROTATIONS_PER_COLUMN * n_columns), list[Array]()
    with limit_blas_threads():
        while len(weights) < n_rotations:
            size = rng.integers(MIN_SUBSET_SIZE, MAX_SUBSET_SIZE, endpoint=True)
            subset = rng.permutation(n_columns)[:size]
            # Random factors vary the axes of a subset that is drawn twice.
            factors = rng.uniform(0.7, 1.4, len(subset)) / scales[subset]
            axes = np.zeros((len(subset), n_columns))
            axes[:, subset] = np.linalg.eigh(np.cov((values[:, subset] * factors).T))[1].T * factors
            weights += list(axes)
    return replace(projection, weights=np.array(weights[:n_rotations]))


@dataclass(frozen=True)
class RotationCandidate(BoostCandidate):
    def cross_fit(self, context: SearchContext, seed: int, deadline: Deadline) -> CrossFit | None:
        if not len(rotations := fit_rotations(context)):
            return None
        boosting, transforms = context.boosting, FeatureTransforms(projection=rotations)
        dataset = boosting.dataset.append_features(
            lambda features, _: transforms.compute_features(features, boosting.backend.n_jobs)
        )
        config = boosting.config.append_features(transforms.get_source_columns())
        bins = boosting.backend.bin_datasets([dataset], MAX_ROTATION_BINS)
        boosting = replace(boosting, dataset=dataset, bins=bins, config=config)
        result = super().cross_fit(replace(context, boosting=boosting), seed, deadline)
        return result and result._replace(rotations=rotations.weights)


def insert_rotations(state: FittedState, weights: Array) -> FittedState:
    """Return `state` with the rows of `weights` that its trees use as further projections."""
    transforms, nodes = state.transforms, state.trees.nodes.copy()
    n_features = state.schema.n_features + len(transforms)
    start = state.schema.n_features + len(transforms.target_encoding) + len(transforms.projection)
    indices = nodes["feature_index"]
    is_rotation = indices >= n_features
    used, ranks = np.unique(indices[is_rotation] - n_features, return_inverse=True)
    indices[indices >= start] += len(used)
    indices[is_rotation] = start + ranks
    projection = transforms.projection
    projection = replace(projection, weights=np.vstack([projection.weights, weights[used]]))
    transforms = replace(transforms, projection=projection)
    return replace(state, trees=replace(state.trees, nodes=nodes), transforms=transforms)

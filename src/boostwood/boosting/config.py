"""`BoostConfig`: the hyperparameters of one booster."""

import math
from dataclasses import dataclass

import numpy as np

from boostwood.tree.params import TreeParams


@dataclass(frozen=True)
class BoostConfig:
    tree_params: TreeParams
    # The rate of iteration i is min(learning_rate + i * increment, max_learning_rate).
    learning_rate: float = 1.0
    learning_rate_increment: float = 0.0
    max_learning_rate: float = math.inf
    max_delta_step: float = math.inf  # the maximum absolute leaf value before shrinkage
    subsample: float = 1.0
    feature_fraction_bynode: float | None = None  # overrides `tree_params.max_features`
    excluded_features: tuple[int, ...] = ()
    # If nonzero, only every n-th iteration searches all thresholds. The others try one random
    # threshold per feature.
    full_scan_interval: int = 0
    # If nonzero, a softmax has one tree per iteration, with vector leaves, grown on this many
    # random projections of the gradients.
    sketch_size: int = 0
    uses_hessian: bool = True  # False: splits minimize the squared error of the gradients
    interpolates_quantiles: bool = False  # in the leaves of unweighted rows; CPU only
    dropout_rate: float = 0.0  # of a `DartBooster`
    dropout_skip_rate: float = 0.0
    tracks_loss: bool = False  # whether `run_iterations` computes loss sums
    first_iteration: int = 0  # positive in a warm start
    seed: int = 0

    def create_tree_params(self, n_features: int) -> TreeParams:
        """Return a copy of `tree_params` that includes the feature fraction and the exclusions."""
        params = self.tree_params.replace()
        if self.feature_fraction_bynode is not None:
            params.max_features = math.ceil(self.feature_fraction_bynode * n_features)
        if self.excluded_features:
            groups = np.ones((1, n_features), np.uint8)
            if "interaction_constraints" in params:
                groups = params.interaction_constraints.copy()
            groups[:, list(self.excluded_features)] = 0
            params.interaction_constraints = groups
        return params

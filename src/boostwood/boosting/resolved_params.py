"""The values with which a fit ran, for the parameters that may be "auto"."""

from collections.abc import Sequence

import numpy as np

from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.losses.base import Loss
from boostwood.tree.params import UNLIMITED


def list_resolved_params(
    config: BaggingConfig, losses: Sequence[Loss], n_features: int
) -> dict[str, object]:
    """Return each value by the estimator's parameter name. None means no limit."""
    tree_params = config.booster.create_tree_params(n_features)
    limits = {name: getattr(tree_params, name) for name in ("max_depth", "max_leaf_nodes")}
    values: dict[str, object] = {
        "learning_rate": config.booster.learning_rate,
        **{name: None if limit == UNLIMITED else limit for name, limit in limits.items()},
        "min_samples_leaf": tree_params.min_samples_leaf,
        "min_hessian_leaf": tree_params.min_child_weight,
        "l2_regularization": tree_params.l2_regularization,
        "subsample": config.booster.subsample,
        "max_features": min(tree_params.max_features, n_features),
        "max_bins": config.max_bins,
        "patience": config.early_stopping_rounds,
    }
    if (name := losses[0].parameter_name) not in (None, "quantile"):
        values[str(name)] = np.squeeze([loss.parameter for loss in losses]).tolist()
    return values

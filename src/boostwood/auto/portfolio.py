"""The candidates of `Auto*`, in the order in which they are fitted. docs/auto.md lists them."""

from boostwood.auto.candidates import BoostCandidate, Candidate
from boostwood.auto.forest import ForestCandidate
from boostwood.auto.linear import LinearCandidate
from boostwood.auto.rotation import RotationCandidate

DEFAULT_CANDIDATE = "boost"
_FAST = {"learning_rate": 0.08, "max_learning_rate": 0.2}
_SLOW = {"learning_rate": 0.015, "learning_rate_increment": 3e-5, "max_learning_rate": 0.04}
_NEVER = 1 << 30  # as `full_scan_interval`: every threshold is random

PORTFOLIO: dict[str, Candidate] = {
    DEFAULT_CANDIDATE: BoostCandidate(uses_projections=None),
    "boost_categories": BoostCandidate(
        {
            "max_depth": 5,
            "category_smoothing": 100.0,
            "variance_penalty": 1.0,
            "min_category_rows": 30,
        },
        _FAST | {"full_scan_interval": 0},
        needs_categories=True,
        relative_cost=0.7,
    ),
    "boost_rotated": RotationCandidate(
        {"max_depth": 16, "min_samples_leaf": 2},
        {"feature_fraction_bynode": 0.2, "full_scan_interval": _NEVER},
        leaf_factor=2,
        uses_projections=True,
        relative_cost=1.5,
    ),
    "boost_random": BoostCandidate(
        {"max_depth": 16, "min_samples_leaf": 2},
        {"feature_fraction_bynode": 0.6, "full_scan_interval": _NEVER},
        leaf_factor=3,
        uses_projections=True,
        relative_cost=1.5,
    ),
    "boost_shallow": BoostCandidate(
        {"max_depth": 3, "l2_regularization": 3.0}, _FAST, relative_cost=0.7
    ),
    "boost_deep": BoostCandidate(
        {"max_depth": 16},
        {"feature_fraction_bynode": 0.2, "subsample": 0.7},
        leaf_factor=4,
    ),
    "additive": LinearCandidate(n_harmonics=8),
    "boost_regularized": BoostCandidate(
        {"l2_regularization": 3.0, "min_child_weight": 0.5, "category_smoothing": 30.0},
        {"feature_fraction_bynode": 0.25},
        leaf_factor=1.5,
    ),
    "boost_slow": BoostCandidate(
        {}, _SLOW | {"feature_fraction_bynode": 0.25}, leaf_factor=1.5, relative_cost=4
    ),
    "boost_few_features": BoostCandidate({}, {"feature_fraction_bynode": 0.08}),
    "linear": LinearCandidate(),
    "extra_trees": ForestCandidate(is_extra_trees=True, feature_fraction=0.5),
    "boost_greedy": BoostCandidate(
        {"min_samples_leaf": 10},
        {"feature_fraction_bynode": 0.9, "full_scan_interval": 0, "subsample": 0.7},
        uses_projections=True,
    ),
    "boost_large_leaves": BoostCandidate(
        {"min_samples_leaf": 25, "l2_regularization": 10.0, "min_category_rows": 30},
        {"full_scan_interval": 0, "subsample": 0.6},
    ),
    "boost_pairs": BoostCandidate(
        {"max_depth": 2, "min_samples_leaf": 10}, _FAST, uses_projections=True, relative_cost=0.7
    ),
    "random_forest": ForestCandidate(
        is_extra_trees=False, feature_fraction=0.25, min_samples_leaf=3
    ),
}

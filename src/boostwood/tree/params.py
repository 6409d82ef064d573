"""The parameters that control how one tree grows, on any device."""

from boostwood._jit.struct import UNSET, Bytes2D, Int64s, Struct

UNLIMITED = 1 << 40

# A criterion scores a node from its gradient sum G and hessian sum H. The gain of a split is the
# children's scores minus the parent's.
SQUARED_ERROR = 0  # Σ G²/(H + l2): squared error, Gini impurity and Newton steps
ENTROPY = 1  # Σ G log(G/H)
POISSON = 2  # as ENTROPY, but a child's G must be positive


class TreeParams(Struct):
    """With `max_leaf_nodes` the tree grows leaf-wise (best first), and otherwise depth-wise."""

    max_depth: int = UNLIMITED
    max_leaf_nodes: int = UNLIMITED
    min_samples_leaf: int = 1
    min_samples_split: int = 2
    min_child_weight: float = 0.0
    min_split_gain: float = 0.0  # exclusive, so a negative value allows a gain of 0
    l1_regularization: float = 0.0  # only with SQUARED_ERROR and one output
    l2_regularization: float = 0.0
    criterion: int = SQUARED_ERROR
    max_features: int = UNLIMITED  # sampled for each node
    random_thresholds: bool = False  # one random value a feature; needs `search_features`
    random_bins: bool = False  # one random bin a feature; needs `search_histograms`
    exact_thresholds: bool = False  # midway between the node's values, not on a bin edge
    min_category_rows: int = 1  # categories with fewer rows in the node are merged
    min_category_split_rows: int = 1  # on each side of a split of many categories
    category_smoothing: float = 0.0  # in rows: shrinks the means by which categories are sorted
    # The gain of a categorical split is reduced for each category beyond the unpenalized ones.
    n_unpenalized_categories: int = 16
    variance_penalty: float = 1.0  # times the gradient variance in the node; not on a cluster
    fixed_penalty: float = 0.0  # in units of gain
    monotonic: Int64s = UNSET  # -1, 0 or 1 for each feature; one output only
    interaction_constraints: Bytes2D = UNSET  # by [group, feature]; a path stays in one group

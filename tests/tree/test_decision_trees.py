"""Decision trees against scikit-learn's, on tables with no tied gains."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.inspection import partial_dependence

import boostwood as bw
from boostwood.data.dataset import Dataset
from boostwood.data.schema import Schema
from boostwood.model.predict import predict_trees
from boostwood.parallel.thread_pool import create_serial_pool
from boostwood.tree.target import create_class_target

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 5)).astype(np.float32)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + RNG.normal(size=600)
WEIGHTS = RNG.uniform(0.5, 2, 600)
TARGETS = {
    "binary": SIGNAL > 0,
    "multiclass": np.digitize(SIGNAL, [-1, 1]),
    "multi-output classification": np.column_stack(
        [SIGNAL > 0, np.digitize(X[:, 3] + SIGNAL, [-1, 1])]
    ),
    "regression": np.exp(SIGNAL / 3),
    "multi-output regression": np.column_stack([SIGNAL, X[:, 3]]),
}
PARAMETER_SETS = [
    {"max_depth": 4},
    {"max_leaf_nodes": 9},
    {"min_samples_split": 0.2},
    {"min_weight_fraction_leaf": 0.08},
    {"min_impurity_decrease": 0.004},
    {"ccp_alpha": 0.004},
]


def fit_tree_pair(target, X=X, **parameters):
    name = "DecisionTreeRegressor" if "regression" in target else "DecisionTreeClassifier"
    trees = [
        getattr(library, name)(min_samples_leaf=15, **parameters) for library in (bw, sklearn.tree)
    ]
    return [tree.set_params(random_state=0).fit(X, TARGETS[target], WEIGHTS) for tree in trees]


def assert_same_tree(actual, expected):
    for name in ("children_left", "children_right", "feature", "n_node_samples"):
        assert_array_equal(getattr(actual.tree_, name), getattr(expected.tree_, name))
    for name in ("threshold", "value", "impurity", "weighted_n_node_samples"):
        assert_allclose(getattr(actual.tree_, name), getattr(expected.tree_, name), atol=1e-9)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("parameters", PARAMETER_SETS, ids=str)
def test_training_predictions_match_sklearn(target, parameters):
    actual, expected = fit_tree_pair(target, **parameters)
    assert actual.get_n_leaves() == expected.get_n_leaves() > 2
    assert_allclose(actual.predict(X), expected.predict(X))
    assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=1e-12)


@pytest.mark.parametrize(
    ("target", "parameters"),
    [
        ("binary", {"class_weight": "balanced"}),
        ("multiclass", {"criterion": "entropy", "class_weight": {0: 2, 1: 1, 2: 0.5}}),
        ("multi-output classification", {"criterion": "log_loss"}),
        ("multi-output regression", {}),
        ("regression", {"criterion": "poisson"}),
        ("regression", {"criterion": "absolute_error"}),
    ],
)
def test_tree_view_matches_sklearn_tree(target, parameters):
    actual, expected = fit_tree_pair(target, max_depth=3, **parameters)
    assert_same_tree(actual, expected)
    assert_array_equal(actual.apply(X), expected.apply(X))
    assert (actual.decision_path(X) != expected.decision_path(X)).nnz == 0
    assert sklearn.tree.export_text(actual) == sklearn.tree.export_text(expected)
    with pytest.raises(ValueError, match="read-only"):
        actual.tree_.value[0] = 0


def test_missing_value_routing_matches_sklearn():
    X_missing = np.where(np.random.default_rng(1).random(X.shape) < 0.15, np.nan, X)
    actual, expected = fit_tree_pair("regression", X_missing, max_depth=4)
    assert_allclose(actual.predict(X_missing), expected.predict(X_missing))


def test_pruning_path_and_partial_dependence_match_sklearn():
    actual, expected = fit_tree_pair("regression")
    paths = [tree.cost_complexity_pruning_path(X, SIGNAL, WEIGHTS) for tree in (actual, expected)]
    assert_allclose(paths[0].ccp_alphas, paths[1].ccp_alphas)
    assert_allclose(paths[0].impurities, paths[1].impurities)
    assert_allclose(*(partial_dependence(tree, X, [0]).average for tree in (actual, expected)))
    assert (
        actual.set_params(ccp_alpha=paths[0].ccp_alphas[-1]).fit(X, SIGNAL, WEIGHTS).get_depth()
        == 0
    )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e12, 0), (1, 1e9)])
def test_fully_grown_tree_reproduces_targets_exactly(scale, shift):
    y, X_scaled = SIGNAL * scale + shift, X.astype(float) * scale + shift
    assert_array_equal(bw.DecisionTreeRegressor().fit(X_scaled, y, WEIGHTS).predict(X_scaled), y)


def test_zero_weight_equals_row_removal_for_dense_and_sparse():
    tree, weights = bw.DecisionTreeRegressor(random_state=0), np.arange(600) % 2
    X_sparse = np.where(X > 1.3, X, 0)
    expected = tree.fit(X_sparse[1::2], SIGNAL[1::2]).predict(X_sparse)
    assert_array_equal(tree.fit(X_sparse, SIGNAL, weights).predict(X_sparse), expected)
    assert_array_equal(
        tree.fit(sparse.csr_array(X_sparse), SIGNAL, weights).predict(X_sparse), expected
    )


@pytest.mark.parametrize("estimator_class", [bw.DecisionTreeClassifier, bw.DecisionTreeRegressor])
def test_monotonic_constraints_hold(estimator_class):
    tree = estimator_class(monotonic_cst={"x0": 1}, random_state=0).fit(X, SIGNAL > 0)
    grid = np.repeat(X[:30], 50, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 50), 30)
    steps = np.diff(predict_trees(tree.trees_, grid)[:, -1].reshape(30, 50))
    assert steps.min() == 0 < steps.max()


@pytest.mark.parametrize("criterion", ["friedman_mse", "absolute_error"])
def test_categorical_splits_partition_categories(criterion):
    frame = pd.DataFrame({"kind": list("aaaabbbcc") * 5})
    tree = bw.DecisionTreeRegressor(criterion=criterion).fit(frame, frame["kind"] == "a")
    assert tree.predict(pd.DataFrame({"kind": list("cab")})).tolist() == [0, 1, 0]
    assert tree.tree_.left_levels(0)[:2].tolist() in ([0], [1, 2])


@pytest.mark.parametrize("parameters", [{"max_depth": 2}, {"ccp_alpha": 0.002}])
def test_fitter_leaf_indices_match_prediction(parameters):
    schema, encoded = Schema.infer_columns(np.tile(X, (4, 1)) + np.arange(2400)[:, None] * 1e-4)
    target = create_class_target([np.tile(TARGETS["multiclass"], 4)], [3])
    dataset = Dataset(schema, encoded, target.labels)
    estimator = bw.DecisionTreeClassifier(**parameters)
    context = estimator._create_context(dataset, target, create_serial_pool())
    fitter = context.create_fitter(create_serial_pool())
    for seed in range(3):
        trees, leaves = fitter.fit(np.random.default_rng(seed).poisson(1.0, 2400), seed)
        assert_array_equal(trees.values[leaves], predict_trees(trees, encoded))


@pytest.mark.parametrize(
    "estimator_class", [bw.DecisionTreeRegressor, bw.GradientBoostingRegressor]
)
@pytest.mark.parametrize(("fraction", "n_nodes"), [(1e-9, 3), (0.99, 3), (1.01, 1)])
def test_min_impurity_decrease_uses_unpenalized_categorical_gain(
    estimator_class, fraction, n_nodes
):
    X = {"c": [f"c{row % 200}" for row in range(2000)]}
    y = np.random.default_rng(0).normal(size=2000)
    decrease = y.var() - np.var(y - bw.DecisionTreeRegressor(max_depth=1).fit(X, y).predict(X))
    model = estimator_class(max_depth=1, min_impurity_decrease=fraction * decrease).fit(X, y)
    assert model.trees_.roots[1] == n_nodes

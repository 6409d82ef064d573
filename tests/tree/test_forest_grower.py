"""The forest grower, against an exhaustive search and against the general grower."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import boostwood as bw
from boostwood.estimators import forest
from boostwood.model.predict import find_leaves
from boostwood.tree.forest.fitter import MAX_SPARSE_CELLS, needs_sparse_bins

FORESTS = [
    bw.RandomForestClassifier,
    bw.RandomForestRegressor,
    bw.ExtraTreesClassifier,
    bw.ExtraTreesRegressor,
]


def create_table(n_rows, n_classes, seed=0):
    """Return 11 columns of every kind, and a target with `n_classes` classes or numeric if 0."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 8))).add_prefix("x")
    signal = X.x0 * X.x1 + X.x2 + rng.normal(size=n_rows)
    X["x2"] = X.x2.where(rng.random(n_rows) < 0.7)
    X["x3"], X["x4"] = X.x3.round(), np.where(X.x4 > 1, np.nan, 1.0)
    for name, size in ("flag", 2), ("few", 5), ("many", 12):
        codes = rng.integers(size, size=n_rows)
        X[name] = pd.Categorical.from_codes(codes - (name == "few"), list("abcdefghijkl"[:size]))
        signal += codes % 3
    return X, pd.qcut(
        signal, n_classes, labels=False
    ).to_numpy() if n_classes else signal.to_numpy()


def compute_gain(targets, weights, goes_left):
    means = [np.average(targets[side], 0, weights[side]) for side in (goes_left, ~goes_left)]
    factor = weights[goes_left].sum() * weights[~goes_left].sum() / weights.sum()
    return factor * ((means[0] - means[1]) ** 2).sum()


def list_partitions(column, is_categorical, targets, weights):
    """Yield the left rows of each split that a best-split search must consider."""
    if not is_categorical:
        for threshold in np.unique(column[~np.isnan(column)]):
            yield column <= threshold
            yield ~(column > threshold)
        return
    codes = np.unique(np.nan_to_num(column, nan=-1), return_inverse=True)[1]
    category_weights = np.bincount(codes, weights)
    means = np.array([np.bincount(codes, weights * y) for y in targets.T]) / category_weights
    variances = (means - np.average(targets, 0, weights)[:, None]) ** 2 @ category_weights
    order = means[variances.argmax()].argsort()
    if len(np.unique(means[variances.argmax()])) == len(order):  # tied means have no set order
        yield from (np.isin(codes, order[:size]) for size in range(1, len(order)))


def find_node_rows(trees, encoded):
    """Return the mask of the rows that prediction sends through each node of one tree."""
    masks = find_leaves(trees, encoded)[:, 0] == np.arange(len(trees.nodes))[:, None]
    for node in np.flatnonzero(trees.nodes["left"])[::-1]:
        masks[node] = masks[trees.nodes["left"][node]] | masks[trees.nodes["left"][node] + 1]
    return masks


@pytest.mark.parametrize(
    ("n_classes", "min_rows", "max_count"),
    # Counts up to 5 fit in packed sums, and those up to 5,000 only in small nodes.
    [(0, 1, 0), (0, 4, 0), (2, 1, 0), (5, 1, 0), (5, 3, 0), (2, 3, 5), (2, 1, 5000), (12, 1, 5)],
)
@pytest.mark.parametrize("has_few_values", [False, True])
def test_each_split_has_the_greatest_gain(n_classes, min_rows, max_count, has_few_values):
    X, y = create_table(70, n_classes)
    if has_few_values:
        X.iloc[:, :8] = X.iloc[:, :8].round().clip(-1, 2)
    weights = np.random.default_rng(1).uniform(0.1, 3, len(y))
    weights = np.ceil(weights / 3 * max_count) if max_count else weights
    forest_class = bw.RandomForestClassifier if n_classes else bw.RandomForestRegressor
    model = forest_class(1, max_features=None, min_samples_leaf=min_rows, bootstrap=False)
    trees = model.set_params(random_state=0).fit(X, y, weights).trees_
    encoded = np.column_stack(model.schema_.encode_table(X))
    targets = np.eye(n_classes)[y] if n_classes else y[:, None]
    for node, rows in zip(trees.nodes, find_node_rows(trees, encoded), strict=True):
        gains = [
            compute_gain(targets[rows], weights[rows], left)
            for j, column in enumerate(encoded[rows].T)
            for left in list_partitions(column, j >= 8, targets[rows], weights[rows])
            if min_rows <= left.sum() <= len(left) - min_rows
        ]
        assert node["count"] == rows.sum() >= min_rows
        assert node["gain"] * bool(node["left"]) >= max(gains, default=0) * (1 - 1e-4) - 1e-12


@pytest.mark.parametrize("forest_class", FORESTS)
@pytest.mark.parametrize("n_rows", [300, 6000])  # with a bin for each value, and without
def test_prediction_routes_rows_as_training_did(forest_class, n_rows):
    X, y = create_table(n_rows, 4 * forest_class.__name__.endswith("Classifier"))
    X["x5"] = X.x5.mask(X.x5.abs() > 2, X.x5 * np.inf)
    X["x6"], X["x7"] = 1.7e18 + 256 * X.x6.rank(), np.sinh(150 * X.x7)
    X = X.join(pd.DataFrame(0.0, X.index, [f"constant{j}" for j in range(30)]))
    model = forest_class(2, max_features=3, bootstrap=False, random_state=0).fit(X, y)
    leaves = find_leaves(model.trees_, model.schema_.encode_table(X)) + model.trees_.roots[:-1]
    nodes = model.trees_.nodes
    assert np.array_equal(np.bincount(leaves.ravel()), nodes["count"] * (nodes["left"] == 0))
    assert np.array_equal(model.predict(X), y)


@pytest.mark.parametrize("forest_class", FORESTS)
def test_trees_are_distributed_like_those_of_the_general_grower(forest_class, monkeypatch):
    X, y = create_table(150, 3 * forest_class.__name__.endswith("Classifier"))
    X["rare"] = [f"c{i % 30}" for i in range(len(y))]  # enough categories for a penalty

    def count_splits():
        trees = forest_class(60, max_features=4, random_state=0).fit(X, y).trees_
        return np.bincount(trees.nodes["feature_index"][trees.nodes["left"] > 0])

    counts = count_splits()
    monkeypatch.setattr(forest, "create_forest_context", lambda context: context)
    expected = count_splits()
    assert counts.sum() == pytest.approx(expected.sum(), rel=0.03)
    assert stats.chi2_contingency([counts, expected]).pvalue > 1e-3


@pytest.mark.parametrize("forest_class", [bw.RandomForestClassifier, bw.ExtraTreesRegressor])
@pytest.mark.parametrize("density", [0.002, 0.04])
def test_large_sparse_table_gives_the_forest_of_its_dense_copy(forest_class, density):
    rng = np.random.default_rng(0)
    X = sparse.random_array((MAX_SPARSE_CELLS // 60, 64), density=density, rng=rng, format="csr")
    X.data = rng.choice([-1, 0, 1, 2, np.nan], X.nnz, p=[0.3, 0.05, 0.3, 0.3, 0.05])
    dense = X.toarray()
    y = np.nansum(dense, axis=1) > 0
    assert needs_sparse_bins(X) == (density < 0.03)
    model = forest_class(1, max_features=8, max_depth=8, random_state=0)
    expected = model.fit(X, y).trees_.nodes
    assert len(expected) > 10
    for table in dense, pd.DataFrame(dense):
        assert np.array_equal(model.fit(table, y).trees_.nodes, expected)


def test_random_thresholds_are_uniform_in_value():
    X = 1e9 + np.array([0, 1, 2, 3, 10, 100.0])[:, None]
    model = bw.ExtraTreesRegressor(500, max_depth=1, random_state=0).fit(X, np.arange(6))
    thresholds = model.trees_.nodes["threshold"][model.trees_.roots[:-1]]
    assert stats.kstest(thresholds, stats.uniform(1e9, 100).cdf).pvalue > 1e-3


@pytest.mark.parametrize("forest_class", [bw.RandomForestRegressor, bw.ExtraTreesRegressor])
def test_tied_features_are_selected_equally_often(forest_class):
    X = np.array([[0, 1] * 5, [1, 0] * 5, [1, 0] * 5])
    model = forest_class(500, bootstrap=False, random_state=0).fit(X, [0.1, 0.7, 0.9])
    counts = np.bincount(model.trees_.nodes["feature_index"][model.trees_.roots[:-1]])
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("scale", [1e-100, 1.0, 1e80])
def test_extreme_targets_and_weights_are_fitted_exactly(scale):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)), scale * (1e6 + rng.lognormal(0, 8, 200))
    weights = 10.0 ** rng.uniform(-30, 30, 200)
    model = bw.ExtraTreesRegressor(1, random_state=0).fit(X, y, weights)
    assert np.array_equal(model.predict(X), y)

"""The grower's splits, compared with an exhaustive search."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from boostwood.binning import layout
from boostwood.binning.bin_mapper import fit_bin_mapper
from boostwood.binning.binned_matrix import add_row_major_bins, build_binned_matrix
from boostwood.model.trees import LEAF
from boostwood.parallel.thread_pool import create_thread_pool
from boostwood.tree.cpu import histogram_builder, workspace
from boostwood.tree.cpu.gradients import create_quantized_gradients
from boostwood.tree.cpu.rollback import roll_back_splits
from boostwood.tree.cpu.state import NONE
from boostwood.tree.cpu.tree_builder import TreeBuilder
from boostwood.tree.params import ENTROPY, TreeParams

seeds = st.integers(0, 10**6)


def grow_tree(
    case,
    by_feature=False,
    n_threads=1,
    convert_matrix=np.asarray,
    weight_range=10.0,
    seed=1,
    labels=(),
    one_hot=False,
    **params,
):
    X, n_outputs = case.X, len(case.targets)
    n_categories = np.zeros(X.shape[1], int)
    n_categories[case.categorical] = np.nanmax(X[:, case.categorical], axis=0, initial=4) + 1
    params |= {"l1_regularization": case.l1, "l2_regularization": case.l2}
    params = TreeParams(min_samples_leaf=case.min_samples_leaf, **params)
    with create_thread_pool(n_threads) as thread_pool:
        bins = build_binned_matrix(
            fit_bin_mapper(convert_matrix(X), n_categories, 255, 1),
            [convert_matrix(X)],
            thread_pool,
        )
        if not by_feature:
            add_row_major_bins(bins, thread_pool)
        gradients = create_quantized_gradients(len(X), n_outputs, weight_range, one_hot)
        gradients.labels = np.array(labels, np.int32)
        tree_builder = TreeBuilder(bins, gradients, params, thread_pool)
        tree_builder.grow_tree(None if one_hot else case.targets, case.weights, seed)
        tree_builder.append_tree()
        leaves = tree_builder.get_node_indices()[tree_builder.get_leaf_indices()]
        return tree_builder.pop_trees(np.zeros(n_outputs)), leaves


def create_case(seed, n_rows=70, n_columns=4, n_outputs=1, **settings):
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, rng.choice([0, 3, 40], n_columns), (n_rows, n_columns)).astype(float)
    X[:, -1] *= rng.random(n_rows) < 0.08
    X[:, settings.get("categorical", [])] %= 5
    X[rng.random(X.shape) < rng.choice([0, 0.2], n_columns) * (X != 0)] = np.nan
    weights = rng.uniform(0.5, 3, n_rows) * (rng.random(n_rows) < 0.9)
    return naive.SplitSearch(X, rng.normal(size=(n_outputs, n_rows)), weights, **settings)


def list_node_rows(case, trees):
    rows = [[] for _ in trees.nodes]
    for i in np.flatnonzero(case.weights):
        for node in naive.find_path(trees, 0, case.X[i]):
            rows[node].append(i)
    return [np.array(members) for members in rows]


def assert_greedy(case, trees, max_depth):
    rows, depths = list_node_rows(case, trees), {0: 0}
    for i, node in enumerate(trees.nodes):
        assert node["count"] == len(rows[i])
        assert trees.values[i] == pytest.approx(case.compute_value(rows[i]), abs=1e-8)
        if node["feature_index"] == LEAF:
            assert depths[i] == max_depth or case.find_best_gain(rows[i]) < 1e-8
            continue
        depths[node["left"]] = depths[node["left"] + 1] = depths[i] + 1
        achieved = case.compute_gain(rows[i], np.isin(rows[i], rows[node["left"]]))
        assert node["gain"] == pytest.approx(achieved, abs=1e-7)
        assert achieved == pytest.approx(case.find_best_gain(rows[i]), abs=1e-7)


def assert_same_tree(actual, expected):
    assert actual.nodes.tolist() == expected.nodes.tolist()
    assert (actual.values == expected.values).all() and (
        actual.category_bitsets == expected.category_bitsets
    ).all()


@given(
    seeds, st.booleans(), st.sampled_from([1, 3]), st.sampled_from([0.0, 2.0]), st.integers(1, 6)
)
def test_numeric_splits_match_exhaustive_search(seed, by_feature, n_outputs, l2, min_samples_leaf):
    case = create_case(seed, n_outputs=n_outputs, l2=l2, min_samples_leaf=min_samples_leaf)
    assert_greedy(case, grow_tree(case, by_feature, max_depth=3)[0], 3)


@given(seeds, st.booleans(), st.sampled_from([0.5, 4.0]), st.sampled_from([0.0, 2.0]))
def test_l1_regularized_splits_match_exhaustive_search(seed, by_feature, l1, l2):
    case = create_case(seed, l1=l1, l2=l2)
    assert_greedy(case, grow_tree(case, by_feature, max_depth=3)[0], 3)


@given(seeds, st.booleans())
def test_categorical_splits_match_exhaustive_search(seed, by_feature):
    case = create_case(seed, categorical=[0, 1])
    assert_greedy(case, grow_tree(case, by_feature, max_depth=3)[0], 3)


@given(seeds, st.booleans(), st.sampled_from([1, 2]))
def test_sparse_input_gives_dense_tree(seed, by_feature, n_outputs):
    case = create_case(seed, 300, n_outputs=n_outputs, categorical=[0])
    assert_same_tree(
        grow_tree(case, by_feature)[0],
        grow_tree(case, by_feature, convert_matrix=sparse.csr_array)[0],
    )


@given(seeds, st.booleans(), st.booleans())
def test_leaf_indices_match_tree_traversal(seed, by_feature, random):
    case = create_case(seed, categorical=[1])
    trees, leaves = grow_tree(
        case, by_feature, random_thresholds=random, random_bins=random, max_features=2
    )
    assert list(leaves) == [naive.find_path(trees, 0, row)[-1] for row in case.X]
    assert [len(rows) for rows in list_node_rows(case, trees)] == list(trees.nodes["count"])


@given(seeds, st.booleans())
def test_categorical_split_respects_min_category_split_rows(seed, by_feature):
    case = create_case(seed, 200, 1, categorical=[0])
    case.X[:, 0] = np.arange(200) % 5
    case.targets[0, case.X[:, 0] == seed % 5] += 100
    assert grow_tree(case, by_feature, max_depth=1)[0].nodes["count"].min() <= 40
    assert (
        50
        <= grow_tree(case, by_feature, max_depth=1, min_category_split_rows=50)[0]
        .nodes["count"]
        .min()
        < 100
    )


@given(
    seeds,
    st.sampled_from([3, 11]),
    st.booleans(),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.sampled_from(
        [{}, {"random_thresholds": True}, {"criterion": ENTROPY}, {"max_leaf_nodes": 9}]
    ),
)
def test_one_hot_layout_matches_indicator_targets(seed, n_classes, whole, convert_matrix, params):
    case = create_case(seed, 150, n_outputs=n_classes)
    labels = case.targets.argmax(axis=0).astype(np.int32)
    case.targets[:] = labels == np.arange(n_classes)[:, None]
    step = 1 if whole else 2**-50  # exact in both layouts, so that they have the same ties
    case.weights[:] = np.ceil(case.weights / step) * step
    actual, expected = (
        grow_tree(
            case, True, convert_matrix=convert_matrix, labels=labels, one_hot=one_hot, **params
        )[0].nodes
        for one_hot in (True, False)
    )
    for field in ("feature_index", "threshold", "missing_left", "count"):
        assert actual[field].tolist() == expected[field].tolist()
    assert actual["gain"] == pytest.approx(expected["gain"])


def create_noisy_category_case(seed):
    """Return a feature of 60 uninformative categories, and a weak numeric one."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.permutation(600) % 60, rng.integers(0, 2, 600)]).astype(float)
    targets = 0.35 * X[:, 1] + rng.normal(size=(1, 600))
    return naive.SplitSearch(X, targets, rng.uniform(0.5, 3, 600), categorical=[0])


@given(seeds, st.booleans(), st.sampled_from([0.0, 0.3, 1.0]), st.sampled_from([0.0, 0.5]))
def test_categorical_split_competes_with_penalized_gain(
    seed, by_feature, variance_penalty, fixed_penalty
):
    case, rows = create_noisy_category_case(seed), np.arange(600)
    categories, weights = case.X[:, 0].astype(int), case.weights
    residuals = weights * (case.targets[0] - case.compute_value(rows))
    means = (np.bincount(categories, residuals) / np.bincount(categories, weights))[categories]
    gains = [
        max(case.compute_gain(rows, means <= mean) for mean in np.unique(means)),
        case.compute_gain(rows, case.X[:, 1] == 0),
    ]
    penalty = (60 - 16) * (fixed_penalty + variance_penalty * (residuals**2).sum() / weights.sum())
    root = grow_tree(
        case,
        by_feature,
        2,
        max_depth=1,
        variance_penalty=variance_penalty,
        fixed_penalty=fixed_penalty,
    )[0].nodes[0]
    assert root["feature_index"] == (gains[0] - penalty < gains[1])
    assert root["gain"] == pytest.approx(gains[root["feature_index"]])


def test_negative_min_split_gain_overrides_penalty():
    case = create_noisy_category_case(0)
    case.X[:, 1] = 0
    assert len(grow_tree(case, variance_penalty=5.0)[0].nodes) == 1
    assert len(grow_tree(case, variance_penalty=5.0, min_split_gain=-1.0)[0].nodes) == 2 * 60 - 1


def test_random_thresholds_cover_all_category_prefixes():
    X = np.arange(40.0)[:, None] % 5
    case = naive.SplitSearch(X, X.T.copy(), np.ones(40), categorical=[0])
    trees = [
        grow_tree(case, True, random_thresholds=True, max_depth=1, seed=seed)[0]
        for seed in range(40)
    ]
    sides = {
        tuple(naive.predict_raw(tree, X[:5])[:, 0] == naive.predict_raw(tree, X[:1])[0])
        for tree in trees
    }
    assert sides == {tuple(np.arange(5) <= threshold) for threshold in range(4)}


@given(seeds, st.integers(2, 12))
def test_leafwise_growth_selects_greatest_gains(seed, max_leaf_nodes):
    case = create_case(seed)
    whole, (pruned, _) = grow_tree(case)[0].nodes, grow_tree(case, max_leaf_nodes=max_leaf_nodes)
    frontier, gains = [0], []
    while len(gains) < max_leaf_nodes - 1 and whole["feature_index"][frontier].max() != LEAF:
        frontier.remove(best := max(frontier, key=lambda node: whole["gain"][node]))
        frontier += [whole["left"][best], whole["left"][best] + 1]
        gains.append(whole["gain"][best])
    assert sorted(pruned.nodes["gain"][pruned.nodes["feature_index"] != LEAF]) == sorted(gains)


@given(seeds, st.integers(2, 60), st.booleans(), st.sampled_from([0, 1]))
def test_speculative_splits_do_not_change_tree(seed, max_leaf_nodes, by_feature, digits):
    case = create_case(seed, 1500, categorical=[1])
    case.targets[:] = case.targets.round(digits)
    case.weights[:] = np.sign(case.weights)  # with rounded targets, gains often tie
    expected, leaves = grow_tree(case, by_feature, max_leaf_nodes=max_leaf_nodes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspace, "BATCH_BYTES", 1 << 30)
        trees, actual = grow_tree(case, by_feature, n_threads=3, max_leaf_nodes=max_leaf_nodes)
    assert_same_tree(trees, expected)
    assert (actual == leaves).all()


def test_rollback_restores_row_order():
    case = create_case(0, 2000)
    with create_thread_pool(2) as thread_pool:
        bins = build_binned_matrix(
            fit_bin_mapper(case.X, np.zeros(4, int), 255, 1), [case.X], thread_pool
        )
        tree_builder = TreeBuilder(
            bins, create_quantized_gradients(2000), TreeParams(max_depth=4), thread_pool
        )
        tree_builder.grow_tree(case.targets, case.weights, 0)
    grower = tree_builder.grower
    grower.splits.records["feature_index"][0] = NONE
    roll_back_splits(grower, 0)
    assert grower.n_nodes == 1
    in_bag = [shard.rows[0, : shard.ranges[0, 1]] for shard in grower.shards]
    assert (np.concatenate(in_bag) == np.flatnonzero(case.weights)).all()


@pytest.mark.parametrize("n_columns", [1, 7, 9, 20, 65, 150])
def test_histogram_search_matches_feature_search(n_columns):
    rng = np.random.default_rng(n_columns)
    X = rng.integers(0, rng.choice([2, 5, 200], n_columns), (20_000, n_columns)).astype(float)
    case = naive.SplitSearch(X, rng.normal(size=(1, len(X))), np.ones(len(X)), min_samples_leaf=200)
    reference, leaves = grow_tree(case, by_feature=True, max_depth=5)
    for n_threads in (1, 2, 5):
        trees, actual = grow_tree(case, n_threads=n_threads, max_depth=5)
        assert_same_tree(trees, reference)
        assert (actual == leaves).all()


@given(seeds)
def test_bundling_and_full_histogram_cache_do_not_change_tree(seed):
    case = create_case(seed, 200, 6, categorical=[2])
    expected = grow_tree(case)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "ROWS_PER_PACKED_BIN", 1)
        patch.setattr(workspace, "POOL_BYTES", 0)
        assert_same_tree(grow_tree(case)[0], expected)


def test_prefetching_and_cache_limit_do_not_change_tree():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 250, (70_000, 70)).astype(np.float32)
    case = naive.SplitSearch(X, X.T[:1] % 7 + rng.normal(size=len(X)), np.ones(len(X)))
    assert X.size > histogram_builder.CACHED_BYTES
    expected = grow_tree(case, by_feature=True, max_depth=3)[0]
    assert_same_tree(grow_tree(case, n_threads=2, max_depth=3)[0], expected)
    with pytest.MonkeyPatch.context() as patch:
        uncached = grow_tree(case, max_leaf_nodes=200)[0]
        patch.setattr(workspace, "WARM_BYTES", 1 << 40)
        assert_same_tree(grow_tree(case, max_leaf_nodes=200)[0], uncached)


def test_large_target_offset_does_not_change_splits():
    case = create_case(0, 500)
    shifted = naive.SplitSearch(case.X, case.targets + 1e7, case.weights)
    actual, expected = (grow_tree(p, weight_range=np.inf, max_depth=3)[0] for p in (shifted, case))
    assert list(actual.nodes["count"]) == list(expected.nodes["count"])


def test_rows_with_tiny_weight_are_counted():
    X = np.arange(8.0)[:, None]
    weights = np.where(X[:, 0] < 4, 1.0, 1e-200)
    trees, _ = grow_tree(
        naive.SplitSearch(X, X.T.copy(), weights), weight_range=np.inf, max_depth=1
    )
    assert trees.nodes["count"][0] == 8 and np.isfinite(trees.values).all()


def test_infinite_gradient_raises_error():
    case = create_case(0)
    case.targets[0] = np.inf
    with pytest.raises(FloatingPointError, match="diverged"):
        grow_tree(case)

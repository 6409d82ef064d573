"""The encoding of each kind of column, and the derived features, in an exported model."""

import numpy as np
import pandas as pd
import pytest
from column_tables import MONOTONIC, create_mixed_table
from numpy.testing import assert_array_equal
from onnx_running import SMALL, assert_onnx_matches, create_edge_case_rows, create_table, run_onnx
from sklearn.base import clone

import boostwood as bw
from boostwood.features.cross import PRODUCT, RATIO, SUM, Cross
from boostwood.features.projection import Projection
from boostwood.features.transforms import FeatureTransforms
from boostwood.io.onnx.graph import Graph
from boostwood.io.onnx.inputs import add_derived_features


@pytest.mark.parametrize("model", [bw.BoostRegressor(), bw.RandomForestRegressor(**SMALL)])
def test_high_cardinality_column_matches_estimator(model):
    model = clone(model).fit(*create_table(2000, n_shops=400))
    assert len(model.schema_.columns[2].levels) > 300
    assert not hasattr(model, "transforms_") or len(model.transforms_.target_encoding.columns)
    assert_onnx_matches(model, create_edge_case_rows(model, 400))


@pytest.mark.parametrize("n_categories", [2, 5, 30, 31, 32, 33, 63, 64, 65, 255, 256])
def test_category_sets_match_estimator_at_every_size(n_categories):
    """ONNX Runtime holds small sets as bit masks, and others as hash tables."""
    rng = np.random.default_rng(n_categories)
    X = pd.DataFrame({"category": [None, *map("L{}".format, range(n_categories))] * 3})
    y = np.tile(rng.integers(4, size=n_categories + 1), 3)
    for estimator_class in (bw.ExtraTreesRegressor, bw.RandomForestClassifier):
        assert_onnx_matches(
            estimator_class(**SMALL).fit(X, y), pd.concat([X, pd.DataFrame({"category": ["new"]})])
        )


@pytest.mark.parametrize("n_projected", [1, 30])
def test_derived_features_are_bit_identical(n_projected):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 30)) * 10.0 ** rng.integers(-3, 4, size=30)
    X[:, 1] *= 1e-50
    for special_value in (np.nan, np.inf, -np.inf, 0.0, -0.0):
        X[rng.random(X.shape) < 0.04] = special_value
    derived = FeatureTransforms(
        projection=Projection(
            columns=np.arange(n_projected) % 29 + 1,
            lower=np.full(n_projected, -50.0),
            upper=np.full(n_projected, 70.0),
            center=rng.normal(size=n_projected) * 1e-50,
            weights=np.vstack([rng.normal(size=n_projected), np.full(n_projected, 1 + 1e-9)]),
        ),
        cross=Cross(
            definitions=np.array([[0, 2, SUM], [0, 2, SUM], [3, 4, PRODUCT], [5, 6, RATIO]]),
            factors=np.array([-0.3, 1 + 1e-9, 0, 0]),
        ),
    )
    graph = Graph(["X"])
    graph.add_output(
        "all",
        add_derived_features(graph, graph.add_input("X", np.float64, [30]), derived),
        np.float64,
        [36],
    )
    assert_array_equal(
        run_onnx(graph.model, {"X": X})[0], np.column_stack(derived.append_features(X))
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_array_input_exports_as_matrix_of_same_dtype(dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3)).astype(dtype)
    X[:, 1] = rng.choice([0, 0.1, 7, -2, np.nan], 300)
    y = X[:, 0] + np.isin(X[:, 1], (0, 7))
    model = bw.BoostRegressor(categorical_features=[1], **SMALL).fit(X, y)
    thresholds = model.trees_.nodes["threshold"][model.trees_.nodes["feature_index"] == 0].astype(
        dtype
    )[:100]
    X[: 3 * len(thresholds), 0] = [
        *thresholds,
        *np.nextafter(thresholds, dtype(9)),
        *np.nextafter(thresholds, dtype(-9)),
    ]
    X[:20, 1] = [-0.0, 5.5] * 10
    assert_onnx_matches(model, X)
    assert_onnx_matches(model, X[:1])


@pytest.mark.parametrize(
    ("first", "step", "dtype", "missing_value"),
    [
        (2**60, 1, np.int64, -(2**63)),
        (-(2**62), 2**56 + 1, np.int64, -(2**63)),
        (2**63 - 80, 1, np.uint64, 0),
        (2**64 - 200, 1, np.uint64, 0),
    ],
)
def test_large_integers_stay_distinct(first, step, dtype, missing_value):
    ids = [first + step * i for i in range(100)]
    model = bw.DecisionTreeRegressor().fit({"id": np.array(ids, dtype)}, np.arange(100.0) % 7)
    assert model.schema_.columns[0].origin
    actual = run_onnx(model.to_onnx(), {"id": np.array([*ids, missing_value], dtype)[:, None]})[0]
    assert_array_equal(actual, [*np.arange(100.0) % 7, *model.predict({"id": None})])


@pytest.mark.parametrize(
    ("categories", "inputs"),
    [
        ([1, 2.5, 0], np.array([1, 2.5, 0])),
        ([2**60, 2**60 + 1, 5], np.array([2**60, 2**60 + 1, 5])),
        (["a", 3, ""], np.array(["a", "3", ""], object)),
    ],
)
def test_non_string_categories_are_encoded(categories, inputs):
    model = bw.DecisionTreeRegressor(categorical_features=["c"]).fit({"c": categories}, [1, 2, 3])
    assert_array_equal(run_onnx(model.to_onnx(), {"c": inputs[:, None]})[0], [1, 2, 3])


@pytest.mark.parametrize(
    "model",
    [
        bw.BoostRegressor(n_estimators=20, **MONOTONIC),
        bw.RandomForestRegressor(**SMALL),
        bw.VotingRegressor(
            [
                ("default", bw.BoostRegressor(learning_rate=0.5)),
                ("tree", bw.DecisionTreeRegressor(max_depth=5, **MONOTONIC)),
            ]
        ),
    ],
    ids=["boost", "forest", "voting"],
)
def test_grouped_ordinal_and_parsed_columns_match_estimator(model):
    model = clone(model).fit(*create_mixed_table())
    X = create_mixed_table(500, seed=1)[0].astype(object)
    X["amount"] = pd.to_numeric(X["amount"], errors="coerce")
    X.loc[:3, "product"] = ["new", "ITEM 3", "item 4", None]
    X.loc[4:7, "grade"] = ["new", "unused", "Good", None]
    assert_onnx_matches(model, X)


def test_float32_input_matches_float64_categories():
    X = np.tile([[0.1], [0.2], [0.3]], (5, 1))
    model = bw.DecisionTreeRegressor(categorical_features=[0]).fit(X, [1, 2, 3] * 5)
    rounded = X.astype(np.float32).astype(np.float64)
    assert_array_equal(run_onnx(model.to_onnx(), {"X": rounded})[0], [1, 2, 3] * 5)

"""`IsolationForest` and `RandomTreesEmbedding`, against scikit-learn's."""

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import create_onnx_inputs, create_table, run_onnx
from scipy import sparse
from sklearn import ensemble
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

import boostwood as bw

NAMES = ["IsolationForest", "RandomTreesEmbedding"]
NUMBERS = np.random.default_rng(0).standard_t(4, size=(300, 4))
FRAME = create_table(300)[0]


def compute_output(model, X):
    is_detector = isinstance(model, bw.IsolationForest)
    return model.decision_function(X) if is_detector else model.transform(X).toarray()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_sklearn_estimator_checks_pass(name):
    results = check_estimator(getattr(bw, name)(n_estimators=5), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # As in scikit-learn, a random sample or target differs between repeated and weighted rows.
    assert {k: v for k, v in failed.items() if "sample_weight_equivalence" not in k} == {}


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_attributes_include_those_of_sklearn(name):
    model, reference = getattr(bw, name)(), getattr(ensemble, name)()
    assert model.get_params() == reference.get_params() | {"categorical_features": "from_dtype"}
    model, reference = (x.set_params(n_estimators=2).fit(NUMBERS) for x in (model, reference))
    attributes = [name for name in vars(reference) if name.endswith("_") and name[0] != "_"]
    assert [name for name in attributes if not hasattr(model, name)] == []


@pytest.mark.parametrize(
    "params", [{}, {"max_samples": 0.2, "bootstrap": True, "max_features": 2, "contamination": 0.1}]
)
def test_scores_converge_to_those_of_sklearn(params):
    X = np.where(np.random.default_rng(1).random(NUMBERS.shape) < 0.05, np.nan, NUMBERS)
    model = bw.IsolationForest(n_estimators=2000, random_state=0, **params).fit(X)
    reference = ensemble.IsolationForest(n_estimators=200, random_state=0, **params).fit(X)
    differences = model.decision_function(X) - reference.decision_function(X)
    assert abs(differences.mean()) < 0.01 and differences.std() < 0.012
    assert model.offset_ == pytest.approx(reference.offset_, abs=0.01)
    assert model.max_samples_ == reference.max_samples_


def test_contamination_sets_fraction_of_outliers():
    labels = bw.IsolationForest(contamination=0.1).fit_predict(pa.table(FRAME).to_reader())
    assert np.unique_counts(labels).counts.tolist() == [30, 270]


def test_contamination_excludes_rows_of_zero_weight():
    rows, weights = np.vstack([NUMBERS, NUMBERS + 100]), np.repeat([1, 0], len(NUMBERS))
    model = bw.IsolationForest(contamination=0.1, random_state=0).fit(rows, sample_weight=weights)
    assert (model.predict(NUMBERS) == -1).mean() == 0.1


def test_members_reproduce_scores():
    model = bw.IsolationForest(n_estimators=5, max_features=0.5, random_state=0).fit(NUMBERS)
    pairs = zip(model, model.estimators_features_, strict=True)
    lengths = np.mean([tree.predict(NUMBERS[:, columns]) for tree, columns in pairs], axis=0)
    assert_allclose(model.score_samples(NUMBERS), -(2**-lengths))
    assert [len(set(rows)) for rows in model.estimators_samples_] == [256] * 5


@pytest.mark.parametrize("X", [[[1.0]], np.ones((9, 2)), {"id": [f"n{i}" for i in range(30)]}])
def test_indistinguishable_rows_are_inliers(X):
    model = bw.IsolationForest().fit(X)
    assert (model.score_samples(X) == -0.5).all() and (model.predict(X) == 1).all()


def test_rare_categories_and_combinations_are_anomalous():
    rng = np.random.default_rng(0)
    shops = rng.integers(6, size=1000)
    X = pd.DataFrame({"shop": shops.astype(str), "size": shops + rng.normal(0, 0.1, 1000)})
    X["shop"] = "shop " + X["shop"]
    X.loc[:2, "shop"] = "rare"
    X.loc[3:9, "size"] = (shops[3:10] + 3) % 6
    model = bw.IsolationForest(random_state=0).fit(X)
    assert roc_auc_score(X.index >= 10, scores := model.score_samples(X)) > 0.95
    assert model.score_samples({"shop": "new", "size": 2.0}) < np.quantile(scores, 0.1)


def test_rare_values_of_large_categorical_are_anomalous(tmp_path):
    counts = np.r_[np.full(300, 30), np.full(100, 2)]
    X = pd.DataFrame({"shop": np.repeat([f"shop {i}" for i in range(400)], counts)})
    bw.IsolationForest(random_state=0).fit(X).save(tmp_path / "model.bw")
    model = bw.load(tmp_path / "model.bw")
    scores = model.score_samples(X)
    assert roc_auc_score(X.index < 9000, scores) > 0.95
    assert model.score_samples({"shop": "new"}) <= scores.min()
    assert_allclose(run_onnx(model.to_onnx(), create_onnx_inputs(X))[1], scores)


def test_rows_of_zero_weight_are_not_drawn():
    weights = np.arange(300) % 3
    model = bw.IsolationForest(n_estimators=3, max_samples=0.5).fit(NUMBERS, sample_weight=weights)
    assert model.max_samples_ == 100 and weights[model.estimators_samples_].all()


def test_sample_sizes_are_limited_by_table():
    with pytest.warns(UserWarning, match=r"max_samples \(400\) is greater"):
        assert bw.IsolationForest(max_samples=400).fit(NUMBERS).max_samples_ == 300
    with pytest.raises(ValueError, match="max_features=5 must be from 1 to the 4 columns"):
        bw.IsolationForest(max_features=5).fit(NUMBERS)


@pytest.mark.parametrize("name", NAMES)
def test_model_is_independent_of_threads_warm_start_and_saving(name, many_cores, tmp_path):
    model = getattr(bw, name)(n_estimators=300 if "Forest" in name else 9, random_state=0, n_jobs=1)
    expected, n_trees = compute_output(model.fit(FRAME), FRAME), model.n_estimators
    model.set_params(n_estimators=4, n_jobs=3).fit(FRAME)
    model.set_params(n_estimators=n_trees, warm_start=True).fit(FRAME).save(tmp_path / "model.bw")
    assert_array_equal(compute_output(model, FRAME), expected)
    assert_array_equal(compute_output(bw.load(tmp_path / "model.bw"), FRAME), expected)


def test_shap_values_sum_to_relative_path_length():
    X = NUMBERS.copy()
    X[0, 2] = 40
    model = bw.IsolationForest(n_estimators=20, random_state=0).fit(X)
    explanation = model.explain(X)
    lengths = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(-(2**-lengths), model.score_samples(X))
    assert explanation.values[0].argmin() == 2
    with pytest.raises(TypeError, match=r"no SHAP values\. It transforms rows"):
        bw.RandomTreesEmbedding(2).fit(X).explain(X)


@pytest.mark.parametrize("X", [FRAME, NUMBERS.round()[:, :1]], ids=["frame", "ties"])
def test_onnx_outputs_match(X):
    inputs = create_onnx_inputs(X)
    model = bw.IsolationForest(contamination=0.2, random_state=0).fit(X)
    labels, scores = run_onnx(model.to_onnx(), inputs)
    assert_array_equal(labels, model.predict(X), strict=True)
    assert_allclose(scores, model.score_samples(X), rtol=1e-13)
    model = bw.RandomTreesEmbedding(5, random_state=0).fit(X)
    assert_array_equal(run_onnx(model.to_onnx(), inputs)[0], model.transform(X).toarray())


def test_dask_input_is_scored_lazily():
    lazy, model = da.from_array(NUMBERS, chunks=(100, 4)), bw.IsolationForest().fit(NUMBERS)
    assert_array_equal(model.predict(lazy).compute(scheduler="sync"), model.predict(NUMBERS))
    model = bw.RandomTreesEmbedding(3).fit(NUMBERS)
    actual = model.transform(lazy).compute(scheduler="sync")
    assert_array_equal(actual.toarray(), model.transform(NUMBERS).toarray())


def test_embedding_is_one_hot_encoding_of_leaves():
    model = bw.RandomTreesEmbedding(4, max_depth=3, min_samples_leaf=5, random_state=0)
    matrix, leaves = model.fit_transform(FRAME), model.apply(FRAME)
    assert sparse.issparse(matrix) and matrix.sum(axis=0).min() >= 5
    expected = pd.get_dummies(pd.DataFrame(leaves).astype("category"), dtype=float)
    assert_array_equal(matrix.toarray(), expected)
    assert_array_equal(model.one_hot_encoder_.transform(leaves).toarray(), expected)
    model.set_params(sparse_output=False).set_output(transform="pandas")
    pd.testing.assert_frame_equal(
        model.transform(FRAME), expected.add_prefix("randomtreesembedding_")
    )


def test_embedding_similarity_matches_sklearn():
    similarities = []
    for module in (bw, ensemble):
        matrix = module.RandomTreesEmbedding(200, random_state=0).fit_transform(NUMBERS)
        similarities.append((matrix @ matrix.T).toarray() / 200)
    assert np.abs(similarities[0] - similarities[1]).mean() < 0.05

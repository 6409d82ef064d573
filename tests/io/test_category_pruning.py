"""Model files and ONNX graphs contain only the categories that prediction uses."""

import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from every_estimator import (
    create_small_estimator,
    create_target,
    parametrize_estimators,
    predict_output,
)
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import create_onnx_inputs, run_onnx
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

import boostwood as bw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EMAILS = [f"person{index}@example.org" for index in range(300)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bw"


def create_table(row_count=1200):
    """Every e-mail address has the same values of `x`, so only `shop` and `x` predict `y`."""
    rows = np.arange(row_count)
    shop = np.random.default_rng(0).integers(60, size=row_count)
    X = pd.DataFrame(
        {
            "email": np.array(EMAILS, object)[rows % 300],
            "shop": [f"shop {index}" for index in shop],
            "x": (rows // 300).astype(float),
        }
    )
    return X, (X["x"] > 1).to_numpy() + 2.0 * (shop < 8)


def find_emails(content):
    return {match.decode() for match in re.findall(rb"person\d+@example\.org", content)}


def read_emails(path):
    with zipfile.ZipFile(path) as zipped:
        return find_emails(zipped.read("boostwood.json"))


def save_and_load(model, path):
    """Return the loaded model. Assert that `model` is unchanged, and a second file identical."""
    schema = model.schema_
    model.save(path)
    assert model.schema_ is schema and "pruned_columns_" not in vars(model)
    content, loaded = path.read_bytes(), bw.load(path)
    loaded.save(path)
    assert path.read_bytes() == content
    return loaded


def create_tree(**parameters):
    return bw.DecisionTreeRegressor(random_state=0, **{"max_depth": 2} | parameters)


@parametrize_estimators()
def test_loaded_model_predicts_and_explains_identically(name, path):
    X, y = create_table()
    # With its hundreds of default iterations, `Boost*` would use every address.
    parameters = {"n_estimators": 8, "max_depth": 2} if name.startswith("Boost") else {}
    model = create_small_estimator(name, **parameters).fit(X, create_target(name, y))
    loaded, rows = save_and_load(model, path), X.assign(shop=X["shop"].to_numpy()[::-1])
    assert len(read_emails(path)) < len(EMAILS)
    assert_array_equal(predict_output(loaded, rows), predict_output(model, rows))
    assert_array_equal(predict_output(loaded, rows[:3]), predict_output(model, rows[:3]))
    try:
        expected = model.explain(rows[:50]).values
    except TypeError:
        return
    assert_array_equal(loaded.explain(rows[:50]).values, expected)


BOOST = bw.BoostRegressor(n_estimators=3, max_depth=1, learning_rate=1.0, random_state=0)
MEMBERS = [("tree", create_tree()), ("boost", BOOST)]
ENSEMBLES = {
    "tree": create_tree(),
    "target encoding": bw.BoostRegressor(n_estimators=2, max_depth=1, derived_columns=True),
    "voting": bw.VotingRegressor(MEMBERS),
    "nested": bw.VotingRegressor([("inner", bw.VotingRegressor(MEMBERS))]),
    "stacking": bw.StackingRegressor(MEMBERS, cv=2),
    "passthrough": bw.StackingRegressor(MEMBERS, create_tree(), cv=2, passthrough=True),
    "blending": bw.BlendingRegressor(MEMBERS, random_state=0),
    "bagging": bw.BaggingRegressor(BOOST, 3, random_state=0),
    "adaboost": bw.AdaBoostRegressor(BOOST, n_estimators=2, random_state=0),
    "iterated": bw.IteratedBaggingRegressor(
        clone(BOOST).set_params(n_estimators=1), 3, max_stages=1, random_state=0
    ),
    "init": bw.GradientBoostingRegressor(init=BOOST, n_estimators=1, max_depth=1),
    "dummy": bw.GradientBoostingRegressor(init=DummyRegressor(), n_estimators=2, max_depth=1),
}


@pytest.mark.parametrize("name", ENSEMBLES)
def test_unused_column_values_are_not_saved(name, path):
    X, y = create_table()
    model = clone(ENSEMBLES[name]).fit(X, y)
    assert_array_equal(save_and_load(model, path).predict(X), model.predict(X))
    assert read_emails(path) == set()


def test_prefit_estimator_parameter_is_pruned(path):
    X, y = create_table()
    model = bw.StackingRegressor([("tree", create_tree().fit(X, y))], cv="prefit").fit(X, y)
    assert_array_equal(save_and_load(model, path).predict(X), model.predict(X))
    assert read_emails(path) == set()


@pytest.mark.parametrize(
    "model",
    [
        bw.BaggingRegressor(Ridge(), 2, random_state=0),
        bw.StackingRegressor([("tree", create_tree())], Ridge(), cv=2, passthrough=True),
        bw.BaggingRegressor(BOOST, 6, max_features=2, random_state=0),
    ],
)
def test_pruning_preserves_base_estimator_inputs(model, path):
    X, y = create_table()
    X = X.assign(email=X["email"].where(np.arange(len(X)) % 300 < 100, EMAILS[0]))
    model.fit(X, y)
    assert_array_equal(save_and_load(model, path).predict(X), model.predict(X))


def test_used_column_retains_only_categories_that_affect_predictions(path):
    X = pd.DataFrame({"email": EMAILS[:200] * 3})
    model = create_tree(max_depth=1).fit(X, X["email"].isin(EMAILS[50:53]).astype(float))
    assert_array_equal(save_and_load(model, path).predict(X), model.predict(X))
    assert read_emails(path) == set(EMAILS[50:53])
    assert find_emails(model.to_onnx().SerializeToString()) == set(EMAILS[50:53])


def test_pruning_preserves_target_encodings_and_intervals(path):
    generator = np.random.default_rng(0)
    customer, x = generator.integers(300, size=6000), generator.normal(size=6000)
    X = pd.DataFrame({"email": np.array(EMAILS, object)[customer], "x": x})
    X["shop"] = [f"shop {index}" for index in generator.integers(40, size=6000)]
    noise = generator.normal(size=6000) * np.where(X["shop"] < "shop 2", 1.0, 0.1)
    model = bw.BoostRegressor(intervals=True, derived_columns=True, n_estimators=4, max_depth=2)
    y = x + 5.0 * (customer % 7 == 0) + noise
    model.fit(X, y)
    loaded = save_and_load(model, path)
    assert len(loaded.transforms_.target_encoding.columns) and "pruned_columns_" in vars(loaded)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    loaded.set_params(warm_start=True, intervals=False, n_estimators=8).fit(X, y)
    assert loaded.score(X, y) > model.score(X, y)
    assert set(loaded.schema_.columns[0].levels) == set(EMAILS)


def test_pruning_preserves_shap_values_of_derived_features(path):
    generator = np.random.default_rng(0)
    X = pd.DataFrame(generator.normal(size=(6000, 3)), columns=["a", "b", "c"])
    X["email"] = generator.choice(EMAILS[:60], 6000)
    y = X["a"] * X["b"] * np.where(X["email"] < EMAILS[2], 3, 1) + 4 * (X["email"] < EMAILS[2])
    model = bw.BoostRegressor(n_estimators=8, max_depth=2, derived_columns=True).fit(X, y)
    loaded = save_and_load(model, path)
    assert 3 in loaded.background_[0] and 3 in loaded.pruned_columns_
    assert_array_equal(loaded.explain(X[:50]).values, model.explain(X[:50]).values)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)


def test_small_used_column_is_not_pruned_in_model_file(path):
    X = {"colour": ["red", "green", "blue"] * 20}
    model = create_tree().fit(X, [1.0, 0.0, 0.0] * 20)
    assert save_and_load(model, path).to_text() == model.to_text()
    assert b"green" not in model.to_onnx().SerializeToString()


@pytest.mark.parametrize(
    ("used", "unused", "value"),
    [(1, "1", "1"), (1, "word", "word"), ("a", "7", 7), ("a", 7, 7), ("ab", "AB", "AB")],
)
def test_pruned_value_is_neither_rejected_nor_matched(used, unused, value, path):
    others = list(range(100, 140)) if used == 1 else EMAILS[:40]
    cells = np.array([used, unused, *others] * 3, object)[:, None]
    model = create_tree(categorical_features=[0]).fit(cells, (cells[:, 0] == used) * 1.0)
    loaded = save_and_load(model, path)
    assert len(loaded.schema_.columns[0].levels) <= 2
    assert_array_equal(loaded.predict(np.array([[used], [value]], object)), [1.0, 0.0])


@pytest.mark.parametrize(
    "model",
    [
        bw.BoostRegressor(n_estimators=1, max_depth=1, random_state=0),
        bw.GradientBoostingRegressor(n_estimators=1, max_depth=1, random_state=0),
        bw.RandomForestRegressor(1, max_depth=1, random_state=0),
    ],
)
def test_warm_start_restores_pruned_categories(model, path):
    X, y = create_table()
    X["colour"] = ["red", "blue"] * (len(X) // 2)
    y = y + 0.4 * (X["colour"] == "red").to_numpy()
    X = X.drop(columns="email")
    loaded = save_and_load(model.fit(X, y), path)
    assert loaded.schema_.columns[2].levels == ()
    assert len(loaded.schema_.columns[0].levels) < 60
    for estimator in (model, loaded):
        estimator.set_params(warm_start=True, n_estimators=20, max_depth=3)
        estimator.fit(X[X.columns[::-1]], y)
    assert loaded.feature_importances_[2] > 0
    assert_allclose(loaded.predict(X), model.predict(X), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("voting", EMAILS),
        ("tree", EMAILS),
        ("tree", list(range(300))),
        ("tree", list(range(2**60, 2**60 + 300))),
    ],
)
def test_onnx_input_of_unused_column_preserves_type(name, values, path):
    X, y = create_table()
    X["email"] = pd.Categorical(values * 4)
    model = clone(ENSEMBLES[name])
    if name == "tree":
        model.set_params(categorical_features=["email"])
    graph = model.fit(X, y).to_onnx()
    assert find_emails(graph.SerializeToString()) == set()
    assert save_and_load(model, path).to_onnx().graph.input == graph.graph.input
    dtype = object if values is EMAILS else np.int64 if values[0] else np.float64
    inputs = create_onnx_inputs(X[["shop", "x"]]) | {"email": np.array(values * 4, dtype)[:, None]}
    assert_allclose(run_onnx(graph, inputs)[0], model.predict(X), atol=1e-12)


def test_command_line_prunes_unused_values_without_warning(path, tmp_path):
    def run_command(*arguments):
        command = [sys.executable, "-m", "boostwood", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    (X, y), table = create_table(), tmp_path / "table.csv"
    X.assign(y=y + 0.5).to_csv(table, index=False)
    settings = "--set", "n_estimators=2", "--set", "max_depth=1"
    run_command("train", table, "--target", "y", "--output", path, *settings)
    assert read_emails(path) == set()
    assert "'email'" not in run_command("predict", path, table).stderr

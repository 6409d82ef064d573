"""The model files in `fixtures`, which every later release must load.

Running this module adds the missing fixtures in the current format. It never overwrites one.
"""

import json
import warnings
from pathlib import Path

import numpy as np
from column_tables import MONOTONIC, create_mixed_table
from every_estimator import NAMES, create_small_estimator
from peer_models import create_input, get_fixture
from scipy.special import expit
from sklearn.base import is_outlier_detector
from sklearn.linear_model import LogisticRegression, Ridge
from text_tables import create_reviews

from boostwood import RandomTreesEmbedding, convert
from boostwood.io.archive import VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"
METHODS = ("predict", "predict_proba", "predict_interval", "predict_median_time")


def create_table(n_rows, seed, numeric_only=False):
    """Return columns that JSON can hold, and a signal that depends on all of them."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n_rows)).round(2)
    colour, shop, day = rng.integers([[4], [n_rows // 10], [28]], size=(3, n_rows))
    columns = {
        "colour": [("red", "green", "蓝", None)[i] for i in colour],
        "shop": [f"shop {i}" for i in shop],
        "day": [f"2024-02-{i + 1:02}" for i in day],
        "id": [2**60 + int(i) for i in day],
        "a": a.tolist(),
        "b": b.tolist(),
        "c": [None if i % 9 == 0 else x for i, x in enumerate(c.tolist())],
    }
    if numeric_only:  # A linear member accepts no missing values.
        columns = {name: columns[name] for name in "ab"}
    return columns, 3 * a * b + a + b - c + (colour == 1) + np.sin(shop) + day / 28


def create_binary_target(signal):
    return np.where(signal > 1, "yes", "no")


def create_multiclass_target(signal):
    return np.digitize(signal, [0, 2])


def create_multilabel_target(signal):
    return np.column_stack([signal > 0, signal > 2]) * 1


def create_many_class_target(signal):
    return signal.argsort().argsort() // 2


def create_censored_target(signal):
    return np.arange(len(signal)) % 9 > 0, np.exp(-signal / 3).round(1)


def iterate_cases():
    """Yield each fixture's name, its unfitted estimator, and a function from signal to target."""
    for name in NAMES:
        estimator = create_small_estimator(name)
        limits = {"max_depth": 3, "n_estimators": 4, "max_iter": 4, "max_time": 1e-9}
        estimator.set_params(**{k: v for k, v in limits.items() if k in estimator.get_params()})
        yield name, estimator, create_binary_target if "Classifier" in name else np.array

    for name in ("IsolationForest", "RandomTreesEmbedding"):
        yield name, create_small_estimator(name, n_estimators=3), np.array

    auto = {"learning_rate": 0.7, "patience": 2, "max_leaf_nodes": 5}
    fixed, derived = {"n_estimators": 5, "max_depth": 3}, {"derived_columns": True}
    dart = {"n_estimators": 9, "dropout_rate": 0.5, "l1_regularization": 0.5}
    dart |= {"scoring": ["loss", "roc_auc"]}
    member = create_small_estimator("BoostRegressor", **fixed)
    for suffix, name, parameters, create_target in [
        ("derived", "BoostRegressor", {"n_estimators": 20, "max_depth": 4, **derived}, np.array),
        ("vector-leaves", "BoostClassifier", auto, create_multiclass_target),
        ("multilabel", "BoostClassifier", fixed, create_multilabel_target),
        ("quantiles", "BoostRegressor", fixed | {"loss": "quantile", "quantile": [0.1, 0.9]}, abs),
        ("intervals", "BoostRegressor", fixed | {"intervals": True, "loss": "poisson"}, abs),
        ("offset", "BoostRegressor", auto | {"loss": "tweedie", "offset_column": "b"}, abs),
        ("calendar", "BoostRegressor", auto | {"intervals": True}, np.array),
        ("ndcg", "BoostRanker", fixed | {"top_k": 5, "gain": "linear"}, abs),
        ("cox", "BoostSurvival", fixed, create_censored_target),
        ("aft", "BoostSurvival", fixed | {"loss": "aft"}, create_censored_target),
        (
            "scaled",
            "BoostSurvival",
            fixed | {"learning_rate": 1},
            create_censored_target,
        ),
        ("soft-labels", "BoostRegressor", fixed | {"loss": "cross_entropy"}, expit),
        ("dart", "BoostClassifier", auto | dart, create_binary_target),
        ("outputs", "RandomForestClassifier", fixed, create_multilabel_target),
        ("sparse", "RandomForestClassifier", {"n_estimators": 2}, create_many_class_target),
        ("members", "AdaBoostRegressor", {"estimator": member}, abs),
        (
            "linear",
            "BaggingClassifier",
            {"estimator": LogisticRegression()},
            create_multiclass_target,
        ),
        ("linear", "IteratedBaggingRegressor", {"estimator": Ridge(), "n_estimators": 2}, abs),
    ]:
        yield f"{name}-{suffix}", create_small_estimator(name, **parameters), create_target


def fit_case(estimator, X, y):
    """Fit an estimator of `iterate_cases`. A ranker gets 20 queries."""
    is_ranker = type(estimator).__name__ == "BoostRanker"
    return estimator.fit(X, y, **({"groups": np.arange(len(y)) % 20} if is_ranker else {}))


def compute_outputs(estimator, X):
    """Return the result of each prediction method that `estimator` supports, as lists."""
    methods = [name for name in METHODS if hasattr(estimator, name)]
    if is_outlier_detector(estimator):
        methods.append("decision_function")
    if isinstance(estimator, RandomTreesEmbedding):
        return {"transform": estimator.transform(X).toarray().tolist()}
    if not getattr(estimator, "intervals", False):
        methods = [name for name in methods if name != "predict_interval"]
    return {name: np.asarray(getattr(estimator, name)(X)).tolist() for name in methods}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def write_json(path, value):
    path.write_text(json.dumps(value) + "\n")


def add_estimator_fixtures():
    directory = FIXTURES / f"format-{VERSION}"
    directory.mkdir(parents=True, exist_ok=True)
    if not (input_path := directory / "input.json").exists():
        rows = {name: values[:12] for name, values in create_table(200, seed=1)[0].items()}
        rows["shop"][0] = "a new shop"
        write_json(input_path, rows)
    for name, estimator, create_target in iterate_cases():
        if not any(FIXTURES.glob(f"*/{name}.bw")):
            n_rows = 3000 if name.endswith("derived") else 200
            X, signal = create_table(n_rows, seed=0, numeric_only=name.endswith("linear"))
            if name.endswith("calendar"):
                X["day"] = [f"{day}T00:00+05:30" for day in X["day"]]
            fit_case(estimator, X, create_target(signal)).save(directory / f"{name}.bw")
            write_json(
                directory / f"{name}.json", compute_outputs(estimator, read_json(input_path))
            )


def add_column_fixture():
    """Save a model with a grouped, an ordinal and a parsed column, and its input."""
    path = FIXTURES / "column-kinds" / "BoostRegressor-columns.bw"
    if path.exists():
        return
    path.parent.mkdir()
    rows = create_mixed_table(12, seed=1)[0].to_dict("list")
    rows["product"][:2], rows["grade"][2] = ["new", "ITEM 3"], "unused"
    estimator = create_small_estimator(
        "BoostRegressor", n_estimators=8, learning_rate=0.5, max_depth=3, **MONOTONIC
    )
    estimator.fit(*create_mixed_table()).save(path)
    write_json(path.with_name("input.json"), rows)
    write_json(path.with_suffix(".json"), compute_outputs(estimator, rows))


def add_text_fixture():
    """Save a model with text features, which pins the tokenization and the hash function."""
    path = FIXTURES / "text" / "BoostRegressor-text.bw"
    if path.exists():
        return
    path.parent.mkdir()
    rows = create_reviews(24, seed=1)[0]
    rows["review"][1:3] = ["GREAT, 很好!", "\uff41\uff57\uff46\uff55\uff4c 😞"]
    estimator = create_small_estimator("BoostRegressor", n_estimators=12, derived_columns=True)
    estimator.fit(*create_reviews(300)).save(path)
    write_json(path.with_name("input.json"), rows)
    write_json(path.with_suffix(".json"), compute_outputs(estimator, rows))


def add_threshold_fixture():
    """Save a classifier with a decision threshold, and with a column of dates as text."""
    path = FIXTURES / "threshold" / "BoostClassifier-threshold.bw"
    if path.exists():
        return
    path.parent.mkdir()
    rows = {"day": [f"{day:02}/03/2024" for day in range(1, 29)]}
    estimator = create_small_estimator("BoostClassifier", n_estimators=8)
    estimator.fit(rows, np.arange(28) % 14 > 8).decision_threshold_ = 0, 0.7
    estimator.save(path)
    write_json(path.with_name("input.json"), rows)
    write_json(path.with_suffix(".json"), compute_outputs(estimator, rows))


def add_converted_fixtures():
    """Save converted models, which pin exact and hashed columns, lookups and masking."""
    directory = FIXTURES / "converted"
    directory.mkdir(exist_ok=True)
    if not (input_path := directory / "input.json").exists():
        rows = create_input("text")[:20].to_dict("list")
        codes = {f"x{j}": values for j, values in enumerate(create_input("codes")[:20].T.tolist())}
        write_json(input_path, rows | codes)
    for name in "catboost-combinations-text.cbm", "lightgbm-dart-frame", "xgboost-zeros-codes":
        if not (path := directory / f"{name.partition('-')[0]}.bw").exists():
            (estimator := convert(get_fixture(name))).save(path)
            write_json(path.with_suffix(".json"), compute_outputs(estimator, read_json(input_path)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    add_estimator_fixtures()
    add_column_fixture()
    add_text_fixture()
    add_converted_fixtures()
    add_threshold_fixture()

"""Training results are pinned, so that a changed seed, bin threshold or stopping rule fails a test.

No case uses BLAS, and the data needs only exactly rounded arithmetic, so the results do not depend
on the machine. After an intended change, run this file as a script to update the expected values.
`benchmarks/digests.py` compares many more cases, bit for bit, on one machine.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import boostwood as bw

EXPECTED_PATH = Path(__file__).parents[1] / "fixtures" / "training_results.json"
STRUCTURE_COLUMNS = [
    "tree",
    "node",
    "left",
    "right",
    "column",
    "threshold",
    "levels",
    "missing_left",
]
AUTO_MODE = {"learning_rate": 0.3, "derived_columns": False}
STOPPING = {"learning_rate": 0.5, "n_iter_no_change": 3}
CASES = {
    "boost_squared_error": (bw.BoostRegressor(n_estimators=10, subsample=0.7), "continuous"),
    "boost_quantile": (bw.BoostRegressor("quantile", quantile=0.8, n_estimators=10), "continuous"),
    "boost_poisson": (
        bw.BoostRegressor("poisson", learning_rate=0.5, n_estimators=50, patience=3),
        "count",
    ),
    "boost_auto_regression": (bw.BoostRegressor(**AUTO_MODE), "continuous"),
    "boost_auto_binary": (bw.BoostClassifier(**AUTO_MODE), "binary"),
    "boost_multiclass": (bw.BoostClassifier(n_estimators=5, max_features=0.5), "multiclass"),
    "hist": (bw.HistGradientBoostingClassifier(early_stopping=True, **STOPPING), "binary"),
    "gradient": (
        bw.GradientBoostingRegressor(loss="huber", subsample=0.7, **STOPPING),
        "continuous",
    ),
    "tree": (bw.DecisionTreeClassifier(max_leaf_nodes=20), "multiclass"),
    "random_forest": (bw.RandomForestClassifier(5, max_depth=5), "binary"),
    "extra_trees": (bw.ExtraTreesRegressor(5, max_depth=5), "continuous"),
    "bagging": (bw.BaggingRegressor(n_estimators=3, max_features=0.6), "continuous"),
    "adaboost": (bw.AdaBoostClassifier(n_estimators=10), "binary"),
}


def create_table(n_rows=600):
    random_state = np.random.RandomState(0)  # Unlike a Generator's, its stream is frozen.
    x0, x1, x2, noise = random_state.randint(-1024, 1024, size=(4, n_rows)) / 512
    category = random_state.randint(8, size=n_rows)
    signal = x0 * x1 + x2 + category % 3 + noise / 2
    X = pd.DataFrame({"x0": x0, "x1": x1, "x2": x2, "category": pd.Categorical(category)})
    X.loc[::7, "x2"] = np.nan
    targets = {
        "continuous": signal,
        "count": np.floor(np.abs(signal)),
        "binary": signal > 1,
        "multiclass": np.digitize(signal, [0, 2]),
    }
    return X, targets, random_state.randint(4, size=n_rows)


def compute_result(name):
    estimator, target_name = CASES[name]
    X, targets, weights = create_table()
    model = clone(estimator).set_params(random_state=0).fit(X, targets[target_name], weights)
    nodes = model.to_frame().select(STRUCTURE_COLUMNS).rows()
    predictions = getattr(model, "predict_proba", model.predict)(X[:4])
    return {
        "n_nodes": len(nodes),
        "structure_digest": hashlib.sha256(json.dumps(nodes).encode()).hexdigest()[:16],
        "predictions": predictions.reshape(4, -1)[:, -1].round(8).tolist(),
    }


@pytest.mark.parametrize("name", CASES)
def test_fit_reproduces_recorded_trees_and_predictions(name):
    actual, expected = compute_result(name), json.loads(EXPECTED_PATH.read_text())[name]
    assert actual.pop("predictions") == pytest.approx(expected.pop("predictions"), abs=1e-6)
    assert actual == expected


if __name__ == "__main__":
    results = {name: compute_result(name) for name in CASES}
    EXPECTED_PATH.write_text(json.dumps(results, indent=1) + "\n")

"""The files in `fixtures/peers`, which LightGBM, XGBoost and CatBoost wrote, and their predictions.

A file is named LIBRARY-CASE-INPUT.FORMAT.gz. With those libraries installed, running this module
adds the missing ones. The cases named "xgboost2" and "lightgbm3" need those major versions.
"""

import gzip
import json
import pickle
import tempfile
import warnings
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "peers"
COLOURS = ["red", "蓝", "Red", "green", "a long name of more than thirty-two bytes"]
N_SHOPS, N_EXPLAINED_ROWS = 600, 8


def create_columns(n_rows, seed):
    """Return columns of numbers and codes. The training table has the seed 0."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n_rows)).round(1)
    if seed:  # Values on and next to the thresholds, before and after rounding to float32.
        a = a + rng.choice([0, 0.05], n_rows) + rng.choice([0, 1e-9, -1e-9, 1e-7, -1e-7], n_rows)
        c[::7], c[1::7] = np.nan, rng.choice([0, 1e-36, -1e-35, 2e-35], len(c[1::7]))
    b[rng.random(n_rows) < 0.2] = np.nan
    c[rng.random(n_rows) < 0.2] = 0
    codes = rng.integers([[len(COLOURS)], [3], [2], [N_SHOPS + 40 * seed]], size=(4, n_rows)) * 1.0
    codes[0, rng.random(n_rows) < 0.1] = np.nan
    names = "a value", "b", "c", "colour", "grade", "member", "shop"
    return dict(zip(names, [a, b, c, *codes], strict=True))


def compute_signal(columns):
    a, b, c, colour, grade, member, shop = columns.values()
    numeric = a * (1 + grade) + np.nan_to_num(b, nan=2) + np.where(c == 0, 2, c)
    return numeric + 3 * (colour % 2 == member) + 2 * np.isnan(colour) + 3 * np.sin(shop * shop)


@cache
def read_test_columns():
    columns = json.loads((DIRECTORY / "input.json").read_text())
    return {name: np.array(values, float) for name, values in columns.items()}


def create_input(kind, columns=None):
    """Return `columns` in a form that the libraries take. The default is the test rows."""
    columns = columns or read_test_columns()
    array = np.column_stack(list(columns.values()))
    if kind in ("codes", "numbers"):
        return array if kind == "codes" else array[:, :3]
    if kind == "sparse":  # Every other zero is stored.
        rows, indices = np.nonzero((array != 0) | (np.arange(len(array)) % 2 == 0)[:, None])
        return sparse.csr_matrix((array[rows, indices], (rows, indices)), array.shape)
    frame = pd.DataFrame(columns)
    if kind == "flags":
        return frame[["a value", "member"]].astype({"member": bool})
    categories = {
        "colour": COLOURS,
        "grade": [30, 10, 20],
        "member": ["yes", "no"],
        "shop": [f"shop {i}" + "." * (i % 140) * (i % 9 == 0) for i in range(N_SHOPS)],
    }
    for name, values in categories.items():
        codes = frame[name].where(frame[name] < len(values), -1).astype(int)
        frame[name] = pd.Categorical.from_codes(codes, values, ordered=name == "grade")
    if kind == "text":  # CatBoost accepts no missing category.
        frame = frame.astype({"colour": object, "grade": int, "member": object, "shop": object})
        frame = frame.fillna({"colour": "", "shop": "new"})
    return frame


def list_fixtures():
    return sorted(DIRECTORY.glob("*.gz"))


def get_fixture(name):
    (path,) = DIRECTORY.glob(f"{name}*.gz")
    return path


def get_input_kind(path):
    return path.name.partition(".")[0].rpartition("-")[2]


def read_expected(path):
    with np.load(path.with_suffix(".npz")) as arrays:
        return dict(arrays)


_TARGETS = {
    "real": np.array,
    "positive": lambda y: np.exp(y / 4),
    "binary": lambda y: (y > 2) * 1,
    "classes": lambda y: np.digitize(y, [0, 4]),
    "labels": lambda y: np.array(["low", "mid", "high"])[np.digitize(y, [0, 4])],
    "flags": lambda y: y > 2,
    "vector": lambda y: np.column_stack([y, y * y / 9]),
    "multilabel": lambda y: np.column_stack([y > 0, y > 4, abs(y) > 3]) * 1,
}
_STOPPING = {"n_estimators": 20, "learning_rate": 1.2, "early_stopping_rounds": 2}
_FOREST = {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}
_SHOPS = {"min_data_per_group": 1, "cat_smooth": 1, "max_cat_threshold": 200, "max_bin": 700}
_DART = {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}
_QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.49, 0.5, 0.51]}
_CTRS = ["Borders:TargetBorderCount=2", "Buckets", "BinarizedTargetMeanValue", "Counter"]
_COMBINATIONS = {"iterations": 12, "depth": 5, "max_ctr_complexity": 3, "nan_mode": "Max"}
_COMBINATIONS |= {"combinations_ctr": _CTRS, "simple_ctr": _CTRS, "ignored_features": [6]}
_PAIRS = _COMBINATIONS | {"iterations": 40, "one_hot_max_size": 1, "ignored_features": [0, 2, 6]}
# The estimator's class, the target and the parameters. A "Booster" is that of a regressor.
CASES = {
    "lightgbm-binary-frame.txt": ("Booster", "binary", {"objective": "binary", "sigmoid": 0.7}),
    "lightgbm-shops-frame.txt": ("Booster", "real", _SHOPS | {"n_estimators": 10}),
    "lightgbm-tweedie-codes.txt": ("Booster", "positive", {"objective": "tweedie"}),
    "lightgbm-forest-numbers.txt": ("Booster", "real", _FOREST),
    "lightgbm-zeros-sparse.txt": ("Booster", "real", {"zero_as_missing": True}),
    "lightgbm-dart-frame.pkl": ("Classifier", "labels", {"boosting_type": "dart", "skip_drop": 0}),
    "lightgbm-ova-codes.joblib": ("Classifier", "labels", {"objective": "multiclassova"}),
    "lightgbm-stopped-frame.pkl": ("Regressor", "real", _STOPPING),
    "lightgbm-constant-numbers.txt": ("Booster", "real", {"min_child_samples": 9999}),
    "lightgbm3-binary-frame.pkl": ("Booster", "binary", {"objective": "binary"}),
    "xgboost-binary-frame.json": ("Classifier", "binary", {}),
    "xgboost-classes-frame.ubj": ("Classifier", "classes", {"num_parallel_tree": 2}),
    "xgboost-gamma-codes.json": ("Regressor", "positive", {"objective": "reg:gamma"}),
    "xgboost-dart-sparse.json": ("Regressor", "real", _DART),
    "xgboost-pruned-numbers.json": ("Regressor", "real", {"tree_method": "exact", "gamma": 300}),
    "xgboost-vector-frame.json": ("Regressor", "vector", {"multi_strategy": "multi_output_tree"}),
    "xgboost-multilabel-numbers.json": ("Classifier", "multilabel", {}),
    "xgboost-quantiles-numbers.json": ("Regressor", "real", _QUANTILES),
    "xgboost-stopped-numbers.json": ("Regressor", "real", _STOPPING),
    "xgboost-unstopped-numbers.ubj": ("Booster", "real", _STOPPING),
    "xgboost-zeros-codes.joblib": ("Regressor", "real", {"missing": 0}),
    "xgboost2-dart-numbers.deprecated": (
        "Booster",
        "binary",
        _DART | {"objective": "reg:logistic"},
    ),
    "xgboost2-classes-codes.json": ("Booster", "classes", {"objective": "multi:softprob"}),
    "xgboost2-unnamed-frame.json": ("Booster", "real", {}),
    "xgboost2-vector-numbers.json": ("Booster", "vector", {"multi_strategy": "multi_output_tree"}),
    "catboost-binary-text.cbm": ("Classifier", "flags", {"one_hot_max_size": 5}),
    "catboost-combinations-text.cbm": ("Regressor", "real", _COMBINATIONS),
    "catboost-combinations-text.json": ("Regressor", "real", _COMBINATIONS),
    "catboost-pairs-text.cbm": ("Regressor", "real", _PAIRS),
    "catboost-flags-flags.cbm": ("Regressor", "real", {"iterations": 12}),
    "catboost-classes-text.pkl": ("Classifier", "labels", {}),
    "catboost-ova-numbers.json": ("Classifier", "classes", {"objective": "MultiClassOneVsAll"}),
    "catboost-poisson-numbers.cbm": ("Regressor", "positive", {"objective": "Poisson"}),
    "catboost-vector-numbers.cbm": ("Regressor", "vector", {"objective": "MultiRMSE"}),
    "catboost-multilabel-numbers.cbm": ("Classifier", "multilabel", {"objective": "MultiLogloss"}),
    "catboost-lossguide-text.cbm": ("Classifier", "classes", {"grow_policy": "Lossguide"}),
    "catboost-depthwise-numbers.json": ("Classifier", "classes", {"grow_policy": "Depthwise"}),
}
_UNEXPLAINED = ("multi_strategy", "early_stopping_rounds", "quantile_alpha")
_MAJOR_VERSIONS = {"lightgbm": 4, "lightgbm3": 3, "xgboost": 3, "xgboost2": 2, "catboost": 1}


def create_training_input(kind):
    return create_input(kind, create_columns(3000, seed=0))


def _fit_lightgbm(library, role, kind, X, y, parameters):
    model = getattr(library, f"LGBM{role}".replace("Booster", "Regressor"))(verbose=-1, n_jobs=1)
    options = {"categorical_feature": [3, 5, 6]} if kind == "codes" else {}
    if "early_stopping_rounds" in parameters:
        options["eval_set"] = [(X[:200], -y[:200] * (np.arange(200) % 9 == 0) + y[:200])]
    model.set_params(**{"n_estimators": 4, "num_leaves": 9, "learning_rate": 0.5} | parameters)
    if library.__version__ < "4":  # Its estimators need an older scikit-learn.
        return library.train(model.get_params(), library.Dataset(X, y))
    return model.fit(X, y, **options).booster_ if role == "Booster" else model.fit(X, y, **options)


def _fit_xgboost(library, role, kind, X, y, parameters):
    types = {"feature_types": list("qqqcqcc")} if kind == "codes" else {}
    parameters = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1} | parameters
    if library.__version__ < "3":
        parameters["num_class"] = 3 * ("multi:" in parameters.get("objective", ""))
        return library.train(parameters, library.DMatrix(X, y, enable_categorical=True, **types), 4)
    model = getattr(library, f"XGB{role}".replace("Booster", "Regressor"))
    model = model(enable_categorical=True, **types, **parameters)
    model.fit(X, y, eval_set=[(X[:200], y[:200][::-1] if y.dtype == float else y[:200])], verbose=0)
    return model.get_booster() if role == "Booster" else model


def _fit_catboost(library, role, kind, X, y, parameters):
    defaults = {"iterations": 5, "depth": 3, "thread_count": 1, "allow_writing_files": False}
    model = getattr(library, f"CatBoost{role}")(**defaults | parameters, verbose=0)
    model.fit(X, y, cat_features={"text": [3, 4, 5, 6], "flags": [1]}.get(kind))
    if "grow_policy" in parameters:
        model.set_scale_and_bias(0.75, [0.1, 0.2, 0.3])
    return model


def _compute_outputs(library, model, X):
    """Return the predictions, and for one output the SHAP values of the first rows."""
    name, rows = library.__name__, X[:N_EXPLAINED_ROWS]
    if name == "xgboost" and isinstance(model, library.Booster):
        types = {"feature_types": model.feature_types, "enable_categorical": True}
        return {"booster": model.predict(library.DMatrix(X, **types))}
    if type(model).__name__ == "Booster":
        outputs = {"booster": model.predict(X)}
    else:
        methods = [method for method in ("predict", "predict_proba") if hasattr(model, method)]
        outputs = {method: np.array(getattr(model, method)(X).tolist()) for method in methods}
    if name == "lightgbm" and not getattr(model, "params", {}).get("subsample_freq"):
        values = model.predict(rows, pred_contrib=True)
        outputs["shap"] = values.toarray() if sparse.issparse(values) else values
    elif name == "xgboost" and not any(map(model.get_params().get, _UNEXPLAINED)):
        types = {"feature_types": model.feature_types, "enable_categorical": True}
        matrix = library.DMatrix(rows, missing=model.missing, **types)
        outputs["shap"] = model.get_booster().predict(matrix, pred_contribs=True)
    elif name == "catboost" and model.get_all_params()["grow_policy"] == "SymmetricTree":
        pool = library.Pool(rows, cat_features=model.get_cat_feature_indices())
        outputs["shap"] = model.get_feature_importance(pool, type="ShapValues", thread_count=1)
    return outputs


def _serialize_model(model, suffix):
    if suffix == "pkl":
        return pickle.dumps(model, 4)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"model.{suffix}")
        if suffix == "joblib":
            joblib.dump(model, path)
        else:
            model.save_model(str(path), *[suffix] * type(model).__name__.startswith("CatBoost"))
        return path.read_bytes()


def add_fixture(path):
    prefix, kind = path.name.partition("-")[0], get_input_kind(path)
    library = __import__(prefix.rstrip("0123456789"))
    if not library.__version__.startswith(f"{_MAJOR_VERSIONS[prefix]}."):
        return
    role, target, parameters = CASES[path.stem]
    X, y = create_training_input(kind), _TARGETS[target](compute_signal(create_columns(3000, 0)))
    model = globals()[f"_fit_{library.__name__}"](library, role, kind, X, y, parameters)
    np.savez_compressed(
        path.with_suffix(".npz"), **_compute_outputs(library, model, create_input(kind))
    )
    content = _serialize_model(model, path.name.split(".")[1])
    path.write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    DIRECTORY.mkdir(exist_ok=True)
    if not (input_path := DIRECTORY / "input.json").exists():
        rows = {name: values.tolist() for name, values in create_columns(150, seed=1).items()}
        input_path.write_text(json.dumps(rows).replace("NaN", "null") + "\n")
    for name in CASES:
        if not (DIRECTORY / f"{name}.gz").exists():
            add_fixture(DIRECTORY / f"{name}.gz")

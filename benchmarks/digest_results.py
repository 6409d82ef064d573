"""Fits one case of digests.py, and hashes its predictions, history and model file."""

import hashlib
import io
import json
import math
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse
from compression import zstd
from digest_tables import NUMERIC_COLUMNS, Case, create_table
from sklearn.base import clone, is_classifier

import boostwood as bw

PREDICTION_METHODS = ("predict", "predict_proba", "decision_function")
HISTORY_ATTRIBUTES = (
    "n_iter_", "best_iteration_", "n_estimators_", "train_loss_", "validation_loss_",
    "train_score_", "validation_score_", "oob_score_", "oob_scores_", "oob_improvement_",
    "oob_prediction_", "oob_decision_function_", "estimator_weights_", "estimator_errors_",
    "held_out_", "feature_importances_",
)  # fmt: skip


def compute_digest(values: object) -> str:
    """Hash the dtypes, shapes and bytes of arrays, which may be nested in lists and tuples."""
    if isinstance(values, list | tuple):
        content = " ".join(map(compute_digest, values)).encode()
    elif (array := np.asarray(values)).dtype == object:
        content = repr(array.tolist()).encode()
    else:
        content = f"{array.dtype}{array.shape}".encode() + array.tobytes()
    return hashlib.sha256(content).hexdigest()[:10]


def select_features(case: Case, table):
    if not case.is_sparse:
        return table[case.columns]
    dense = np.nan_to_num(table[NUMERIC_COLUMNS].to_numpy(np.float64))
    one_hot = np.eye(40)[table["date"].dt.dayofyear - 1]
    return scipy.sparse.csr_array(np.hstack([dense * (np.abs(dense) > 0.7), one_hot]))


def load_table(case: Case, n_rows: int, seed: int, on_dask: bool = False):
    table = create_table(n_rows, seed)
    if case.preprocess:
        table = case.preprocess(table)
    if not on_dask:
        return table
    import dask.dataframe

    return dask.dataframe.from_pandas(table, npartitions=3)


def fit_case(case: Case, on_dask: bool) -> tuple[object, list[object]]:
    """Return the fitted estimator, and the arguments that its callback received."""
    table = load_table(case, case.n_rows, 0, on_dask)
    fit_params = {name: table[column] for name, column in case.fit_columns.items()}
    if case.has_validation_set:
        validation = load_table(case, 300, 1, on_dask)
        fit_params |= {"X_val": select_features(case, validation), "y_val": validation[case.target]}
        fit_params |= {f"{name}_val": validation[key] for name, key in case.fit_columns.items()}
    calls = []

    def record_call(progress, *_):
        calls.append(progress)
        return len(calls) >= 7

    if case.callback_parameter:
        fit_params[case.callback_parameter] = record_call
    X, y = select_features(case, table), table[case.target]
    estimator = clone(case.estimator).fit(X, y, **fit_params)
    if case.warm_start_params:
        estimator.set_params(**case.warm_start_params).fit(X, y, **fit_params)
    return estimator, calls


def compute_predictions(estimator, X, predict_params: dict[str, object]) -> list[object]:
    names = PREDICTION_METHODS if is_classifier(estimator) else PREDICTION_METHODS[:1]
    methods = [getattr(estimator, name) for name in names if hasattr(estimator, name)]
    if getattr(estimator, "intervals", False):
        methods.append(estimator.predict_interval)
    predictions = [method(X, **predict_params) for method in methods]
    return predictions if predict_params else [*predictions, estimator.predict(X[:1])]


def read_model_file(path: Path) -> dict[str, object]:
    """Return the entries of a model file by name, with a digest in place of each array."""
    with zipfile.ZipFile(path) as archive:
        header = archive.read("boostwood.json")
        array_stream = io.BytesIO(zstd.decompress(archive.read("arrays.zst")))

    def decode_object(node):
        if node.keys() in ({"array"}, {"scalar"}):
            [(shape, dtype)] = node.values()
            content = array_stream.read(math.prod(shape) * np.dtype(dtype).itemsize)
            return [node, hashlib.sha256(content).hexdigest()]
        return node.get("dict", node)

    content = json.loads(header, object_hook=decode_object)
    document = content.pop("document")
    return document.pop("state") | document | content


def compute_file_digests(estimator, X, predict_params: dict[str, object]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.bw")
        try:
            estimator.save(path)
        except TypeError:  # Model files cannot hold fitted scikit-learn trees.
            return {"file": "TypeError"}
        digests = {
            f"file.{name}": compute_digest(json.dumps(entry, sort_keys=True))
            for name, entry in read_model_file(path).items()
        }
        predictions = compute_predictions(bw.load(path), X, predict_params)
    return digests | {"loaded_predictions": compute_digest(predictions)}


def compute_case_digests(case: Case, on_dask: bool) -> dict[str, str]:
    estimator, calls = fit_case(case, on_dask)
    table = load_table(case, 120, 2)
    X = select_features(case, table)
    predict_params = {"offset": table["offset"]} if "offset" in case.fit_columns else {}
    results = {
        "predictions": compute_predictions(estimator, X, predict_params),
        "history": [calls, *(getattr(estimator, name, None) for name in HISTORY_ATTRIBUTES)],
    }
    if hasattr(estimator, "staged_predict"):
        results["staged_predictions"] = list(estimator.staged_predict(X, **predict_params))
    if case.has_shap:
        explanation = estimator.explain(X[:8])
        results["shap"] = explanation.values, explanation.base_values
    digests = {name: compute_digest(values) for name, values in results.items()}
    return digests | compute_file_digests(estimator, X, predict_params)

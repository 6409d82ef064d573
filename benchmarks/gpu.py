"""Check `device="cuda"` on a real GPU.

    python benchmarks/gpu.py parity TABLE.parquet ...
    python benchmarks/gpu.py speed [1000000x28:depth6 100000x50:default ...] [--skip cpu bonsai]
    compute-sanitizer --tool memcheck python benchmarks/gpu.py kernels

`parity` fits each table on both devices, in automatic and fixed mode, and each regression loss on
the tables with a positive numeric target; it exits with 1 unless all models are equal.
`speed` times 100 trees from a host array with a warm cache, beside all CPU cores and bonsai-gbt on
the GPU. Memory is the peak of our device allocations over the size of the float32 input.
`kernels` runs every kernel and code path briefly, for a sanitizer.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from libraries import create_estimator
from sklearn.base import clone
from sklearn.metrics import log_loss
from timing import measure_best_time
from workloads import load_workload

from boostwood import BoostClassifier, BoostRegressor
from boostwood.boosting.cuda.device import get_device

CASES = (
    "100000x50:depth6,leaves255,default",
    "1000000x28:depth6,leaves255,default",
    "20000x1000:depth6",
    "10000000x28:depth6",
    "16000000x128:depth8",
)
LOSSES = ("absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")


def compare_devices(model, X, y, weights=None):
    """Return whether both devices give the same trees, losses and predictions, bit for bit."""
    results = []
    for device in ("cpu", "cuda"):
        fitted = clone(model).set_params(device=device).fit(X, y, weights)
        trees, scores = fitted.trees_, getattr(fitted, "decision_function", fitted.predict)(X)
        arrays = [trees.nodes[name] for name in trees.nodes.dtype.names]
        arrays += [trees.values, trees.category_bitsets, fitted.validation_loss_, scores]
        results.append([array.tobytes() for array in arrays])
    return results[0] == results[1]


def list_models(y):
    estimator = BoostRegressor if y.dtype.kind == "f" else BoostClassifier
    yield "default", estimator()
    yield "depth 8", estimator(n_estimators=30, max_depth=8)
    yield "255 leaves", estimator(n_estimators=30, max_leaf_nodes=255, subsample=0.8)
    for loss in LOSSES if y.dtype.kind == "f" and y.min() > 0 else ():
        quantile = 0.9 if loss == "quantile" else None
        yield loss, estimator(loss, quantile=quantile, n_estimators=30)


def check_parity(paths):
    n_fits, different = 0, []
    for path in paths:
        X, y, _, _ = load_workload(path)
        for name, model in list_models(y):
            weights = None if name in ("default", "depth 8") else 1.0 + np.arange(len(y)) % 7
            n_fits += 1
            if not compare_devices(model, X, y, weights):
                different.append(f"{Path(path).stem}, {name}")
    print(f"{n_fits - len(different)} of {n_fits} models on {len(paths)} tables are equal")
    sys.exit("\n".join(different) or None)


def run_kernels():
    X, y, _, _ = load_workload("6000x40")
    X[::7, 1], X[:, 5] = np.nan, np.arange(len(y)) % 90
    target, wide_weights = np.exp(X[:, 0]) + y, 10.0 ** (np.arange(len(y)) % 12)
    common = {"device": "cuda", "categorical_features": [5]}
    fixed = common | {"n_estimators": 2, "subsample": 0.9, "max_features": 0.8}
    BoostClassifier(**fixed).fit(X, y, wide_weights).predict(X)
    BoostRegressor("huber", max_leaf_nodes=90, monotonic_cst={0: 1}, **fixed).fit(X, target)
    classes = y + (X[:, 2] > 0)
    BoostClassifier(patience=1, learning_rate=2.0, **common).fit(X[:1400], classes[:1400]).predict(
        X
    )


def time_case(rows, growth, skipped):
    X, y, X_test, y_test = rows
    is_default = growth == "default"
    ours = (
        BoostClassifier()
        if is_default
        else create_estimator("boostwood", "Classifier", growth, 100, None)
    )
    models = {"gpu": clone(ours).set_params(device="cuda"), "cpu": ours}
    if not is_default and "bonsai" not in skipped:
        peer = create_estimator("bonsai", "Classifier", growth, 100, 0)
        models["bonsai"] = peer.set_params(grower=f"cuda_{peer.grower}")
    line, device = {}, get_device()
    device.peak_bytes = 0
    for name, model in models.items():
        if name not in skipped:
            model.fit(X[:20_000], y[:20_000])
            line[f"{name} s"] = measure_best_time(lambda model=model: model.fit(X, y), 1.0)
            line[f"{name} loss"] = log_loss(y_test, model.predict_proba(X_test))
    line["memory"] = device.peak_bytes / X.nbytes
    for name in {"gpu", "cpu"} - set(skipped):
        line[f"{name} predict s"] = measure_best_time(
            lambda name=name: models[name].predict_proba(X), 0.2
        )
    return line


def time_cases(cases, skipped):
    lines = []
    for case in cases:
        shape, growths = case.split(":")
        rows = load_workload(shape)
        for growth in growths.split(","):
            lines.append({"shape": shape, "trees": growth} | time_case(rows, growth, skipped))
    print(pd.DataFrame(lines).to_string(index=False, float_format="{:.4g}".format))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["parity", "speed", "kernels"])
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--skip", nargs="+", default=[], choices=["cpu", "bonsai"])
    options = parser.parse_args()
    if options.command == "parity":
        check_parity(options.inputs)
    elif options.command == "speed":
        time_cases(options.inputs or CASES, options.skip)
    else:
        run_kernels()


if __name__ == "__main__":
    main()

"""Time losses, file operations and forests against their peers.

    python benchmarks/features.py [losses files forests] [--rows 2000 200000]

Each line shows boostwood's seconds on two threads, and each peer's time divided by them. Forests
also show each library's test accuracy or R², because YDF's parameters cannot match the others'.
"""

import argparse
import importlib
import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from libraries import create_estimator
from modelling import get_loss_configs
from sklearn.datasets import make_friedman1
from sklearn.metrics import accuracy_score, r2_score
from timing import measure_best_time

import boostwood as bw
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.training_file import read_training_file

N_COLUMNS, N_FOREST_TREES = 20, 30


def compare_times(label, boostwood, **peers):
    """Print the time of the function `boostwood`, and the relative time of each of `peers`."""
    boostwood()  # Excludes compilation from the timing.
    seconds = measure_best_time(boostwood, 1)
    ratios = (f"{name} {measure_best_time(peer, 1) / seconds:.2f}" for name, peer in peers.items())
    print(f"  {label:34}{seconds:9.4f} s  ", "  ".join(ratios), flush=True)


def compute_squared_error_gradients(y_true, raw_scores):
    return raw_scores - y_true, np.ones_like(y_true)


def compare_losses(X, y):
    configs = {
        loss: ({"loss": loss} | params, peer_params)
        for loss, (params, peer_params, _) in get_loss_configs(y).items()
    }
    custom_loss = compute_squared_error_gradients
    configs["custom loss"] = {"loss": custom_loss}, {"objective": custom_loss}
    for label, (params, peer_params) in configs.items():
        model = create_estimator("boostwood", "Regressor", "depth6", 100, 2).set_params(**params)
        peer = create_estimator("lightgbm", "Regressor", "depth6", 100, 2).set_params(**peer_params)
        compare_times(label, partial(model.fit, X, y), lightgbm=partial(peer.fit, X, y))


def compare_files(X, y):
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "boostwood"), Path(directory, "peer")
        compare_booster_files(X, y, *paths)
        compare_forest_files(X, y, *paths)
        compare_table_readers(X, y, directory)


def compare_booster_files(X, y, path, peer_path):
    import lightgbm
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    growth = "leaves31" if len(X) < 10_000 else "leaves255"
    model = create_estimator("boostwood", "Regressor", growth, 300, 2).fit(X, y)
    peer = create_estimator("lightgbm", "Regressor", growth, 300, 2).fit(X, y)
    save_peer = partial(peer.booster_.save_model, peer_path)
    load_peer = partial(lightgbm.Booster, model_file=peer_path)
    input_types = [("X", FloatTensorType([None, N_COLUMNS]))]
    export_peer = partial(onnxmltools.convert_lightgbm, peer, initial_types=input_types)
    compare_times("save", partial(model.save, path), lightgbm=save_peer)
    compare_times("load", partial(bw.load, path), lightgbm=load_peer)
    compare_times("to ONNX", model.to_onnx, onnxmltools=export_peer)
    compare_times("to a frame", model.to_frame, lightgbm=peer.booster_.trees_to_dataframe)


def compare_forest_files(X, y, path, peer_path):
    from sklearn.ensemble import RandomForestRegressor

    model = bw.RandomForestRegressor(10, n_jobs=2).fit(X, y)
    peer = RandomForestRegressor(10, n_jobs=2).fit(X, y)
    compare_times(
        "save a forest",
        lambda: model.save(path),
        pickle=lambda: peer_path.write_bytes(pickle.dumps(peer)),
    )
    compare_times(
        "load a forest", lambda: bw.load(path), pickle=lambda: pickle.loads(peer_path.read_bytes())
    )


def compare_table_readers(X, y, directory):
    categories = np.array(list("abc"))[np.arange(len(X)) % 3]
    table = pl.DataFrame(X).with_columns(kind=categories, target=y)
    for file_format in ("csv", "parquet"):
        path = Path(directory, f"table.{file_format}")
        getattr(table, f"write_{file_format}")(path)
        compare_times(
            f"read {file_format}",
            partial(read_training_file, path, "target", None, [], ReadOptions()),
            pandas=partial(getattr(pd, f"read_{file_format}"), path),
            polars=partial(getattr(pl, f"read_{file_format}"), path),
        )


class YdfForest:
    """YDF's random forest, with the parameters closest to scikit-learn's defaults."""

    def __init__(self, is_regression):
        import ydf

        ydf.verbose(0)
        self.is_regression = is_regression
        self.learner = ydf.RandomForestLearner(
            "target",
            ydf.Task.REGRESSION if is_regression else ydf.Task.CLASSIFICATION,
            num_trees=N_FOREST_TREES,
            max_depth=-1,
            min_examples=1,
            num_candidate_attributes=-1 if is_regression else 0,
            compute_oob_performances=False,
            num_threads=2,
        )

    def fit(self, X, y):
        self.model = self.learner.train({"x": X, "target": y})

    def predict(self, X):
        predictions = self.model.predict({"x": X}, num_threads=2)
        return predictions if self.is_regression else predictions > 0.5


def compare_forests(X, y):
    modules = {"boostwood": bw, "intelex": importlib.import_module("sklearnex.ensemble")}
    X_train, X_test = np.split(X, 2)
    labels = (y > np.median(np.split(y, 2)[0])).astype(int)
    for family in ("RandomForest", "ExtraTrees"):
        for task, target, metric in (
            ("Classifier", labels, accuracy_score),
            ("Regressor", y, r2_score),
        ):
            y_train, y_test = np.split(target, 2)
            models = {
                library: getattr(module, family + task)(N_FOREST_TREES, n_jobs=2)
                for library, module in modules.items()
            }
            if family == "RandomForest":
                models["ydf"] = YdfForest(task == "Regressor")
            for method, arguments in ("fit", (X_train, y_train)), ("predict", (X_test,)):
                calls = {
                    library: partial(getattr(model, method), *arguments)
                    for library, model in models.items()
                }
                compare_times(f"{family}{task} {method}", **calls)
            scores = {name: metric(y_test, model.predict(X_test)) for name, model in models.items()}
            print("   ", *(f"{library} {score:.4f}" for library, score in scores.items()))


def main():
    groups = {"losses": compare_losses, "files": compare_files, "forests": compare_forests}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", default=list(groups))
    parser.add_argument("--rows", nargs="+", type=int, default=[2000, 200_000])
    options = parser.parse_args()
    for n_rows in options.rows:
        X, y = make_friedman1(n_rows, N_COLUMNS, noise=1, random_state=0)
        print(f"{n_rows:,} rows")
        for group in options.groups:
            groups[group](X.astype(np.float32), y + 5)


if __name__ == "__main__":
    main()

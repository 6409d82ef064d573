"""Check that ONNX Runtime reproduces `predict` and `predict_proba` on real tables.

    python benchmarks/onnx_parity.py DATA_DIRECTORY [--rows 3000] [--tables NAME ...]

DATA_DIRECTORY is described in `accuracy.py`. Each model predicts its training rows, rows with
missing values, infinities, zeros and unknown categories, and rows whose value equals a threshold or
one of the two adjacent floats.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.base import is_classifier

import boostwood as bw
from boostwood.model.trees import LEAF, NO_BITSET

OTHER_FAMILIES = ["RandomForest", "AdaBoost", "GradientBoosting", "HistGradientBoosting"]
TABLES_FOR_ALL_FAMILIES = {"adult", "ames", "credit_scoring", "hotel_rates", "hpc_jobs", "soybean"}
N_SPLITS, TOLERANCE = 400, 1e-12
DTYPES = {"tensor(double)": np.float64, "tensor(float)": np.float32, "tensor(int64)": np.int64}


def create_onnx_inputs(session, model, frame):
    """Return the ONNX inputs as the manual describes them, without boostwood's encoder."""
    inputs = {}
    for spec, column in zip(session.get_inputs(), model.schema_.columns, strict=True):
        column_values = frame[spec.name]
        if spec.type == "tensor(string)":
            values = (
                column_values.astype(object).where(column_values.notna(), "<missing>").to_numpy()
            )
        elif column.kind == "datetime":
            elapsed_time = pd.to_datetime(column_values, utc=True) - pd.Timestamp(0, tz="UTC")
            values = (elapsed_time // pd.Timedelta(microseconds=1)).to_numpy(np.float64) / 1e6
        else:
            values = column_values.to_numpy(DTYPES[spec.type], na_value=np.nan)
        inputs[spec.name] = values.reshape(-1, 1)
    return inputs


def widen_dtypes(model, frame):
    """Return `frame` with dtypes that can hold any float, missing value or category."""
    types = {}
    for name, column in zip(frame, model.schema_.columns, strict=True):
        if column.is_passthrough:
            types[name] = np.float32 if column.float32 else np.float64
        elif column.kind == "category":
            types[name] = object
    return frame.astype(types).reset_index(drop=True)


def create_edge_case_rows(model, frame, rng):
    rows = frame.sample(300, replace=True, random_state=0).reset_index(drop=True)
    for name, column in zip(frame, model.schema_.columns, strict=True):
        if column.is_passthrough:
            edge_values = [np.nan, np.inf, -np.inf, 0.0, -0.0]
        elif column.levels:
            edge_values = [
                None,
                "unknown category" if isinstance(column.levels[0], str) else -12345,
            ]
        else:
            edge_values = [None]
        for value in edge_values:
            rows.loc[rng.random(len(rows)) < 0.03, name] = value
    return rows


def create_threshold_rows(model, frame, rng):
    """Return three rows for each sampled split: one value is set to the last float before the
    split's decision changes, or to an adjacent float. For a derived feature, a source is varied."""
    schema, transforms = model.schema_, model.to_model().transforms
    sources = [[index] for index in range(schema.n_columns)] + transforms.get_source_columns()
    nodes = model.trees_.nodes
    nodes = nodes[(nodes["feature_index"] != LEAF) & (nodes["bitset_index"] == NO_BITSET)]
    nodes = nodes[rng.permutation(len(nodes))[:N_SPLITS]]
    source_columns = np.array(
        [rng.choice(sources[index]) for index in nodes["feature_index"]], np.int64
    )
    is_numeric = np.array([column.is_passthrough for column in schema.columns])[source_columns]
    nodes, source_columns = nodes[is_numeric], source_columns[is_numeric]
    if not len(nodes):
        return frame[:0]
    rows = frame.sample(len(nodes), replace=True, random_state=1).reset_index(drop=True)
    encoded = schema.encode_table(rows)
    table = np.array(np.column_stack(encoded) if isinstance(encoded, list) else encoded, float)

    def evaluate_splits(values):
        table[np.arange(len(rows)), source_columns] = values
        columns = np.column_stack([table, *transforms.compute_features(table)])
        return columns[np.arange(len(rows)), nodes["feature_index"]] > nodes["threshold"]

    boundaries = bisect_boundary(evaluate_splits, table[np.arange(len(rows)), source_columns])
    boundaries = np.where(nodes["feature_index"] < schema.n_columns, nodes["threshold"], boundaries)
    return pd.concat(
        [
            replace_values(rows, source_columns, boundaries, direction)
            for direction in (-np.inf, None, np.inf)
        ]
    )


def bisect_boundary(predicate, start):
    """Return the last float before `predicate` changes, among those with the sign of `start`.

    The search bisects bit patterns, which are ordered like the magnitudes.
    """
    sign = np.where(start < 0, -1.0, 1.0)
    low, high = np.full(len(start), 1e-30).view(np.int64), np.full(len(start), 1e30).view(np.int64)
    initial_result = predicate(sign * low.view(np.float64))
    for _ in range(63):
        middle = low + (high - low) // 2
        is_unchanged = predicate(sign * middle.view(np.float64)) == initial_result
        low, high = np.where(is_unchanged, middle, low), np.where(is_unchanged, high, middle)
    return sign * low.view(np.float64)


def replace_values(rows, source_columns, values, direction):
    rows = rows.copy()
    for index in np.unique(source_columns):
        column_values = rows.iloc[:, index].to_numpy(copy=True)
        new_values = values[source_columns == index].astype(column_values.dtype)
        column_values[source_columns == index] = (
            new_values
            if direction is None
            else np.nextafter(new_values, column_values.dtype.type(direction))
        )
        rows[rows.columns[index]] = column_values
    return rows


def compare_predictions(model, frame):
    """Return the row count, the count of differing labels, and the maximum difference: absolute for
    probabilities, and relative to the largest prediction for regression."""
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    rng, frame = np.random.default_rng(0), widen_dtypes(model, frame)
    rows = pd.concat(
        [frame, create_edge_case_rows(model, frame, rng), create_threshold_rows(model, frame, rng)]
    )
    actual, expected = (
        session.run(None, create_onnx_inputs(session, model, rows)),
        model.predict(rows),
    )
    if not is_classifier(model):
        return len(rows), 0, np.abs(actual[0] - expected).max() / np.abs(expected).max()
    difference = np.abs(actual[1] - model.predict_proba(rows)).max()
    return len(rows), int((actual[0] != expected).sum()), difference


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--rows", type=int, default=3000, help="larger tables are sampled")
    parser.add_argument("--tables", nargs="+", help="the names of the tables to use")
    options, results = parser.parse_args(), []
    print(f"{'table':24}{'model':32}{'rows':>6}{'labels':>8}{'difference':>12}")
    for name, task in pd.read_csv(options.data_directory / "index.csv")[
        ["name", "task"]
    ].to_numpy():
        if options.tables and name not in options.tables:
            continue
        frame = pd.read_parquet(options.data_directory / f"{name}.parquet")
        frame = frame.sample(min(options.rows, len(frame)), random_state=0)
        target, suffix = frame.pop("target"), "Regressor" if task == "regression" else "Classifier"
        for family in ["Boost", *OTHER_FAMILIES * (name in TABLES_FOR_ALL_FAMILIES)]:
            model = getattr(bw, family + suffix)(random_state=0).fit(frame, target)
            n_rows, n_mismatches, difference = compare_predictions(model, frame)
            print(
                f"{name:24}{family + suffix:32}{n_rows:6}{n_mismatches:8}{difference:12.1e}",
                flush=True,
            )
            results.append((n_rows, n_mismatches, difference))
    n_rows, n_mismatches, differences = np.array(results).T
    print(
        f"{len(results)} models, {n_rows.sum():,.0f} rows: {n_mismatches.sum():.0f} labels differ, "
        f"and the largest difference is {differences.max():.1e}."
    )
    return int(n_mismatches.any() or not differences.max() <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())

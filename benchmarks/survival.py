"""Compare default `BoostSurvival` with scikit-survival's Cox model, boosting and forest.

Usage: python benchmarks/survival.py accuracy DIRECTORY [--models NAME ...] [--cache FILE]
       python benchmarks/survival.py speed DIRECTORY [--cache FILE]
       python benchmarks/survival.py scaling

DIRECTORY holds Parquet files with the columns `event` and `time`, and an index.csv with the columns
`name` and `rows`. The test set is a random quarter of the rows; the results on a table of under
2,000 rows are the means of five splits. The metrics are Harrell's concordance, and the Brier score
with inverse probability of censoring weights, integrated from the 10th to the 90th percentile of
the event times. Both are computed here, independently of the libraries. Unlike in scikit-survival's
Brier score, an event precedes the censoring at the same time. Every fit uses one thread.

scikit-survival pins another scikit-learn. Run `accuracy --models cox boosting forest --cache FILE`
in an environment of its own first; later runs read its results from FILE.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

PEERS = ["cox", "boosting", "forest"]
# A forest stores a curve in every node, over 10 GB in all on the largest table. Its prediction is
# the mean of its trees, so the default 100 trees are fitted and evaluated in batches.
N_FOREST_BATCHES = 10


def load_splits(path):
    """Yield the training features and target, and the test features and target."""
    X = pd.read_parquet(path)
    y = np.rec.fromarrays([X.pop("event"), X.pop("time").astype(float)], names="event,time")
    for seed in range(5 if len(X) < 2000 else 1):
        train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [len(X) * 3 // 4])
        yield X.iloc[train], np.asarray(y[train]), X.iloc[test], np.asarray(y[test])


def compute_concordance(y, risk):
    n_concordant = n_pairs = 0
    for event_time, event_risk in zip(y["time"][y["event"]], risk[y["event"]], strict=True):
        later = risk[(y["time"] > event_time) | ((y["time"] == event_time) & ~y["event"])]
        n_concordant += (later < event_risk).sum() + (later == event_risk).sum() / 2
        n_pairs += len(later)
    return n_concordant / n_pairs


def compute_brier_score(y_train, y, survival, times):
    """Return the mean over `times`, which are equally spaced."""
    distinct, indices = np.unique(y_train["time"], return_inverse=True)
    n_censored = np.bincount(indices, ~y_train["event"])
    n_at_risk = len(y_train) - np.cumsum(np.bincount(indices)) + n_censored
    uncensored = np.append(1.0, np.cumprod(1 - n_censored / np.maximum(n_at_risk, 1)))
    is_alive = y["time"][:, None] > times
    before_event = uncensored[np.searchsorted(distinct, y["time"])]
    event_weights = y["event"] / np.maximum(before_event, 1e-9)
    alive_weights = 1 / uncensored[np.searchsorted(distinct, times, "right")]
    weights = np.where(is_alive, alive_weights, event_weights[:, None])
    return np.mean(weights * (is_alive - survival) ** 2)


def encode_features(X, X_test):
    """Return standardized matrices, with one-hot categories and imputed, flagged missing values."""
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numeric = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (numeric, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False),
    )
    return encoder.fit_transform(X), encoder.transform(X_test)


def create_peers(name):
    """Yield the estimators whose mean prediction is that of the peer."""
    from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis

    if name == "cox":  # Without a penalty, it fails on collinear columns.
        yield CoxPHSurvivalAnalysis(alpha=1.0)
    elif name == "boosting":
        yield GradientBoostingSurvivalAnalysis(random_state=0)
    else:
        for seed in range(N_FOREST_BATCHES):
            yield RandomSurvivalForest(100 // N_FOREST_BATCHES, random_state=seed)


def time_fit(model, X, y):
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def predict_with_peer(name, X, y, X_test, times):
    """Return the risk scores, the survival probabilities, and the CPU seconds of the fit."""
    (X, X_test), risks, curves, seconds = encode_features(X, X_test), [], [], 0.0
    for model in create_peers(name):
        seconds += time_fit(model, X, y)
        columns = np.searchsorted(model.unique_times_, times, "right") - 1
        curves.append(model.predict_survival_function(X_test, return_array=True)[:, columns])
        risks.append(model.predict(X_test))
    return np.mean(risks, axis=0), np.mean(curves, axis=0), seconds


def create_model(name="boostwood", **params):
    import boostwood as bw

    return bw.BoostSurvival(*name.split("-")[1:], n_jobs=1, **params)


def measure_model(name, X, y, X_test, y_test):
    """Return the concordance, the integrated Brier score, and the CPU seconds of the fit."""
    times = np.linspace(*np.quantile(y["time"][y["event"]], [0.1, 0.9]), 50)
    if name in PEERS:
        risk, survival, seconds = predict_with_peer(name, X, y, X_test, times)
    else:
        seconds = time_fit(model := create_model(name), X, y)
        risk, survival = model.predict(X_test), model.predict_survival(X_test, times)
    brier_score = compute_brier_score(y, y_test, survival, times)
    return compute_concordance(y_test, risk), brier_score, seconds


def get_result(name, path, cache_path):
    """Return the mean of `measure_model` over the splits of a table. Peers are cached."""
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    if (key := f"{path.stem} {name}") not in cache:
        cache[key] = np.mean([measure_model(name, *x) for x in load_splits(path)], axis=0).tolist()
        if cache_path and name in PEERS:
            cache_path.write_text(json.dumps(cache))
    return dict(zip(["concordance", "Brier score", "seconds"], cache[key], strict=True))


def compare_accuracy(paths, names, cache_path):
    results = {(x.stem, name): get_result(name, x, cache_path) for x in paths for name in names}
    for metric, values in pd.DataFrame(results).iterrows():
        table = values.unstack()[names]
        summary = table.agg(["mean", "median"])
        print(metric, pd.concat([table, summary]).to_string(float_format="{:.4f}".format), sep="\n")


def compare_speed(path, cache_path):
    """Time the fit at the defaults, and at those of scikit-survival: 100 trees of depth 3."""
    peer_seconds = get_result("boosting", path, cache_path)["seconds"]
    X, y, _, _ = next(load_splits(path))
    print(f"{path.stem}, {len(X):,} rows: scikit-survival's boosting takes {peer_seconds:.1f} s")
    for params in ({"n_estimators": 100, "max_depth": 3}, {}):
        seconds = min(time_fit(create_model(**params), X, y) for _ in range(3))
        print(f"{params or 'defaults'}: {seconds:.3f} s, {peer_seconds / seconds:.0f}x")


def measure_scaling():
    """Time 100 trees of depth 6 on 20 columns, and `score`. Nearly all times are distinct."""
    rng = np.random.default_rng(0)
    create_model(n_estimators=1).fit([[0], [1]], ([1, 1], [1, 2]))  # Loads the kernels.
    for n_rows in (10_000, 100_000, 1_000_000):
        X = rng.standard_normal((n_rows, 20), np.float32)
        event_times = rng.exponential(np.exp(-X[:, 0] - X[:, 1] * X[:, 2] / 2))
        censoring_times = rng.exponential(2, n_rows)
        y = event_times <= censoring_times, np.minimum(event_times, censoring_times)
        seconds = time_fit(model := create_model(n_estimators=100), X, y)
        unit_time = 1e9 * seconds / n_rows / np.log2(n_rows)
        start = time.process_time()
        model.score(X, y)
        print(
            f"{n_rows:>9,} rows: fit {seconds:.3f} s, or {unit_time:.0f}"
            f" ns per n log2 n; score {time.process_time() - start:.3f} s"
        )


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=["accuracy", "speed", "scaling"])
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--models", nargs="+", default=["boostwood", "boostwood-aft", *PEERS])
    parser.add_argument("--cache", type=Path, help="a JSON file for the results of the peers")
    arguments = parser.parse_args()
    if arguments.benchmark == "scaling":
        return measure_scaling()
    names = pd.read_csv(arguments.directory / "index.csv").sort_values("rows")["name"]
    paths = [arguments.directory / f"{name}.parquet" for name in names]
    if arguments.benchmark == "speed":
        return compare_speed(paths[-1], arguments.cache)
    return compare_accuracy(paths, arguments.models, arguments.cache)


if __name__ == "__main__":
    run_benchmark()

"""Compare speed with other libraries at equal trees, depth, bins and threads.

    python benchmarks/speed.py [WORKLOAD ...] [--growth depth6 leaves255] [--threads 1 2]

A workload is a shape such as 100000x100 or sparse:100000x50000, or a Parquet file with a column
`target`. Each library runs in a separate process, after a warm-up, and its best time is reported.
The time includes binning. boostwood receives text columns as text; for the other libraries they are
encoded beforehand, outside the timing. Memory is the increase of the peak resident size during a
fit, and requires Linux.

The summary compares boostwood with the fastest peer, and its test loss with LightGBM's.
The comparison of prediction times excludes CatBoost, whose trees are symmetric.
"""

import argparse
import importlib
import itertools
import json
import multiprocessing
import re
from pathlib import Path

import numpy as np
import pandas as pd
from libraries import MODULES, convert_tables, create_estimator
from sklearn.metrics import log_loss, root_mean_squared_error
from timing import measure_best_time
from workloads import load_workload

DEFAULT_WORKLOADS = ("2000x20", "30000x50", "100000x100", "1000000x28", "10000x1000")
CASE_FIELDS = ["workload", "growth", "threads", "trees"]


def read_memory_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_library(library, tables, case):
    X, y, X_test, y_test = tables
    X, X_test, fit_params = convert_tables(library, X, X_test)
    is_regression = y.dtype.kind == "f"
    task = "Regressor" if is_regression else "Classifier"
    warm_up_model = create_estimator(library, task, case["growth"], 2, case["threads"])
    warm_up_model.fit(X[:5000], y[:5000], **fit_params)
    model = create_estimator(library, task, case["growth"], case["trees"], case["threads"])
    predict = model.predict if is_regression else model.predict_proba
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident size.
    initial_memory = read_memory_megabytes("VmRSS")
    fit_time = measure_best_time(lambda: model.fit(X, y, **fit_params), 0)
    result = {"memory MB": read_memory_megabytes("VmHWM") - initial_memory}
    if fit_time < 2.5:
        fit_time = min(fit_time, measure_best_time(lambda: model.fit(X, y, **fit_params), 0.8))
    result["fit s"] = fit_time
    predictions, first_row = predict(X_test), X_test[:1]
    model.predict(first_row)
    result["predict ms"] = 1e3 * measure_best_time(lambda: predict(X_test), 0.2)
    result["one row us"] = 1e6 * measure_best_time(lambda: model.predict(first_row), 0.05)
    if is_regression:
        return result | {"loss": root_mean_squared_error(y_test, predictions)}
    probabilities = predictions / predictions.sum(axis=1, keepdims=True)
    return result | {"loss": log_loss(y_test, probabilities, labels=np.unique(y))}


def measure_in_subprocess(library, tables, case, timeout):
    """Return `measure_library(...)`, or None if it fails or exceeds `timeout` seconds.

    Forking is safe because no library has started threads in the parent process.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send_result():
        try:
            sender.send(measure_library(library, tables, case))
        except Exception as error:
            print(f"{library} failed: {error!r}"[:200])

    process = context.Process(target=send_result)
    process.start()
    process.join(timeout)
    if process.is_alive():
        print(f"{library} timed out after {timeout:.0f} s")
        process.kill()
    return receiver.recv() if receiver.poll() else None


def run_case(tables, case, libraries, cached_results):
    """Return a result for each library. The timeout depends on the fastest peer so far."""
    cache = {
        tuple(result[name] for name in [*CASE_FIELDS, "library"]): result
        for result in cached_results
    }
    results = []
    for library in libraries:
        result = cache.get((*case.values(), library))
        if result is None:
            peer_times = [other["fit s"] for other in results if other["library"] != "boostwood"]
            timeout = None if library == "lightgbm" or not peer_times else 6 + 2.5 * min(peer_times)
            result = measure_in_subprocess(library, tables, case, timeout)
        if result is not None:
            results.append(case | {"library": library} | result)
    return results


def summarize_results(results):
    """Return the peers' times divided by boostwood's, and its loss divided by LightGBM's."""
    table = pd.DataFrame(results).set_index("library")
    boostwood, peers = table.loc["boostwood"], table.drop("boostwood")
    reference_loss = table["loss"].get("lightgbm", boostwood["loss"])
    asymmetric_peers = peers.drop("catboost", errors="ignore")
    return {
        **{name: boostwood[name] for name in CASE_FIELDS},
        "fit s": boostwood["fit s"],
        "fastest": peers["fit s"].idxmin() if len(peers) else None,
        "fit": peers["fit s"].min() / boostwood["fit s"],
        "loss": boostwood["loss"] / reference_loss,
        "predict ms": boostwood["predict ms"],
        "predict": asymmetric_peers["predict ms"].min() / boostwood["predict ms"],
        "one row": peers["one row us"].min() / boostwood["one row us"],
        "MB": boostwood["memory MB"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=DEFAULT_WORKLOADS)
    parser.add_argument("--libraries", nargs="+", default=list(MODULES), choices=MODULES)
    parser.add_argument("--growth", nargs="+", default=["depth6"], help="depthN or leavesN")
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--cache", type=Path, help="a JSON file that caches the peers' results")
    parser.add_argument("--quiet", action="store_true", help="print only the summary")
    options = parser.parse_args()
    for library in options.libraries:
        importlib.import_module(MODULES[library])
    has_cache = options.cache and options.cache.exists()
    cached_results = json.loads(options.cache.read_text()) if has_cache else []
    summaries = []
    for workload in options.workloads:
        tables = load_workload(workload)
        for growth, n_threads in itertools.product(options.growth, options.threads):
            values = Path(workload).stem, growth, n_threads, options.trees
            case = dict(zip(CASE_FIELDS, values, strict=True))
            results = run_case(tables, case, options.libraries, cached_results)
            summaries.append(summarize_results(results))
            if not options.quiet:
                print(pd.DataFrame(results).to_string(index=False, float_format="{:.4g}".format))
            if options.cache:
                peer_results = [result for result in results if result["library"] != "boostwood"]
                cached_results += [new for new in peer_results if new not in cached_results]
                options.cache.write_text(json.dumps(cached_results))
    table = pd.DataFrame(summaries)
    print(table.to_string(index=False, float_format="{:.4g}".format))
    print(np.exp(np.log(table[["fit", "predict"]]).mean()).round(2).to_string())


if __name__ == "__main__":
    main()

"""Mutate saved models, write them with valid checksums, then load and use them.

    python benchmarks/fuzz_load.py --seconds 600

An ordinary exception is acceptable. The faults are a crash, a hang, memory exhaustion, an exception
other than ValueError from `load` and, with NUMBA_BOUNDSCHECK=1, an out-of-bounds read in a kernel.
A fault exits with a non-zero status. `--log` then has the case number; `--first N` starts at N.
"""

import argparse
import collections
import copy
import faulthandler
import itertools
import json
import resource
import tempfile
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
from numba.core.errors import NumbaError

import boostwood
from boostwood.io import archive

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
MEMORY_LIMIT, CASE_TIMEOUT = 8 << 30, 60  # The timeout allows for compilation.
INTEGERS = [0, 1, 2, 3, -1, -2, 255, 256, 65535, 2**22, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e308, 5e-324, np.nan, np.inf, -np.inf]
DTYPES = ["?", "u1", "i4", "i8", "u8", "f4", "f8", "U2", "O"]
METHODS = [
    *("predict", "predict_proba", "decision_function", "predict_interval", "transform"),
    *("staged_predict", "staged_predict_proba", "apply", "decision_path", "explain"),
]


def iterate_entries(item):
    """Yield (container, key) for every entry of a document, recursively."""
    for key in item if isinstance(item, dict) else range(len(item)):
        yield item, key
        if isinstance(item[key], dict | list):
            yield from iterate_entries(item[key])


def draw_item(rng, choices):
    return choices[rng.integers(len(choices))]


def mutate_elements(rng, array):
    values = array.copy().reshape(-1)
    indices = rng.integers(len(values), size=draw_item(rng, [1, 1, 2, len(values)]))
    if rng.random() < 0.4 or values.dtype.kind not in "biuf":
        values[indices] = values[rng.permutation(len(values))[: len(indices)]]
        other = rng.integers(len(values))
        values[[indices[0], other]] = values[[other, indices[0]]]
    elif values.dtype.kind == "b":
        values[indices] = ~values[indices]
    else:
        values[indices] = np.array(
            draw_item(rng, FLOATS if values.dtype.kind == "f" else INTEGERS)
        ).astype(values.dtype)
    return values.reshape(array.shape)


def mutate_array(rng, array):
    if not array.size:  # An empty array can have a huge dimension.
        array = np.empty(np.minimum(array.shape, 9), array.dtype)
    elif rng.random() < 0.7:
        return mutate_elements(rng, array)
    axis = rng.integers(array.ndim)
    return draw_item(
        rng,
        [
            lambda: array.take(range(rng.integers(array.shape[axis] + 1)), axis),
            lambda: array.repeat(2, axis),
            lambda: array.astype(draw_item(rng, DTYPES)),
            lambda: array.T,
            lambda: array[None],
            lambda: np.empty((draw_item(rng, [2**22, 2**39]), 0), array.dtype),
        ],
    )()


def mutate_document(rng, document, donor):
    """Change one entry, usually to a value of the same type, which passes more validation."""
    entries = list(iterate_entries(document))
    arrays = [(parent, key) for parent, key in entries if isinstance(parent[key], np.ndarray)]
    container, key = draw_item(rng, arrays if arrays and rng.random() < 0.5 else entries)
    old_value, uniform_draw = container[key], rng.random()
    if uniform_draw < 0.05:
        del container[key]
    elif uniform_draw < 0.25:
        donor_entries = list(iterate_entries(donor))
        source, name = draw_item(
            rng, [entry for entry in donor_entries if entry[1] == key] or donor_entries
        )
        container[key] = copy.deepcopy(source[name])
    elif isinstance(old_value, np.ndarray) and old_value.ndim:
        container[key] = mutate_array(rng, old_value)
    elif isinstance(old_value, list | tuple):
        container[key] = draw_item(
            rng, [old_value[:0], old_value[1:], old_value[::-1], old_value * 2]
        )
    else:
        container[key] = draw_item(rng, [*INTEGERS, *FLOATS, None, True, "", "exp", "auto", [], {}])


def iterate_calls(model, rows):
    """Yield calls that reach every kernel. One, a few and many rows take different code paths."""
    tables = [rows, {name: values[1] for name, values in rows.items()}]
    tables.append({name: values * 6 for name, values in rows.items()})
    for name, table in itertools.product(METHODS, tables):
        yield lambda name=name, table=table: collections.deque(getattr(model, name)(table), 0)
    yield lambda: model.explain(rows, interactions=True)
    yield lambda: model.feature_importances_
    yield lambda: model.to_text()
    yield lambda: model.tree_
    yield lambda: np.ravel(model.estimators_)[0].predict(rows)


def is_fault(error):
    is_bounds_error = isinstance(error, IndexError) and str(error) == "index is out of bounds"
    return is_bounds_error or isinstance(error, MemoryError | SystemError | NumbaError)


def check_file(path, rows):
    try:
        model = boostwood.load(path)
    except ValueError:
        return "rejected"
    outcome = "loaded and failed"
    for call in iterate_calls(model, rows):
        try:
            call()
            outcome = "loaded and predicted"
        except Exception as error:
            if is_fault(error):
                raise
    return outcome


def run_case(case, documents, rows, path):
    rng = np.random.default_rng(case)
    document = copy.deepcopy(documents[case % len(documents)])
    try:
        for _ in range(draw_item(rng, [1, 1, 1, 2, 3])):
            mutate_document(rng, document, draw_item(rng, documents))
        archive.write_archive(path, document)
    except (TypeError, ValueError, OverflowError):
        return "not writable"
    return check_file(path, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=np.inf)
    parser.add_argument("--cases", type=int, help="the maximum number of cases")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--log", type=Path, help="a file that receives the current case number")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    documents = [archive.read_archive(path) for path in sorted(FIXTURES.glob("*/*.bw"))]
    rows = json.loads((FIXTURES / "format-1" / "input.json").read_text())
    outcome_counts = collections.Counter()
    deadline = time.monotonic() + options.seconds
    # A mutated n_jobs must not start processes.
    with tempfile.TemporaryDirectory() as directory, joblib.parallel_config("sequential"):
        for case in itertools.islice(itertools.count(options.first), options.cases):
            if time.monotonic() > deadline:
                break
            if options.log:
                options.log.write_text(f"{case}\n")
            faulthandler.dump_traceback_later(CASE_TIMEOUT, exit=True)
            outcome_counts[run_case(case, documents, rows, Path(directory, "model.bw"))] += 1
    faulthandler.cancel_dump_traceback_later()
    print(json.dumps(outcome_counts))


if __name__ == "__main__":
    main()

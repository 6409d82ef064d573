"""Measure the speedup from a second thread, and the histogram kernel's cycles per addition.

    python benchmarks/scaling.py [WORKLOAD ...] [--growth depth6 leaves255]

Workloads are described in `speed.py`. The serial fraction is the Karp-Flatt metric, which Amdahl's
law derives from the speedup, so it includes synchronization and communication between cores.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path

import numba
import numpy as np
from libraries import create_estimator
from timing import measure_best_time
from workloads import create_dense_table, load_workload

from boostwood.boosting.backend import Backend
from boostwood.parallel.thread_pool import create_thread_pool
from boostwood.tree.cpu.gradients import create_quantized_gradients
from boostwood.tree.cpu.histogram_search import build_partial_histograms
from boostwood.tree.cpu.state import NONE
from boostwood.tree.cpu.tree_builder import TreeBuilder
from boostwood.tree.params import TreeParams

CHAIN_LENGTH = 10**8


def measure_speedup(workload, growth, n_trees):
    """Alternate between one and two threads, because the speed of a shared machine drifts."""
    X, y, _, _ = load_workload(workload)
    task = "Regressor" if y.dtype.kind == "f" else "Classifier"
    models = [
        create_estimator("boostwood", task, growth, n_trees, n_threads) for n_threads in (1, 2)
    ]
    times = [
        [measure_best_time(partial(model.fit, X, y), 0.1) for model in models] for _ in range(3)
    ]
    speedup = np.divide(*np.min(times, axis=0))
    serial_fraction = 2 / speedup - 1
    print(f"{Path(workload).stem:14}{growth:10}{speedup:6.2f} times, {serial_fraction:4.0%} serial")


@numba.njit
def run_dependency_chain(n_steps):
    """Run `n_steps` dependent steps of two cycles each, to measure the cycle time."""
    value = 1
    for step in range(n_steps):
        value = (value ^ step) + 12345
    return value


def measure_cycles_per_addition(n_rows, n_columns):
    """Time the histograms of all leaves of trees of several depths, including the row gather."""
    X, y = create_dense_table(n_rows, n_columns, seed=0)
    bins = Backend().bin_features([X], np.zeros(n_columns, int), 255)
    cycle_time = measure_best_time(lambda: run_dependency_chain(CHAIN_LENGTH), 1) / (
        2 * CHAIN_LENGTH
    )
    results = []
    for depth in (0, 2, 5):
        with create_thread_pool(2) as thread_pool:
            tree_builder = TreeBuilder(
                bins, create_quantized_gradients(n_rows), TreeParams(max_depth=depth), thread_pool
            )
            tree_builder.grow_tree(y[None].astype(float), np.ones(n_rows), 0)

        def build_leaf_histograms(grower=tree_builder.grower):
            grower.n_jobs = 1
            for leaf in np.flatnonzero(grower.nodes["left"][: grower.n_nodes] == 0):
                grower.jobs[0] = leaf, NONE, 0, 1, 0
                grower.n_divided_rows, grower.n_dividing_threads = grower.nodes["count"][leaf], 1
                build_partial_histograms(grower, 0)

        n_cycles = measure_best_time(build_leaf_histograms, 0.5) / X.size / cycle_time
        results.append(f"depth {depth}: {n_cycles:.2f}")
    print(f"{n_rows}x{n_columns}, cycles of {cycle_time * 1e9:.2f} ns per addition:")
    print(" ", ", ".join(results))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["100000x100", "1000000x28"])
    parser.add_argument("--growth", nargs="+", default=["depth6", "depth10", "leaves255"])
    parser.add_argument("--trees", type=int, default=30)
    options = parser.parse_args()
    for workload, growth in itertools.product(options.workloads, options.growth):
        measure_speedup(workload, growth, options.trees)
    for shape in ((100_000, 100), (1_000_000, 28)):
        measure_cycles_per_addition(*shape)


if __name__ == "__main__":
    main()

"""Wall-clock timing for the benchmarks."""

import time

MAX_REPEATS = 1000


def measure_best_time(function, total_seconds):
    """Return the shortest duration of `function()`, repeated for at least `total_seconds`."""
    durations = []
    while not durations or (sum(durations) < total_seconds and len(durations) < MAX_REPEATS):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)

"""Time the command line's reading of clean CSV files against `polars.read_csv`.

python benchmarks/reading.py
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.training_file import read_training_file

N_REPEATS = 3


def generate_tables(n_rows: int = 1_000_000) -> Iterator[tuple[str, pl.DataFrame]]:
    rng = np.random.default_rng(0)

    def create_floats(height: int, width: int) -> pl.DataFrame:
        values = rng.normal(size=(height, width)).round(4)
        return pl.DataFrame(values, schema=["y", *(f"x{j}" for j in range(1, width))])

    yield "numbers", create_floats(n_rows, 20)
    words = pl.Series(["red", "green", "blue", "dark grey", None])
    yield (
        "numbers, categories, dates",
        create_floats(n_rows, 10).with_columns(
            **{f"count{j}": rng.integers(0, 1000, n_rows) for j in range(5)},
            day=pl.Series(rng.integers(15_000, 20_000, n_rows)).cast(pl.Date),
            **{f"color{j}": words.gather(rng.integers(0, 5, n_rows)) for j in range(4)},
        ),
    )
    for width in (5000, 20_000):
        yield "numbers", create_floats(200, width)


def measure_call(function: Callable[[], object]) -> np.ndarray:
    """Return the elapsed time and the CPU time of one call, in seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    function()
    return np.array([time.perf_counter(), time.process_time()]) - start


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, table in generate_tables():
            table.write_csv(path)
            readers = (
                partial(read_training_file, path, "y", None, [], ReadOptions()),
                partial(pl.read_csv, path, try_parse_dates="day" in table.columns),
            )
            ours, polars = np.min([[*map(measure_call, readers)] for _ in range(N_REPEATS)], axis=0)
            print(
                f"{table.height:,} x {table.width:,} {name}: {ours[0]:.2f} s, Polars "
                f"{polars[0]:.2f} s; ratio {ours[0] / polars[0]:.2f}, "
                f"of CPU time {ours[1] / polars[1]:.2f}"
            )


if __name__ == "__main__":
    main()

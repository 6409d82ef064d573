"""Record digests of training results, or compare them with a recording.

    python benchmarks/digests.py record before.json     # before a refactoring
    python benchmarks/digests.py compare before.json    # after it, on the same machine

Only the public API is used, so one copy of this script and of digest_*.py runs on any revision.
The digests are bit-exact. They depend on the BLAS library and the processor, so recordings are not
portable.
"""

import argparse
import contextlib
import json
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

from digest_cases import FAMILIES
from digest_results import compute_case_digests


@contextlib.contextmanager
def start_cluster() -> Iterator[None]:
    """Run two workers in this process, so that they share its compiled kernels."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    scheduler_options = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            scheduler_kwargs=scheduler_options,
            **options,
        ) as cluster,
        Client(cluster),
    ):
        yield


def run_cases(patterns: list[str] | None, verbose: bool) -> dict[str, dict[str, str]]:
    """Return the digests of each selected case. A case that raises gets the key "error"."""
    digests = {}
    for family, generate_cases in FAMILIES.items():
        cases = {f"{family}.{name}": case for name, case in generate_cases()}
        names = [name for name in cases if any(pattern in name for pattern in patterns or [""])]
        with start_cluster() if family == "dask" and names else contextlib.nullcontext():
            for name in names:
                start_time = time.perf_counter()
                try:
                    digests[name] = compute_case_digests(cases[name], family == "dask")
                except Exception as error:
                    traceback.print_exc(limit=-4)
                    digests[name] = {"error": repr(error)}
                if verbose:
                    print(f"{name} {time.perf_counter() - start_time:.2f} s", flush=True)
    return digests


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "-k", action="extend", nargs="+", metavar="SUBSTRING", help="select cases by name"
    )
    parser.add_argument("--verbose", action="store_true", help="print the duration of each case")
    arguments = parser.parse_args()
    updates_file = arguments.command == "record"
    is_new = updates_file and not (arguments.k and arguments.file.exists())
    recorded = {} if is_new else json.loads(arguments.file.read_text())
    warnings.simplefilter("ignore")
    digests = run_cases(arguments.k, arguments.verbose)
    if not digests:
        parser.error(f"-k {arguments.k} matches no case.")
    if updates_file:
        recorded |= {name: actual for name, actual in digests.items() if "error" not in actual}
        arguments.file.write_text(json.dumps(recorded, indent=1) + "\n")
    n_failures = 0
    for name, actual in digests.items():
        expected = recorded.get(name, {})
        if actual != expected:
            n_failures += 1
            changed = [part for part in expected | actual if expected.get(part) != actual.get(part)]
            print(f"{name}: {actual.get('error') or 'differs in ' + ', '.join(changed)}")
    print(f"{len(digests) - n_failures} of {len(digests)} cases match {arguments.file}.")
    return int(n_failures > 0)


if __name__ == "__main__":
    sys.exit(main())

"""Time DART, several metrics on several sets, L1 and checkpoints, against LightGBM.

    python benchmarks/training_options.py [--rows 100000] [--cases dart metrics]

Each case boosts 100 trees of 31 leaves on a synthetic binary table of 28 columns, on one thread.
Two further sets have a fifth as many rows each. Times are CPU seconds.
"""

import argparse
import tempfile
import time

import lightgbm
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import boostwood as bw

CASES = ("plain", "l1", "dart", "metrics", "checkpoint")


def create_models(case, sets, directory):
    """Return each library's estimator and arguments of `fit`."""
    model = bw.BoostClassifier(n_estimators=100, max_leaf_nodes=31, l2_regularization=0, n_jobs=1)
    peer = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1)
    if case == "l1":
        model.set_params(l1_regularization=1.0)
        peer.set_params(reg_alpha=1.0)
    elif case == "dart":
        model.set_params(dropout_rate=0.1)
        peer.set_params(boosting_type="dart")
    elif case == "metrics":
        model.set_params(scoring=["loss", "roc_auc"])
        arguments = {"X_val": sets[0][0], "y_val": sets[0][1], "validation_sets": {"test": sets[1]}}
        peer_arguments = dict(zip(("eval_X", "eval_y"), zip(*sets, strict=True), strict=True))
        return {
            "boostwood": (model, arguments),
            "LightGBM": (peer, peer_arguments | {"eval_metric": "auc"}),
        }
    elif case == "checkpoint":
        model.set_params(checkpoint_directory=directory)
        return {"first fit": (model, {}), "replay": (model, {})}
    return {"boostwood": (model, {}), "LightGBM": (peer, {})}


def run_case(case, n_rows):
    n_set_rows = n_rows // 5
    X, y = make_classification(n_rows + 2 * n_set_rows, 28, n_informative=14, random_state=0)
    sets = [(X[i : i + n_set_rows], y[i : i + n_set_rows]) for i in (n_rows, n_rows + n_set_rows)]
    results = []
    with tempfile.TemporaryDirectory() as directory:
        for name, (model, arguments) in create_models(case, sets, directory).items():
            start = time.process_time()
            model.fit(X[:n_rows], y[:n_rows], **arguments)
            seconds = time.process_time() - start
            loss = log_loss(sets[1][1], model.predict_proba(sets[1][0]))
            results.append(f"{name} {seconds:.3f} s, test loss {loss:.4f}")
    return "; ".join(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for case in arguments.cases:
            run_case(case, 500)  # Loads the kernels.
            print(f"{case:<11}{run_case(case, arguments.rows)}", flush=True)


if __name__ == "__main__":
    main()

"""Cross-validate every classifier on the same folds of one table."""

import time
from pathlib import Path

import polars as pl
from sklearn.model_selection import StratifiedKFold, cross_val_score

import boostwood as bw

penguins = pl.read_csv(Path(__file__).with_name("penguins.csv"))
X, y = penguins.drop("sex"), penguins["sex"]
folds = StratifiedKFold(3, shuffle=True, random_state=0)

print(f"{'method':32} accuracy     std  seconds")
for name in dir(bw):
    if name.endswith("Classifier"):
        model, start_time = getattr(bw, name)(), time.perf_counter()
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
        if "max_time" in model.get_params():
            model.set_params(candidates=["boost_shallow", "linear"], verbose=0)
        scores = cross_val_score(model, X, y, cv=folds, error_score="raise")
        seconds = time.perf_counter() - start_time
        print(f"{name:32} {scores.mean():8.3f} {scores.std():7.3f} {seconds:8.1f}")

"""The table of digests.py, its variants, and `Case`, which selects columns for one fit."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

NUMERIC_COLUMNS = ["x0", "x1", "x2", "x3", "small_integer"]
COMPLETE_COLUMNS = ["x0", "x1", "x3", "small_integer"]
MIXED_COLUMNS = [*NUMERIC_COLUMNS, "colour", "shop", "date"]
LOW_CARDINALITY_COLUMNS = [*NUMERIC_COLUMNS, "colour"]


@dataclass
class Case:
    """One fit. `target` and the values of `fit_columns` name columns of `create_table`."""

    estimator: object
    target: str | list[str] = "continuous"
    columns: list[str] = field(default_factory=lambda: MIXED_COLUMNS)
    n_rows: int = 900
    fit_columns: dict[str, str] = field(default_factory=dict)  # By the parameter name of `fit`.
    has_validation_set: bool = False
    callback_parameter: str | None = None  # "callback" or "monitor"
    warm_start_params: dict[str, object] | None = None  # Set before a second call of `fit`.
    preprocess: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    is_sparse: bool = False
    has_shap: bool = False


@functools.cache
def create_table(n_rows: int, seed: int) -> pd.DataFrame:
    """Return features of every kind, a target for every loss, weights, offsets and groups."""
    rng = np.random.default_rng(seed)
    x0, x1, x2, x3 = rng.normal(size=(4, n_rows))
    shop = rng.integers(280, size=n_rows)
    colour = rng.choice(["red", "green", "blue", "grey", "pink", None], n_rows)
    signal = x0 * x1 + x2 - x3 + np.sin(shop) + (colour == "red") + rng.normal(size=n_rows) / 2
    return pd.DataFrame(
        {
            "x0": x0,
            "x1": x1.astype(np.float32),
            "x2": np.where(rng.random(n_rows) < 0.15, np.nan, x2),
            "x3": x3,
            "small_integer": rng.integers(4, size=n_rows),
            "colour": pd.Categorical(colour),
            "shop": [f"shop {index}" for index in shop],
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(shop % 40, "D"),
            "noise_category": [f"code {index}" for index in rng.integers(60, size=n_rows)],
            "continuous": signal,
            "continuous_2": x0 - x1 + rng.normal(size=n_rows),
            "count": rng.poisson(np.exp(np.tanh(signal))),
            "positive": rng.gamma(2, np.exp(np.tanh(signal))),
            "binary": np.where(signal > 0.5, "yes", "no"),
            "multiclass": np.digitize(signal, [-1, 0.3, 1.5]),
            "many_classes": np.digitize(signal, np.linspace(-2.5, 2.5, 11)),
            "label_0": (signal > 0).astype(int),
            "label_1": (x0 + x3 > 0.5).astype(int),
            "weight": rng.exponential(size=n_rows) * (rng.random(n_rows) > 0.1),
            "frequency": rng.integers(1, 40, size=n_rows),
            "offset": rng.normal(size=n_rows) / 4,
            "group": rng.integers(n_rows // 6, size=n_rows),
        }
    )


def duplicate_rows(table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([table.iloc[: len(table) // 3]] * 3, ignore_index=True)


def add_identifier(table: pd.DataFrame) -> pd.DataFrame:
    """Give each customer six rows that share the target and all features but `x3`."""
    customer_indices = np.arange(len(table)) // 6
    repeated = table.iloc[customer_indices].reset_index(drop=True)
    return repeated.assign(x3=table["x3"], shop=[f"id {index}" for index in customer_indices])


def aggregate_frequencies(table: pd.DataFrame) -> pd.DataFrame:
    keys = ["small_integer", "colour", "date", "binary"]
    return table.groupby(keys, observed=True, as_index=False)["frequency"].sum()

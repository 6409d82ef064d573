"""Tables with censored times whose true hazards are known."""

import numpy as np
import pandas as pd


def create_survival_target(event_times, censoring_times):
    """Return scikit-survival's structured array."""
    columns = event_times <= censoring_times, np.minimum(event_times, censoring_times)
    return np.asarray(np.rec.fromarrays(columns, names="event,time"))


def create_patients(n_rows=1000, seed=0):
    """Return a frame, its target, and the logarithm of each row's constant hazard.

    The study ends on one day, so the date of enrollment limits the follow-up.
    """
    rng = np.random.default_rng(seed)
    age, stage = rng.normal(60, 10, n_rows).round(1), rng.choice(["I", "II", "III"], n_rows)
    follow_up = rng.integers(100, 2000, n_rows)
    X = pd.DataFrame(
        {
            "age": age,
            "stage": stage,
            "marker": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "enrolled": pd.Timestamp("2025-01-01") - pd.to_timedelta(follow_up, "D"),
        }
    )
    log_hazards = (age - 60) / 15 + 1.2 * (stage == "III") - 7.2
    return X, create_survival_target(rng.exponential(np.exp(-log_hazards)), follow_up), log_hazards


def create_signed_times(n_rows, n_distinct, rng):
    """Return an encoded target with ties, and with censored and observed times of 0."""
    times = rng.integers(n_distinct, size=n_rows).astype(float)
    return np.where(rng.random(n_rows) < 0.6, times, -times)

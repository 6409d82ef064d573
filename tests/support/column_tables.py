"""A table with each kind of column whose encoding differs from its values."""

import numpy as np
import pandas as pd

GRADES = ["poor", "fair", "unused", "good"]
MONOTONIC = {"monotonic_cst": {"grade": 1}}


def create_mixed_table(row_count=6000, seed=0):
    """Return a frame with high-cardinality, ordered and numeric-text columns, and a target."""
    generator = np.random.default_rng(seed)
    products, ranks = (
        generator.integers(300, size=row_count),
        generator.choice([0, 1, 3], row_count),
    )
    amounts, noise = generator.normal(size=(2, row_count)).round(2)
    frame = pd.DataFrame(
        {
            "product": [f"Item {number}" for number in products],
            "grade": pd.Categorical.from_codes(ranks, GRADES, ordered=True),
            "amount": np.where(np.arange(row_count) % 11 == 0, "NA", amounts.astype(str)),
        }
    )
    return frame, 2 * np.sin(products) + ranks + amounts + noise / 2

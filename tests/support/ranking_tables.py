"""Synthetic ranking tables, and a direct implementation of NDCG."""

import numpy as np
import pandas as pd
from sklearn.metrics import ndcg_score


def create_ranking_table(n_queries=60, query_size=10, seed=0):
    """Return a data frame, grades from 0 to 3 and query labels, with the rows in random order.

    `match` and `source` order the rows of a query. `difficulty` shifts all of its grades.
    """
    rng, n_rows = np.random.default_rng(seed), n_queries * query_size
    queries = rng.permutation(n_rows) // query_size
    frame = pd.DataFrame(
        {
            "match": rng.normal(size=n_rows).round(3),
            "source": rng.choice(["manual", "forum", "blog"], n_rows),
            "difficulty": rng.normal(size=n_queries).round(3)[queries],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(queries, "D"),
        }
    )
    signal = frame["match"] + (frame["source"] == "manual") - frame["difficulty"]
    grades = np.digitize(signal + 0.3 * rng.normal(size=n_rows), [0, 1, 2])
    return frame, grades, np.char.add("q", queries.astype(str))


def compute_reference_ndcg(gains, scores, queries, top_k=10, weights=None):
    """Return scikit-learn's NDCG, averaged over the queries that have different gains."""
    gains, scores, queries = map(np.asarray, (gains, scores, queries))
    masks = [queries == query for query in np.unique(queries)]
    masks = [mask for mask in masks if np.ptp(gains[mask])]
    values = [ndcg_score([gains[mask]], [scores[mask]], k=top_k) for mask in masks]
    return np.average(values, weights=None if weights is None else [weights[x][0] for x in masks])

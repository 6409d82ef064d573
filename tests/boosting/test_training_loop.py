"""`train_boosters` and its callbacks, on boosters with prescribed losses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boostwood.boosting.callbacks import ProgressBar, UserCallback
from boostwood.boosting.early_stopping import (
    BestIterationStopping,
    ReferenceScoreStopping,
    WorstLossStopping,
)
from boostwood.boosting.loop import train_boosters

LOSS_CURVES = st.lists(st.integers(0, 6).map(float), min_size=2, max_size=30)


class FakeBooster:
    """Has the given mean validation losses, and training losses that are half as large."""

    def __init__(self, losses, weight_sum=1.0):
        self.loss_sums = np.outer(losses, [0.5, 1.0]) * weight_sum
        self.weight_sums = np.full(2, weight_sum)
        self.batch_sizes = []

    def run_iterations(self, n_iterations):
        start = sum(self.batch_sizes)
        self.batch_sizes.append(n_iterations)
        return self.loss_sums[start : start + n_iterations + 1]


def test_loop_without_callbacks_runs_one_batch_and_pools_losses():
    boosters = [FakeBooster([8, 4, 0]), FakeBooster([4, 4, 4], weight_sum=3.0)]
    n_iterations, history = train_boosters(boosters, 2)
    assert n_iterations == 2 and boosters[0].batch_sizes == [2]
    assert [x[:4] for x in history] == [(0, 2.5, 5, -5), (1, 2, 4, -4), (2, 1.5, 3, -3)]


def test_loop_runs_smallest_requested_batch():
    booster, updates = FakeBooster(-np.arange(26)), []
    progress_bar = ProgressBar(lambda *update: updates.append(update), 25)
    train_boosters([booster], 25, [BestIterationStopping(100, 25), progress_bar])
    assert booster.batch_sizes == [0, 10, 10, 5] and updates[-1] == (25, 25, -25)


def test_metric_is_computed_after_every_iteration():
    booster = FakeBooster(np.zeros(4))
    _, history = train_boosters(
        [booster], 3, evaluate=lambda x: x._replace(score=sum(booster.batch_sizes))
    )
    assert [progress.score for progress in history] == [0, 1, 2, 3]


def test_user_callback_is_not_called_before_training():
    assert train_boosters([FakeBooster(np.zeros(4))], 3, [UserCallback(lambda _: True)])[0] == 1


@pytest.mark.parametrize(("factor", "n_retained", "n_run"), [(1.0, 20, 23), (1.2, 24, 24)])
def test_best_iteration_stopping_applies_retention_factor(factor, n_retained, n_run):
    stopping = BestIterationStopping(3, 50, retention_factor=factor)
    n_iterations, history = train_boosters([FakeBooster(abs(np.arange(51) - 20))], 50, [stopping])
    assert (n_iterations, history[-1].round) == (n_retained, n_run)


@given(losses=LOSS_CURVES, n_previous=st.integers(0, 5), window=st.integers(1, 4))
def test_reference_score_stopping_matches_naive_rule(losses, n_previous, window):
    n_previous = min(n_previous, len(losses) - 1)
    scores, first = [-loss for loss in losses], max(n_previous - 1, 0)
    stops = (
        i
        for i in range(max(first + 1, window), len(scores))
        if max(scores[i - window + 1 : i + 1]) <= scores[i - window] + 0.5
    )
    stopping = ReferenceScoreStopping(window, 0.5, scores[:n_previous])
    result = train_boosters([FakeBooster(losses[first:])], len(losses) - 1 - first, [stopping])
    assert first + result.n_iterations == next(stops, len(losses) - 1)


@given(losses=LOSS_CURVES, window=st.integers(1, 4))
def test_worst_loss_stopping_matches_naive_rule(losses, window):
    stops = (
        i for i in range(window + 1, len(losses)) if losses[i] + 0.5 >= max(losses[i - window : i])
    )
    result = train_boosters(
        [FakeBooster(losses)], len(losses) - 1, [WorstLossStopping(window, 0.5)]
    )
    assert result.n_iterations == next(stops, len(losses) - 1)

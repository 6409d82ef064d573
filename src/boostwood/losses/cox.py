"""Cox's negative log partial likelihood, with Efron's approximation for tied event times.

The rows are sorted once, by descending time. Every risk set is then a prefix of them, so an
evaluation takes linear time. Sums over rows are sequential, and do not depend on the thread count.
"""

from dataclasses import dataclass

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import exp, log
from boostwood._jit.struct import UNSET, Floats, Floats2D, Int32s, Int32s2D, Int64s, Struct
from boostwood._jit.vector import Vector, load, maximum, minimum, reduce_sum, splat, store
from boostwood.data.dataset import Dataset
from boostwood.data.survival_target import decode_survival_target, sort_by_descending_time
from boostwood.data.types import Array
from boostwood.losses.coupled import CoupledLoss
from boostwood.model.survival_curves import MAX_LOG_RISK
from boostwood.parallel.thread_pool import ThreadPool, divide_rows, run_step


class RiskSets(Struct):
    """The training rows or the validation rows. Arrays by position are in the order of `rows`.

    A tie is all the events at one time, and may be a single event. Ties have descending times.
    """

    raw_scores: Floats  # by row
    rows: Int32s
    position_bounds: Int64s  # by rank
    weights: Floats  # by position
    sorted_scores: Floats  # by position
    risks: Floats  # by position: the weight times the exponential of the raw score
    tie_bounds: Int32s2D  # the start and stop position of each tie
    tie_weights: Floats  # the mean weight of each tie's events
    event_weights: Floats  # by event: the weight of its tie
    denominators: Floats  # by event
    # The baseline's cumulative hazard. Index 2k is for censored rows from the time of tie k on,
    # and index 2k + 1 for the events of tie k. The last is 0, for rows before the first event.
    hazards: Floats
    hazard_indices: Int32s  # by row
    events: Floats  # by row
    row_bounds: Int64s  # by rank
    gradients: Floats2D = UNSET  # the buffer of the caller


@inline
def _compute_risk(raw_score: Vector) -> Vector:
    return exp(minimum(maximum(raw_score, -MAX_LOG_RISK), MAX_LOG_RISK))


@kernel
def _gather_risks(sets: RiskSets, rank: int) -> None:
    start, stop = sets.position_bounds[rank], sets.position_bounds[rank + 1]
    for position in range(start, stop):
        sets.sorted_scores[position] = sets.raw_scores[sets.rows[position]]
    for position in range(start, stop, 8):
        risk = _compute_risk(load(sets.sorted_scores, position, 8))
        store(sets.risks, position, risk * load(sets.weights, position, 8))


@kernel
def _accumulate_hazards(sets: RiskSets, computes_loss: bool) -> float:
    """Set `hazards`, and return the loss sum if `computes_loss`. `risks` become prefix sums."""
    risk_sum, score_sum, n_events = 0.0, 0.0, 0
    for position in range(len(sets.rows) + 1):
        sets.risks[position], risk_sum = risk_sum, risk_sum + sets.risks[position]
    for tie in range(len(sets.tie_bounds)):
        start, stop = sets.tie_bounds[tie, 0], sets.tie_bounds[tie, 1]
        surviving_risk, tied_risk = sets.risks[start], sets.risks[stop] - sets.risks[start]
        # The tied events occur in an unknown order, so each is at risk for a fraction of them.
        hazard, tied_hazard, step = 0.0, 0.0, 1.0 / (stop - start)
        for index in range(stop - start):
            fraction = (index + 1) * step
            sets.denominators[n_events] = surviving_risk + fraction * tied_risk
            increment = sets.tie_weights[tie] / sets.denominators[n_events]
            hazard += increment
            tied_hazard += fraction * increment
            score_sum += sets.weights[start + index] * sets.sorted_scores[start + index]
            n_events += 1
        sets.hazards[2 * tie], sets.hazards[2 * tie + 1] = hazard, tied_hazard
    earlier_hazard = 0.0
    for tie in range(len(sets.tie_bounds) - 1, -1, -1):
        sets.hazards[2 * tie + 1] += earlier_hazard
        earlier_hazard += sets.hazards[2 * tie]
        sets.hazards[2 * tie] = earlier_hazard
    log_sums = splat(0.0, 8)
    for event in range(0, n_events if computes_loss else 0, 8):
        log_sums += load(sets.event_weights, event, 8) * log(load(sets.denominators, event, 8))
    return float(reduce_sum(log_sums) - score_sum)


@kernel
def _fill_gradients(sets: RiskSets, rank: int) -> None:
    """The hessian is a row's expected number of events, an upper bound of the exact diagonal."""
    start, stop, hessians = sets.row_bounds[rank], sets.row_bounds[rank + 1], sets.gradients[1]
    for row in range(start, stop):
        hessians[row] = sets.hazards[sets.hazard_indices[row]]
    for row in range(start, stop, 8):
        expected = load(hessians, row, 8) * _compute_risk(load(sets.raw_scores, row, 8))
        store(sets.gradients[0], row, load(sets.events, row, 8) - expected)
        store(hessians, row, expected)


def _create_risk_sets(dataset: Dataset, rows: Array, raw_scores: Array, n_threads: int) -> RiskSets:
    rows = rows[sort_by_descending_time(dataset.target[rows])]
    events, times = decode_survival_target(dataset.target[rows])
    weights = np.ones(len(rows)) if dataset.weight is None else dataset.weight[rows]
    is_tie_stop = events & np.append(times[1:] != times[:-1], True)[: len(rows)]
    tie_indices = np.cumsum(is_tie_stop) - is_tie_stop  # of the latest tie at or before a time
    stops, sizes = np.flatnonzero(is_tie_stop) + 1, np.bincount(tie_indices[events])
    tie_weights = np.bincount(tie_indices[events], weights[events]) / sizes
    hazard_indices = np.full(len(dataset), 2 * len(stops), np.int32)
    hazard_indices[rows] = 2 * tie_indices + events
    padding, row_events = np.zeros(8), np.zeros(len(raw_scores))
    row_events[rows] = events
    return RiskSets(
        raw_scores=raw_scores,
        rows=rows.astype(np.int32),
        position_bounds=divide_rows(len(rows), n_threads),
        weights=np.append(weights, padding),
        sorted_scores=np.zeros(len(rows) + 8),
        risks=np.zeros(len(rows) + 8),
        tie_bounds=np.column_stack([stops - sizes, stops]).astype(np.int32),
        tie_weights=tie_weights,
        event_weights=np.append(np.repeat(tie_weights, sizes), padding),
        denominators=np.ones(sizes.sum() + 8),
        hazards=np.zeros(2 * len(stops) + 1),
        hazard_indices=hazard_indices,
        events=row_events,
        row_bounds=divide_rows(len(dataset), n_threads),
    )


class CoxEvaluator:
    """The training rows and the validation rows have separate risk sets."""

    def __init__(
        self, dataset: Dataset, validation_mask: Array | None, thread_pool: ThreadPool
    ) -> None:
        mask = np.zeros(len(dataset), bool) if validation_mask is None else validation_mask
        self.weight_sums = np.bincount(mask, dataset.weight, 2).astype(np.float64)
        self._thread_pool, self._raw_scores = thread_pool, np.zeros(len(dataset) + 8)
        # A constant does not change the loss, but a large one would exceed MAX_LOG_RISK.
        self._center = 0.0 if dataset.offset is None else dataset.offset.mean()
        self._train_sets, self._validation_sets = (
            _create_risk_sets(dataset, np.flatnonzero(x), self._raw_scores, thread_pool.size)
            for x in (~mask, mask)
        )

    def evaluate_scores(self, raw_scores: Array, gradients: Array, computes_loss: bool) -> Array:
        np.subtract(raw_scores, self._center, out=self._raw_scores[:-8])
        loss_sums = np.zeros(2)
        for index, sets in enumerate(
            (self._train_sets, self._validation_sets)[: 1 + computes_loss]
        ):
            run_step(self._thread_pool, _gather_risks, sets)
            loss_sums[index] = _accumulate_hazards(sets, computes_loss)
        self._train_sets.gradients = gradients
        run_step(self._thread_pool, _fill_gradients, self._train_sets)
        return loss_sums


@dataclass(frozen=True)
class CoxLoss(CoupledLoss):
    """The raw score is the logarithm of the hazard, relative to an unspecified baseline."""

    name = "cox"

    def create_evaluator(
        self, dataset: Dataset, validation_mask: Array | None, thread_pool: ThreadPool
    ) -> CoxEvaluator:
        return CoxEvaluator(dataset, validation_mask, thread_pool)

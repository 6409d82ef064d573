"""The negative log likelihood of an accelerated failure time model, whose scale is estimated too.

The model is `log(time) = -raw_score + scale * z`, where z has a standard distribution. The loss is
convex in the inverse scale, which takes one Newton step in each iteration.
"""

from dataclasses import dataclass

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import compute_abs, exp, log
from boostwood._jit.native import allocate_local
from boostwood._jit.struct import UNSET, Floats, Floats2D, Int64s, Struct
from boostwood._jit.vector import Vector, load, maximum, minimum, reduce_sum, splat, store, where
from boostwood.data.dataset import Dataset
from boostwood.data.survival_target import decode_survival_target
from boostwood.data.types import Array
from boostwood.losses.base import LossTerms
from boostwood.losses.coupled import CoupledLoss
from boostwood.model.survival_curves import DISTRIBUTIONS, LOGLOGISTIC, LOGNORMAL
from boostwood.parallel.thread_pool import ThreadPool, create_serial_pool, divide_rows, run_step

BLOCK_ROWS = 512  # `divide_rows` does not split such a block, so its sums are reproducible.
N_SUMS, N_SUM_LANES = 6, 6 * 8
PRIOR_SCALE = 0.1  # of one additional event. It keeps the scale positive if the fit is exact.
MAX_NEWTON_STEPS, TOLERANCE = 50, 1e-4
MAX_EXTREME_VALUE = 30.0
LOG_SQRT_TWO_PI = 0.9189385332046728
# (x + 4) times the normal distribution's Mills ratio, for x >= 0, as a polynomial in
# (x - 4) / (x + 4), highest power first. It is a Chebyshev interpolant, accurate to 11 digits.
MILLS_COEFFICIENTS = (
    *(1.3577882782556e-06, -2.0065908756806e-07, -1.3073881746095e-05, 1.2302552931942e-07),
    *(8.6677504100408e-05, -3.5670085622996e-06, -0.00057862517624585, 0.00033372269893306),
    *(0.0040876948990949, -0.0087221693919437, -0.018900431008877, 0.15139174707846),
    *(-0.46754096393652, 0.97040955558091, -1.5237709108127, 1.8932190633029),
)


class AftRows(Struct):
    """A set index is 0 for the training rows and 1 for the validation rows."""

    distribution: int  # an index into DISTRIBUTIONS
    inverse_scales: Floats  # by set
    residuals: Floats  # the logarithm of the time plus the raw score
    events: Floats
    weights: Floats2D  # by [set, row]; 0 for the other set's rows and for the padding
    row_bounds: Int64s  # by rank
    gradients: Floats2D = UNSET  # the buffer of the caller
    # By block, for each set: the loss, and its negative gradient and hessian in the inverse scale.
    block_sums: Floats2D


@inline
def _compute_normal_terms(z: Vector, event: Vector) -> LossTerms:
    reciprocal, series = 1.0 / (compute_abs(z) + 4.0), splat(0.0, 8)
    argument = 1.0 - 8.0 * reciprocal
    for coefficient in MILLS_COEFFICIENTS:
        series = series * argument + coefficient
    mills_ratio, event_loss = series * reciprocal, 0.5 * z * z + LOG_SQRT_TWO_PI
    density, is_upper, is_event = exp(0.0 - event_loss), z > 0.0, event > 0.0
    # In the upper tail, the density is factored out, because it underflows.
    survival = where(is_upper, mills_ratio, 1.0 - density * mills_ratio)
    hazard = where(is_upper, 1.0, density) / survival
    return (
        where(is_event, event_loss, where(is_upper, event_loss, 0.0) - log(survival)),
        0.0 - where(is_event, z, hazard),
        where(is_event, 1.0, minimum(maximum(hazard * (hazard - z), 0.0), 1.0)),
    )


@inline
def _compute_logistic_terms(z: Vector, event: Vector) -> LossTerms:
    odds, count = exp(0.0 - compute_abs(z)), 1.0 + event
    larger = 1.0 / (1.0 + odds)  # of the two tail probabilities
    loss = count * (log(1.0 + odds) + maximum(z, 0.0)) - event * z
    return loss, event - count * where(z > 0.0, 1.0, odds) * larger, count * odds * larger * larger


@inline
def _compute_extreme_value_terms(z: Vector, event: Vector) -> LossTerms:
    hazard = exp(minimum(z, MAX_EXTREME_VALUE))
    return hazard - event * z, event - hazard, hazard


@kernel
def _evaluate_rows(rows: AftRows, rank: int) -> None:
    """The gradients are multiplied by the squared scale, so that the hessians have no unit."""
    stop, scale = rows.row_bounds[rank + 1], 1.0 / rows.inverse_scales[0]
    sums = allocate_local(np.float64, N_SUM_LANES)
    for start in range(rows.row_bounds[rank], stop, BLOCK_ROWS):
        for index in range(N_SUMS):
            store(sums, 8 * index, splat(0.0, 8))
        for row in range(start, min(start + BLOCK_ROWS, stop), 8):
            residual, event = load(rows.residuals, row, 8), load(rows.events, row, 8)
            is_validation = load(rows.weights[1], row, 8) > 0.0
            z = residual * where(is_validation, rows.inverse_scales[1], rows.inverse_scales[0])
            if rows.distribution == LOGNORMAL:
                loss, negative_gradient, hessian = _compute_normal_terms(z, event)
            elif rows.distribution == LOGLOGISTIC:
                loss, negative_gradient, hessian = _compute_logistic_terms(z, event)
            else:
                loss, negative_gradient, hessian = _compute_extreme_value_terms(z, event)
            store(rows.gradients[0], row, negative_gradient * scale)
            store(rows.gradients[1], row, hessian)
            terms = loss, negative_gradient * residual, hessian * residual * residual
            for index in range(N_SUMS):
                term = terms[index // 2] * load(rows.weights[index % 2], row, 8)
                store(sums, 8 * index, load(sums, 8 * index, 8) + term)
        for index in range(N_SUMS):
            rows.block_sums[start // BLOCK_ROWS, index] = reduce_sum(load(sums, 8 * index, 8))


class AftEvaluator:
    """The training rows and the validation rows have separate scales."""

    def __init__(
        self,
        distribution: str,
        dataset: Dataset,
        validation_mask: Array | None,
        thread_pool: ThreadPool,
    ) -> None:
        n_rows, (events, times) = len(dataset), decode_survival_target(dataset.target)
        mask = np.zeros(n_rows, bool) if validation_mask is None else validation_mask
        weights = np.array([~mask, mask]) * (1.0 if dataset.weight is None else dataset.weight)
        self.weight_sums, self._event_weights = weights.sum(axis=1), weights[:, events].sum(axis=1)
        # A time of 0 stands for one below the resolution of the data.
        resolution = times[(times > 0) & ~mask].min(initial=times.max() or 1.0)
        self.log_times = np.log(np.where(times > 0, times, resolution / 2))
        self._thread_pool, self._is_initialized = thread_pool, False
        self.rows = AftRows(
            distribution=DISTRIBUTIONS.index(distribution),
            inverse_scales=np.ones(2),
            residuals=np.zeros(n_rows + 8),
            events=np.append(events, np.zeros(8)),
            weights=np.pad(weights, [(0, 0), (0, 8)]),
            row_bounds=divide_rows(n_rows, thread_pool.size),
            block_sums=np.zeros((-(-n_rows // BLOCK_ROWS), N_SUMS)),
        )

    def evaluate_scores(self, raw_scores: Array, gradients: Array, computes_loss: bool) -> Array:
        self.rows.gradients = gradients
        np.add(self.log_times, raw_scores, out=self.rows.residuals[:-8])
        for _ in range(1 if self._is_initialized else MAX_NEWTON_STEPS):
            loss_sums, has_changed = self._update_scales()
            if not has_changed:
                break
        self._is_initialized = True
        return loss_sums

    def compute_sums(self) -> Array:
        """Fill the gradients, and return the totals of `block_sums`, by [quantity, set]."""
        run_step(self._thread_pool, _evaluate_rows, self.rows)
        return np.asarray(self.rows.block_sums.sum(axis=0).reshape(-1, 2))

    def _update_scales(self) -> tuple[Array, bool]:
        """Take a Newton step. Return the loss sums before it, and whether a scale changed."""
        inverse_scales, n_events = self.rows.inverse_scales, self._event_weights
        losses, negative_gradients, hessians = self.compute_sums()
        loss_sums = losses - n_events * np.log(inverse_scales)
        steps = (n_events + 1 + inverse_scales * (negative_gradients - PRIOR_SCALE)) / (
            n_events + 1 + inverse_scales**2 * hessians
        )
        steps[np.abs(steps) < TOLERANCE] = 0.0
        inverse_scales *= 1 + np.minimum(np.maximum(steps, -0.5), 1.0)
        return loss_sums, bool(steps.any())


@dataclass(frozen=True, kw_only=True)
class AftLoss(CoupledLoss):
    """The raw score is the negative location of the logarithm of the time."""

    distribution: str

    name = "aft"

    def create_evaluator(
        self, dataset: Dataset, validation_mask: Array | None, thread_pool: ThreadPool
    ) -> AftEvaluator:
        return AftEvaluator(self.distribution, dataset, validation_mask, thread_pool)

    def compute_init_score(self, dataset: Dataset) -> Array:
        offsets = dataset.get_row_offsets()
        return np.array([self.fit_shift_and_scale(dataset, offsets)[0]])

    def fit_shift_and_scale(self, dataset: Dataset, raw_scores: Array) -> tuple[float, float]:
        """Return the constant to add to `raw_scores`, and the scale, of maximum likelihood.

        With z = a * residual + b, the loss is convex in (a, b), and Newton's method minimizes it.
        """
        evaluator = self.create_evaluator(dataset, None, create_serial_pool())
        rows, residuals = evaluator.rows, evaluator.log_times + raw_scores
        rows.gradients, weights = np.zeros((2, len(dataset) + 8)), rows.weights[0, :-8]
        center, n_events = residuals.mean(), weights[rows.events[:-8] > 0].sum() + 1
        residuals -= center
        point = np.array([1 / (np.abs(residuals).max() + PRIOR_SCALE), 0.0])
        step, best_loss = np.zeros(2), np.inf
        for _ in range(MAX_NEWTON_STEPS):
            a, b = point + step
            rows.residuals[:-8] = a * residuals + b
            loss = evaluator.compute_sums()[0, 0] - n_events * np.log(a) + PRIOR_SCALE * a
            if loss > best_loss:
                step /= 2
                continue
            point, best_loss = point + step, loss
            g, h = rows.gradients[:, :-8] * weights
            negative_gradient = (g * residuals).sum() + n_events / a - PRIOR_SCALE, g.sum()
            mixed = (h * residuals).sum()
            hessian = [(h * residuals**2).sum() + n_events / a**2, mixed], [mixed, h.sum()]
            step = np.linalg.solve(hessian, negative_gradient)
            if (step * negative_gradient).sum() < TOLERANCE**2 * n_events:
                break
            step /= max(1.0, -2 * step[0] / a)  # `a` stays positive.
        return float(point[1] / point[0] - center), float(1 / point[0])

"""The weights of an ensemble: stacking with non-negative coefficients (Breiman 1996).

Predictions are the members' out-of-fold tree sums, by [member, output, row].
"""

import numpy as np
from scipy.sparse.linalg import aslinearoperator
from scipy.special import softmax

from boostwood.auto.objective import Objective
from boostwood.data.types import Array

WEIGHT_PENALTY = 800.0  # in units of log-likelihood, for the squared distance from the prior
DEFAULT_PRIOR = 0.25  # the part of the prior that goes to the first member, whatever its loss
# An increase in loss divides a member's prior weight by e if it has this many standard errors,
# and exceeds this fraction of the loss.
PRIOR_STANDARD_ERRORS, PRIOR_WIDTH = 2.0, 0.01
MIN_WEIGHT = 0.04  # A smaller weight does not justify the prediction time of its member.


def fit_weights(objective: Objective, predictions: Array) -> Array:
    """Return a weight for each member, which is 0 if the member is not selected.

    The weights are shrunk toward a prior that favors low losses and the first member, because
    validation rows are too few to separate correlated members.
    """
    best = np.argmin([objective.compute_mean_loss(member) for member in predictions])
    objective = objective.scale_to_residuals(predictions[best])
    predictions = predictions / objective.unit
    losses = np.array([objective.compute_terms(member)[0] for member in predictions])
    increases = losses - losses[best]
    standard_error = np.median(increases.std(axis=1)) / np.sqrt(losses.shape[1])
    width = np.hypot(PRIOR_STANDARD_ERRORS * standard_error, PRIOR_WIDTH * losses[best].mean())
    log_prior = -increases.mean(axis=1) / (width + 1e-300)
    selected = np.arange(len(predictions))
    while True:
        prior = (1 - DEFAULT_PRIOR) * softmax(log_prior[selected]) + DEFAULT_PRIOR * (selected == 0)
        prior /= prior.sum()
        design = aslinearoperator(predictions[selected].reshape(len(selected), -1).T)
        weights = objective.minimize_loss(design, prior, WEIGHT_PENALTY, prior, lower=0.0)
        is_retained = weights >= MIN_WEIGHT / 2
        is_retained[weights.argmin()] = weights.min() >= MIN_WEIGHT
        is_retained[weights.argmax()] = True
        if is_retained.all():
            return np.bincount(selected, np.maximum(weights, MIN_WEIGHT), len(predictions))
        selected = selected[is_retained]

"""`PortfolioTrainer`: cross-fits the portfolio, selects an ensemble, and refits its members.

It replaces the last step of `train_model`, so it has the features and the folds of `Boost*`. Every
member is a sum of trees on the scale of the raw score, and so is the ensemble.
"""

import math
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from boostwood.auto.budget import Budget, Deadline
from boostwood.auto.candidates import CrossFit, SearchContext
from boostwood.auto.portfolio import DEFAULT_CANDIDATE, PORTFOLIO
from boostwood.auto.stacking import fit_weights
from boostwood.boosting.bagged_boosting import BaggedBoosting
from boostwood.boosting.callbacks import Callback, Progress, ShowProgress
from boostwood.boosting.output_training import OutputResult, OutputTrainer
from boostwood.boosting.tasks import OutputConfig
from boostwood.data.types import Array
from boostwood.model.trees import Trees, concatenate_trees

TRAINING_FRACTION = 0.96  # of `max_time`; the rest assembles the model
MAX_FOLD_FRACTION = 0.9  # of that, for the first candidate; the rest predicts and stacks its folds
SEARCH_FRACTION = 0.7  # of the time after the first candidate; the rest refits the members
CANDIDATE_FRACTION = 0.5  # of the remaining search time, which any candidate may take
MAX_STACKING_CELLS = 400_000  # validation rows times outputs
MAX_REFITS, WEIGHT_PER_REFIT = 3, 0.1  # A member gets one refit for each such part of its weight.
MIN_REFITS = 3  # An ensemble with fewer needs its fold models too, to reduce its variance.
REFIT_MARGIN = 1.3  # the time of a refit, which has more rows, relative to that of one fold


class LeaderboardRow(NamedTuple):
    name: str
    loss: float
    weight: float
    fit_time: float


@dataclass
class SearchResults:
    leaderboards: list[list[LeaderboardRow]] = field(default_factory=list)  # of each search
    rotations: Array | None = None  # for `insert_rotations`; all searches have the same


@dataclass
class _Member:
    name: str
    seed: int
    cross_fit: CrossFit
    fit_time: float
    refits: list[Trees] = field(default_factory=list)
    weight: float = 0.0

    @property
    def refit_time(self) -> float:
        """An estimate. On several threads, folds run concurrently and a refit may take longer."""
        return REFIT_MARGIN * self.fit_time * self.cross_fit.refit_cost

    def add_refit(self, deadline: Deadline) -> None:
        seed = self.seed + 10 * (1 + len(self.refits))
        if (trees := self.cross_fit.refit(seed, deadline.shorten_to(1))) is not None:
            self.refits.append(trees)

    def create_terms(self, fold_weight: float) -> list[Trees]:
        """Return this member's part of the ensemble. Its gains sum to the member's weight.

        `fold_weight` is that of a fold model, relative to a model of all rows.
        """
        parts = [(trees, self.cross_fit.refit_cost) for trees in self.refits]
        if fold_weight or not parts:
            parts.append((self.cross_fit.fold_average, fold_weight or 1.0))
        terms, total = [], sum(weight for _, weight in parts)
        for trees, weight in parts:
            fraction, nodes = self.weight * weight / total, trees.nodes.copy()
            nodes["gain"] *= fraction / (trees.sum_gains(0).sum() or 1.0)
            terms.append(replace(trees.scale_values(fraction), nodes=nodes))
        return terms


@dataclass(frozen=True, kw_only=True)
class PortfolioTrainer(OutputTrainer):
    budget: Budget
    candidates: Sequence[str]  # after the default one
    detects_time_order: bool  # If it finds one, `train_model` trains again, on random folds.
    results: SearchResults  # `train_output` adds to them

    def train_output(
        self,
        output: OutputConfig,
        callbacks: Sequence[Callback],
        show_progress: ShowProgress | None,
    ) -> OutputResult:
        if not self.masks:  # There are too few rows to compare candidates.
            result = super().train_output(output, callbacks, show_progress)
            row = LeaderboardRow(DEFAULT_CANDIDATE, math.nan, 1.0, self.budget.elapsed)
            self.results.leaderboards.append([row._replace(name="ensemble"), row])
            return result
        dataset = self.datasets[0].select_output(output.target_index, output.outputs)
        boosting = BaggedBoosting(
            dataset, self.bins, output.loss, output.init_score, self.config, self.backend
        )
        is_time_ordered = self.config.is_time_ordered
        context = SearchContext(boosting, self.masks, self.transforms.projection)
        search = _Search(context, self.validation_rows, self.budget)
        deadline = Deadline(self.budget, TRAINING_FRACTION * self.budget.max_time)
        if is_time_ordered and self.detects_time_order:
            deadline = deadline.shorten_to(0.5)
        search.fit_default(deadline)
        if search.members[0].cross_fit.has_late_shift:  # The folds say nothing about the refits.
            search.members[0].weight = 1.0
        else:
            search.fit_portfolio(self.candidates, deadline.shorten_to(SEARCH_FRACTION))
            search.select_members(search.members)
            search.refit_members(deadline)
            if is_time_ordered:  # The folds lack the latest rows.
                search.select_members([x for x in search.members if x.refits] or search.members)
        selected = [member for member in search.members if member.weight]
        uses_folds = sum(len(x.refits) for x in selected) < MIN_REFITS and not is_time_ordered
        terms = [
            term for x in selected for term in x.create_terms(uses_folds * self.config.fold_weight)
        ]
        for member in selected:
            if member.cross_fit.rotations is not None:
                self.results.rotations = member.cross_fit.rotations
        trees = replace(concatenate_trees(terms), init_score=output.init_score)
        self.results.leaderboards.append(search.create_leaderboard())
        raw_scores = search.predict_validation_rows().T + output.init_score
        # Each tree counts as a booster of one iteration, since the members have no common stages.
        return OutputResult(
            trees, len(trees), [Progress(0, math.nan, math.nan, math.nan)], raw_scores, None
        )


class _Search:
    def __init__(self, context: SearchContext, validation_rows: Array, budget: Budget) -> None:
        self.members: list[_Member] = []
        self._context, self._budget = context, budget
        self._objective = context.objective.take_rows(validation_rows)
        n_cells = len(validation_rows) * len(context.objective.init_score)
        self._stacking_rows = slice(None, None, math.ceil(n_cells / MAX_STACKING_CELLS))

    def fit_default(self, deadline: Deadline) -> None:
        """Fit the first candidate as `Boost*` would, if the time allows."""
        config, n_folds = self._context.boosting.config, len(self._context.masks)
        # Convergence is worth more than a refit, unless the folds lack the latest rows.
        n_reserved = REFIT_MARGIN * config.n_refit_boosters * config.is_time_ordered
        fold_deadline = deadline.shorten_to(
            min(n_folds / (n_folds + n_reserved), MAX_FOLD_FRACTION)
        )
        self._add_member(DEFAULT_CANDIDATE, fold_deadline)
        if deadline.remaining > 0 and (config.is_time_ordered or not fold_deadline.is_reached):
            self.members[0].add_refit(deadline)
        if fold_deadline.is_reached:
            warnings.warn(
                f"max_time={self._budget.max_time!r} stopped the first candidate, the default "
                "Boost* model, before it converged. Increase max_time.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def fit_portfolio(self, names: Sequence[str], deadline: Deadline) -> None:
        """Fit each candidate for which enough time remains."""
        for name in names:
            expected_time = self.members[0].fit_time * PORTFOLIO[name].relative_cost
            if expected_time < (remaining := deadline.remaining):
                fraction = max(CANDIDATE_FRACTION, min(1.5 * expected_time / remaining, 1))
                self._add_member(name, deadline.shorten_to(fraction))

    def _add_member(self, name: str, deadline: Deadline) -> None:
        start_time = self._budget.elapsed
        # A candidate's seed does not depend on the other candidates.
        seed = self._context.boosting.config.booster.seed + zlib.crc32(name.encode())
        if (cross_fit := PORTFOLIO[name].cross_fit(self._context, seed, deadline)) is None:
            return
        self.members.append(_Member(name, seed, cross_fit, self._budget.elapsed - start_time))
        loss = self._objective.compute_mean_loss(cross_fit.predictions)
        self._budget.best_loss = float(np.fmin(self._budget.best_loss, loss))

    def select_members(self, eligible: Sequence[_Member]) -> None:
        rows = self._stacking_rows
        predictions = np.array([member.cross_fit.predictions[:, rows] for member in eligible])
        for member in self.members:
            member.weight = 0.0
        weights = fit_weights(self._objective.take_rows(rows), predictions)
        for member, weight in zip(eligible, weights.tolist(), strict=True):
            member.weight = weight
        self._budget.best_loss = self._objective.compute_mean_loss(self.predict_validation_rows())
        self._budget.update_progress()

    def refit_members(self, deadline: Deadline) -> None:
        """Refit the selected members on all rows, those with the most weight for each fit first."""
        queue = [
            (member.weight / (1 + 2 * index), member)
            for member in self.members
            for index in range(len(member.refits), MAX_REFITS)
            if index * WEIGHT_PER_REFIT < member.weight
        ]
        for _, member in sorted(queue, key=lambda entry: -entry[0]):
            if member.refit_time < deadline.remaining:
                member.add_refit(deadline)

    def predict_validation_rows(self) -> Array:
        return np.asarray(sum(x.weight * x.cross_fit.predictions for x in self.members))

    def create_leaderboard(self) -> list[LeaderboardRow]:
        """Return the row of the ensemble, and those of the candidates by increasing loss."""
        compute_loss = self._objective.compute_mean_loss
        total = sum(member.weight for member in self.members)
        rows = [
            LeaderboardRow(
                x.name, compute_loss(x.cross_fit.predictions), x.weight / total, x.fit_time
            )
            for x in self.members
        ]
        loss = compute_loss(self.predict_validation_rows())
        ensemble = LeaderboardRow("ensemble", loss, 1.0, self._budget.elapsed)
        return [ensemble, *sorted(rows, key=lambda row: row.loss)]

"""The `fit` of `HistGradientBoostingRegressor` and `HistGradientBoostingClassifier`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state, resample
from sklearn.utils.metadata_routing import MetadataRequest

from boostwood.binning.bin_mapper import fit_bin_mapper
from boostwood.binning.binned_matrix import add_row_major_bins, build_binned_matrix
from boostwood.boosting.backend import Backend
from boostwood.boosting.booster import Booster
from boostwood.boosting.calibration import shift_intercept
from boostwood.boosting.callbacks import Callback, Progress
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.early_stopping import ReferenceScoreStopping
from boostwood.boosting.loop import train_boosters
from boostwood.data.columns import NUMBER
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import take_rows
from boostwood.data.schema import Schema
from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    InteractionConstraints,
    MonotonicConstraints,
    RandomStateLike,
    TableLike,
    TargetLike,
    VectorLike,
)
from boostwood.estimators.base import rollback_on_error
from boostwood.estimators.gradient_base import BaseGradientBoosting, append_trees
from boostwood.estimators.member_input import stack_columns
from boostwood.losses.base import Loss
from boostwood.losses.quantile import AbsoluteErrorLoss
from boostwood.losses.sklearn_adapter import (
    SklearnLoss,
    compute_sklearn_init_score,
    convert_loss,
    convert_raw_scores,
    get_link,
)
from boostwood.metrics.base import Predictions
from boostwood.metrics.scorer import ScorerMetric
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool
from boostwood.tree.constraints import (
    resolve_interaction_constraints,
    resolve_limit,
    resolve_monotonic_constraints,
)
from boostwood.tree.params import TreeParams

type Scoring = str | Callable[..., float] | None

# scikit-learn's constants.
EARLY_STOPPING_ROWS = SCORING_SAMPLE_ROWS = 10_000
BINNING_SAMPLE_ROWS = 200_000
MIN_CHILD_WEIGHT = 1e-3
MIN_CATEGORY_ROWS = 10


@dataclass(frozen=True)
class _ScoreRecorder:
    """Runs `booster`, appends the scores of each dataset to `scores`, and reports their negatives
    to the training loop as losses.

    The scores come from `scorers`, or if there are none, from the booster's loss sums.
    """

    booster: Booster
    scores: list[list[float]]
    scorers: list[Callable[[], float]]
    loss_factors: Array  # from each dataset's loss sum to scikit-learn's mean loss

    weight_sums = np.ones(2)

    def run_iterations(self, n_iterations: int) -> Array:
        losses = np.full((n_iterations + 1, 2), np.nan)
        if not n_iterations and self.scores[-1]:  # A warm start has the initial scores.
            return losses
        new_losses = losses[min(n_iterations, 1) :, : len(self.scores)]
        if self.scorers:
            for iteration_losses in new_losses:
                self.booster.run_iterations(min(n_iterations, 1))
                iteration_losses[:] = [-compute_score() for compute_score in self.scorers]
        else:
            loss_sums = self.booster.run_iterations(n_iterations)
            new_losses[:] = loss_sums[-len(new_losses) :, : len(self.scores)] * self.loss_factors
        for scores, dataset_losses in zip(self.scores, new_losses.T, strict=True):
            scores.extend((-dataset_losses).tolist())
        return losses


@dataclass(frozen=True)
class _IterationLogger(Callback):
    """Prints the latest `scores` after each iteration."""

    scores: list[list[float]]
    first_iteration: int
    max_iter: int

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        return 1

    def check_stop(self, history: Sequence[Progress]) -> None:
        if n_completed := history[-1].round:
            named = zip(("train", "validation"), filter(None, self.scores), strict=False)
            labels = (f"{name} score {scores[-1]:.5f}" for name, scores in named)
            print(f"[{self.first_iteration + n_completed}/{self.max_iter}]", *labels)


class BaseHistGradientBoosting(BaseGradientBoosting):
    loss: str | SklearnLoss
    learning_rate: float
    max_iter: int
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    l2_regularization: float
    max_features: float
    max_bins: int
    categorical_features: CategoricalFeatures
    monotonic_cst: MonotonicConstraints
    interaction_cst: InteractionConstraints
    early_stopping: bool | str
    scoring: Scoring
    validation_fraction: float | None
    n_iter_no_change: int
    tol: float
    verbose: int
    random_state: RandomStateLike
    init_score_: Array  # with a log link, `trees_.init_score` before the intercept shift

    def _create_named_loss(self) -> Loss:
        """Return the loss that the string `loss` names."""
        raise NotImplementedError

    def _prepare_dataset(self, dataset: Dataset, is_training: bool) -> Dataset:
        """Validate the target, and apply any class weights."""
        raise NotImplementedError

    @rollback_on_error
    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        *,
        X_val: TableLike | None = None,
        y_val: TargetLike | None = None,
        sample_weight_val: VectorLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : data frame, array or sparse matrix of shape (n_rows, n_columns)
            The training features.
        y : array-like of shape (n_rows,)
            The target values or class labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        X_val, y_val, sample_weight_val : optional
            The validation set for early stopping, which replaces `validation_fraction`.

        Returns
        -------
        self
        """
        start_time = time.perf_counter()
        dataset = self._read_training_data(X, y, sample_weight, self.categorical_features)
        dataset = self._prepare_dataset(dataset, is_training=True)
        if self.max_iter < self._n_iterations:
            raise ValueError(
                f"max_iter={self.max_iter} must be larger than or equal to "
                f"n_iter_={self._n_iterations} when warm_start==True"
            )
        if not self._has_trees:
            self.seed_ = int(check_random_state(self.random_state).randint(2**32 - 1, dtype="u8"))
            self.train_score_, self.validation_score_ = np.zeros(0), np.zeros(0)
        is_categorical = np.array([column.kind == "category" for column in self.schema_.columns])
        self.is_categorical_ = is_categorical if is_categorical.any() else None
        datasets = self._split_dataset(
            dataset.drop_zero_weight_rows(), X_val, y_val, sample_weight_val
        )
        datasets = self._group_categories(datasets)
        if "init_score_" in vars(self):
            self.trees_ = replace(self.trees_, init_score=self.init_score_)
        loss = self._resolve_loss()
        with create_thread_pool(self._count_threads(dataset)) as thread_pool:
            self._train_booster(self._create_booster(datasets, loss, thread_pool), datasets, loss)
        if self.link_ == "exp":
            raw_scores = self._predict_raw_scores(datasets[0].features)
            self.init_score_ = self.trees_.init_score
            self.trees_ = shift_intercept(self.trees_, datasets[0], raw_scores)
        if self.verbose:
            n_leaves = (len(self.trees_.nodes) + len(self.trees_)) // 2
            seconds = time.perf_counter() - start_time
            print(f"Fit {len(self.trees_)} trees in {seconds:.3f} s, ({n_leaves} total leaves)")
        return self

    def _split_dataset(
        self,
        dataset: Dataset,
        X_val: TableLike | None,
        y_val: TargetLike | None,
        sample_weight_val: VectorLike | None,
    ) -> list[Dataset]:
        """Return the training set and any validation set, and set `do_early_stopping_`."""
        if (X_val is None) != (y_val is None):
            present, absent = ("X_val", "y_val") if y_val is None else ("y_val", "X_val")
            raise ValueError(f"{present} is provided, but {absent} was not provided.")
        self.do_early_stopping_ = bool(self.early_stopping)
        if X_val is not None and y_val is not None:
            if not self.early_stopping:
                raise ValueError(
                    "X_val and y_val are passed to fit while at the same time early_stopping is "
                    "False. Set it to 'auto' or True."
                )
            validation_set = self._encode_dataset(X_val, y_val, sample_weight_val)
            validation_set = self._prepare_dataset(validation_set, is_training=False)
            return [dataset, validation_set.drop_zero_weight_rows()]
        if self.early_stopping == "auto":
            self.do_early_stopping_ = len(dataset) > EARLY_STOPPING_ROWS
        if not self.do_early_stopping_ or self.validation_fraction is None:
            return [dataset]
        return list(dataset.split_rows(self.validation_fraction, is_classifier(self), self.seed_))

    def _create_tree_params(self) -> TreeParams:
        if self.monotonic_cst is not None and self.n_trees_per_iteration_ > 1:
            raise ValueError(
                "monotonic constraints are not supported for multiclass classification."
            )
        params = TreeParams(
            max_depth=resolve_limit(self.max_depth),
            max_leaf_nodes=resolve_limit(self.max_leaf_nodes),
            min_samples_leaf=resolve_limit(self.min_samples_leaf),
            min_child_weight=MIN_CHILD_WEIGHT,
            l2_regularization=float(self.l2_regularization),
            max_features=max(1, int(np.ceil(self.max_features * self.schema_.n_columns))),
            min_category_rows=MIN_CATEGORY_ROWS,
            category_smoothing=float(MIN_CATEGORY_ROWS),
        )
        schema = self.schema_
        return params.replace(
            monotonic=resolve_monotonic_constraints(self.monotonic_cst, schema),
            interaction_constraints=resolve_interaction_constraints(self.interaction_cst, schema),
        )

    def _resolve_loss(self) -> Loss:
        """Return the loss, and set `link_` and `link_scale_`."""
        if isinstance(self.loss, str):
            loss = self._create_named_loss()
            self.link_, self.link_scale_ = loss.link, loss.link_scale
            return loss
        self.link_, self.link_scale_ = get_link(self.loss)
        return convert_loss(self.loss, self.n_trees_per_iteration_)

    def _compute_init_score(self, loss: Loss, train_set: Dataset) -> Array:
        if self._has_trees:
            return np.zeros(loss.n_outputs)
        target = train_set.target.astype(np.float64)
        if isinstance(self.loss, str):
            return compute_sklearn_init_score(loss, target, train_set.weight)
        return np.ravel(self.loss.fit_intercept_only(target, train_set.weight))

    def _create_booster(
        self, datasets: list[Dataset], loss: Loss, thread_pool: ThreadPool
    ) -> Booster:
        tree_params, train_set = self._create_tree_params(), datasets[0]
        config = BoostConfig(
            tree_params,
            learning_rate=float(self.learning_rate),
            max_delta_step=1e150,  # The hessian sum of a tree without splits may be 0.
            interpolates_quantiles=True,
            tracks_loss=self.do_early_stopping_ and self.scoring == "loss" and loss.is_compiled,
            first_iteration=self._n_iterations,
            seed=self.seed_,
        )
        init_score = self._compute_init_score(loss, train_set)
        bin_mapper = fit_bin_mapper(
            train_set.features,
            self.schema_.n_categories,
            self.max_bins,
            thread_pool.size,
            BINNING_SAMPLE_ROWS,
        )
        bins = build_binned_matrix(bin_mapper, [part.features for part in datasets], thread_pool)
        add_row_major_bins(bins, thread_pool)
        labels, mask = self._create_booster_input(datasets)
        return Backend().create_booster(labels, bins, loss, config, init_score, mask, thread_pool)

    def _train_booster(self, booster: Booster, datasets: list[Dataset], loss: Loss) -> None:
        """Run the iterations, and append to `trees_`, `train_score_` and `validation_score_`."""
        scores = [self.train_score_.tolist(), self.validation_score_.tolist()][: len(datasets)]
        n_iterations = self.max_iter - self._n_iterations
        callbacks: list[Callback] = []
        if self.verbose > 1:
            callbacks.append(_IterationLogger(scores, self._n_iterations, self.max_iter))
        if self.do_early_stopping_:
            scorers = []
            if not booster.config.tracks_loss:
                scorers = [
                    self._create_scorer(booster, dataset, first_row)
                    for dataset, first_row in zip(datasets, (0, len(datasets[0])), strict=False)
                ]
            # `AbsoluteErrorLoss` is half of scikit-learn's.
            factor = 2.0 if type(loss) is AbsoluteErrorLoss else 1.0
            weight_sums = [len(d) if d.weight is None else d.weight.sum() for d in datasets]
            recorder = _ScoreRecorder(booster, scores, scorers, factor / np.array(weight_sums))
            stopping = ReferenceScoreStopping(
                self.n_iter_no_change, self.tol, scores[-1].copy(), len(datasets) == 1
            )
            train_boosters([recorder], n_iterations, [*callbacks, stopping])
        else:
            train_boosters([booster], n_iterations, callbacks)
        self.trees_ = append_trees(vars(self).get("trees_"), booster.get_trees())
        self.train_score_ = np.array(scores[0])
        if len(scores) > 1:
            self.validation_score_ = np.array(scores[1])

    def _create_scorer(
        self, booster: Booster, dataset: Dataset, first_row: int
    ) -> Callable[[], float]:
        """Return a function that computes the current score of `dataset`, whose rows start at the
        booster's row `first_row`."""
        rows = np.arange(len(dataset))

        def get_raw_scores() -> Array:
            return booster.get_raw_scores()[first_row + rows]

        if self.scoring == "loss":  # of a loss object that is not compiled
            loss, y_true = cast(SklearnLoss, self.loss), dataset.target.astype(np.float64)
            return lambda: -loss(y_true, convert_raw_scores(get_raw_scores()), dataset.weight)
        if first_row == 0 and len(rows) > SCORING_SAMPLE_ROWS:
            rows = resample(
                rows,
                n_samples=SCORING_SAMPLE_ROWS,
                replace=False,
                random_state=self.seed_,
                stratify=dataset.target if is_classifier(self) else None,
            )
        X = stack_columns(take_rows(dataset.features, rows)) if callable(self.scoring) else None
        numeric_schema = Schema([NUMBER] * self.schema_.n_columns)

        def prepare_copy(estimator: Self, predictions: Predictions) -> object:
            if X is None:  # A named scorer only predicts these rows, whose raw scores are known.
                estimator.__dict__["_compute_raw_scores"] = lambda *_: predictions.raw_scores
            else:  # `X` is already encoded.
                estimator.trees_ = append_trees(vars(self).get("trees_"), booster.get_trees())
                estimator.schema_ = numeric_schema
            return X

        metric = ScorerMetric(self, self.scoring, prepare_copy)
        return lambda: metric.compute_metric(
            dataset, Predictions(rows, get_raw_scores(), lambda: [booster.get_trees()])
        )

    @property
    def n_iter_(self) -> int:
        """The number of boosting iterations."""
        self._check_fitted()
        return self._n_iterations

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata requests. From scikit-learn 1.10 they include the validation set."""
        requests = super().get_metadata_routing()
        if hasattr(requests.fit, "add_auto_request"):
            requests.fit.add_auto_request("X_val", "y_val", "sample_weight_val")
        return requests

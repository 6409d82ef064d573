"""`BoostParams`: the parameters of a `Boost*` estimator as plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from boostwood.data.types import (
    Array,
    CategoricalFeatures,
    ClassWeights,
    ColumnKey,
    ColumnSelector,
    InteractionConstraints,
    MonotonicConstraints,
    PathLike,
)

# Maps the target and the raw scores to the gradient and the hessian.
type LossFunction = Callable[[Array, Array], object]
type Scorer = str | Callable[..., float]
type Scoring = Scorer | Sequence[str] | Mapping[str, Scorer] | None


def is_auto(value: object) -> bool:
    """Return whether `value` is "auto". Unlike `==`, this is safe for arrays."""
    return isinstance(value, str) and value == "auto"


def name_scorers(scoring: Scoring) -> dict[str, Scorer]:
    """Return the entries of `scoring` by their names in the history. The first stops training."""
    if scoring is None or isinstance(scoring, str):
        return {scoring or "loss": scoring or "loss"}
    if callable(scoring):
        return {"score": scoring}
    return dict(scoring) if isinstance(scoring, Mapping) else {name: name for name in scoring}


@dataclass(frozen=True, kw_only=True)
class BoostParams:
    """The validated parameters, as documented on the estimators. "auto" is not yet resolved."""

    is_classifier: bool = False
    loss: str | LossFunction
    loss_params: Mapping[str, object] = field(default_factory=dict)  # such as `quantile`
    n_estimators: int | str = "auto"
    learning_rate: float | str = "auto"
    max_depth: int | str | None = "auto"
    max_leaf_nodes: int | str | None = "auto"
    min_samples_leaf: int | str = "auto"
    min_hessian_leaf: float | str = "auto"
    min_split_gain: float = 0.0
    l1_regularization: float = 0.0
    l2_regularization: float | str = "auto"
    dropout_rate: float = 0.0
    dropout_skip_rate: float = 0.5
    subsample: float | str = "auto"
    max_features: float | str | None = "auto"
    max_bins: int | str = "auto"
    categorical_features: CategoricalFeatures = "auto"
    text_features: ColumnSelector | None = "auto"
    derived_columns: bool | str = "auto"
    monotonic_cst: MonotonicConstraints = None
    interaction_cst: InteractionConstraints = None
    offset_column: ColumnKey | None = None
    time_column: ColumnKey | None = "auto"
    scoring: Scoring = "loss"
    patience: int | str = "auto"
    checkpoint_directory: PathLike | None = None
    device: str = "cpu"
    n_jobs: int | None = None
    verbose: int = 0
    class_weight: str | ClassWeights | None = None
    intervals: bool = False
    min_validation_rows: int = 0  # `Auto*` trains on more folds, until they have this many rows

    @property
    def is_automatic(self) -> bool:
        """Whether training is in automatic mode, and not in fixed mode."""
        return is_auto(self.n_estimators)

    @property
    def uses_early_stopping(self) -> bool:
        return self.is_automatic or not is_auto(self.patience)

    @property
    def uses_derived_features(self) -> bool:
        return self.is_automatic if is_auto(self.derived_columns) else bool(self.derived_columns)

    def list_cpu_options(self) -> list[str]:
        """Return the names of the options in use that need the CPU of a single machine."""
        uses_checkpoints = self.checkpoint_directory is not None
        options = {"dropout_rate": self.dropout_rate, "checkpoint_directory": uses_checkpoints}
        return [name for name, is_used in options.items() if is_used]

    @property
    def scorers(self) -> dict[str, Scorer]:
        return name_scorers(self.scoring)

    @property
    def uses_metric(self) -> bool:
        """Whether `scoring` has an entry other than the loss."""
        return any(scorer != "loss" for scorer in self.scorers.values())

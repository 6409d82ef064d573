"""The checks of `Boost*` that involve several parameters or arguments of `fit`."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping

from boostwood.boosting.fit_input import FitInput
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.params import BoostParams
from boostwood.data.types import RandomStateLike
from boostwood.estimators.base import is_dask_collection

VALIDATION_SET_NAME = "The validation set"  # of X_val, in errors


def check_combinations(params: BoostParams, random_state: RandomStateLike) -> None:
    if params.dropout_rate and params.is_automatic:
        raise ValueError("dropout_rate needs an integer n_estimators, not 'auto'.")
    if params.device == "cuda" and (names := params.list_cpu_options()):
        raise ValueError(f'device="cuda" does not support {" or ".join(names)}.')
    if params.checkpoint_directory is not None and random_state is None:
        raise ValueError("checkpoint_directory needs a fixed random_state, not None.")


def check_fit_arguments(
    params: BoostParams,
    inputs: list[FitInput],
    monitored: Mapping[str, FitInput],
    previous: FittedState | None,
) -> None:
    if len({fit_input.offset is None for fit_input in inputs}) > 1:
        raise ValueError("With a validation set, pass both offset and offset_val, or neither.")
    for name, fit_input in monitored.items():
        if (fit_input.offset is None) != (inputs[0].offset is None):
            raise ValueError(f"validation_sets[{name!r}] needs an offset if and only if X has one.")
    if monitored and any(is_dask_collection(x.X) for x in [*inputs, *monitored.values()]):
        raise ValueError("Training on a cluster does not support validation_sets. Pass X_val.")
    metric_names = dict.fromkeys(["loss", *params.scorers])
    keys = Counter(f"{x}_{name}" for x in ["validation", *monitored] for name in metric_names)
    if duplicates := [key for key, count in keys.items() if count > 1]:
        raise ValueError(
            f"The names in validation_sets and scoring give history_ the key {duplicates[0]!r} "
            "twice. Rename a set or a scorer."
        )
    has_validation_rows = params.uses_early_stopping or len(inputs) > 1 or monitored
    if params.uses_metric and not (has_validation_rows or previous):
        raise ValueError(
            f"scoring={params.scoring!r} needs validation rows: set patience or "
            "n_estimators='auto', or pass X_val and y_val."
        )
    n_estimators = params.n_estimators
    if previous and (isinstance(n_estimators, str) or n_estimators < previous.n_iterations):
        raise ValueError(
            f"With warm_start, n_estimators must be an integer of at least the "
            f"{previous.n_iterations} iterations already fitted, not {n_estimators!r}."
        )


@contextlib.contextmanager
def name_invalid_set(name: str) -> Iterator[None]:
    """Add `name` to an error about a validation set, which would otherwise name only X or y."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error_class = ValueError if isinstance(error, ValueError) else TypeError
        raise error_class(f"{name} is invalid. {error}") from error

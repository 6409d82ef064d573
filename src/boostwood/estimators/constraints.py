"""Validation of an estimator's parameters against its `_parameter_constraints`.

The notation and the messages are scikit-learn's, whose own implementation is private.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, Protocol, cast

import numpy as np
from scipy import sparse

from boostwood.errors import InvalidParameterError

# The constraints of each parameter: types, intervals, options or None.
type ParameterConstraints = dict[str, list[object]]


class Constraint(Protocol):
    """A set of valid values. `str` describes it."""

    def is_satisfied_by(self, value: object) -> bool: ...


class RealNotInt(Real):
    """The type of a fraction, for a parameter whose integer values are counts."""


RealNotInt.register(float)


@dataclass(frozen=True)
class Interval:
    """The numbers of a type between two bounds. None stands for an infinite bound."""

    number_type: type
    left: float | None
    right: float | None
    closed: Literal["left", "right", "both", "neither"]

    def is_satisfied_by(self, value: object) -> bool:
        if not isinstance(value, self.number_type):
            return False
        number, (left, right) = cast(float, value), self._get_bounds()
        is_above = number >= left if self.closed in ("left", "both") else number > left
        is_below = number <= right if self.closed in ("right", "both") else number < right
        return is_above and is_below

    def _get_bounds(self) -> tuple[float, float]:
        cast_bound = int if self.number_type is Integral else float
        return (
            -np.inf if self.left is None else cast_bound(self.left),
            np.inf if self.right is None else cast_bound(self.right),
        )

    def __str__(self) -> str:
        noun = "an int" if self.number_type is Integral else "a float"
        opening = "[" if self.closed in ("left", "both") else "("
        closing = "]" if self.closed in ("right", "both") else ")"
        left, right = self._get_bounds()
        return f"{noun} in the range {opening}{left}, {right}{closing}"


@dataclass(frozen=True)
class StrOptions:
    options: Set[str]

    def is_satisfied_by(self, value: object) -> bool:
        return isinstance(value, str) and value in self.options

    def __str__(self) -> str:
        return f"a str among {{{', '.join(map(repr, sorted(self.options)))}}}"


@dataclass(frozen=True)
class HasMethods:
    methods: Sequence[str]

    def is_satisfied_by(self, value: object) -> bool:
        return all(callable(getattr(value, name, None)) for name in self.methods)

    def __str__(self) -> str:
        return f"an object implementing {' and '.join(map(repr, self.methods))}"


@dataclass(frozen=True)
class Hidden:
    """A constraint that error messages do not list."""

    constraint: object


def _is_array_like(value: object) -> bool:
    has_protocol = any(hasattr(value, name) for name in ("__len__", "shape", "__array__"))
    return has_protocol and not (np.isscalar(value) or sparse.issparse(value))


def _is_boolean(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_iterable(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


_PREDICATES: dict[object, str] = {
    _is_array_like: "an array-like",
    _is_boolean: "a bool",
    _is_iterable: "an iterable",
    callable: "a callable",
}
_ALIASES: dict[str, list[object]] = {
    "array-like": [_is_array_like],
    "boolean": [_is_boolean],
    "verbose": [Interval(Integral, 0, None, "left"), _is_boolean],
    "random_state": [Interval(Integral, 0, 2**32 - 1, "both"), np.random.RandomState, None],
    "cv_object": [
        Interval(Integral, 2, None, "left"),
        HasMethods(["split", "get_n_splits"]),
        _is_iterable,
        None,
    ],
}


def validate_parameter_constraints(
    constraints: Mapping[str, Sequence[object]], params: Mapping[str, object], caller_name: str
) -> None:
    """Raise `InvalidParameterError` for the first of `params` that satisfies no constraint.

    A constraint is a `Constraint`, a type, `callable`, None, or a key of `_ALIASES`.
    """
    for name, value in params.items():
        if (options := constraints.get(name)) and not any(_is_satisfied(c, value) for c in options):
            *others, last = (text for option in options for text in _describe_constraint(option))
            expected = f"{', '.join(others)} or {last}" if others else last
            raise InvalidParameterError(
                f"The {name!r} parameter of {caller_name} must be {expected}. "
                f"Got {value!r} instead."
            )


def _is_satisfied(constraint: object, value: object) -> bool:
    if isinstance(constraint, Hidden):
        return _is_satisfied(constraint.constraint, value)
    if constraint is None:
        return value is None
    if isinstance(constraint, str):
        return any(_is_satisfied(option, value) for option in _ALIASES[constraint])
    if isinstance(constraint, type):
        return isinstance(value, constraint)
    if callable(constraint):
        return cast(Callable[[object], bool], constraint)(value)
    return cast(Constraint, constraint).is_satisfied_by(value)


def _describe_constraint(constraint: object) -> list[str]:
    if isinstance(constraint, Hidden):
        return []
    if isinstance(constraint, str):
        return [text for option in _ALIASES[constraint] for text in _describe_constraint(option)]
    if isinstance(constraint, type):
        name = {"Integral": "int", "Real": "float"}.get(constraint.__name__, constraint.__name__)
        return [f"an instance of {name!r}"]
    return [_PREDICATES[constraint] if callable(constraint) else str(constraint)]

"""Saving and loading estimators without pickle.

An estimator is stored as its class name, its parameters and its fitted attributes, under the names
in `io.names`. Loading instantiates only the classes listed there and boostwood's estimators, and
executes no code from the file.
"""

import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

import boostwood
from boostwood.data.extraction import Extractor
from boostwood.data.schema import Schema
from boostwood.data.types import PathLike
from boostwood.io.archive import read_archive, write_archive
from boostwood.io.categories.pruning import prune_categories
from boostwood.io.checks import require_type, require_valid
from boostwood.io.format_versions import CONVERTED_CLASSES, OMITTED_DEFAULTS, find_format_version
from boostwood.io.names import (
    OPTIONAL_FIELDS,
    RECORDS,
    SKLEARN_MODULES,
    get_stored_names,
)
from boostwood.io.tree_encoding import (
    decode_sparse_trees,
    decode_trees,
    encode_sparse_trees,
    encode_trees,
)
from boostwood.io.validation import check_fitted_state, check_sklearn_state
from boostwood.model.sparse_trees import SparseTrees
from boostwood.model.trees import Trees

# Stored in place of a callable parameter. The text is part of the format.
UNSAVED = "<a function, which a model file does not keep>"

_RECORD_KINDS = {path: kind for kind, (path, _) in RECORDS.items()}


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("__")


def get_fitted_attributes(estimator: BaseEstimator) -> dict[str, object]:
    return {name: value for name, value in vars(estimator).items() if is_fitted_name(name)}


def save(estimator: BaseEstimator, path: PathLike) -> None:
    document = _encode_value(prune_categories(estimator))
    write_archive(path, document, find_format_version(document))


def load(path: PathLike) -> Any:
    """Load an estimator from a file that its `save` method wrote.

    The file holds no pickle, so loading it executes no code from it. Every later release of
    boostwood loads it.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The fitted estimator, of the class that was saved. A callable parameter, such as a custom
        loss, is not restored: set it again before another `fit`.

    Raises
    ------
    ValueError
        If the file is not a model file, is truncated or altered, or has a newer format.

    Examples
    --------
    >>> import tempfile
    >>> from boostwood import DecisionTreeRegressor, load
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     DecisionTreeRegressor().fit([[0], [1]], [10, 30]).save(f"{directory}/model.bw")
    ...     load(f"{directory}/model.bw").predict([[1]])
    array([30.])
    """
    document = read_archive(path)
    try:
        estimator = _decode_value(document)
    except ValueError as error:
        raise ValueError(f"{path} cannot be loaded. {error}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is not a valid boostwood model: {error!r}.") from None
    if not (_is_boostwood_estimator(estimator) and "schema_" in vars(estimator)):
        raise ValueError(f"{path} does not hold a fitted boostwood model.")
    return estimator


def _get_estimator_class(name: str) -> type[BaseEstimator] | None:
    value = getattr(boostwood, name) if name in (*boostwood.__all__, *CONVERTED_CLASSES) else None
    return value if isinstance(value, type) and issubclass(value, BaseEstimator) else None


def _is_boostwood_estimator(value: object) -> bool:
    return type(value) is _get_estimator_class(type(value).__name__)


def _get_sklearn_class(name: str) -> type:
    sklearn_class: type = pkgutil.resolve_name(f"sklearn.{SKLEARN_MODULES[name]}:{name}")
    return sklearn_class


def _encode_value(value: object) -> object:
    """Return `value` as plain data. Every dict in the result has a "kind", even a user's dict."""
    name = type(value).__name__
    if isinstance(value, Schema):
        extractors = {"extractors": _encode_value(value.extractors)} if value.extractors else {}
        return {"kind": "Schema", "state": value.to_document(), **extractors}
    if isinstance(value, SparseTrees):
        return {"kind": "SparseTrees", "state": encode_sparse_trees(value)}
    if isinstance(value, Trees):
        return {"kind": "Trees", "state": encode_trees(value)}
    if kind := _RECORD_KINDS.get(f"{type(value).__module__}.{name}"):
        fields = {key: attrgetter(field)(value) for key, field in RECORDS[kind][1].items()}
        state = {k: _encode_value(v) for k, v in fields.items() if k not in OPTIONAL_FIELDS or v}
        return {"kind": kind, "state": state}
    is_sklearn = name in SKLEARN_MODULES and type(value) is _get_sklearn_class(name)
    if is_sklearn and not hasattr(value, "tree_"):
        return {"kind": "sklearn", "class": name, "state": _encode_parameters(vars(value))}
    if isinstance(value, BaseEstimator):
        return _encode_estimator(value)
    if isinstance(value, dict):
        return {"kind": "dict", "state": [_encode_value(pair) for pair in value.items()]}
    if isinstance(value, set | frozenset | range):
        return [_encode_value(item) for item in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_encode_value, value))
    return value


def _encode_parameters(parameters: Mapping[str, object]) -> dict[str, object]:
    """Encode each value. Callables and random generators affect only training, and are dropped."""

    def encode_parameter(value: object) -> object:
        if isinstance(value, np.random.RandomState):
            return None
        if callable(value):
            return UNSAVED
        if isinstance(value, dict):
            value = {key: UNSAVED if callable(item) else item for key, item in value.items()}
        return _encode_value(np.asarray(value) if hasattr(value, "to_numpy") else value)

    return {name: encode_parameter(value) for name, value in parameters.items()}


def _encode_estimator(estimator: BaseEstimator) -> dict[str, object]:
    class_name = type(estimator).__name__
    if not _is_boostwood_estimator(estimator):
        raise TypeError(
            f"A {type(estimator).__module__}.{class_name} cannot be stored without pickle. "
            "Use boostwood's estimators as members, or pickle the model."
        )
    parameters = _encode_parameters(estimator.get_params(deep=False))
    parameters.pop("device", None)  # A file must load and predict on a machine without a GPU.
    parameters.pop("checkpoint_directory", None)  # A refit must not write where a file says.
    for name, default in OMITTED_DEFAULTS:
        if isinstance(value := parameters.get(name, ()), str | Real | None) and value == default:
            del parameters[name]
    stored_names, attributes = get_stored_names(class_name), get_fitted_attributes(estimator)
    attributes |= {name: value for name, value in vars(estimator).items() if name in stored_names}
    # `estimators_` holds the same members, so only their names are stored.
    if isinstance(members := attributes.pop("named_estimators_", None), dict):
        attributes["dropped"] = {name: isinstance(member, str) for name, member in members.items()}
    # An attribute that a user added keeps its name.
    state = {stored_names.get(k, k): _encode_value(v) for k, v in attributes.items()}
    return {"kind": "estimator", "class": class_name, "parameters": parameters, "state": state}


def _decode_value(value: object) -> object:
    if isinstance(value, list | tuple):
        return type(value)(map(_decode_value, value))
    if not isinstance(value, dict):
        return value
    state = value["state"]
    match value["kind"]:
        case "dict":
            return dict(require_type(_decode_value(pair), "dict", tuple) for pair in state)
        case "Schema":
            return Schema.from_document(
                state, [*map(_decode_extractor, value.get("extractors", ()))]
            )
        case "Trees":
            return decode_trees(state)
        case "SparseTrees":
            return decode_sparse_trees(state)
        case "sklearn":
            instance = _get_sklearn_class(value["class"])()
            vars(instance).update(_decode_fields(state))
            check_sklearn_state(vars(instance))
            return instance
        case "estimator":
            return _decode_estimator(value["class"], value["parameters"], state)
    return _decode_record(value["kind"], state)


def _decode_extractor(value: object) -> Extractor:
    extractor = _decode_value(value)
    if not (isinstance(extractor, Extractor) and extractor.is_valid()):
        raise ValueError("The model's schema is malformed: an extractor is invalid.")
    return extractor


def _decode_record(kind: str, state: Mapping[str, object]) -> object:
    path, names = RECORDS[kind]
    fields = {names[key]: value for key, value in _decode_fields(state).items()}
    record = pkgutil.resolve_name(path)(**{k: v for k, v in fields.items() if "." not in k})
    for name, value in fields.items():
        if "." in name:
            outer, inner = name.split(".")
            record = replace(record, **{outer: replace(getattr(record, outer), **{inner: value})})
    return record


def _decode_fields(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: _decode_value(value) for name, value in fields.items()}


def _decode_estimator(
    class_name: str, parameters: Mapping[str, object], encoded_state: Mapping[str, object]
) -> BaseEstimator:
    if (estimator_class := _get_estimator_class(class_name)) is None:
        raise ValueError(f"The file holds a {class_name!r}, which this boostwood does not know.")
    estimator, state = estimator_class(**_decode_fields(parameters)), _decode_fields(encoded_state)
    if state:
        check_fitted_state(state)
    python_names = {stored: name for name, stored in get_stored_names(class_name).items()}
    for key, value in state.items():
        if key in python_names:
            vars(estimator)[python_names[key]] = value
        elif is_fitted_name(key):
            require_valid(key not in python_names.values(), key)  # It would bypass validation.
            vars(estimator)[key] = value
    if "estimators_" in state:
        is_dropped = require_type(state.get("dropped"), "dropped", dict)
        names = [name for name in is_dropped if not is_dropped[name]]
        estimator.named_estimators_ = Bunch(**dict.fromkeys(is_dropped, "drop"))
        estimator.named_estimators_.update(zip(names, estimator.estimators_, strict=True))
    return estimator

"""Choosing the reader for an object by its class, and for a file by its content."""

import bz2
import codecs
import json
import lzma
import os
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from boostwood.data.types import TableLike
from boostwood.io.convert import catboost_formats
from boostwood.io.convert.catboost import convert_catboost_file, convert_catboost_object
from boostwood.io.convert.conversion import Conversion
from boostwood.io.convert.fields import Field
from boostwood.io.convert.lightgbm import convert_lightgbm_object, convert_lightgbm_text
from boostwood.io.convert.pickles import read_pickle
from boostwood.io.convert.sklearn import convert_sklearn_object
from boostwood.io.convert.xgboost import (
    convert_xgboost_document,
    convert_xgboost_object,
    parse_xgboost_content,
)
from boostwood.io.convert.xgboost_binary import is_xgboost_binary
from boostwood.limits import BASE_MODEL_BYTES, MAX_EXPANSION, MAX_MODEL_BYTES, check_limit

type _Converter = Callable[[Field, TableLike | None], Conversion]


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


# By package: the converter, and the attributes of which a fitted model has one.
_CONVERTERS: dict[str | None, tuple[_Converter, tuple[str, ...]]] = {
    "lightgbm": (convert_lightgbm_object, ("_Booster", "_handle", "handle")),
    "xgboost": (convert_xgboost_object, ("_Booster", "handle")),
    "catboost": (convert_catboost_object, ("__model",)),
    "sklearn": (convert_sklearn_object, ("n_features_in_", "steps")),
}
_DECOMPRESSORS: dict[bytes, Callable[[], _Decompressor]] = {
    **dict.fromkeys((b"\x1f\x8b", b"\x78"), partial(zlib.decompressobj, zlib.MAX_WBITS | 32)),
    **dict.fromkeys((b"\xfd7zXZ", b"\x5d\x00"), partial(lzma.LZMADecompressor, memlimit=2**30)),
    b"BZh": bz2.BZ2Decompressor,
}
# What a parser or NumPy raises for a malformed value.
_DAMAGE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    StopIteration,
    TypeError,
)
_DECOMPRESSION_ERRORS = (OSError, lzma.LZMAError, zlib.error)


def convert_source(source: object, X: TableLike | None) -> Conversion:
    """Convert a model object, the file at the path `source`, or a file's content."""
    if isinstance(source, str) and ("\n" in source or source.startswith('{"')):
        source = source.encode()
    with np.errstate(all="ignore"):  # Numbers are validated after they are converted.
        if isinstance(source, bytes | bytearray):
            name, content = "the serialized model", bytes(source)
        elif isinstance(source, str | os.PathLike):
            check_limit(os.path.getsize(source), MAX_MODEL_BYTES, "bytes in a model file")
            name, content = str(source), Path(source).read_bytes()
        else:
            return _convert_object(Field(source), X)
        try:
            return _convert_content(_decompress_content(content), X)
        except ValueError as error:
            raise ValueError(f"Cannot convert {name}. {error}") from None
        except (*_DAMAGE_ERRORS, *_DECOMPRESSION_ERRORS) as error:
            reason = str(error)[:200].rstrip(".") or type(error).__name__
            raise ValueError(f"Cannot convert {name}. The model is malformed: {reason}.") from None


def _decompress_content(content: bytes) -> bytes:
    for magic, create_decompressor in _DECOMPRESSORS.items():
        # XGBoost's binary format starts with a float, which can have any bytes.
        if content.startswith(magic) and not is_xgboost_binary(content):
            limit = min(BASE_MODEL_BYTES + MAX_EXPANSION * len(content), MAX_MODEL_BYTES)
            result = (decompressor := create_decompressor()).decompress(content, limit)
            if not decompressor.eof:
                raise ValueError(f"It is truncated, or decompresses to over {limit:,} bytes.")
            return result
    return content


def _convert_content(content: bytes, X: TableLike | None) -> Conversion:
    if content.startswith(catboost_formats.MAGIC):
        return convert_catboost_file(catboost_formats.read_catboost_binary(content), X)
    if content[:1] == b"\x80" and content[1:2] in b"\2\3\4\5" and content.endswith(b"."):
        return _convert_pickled_object(Field(read_pickle(content)), X)
    if (document := parse_xgboost_content(content)) is not None:
        return convert_xgboost_document(document, X)
    content = content.removeprefix(codecs.BOM_UTF8).lstrip()
    if content.startswith((b"tree\n", b"tree\r\n")):
        return convert_lightgbm_text(content.decode(), X)
    document = Field(json.loads(content) if content.startswith(b"{") else {})
    if "learner" in document or "Model" in document:
        return convert_xgboost_document(document, X)
    if "features_info" in document:
        return convert_catboost_file(catboost_formats.read_catboost_document(document), X)
    if "tree_info" in document or content.startswith(b"booster[") or b'"nodeid"' in content[:100]:
        raise ValueError("It is the output of dump_model, which is incomplete. Use save_model.")
    raise ValueError(
        "It is not a model file of LightGBM, XGBoost or CatBoost, nor a complete pickle of a model."
    )


def _get_package(source: Field) -> str | None:
    """Return the package that defines the class of `source`, unless it is a library's table."""
    is_table = source.class_name in ("Dataset", "DMatrix", "QuantileDMatrix", "Pool")
    return None if is_table else source.class_path.partition(".")[0]


def _convert_pickled_object(source: Field, X: TableLike | None) -> Conversion:
    if _get_package(source) not in _CONVERTERS:
        raise ValueError(f"It holds a {source.class_path}, which is not a supported model.")
    return _convert_object(source, X)


def _convert_object(source: Field, X: TableLike | None) -> Conversion:
    if (package := _get_package(source)) not in _CONVERTERS:
        raise TypeError(
            "source must be a model of LightGBM, XGBoost, CatBoost or scikit-learn, or the path or "
            f"content of its file, not a {source.class_path}."
        )
    if package == "sklearn" and "best_estimator_" in source:
        return _convert_pickled_object(source["best_estimator_"], X)
    convert, fitted_attributes = _CONVERTERS[package]
    if not any(name in source for name in fitted_attributes):
        raise ValueError(f"This {source.class_name} is not a fitted model.")
    return convert(source, X)

"""Converting columns to and from the schema document of a model file, with validation.

The string keys are part of the file format.
"""

from collections.abc import Sequence

import numpy as np

from boostwood.data.columns import NUMBER, NUMBER32, Column, Kind
from boostwood.data.date_text import DATE_ORDERS
from boostwood.data.exact_columns import ExactColumn, HashedColumn
from boostwood.data.time_zones import load_zone
from boostwood.limits import MAX_CATEGORIES, MAX_COLUMNS, MAX_EXACT_CATEGORIES

# These are separate kinds in the file, so that a release without them rejects the model.
ORDINAL, GROUPED, ZONED = "ordinal category", "grouped category", "zoned datetime"
_KINDS: dict[str, Kind] = {"number": "number", "datetime": "datetime", "duration": "duration"}
_KINDS |= dict.fromkeys(("category", ORDINAL, GROUPED), "category")
ORDERED_DATE = "datetime from text"
_KINDS[ZONED] = _KINDS[ORDERED_DATE] = "datetime"
# The columns of converted models. Their entry has the key "ordinal".
_EXACT_CLASSES = {"exact category": ExactColumn, "hashed category": HashedColumn}
_EXACT_KINDS = {column_class: kind for kind, column_class in _EXACT_CLASSES.items()}
_KINDS |= dict.fromkeys(_EXACT_CLASSES, "category")


def check_field(is_valid: bool, key: str) -> None:
    if not is_valid:
        raise _create_field_error(key)


def get_field[T](document: object, key: str, expected_type: type[T]) -> T:
    """Return `document[key]`, which must be an `expected_type`. A bool is not an int."""
    value = document.get(key) if isinstance(document, dict) else None
    if not isinstance(value, expected_type) or (type(value) is bool and expected_type is int):
        raise _create_field_error(key)
    return value


def _create_field_error(key: str) -> ValueError:
    return ValueError(f"The model's schema is malformed: the field {key!r} is missing or invalid.")


def write_columns(columns: Sequence[Column]) -> dict[str, object]:
    """Return a float32 flag for every column, and an entry for each non-default column."""
    entries = [
        _write_column(index, column)
        for index, column in enumerate(columns)
        if column.is_all_missing or column.from_text or not column.is_passthrough
    ]
    return {"float32": np.array([column.float32 for column in columns]), "described": entries}


def _write_column(index: int, column: Column) -> dict[str, object]:
    entry: dict[str, object] = {
        "position": index,
        "kind": ORDINAL if column.ordinal else GROUPED if column.groups else column.kind,
        "levels": list(column.levels),
        "origin": column.origin,
        "blank": column.is_all_missing,
    }
    if column.groups:
        entry["groups"] = np.array(column.groups, np.uint8)
    if column.time_zone:
        entry |= {"kind": ZONED, "time_zone": column.time_zone}
    if column.date_order:
        entry |= {"kind": ORDERED_DATE, "date_order": column.date_order}
    if isinstance(column, ExactColumn):
        entry |= {"kind": _EXACT_KINDS[type(column)], "ordinal": column.ordinal}
    if column.from_text:
        entry["from_text"] = True
    if column.unknown_rate is not None:
        entry["unknown_rate"] = column.unknown_rate
    return entry


def read_columns(document: object) -> list[Column]:
    """Invert `write_columns`. Raise ValueError if `document` is malformed."""
    flags = get_field(document, "float32", np.ndarray)
    check_field(
        flags.dtype == bool and flags.ndim == 1 and 0 < len(flags) <= MAX_COLUMNS, "float32"
    )
    columns = [NUMBER32 if flag else NUMBER for flag in flags.tolist()]
    for entry in get_field(document, "described", list):
        index = get_field(entry, "position", int)
        check_field(0 <= index < len(columns), "position")
        columns[index] = _read_column(entry, bool(flags[index]))
    return columns


def _read_column(entry: dict[str, object], float32: bool) -> Column:
    stored_kind, origin = get_field(entry, "kind", str), get_field(entry, "origin", int)
    check_field(stored_kind in _KINDS, "kind")
    check_field(origin.bit_length() < 1024, "origin")
    kind, categories = _KINDS[stored_kind], tuple(get_field(entry, "levels", list))
    check_field(all(type(x) in (str, int, float, bool) and x == x for x in categories), "levels")
    max_categories = MAX_CATEGORIES if kind == "category" else 0
    if is_exact := stored_kind in _EXACT_CLASSES:
        max_categories = MAX_EXACT_CATEGORIES
    check_field(len(set(categories)) == len(categories) <= max_categories, "levels")
    from_text = "from_text" in entry and get_field(entry, "from_text", bool)
    check_field(not from_text or kind == "number", "from_text")
    rate = None if entry.get("unknown_rate") is None else get_field(entry, "unknown_rate", float)
    check_field(rate is None or 0 <= rate <= 1, "unknown_rate")
    check_field((stored_kind == GROUPED) == ("groups" in entry), "groups")
    groups: tuple[int, ...] = ()
    if stored_kind == GROUPED:
        array = get_field(entry, "groups", np.ndarray)
        check_field(array.dtype == np.uint8 and array.shape == (len(categories),), "groups")
        groups = tuple(array.tolist())
    all_missing = get_field(entry, "blank", bool)
    ordinal = get_field(entry, "ordinal", bool) if is_exact else stored_kind == ORDINAL
    if zone := get_field(entry, "time_zone", str) if stored_kind == ZONED else None:
        load_zone(zone)  # raises if it is unknown
    order = next((x for x in DATE_ORDERS if x == entry.get("date_order")), None)
    check_field((stored_kind == ORDERED_DATE) == (order is not None), "date_order")
    return _EXACT_CLASSES.get(stored_kind, Column)(
        kind,
        categories,
        origin,
        float32,
        all_missing,
        from_text,
        ordinal,
        groups,
        rate,
        zone,
        order,
    )

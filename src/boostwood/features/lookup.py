"""Features that are looked up in a hash table, by a key that is computed from several columns.

Converted models use them for CatBoost's statistics of category combinations, and for categorical
splits that do not fit in a bitset.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.native import allocate_local, prevent_vectorization
from boostwood._jit.struct import Int64s, Struct, create_array_type
from boostwood.data.columns import NUMBER, Column
from boostwood.data.types import Array

# The operations, which map a column's value x to an integer. GREATER is 0 for NaN, and NOT_AT_MOST
# is 1. TRUNCATE and FLOOR ignore the operand, clip x to MAX_CODE, and map NaN to MISSING_CODE.
TRUNCATE, FLOOR, EQUAL, GREATER, NOT_AT_MOST = range(5)
MAX_CODE, MISSING_CODE = 2**32, 2**33

_BLOCK_ROWS = 512
# A probe that continues is a mispredicted branch, so small tables are mostly empty.
_SLOTS_PER_KEY, _MAX_EMPTY_SLOTS = 8, 1 << 12
_FIBONACCI = np.uint64(0x9E3779B97F4A7C15)
_TERM = np.dtype([("operation", "i8"), ("operand", "f8"), ("multiplier", "u8"), ("code_row", "i8")])
_SLOT = np.dtype([("key", "i8"), ("row", "u4")])  # The row of an empty slot is 0.


@dataclass(frozen=True, eq=False)
class LookupTable:
    """A row's key is the sum, modulo 2**64, of each term's multiplier times its integer.

    Term `i` applies `operations[i]` to the column `columns[i]` and to `operands[i]`. The features
    are `values[k + 1]` for the key `keys[k]`, and `values[0]` for any other key.
    """

    columns: Array
    operations: Array
    operands: Array
    multipliers: Array  # int64
    keys: Array  # int64
    values: Array  # float32, [key, feature]
    # What each feature measures. If empty, the features are codes for categorical splits.
    statistics: list[str]


class _PackedTables(Struct):
    terms: Annotated[np.ndarray, create_array_type(_TERM)]
    rounded_terms: Int64s  # For each row of codes, a term that rounds its column.
    slots: Annotated[np.ndarray, create_array_type(_SLOT)]
    values: Annotated[np.ndarray, create_array_type(np.float32)]
    shifts: Int64s  # [table]: 64 minus the bits of a slot index.
    # The first index of each table, followed by the total count.
    first_term: Int64s
    first_slot: Int64s
    first_value: Int64s
    first_feature: Int64s


@dataclass(frozen=True)
class Lookups:
    """The features of `tables`, in order."""

    tables: list[LookupTable] = field(default_factory=list)

    @property
    def columns(self) -> Array:
        return np.concatenate([np.zeros(0, np.int64), *(table.columns for table in self.tables)])

    def __len__(self) -> int:
        return sum(table.values.shape[1] for table in self.tables)

    def __reduce__(self) -> tuple[object, ...]:
        return Lookups, (self.tables,)  # without `_packed`

    def get_source_columns(self) -> list[Array]:
        """Return the categorical columns of each key, among which CatBoost divides SHAP values."""
        sources = ((np.unique(t.columns[t.operations <= FLOOR]), t) for t in self.tables)
        return [columns for columns, table in sources for _ in range(table.values.shape[1])]

    def get_feature_names(self, column_names: Sequence[str]) -> list[str]:
        names = []
        for table in self.tables:
            terms = zip(table.columns, table.operations, table.operands, strict=True)
            key = ", ".join(_format_term(column_names[j], *term) for j, *term in terms)
            by_statistic = [f"{statistic} by {{{key}}}" for statistic in table.statistics]
            names += by_statistic or [key] * table.values.shape[1]
        return names

    def describe_features(self, columns: Sequence[Column]) -> list[Column]:
        """Return the type of each feature. A code is a group of its column's categories."""
        return [column for t in self.tables for column in _describe_table(t, columns[t.columns[0]])]

    def fill_features(self, table: Array, indices: Array, out: Array) -> None:
        codes = np.empty((len(self._packed.rounded_terms), _BLOCK_ROWS), np.uint64)
        _fill_lookups(self._packed, table, indices, codes, out)

    @cached_property
    def _packed(self) -> _PackedTables:
        tables = self.tables
        n_keys = np.array([len(table.keys) for table in tables])
        n_bits = np.frexp(2 * n_keys + np.minimum(_SLOTS_PER_KEY * n_keys, _MAX_EMPTY_SLOTS) + 1)[1]
        n_bits, terms = n_bits.astype(np.int64), np.concatenate([*map(_pack_terms, tables)])
        rounded = np.flatnonzero(terms["operation"] <= FLOOR)
        definitions = 2 * self.columns[rounded] + terms["operation"][rounded]
        _, firsts, terms["code_row"][rounded] = np.unique(definitions, True, True)
        first_slot = np.cumsum([0, *(1 << n_bits)])
        packed = _PackedTables(
            terms=terms,
            rounded_terms=rounded[firsts],
            slots=np.zeros(first_slot[-1], _SLOT),
            values=np.concatenate([table.values.ravel() for table in tables]),
            shifts=64 - n_bits,
            first_term=np.cumsum([0, *(len(table.columns) for table in tables)]),
            first_slot=first_slot,
            first_value=np.cumsum([0, *(table.values.size for table in tables)]),
            first_feature=np.cumsum([0, *(table.values.shape[1] for table in tables)]),
        )
        for index, table in enumerate(tables):
            _insert_keys(packed, index, table.keys.copy())
        return packed


def _format_term(name: str, operation: int, operand: float) -> str:
    return f"{name} > {operand:.6g}" if operation in (GREATER, NOT_AT_MOST) else name


def _describe_table(table: LookupTable, column: Column) -> list[Column]:
    if table.statistics:
        return [NUMBER] * len(table.statistics)
    keys = table.keys[:-1].tolist()  # The last is MISSING_CODE.
    if column.kind == "category":
        indices = column.find_indices(table.keys[:-1]).tolist()
        keys = [
            column.levels[i] if i >= 0 else f"#{key}" for i, key in zip(indices, keys, strict=True)
        ]
    groups = table.values[:-1].T.astype(int).tolist()
    return [Column("category", ("(other)", *keys), groups=tuple(codes)) for codes in groups]


def _pack_terms(table: LookupTable) -> Array:
    terms = np.zeros(len(table.columns), _TERM)
    terms["operation"], terms["operand"] = table.operations, table.operands
    terms["multiplier"] = table.multipliers
    return terms


@inline
def _find_slot(slots: np.ndarray, shift: int, key: int) -> int:
    """Return the index of the slot that holds `key`, or else of an empty one."""
    index = np.int64(np.uint64(key) * _FIBONACCI >> np.uint64(shift))
    while (slots[index].key != key) & (slots[index].row != 0):
        index = (index + 1) & (len(slots) - 1)
    return int(index)


@kernel
def _insert_keys(packed: _PackedTables, table: int, keys: np.ndarray) -> None:
    slots = packed.slots[packed.first_slot[table] : packed.first_slot[table + 1]]
    for k in range(len(keys)):
        slot = slots[_find_slot(slots, packed.shifts[table], keys[k])]
        slot.key, slot.row = keys[k], k + 1


@helper
def _round_values(operation: int, values: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(values)):
        x = min(max(values[i], -MAX_CODE), MAX_CODE) if values[i] == values[i] else MISSING_CODE
        codes[i] = np.int64(np.floor(x) if operation == FLOOR else x)


@helper
def _add_term(term: np.record, values: np.ndarray, codes: np.ndarray, keys: np.ndarray) -> None:
    operation, operand, multiplier = term.operation, term.operand, term.multiplier
    zero = np.uint64(0)
    for i in range(len(values) if operation <= FLOOR else 0):
        keys[i] += multiplier * codes[i]
    for i in range(len(values) if operation == EQUAL else 0):
        keys[i] += multiplier if values[i] == operand else zero
    for i in range(len(values) if operation == GREATER else 0):
        keys[i] += multiplier if values[i] > operand else zero
    for i in range(len(values) if operation == NOT_AT_MOST else 0):
        keys[i] += zero if values[i] <= operand else multiplier


@helper
def _write_features(
    packed: _PackedTables, t: int, keys: np.ndarray, out: np.ndarray, start: int
) -> None:
    """Look up `keys` in table `t`. Each is replaced by the offset of its values."""
    slots, shift = packed.slots[packed.first_slot[t] : packed.first_slot[t + 1]], packed.shifts[t]
    first, width = packed.first_feature[t], packed.first_feature[t + 1] - packed.first_feature[t]
    for i in range(len(keys)):
        keys[i] = slots[_find_slot(slots, shift, keys[i])].row * width
    for k in range(width):
        values, feature = packed.values[packed.first_value[t] + k :], out[first + k, start:]
        for i in range(len(keys)):
            feature[i] = values[keys[i]]
            prevent_vectorization()


@kernel
def _fill_lookups(
    packed: _PackedTables,
    table: np.ndarray,
    indices: np.ndarray,
    codes: np.ndarray,
    out: np.ndarray,
) -> None:
    keys = allocate_local(np.uint64, _BLOCK_ROWS)
    for start in range(0, out.shape[1], _BLOCK_ROWS):
        n = min(_BLOCK_ROWS, out.shape[1] - start)
        for row in range(len(codes)):
            term = packed.rounded_terms[row]
            values = table[indices[term], start : start + n]
            _round_values(packed.terms[term].operation, values, codes[row])
        for t in range(len(packed.shifts)):
            for i in range(n):
                keys[i] = 0
            for term in range(packed.first_term[t], packed.first_term[t + 1]):
                values = table[indices[term], start : start + n]
                _add_term(packed.terms[term], values, codes[packed.terms[term].code_row], keys)
            _write_features(packed, t, keys[:n], out, start)

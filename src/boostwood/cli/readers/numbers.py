"""Parsing of formatted numbers, such as 1,234.5, 1.234,5, (12), 12 %, $1.2M and 1,137 km."""

import re
from collections.abc import Iterable

import polars as pl

from boostwood.cli.readers.column_format import ColumnFormat, Parses
from boostwood.cli.readers.options import DecimalMark

_CURRENCY = (
    r"(?:[A-Z]{0,2}\p{Sc}|Rs\.?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR)"
)
_QUANTITY_PATTERN = (
    rf"^(?<start>[-+(]?)(?:(?<prefix>{_CURRENCY}) ?)?"
    r"(?<number>[-+(]?(?:[\d.,][\d.,' \u2019]*?(?:[eE][-+]?\d+)?|(?i:inf|infinity))[-)]?)"
    r" ?(?<suffix>[\p{L}\p{Sc}%‰°/][\p{L}\p{Sc}°/·. ]{0,15}[23]?)?(?<end>[-)]?)$"
)
_MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "m": 1e6, "mn": 1e6, "B": 1e9, "bn": 1e9}
_MAGNITUDE_PATTERN = rf"^({'|'.join(_MAGNITUDES)})(?:$| (.+)|(\p{{Sc}})$)"
_UNAMBIGUOUS_POINT = re.compile(r"(?![-+]?[1-9]\d{0,2}\.\d{3}$)[-+]?\d*\.\d")


def infer_number_format(values: pl.Series) -> ColumnFormat:
    """Return the format with the most frequent unit of `values`."""
    parts = _split_quantities(values)
    magnitudes = parts["suffix"].str.extract(_MAGNITUDE_PATTERN)
    # Without a currency or another multiplier, "m" is a unit and "B" is part of a code.
    is_certain = ~magnitudes.is_in(["m", "B"]) | parts["prefix"].is_not_null()
    has_magnitudes = (magnitudes.is_not_null() & is_certain).any()
    units = _extract_units(parts, has_magnitudes)[0].drop_nulls()
    unit = units.mode().sort()[0] if len(units) else ""
    unit = "th" if unit in ("st", "nd", "rd") else unit
    if len(unit) == 1 and unit.isalpha():  # Codes, such as the seats 1A, 1B and 1K.
        has_magnitudes = False
    if 2 * len(units) < values.count() and not is_currency(unit):
        unit = ""
    column_format: ColumnFormat = {"kind": "number", "unit": unit}
    return {**column_format, "magnitudes": True} if has_magnitudes else column_format


def parse_numbers(values: pl.Series, column_format: ColumnFormat) -> Parses:
    """Parse `values` with each decimal mark. A value in another unit becomes null."""
    parts = _split_quantities(values)
    units, multipliers = _extract_units(parts, column_format.get("magnitudes", False))
    text = parts["text"].str.replace(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", "-${1}${2}")
    is_valid = _match_units(units, text, column_format.get("unit"))
    text = pl.select(pl.when(is_valid).then(text)).to_series()
    parses: Parses = {mark: _parse_with_mark(text, mark) for mark in DecimalMark}
    divisors = units.eq_missing("%").cast(pl.Float64) * 99 + 1
    if (multipliers != divisors).any():
        return {mark: numbers * multipliers / divisors for mark, numbers in parses.items()}
    return parses


def is_currency(unit: str) -> bool:
    """Return whether `unit` is a currency symbol or a common ISO 4217 code."""
    return bool(unit and pl.Series([unit]).str.contains(f"^{_CURRENCY}$")[0])


def _split_quantities(values: pl.Series) -> pl.DataFrame:
    """Return the signed number of each value as `text`, with its `prefix` and `suffix`."""
    if not values.str.contains(r"[^-+0-9.,' ]").any():
        absent = pl.lit(None, pl.String)
        return values.to_frame("text").with_columns(prefix=absent, suffix=absent)
    text = values.str.normalize("NFKC").str.replace_all("[\u2212\u2013]", "-")
    text = text.str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0")
    parts = text.str.extract_groups(_QUANTITY_PATTERN).struct.unnest()
    return parts.select("prefix", "suffix", text=pl.concat_str("start", "number", "end"))


def _extract_units(parts: pl.DataFrame, has_magnitudes: bool) -> tuple[pl.Series, pl.Series]:
    """Return the unit of each value, which is null if it has none, and its multiplier."""
    suffixes, magnitudes = parts["suffix"], parts["suffix"].clear(parts.height)
    if has_magnitudes:
        magnitudes = suffixes.str.extract(_MAGNITUDE_PATTERN)
        suffixes = suffixes.str.replace(_MAGNITUDE_PATTERN, "${2}${3}")
    units = parts["prefix"].fill_null("") + suffixes.fill_null("")
    multipliers = magnitudes.replace_strict(_MAGNITUDES, default=1.0, return_dtype=pl.Float64)
    return units.replace("", None), multipliers


def _match_units(units: pl.Series, text: pl.Series, expected: str | None) -> pl.Series:
    """Return a mask of the values whose unit is compatible with `expected`."""
    if expected == "%":  # Without its sign, 5 could be 5% or 500%.
        return units.eq_missing("%") | text.str.contains(r"^[0.,]+$")
    if expected:
        return (_normalize_units(units) == _normalize_units(pl.Series([expected]))).fill_null(True)
    # A spreadsheet stores an amount as a plain number, and exports it with a currency symbol.
    pattern = f"^{_CURRENCY}$" if expected == "" else f"^({_CURRENCY}|%)$"
    return units.str.contains(pattern).fill_null(True)


def _normalize_units(units: pl.Series) -> pl.Series:
    """Return comparison keys that ignore plurals, ordinal suffixes and case, except M for mega."""
    keys = units.str.replace(r"^M(\p{Lu})", "mega${1}").str.to_lowercase().str.strip_chars(". ")
    return keys.str.replace(r"(\p{L}{2})s$", "${1}").str.replace("^(st|nd|rd)$", "th")


def _parse_with_mark(text: pl.Series, mark: DecimalMark) -> pl.Series:
    decimal, thousands = (".", ",") if mark == DecimalMark.point else (",", ".")
    separators = f"[{thousands} '\u2019]"
    # The second alternative is Indian digit grouping: 12,34,567.
    integer_part = rf"[1-9]\d{{0,2}}({separators}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
    is_grouped = text.str.contains(rf"^[-+]?({integer_part})([{decimal}]\d*)?$")
    ungrouped = text.str.replace_all(separators, "")
    text = pl.select(pl.when(is_grouped | (ungrouped == text)).then(ungrouped)).to_series()
    text = text.str.replace(decimal, ".", literal=True)
    numbers, integers = text.cast(pl.Float64, strict=False), text.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == numbers.null_count() else numbers


def has_unambiguous_point(literals: Iterable[str | None]) -> bool:
    """Return whether one of `literals` has a point that cannot separate thousands."""
    return any(map(_UNAMBIGUOUS_POINT.match, filter(None, literals)))


def is_digit_code(strings: pl.Series) -> bool:
    """Return whether `strings` are digits that have leading zeros or overflow an int64."""
    if not all(map(str.isdecimal, filter(None, strings.head(100).to_list()))):
        return False
    candidates = strings.filter(strings.str.contains(r"^(0\d+|\d{19,})$"))
    if candidates.is_empty() or not strings.str.contains(r"^\d+$").all():
        return False
    overflows = candidates.cast(pl.Int64, strict=False).null_count() > 0
    return overflows or bool(candidates.str.starts_with("0").any())

"""Parsing of durations and times of day, such as 1h 5m, PT1H5M, 1:05:00 and 1:05 PM."""

import polars as pl

from boostwood.cli.readers.column_format import ColumnFormat, Parses

# The seconds in each field, and the pattern of its unit.
_FIELDS = {
    604_800: r"w|wks?|weeks?",
    86_400: r"d|days?",
    3600: r"h|hrs?|hours?",
    60: r"m|mins?|minutes?",
    1: r"s|secs?|seconds?",
    0.001: r"ms",
}
_PATTERN = "^(-)?{}([ap]m)?$".format(
    "".join(rf"(?:(\d+(?:\.\d+)?) ?(?:{unit})\.?,? ?(?:and )?)?" for unit in _FIELDS.values())
)
_SEXAGESIMAL = r"[0-5]\d(?:\.\d+)?"
_TWO_FIELD_CLOCK = rf"(\d+):({_SEXAGESIMAL})"
# Rewrite rules from a lowercase value to `_PATTERN`.
_RULES = (
    (r"^(-?)p(?:(\d+[wd])$|(\d+d)?t)", "${1}${2}${3}"),
    (r"([ap])\.m\.$", "${1}m"),
    (rf"(\d+):([0-5]\d):({_SEXAGESIMAL})", "${1}h${2}m${3}s"),
    (r"^(\d\d?) ?([ap]m)$", "${1}h${2}"),
    (r"^(\d+) ?h ?([0-5]\d)$", "${1}h${2}m"),
)


def infer_duration_format(values: pl.Series) -> ColumnFormat:
    """Return the format of `values`, in which 12:30 is hours and minutes unless others disagree."""
    has_fractions = values.str.contains(r"^\d+:\d\d\.\d+$").any()
    # Race times, such as 59:30 and 1:02:03.
    omits_hours = (
        values.str.contains(r"^(2[5-9]|[3-5]\d):\d\d$").any()
        and values.str.contains(r"^\d+:\d\d:\d\d").any()
    )
    return {"kind": "duration", "minutes": has_fractions or omits_hours}


def parse_durations(values: pl.Series, column_format: ColumnFormat) -> Parses:
    """Parse `values` as durations. A time of day becomes the time since midnight."""
    text = values.str.normalize("NFKC").str.to_lowercase()
    clock = "${1}m${2}s" if column_format.get("minutes") else "${1}h${2}m"
    for pattern, replacement in (*_RULES, (_TWO_FIELD_CLOCK, clock)):
        text = text.str.replace(pattern, replacement)
    groups = text.str.extract_groups(_PATTERN).struct.unnest()
    sign, *fields, ampm = map(pl.col, groups.columns)
    terms = [
        field.cast(pl.Float64, strict=False) * n for field, n in zip(fields, _FIELDS, strict=True)
    ]
    seconds = pl.when(pl.coalesce(terms).is_not_null()).then(pl.sum_horizontal(terms))
    clock_seconds = seconds % 43_200 + 43_200 * (ampm == "pm")
    signed = clock_seconds.fill_null(seconds) * pl.when(sign == "-").then(-1).otherwise(1)
    microseconds = (signed * 1e6).round().cast(pl.Int64, strict=False)
    return {None: groups.select(microseconds.cast(pl.Duration("us"))).to_series()}

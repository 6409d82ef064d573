"""Formatting of labels, and font fallback for characters that the default font lacks."""

import functools
import math
import unicodedata
from contextlib import suppress
from typing import TypedDict

from matplotlib import font_manager, rcParams

QUANTITY_NAMES = ("prediction", "relative path length")  # Other outputs are scores of a label.

# Tried first, so that Chinese text does not get a Japanese or serif font that sorts earlier.
_PREFERRED_FONTS = (
    *("Noto Sans CJK SC", "Source Han Sans SC", "PingFang SC", "Microsoft YaHei"),
    *("Hiragino Sans GB", "WenQuanYi Micro Hei", "Noto Sans CJK JP"),
)


class TextProperties(TypedDict):
    parse_math: bool
    usetex: bool
    fontfamily: list[str]


def get_text_properties(*texts: str) -> TextProperties:
    """Return `Text` properties that render `texts` literally and without missing glyphs."""
    code_points = frozenset(ord(char) for text in texts for char in text if char > "~")
    default_font = font_manager.findfont(font_manager.FontProperties())
    fallbacks = _find_fallback_fonts(_find_missing_glyphs(default_font, code_points))
    families = [*rcParams["font.family"], *fallbacks]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def _find_missing_glyphs(font_path: str, code_points: frozenset[int]) -> frozenset[int]:
    try:
        font = font_manager.get_font(font_path)
    except (OSError, RuntimeError):  # The font was removed after Matplotlib listed it.
        return code_points
    return frozenset(code for code in code_points if not font.get_char_index(code))


@functools.lru_cache(maxsize=512)
def _find_fallback_fonts(code_points: frozenset[int]) -> tuple[str, ...]:
    families = []
    for family, path in _list_fonts() if code_points else ():
        if (remaining := _find_missing_glyphs(path, code_points)) != code_points:
            families.append(family)
            if not (code_points := remaining):
                break
    return tuple(families)


@functools.cache
def _list_fonts() -> list[tuple[str, str]]:
    """Return font families and their paths, including fonts that are not in Matplotlib's cache."""
    manager = font_manager.fontManager
    for path in sorted({*font_manager.findSystemFonts()} - {f.fname for f in manager.ttflist}):
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    regular = [f for f in manager.ttflist if f.style == "normal" and f.weight in (400, "normal")]
    paths = {f.name: f.fname for f in regular if "LastResort" not in f.name.replace(" ", "")}
    families = dict.fromkeys([*(f for f in _PREFERRED_FONTS if f in paths), *sorted(paths)])
    return [(family, paths[family]) for family in families]


def _measure_width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _take_prefix(text: str, max_width: int) -> str:
    text = text[:max_width]
    while _measure_width(text) > max_width:
        text = text[:-1]
    return text


def shorten_label(value: object, max_width: int = 32) -> str:
    """Return `value` as one line of at most `max_width` character cells, eliding the middle."""
    text = "".join(" " if unicodedata.category(char) == "Cc" else char for char in str(value))
    if _measure_width(text) <= max_width:
        return text
    suffix = _take_prefix(text[::-1], max_width // 3)[::-1]
    return f"{_take_prefix(text, max_width - max_width // 3 - 1)}…{suffix}"


def format_number(value: float, sign: str = "") -> str:
    """Format `value` with three significant digits, or with all digits of its integer part."""
    if math.isfinite(value) and 999.5 <= abs(value) < 1e12:
        return f"{value:{sign},.0f}"
    return f"{value + 0.0:{sign}.3g}"

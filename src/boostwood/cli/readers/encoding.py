"""The text encoding of a file: `--encoding`, or chardet's answer if that is unambiguous."""

import codecs
from pathlib import Path

from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.terminal import print_note, quote_value

UTF8 = "utf-8-sig"  # It also decodes ASCII, and UTF-8 without a byte order mark.

_SAMPLE_BYTES = 1 << 22
_MIN_WORDS = 10  # On fewer, chardet can be confident of a wrong encoding.
_MAX_LISTED_ENCODINGS = 4
# As words of their own, these belong to no language, so chardet cannot score them.
_SYMBOLS = set("£ € ° °C °F © ® ™ … \N{EN DASH} \N{EM DASH} \xa0".encode("cp1252").split(b" "))
_DELIMITERS_TO_SPACES = bytes.maketrans(bytes(range(0x40)), b" " * 0x40)


def resolve_encoding(path: Path, name: str, options: ReadOptions) -> str:
    """Return the codec of the text file at `path`, which messages refer to as `name`."""
    if options.encoding:
        return _get_codec(options.encoding)
    if not (sample := _read_sample(path)):
        return UTF8
    import chardet  # An ASCII file does not pay for the import.

    words, era = sample.split(), chardet.EncodingEra.MODERN_WEB
    results = chardet.detect_all(sample, encoding_era=era)
    candidates = [_get_codec(x["encoding"]) for x in results if x["encoding"]]
    if not candidates:
        raise ValueError(
            f"{name} contains binary data, but its suffix is not .parquet or .xlsx. "
            "If it is a text file, pass --encoding, such as utf-8."
        )
    if candidates[0].startswith("utf") or sample.isascii():  # The bytes determine these.
        return candidates[0]
    codec = _get_codec(options.training_encoding or _select_codec(candidates, words, name))
    print_note(
        f"Reading {name} as {codec}, in which it contains "
        f"{quote_value(words[0].decode(codec, 'replace'))}. If that is wrong, pass --encoding."
    )
    return codec


def _get_codec(encoding: str) -> str:
    try:
        codec = codecs.lookup(encoding).name
        "".encode(codec)  # Rejects codecs such as hex.
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from None
    return UTF8 if codec in ("ascii", "utf-8") else codec


def _read_sample(path: Path) -> bytes:
    """Return the distinct non-ASCII words, because the rest of a table would outweigh them.

    Content with a NUL or an escape, such as UTF-16 or ISO 2022, cannot be split into words.
    """
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)
    if b"\0" in sample or b"\x1b" in sample:
        return sample
    tokens = [] if sample.isascii() else sample.translate(_DELIMITERS_TO_SPACES).split()
    return b"".join(word + b" " for word in dict.fromkeys(tokens) if not word.isascii())


def _select_codec(candidates: list[str], words: list[bytes], name: str) -> str:
    """Return chardet's only reading of `words`, or raise ValueError if they are ambiguous."""
    if set(words) <= _SYMBOLS:
        return "cp1252"
    codecs_by_text: dict[str, str] = {}
    for codec in candidates:
        codecs_by_text.setdefault(b" ".join(words).decode(codec, "replace"), codec)
    listed = [*codecs_by_text.values()][:_MAX_LISTED_ENCODINGS]
    if len(listed) == 1 and len(words) >= _MIN_WORDS:
        return listed[0]
    word = max(words, key=lambda x: len({x.decode(codec, "replace") for codec in listed}))
    examples = ", ".join(f"{quote_value(word.decode(x, 'replace'))} in {x}" for x in listed)
    raise ValueError(
        f"{name} is not UTF-8, and its encoding is ambiguous: one word is {examples}. "
        "Pass --encoding, or save the file as UTF-8."
    )

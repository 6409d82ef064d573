"""Hashed word and character n-grams of strings, and their lookup in a vocabulary.

Model files store these hashes, so the tokenization and the hash function must never change.
"""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood.data.types import Array

MAX_CHARACTERS = 4096  # of a string; the rest is ignored
MAX_VOCABULARY = (1 << 16) - 1  # so that an index fits in a uint16
BATCH_STRINGS = 512  # hashed at a time, which bounds the memory
SPACE = ord(" ")
# From here on, each character is a token: symbols, emoji, and the scripts of East Asia.
FIRST_SYMBOL = 0x2000


class NgramRows(NamedTuple):
    """String `i` has the n-grams `entries[offsets[i]:offsets[i + 1]]`."""

    entries: Array  # uint32 hashes, or uint16 indices into a vocabulary
    offsets: Array


def hash_ngrams(strings: Sequence[str]) -> NgramRows:
    """Return the hashes of each string's tokens, pairs of adjacent tokens, and the character
    trigrams and tetragrams of its words. The lowest bit is set for a character n-gram."""
    texts = [
        unicodedata.normalize("NFKC", x[:MAX_CHARACTERS]).casefold()[:MAX_CHARACTERS] + " "
        for x in strings
    ]
    characters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    lengths, offsets = np.array([*map(len, texts)], np.int64), np.zeros(len(texts) + 1, np.int64)
    hashes = np.empty(3 * len(characters), np.uint32)
    _fill_hashes(characters, lengths, hashes, offsets)
    return NgramRows(hashes[: offsets[-1]], offsets)


@inline
def _is_word_character(character: int) -> bool:
    is_ascii = ord("a") <= character <= ord("z") or ord("0") <= character <= ord("9")
    return is_ascii or 0xC0 <= character < FIRST_SYMBOL


@inline
def _mix_bits(key: int, value: int) -> int:
    """Hash in unsigned arithmetic, because LLVM assumes that signed integers do not overflow."""
    z = (np.uint64(key) + np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return int(np.int64(z ^ z >> np.uint64(32)))


@kernel
def _fill_hashes(characters: Array, lengths: Array, hashes: Array, offsets: Array) -> None:
    """Each string ends with a space. `hashes` retains the low 32 bits."""
    position, count = 0, 0
    for row in range(len(lengths)):
        stop, previous_token = position + lengths[row], 0
        token, window, word_length = 0, SPACE, 0  # `window` has 16 bits for each recent character
        while position < stop:
            character = characters[position]
            is_word = _is_word_character(character)
            if is_word or word_length:
                window = window << 16 | (character if is_word else SPACE)
                if word_length >= 1:
                    hashes[count] = _mix_bits(window & 0xFFFFFFFFFFFF, 0) | 1
                    count += 1
                if word_length >= 2:
                    hashes[count] = _mix_bits(window, 0) | 1
                    count += 1
            if is_word:
                token, word_length = _mix_bits(token, character), word_length + 1
                position += 1
                continue
            if not word_length:  # Otherwise this character is visited again, after its word.
                position += 1
                if character <= SPACE:
                    continue
                token = _mix_bits(0, character)
            hashes[count] = token & ~1
            hashes[count + 1] = _mix_bits(_mix_bits(previous_token, SPACE), token) & ~1
            count += 2
            previous_token, token, window, word_length = token, 0, SPACE, 0
        offsets[row + 1] = count


class Vocabulary:
    """A hash table of at most MAX_VOCABULARY distinct n-gram hashes."""

    def __init__(self, hashes: Array) -> None:
        self._hashes = np.append(np.uint32(0), hashes)  # Index 0 marks an empty slot.
        self._slots = np.zeros(4 << len(hashes).bit_length(), np.uint16)
        _fill_slots(self._hashes, self._slots)

    def find_indices(self, strings: Sequence[str]) -> NgramRows:
        """Return the indices of each string's distinct n-grams that are in the vocabulary."""
        if len(strings) > BATCH_STRINGS:
            starts = range(0, len(strings), BATCH_STRINGS)
            batches = [self.find_indices(strings[i : i + BATCH_STRINGS]) for i in starts]
            counts = np.concatenate([[0], *(np.diff(x.offsets) for x in batches)])
            return NgramRows(np.concatenate([x.entries for x in batches]), counts.cumsum())
        ngrams = hash_ngrams(strings)
        indices, offsets = np.empty(len(ngrams.entries), np.uint16), np.zeros_like(ngrams.offsets)
        last_rows = np.zeros(len(self._hashes), np.int32)
        _fill_indices(*ngrams, self._hashes, self._slots, last_rows, indices, offsets)
        return NgramRows(indices[: offsets[-1]].copy(), offsets)


@inline
def _find_slot(ngram_hash: int, hashes: Array, slots: Array) -> int:
    slot = ngram_hash >> 1 & len(slots) - 1
    while slots[slot] and hashes[slots[slot]] != ngram_hash:
        slot = slot + 1 & len(slots) - 1
    return slot


@kernel
def _fill_slots(hashes: Array, slots: Array) -> None:
    for index in range(1, len(hashes)):
        slots[_find_slot(hashes[index], hashes, slots)] = index


@kernel
def _fill_indices(
    entries: Array,
    entry_offsets: Array,
    hashes: Array,
    slots: Array,
    last_rows: Array,
    indices: Array,
    offsets: Array,
) -> None:
    count = 0
    for row in range(1, len(offsets)):
        last_rows[0] = row
        for entry in range(entry_offsets[row - 1], entry_offsets[row]):
            index = slots[_find_slot(entries[entry], hashes, slots)]
            indices[count] = index - 1
            count += last_rows[index] != row
            last_rows[index] = row
        offsets[row] = count

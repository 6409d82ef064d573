"""Seeded damage to the content of a file."""

import numpy as np

_NUMBERS = [b"-1", b"0", b"99999999999", b"1e999", b"nan", b"[]", b"\xff\xff\xff\x7f", b"\0\0\0\0"]


def iterate_damaged_contents(content, count, seed):
    """Yield copies of `content` with bytes flipped, replaced, deleted or repeated."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        damaged = bytearray(content)
        for start in rng.integers(len(content) - 64, size=rng.integers(1, 4)):
            number, stop = _NUMBERS[rng.integers(len(_NUMBERS))], start + rng.integers(1, 16)
            match rng.integers(6):
                case 0 | 1:
                    damaged[start] ^= 1 << rng.integers(8)
                case 2 | 3:
                    damaged[start : start + len(number)] = number
                case 4:
                    del damaged[start:stop]
                case 5:
                    damaged[start:start] = damaged[start:stop]
        yield bytes(damaged)

"""Synthetic logs shaped like Criteo's Kaggle log, with a signal to learn and drift over time.

A row is a pure function of the seed, its number and the log's length, so threads do not change the file. The tokens
and their effects are the same for every seed: two logs are two samples of one world.

Each column draws a rank from a power law, fitted so that it has about as many distinct tokens as the real one at 33
thousand and at 45.8 million rows. Clicks follow a logistic model of the tokens, the numbers and one interaction. Over
the log's seven "days" each token's effect turns, the click rate sways, and some tokens give way to new ones.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ctrlab.errors import UsageError
from ctrlab.logs.tokens import Bytes
from ctrlab.util.files import PathLike
from ctrlab.util.native import get, kernel, put, put_word, shift_right
from ctrlab.util.progress import progress
from ctrlab.util.splitmix import random_bits
from ctrlab.util.threads import thread_count

# Columns in one group go missing together.
# fmt: off
_DENSE = np.array([  # mean and deviation of the logarithm, shift, maximum, missing share, group, effect
    (0.1, 1.6, 0, 5775, 0.454, 0, 0.22), (1.8, 2.3, -1.2, 257675, 0, 0, 0.08), (2.0, 1.6, 0, 65535, 0.215, 1, 0),
    (1.8, 0.9, 0, 969, 0.217, 1, -0.1), (7.8, 2.1, 0, 23159456, 0.026, 2, -0.22), (3.7, 1.6, 0, 431037, 0.224, 3, -0.2),
    (1.2, 1.8, 0, 56311, 0.043, 2, 0.25), (2.4, 0.7, 0, 6047, 0.0005, 4, -0.08), (3.8, 1.5, 0, 29019, 0.043, 2, 0),
    (0.1, 0.45, 0, 11, 0.454, 0, 0.15), (0.3, 1.2, 0, 231, 0.043, 2, 0.3), (-1.5, 1.8, 0, 4008, 0.765, 5, 0.1),
    (1.8, 1.0, 0, 7393, 0.217, 1, -0.2),
])
_SPARSE = np.array([  # ranks, exponent, missing share, group, effect, share of tokens that are replaced over time
    (1460, 1.97, 0, 0, 0.1, 0), (583, 1.45, 0, 0, 0.45, 0), (2**31, 1.061, 0.034, 6, 0.15, 0.25),
    (2_800_000, 1.106, 0.034, 6, 0.2, 0.25), (305, 2.63, 0, 0, 0.1, 0), (23, 2.2, 0.121, 7, 0.25, 0),
    (12517, 1.062, 0, 0, 0.35, 0), (633, 2.28, 0, 0, 0.1, 0), (3, 4.0, 0, 0, 0.3, 0),
    (76_000, 1.165, 0, 0, 0.25, 0.125), (5683, 1.185, 0, 0, 0.3, 0), (450_000_000, 1.066, 0.034, 6, 0.15, 0.25),
    (3194, 1.161, 0, 0, 0.3, 0), (27, 2.1, 0, 0, 0.4, 0), (14992, 1.238, 0, 0, 0.35, 0),
    (45_000_000, 1.082, 0.034, 6, 0.15, 0.25), (10, 1.6, 0, 0, 0.45, 0), (5652, 1.376, 0, 0, 0.35, 0),
    (2172, 1.443, 0.44, 8, 0.15, 0), (3, 1.2, 0.44, 8, 0.2, 0), (150_000_000, 1.072, 0.034, 6, 0.15, 0.25),
    (17, 2.2, 0.763, 9, 0.15, 0), (15, 1.8, 0, 0, 0.4, 0), (237_000, 1.197, 0.034, 6, 0.2, 0.125),
    (104, 2.4, 0.44, 8, 0.2, 0), (118_000, 1.148, 0.44, 8, 0.15, 0.125),
])
# fmt: on
_BIAS = -1.57  # gives the real click rate of 25.6%
_DAYS = 7
_TASK_ROWS, _MOST_ROW_BYTES = 1 << 14, 2 + 13 * 10 + 26 * 9
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def synth(path: PathLike, rows: int, seed: int = 0, threads: int | None = None) -> Path:
    """Write a log in the original Kaggle format."""
    if rows < 1 or not 0 <= seed < 2**63:
        raise UsageError(f"a synthetic log needs 1 or more rows and a seed of 0 or more, not {rows} and {seed}")
    path, threads = Path(path), thread_count(threads)

    def text_from(first: int) -> Bytes:
        text = np.empty(_TASK_ROWS * _MOST_ROW_BYTES, np.uint8)
        return text[: _write_rows(text, first, min(first + _TASK_ROWS, rows), rows, seed)]

    path.parent.mkdir(parents=True, exist_ok=True)
    draft, firsts = path.with_name(f".{path.name}.partial"), range(0, rows, _TASK_ROWS)
    try:
        with open(draft, "wb") as file, ThreadPoolExecutor(threads) as pool, progress("synth", rows, "rows") as bar:
            for start in range(0, len(firsts), 8 * threads):
                for text in pool.map(text_from, firsts[start : start + 8 * threads]):
                    file.write(text.data)
                    bar.update(min(_TASK_ROWS, rows - bar.n))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path


@kernel
def _uniform(bits: int) -> float:
    return (shift_right(bits, 12) + 0.5) / 2.0**52


@kernel
def _bell(bits: int) -> float:
    """Four uniform numbers summed: near enough to a standard normal."""
    return ((bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48 & 0xFFFF) - 131070) / 37837


@kernel
def _write_integer(text: Bytes, at: int, value: int) -> int:
    if value < 0:
        put(text, at, ord("-"))
        at, value = at + 1, -value
    digits, limit = 1, 10
    while value >= limit:
        digits, limit = digits + 1, limit * 10
    for place in range(at + digits - 1, at - 1, -1):
        put(text, place, ord("0") + value % 10)
        value //= 10
    return at + digits


@kernel
def _write_rows(text: Bytes, first: int, stop: int, rows: int, seed: int) -> int:
    at, spans = 0, (_SPARSE[:, 0] + 1) ** (1 - _SPARSE[:, 1]) - 1
    for row in range(first, stop):
        key, time = random_bits(random_bits(seed, 0), row), row / rows
        turn = 0.9 * time - 0.45
        lasting, passing = math.cos(turn), math.sin(turn)
        logit = _BIAS + 0.15 * math.sin(2 * math.pi * _DAYS * time) + 0.3 * (time - 0.5)
        label_at, at = at, at + 1

        for column in range(len(_DENSE)):
            mean, deviation, shift, most, missing, group, effect = _DENSE[column]
            put(text, at, ord("\t"))
            at += 1
            if _uniform(random_bits(key, 100 + int(group))) >= missing:
                bits = random_bits(key, column)
                # One draw in 256 is stretched, for the long tails of the real counts.
                score = _bell(bits) * (1.7 if bits & 0xFF == 0 else 1.0)
                value = math.exp(mean + deviation * score) + shift * (1 + (bits & 0xFF0 == 0x10))
                at = _write_integer(text, at, math.floor(min(value + 0.9 * (shift < 0), most)))
                logit += effect * score

        interaction = 0.35
        for column in range(len(_SPARSE)):
            ranks, exponent, missing, group, effect, replaced = _SPARSE[column]
            put(text, at, ord("\t"))
            at += 1
            if missing and _uniform(random_bits(key, 100 + int(group))) < missing:
                continue
            drawn = (spans[column] * _uniform(random_bits(key, 20 + column)) + 1) ** (1 / (1 - exponent))
            identity = random_bits(int(min(drawn, ranks)), 1000 * column)
            if _uniform(identity) < replaced:
                identity = random_bits(identity, int(2 * time + (identity & 0xFF) / 256))
            trait = _bell(random_bits(identity, 10))
            logit += 1.15 * effect * (lasting * trait + passing * _bell(random_bits(identity, 11)))
            interaction *= trait if column in (13, 16) else 1.0
            word = 0
            for digit in range(8):
                word |= get(_HEX, identity >> 4 * digit & 15) << 8 * digit
            put_word(text, at, word)
            at += 8

        clicked = _uniform(random_bits(key, 99)) * (1 + math.exp(-logit - interaction)) < 1
        put(text, label_at, ord("0") + clicked)
        put(text, at, ord("\n"))
        at += 1
    return at

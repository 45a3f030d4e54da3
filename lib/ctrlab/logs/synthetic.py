"""Synthetic logs shaped like Criteo's Kaggle log, with a signal to learn and drift over time.

A row is a pure function of the seed, its number and the log's length, so threads do not change the file. The tokens
and their effects are the same for every seed: two logs are two samples of one world.

Each column draws a rank from a power law, fitted so that it has about as many distinct tokens as the real one at 33
thousand and at 45.8 million rows. Clicks follow a logistic model of the tokens, the numbers and one interaction. Over
the log's seven "days" each token's effect turns, the click rate sways, and some tokens give way to new ones.

Users repeat experiments by seed, so the bytes must not change: not the constants, nor the order of the arithmetic.
"""

import math
from contextlib import closing
from pathlib import Path

import numpy as np

from ctrlab.errors import UsageError
from ctrlab.logs.tokens import Bytes
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, local_path, remove_drafts, replacing
from ctrlab.util.native import get, kernel, put, put_word, shift_right
from ctrlab.util.progress import progress
from ctrlab.util.splitmix import random_bits
from ctrlab.util.threads import prefetched, thread_count

# A row for each column. Columns in one group go missing together. An effect is the column's weight in the click model.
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
_INTERACTING = (13, 16)  # C14 and C17
# Where each of a row's draws lies in its stream of random bits. Dense columns use 0 to 12.
_TOKEN_DRAWS = 20
_CLICK_DRAW = 99
_MISSING_DRAWS = 100
_TASK_ROWS = 1 << 14
_MOST_ROW_BYTES = 2 + 13 * 10 + 26 * 9
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def synth(path: PathLike, rows: int, seed: int = 0, threads: int | None = None) -> Path:
    """Write a log in the original Kaggle format."""
    path = local_path(path)
    rows = whole_number("rows", rows, least=1, most=2**63 - 1)
    seed = whole_number("seed", seed, least=0, most=2**63 - 1)
    threads = thread_count(threads)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give a file, such as {path / 'synthetic.tsv'}.")

    def text_from(first: int) -> Bytes:
        text = np.empty(_TASK_ROWS * _MOST_ROW_BYTES, np.uint8)
        size = _write_rows(text, first, min(first + _TASK_ROWS, rows), rows, seed)
        return text[:size]

    path.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(path)  # of a run that was killed
    texts = prefetched(text_from, range(0, rows, _TASK_ROWS), threads, ahead=2 * threads)
    with replacing(path) as draft, open(draft, "wb") as file, closing(texts), progress("synth", rows, "rows") as bar:
        for text in texts:
            file.write(text.data)
            bar.update(min(_TASK_ROWS, rows - bar.n))
    return path


@kernel
def _uniform(bits: int) -> float:
    """Strictly between 0 and 1."""
    return (shift_right(bits, 12) + 0.5) / 2.0**52


@kernel
def _bell(bits: int) -> float:
    """Four uniform numbers summed, less their mean and over their deviation: near enough to a standard normal."""
    total = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48 & 0xFFFF)
    return (total - 131070) / 37837


@kernel
def _write_integer(text: Bytes, at: int, value: int) -> int:
    """Returns where it ends."""
    if value < 0:
        put(text, at, ord("-"))
        at += 1
        value = -value
    digits = 1
    limit = 10
    while value >= limit:
        digits += 1
        limit *= 10
    for place in range(at + digits - 1, at - 1, -1):
        put(text, place, ord("0") + value % 10)
        value //= 10
    return at + digits


@kernel
def _in_hex(identity: int) -> int:
    """Eight hex digits as one word, the first lowest."""
    word = 0
    for digit in range(8):
        word |= get(_HEX, (identity >> 4 * digit) & 15) << 8 * digit
    return word


@kernel
def _write_rows(text: Bytes, first: int, stop: int, rows: int, seed: int) -> int:
    """Rows `first` to `stop` of a log of `rows`. Returns their size."""
    # With these, a rank is the inverse of the power law's distribution function at a uniform number.
    spans = (_SPARSE[:, 0] + 1) ** (1 - _SPARSE[:, 1]) - 1
    at = 0
    for row in range(first, stop):
        key = random_bits(random_bits(seed, 0), row)
        time = row / rows
        # A token has a lasting trait and a passing one, and its effect is a mix of the two that turns with time.
        turn = 0.9 * time - 0.45
        lasting = math.cos(turn)
        passing = math.sin(turn)
        logit = _BIAS + 0.15 * math.sin(2 * math.pi * _DAYS * time) + 0.3 * (time - 0.5)
        label_at = at  # the label is written last, when the logit is known
        at += 1

        for column in range(len(_DENSE)):
            mean, deviation, shift, most, missing, group, effect = _DENSE[column]
            put(text, at, ord("\t"))
            at += 1
            if _uniform(random_bits(key, _MISSING_DRAWS + int(group))) < missing:
                continue
            bits = random_bits(key, column)
            score = _bell(bits)
            if bits & 0xFF == 0:  # one draw in 256 is stretched, for the long tails of the real counts
                score *= 1.7
            value = math.exp(mean + deviation * score)
            if shift:  # I2 alone, which is often -1 and now and then lower
                value += 2 * shift if bits & 0xFF0 == 0x10 else shift
                value += 0.9
            at = _write_integer(text, at, math.floor(min(value, most)))
            logit += effect * score

        interaction = 0.35
        for column in range(len(_SPARSE)):
            ranks, exponent, missing, group, effect, replaced = _SPARSE[column]
            put(text, at, ord("\t"))
            at += 1
            if missing and _uniform(random_bits(key, _MISSING_DRAWS + int(group))) < missing:
                continue
            rank = (spans[column] * _uniform(random_bits(key, _TOKEN_DRAWS + column)) + 1) ** (1 / (1 - exponent))
            identity = random_bits(int(min(rank, ranks)), 1000 * column)
            if _uniform(identity) < replaced:
                generation = int(2 * time + (identity & 0xFF) / 256)  # each token is replaced at times of its own
                identity = random_bits(identity, generation)
            trait = _bell(random_bits(identity, 10))
            logit += 1.15 * effect * (lasting * trait + passing * _bell(random_bits(identity, 11)))
            if column in _INTERACTING:
                interaction *= trait
            put_word(text, at, _in_hex(identity))
            at += 8

        # The chance of a click is 1 / (1 + exp(-logit - interaction)).
        clicked = _uniform(random_bits(key, _CLICK_DRAW)) * (1 + math.exp(-logit - interaction)) < 1
        put(text, label_at, ord("1") if clicked else ord("0"))
        put(text, at, ord("\n"))
        at += 1
    return at

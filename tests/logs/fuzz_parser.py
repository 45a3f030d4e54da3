"""Holds the compiled parser and token table to the plain ones on mutated text.

For a long run: NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python tests/logs/fuzz_parser.py 100000
"""

import io
import random
import sys

import numpy as np

from ctrlab.logs.layout import Layout
from ctrlab.logs.lines import line_ends
from ctrlab.logs.parser import Parser
from ctrlab.logs.plain import BadRowError, parse_line
from ctrlab.logs.tokens import TokenTable

NUMBERS = """
    0 1 -1 -0 +7 00012 99999999 -9999999 123456789 16777217 9007199254740993 1.0 260.0 .5 5. 1e3 1E-3 2.87E+05 1e+
    0.09473684210526316 1.000000059604644775390625 1.0000000596046447753906251 3.4028235e38 3.5e38 1e-45 1e-400 1e400
    123456789012345678901234567890 nan NA inf - . e5 1_0 0x10 1,5 1,500 0,125 1.2.3 true --1 1-
    \\N \\n NULL None n/A #N/A <NA> -nan +nan nul nulls |n TRUE False 1e-40 7.0064923216240853e-46 0e999 1e-130 1234,567
""".split()  # noqa: SIM905
TOKENS = [
    "4be07c9a",
    "ffffffff",
    "a",
    "a\0",
    "\0",
    "é",
    "点击点击",
    "UNSPECIFIED",
    "12345678",
    "123456789",
    "x" * 70,
    " a ",
]
NOISE = [b"\t", b",", b";", b"\n", b"\r", b"\r\n", b'"', b'""', b" ", b"\0", b"\xff", b"\xc3", b"-", b"9", b"\t" * 90]


def random_layout(rng):
    roles = ["label"] * (rng.random() < 0.8) + rng.choices(
        ["dense", "sparse", "ignored"], k=rng.choice([1, 3, 8, 40, 90])
    )
    rng.shuffle(roles)
    names = tuple(f"{role}{position}" for position, role in enumerate(roles))
    label, dense, sparse = (
        tuple(name for name in names if name.startswith(role)) for role in ("label", "dense", "sparse")
    )
    delimiter = rng.choice("\t,;")
    return Layout(names, label[0] if label else None, dense, sparse, delimiter, rng.random() < 0.5, rng.random() < 0.2)


def random_text(rng, layout):
    oddness = rng.choice([0, 0.02, 0.3])

    def field(name):
        if name.startswith("label"):
            text = rng.choice(NUMBERS if rng.random() < oddness else "01")
        elif name.startswith("dense"):
            usual = [
                "",
                str(rng.randrange(-99, 10 ** rng.randrange(1, 10))),
                repr(rng.uniform(-9, 9) * 10 ** rng.randint(-30, 30)),
            ]
            text = rng.choice(NUMBERS if rng.random() < oddness else usual)
            if rng.random() < oddness:
                text = rng.choice([" {}", "{} ", "\v{}\f", "{} 1"]).format(text)
        else:
            text = rng.choice(
                TOKENS if rng.random() < oddness else ["", f"{rng.getrandbits(9):08x}", "k" * rng.randrange(20)]
            )
        return f'"{text}{rng.choice(["", "", layout.delimiter, 2 * chr(34)])}"' if rng.random() < oddness / 3 else text

    lines = [layout.delimiter.join(map(field, layout.columns)) for _ in range(rng.choice([1, 2, 10, 70]))]
    text = bytearray(rng.choice(["\n", "\r\n"]).join(lines).encode() + rng.choice([b"", b"\n"]))
    for _ in range(rng.choice([0, 1, 5, 30])):
        at = rng.randrange(len(text) + 1)
        text[at : at + rng.choice([0, 1, 9])] = rng.choice([b"", *NOISE])
    return bytes(text)


def plain(text, layout, pad):
    rows, bad = [], []
    for number, line in enumerate(text.split(b"\n"), 1):
        if line.strip(layout.blank):
            try:
                rows.append(parse_line(line, layout, pad))
            except BadRowError as error:
                bad.append((number, str(error)))
    return rows, bad


def check(seed):
    rng = random.Random(seed)
    layout, policy = random_layout(rng), rng.choice(["skip", "skip", "pad", "error"])
    text = random_text(rng, layout)
    rows, bad = plain(text, layout, policy == "pad")
    parser = Parser(layout, policy)
    parser.read(io.BufferedReader(io.BytesIO(text)))
    blocks = list(parser.blocks())  # these texts make one block at most
    assert [row[:2] for block in blocks for row in block.bad] == (bad if policy == "skip" else bad[:1]), seed
    if blocks:
        (block,) = blocks
        if bad and policy != "skip":
            rows, _ = plain(b"\n".join(text.split(b"\n")[: bad[0][0] - 1]), layout, policy == "pad")
        expected = np.array([numbers for numbers, _ in rows], np.float32).reshape(len(rows), len(layout.numbers))
        assert block.numbers.T.tobytes() == expected.tobytes(), seed
        for column in range(len(layout.sparse)):
            table, ids = TokenTable(), np.empty(block.rows, np.int32)
            block.add_to(table, column, ids)
            tokens = table.contents()[0]
            assert tokens.take(ids).to_pylist() == [row[column].decode() for _, row in rows], seed
            assert table.find_strings(tokens, -1).tolist() == list(range(len(tokens))), seed

    starts = np.array([rng.randrange(-3, len(text) + 3) for _ in range(30)])
    begins = [0 <= at < len(text) and (at == 0 or text[at - 1] == 10) for at in starts]
    ends = [(text + b"\n").index(b"\n", at) if is_start else -1 for at, is_start in zip(starts, begins, strict=True)]
    assert line_ends(np.frombuffer(text, np.uint8), starts, 0).tolist() == ends, seed
    return len(rows), len(bad)


if __name__ == "__main__":
    print(*np.sum([check(seed) for seed in range(int(sys.argv[1]))], axis=0))

"""Arrow's columns and the token table, held to a `Counter` of the same values as text."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctrlab.errors import DataError
from ctrlab.logs import parquet
from ctrlab.logs.arrow import as_field, to_block
from ctrlab.logs.keys import FLIPPED_BITS, Keys, string_keys
from ctrlab.logs.layout import Layout
from ctrlab.logs.plain import BadRowError, parse_line
from ctrlab.logs.tokens import TokenTable

ONE_TOKEN = Layout(("c",), None, (), ("c",), "")
TEXTS = [
    "",
    "0",
    "7",
    "-1",
    "007",
    "a\0",
    "\0",
    "12345678",
    "123456789",
    str(2**64 - 1),
    "点击点击",
    "x" * 40,
    "x" * 41,
]
TOKENS = {
    pa.int8(): [0, 7, -1, -128],
    pa.uint32(): [0, 7, 256, 2**32 - 1],
    pa.int64(): [0, 7, -1, 256, 123456789, -(2**63), 2**63 - 1, FLIPPED_BITS],
    pa.uint64(): [0, 7, 2**63, 2**64 - 1, FLIPPED_BITS],
    pa.float64(): [0.0, 7.0, -1.0, 123456789.0, 2.5],
    pa.null(): [None],
    pa.string(): TEXTS,
    pa.large_string(): TEXTS,
    pa.binary(): TEXTS,
    pa.dictionary(pa.int32(), pa.string()): TEXTS,
}
NUMBERS = {
    pa.bool_(): [False, True],
    pa.int16(): [0, 1, -3],
    pa.int64(): [0, 1, 2**60 + 2**36 + 1, -(2**63)],
    pa.uint64(): [0, 1, 2**64 - 1],
    pa.float32(): [0.0, 1.0, 0.5, float("nan"), float("inf")],
    pa.float64(): [0.0, 1.0, 0.1, 1e300, float("nan")],
    pa.string(): ["0", "1", "", "NA", "\\N", " 2.5 ", "true", "x", "1e39"],
    pa.null(): [None],
}


def random_column(rng, choices, rows):
    """Its values, and an array that starts part of the way into its buffers."""
    kind = rng.choice(list(choices))
    some = rng.choices([None, *choices[kind]], k=4)
    skipped = rng.randrange(12)
    values = rng.choices(some, k=skipped + rows)
    return values[skipped:], pa.array(values, kind)[skipped:]


def as_token(value):
    return as_field(value).removesuffix(".0")


def added(table, block):
    ids = np.empty(block.rows, np.int32)
    block.add_to(table, 0, ids)
    return ids.tolist()


def assert_holds(table, ids, tokens):
    counts = Counter({"": 0})
    counts.update(tokens)
    found, found_counts = table.contents()
    assert list(zip(found.to_pylist(), found_counts.tolist(), strict=True)) == list(counts.items())
    assert found.take(pa.array(ids, pa.int32())).to_pylist() == tokens
    assert table.find_strings(found, -1).tolist() == list(range(len(found)))


def test_one_table_takes_columns_of_any_types():
    for seed in range(400):
        rng = random.Random(seed)
        table = TokenTable()
        ids, tokens = [], []
        for _ in range(rng.randint(1, 4)):
            values, column = random_column(rng, TOKENS, rng.choice([0, 1, 30]))
            ids += added(table, to_block(pa.record_batch({"c": column}), ONE_TOKEN, "log"))
            tokens += map(as_token, values)
        assert_holds(table, ids, tokens)


def test_numbers_and_bad_rows_equal_those_of_text():
    layout = Layout.plain(True, ("x",), ("c",))
    for seed in range(300):
        rng = random.Random(seed)
        values, columns = zip(*(random_column(rng, kinds, 20) for kinds in (NUMBERS, NUMBERS, TOKENS)), strict=True)
        numbers, tokens, bad = [], [], []
        for line, row in enumerate(zip(*values, strict=True), 101):
            fields = [as_field(int(value) if isinstance(value, bool) else value) for value in row]
            try:
                numbers.append(parse_line("\t".join(fields).encode(), layout)[0])
                tokens.append(as_token(row[2]))
            except BadRowError as error:
                bad.append((line, str(error).partition(": ")[2]))
        block = to_block(pa.record_batch(list(columns), layout.columns), layout, "log", 100)
        assert [(row.line, row.cause.partition(": ")[2]) for row in block.bad] == bad, seed
        assert block.numbers.T.tobytes() == np.array(numbers, np.float32).tobytes(), seed
        table = TokenTable()
        assert_holds(table, added(table, block), tokens)


@pytest.mark.parametrize("distinct", [20, 10**6])
@pytest.mark.parametrize("spell", [int, "{:08x}".format, "{:032x}".format])
def test_row_groups_of_several_batches(tmp_path, monkeypatch, distinct, spell):
    monkeypatch.setattr(parquet, "_BATCH_FIELDS", 10_000)
    rng = random.Random(0)
    values = [spell(rng.randrange(distinct)) if rng.random() < 0.9 else None for _ in range(9000)]
    pq.write_table(pa.table({"unread": [[1]] * 9000, "c": values}), tmp_path / "log", row_group_size=4500)
    layout = Layout(("unread", "c"), None, (), ("c",), "")
    table = TokenTable()
    ids = []
    for group in range(2):
        blocks = list(parquet.blocks(tmp_path / "log", layout, group))
        assert [block.lines for block in blocks] == [1000, 2000, 3000, 4000, 4500]
        for block in blocks:
            ids += added(table, block)
    assert_holds(table, ids, list(map(as_token, values)))


def test_a_null_is_empty_whatever_lies_under_it():
    _, *buffers = pa.array(["a long hidden token", "b", "c"]).buffers()
    column = pa.Array.from_buffers(pa.string(), 3, [pa.py_buffer(bytes([0b100])), *buffers])
    table = TokenTable()
    assert_holds(table, added(table, to_block(pa.record_batch({"c": column}), ONE_TOKEN, "log")), ["", "", "c"])


@pytest.mark.parametrize(("value", "kind"), [(["a"], r"list<\w+: string>"), (b"\xff", "binary")])
def test_a_column_that_holds_no_tokens_is_named_with_its_type_in_the_file(tmp_path, value, kind):
    pq.write_table(pa.table({"c": [value] * 400}), tmp_path / "log")
    with pytest.raises(DataError, match=f"log, column c: {kind} values are not tokens"):
        list(parquet.blocks(tmp_path / "log", ONE_TOKEN, 0))


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
def test_a_string_that_is_not_utf8_makes_a_bad_row(kind):
    strings = pa.array([b"1", b"caf\xe9", None]).view(pa.string())
    batch = pa.record_batch({"c": strings.dictionary_encode() if pa.types.is_dictionary(kind) else strings.cast(kind)})
    for layout, cause in {ONE_TOKEN: "not UTF-8 text", Layout(("c",), None, ("c",), (), ""): "not a number"}.items():
        block = to_block(batch, layout, "log")
        assert block.bad == [(2, f"column c: 'caf\ufffd' is {cause}", "{'c': 'caf\ufffd'}")]
        assert block.rows == 2


def test_values_that_python_cannot_hold_do_not_stop_detection(tmp_path):
    columns = {"text": pa.array([b"caf\xe9"]).view(pa.string()), "until": pa.array([2**63 - 1], pa.timestamp("us"))}
    pq.write_table(pa.table(columns), tmp_path / "log")
    assert parquet.head(tmp_path / "log", 2) == (["text", "until"], [["caf\ufffd", "a timestamp[us]"]])


def test_long_tokens_with_equal_hashes_stay_apart():
    tokens = ["\0" * k + "x" + "\0" * (length - k) for length in range(1, 27) for k in range(length + 1)] * 2
    keys = Keys.of_text(*string_keys(pa.array(tokens)))
    keys.long.hashes[:] = 256
    table = TokenTable()
    ids, found = np.empty((2, len(tokens)), np.int32)
    table.add(keys, ids)
    table.find(keys, found, -1)
    assert ids.tolist() == found.tolist() == list(range(1, len(tokens) // 2 + 1)) * 2
    assert table.contents()[0].take(ids).to_pylist() == tokens


def test_a_table_that_the_first_release_pickled():
    """Its long tokens had serial numbers for keys. A recipe's pickled dataset holds such a table."""
    slots = np.zeros(512, np.int64)
    slots[:8] = [0, 1 << 31, 2 << 8, 1 << 31 | 3, ord("a"), 1 << 31 | 2, 1 << 8, 2 << 31 | 1]
    heap = np.frombuffer(b"first longsecond long", np.uint8).copy()
    table = TokenTable.__new__(TokenTable)
    table.__setstate__(
        {"size": 4, "_slots": slots, "_long_count": 2, "_heap": heap, "_heap_ends": np.array([0, 10, 21])}
    )
    assert_holds(table, [1, 1, 2, 3], ["first long", "first long", "a", "second long"])

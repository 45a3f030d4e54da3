"""An encoder gives a raw row what the store gave it, however the row arrives."""

import csv
import json
import pickle
import random
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from events_by_hand import ROLES, event_rows, without, write_events
from hypothesis import given, settings
from hypothesis import strategies as st
from store.served import assert_same, prepare

import ctrlab
from ctrlab.baselines.serving import DictLoop
from ctrlab.logs.description import MAX_LIST
from ctrlab.store.serving.encoder import Encoder

ROWS = event_rows(60)
WORDS = [
    "a",
    "ad_1",
    "12345678",
    "a token of more than eight bytes",
    "äö",
    "日本語の長い名前",
    "NA",
    "null",
    "<unknown>",
]
IDS = [0, 7, -3, 10, 2**53 + 1, 7_300_000_000_000_000_001, -(2**63)]
START = datetime(2026, 5, 1)
TIMES = {  # how each kind is made of a moment, and the time_format that it needs
    "naive": (lambda moment: moment, None),
    "aware": (lambda moment: moment.replace(tzinfo=timezone(timedelta(hours=2))), None),
    "date": (lambda moment: moment.date(), None),
    "iso": (lambda moment: f"{moment.isoformat()}Z", None),
    "seconds": (lambda moment: int(moment.replace(tzinfo=UTC).timestamp()), None),
    "fraction": (lambda moment: int(moment.replace(tzinfo=UTC).timestamp()) + 0.25, "seconds"),
    "pattern": (lambda moment: f"{moment:%d/%m/%Y %H:%M}", "%d/%m/%Y %H:%M"),
}
SPARSE = ["word", "id", "whole", "share", "flag"]


def random_table(seed, time_kind, rows=24):
    draw = random.Random(seed)

    def column(choices, kind):
        return pa.array([draw.choice([None, *choices]) for _ in range(rows)], kind)

    def lists(choices, kind):
        return column([draw.choices(choices, k=draw.randrange(6)) for _ in range(8)], pa.list_(kind))

    moments = sorted(START + timedelta(milliseconds=draw.randrange(10**9)) for _ in range(rows))
    vectors = [[draw.random(), draw.choice([None, 1.5])] for _ in range(rows)]
    return pa.table(
        {
            "at": pa.array(map(TIMES[time_kind][0], moments)),
            "word": column(WORDS, pa.string()),
            "id": column(IDS, pa.int64()),
            "whole": column([11.0, 0.0, -2.0, 1e15], pa.float64()),
            "share": column([0.1, 2.0, 1e-7, -1.25], pa.float64()),
            "flag": column([True, False], pa.bool_()),
            "seen": lists([*WORDS, "only seen"], pa.string()),
            "codes": lists(IDS[:4], pa.int64()),
            "price": column([0.0, 0.1, -4.5, 1e30, draw.random()], pa.float64()),
            "count": column([0, 3, 2**24 + 1, 2**60 + 1], pa.int64()),
            "text_number": column(["1.5", "NA", "null", "-2e3", "nan"], pa.string()),
            "vec": pa.array([[0.0, 0.0], *(draw.choice([None, vector]) for vector in vectors[1:])]),
            "click": pa.array([draw.random() < 0.5 for _ in range(rows)]),
            "rating": pa.array([draw.randrange(2) for _ in range(rows)]),
            "w": pa.array([draw.choice([0.0, 0.3, 2.0]) for _ in range(rows)]),
        }
    )


def joined(rows, sep):
    return [
        {name: sep.join(map(str, value)) if isinstance(value, list) else value for name, value in row.items()}
        for row in rows
    ]


def write_csv(file, rows):
    """As Python and pandas spell values: `11.0`, `True` and `1e-07`."""
    with open(file, "w", encoding="utf-8", newline="") as opened:
        writer = csv.DictWriter(opened, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def forms_of(table, sep, draw):
    """The same rows in each way that they may arrive."""
    dicts = table.to_pylist()
    as_text = [row | joined([without([row], "vec")[0]], sep)[0] for row in dicts]
    frame = table.to_pandas()
    frame["id"] = pd.array(table["id"].to_pylist(), "Int64")  # floats would lose digits
    yield from (table, table.to_batches()[0], table.to_reader(), pl.from_arrow(table), dicts, as_text, frame)
    yield pa.concat_tables([table[:5], table[5:]]).set_column(1, "word", table["word"].dictionary_encode())
    yield [{name: value for name, value in row.items() if value is not None} | {"extra": {}} for row in dicts]
    yield (MappingProxyType(row) for row in dicts)
    yield frame.astype({"word": "category", "whole": "category"}).set_index(frame.index[::-1])
    yield table.to_pandas(types_mapper=pd.ArrowDtype)
    from_pandas = frame.to_dict("records")
    with_numpy = [
        {name: frame[name].to_numpy(object if name == "id" else None)[row] for name in frame}
        for row in range(len(frame))
    ]
    yield from (from_pandas, with_numpy)
    mixed = [
        {name: draw.choice(forms)[name] for name in table.column_names}
        for forms in zip(dicts, as_text, from_pandas, with_numpy, strict=True)
    ]
    yield from (mixed, pd.DataFrame(mixed, dtype=object))


@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
@settings(max_examples=12)
@given(
    seed=st.integers(0, 10_000),
    is_csv=st.booleans(),
    time_kind=st.sampled_from(list(TIMES)),
    sep=st.sampled_from(["|", ",", "::"]),
    last=st.sampled_from([None, 1, 3]),
    min_count=st.sampled_from([None, {"*": 3}]),
    buckets=st.sampled_from([None, {"word": 7, "id": 1000}]),
    bins=st.sampled_from([{}, {"price": 3, "count": "log_square"}]),
    positive=st.sampled_from([None, "<1"]),
)
def test_every_form_of_a_row_gets_what_the_store_gave(tmp_path_factory, seed, is_csv, time_kind, sep, last, **options):
    folder = tmp_path_factory.mktemp("served")
    table = random_table(seed, time_kind)
    dense = ["price", "count", "text_number"]
    if is_csv:
        write_csv(folder / "log", joined(table.drop_columns("vec").to_pylist(), sep))
    else:
        pq.write_table(table, folder / "log")
        dense.append("vec")
    lists = {"seen": {"sep": sep, "vocab": "word"} | ({"last": last} if last else {}), "codes": {"sep": sep}}
    roles = {
        "label": ["click", "rating"],
        "time": "at",
        "weight": "w",
        "dense": dense,
        "sparse": SPARSE,
        "lists": lists,
    }
    store = prepare(folder / "log", folder / "store", split="3:1", time_format=TIMES[time_kind][1], **roles, **options)
    store.encoder.save(folder / "encoder")
    encode = ctrlab.Encoder.load(folder / "encoder")

    for rows in forms_of(table, sep, random.Random(seed)):
        assert_same(encode(rows), store[:])
    if is_csv:
        with open(folder / "log", encoding="utf-8", newline="") as opened:
            assert_same(encode(csv.DictReader(opened)), store[:])
    alone = seed % len(table)
    assert_same(encode(table.to_pylist()[alone]), store[alone]._replace(row=np.arange(1)))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    return prepare(write_events(folder / "log.parquet", ROWS), folder / "store", **ROLES)


def outcome(encode, rows):
    """A batch, or None if the rows are refused."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ctrlab.DataWarning)
        try:
            return encode(rows)
        except ctrlab.DataError:
            return None


_tokens = (
    st.sampled_from([None, "", "a", "x", "ad_1", "äö", "an item with a long name", "\0", "x" * 5000, 7, 3, 3.0, True])
    | st.integers(-(2**65), 2**65)
    | st.floats()
    | st.text(max_size=4)
)
_joined = st.text(["|", " ", "x", "y", "a", "[", "]", "ä"], max_size=12) | st.lists(st.sampled_from("abxy")).map(
    "|".join
)
_numbers = st.sampled_from([None, 0, 1, 1.0, -0.0, True, "1", "x", 10**400]) | st.floats() | st.integers()
_moments = st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=-3))]))
_times = _moments | _moments.map(datetime.isoformat) | st.sampled_from([None, "20261219", "2026-W51-6", "2026-13-01"])
_cells = {
    "user": _tokens,
    "item": _tokens,
    "tags": _tokens | _joined | st.lists(_tokens, max_size=6) | st.just(["x"] * 500),
    "seen": _joined | st.lists(_tokens, max_size=6),
    "price": _numbers,
    "w": _numbers,
    "click": _numbers,
    "at": _times,
}
_columns = st.one_of(
    st.tuples(st.just(name), st.lists(cells, min_size=1, max_size=3)) for name, cells in _cells.items()
)


@settings(max_examples=200)
@given(_columns)
def test_the_quick_road_for_dicts_agrees_with_the_general_one(store, column):
    name, values = column
    rows = [row | {name: value} for row, value in zip(ROWS, values, strict=False)]
    quick = outcome(store.encoder, rows)
    general = outcome(store.encoder, list(map(MappingProxyType, rows)))
    assert (quick is None) == (general is None)
    if quick is not None:
        assert_same(quick, general)


def test_rows_from_json_need_no_general_road(store, monkeypatch):
    monkeypatch.delattr(Encoder, "_fill")
    for rows in (ROWS, joined(ROWS, "|")):
        assert_same(store.encoder(json.loads(json.dumps(rows, default=datetime.isoformat))), store[:])


def test_the_peer_gives_the_same(store):
    for rows in (ROWS, joined(ROWS, "|")):
        naive = [row | {"at": row["at"].replace(tzinfo=None)} for row in rows]
        assert_same(DictLoop(store, naive[0] | {"user": 1, "item": "a"})(naive), store[:])


def test_a_store_of_format_1_gives_a_batch_of_four_fields(tmp_path):
    log = ctrlab.synth(tmp_path / "log.tsv", 50)
    for options in ({"min_count": 2}, {"buckets": 16}):
        store = prepare(log, tmp_path / "store", **options)
        names = [*store.label_names, *store.dense_names, *store.sparse_names]
        frame = pd.read_csv(log, sep="\t", names=names, dtype=dict.fromkeys(store.sparse_names, str))
        assert isinstance(store[:], ctrlab.Batch)
        assert_same(store.encoder(frame), store[:])
        assert_same(store.encoder(frame.to_dict("records")), store[:])


@pytest.mark.parametrize(("dense", "sparse"), [("int_", "cat_"), ("I", "C")])
def test_rows_have_the_logs_names_where_the_store_has_criteos(tmp_path, dense, sparse):
    names = ["label", *(f"{dense}{at}" for at in range(13)), *(f"{sparse}{at}" for at in range(26))]
    frame = pd.read_csv(ctrlab.synth(tmp_path / "log.tsv", 50), sep="\t", names=names, dtype=str)
    frame.to_csv(tmp_path / "log.csv", index=False)
    store = prepare(tmp_path / "log.csv", tmp_path / "store")
    assert store.dense_names[0] == "I1"
    store.encoder.save(tmp_path / "encoder")
    for rows in (frame, frame.to_dict("records"), pa.Table.from_pandas(frame)):
        assert_same(ctrlab.Encoder.load(tmp_path / "encoder")(rows), store[:])


@pytest.mark.parametrize(("label", "sparse"), [("y", "user"), ("y:float", "user:token")])
def test_a_name_with_a_type_answers_to_both_its_forms(tmp_path, label, sparse):
    (tmp_path / "log.inter").write_text("user:token\ty:float\nann\t1\nbo\t0\n")
    store = prepare(tmp_path / "log.inter", tmp_path / "store", label=label, sparse=[sparse])
    assert_same(store.encoder([{"user": "ann", "y": 1}, {"user:token": "bo", "y:float": 0}]), store[:])


def test_a_view_and_a_concat_have_the_encoder_of_their_kind(store, tmp_path):
    for number, whole in enumerate([store.plain(), ctrlab.concat([store]), ctrlab.concat([store.plain()])]):
        whole.encoder.save(tmp_path / str(number))
        assert_same(ctrlab.Encoder.load(tmp_path / str(number))(ROWS), whole[:])
    assert_same(store.downsample(0.5).encoder(ROWS), store[:])
    later = [row | {"item": "new"} for row in ROWS]
    extended = prepare(write_events(tmp_path / "later.csv", later), tmp_path / "later", vocab=store, extend=True)
    both = ctrlab.concat([store, extended])
    assert_same(both.encoder(ROWS + later), both[:])


@pytest.mark.parametrize("form", [list, pd.DataFrame, pa.Table.from_pylist])
def test_what_served_rows_lack_is_none_or_missing(store, form):
    expected = store[:]._replace(label=None, weight=None, time=None)
    rows = [row | {"user": str(row["user"] if row["user"] is not None else "")} for row in ROWS]
    assert_same(store.encoder(form(without(rows, "buy", "w", "at"))), expected)
    assert_same(store.encoder(form([row | dict.fromkeys(["click", "buy", "w", "at"]) for row in rows])), expected)
    batch = store.encoder(form([{"item": "never seen"}]))
    assert batch.sparse.tolist() == [[0, 1, 0]]
    assert np.isnan(batch.dense).all()
    assert [lists.tolist() for lists in batch.lists.values()] == [[[]], [[]]]


def test_no_rows_give_an_empty_batch(store):
    expected = store[:0]._replace(label=None, weight=None, time=None)
    for rows in ([], pd.DataFrame(ROWS)[:0], pa.Table.from_pylist(ROWS)[:0]):
        assert_same(store.encoder(rows), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "cheap"}, "row 1, column price: 'cheap' is not a number"),
        ({"price": [1.0]}, "row 1, column price: .* is not a number"),
        ({"price": 1e300}, "row 1, column price: .* too large"),
        ({"item": ["a"]}, "row 1, column item: a list is not a token"),
        ({"item": object()}, "row 1, column item: .*object is not a token"),
        ({"item": "\ud800"}, "row 1, column item: .* is not UTF-8"),
        ({"item": b"\xff"}, "row 1, column item: .* is not UTF-8"),
        ({"tags": ["x", {"y": 1}]}, "row 1, column tags: in the list, a dict is not a token"),
        ({"tags": ["x"] * (MAX_LIST + 5)}, "row 1, column tags: the list has 65,541 items"),
        ({"click": 2}, "row 1, column click: a label is 0 or 1"),
        ({"w": -1}, "row 1, column w: a weight is 0 or more"),
        ({"at": None}, "row 1, column at: the time is missing"),
        ({"at": "yesterday"}, "row 1, column at: 'yesterday' is neither"),
    ],
)
def test_a_bad_value_is_named_with_its_row_and_column(store, change, message):
    rows = [ROWS[0], ROWS[1] | change, ROWS[2]]
    for form in (rows, pd.DataFrame(rows, dtype=object)):
        with pytest.raises(ctrlab.DataError, match=message):
            store.encoder(form)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [{"price": 1}, {"Price": 1, "click": 0}],
            "row 1 has none of the features, which are price .* has Price click",
        ),
        ({}, "row 0 has none of the features"),
        (pd.DataFrame([[1, 2]]), "the table has none of the features"),
        (pd.DataFrame([[1, 2]], columns=["price", "price"]), "two columns called price"),
        (pa.table({"item": [None, ["a"]]}), "row 1, column item: a list.* is not a token"),
        ([{"price": 1}, [1]], "row 1 is a list"),
        ("log.csv", "takes dicts, .* not a str"),
        (pa.array([1]), "cannot make a table of this Int64Array"),
        (None, "takes dicts"),
    ],
)
def test_what_is_not_rows_of_this_log_is_refused(store, rows, message):
    with pytest.raises(ctrlab.Error, match=message):
        store.encoder(rows)


@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
def test_a_number_stands_for_the_token_that_the_log_spelled_it_as(tmp_path):
    lines = ["1,007,1.50,TRUE,11", "0,007,1.0047882E7,TRUE,11.0", "0,07,+2,FALSE,11.0", "1,-0,1e-05,FALSE,12.0"]
    (tmp_path / "log.csv").write_text("\n".join(["click,zip,size,flag,both", *lines]))
    store = prepare(tmp_path / "log.csv", tmp_path / "store", sparse=["zip", "size", "flag", "both"])
    rows = [{"zip": 7, "size": 1.5, "flag": True, "both": 11.0}, {"zip": 0, "size": 2, "flag": False, "both": 12}]
    rows += [{"zip": "7", "size": 0.00001, "flag": "true", "both": "11.0"}]
    ids = store.encoder(rows).sparse
    tokens = [store.vocab[name].decode(ids[:, at]) for at, name in enumerate(store.sparse_names)]
    assert store.vocab["size"].decode(store.encoder({"size": 10047882}).sparse[:, 1]) == ["1.0047882E7"]
    assert tokens == [
        ["007", "-0", "<unknown>"],
        ["1.50", "+2", "1e-05"],
        ["TRUE", "FALSE", "<unknown>"],
        ["11", "12.0", "11.0"],
    ]


def test_other_values_are_the_tokens_that_a_file_has_for_them(tmp_path):
    values = [
        uuid.UUID(int=5),
        Decimal("1.5"),
        Decimal("2.25"),
        date(2026, 5, 1),
        2**64 + 1,
        np.float32(0.1),
        np.str_("a"),
    ]
    (tmp_path / "log.csv").write_text(
        "click,token\n" + "".join(f"{at % 2},{value!s}\n" for at, value in enumerate(values))
    )
    store = prepare(tmp_path / "log.csv", tmp_path / "store", sparse=["token"])
    assert store.encoder([{"token": value} for value in values]).sparse.tolist() == store[:].sparse.tolist()


MOMENTS = [START + timedelta(milliseconds=250 * step) for step in range(6)]
PADDED = [
    *(pa.array(MOMENTS, pa.timestamp(unit, zone)) for unit in ("ms", "us", "ns") for zone in (None, "UTC", "-03:00")),
    pa.array([moment.time() for moment in MOMENTS], pa.time32("ms")),
    pa.array(map(Decimal, ["0", "1.5", "12", "100", "-0.25", "0.0000001"]), pa.decimal128(18, 8)),
]


def _log_of(tokens):
    return pa.table({"click": [row % 2 for row in range(len(tokens))], "token": tokens})


@pytest.mark.parametrize("tokens", PADDED, ids=lambda tokens: str(tokens.type))
def test_a_time_or_a_decimal_finds_its_token_whatever_its_unit_or_scale(tmp_path, tokens):
    log = _log_of(pa.concat_arrays([tokens, pa.nulls(1, tokens.type)]))
    pq.write_table(log, tmp_path / "log.parquet")
    store = prepare(tmp_path / "log.parquet", tmp_path / "store", sparse=["token"])
    assert len(np.unique(store[:].sparse)) == 7
    typed = [value.normalize() if isinstance(value, Decimal) else value for value in log["token"].to_pylist()]
    as_typed = [{"click": row % 2, "token": value} for row, value in enumerate(typed)]
    for rows in (log, log.to_pylist(), as_typed, log.to_pandas(), log.to_pandas().to_dict("records")):
        assert_same(store.encoder(rows), store[:])


def test_a_long_decimal_is_not_rounded_to_a_known_one(tmp_path):
    known = Decimal("1234567890123456.70")
    store = prepare(_log_of([known, known]), tmp_path, sparse=["token"])
    ids = store.encoder([{"token": known}, {"token": known + Decimal("0.01")}]).sparse[:, 0]
    assert store.vocab["token"].decode(ids) == [str(known), "<unknown>"]


def test_a_time_keeps_its_own_token_where_the_files_have_two_units(tmp_path):
    logs = {unit: _log_of(pa.array(MOMENTS, pa.timestamp(unit))) for unit in ("ms", "ns")}
    for unit, log in logs.items():
        pq.write_table(log, tmp_path / f"{unit}.parquet")
    store = prepare([tmp_path / f"{unit}.parquet" for unit in logs], tmp_path / "store", sparse=["token"])
    served = [store.encoder(log).sparse for log in logs.values()]
    assert np.concatenate(served).tolist() == store[:].sparse.tolist()


def test_a_log_of_times_in_another_unit_gets_the_encoders_ids(tmp_path):
    for unit in ("ms", "ns"):
        pq.write_table(_log_of(pa.array(MOMENTS, pa.timestamp(unit))), tmp_path / f"{unit}.parquet")
    store = prepare(tmp_path / "ms.parquet", tmp_path / "store", sparse=["token"])
    store.encoder.save(tmp_path / "encoder")
    with warnings.catch_warnings(action="ignore", category=ctrlab.DataWarning):
        again = prepare(tmp_path / "ns.parquet", tmp_path / "again", vocab=tmp_path / "encoder")
    assert again[:].sparse.tolist() == store[:].sparse.tolist()


def test_a_decimal_comma_is_read_as_the_log_had_it(tmp_path):
    (tmp_path / "log.csv").write_text("click;price\n1;9,5\n0;2,25\n")
    prepare(tmp_path / "log.csv", tmp_path / "store", dense=["price"]).encoder.save(tmp_path / "encoder")
    assert ctrlab.Encoder.load(tmp_path / "encoder")([{"price": "9,5"}, {"price": 2.25}]).dense.tolist() == [
        [9.5],
        [2.25],
    ]


def test_long_ids_that_pandas_made_floats_of_get_a_warning(store):
    with pytest.warns(ctrlab.DataWarning, match="user has ids as floats"):
        store.encoder(pd.DataFrame([{"user": 10**18 + 1}, {"user": None}]))


def test_threads_share_an_encoder_from_its_first_call_and_it_pickles(store, tmp_path):
    store.encoder.save(tmp_path)
    for encoder in (store.encoder, ctrlab.Encoder.load(tmp_path)):
        copy = pickle.loads(pickle.dumps(encoder))
        with ThreadPoolExecutor(4) as pool:
            for batch in pool.map(copy, [ROWS, pa.Table.from_pylist(ROWS)] * 8):
                assert_same(batch, store[:])

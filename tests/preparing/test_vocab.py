import pickle
import zlib
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs_by_hand import assert_same_rows, criteo_rows, plain_vocabulary, write_log

import ctrlab
from ctrlab.logs import Layout

ROWS, NEXT_DAY = criteo_rows(300), criteo_rows(200, seed=1)


@pytest.fixture
def store(tmp_path):
    return ctrlab.prepare(write_log(tmp_path / "day_0", ROWS), tmp_path / "store", 2)


def test_encoding_with_an_existing_vocabulary(tmp_path, store):
    log = write_log(tmp_path / "test.txt", [row[1:] for row in NEXT_DAY])
    encoded = ctrlab.prepare(log, tmp_path / "test", vocab=store.path)
    ids = plain_vocabulary([row[14] for row in ROWS], 2)
    assert encoded[:].sparse[:, 0].tolist() == [ids.get(row[14], 1) for row in NEXT_DAY]
    assert encoded.vocab.fingerprint == store.vocab.fingerprint
    assert encoded.vocab["C1"].counts.tolist() == store.vocab["C1"].counts.tolist()
    assert_same_rows(ctrlab.TextLog(log, store.vocab)[:], encoded[:])


def test_a_vocabulary_of_another_log(tmp_path, store):
    foreign = write_log(
        tmp_path / "other", [[*row[:14], *(token and "z" + token for token in row[14:])] for row in ROWS]
    )
    with pytest.warns(ctrlab.DataWarning, match="knows only 0.0%"):
        ctrlab.prepare(foreign, tmp_path / "a", vocab=store)
    with pytest.raises(ctrlab.Error, match="Take that out of --ignore"):
        ctrlab.prepare(foreign, tmp_path / "b", vocab=store, ignore="C1")


def test_encode_and_decode(store):
    column = pickle.loads(pickle.dumps(store.vocab["C1"]))
    common = column.decode([2])[0]
    for tokens in ([common, "", None, "never seen", "<unknown>"], pd.Series([common, "", None, "?", "??"])):
        assert column.encode(tokens).tolist() == [2, 0, 0, 1, 1]
    assert column.decode(np.array([0, 2], np.int32)) == ["", common] and column.decode([]) == []
    assert column.encode([]).tolist() == [] and column.encode(np.array([common])).tolist() == [2]
    for mistake in (lambda: column.decode([len(column)]), lambda: column.encode(common), lambda: store.vocab["C99"]):
        with pytest.raises(ctrlab.Error):
            mistake()


@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
@settings(max_examples=20)
@given(
    st.lists(
        st.lists(st.tuples(*[st.sampled_from([*"abcdefg", "", "a long token"])] * 2), min_size=1),
        min_size=2,
        max_size=4,
    )
)
def test_extending_keeps_every_id_and_remembers_rare_tokens(tmp_path_factory, days):
    folder, layout = tmp_path_factory.mktemp("days"), Layout.plain(True, ("day",), ("a", "b"))
    counts, ids, table_ids, vocab = [Counter(), Counter()], [{"": 0}, {"": 0}], {}, None
    for day, rows in enumerate(days):
        log = write_log(folder / f"day_{day}", [["0", str(day), *row] for row in rows])
        store = ctrlab.prepare(
            log, folder / "store", None if day else 3, vocab, extend=day > 0, layout=layout, sync=False
        )
        vocab = store.vocab
        for position, column in enumerate(vocab.values()):
            counts[position].update(row[position] for row in rows)
            for token in plain_vocabulary(counts[position].elements(), 3):
                ids[position].setdefault(token, len(ids[position]) + 1)
            assert store[:].sparse[:, position].tolist() == [ids[position].get(row[position], 1) for row in rows]
            assert column.counts[2:].tolist() == [counts[position][token] for token in list(ids[position])[1:]]
            assert column.counts.sum() == counts[position].total()
        pairs = [(column, i) for column, size in enumerate(vocab.sizes) for i in range(size)]
        now = {(column, i): vocab.table_ids(np.eye(2, dtype=int)[[column]] * i)[0, column] for column, i in pairs}
        assert sorted(now.values()) == list(range(sum(vocab.sizes))) and table_ids.items() <= now.items()
        table_ids = now


def test_a_day_is_counted_once(tmp_path, store):
    days = [tmp_path / "day_0", write_log(tmp_path / "day_1", NEXT_DAY)]
    with pytest.warns(ctrlab.DataWarning, match="had counted day_"):
        once, twice = (ctrlab.prepare(days, store.path, vocab=store.path, extend=True) for _ in range(2))
    assert once.fingerprint == twice.fingerprint and twice.vocab["C1"].counts.sum() == 500


def test_a_cap_keeps_the_most_common_tokens(tmp_path):
    log = write_log(tmp_path / "log", ROWS)
    whole, capped = ctrlab.prepare(log, tmp_path / "whole"), ctrlab.prepare(log, tmp_path / "capped", max_size=10)
    assert max(capped.vocab.sizes) == 10
    assert (capped[:].sparse == np.where(whole[:].sparse < 10, whole[:].sparse, 1)).all()
    extended = ctrlab.prepare(write_log(tmp_path / "next", NEXT_DAY), tmp_path / "more", vocab=capped, extend=True)
    assert max(extended.vocab.sizes) == 10


def test_buckets(tmp_path):
    rows = [*ROWS, [*ROWS[0][:-1], "a much longer token, 点击"]]
    store = ctrlab.prepare(log := write_log(tmp_path / "log", rows), tmp_path / "store", buckets=97, part_bytes=30_000)
    expected = [[(token and 2 + zlib.crc32(token.encode()) % 97) or 0 for token in row[14:]] for row in rows]
    assert store[:].sparse.tolist() == expected and store.vocab.sizes == [99] * 26
    assert store.vocab["C1"].counts.tolist() == np.bincount(store[:].sparse[:, 0], minlength=99).tolist()
    assert_same_rows(ctrlab.TextLog(log, store)[:], store[:])
    assert_same_rows(ctrlab.prepare(log, tmp_path / "again", vocab=store)[:], store[:])


def test_export_for_serving(tmp_path, store):
    store.vocab.to_parquet(tmp_path / "vocab.parquet")
    table = pd.read_parquet(tmp_path / "vocab.parquet")
    assert table["table_id"].tolist() == list(range(sum(store.vocab.sizes)))
    column = table[table["column"] == "C2"].dropna()
    assert dict(zip(column["token"], column["id"], strict=True)) == plain_vocabulary([row[15] for row in ROWS], 2)


def test_empty_buckets_take_no_room(tmp_path):
    (tmp_path / "log.csv").write_text("click,user\n0,a\n1,b\n1,b\n")
    store = ctrlab.prepare(tmp_path / "log.csv", tmp_path / "store", sparse=["user"], buckets=2**20, quiet=True)
    assert sum(store.manifest["files"].values()) < 10_000
    assert store.vocab["user"].counts[store[:].sparse[:, 0]].tolist() == [1, 2, 2]

"""Joining stores that differ. test_views.py has those that are alike."""

import pickle

import numpy as np
import pandas as pd
import pytest
from store.days import EVENTS, PLAIN, assert_holds, cells, day, prepare

import ctrlab
from ctrlab import UsageError


@pytest.fixture
def monday(tmp_path):
    return prepare(day(0), tmp_path / "monday", split="3:1", **PLAIN)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "ids of user stand for other tokens"),
        ({"buckets": 50}, "ids of user stand for other tokens"),
        ({"label": "buy"}, "labels: (?=.*only monday has click)(?=.*only tuesday has buy)"),
        ({"dense": ["price"]}, "dense columns: only monday has age. "),
        ({"sparse": ["item", "user", "id"]}, "sparse columns: only tuesday has id. "),
    ],
)
def test_a_difference_is_named_and_the_remedy_works(monday, tmp_path, changes, message):
    tuesday = prepare(day(1), tmp_path / "tuesday", **PLAIN | changes)
    with pytest.raises(UsageError, match=f"{message}.*vocab="):
        ctrlab.concat([monday, tuesday])
    tuesday = prepare(day(1), tmp_path / "tuesday", vocab=monday, **PLAIN)
    assert len(ctrlab.concat([monday, tuesday])) == 240


def test_two_extensions_of_one_vocabulary_do_not_fit_each_other(monday, tmp_path):
    one, other = (prepare(day(n), tmp_path / f"day{n}", vocab=monday, extend=True, **PLAIN) for n in (1, 5))
    assert ctrlab.concat([other, monday]).vocab.sizes == other.vocab.sizes
    with pytest.raises(UsageError, match="other tokens"):
        ctrlab.concat([monday, one, other])


def test_hashed_stores_fit_if_their_buckets_do(tmp_path):
    first, second, third = (
        prepare(day(n), tmp_path / f"day{n}", buckets=buckets, **PLAIN) for n, buckets in enumerate([50, 50, 60])
    )
    assert ctrlab.concat([first, second])[120:].sparse.tolist() == second[:].sparse.tolist()
    with pytest.raises(UsageError, match="other tokens"):
        ctrlab.concat([first, third])


def test_rows_without_a_split_are_not_left_out_in_silence(monday, tmp_path):
    tuesday = prepare(day(1), tmp_path / "tuesday", vocab=monday, **PLAIN)
    joined = ctrlab.concat([monday, ctrlab.concat([monday, tuesday])])
    assert joined.splits == []
    with pytest.raises(UsageError, match="tuesday has no split 'train': prepare it with --split"):
        joined.split("train")


@pytest.mark.parametrize("lacking", [["w"], ["id"], ["w", "id"]])
def test_a_day_may_lack_the_weight_or_a_kept_column(tmp_path, lacking):
    first = prepare(day(0), tmp_path / "first", **EVENTS)
    with pytest.warns(ctrlab.DataWarning, match="goes without"):
        second = prepare(day(1).drop(columns=lacking), tmp_path / "second", vocab=first, extend=True)
    twin = pd.concat([day(0), day(1).drop(columns=lacking)], ignore_index=True).fillna({"w": 1})
    joined = ctrlab.concat([first, second])
    for rows in (slice(None, None, -7), slice(130, 135), slice(0)):
        assert_holds(joined, twin, rows)
    assert joined.encoder({"tags": ["t1"]}).lists["tags"].tolist() == [joined.vocab["tags"].encode(["t1"]).tolist()]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [(np.int32(7), [2**62 + 1, 7]), (7.0, [str(2**62 + 1), "7"]), ("007", [str(2**62 + 1), "007"])],
    ids=str,
)
def test_a_kept_column_of_two_types_is_joined_as_in_one_log(tmp_path, ids, expected):
    options = {"label": "click", "dense": ["age"], "keep": ["id"], "quiet": True, "sync": False}
    logs = [tmp_path / "first.parquet", tmp_path / "second.parquet"]
    for log, value in zip(logs, (2**62 + 1, ids), strict=True):
        day(0)[["click", "age"]].assign(id=value).to_parquet(log)
    joined = ctrlab.concat(ctrlab.prepare(log, tmp_path / log.stem, **options) for log in logs)
    assert joined.to_pandas([0, -1])["id"].tolist() == expected
    assert joined.to_pandas().equals(ctrlab.prepare(logs, tmp_path / "both", **options).to_pandas())


@pytest.mark.parametrize(("lacking", "role"), [("ts", "time"), ("buy", "labels")])
def test_a_day_without_the_time_or_a_second_label_joins_as_plain_rows(tmp_path, lacking, role):
    first = prepare(day(0), tmp_path / "first", **EVENTS)
    with pytest.warns(ctrlab.DataWarning, match="goes without"):
        second = prepare(day(1).drop(columns=lacking), tmp_path / "second", vocab=first)
    with pytest.raises(UsageError, match=rf"differ in their {role}.*plain\(\)"):
        ctrlab.concat([first, second])
    assert ctrlab.concat([first.plain(), second.plain()])[120:].label.tolist() == day(1)["click"].tolist()


def test_bins_and_hashed_lists_keep_their_meaning_in_an_extension(tmp_path):
    options = EVENTS | {"bins": {"price": 4}, "buckets": {"tags": 5}}
    first = prepare(day(0), tmp_path / "first", **options)
    second = prepare(day(1), tmp_path / "second", vocab=first, extend=True)
    frame = ctrlab.concat([second, first]).to_pandas()
    for name in ("price_bin", "tags", "history"):
        assert cells(frame[name]) == cells(second.to_pandas()[name]) + cells(first.to_pandas()[name])
    assert (frame.groupby("price")["price_bin"].nunique() == 1).all()

    hashed = PLAIN | {"bins": {"price": 4}, "buckets": 5}
    with pytest.raises(UsageError, match="ids of price_bin"):
        ctrlab.concat([prepare(day(number), tmp_path / f"day{number}", **hashed) for number in (0, 1)])


def test_the_result_has_the_counts_of_an_extension_without_new_tokens(monday, tmp_path):
    again = prepare(day(0)[::-1], tmp_path / "again", vocab=monday, extend=True)
    assert again.vocab.sizes == monday.vocab.sizes
    assert ctrlab.concat([monday, again]).vocab["item"].counts.tolist() == again.vocab["item"].counts.tolist()


def test_verify_reads_every_part(monday, tmp_path):
    joined = ctrlab.concat([monday, prepare(day(1), tmp_path / "tuesday", vocab=monday, extend=True)])
    assert ctrlab.verify(joined, quiet=True).bytes == sum(ctrlab.verify(path).bytes for path in joined._folders)
    with open(monday.file, "r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x7f")
    with pytest.raises(ctrlab.DataError, match="monday"):
        ctrlab.verify(joined.sample(3), quiet=True)


def test_the_encoder_has_the_weight_and_the_kept_columns_of_any_part(tmp_path):
    rows = pd.DataFrame({"click": [0, 1], "w": [3, 2], "id": ["a", "b"], "ad": ["x", "y"]})
    first = ctrlab.prepare(rows, tmp_path / "first", weight="w", keep="id", sparse="ad")
    with pytest.warns(ctrlab.DataWarning, match="the log lacks"):
        second = ctrlab.prepare(rows[["click", "ad"]].assign(ad="z"), tmp_path / "second", vocab=first, extend=True)
    encoder = ctrlab.concat([first, second]).encoder
    encoder.save(tmp_path / "encoder")
    for each in (encoder, pickle.loads(pickle.dumps(encoder)), ctrlab.Encoder.load(tmp_path / "encoder")):
        assert each(rows).weight.tolist() == [3, 2] and each.description.keep == ("id",)


def test_stores_whose_clicks_differ_are_not_joined(tmp_path):
    rows = pd.DataFrame({"rating": [1, 3, 5], "ad": "x"})
    first = ctrlab.prepare(rows, tmp_path / "first", label="rating", positive=">=4", sparse="ad")
    second = ctrlab.prepare(rows, tmp_path / "second", vocab=first, positive=">=2")
    with pytest.raises(ctrlab.UsageError, match=r"a click is >=. in one and >=. in the other"):
        ctrlab.concat([first, second])
    alike = ctrlab.prepare(rows, tmp_path / "alike", vocab=first, positive=">= 4.0")
    assert len(ctrlab.concat([first, alike])) == 6


def test_between_takes_a_time_from_a_batch_of_tensors(tmp_path):
    rows = pd.DataFrame({"click": [0, 1], "ts": ["2026-03-01", "2026-03-02"], "ad": "x"})
    store = ctrlab.prepare(rows, tmp_path, time="ts", sparse="ad")
    times = next(iter(ctrlab.Batches(store, 2))).time
    assert store.between(times.max())[:].row.tolist() == [1]
    with pytest.raises(ctrlab.UsageError, match="must be a time"):
        store.between(times)

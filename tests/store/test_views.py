"""Views and `concat`, against the same steps on a pandas frame."""

import pickle
import tracemalloc
from collections import Counter
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from store.days import EVENTS, PLAIN, START, assert_holds, day, prepare

import ctrlab
from ctrlab import Batch, EventBatch, UsageError, shuffle
from ctrlab.analysis.pricing import sample_negatives
from ctrlab.store import views

SEEDS = st.integers(0, 3)
STEPS = st.one_of(
    st.tuples(st.just("where"), SEEDS, st.sampled_from([0, 0.3, 0.8, 1])),
    st.tuples(st.just("sample"), SEEDS, st.floats(0, 1)),
    st.tuples(st.just("downsample"), SEEDS, st.sampled_from([0.25, 0.5, 1])),
    st.tuples(st.just("between"), st.integers(-1, 50), st.integers(0, 60)),
    st.tuples(st.just("split"), st.sampled_from(["train", "val"])),
)


class Twinned(NamedTuple):
    store: ctrlab.Store
    twin: pd.DataFrame
    splits: np.ndarray  # of each row

    def keeping(self, view, mask):
        return Twinned(view, self.twin[mask], self.splits[mask])

    def where(self, seed, share):
        mask = np.random.default_rng(seed).random(len(self.twin)) < share
        return self.keeping(self.store.where(mask), mask)

    def sample(self, seed, share):
        count = int(share * len(self.twin))
        view = self.store.sample(count, seed)
        assert len(view) == count
        return self.keeping(view, self.twin.index.isin(view[:].row))

    def downsample(self, seed, share):
        view = self.store.downsample(share, seed)
        clicked = self.twin["click"].to_numpy() == 1
        name = "w" if "w" in self.twin else "weight"
        twin = self.twin.assign(**{name: self.twin.get(name, 1) / np.where(clicked, 1, share)})
        return self._replace(twin=twin).keeping(view, clicked | twin.index.isin(view[:].row))

    def between(self, hour, hours):
        if "ts" not in self.twin:
            return self
        start = START + pd.Timedelta(hours=hour)
        end = start + pd.Timedelta(hours=hours)
        return self.keeping(self.store.between(start, end), self.twin["ts"].between(start, end, "left").to_numpy())

    def split(self, name):
        if self.store._split_name not in (None, name):
            return self
        return self.keeping(self.store.split(name), self.splits == name)

    def after(self, steps):
        for name, *arguments in steps:
            self = getattr(self, name)(*arguments)
        return self


def concat(parts):
    twin = pd.concat([part.twin for part in parts], ignore_index=True)
    if "weight" in twin:
        twin["weight"] = twin["weight"].fillna(1)
    splits = np.concatenate([part.splits for part in parts])
    return Twinned(ctrlab.concat(part.store for part in parts), twin, splits)


def assert_agrees(twinned, seed=0):
    store, twin, _ = twinned
    assert_holds(store, twin)
    assert_holds(store, twin, np.random.default_rng(seed).integers(-len(twin), len(twin) or 1, min(len(twin), 30)))
    plain = store.plain()
    assert type(plain[:1]) is Batch
    assert_holds(plain, twin[["click", "price", "age", "user", "item"]])
    for view in (store, plain):
        copy = pickle.loads(pickle.dumps(view))
        assert (copy.fingerprint, repr(copy)) == (view.fingerprint, repr(view))
        pd.testing.assert_frame_equal(copy.to_pandas(), view.to_pandas())


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(views, "BLOCK_ROWS", 32)


@given(number=st.integers(0, 2), steps=st.lists(STEPS, max_size=3))
def test_views_of_views_hold_the_rows_of_their_twin(week, number, steps):
    assert_agrees(Twinned(*week[number]).after(steps))


PARTS = st.lists(st.tuples(st.integers(0, 2), st.lists(STEPS, max_size=1)), min_size=1, max_size=3)


@given(parts=PARTS, steps=st.lists(STEPS, max_size=2), is_nested=st.booleans())
def test_joined_views_hold_the_rows_of_their_twins(week, parts, steps, is_nested):
    joined = concat([Twinned(*week[number]).after(its_steps) for number, its_steps in parts]).after(steps)
    if is_nested:
        joined = concat([joined, Twinned(*week[1])]).split("train")
    assert_agrees(joined)


@given(st.lists(st.lists(STEPS, max_size=2), min_size=2, max_size=5))
def test_views_with_one_fingerprint_have_the_same_rows_and_weights(week, several):
    contents = {}
    for steps in several:
        view = Twinned(*week[0]).after(steps).store
        for each in (view, view.plain(), ctrlab.concat([view, view])):
            batch = EventBatch(*each[:])
            content = [None if field is None else field.tobytes() for field in batch[:-1]], batch.lists is None
            assert contents.setdefault(each.fingerprint, content) == content


def test_a_split_that_only_some_parts_have_is_theirs(week):
    joined = concat([Twinned(*each) for each in week])
    assert joined.store.splits == ["train", "val", "test"]
    assert_agrees(joined.split("test"))
    assert joined.store.vocab.fingerprint == week[2][0].vocab.fingerprint


def test_a_downsampled_training_split_rejoins_the_held_out_rows(week):
    whole = Twinned(*week[0])
    joined = concat([whole.split("train").downsample(0, 0.5), whole.split("val"), whole.split("test")])
    for name in whole.store.splits:
        assert_holds(*joined.split(name)[:2])


def test_a_plain_store_is_its_own_plain_view(week):
    store = week[0][0]
    plain = store.plain()
    assert plain.plain() is plain and (plain is store) == (store.manifest["version"] == 1)
    assert (plain.label_names, plain.list_names) == (["click"], [])
    assert plain.split("val").fingerprint == store.split("val").plain().fingerprint
    assert type(plain.downsample(0.5)[:1]) is EventBatch
    assert set(plain.downsample(0.5)[:].weight) == {1, 2}


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    rows = np.arange(200_000)
    pd.DataFrame({"click": rows % 5 // 4, "x": rows}).to_parquet(folder / "log.parquet")
    options = {"label": "click", "dense": ["x"], "split": "1:1", "split_by": "row", "quiet": True, "sync": False}
    return ctrlab.prepare(folder / "log.parquet", folder / "store", **options)


@pytest.fixture
def larger_blocks(small_blocks, monkeypatch):
    monkeypatch.setattr(views, "BLOCK_ROWS", 4096)


def test_weights_make_up_for_the_negatives_however_often_one_seed_is_used(long, larger_blocks):
    once = long.downsample(0.5)
    assert len(once) == pytest.approx(40_000 + 80_000, rel=0.01)
    for view in (once, once.downsample(0.5), ctrlab.concat([once]).downsample(0.5), long.split("val").downsample(0.1)):
        batch = view[:]
        assert batch.weight @ batch.label / batch.weight.sum() == pytest.approx(0.2, rel=0.03)
    assert once[:].row.tolist() != long.downsample(0.5, seed=1)[:].row.tolist()


def test_downsampling_keeps_the_rows_that_what_if_prices(long, larger_blocks):
    priced, weights = sample_negatives(long.split("train")[:], 0.25, seed=3)
    for view in (long.split("train").downsample(0.25, 3), long.downsample(0.25, 3).split("train")):
        np.testing.assert_array_equal(view[:].row, priced.row)
        np.testing.assert_array_equal(view[:].weight, weights, strict=True)


def test_a_sample_is_even_over_rows_and_splits_and_grows_with_its_size(long):
    few = long.where(np.arange(len(long)) < 10)
    counts = Counter(row for seed in range(1000) for row in few.sample(3, seed)[:].row.tolist())
    assert len(counts) == 10 and 240 < min(counts.values()) <= max(counts.values()) < 360
    assert len(long.sample(2000).split("train")) == pytest.approx(1000, abs=100)
    assert set(long.sample(50)[:].row) < set(long.sample(90)[:].row)


def test_choosing_rows_takes_little_more_memory_than_their_numbers(long, larger_blocks):
    rare = np.arange(len(long)) % 100 == 0
    twice = ctrlab.concat([long, long])
    choices = [
        lambda: long.where(rare).split("val"),
        lambda: long.sample(1000),
        lambda: long.downsample(0.01),
        lambda: twice.split("val"),
        lambda: ctrlab.concat([long, long]).sample(0),
    ]
    for choose in choices:
        choose()  # which may compile
        tracemalloc.start()
        rows = len(choose())
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 9 * rows + 500_000  # the log's own row numbers would be 1,600,000 bytes


def test_a_view_of_a_store_that_was_prepared_again_is_not_reopened(tmp_path):
    pickled = pickle.dumps(prepare(day(0), tmp_path / "store", **PLAIN).sample(5))
    prepare(day(1), tmp_path / "store", **PLAIN)
    with pytest.raises(ctrlab.DataError, match="prepared again"):
        pickle.loads(pickled)


def test_a_mask_may_come_from_to_pandas_if_it_is_of_these_rows_in_their_order(week):
    val = week[0][0].split("val")
    frame = val.to_pandas()
    pd.testing.assert_frame_equal(val.where(frame["price"] > 9).to_pandas(), frame[frame["price"] > 9])
    with pytest.raises(UsageError, match="sort_index"):
        val.where(frame.sort_values("price")["price"] > 9)
    other = week[0][0].sample(len(val))
    with pytest.raises(UsageError, match=r"other rows.*to_numpy"):
        other.where(frame["price"] > 9)
    assert len(other.where((frame["price"] > 9).to_numpy())) == (frame["price"] > 9).sum()


def test_one_moment_may_be_spelled_in_many_ways(tmp_path):
    store = prepare(day(0), tmp_path / "store", **EVENTS)
    start = START + pd.Timedelta(hours=9)
    expected = np.flatnonzero(day(0)["ts"] >= start).tolist()
    as_stored = store[expected].time.min()
    as_text = ["2026-12-01 09:00", "2026-12-01T09:00Z", "2026-12-01T18:00+09:00"]
    as_objects = [start, start.tz_convert("Asia/Tokyo").to_pydatetime(), np.datetime64("2026-12-01T09:00:00.000000000")]
    for spelling in (*as_text, *as_objects, start.timestamp(), as_stored):
        assert store.between(spelling)[:].row.tolist() == expected, spelling
    assert len(store.between(START.date(), START.date() + timedelta(days=1))) == len(store)
    with pytest.raises(UsageError, match="end must be a time such as"):
        store.between(end="01/12/2026")
    with pytest.raises(UsageError, match="earlier time first"):
        store.between(start, START)


def test_a_view_without_rows_is_still_a_store(week):
    store = week[0][0]
    for empty in (store.sample(0), ctrlab.concat([store.sample(0), week[1][0].sample(0)]).split("val")):
        assert ": 0 rows" in repr(empty) and "rows:&nbsp;0" in empty._repr_mimebundle_()["text/html"]
        assert empty.to_pandas().dtypes["price"] == np.float32 and set(empty.to_pandas()) == set(week[0][1])
        assert [list(ctrlab.Batches(empty, shuffle=order)) for order in shuffle.KINDS] == [[]] * 4
        empty.will_read([(0, 0)])


def test_a_view_shows_its_steps_and_its_own_rows(week):
    first, second = week[0][0], week[1][0]
    view = ctrlab.concat([first.split("train"), first.split("val"), second]).sample(7)
    assert repr(view).startswith(f"Store({first.path} and 1 more, sample(7): 7 rows, 2 dense, 2 sparse")
    summary = view._summary()
    assert (summary.facts["folder"], summary.facts["view"]) == ("day0 and 1 more", "sample(7)")
    assert [row[0] for row in summary.rows] == view[:5].row.tolist()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda store: store.where([True]), "each of the 120 rows"),
        (lambda store: store.where(np.arange(120)), "booleans, not int64"),
        (lambda store: store.where(pd.array([True, None] * 60)), "fill what is missing"),
        (lambda store: store["2026-12-01":], "no slice of row numbers"),
        (lambda store: store.sample(121), "cannot be taken from 120"),
        (lambda store: store.sample(0.1), "whole number"),
        (lambda store: store.downsample(0), "above 0"),
        (lambda store: store.downsample(25), "at most 1"),
        (lambda store: store.split("train").sample(3).split("val"), "none of its rows"),
        (lambda store: ctrlab.concat(store), "a list of stores"),
        (lambda store: ctrlab.concat([]), "at least one"),
        (lambda store: ctrlab.concat([store, "folder"]), "not a str"),
    ],
)
def test_a_mistake_is_named(week, mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake(week[0][0])


def test_a_store_without_time_or_label_says_so(tmp_path):
    store = prepare(day(0)[["user", "item"]], tmp_path / "store", sparse=["user"])
    with pytest.raises(UsageError, match="time=NAME"):
        store.between("2026-12-01")
    with pytest.raises(UsageError, match="has no label"):
        store.downsample(0.5)
    assert ctrlab.concat([store, store]).sample(200)[:].label is None

"""What objects show in a notebook's cell."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ctrlab
from ctrlab.features import LakeStreamDataset, ParquetDataset
from ctrlab.hashmap import DynamicMap
from ctrlab.recipes import IterableCriteoDataset, LargeTxtDataset, build_line_index

MARKUP = "<img src=x>"


def card(thing, folder):
    shown = thing._repr_mimebundle_(include=None, exclude=None)
    assert "<img" not in shown["text/html"]
    assert str(folder) not in shown["text/html"] + shown["text/plain"]
    assert " object at 0x" not in repr(thing)
    return shown["text/html"].replace("&nbsp;", " ")


@pytest.fixture
def log(tmp_path):
    path = tmp_path / f"{MARKUP}.csv"
    path.write_text(f"click,price,{MARKUP}\n" + f"1,2.5,{MARKUP}token\n0,,{MARKUP}token\n0,7,b\n0,1,\n" * 5)
    return path


@pytest.fixture
def store(log, tmp_path):
    return ctrlab.prepare(log, tmp_path / MARKUP, label="click", dense=["price"], sparse=[MARKUP], split="4:1")


def test_a_store_shows_its_first_rows_as_ids(store, log, tmp_path):
    text_log = ctrlab.TextLog(log, store, label="click", dense=["price"], sparse=[MARKUP])
    for source in (store, text_log):
        shown = card(source, tmp_path)
        assert "rows: 20" in shown
        assert "<th>&lt;img src=x&gt;</th>" in shown
        assert "<tr><td>0</td><td>1</td><td>2.5</td><td>2</td></tr><tr><td>1</td><td>0</td><td></td>" in shown
        assert "token" not in shown
    assert "splits: train 16, val 4" in card(store, tmp_path)
    assert "split: val · rows: 4" in card(store.split("val"), tmp_path)
    assert "<tbody><tr><td>16</td>" in card(store.split("val"), tmp_path)


def test_a_vocabulary_shows_its_sizes_and_a_column_its_commonest_tokens(store, log, tmp_path):
    assert "<td>&lt;img src=x&gt;</td><td>4</td>" in card(store.vocab, tmp_path)
    assert "<td>2</td><td>&lt;img src=x&gt;token</td><td>8</td>" in card(store.vocab[MARKUP], tmp_path)
    hashed = ctrlab.prepare(log, tmp_path / "hashed", label="click", sparse=[MARKUP], buckets=1000)
    assert "buckets: 1,000" in card(hashed.vocab[MARKUP], tmp_path)


def test_a_wide_unlabelled_store_is_cut_short(tmp_path):
    names = [f"c{number}" for number in range(100)]
    pq.write_table(pa.table({name: ["a"] for name in names}), tmp_path / "wide.parquet")
    store = ctrlab.prepare(tmp_path / "wide.parquet", tmp_path / "wide", sparse=names)
    assert "<th>row</th><th>c0</th>" in card(store, tmp_path)
    assert "<th>…</th><th>c99</th>" in card(store, tmp_path)
    assert "<td>c59</td><td>3</td></tr></tbody></table><p>and 8 more rows" in card(store.vocab, tmp_path)


def test_showing_a_loader_does_not_use_up_its_loaded_state(store, tmp_path):
    batches = ctrlab.Batches(store, 4)
    started = iter(batches)
    next(started)
    resumed = ctrlab.Batches(store, 4)
    resumed.load_state_dict(batches.state_dict())
    assert "rows: 20 · batch_size: 4 · shuffle: global" in card(resumed, tmp_path)
    assert [batch.row.tolist() for batch in resumed] == [batch.row.tolist() for batch in started]


def test_the_recipes_datasets_show_their_files(tmp_path):
    log = ctrlab.synth(tmp_path / f"{MARKUP}.txt", 12)
    assert "<td>&lt;img src=x&gt;.txt</td><td>12</td>" in card(IterableCriteoDataset([log], 4, {"a": 0}), tmp_path)
    lines = LargeTxtDataset(log, build_line_index(log, tmp_path / "index.npy"), "\t")
    assert "rows: 12" in card(lines, tmp_path)


def test_a_feature_dataset_shows_its_features(tmp_path):
    pq.write_table(pa.table({MARKUP: [["a"], ["b"], []]}), tmp_path / "table.parquet")
    dataset = ParquetDataset(2)
    assert "tables: 0" in card(dataset, tmp_path)
    dataset.add_path(tmp_path / "table.parquet")
    dataset.varlen_feature(MARKUP, "farm", 10)
    assert "stored rows: 3" in card(dataset, tmp_path)
    assert "<td>&lt;img src=x&gt;</td><td>VarLen(" in card(dataset, tmp_path)
    assert "time ranges: 0" in card(LakeStreamDataset(2), tmp_path)


def test_a_map_shows_how_full_it_is(tmp_path):
    table = DynamicMap(100)
    table.insert([5, 6], [1, 2])
    assert "keys: 2 · capacity: 100 · load: 2%" in card(table, tmp_path)

"""Every shape holds the same rows, the peer does the same work on each, and the benchmark reports what it measured."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT

import ctrlab
from ctrlab.baselines.shapes import SHAPES, write_shape
from ctrlab.baselines.vocabularies import saved_ids
from ctrlab.lab import shapes
from ctrlab.lab.shapes.measuring import peer_arguments
from ctrlab.lab.shapes.worker import worker
from ctrlab.logs import CRITEO

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
ROWS = 240


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shapes")


@pytest.fixture(scope="module")
def command():
    return runpy.run_path(str(ROOT / "scripts/benchmark.py"))


def prepared(log, out):
    return ctrlab.prepare(log, out, quiet=True, sync=False)


def few_files(name):
    return replace(SHAPES[name], files=min(SHAPES[name].files, 7))


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_has_the_plain_rows_and_the_peer_gives_prepares_answer(folder, tmp_path, name):
    peer = pytest.importorskip("ctrlab.baselines.shapes_peer")
    shape = few_files(name)
    log = write_shape(shape, folder, ROWS)
    assert len(list(log.iterdir())) == shape.files
    store = prepared(log, tmp_path / "store")
    rows = store[:]

    text = next(write_shape(SHAPES["plain"], folder, ROWS).iterdir()).read_text()
    fields = [line.split("\t") for line in text.splitlines()[: shape.rows(ROWS)]]
    numbers = [[float(field or "nan") for field in row[:14]] for row in fields]
    np.testing.assert_equal(np.column_stack([rows.label, rows.dense]), np.float32(numbers))

    out = tmp_path / "peer"
    peer.with_best_peer(log, out, **peer_arguments(shape))
    np.testing.assert_equal(
        np.column_stack([np.load(out / f"numbers-{n}.npy") for n in range(14)]), np.float32(numbers)
    )
    ids = saved_ids(out, CRITEO)
    if shape.tokens != "int64":  # whose ties the peer breaks by value, and `prepare` by text
        np.testing.assert_equal(ids, rows.sparse)
    for column, vocabulary in enumerate(store.vocab.values()):
        ours = [None, None, *vocabulary.tokens[2:].to_pylist()]
        saved = pa.ipc.open_file(out / f"tokens-{column}.arrow").read_all().to_pydict()
        theirs = [None, None, *(t.to_bytes(8).decode() if shape.tokens == "hex" else str(t) for t in saved["token"])]
        tokens = [ours[number] for number in rows.sparse[:, column]]
        assert [theirs[number] for number in ids[:, column]] == tokens
        assert saved["count"] == vocabulary.counts[2:].tolist()
        as_hex = [f"{int(t):08x}" if t and shape.tokens == "int64" else (t or "")[:8] for t in tokens]
        assert as_hex == [row[14 + column] for row in fields]


def test_each_shape_is_written_as_its_title_says(folder):
    def file(name):
        return min(write_shape(few_files(name), folder, ROWS).iterdir())

    def fields(name):
        return np.array([line.split("\t") for line in file(name).read_text().splitlines()])

    assert set(fields("true_false")[:, 0]) == {"true", "false"}
    assert set(map(len, fields("long_tokens")[:, 14:].flat)) == {0, 32}
    for name, word in {"missing_backslash": "\\N", "missing_na": "NA", "missing_null": "null"}.items():
        np.testing.assert_equal(fields(name)[:, :14] == word, fields("plain")[:, :14] == "")
    assert file("gzip_8").read_bytes().startswith(b"\x1f\x8b")
    assert pq.read_schema(file("parquet")).field("C1").type == pa.string()
    assert pq.read_schema(file("parquet_int64")).field("C1").type == pa.int64()


@pytest.mark.parametrize("name", ["plain", "gzip_8", "parquet_200", "long_tokens"])
def test_copies_add_rows_and_no_token(folder, tmp_path, name):
    once, thrice = (prepared(write_shape(few_files(name), folder, ROWS, n), tmp_path / str(n)) for n in (1, 3))
    np.testing.assert_equal(thrice[:].sparse, np.tile(once[:].sparse, (3, 1)))


def test_results_are_kept_between_runs_and_shown_with_their_intervals(command, tmp_path):
    def row(shape, quantity, value, low=None, high=None, busy=False):
        return dict(shape=shape, quantity=quantity, value=value, low=low, high=high, plain_rows=9, busy=busy)

    command["save"](
        [row("gzip_8", "speed_over_peer", 9.0, busy=True), row("gzip_8", "memory_over_peer", 0.25)], tmp_path
    )
    command["save"]([row("plain", "speed_over_peer", 2.4, 2.1, 2.7), row("plain", "memory_over_peer", 0.5)], tmp_path)
    assert "busy with other work during: gzip_8." in (tmp_path / "shapes.md").read_text()
    results = command["save"]([row("gzip_8", "speed_over_peer", 0.8, 0.7, 1.2)], tmp_path)
    assert (tmp_path / "shapes.md").read_text().splitlines()[2:] == [
        "| One plain file | 2.4× (2.1 to 2.7) | 0.50× |",
        "| 8 gzip files | 0.80× (0.70 to 1.20) | 0.25× |",
    ]
    assert len(json.loads((tmp_path / "shapes.json").read_text())["results"]) == 4
    title = " ".join(shapes.draw(results).get_suptitle().split())
    assert "0.8× to 2.4×" in title and title.endswith("1 cannot be told from a tie")


def test_only_chooses_experiments_and_shapes(command):
    chosen = command["chosen"]
    assert list(chosen(["gzip_8"])) == [(name, "gzip_8") for name in ("beside_peer", "one_thread", "ten_times")]
    assert list(chosen(["cost_of_sync"])) == [("cost_of_sync", "plain")]
    assert list(chosen(["first_run", "gzip_8"])) == [("first_run", "gzip_8")]


def test_a_worker_that_fails_is_an_error_and_not_a_time():
    with worker("json:loads", {"s": "{"}) as failing, pytest.raises(ctrlab.Error, match="ended with status 1"):
        failing.peak_bytes()


@pytest.mark.slow
def test_the_peer_and_prepare_take_turns_in_processes_of_their_own(folder):
    pytest.importorskip("polars")
    results = shapes.measure_shapes(folder, ROWS, 2, ["plain"]).set_index("quantity")
    value = results["value"]
    assert value["speed_over_peer"] == pytest.approx(value["rate"] / value["peer_rate"])
    assert results["low"]["rate"] <= value["rate"] <= results["high"]["rate"]
    assert min(value["peak_mib"], value["peer_peak_mib"]) > 20
    assert pd.isna(results["low"]["peak_mib"])

"""Lone carriage returns, and line breaks within quotes."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrlab
from ctrlab import cli
from ctrlab.logs.layout import Layout
from ctrlab.logs.multiline import whole_rows
from ctrlab.logs.plain import split_fields

HEADER = ["title", "click", "price", "ad"]
ROLES = {"label": "click", "dense": ["price"], "quiet": True, "sync": False}


def rows_with(titles, count=600):
    return [[titles.get(row, f"t{row % 7}"), str(int(row % 3 == 0)), f"{row}.5", f"a{row % 5}"] for row in range(count)]


def as_csv(rows, end="\n", **dialect):
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator=end, **dialect).writerows(rows)
    return text.getvalue().encode()


def assert_holds(store, rows, title="title"):
    frame = store.to_pandas()
    assert frame[title].tolist() == [row[0] for row in rows]
    assert frame["price"].tolist() == [float(row[2]) for row in rows]
    assert store.manifest["skipped"] == 0


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_carriage_returns_end_lines(tmp_path, pack):
    rows = rows_with({})
    names = [*HEADER[:3], "a" * 100]
    (tmp_path / "log").write_bytes(pack(as_csv([names, *rows], "\r")))
    assert_holds(ctrlab.prepare(tmp_path / "log", tmp_path / "store", part_bytes=1000, **ROLES), rows)


@pytest.mark.parametrize("on_bad_row", ["error", "skip", "pad"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "titles",
    [{0: "two\nlines"}, {590: 'far\r\n\r\n"down", here\n'}, {row: f"all\nof\nthem {row % 2}" for row in range(600)}],
    ids=["first", "late", "all"],
)
def test_line_breaks_within_quotes_are_kept(tmp_path, titles, pack, on_bad_row):
    rows = rows_with(titles)
    (tmp_path / "log").write_bytes(pack(as_csv([HEADER, *rows], "\r\n")))
    options = {"on_bad_row": on_bad_row, "part_bytes": 3000, **ROLES}
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", **options)
    assert_holds(store, rows)
    assert ctrlab.prepare(tmp_path / "log", tmp_path / "store", **options).manifest == store.manifest


def test_a_heading_may_span_lines(tmp_path):
    rows = rows_with({})
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + as_csv([["long\ntitle", *HEADER[1:]], *rows]))
    assert_holds(ctrlab.prepare(tmp_path / "log", tmp_path / "store", **ROLES), rows, "long\ntitle")


def test_a_bad_row_keeps_its_line_and_its_text(tmp_path):
    rows = rows_with({3: "a\nb\nc", 10: "d\ne"})
    rows[10][2] = "cheap"
    (tmp_path / "log").write_bytes(as_csv([HEADER, *rows]))
    with pytest.raises(ctrlab.DataError, match=r"line 14: column price.*--on-bad-row skip"):
        ctrlab.prepare(tmp_path / "log", tmp_path / "store", **ROLES)
    with pytest.warns(ctrlab.DataWarning, match="skipped 1 "):
        ctrlab.prepare(tmp_path / "log", tmp_path / "store", on_bad_row="skip", **ROLES)
    (listed,) = (tmp_path / "store").rglob("bad_rows.jsonl")
    assert json.loads(listed.read_text())["text"] == '"d\ne",0,cheap,a0'


def test_carriage_returns_may_end_lines_whose_cells_hold_line_feeds(tmp_path):
    rows = rows_with({0: "two\nlines"})
    (tmp_path / "log").write_bytes(as_csv([HEADER, *rows], "\r", quoting=csv.QUOTE_ALL))
    assert_holds(ctrlab.prepare(tmp_path / "log", tmp_path / "store", **ROLES), rows)


def test_an_early_line_break_shows_that_tabs_go_with_quotes(tmp_path):
    rows = rows_with({50: "two\nlines", 400: 'three\n"more"\nlines'})
    (tmp_path / "log").write_bytes(as_csv([HEADER, *rows], delimiter="\t"))
    assert_holds(ctrlab.prepare(tmp_path / "log", tmp_path / "store", **ROLES), rows)


def test_prose_with_commas_is_no_row_for_want_of_a_label(tmp_path):
    (tmp_path / "log").write_text('click,text\n1,"Sale\nnow, today"\n0,plain\n')
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", sparse=["text"], quiet=True)
    assert store.to_pandas()["text"].tolist() == ["Sale\nnow, today", "plain"]


@pytest.mark.parametrize("titles", [{303: 'screen 15"'}, {300: '"Best, cut', 400: "\nt", 500: 'screen 15"'}])
def test_rows_between_two_stray_quotes_are_not_joined(tmp_path, titles):
    lines = [",".join(row) for row in [HEADER, *rows_with({300: '"Best'} | titles)]]
    (tmp_path / "log").write_text("\n".join(lines))
    with pytest.raises(ctrlab.DataError, match=r"line 302: .* opens a quote"):
        ctrlab.prepare(tmp_path / "log", tmp_path / "store", **ROLES)
    with pytest.warns(ctrlab.DataWarning, match="skipped 1 "):
        assert len(ctrlab.prepare(tmp_path / "log", tmp_path / "store", on_bad_row="skip", **ROLES)) == 599


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_init_describes_such_a_log(tmp_path, end):
    titles = {row: f"sale\ntoday {row % 9}" for row in range(0, 30_000, 2)} if end == "\n" else {}
    rows = rows_with(titles, 30_000)
    (tmp_path / "log").write_bytes(as_csv([HEADER, *rows], end))
    cli.main(["init", str(tmp_path / "log"), "--out", str(tmp_path / "log.yaml")])
    assert "on_bad_row" not in (tmp_path / "log.yaml").read_text()
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", config=tmp_path / "log.yaml", quiet=True, sync=False)
    assert store.to_pandas()["title"].tolist() == [row[0] for row in rows]


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.lists(st.text('a "\n;', max_size=5), min_size=3, max_size=3), max_size=5), st.booleans())
def test_whole_rows_agree_with_pythons_csv(rows, quotes_all):
    lines = io.BytesIO(as_csv(rows, quoting=csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL)).readlines()
    joined = list(whole_rows(lines, Layout(("a", "b", "c"), None, (), (), ",", quoted=True)))
    assert len(joined) == len(lines)
    found = [split_fields(line[:-1], b",", True) for line in joined if line != b"\n"]
    assert found == [[field.encode() for field in row] for row in rows]

"""A file gets the layout that detection would give it, whichever files came before."""

import gzip
import itertools

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs_by_hand import HEADER, as_text, criteo_rows

import ctrlab
from ctrlab.logs import alike, detect_layout
from ctrlab.logs.files.glances import glances


def forms(rows):
    """One log as people save it. Several have the same width and no header."""
    quoted = [[f'"{field}"' for field in row] for row in rows]
    label_last = [[*row[1:], row[0]] for row in rows]
    numbering = [[str(number) for number in range(40)]]
    as_integers = [[*row[:14], *(str(int(token or "0", 16)) for token in row[14:])] for row in rows]
    return {
        "plain": as_text(rows),
        "crlf": as_text(rows, end="\r\n"),
        "mark": "\ufeff" + as_text(rows),
        "commas": as_text(rows, ","),
        "semicolons": as_text(rows, ";"),
        "spaced": as_text(rows, ", "),
        "quoted": as_text(quoted),
        "header": as_text([HEADER, *rows]),
        "header, quoted": as_text([HEADER, *quoted]),
        "header, label last": as_text([[*HEADER[1:], "label"], *label_last]),
        "title": "An export\n" + as_text([HEADER, *rows]),
        "numbering": as_text(numbering + rows),
        "numbering, label last": as_text(numbering + label_last),
        "label last": as_text(label_last),
        "integers": as_text(as_integers),
        "integers, label last": as_text([[*row[1:], row[0]] for row in as_integers]),
        "unlabelled": as_text([row[1:] for row in rows]),
        "id for a label": as_text([[str(900 + number), *row[1:]] for number, row in enumerate(rows)]),
        "id first": as_text([[str(number), *row] for number, row in enumerate(rows)]),
        "id second": as_text([[row[0], str(900 + number), *row[1:]] for number, row in enumerate(rows)]),
        "trailing tab": as_text(rows, end="\t\n"),
    }


@pytest.fixture
def detected(monkeypatch):
    paths = []
    monkeypatch.setattr(alike, "layout_of_file", lambda path, *_: paths.append(path) or detect_layout(path))
    return paths


def saved(folder, seed):
    paths = []
    for name, text in forms(criteo_rows(24, seed)).items():
        paths.append(folder / f"{name} {seed}")
        paths[-1].write_bytes(gzip.compress(text.encode()) if seed % 2 else text.encode())
    return paths


def test_every_form_after_every_other(tmp_path, monkeypatch):
    firsts, seconds = saved(tmp_path, 0), saved(tmp_path, 1)
    expected = {path: detect_layout(path) for path in firsts + seconds}
    monkeypatch.setattr(alike, "layout_of_file", lambda path, *_: expected[path])
    for first, second in itertools.product(glances(firsts, 1), glances(seconds, 2)):
        finder = alike.LayoutFinder(None, {})
        finder.layout_of(first)
        assert finder.layout_of(second) == expected[second.path], (first.path.name, second.path.name)


@pytest.mark.parametrize("form", ["plain", "commas", "header", "quoted", "spaced"])
def test_files_that_are_written_alike_are_detected_once(tmp_path, detected, form):
    paths = [tmp_path / str(seed) for seed in range(6)]
    for seed, path in enumerate(paths):
        path.write_text(forms(criteo_rows(10, seed))[form])
    finder = alike.LayoutFinder(None, {})
    assert len({finder.layout_of(glance) for glance in glances(paths, 1)}) == 1
    assert detected == paths[:1]


@pytest.mark.parametrize("empty_rows", [[], [[""] * 40] * 8])
def test_a_header_alone_is_no_log_even_after_its_like(tmp_path, empty_rows):
    (tmp_path / "full").write_text(as_text([HEADER, *empty_rows, *criteo_rows(10)]))
    (tmp_path / "empty").write_text(as_text([HEADER, *empty_rows]))
    full, empty = glances([tmp_path / "full", tmp_path / "empty"], 1)
    finder = alike.LayoutFinder(None, {})
    finder.layout_of(full)
    with pytest.raises(ctrlab.DataError, match="a header and no rows"):
        finder.layout_of(empty)


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("y,a,b\n", "1, x, z\n" * 8 + "1,x,z\n" * 30, "1, x, z\n" * 38),
        ("y,a,b\n", "1,x,z\n" * 8 + "1, x, z\n" * 30, "1,x,z\n" * 38),
        ("y\ta\tb\n", '1\t"x"\t"z"\n' * 9 + "\t\t\n" * 30, '1\t"x\tz\n' * 9),
    ],
    ids=["spaced at first", "spaced later", "quoted above empty rows"],
)
def test_a_file_that_changes_after_its_first_rows_does_not_speak_for_the_next(tmp_path, header, first, second):
    paths = [tmp_path / "first", tmp_path / "second"]
    paths[0].write_text(header + first)
    paths[1].write_text(header + second)
    finder = alike.LayoutFinder(None, {"sparse": "a,b"})
    expected = [detect_layout(path, sparse="a,b") for path in paths]
    assert expected[0] != expected[1]
    assert [finder.layout_of(glance) for glance in glances(paths, 1)] == expected


def test_a_later_file_is_warned_of_for_points_between_thousands(tmp_path):
    (tmp_path / "day_1").write_text("y,price,shop\n" + "1,2.5,x\n0,3,x\n" * 9)
    (tmp_path / "day_2").write_text("y,price,shop\n" + "1,1.382,x\n0,3,x\n" * 9)
    first, second = glances(sorted(tmp_path.glob("day_*")), 1)
    finder = alike.LayoutFinder(None, {"dense": "price"})
    finder.layout_of(first)
    with pytest.warns(ctrlab.DataWarning, match="day_2: numbers such as 1.382"):
        finder.layout_of(second)


@pytest.mark.parametrize("spell", [int, str])
def test_parquet_whose_names_do_not_tell_where_the_label_is(tmp_path, detected, spell):
    paths = [tmp_path / str(seed) for seed in range(4)]
    for seed, path in enumerate(paths):
        rows = criteo_rows(24, seed)
        columns = [[spell(int(field or "0", 16)) for field in column] for column in zip(*rows, strict=True)]
        if seed >= 2:
            columns.append(columns.pop(0))
        pq.write_table(pa.table({f"_c{number}": column for number, column in enumerate(columns)}), path)
    finder = alike.LayoutFinder(None, {})
    assert [finder.layout_of(glance).columns.index("label") for glance in glances(paths, 1)] == [0, 0, 39, 39]
    assert detected == paths[::2]

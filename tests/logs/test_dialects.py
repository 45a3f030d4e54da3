"""Every way of saving a log gives the store that the clean file gives, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from logs_by_hand import DENSE, HEADER, SPARSE, as_text, assert_holds, criteo_rows, write_log
from real_logs import CLICK_LOGS

import ctrlab
from ctrlab.logs.files import shell_order
from ctrlab.logs.roles import AVAZU

ROWS = criteo_rows(60)
CLEAN = as_text(ROWS)


def quoted(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def numbered(rows, first=0):
    return [[str(first + i), *row] for i, row in enumerate(rows)]


def with_floats(point):
    return [[f"{field}{point}0" if field and i < 14 else field for i, field in enumerate(row)] for row in ROWS]


DIALECTS = {
    "commas": as_text(ROWS, ","),
    "semicolons": as_text([HEADER, *ROWS], ";"),
    "decimal commas": as_text(with_floats(","), ";"),
    "comma and space": as_text([HEADER, *ROWS], ", "),
    "crlf": as_text(ROWS, end="\r\n"),
    "no last newline": CLEAN[:-1],
    "byte-order mark": "\ufeff" + CLEAN,
    "mark and header": "\ufeff" + as_text([HEADER, *ROWS], ","),
    "blank lines": "\n" + as_text(ROWS, end="\n\r\n  \n"),
    "empty spreadsheet rows": as_text([HEADER, *ROWS[:9], [""] * 40, *ROWS[9:], [""] * 40], ","),
    "title": "Clicks, week 52\n\n" + as_text([HEADER, *ROWS], ","),
    "padded title": as_text([["Export", "2026", *[""] * 38], [""] * 40, HEADER, *ROWS], ";"),
    "quotes": quoted([HEADER, *ROWS]),
    "quoted tabs": quoted(ROWS, "\t"),
    "empty quotes": as_text([[field or '""' for field in row] for row in ROWS], ","),
    "upper case": as_text([[name.upper() for name in HEADER], *ROWS]),
    "other names": as_text([["click", *(f"int_{i}" for i in range(13)), *(f"cat_{i}" for i in range(26))], *ROWS]),
    "spark header": as_text([[f"_{i}" for i in range(1, 41)], *ROWS], ","),
    "newer spark header": as_text([[f"_c{i}" for i in range(40)], *ROWS], ","),
    "pandas header": as_text([list(map(str, range(40))), *ROWS], ","),
    "pandas header and index": as_text([["", *map(str, range(40))], *numbered(ROWS)], ","),
    "index": as_text([["", *HEADER], *numbered(ROWS)], ","),
    "index and id": as_text([["", "Id", *HEADER], *numbered(numbered(ROWS, 10**7))], ","),
    "id without header": as_text(numbered(ROWS, 10**7), ","),
    "index without header": as_text(numbered(ROWS)),
    "label last": as_text([[*row[1:], row[0]] for row in ROWS], ","),
    "id first and label last": as_text(numbered([[*row[1:], row[0]] for row in ROWS]), ","),
    "a label by another name": as_text([row[::-1] for row in [["bought", *HEADER[1:]], *ROWS]], ","),
    "columns reversed": as_text([row[::-1] for row in [HEADER, *ROWS]], ","),
    "floats": as_text(with_floats(".")),
    "delimiter ends each line": as_text([[*row, ""] for row in ROWS], ","),
    "missing spelled out": as_text([[field or "NA" * (i < 14) for i, field in enumerate(row)] for row in ROWS]),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialect(tmp_path, dialect):
    (tmp_path / "log.txt").write_bytes(DIALECTS[dialect].encode())
    store = ctrlab.prepare(tmp_path / "log.txt", tmp_path / "store")
    assert store.labelled and (store.dense_names, store.sparse_names) == (DENSE, SPARSE)
    assert_holds(store, ROWS)
    assert (ctrlab.TextLog(tmp_path / "log.txt", store.vocab)[:].sparse == store[:].sparse).all()


@pytest.mark.parametrize("word", ["nan", "-nan", "-NaN", "NA", "n/a", "#N/A", "<NA>", "NULL", "None", "\\N"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_detection_and_the_parser_agree_on_what_is_missing(tmp_path, word, quote):
    rows = [[row[0], "", *row[2:]] for row in ROWS]
    saved = [
        [*(field or word for field in row[:14]), *(f"{quote}{t}{quote}" if t else "" for t in row[14:])] for row in rows
    ]
    assert_holds(ctrlab.prepare(write_log(tmp_path / "log", saved), tmp_path / "store"), rows)


def test_a_quoted_token_is_the_same_on_a_day_with_a_bare_missing_word(tmp_path):
    days = []
    for word in ("1", "NA"):
        rows = [[row[0], word, *row[2:14], *(f'"{token}"' for token in row[14:])] for row in ROWS]
        days.append(write_log(tmp_path / f"day_{word}", rows))
    first, second = ctrlab.prepare(days, tmp_path / "store")[:].sparse.reshape(2, -1)
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("rows", [[row[1:] for row in ROWS], numbered([row[1:] for row in ROWS], 60_000_000)])
def test_unlabelled(tmp_path, rows):
    store = ctrlab.prepare(write_log(tmp_path / "test.txt", rows), tmp_path / "store")
    assert store[:].label is None
    assert_holds(store, [row[1:] for row in ROWS])


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train.txt", data)
        archive.writestr("readme.txt", "not a log")
    return buffer.getvalue()


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped, "txt": gzip.compress}
COMPRESSORS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed(tmp_path, suffix):
    log = tmp_path / f"log.{suffix}"
    log.write_bytes(whole := COMPRESSORS[suffix](DIALECTS["mark and header"].encode()))
    assert_holds(ctrlab.prepare(log, tmp_path / "store"), ROWS)
    log.write_bytes(whole[:-6])
    with pytest.raises(ctrlab.Error, match="cut short or damaged"):
        ctrlab.prepare(log, tmp_path / "store")


def test_parquet(tmp_path):
    table = pd.read_csv(io.StringIO(CLEAN), sep="\t", names=HEADER, dtype=dict.fromkeys(SPARSE, str))
    table.astype({"label": bool, "C2": "category"}).set_axis(range(5, 125, 2)).to_parquet(
        tmp_path / "log", row_group_size=25
    )
    assert_holds(ctrlab.prepare(tmp_path / "log", tmp_path / "store", part_bytes=1), ROWS)
    table.loc[41, "label"] = 3
    table.to_parquet(tmp_path / "log", row_group_size=25)
    with pytest.raises(ctrlab.Error, match="row 42: column label"):
        ctrlab.prepare(tmp_path / "log", tmp_path / "store", part_bytes=1)


def test_parquet_integers_that_pandas_made_floats(tmp_path):
    pd.DataFrame({"y": [0, 1, 0], "site": [7, None, 3338408147]}).to_parquet(tmp_path / "log.parquet")
    store = ctrlab.prepare(tmp_path / "log.parquet", tmp_path / "store", sparse=["site"])
    assert store.vocab["site"].decode(store[:].sparse[:, 0]) == ["7", "", "3338408147"]


def test_several_files(tmp_path):
    write_log(tmp_path / "logs/day_1", [HEADER, *ROWS[:20]], ",")
    write_log(tmp_path / "logs/day_2", ROWS[20:40])
    (tmp_path / "logs/day_10.gz").write_bytes(gzip.compress(as_text(ROWS[40:]).encode()))
    for name, text in {
        "day_3": "",
        "day_4": ",".join(HEADER),
        "_SUCCESS": "ok",
        ".day_1.crc": "x",
        "README.md": "#",
    }.items():
        (tmp_path / "logs" / name).write_text(text)
    (tmp_path / "logs/day_2.gz").write_bytes(gzip.compress(as_text(ROWS[20:40]).encode()))
    for logs in (tmp_path / "logs", str(tmp_path / "logs/day_*"), tmp_path / "logs"):
        assert_holds(ctrlab.prepare(logs, tmp_path / "logs/store"), ROWS)
    assert_holds(
        ctrlab.prepare([tmp_path / "logs/day_2", tmp_path / "logs/day_1"], tmp_path / "s"), ROWS[20:40] + ROWS[:20]
    )
    assert shell_order(["day_1", "day_10", "day_2"]) == ["day_1", "day_2", "day_10"]
    assert shell_order(["day_2", "day_1"]) == ["day_2", "day_1"]
    (tmp_path / "logs/day_2.gz").rename(tmp_path / "logs/day_9.gz").write_bytes(b"")
    with pytest.raises(ctrlab.Error, match=r"day_9.gz is cut short"):
        ctrlab.prepare(tmp_path / "logs", tmp_path / "logs/store")
    (tmp_path / "logs/day_9.gz").unlink()
    write_log(tmp_path / "logs/test.txt", [row[1:] for row in ROWS])
    with pytest.raises(ctrlab.Error, match=r"test.txt has no label"):
        ctrlab.prepare(tmp_path / "logs", tmp_path / "logs/store")


@pytest.mark.parametrize(("header", "first"), [([["id", "click", *AVAZU]], 0), ([], 0), ([], 1)])
def test_avazu(tmp_path, header, first):
    rows = [
        [str(10**19 + i), str(i % 2), "14102100", *(str(i % k - 1) for k in range(1, 22))][first:] for i in range(30)
    ]
    store = ctrlab.prepare(write_log(tmp_path / "train", header + rows, ",", "\r\n"), tmp_path / "store")
    assert store.sparse_names == list(AVAZU) and store[:].dense.shape == (30, 0) and store[:].label.sum() == 15
    assert store.vocab["C21"].decode(store[:].sparse[:, -1]) == [row[-1] for row in rows]


TABLE = 'when,bought,price,shop,note\nmon,1,2.5,"Smith, ""Jr""",x\ntue,0,,corner,y\nwed,0,-3,corner,z\n'


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (TABLE, {"label": "bought", "dense": ["price"], "sparse": ["shop"]}),
        ("Sales\n" + TABLE, {"label": "bought", "dense": "price", "ignore": "when,note"}),
        (TABLE.partition("\n")[2], {"label": 1, "dense": [2], "sparse": "3-3"}),
        (
            TABLE.replace(",", "|").replace("h|", "h,"),
            {"label": "bought", "dense": "p*", "sparse": "s*", "delimiter": "|"},
        ),
    ],
)
def test_any_table_by_naming_its_columns(tmp_path, text, options):
    (tmp_path / "log").write_text(text)
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", **options)
    (shop,), rows = store.vocab.values(), store[:]
    assert rows.label.tolist() == [1, 0, 0] and rows.dense[::2].tolist() == [[2.5], [-3]]
    assert shop.decode(rows.sparse) == ['Smith, "Jr"', "corner", "corner"]


def test_an_extra_column_is_settled_by_naming_it(tmp_path):
    log = write_log(tmp_path / "log", [["Remarks", *HEADER], *(["ok", *row] for row in ROWS)])
    assert_holds(ctrlab.prepare(log, tmp_path / "store", ignore="Remarks"), ROWS)


def test_a_pattern_takes_neither_the_label_nor_an_id(tmp_path):
    log = write_log(tmp_path / "log", [["Id", "click", *HEADER[1:]], *numbered(ROWS)], ",")
    assert_holds(store := ctrlab.prepare(log, tmp_path / "store", dense="I*", sparse="C*"), ROWS)
    assert store.labelled and ctrlab.prepare(log, tmp_path / "store", ignore="C*").labelled


@pytest.mark.filterwarnings("ignore:the label is constant")
def test_shapes_that_nearly_mislead(tmp_path):
    one = [[*ROWS[0][:-1], ""]]
    assert_holds(ctrlab.prepare(write_log(tmp_path / "id", numbered(one, 10**7), ","), tmp_path / "store"), one)
    scaled = [[row[0], "0.5" if i % 9 == 0 else "0", *["1"] * 38] for i, row in enumerate(ROWS)]
    log = write_log(tmp_path / "label last", [[*row[1:], row[0]] for row in scaled], ",")
    assert_holds(ctrlab.prepare(log, tmp_path / "store"), scaled)
    with pytest.raises(ctrlab.Error, match="--no-header"):
        ctrlab.prepare(write_log(tmp_path / "log", ["123", "045"]), tmp_path / "store", label=0, dense="1-2")


def test_options_adjust_a_recognised_log(tmp_path):
    store = ctrlab.prepare(write_log(tmp_path / "log", ROWS), tmp_path / "store", ignore=["C3", "I1"])
    assert (store.dense_names, store.sparse_names) == (DENSE[1:], SPARSE[:2] + SPARSE[3:])


@pytest.mark.parametrize(
    ("rows", "ignore", "gone"),
    [
        (ROWS, "5", ["I5"]),
        (ROWS, "1-2,39", ["I1", "I2", "C26"]),
        (numbered(ROWS, 10**7), "6", ["I5"]),
        ([[*row[1:], row[0]] for row in ROWS], "13", ["C1"]),
        ([[*row[:5], "7", *row[5:]] for row in ROWS], "5", []),
        ([[*row, "note"] for row in ROWS], "40", []),
    ],
)
def test_ignoring_by_position_shifts_no_column(tmp_path, rows, ignore, gone):
    store = ctrlab.prepare(write_log(tmp_path / "log", rows), tmp_path / "store", ignore=ignore)
    assert store.dense_names + store.sparse_names == [name for name in DENSE + SPARSE if name not in gone]
    assert store[:].label.tolist() == [int(row[0]) for row in ROWS]
    assert store.vocab["C2"].decode(store[:].sparse[:, store.sparse_names.index("C2")]) == [row[15] for row in ROWS]


REFUSED = {
    "is empty": b"\n\n",
    "no rows": ",".join(HEADER).encode(),
    "--label, --dense": TABLE.encode(),
    "role of Remarks is unknown": as_text([[*HEADER, "Remarks"], *([*row, "ok"] for row in ROWS)]).encode(),
    "libffm": b"1 0:0:0.36 2:1163:0.36\n0 1:19:0.5\n",
    "UTF-16": CLEAN.encode("utf-16"),
    "carriage returns": b"a," * 40_000 + b"\r1,2\r",  # too late to be seen
    "JSON": b'{"label": 1, "I1": 3}\n',
    "--delimiter": b"a b c\nd e f\n",
    "may be the label": as_text([[row[0], *["1"] * 38, str(i % 2)] for i, row in enumerate(ROWS)], ",").encode(),
    "looks like a label": as_text([row[:-1] for row in ROWS]).encode(),
    "--on-bad-row pad": "".join(line.rstrip("\t") + "\n" for line in CLEAN.splitlines()).encode(),
    "limit of 16 MiB": b"1\t" * 9_000_000,
    "limit is 4,096": b"1," * 5000 + b"\n",
    "decimals or thousands": as_text([[row[0], "1,234", *row[2:]] for row in ROWS], ";").encode(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal_names_its_cause(tmp_path, cause):
    (tmp_path / "log").write_bytes(REFUSED[cause])
    with pytest.raises(ctrlab.Error, match=cause):
        ctrlab.prepare(tmp_path / "log", tmp_path / "store")


@pytest.mark.filterwarnings("ignore:a spreadsheet")
@pytest.mark.parametrize("name", CLICK_LOGS)
@pytest.mark.slow
def test_real_file(samples, tmp_path, name):
    store = ctrlab.prepare(samples / "clicklogs" / name, tmp_path, on_bad_row="pad" if "stripped" in name else "error")
    clicks = store[:].label.sum() if store.labelled else None
    assert (len(store), clicks, sum(size - 2 for size in store.vocab.sizes)) == CLICK_LOGS[name]
    assert bool(store.manifest["warnings"]) == ("damaged" in name)


def test_points_between_thousands_bring_a_warning_beside_decimal_commas(tmp_path):
    (tmp_path / "log").write_text("click;price;views;ad\n1;68,9;1.140;a\n0;66,34;2.484;b\n0;7;3.001;c\n")
    with pytest.warns(ctrlab.DataWarning, match=r"such as 1\.140 are read as fractions"):
        ctrlab.prepare(tmp_path / "log", tmp_path / "store", dense="price,views", sync=False)

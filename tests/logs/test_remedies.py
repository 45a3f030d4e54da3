"""Tables that are not Criteo's give the right values, or a message whose remedy does when it is followed."""

import gzip
import pickle
import re
import shlex
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from logs_by_hand import HEADER, as_text, criteo_rows

import ctrlab
from ctrlab.cli import main

ROWS = 60
CLICKS = [int(row % 3 == 0) for row in range(ROWS)]
PRICES = [row / 4 for row in range(ROWS)]
SHOPS = [10 + row % 4 for row in range(ROWS)]
ADS = ["xyz"[row % 3] for row in range(ROWS)]


def table(**changes):
    return pd.DataFrame({"label": CLICKS, "price": PRICES, "shop": SHOPS, "ad": ADS} | changes)


def save(frame, name="log.csv", **options):
    if name.endswith(".parquet"):
        frame.to_parquet(name)
    else:
        frame.to_csv(name, **{"index": False} | options)
    return name


class Shell:
    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, command):
        status = main(shlex.split(command))
        return status, self._capsys.readouterr().err

    def fails(self, arguments):
        status, message = self.run(f"prepare {arguments} --out store --no-sync")
        assert status == 1
        return message

    def prepares(self, arguments, out="store"):
        """Gives the store, and keeps the `warnings`."""
        status, messages = self.run(f"prepare {arguments} --out {out} --no-sync")
        assert status == 0, messages
        self.warnings = [line for line in messages.splitlines() if "warning" in line]
        return ctrlab.Store(out)

    def follows_init(self, message, log):
        command = re.search("`ctrlab (init LOG.*?)`", message)[1]
        assert self.run(command.replace("LOG", log))[0] == 0
        return self.prepares(f"{log} --config {command.split()[-1]}")


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)


def tokens(store, name):
    return store.vocab[name].decode(store[:].sparse[:, store.sparse_names.index(name)])


def assert_is_the_table(store):
    assert (store.dense_names, store.sparse_names) == (["price"], ["shop", "ad"])
    assert store[:].label.tolist() == CLICKS
    assert store[:].dense[:, 0].tolist() == PRICES


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
@pytest.mark.parametrize(("no", "yes", "positive"), [(-1, 1, "1"), ("no", "yes", "yes"), (2, 5, "'>=4'")])
def test_labels_that_are_not_0_or_1(shell, name, no, yes, positive):
    save(table(label=[yes if click else no for click in CLICKS]), name)
    message = shell.fails(f"{name} --dense price")
    assert "--positive" in message and positive in message and "skip" not in message
    assert_is_the_table(shell.prepares(f"{name} --dense price --positive {positive}"))
    assert_is_the_table(shell.follows_init(message, name))


def test_the_few_rows_of_one_class_are_not_to_be_dropped(shell):
    save(table(label=[-1] * 3 + [1] * (ROWS - 3)))
    assert "skip" not in shell.fails("log.csv --dense price")


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
@pytest.mark.parametrize("column", ["label", "price"])
def test_a_few_bad_rows_can_be_skipped(shell, name, column):
    frame = table().astype(str)
    frame.loc[[7, ROWS - 1], column] = "?"
    assert "--on-bad-row skip" in shell.fails(f"{save(frame, name)} --dense price")
    assert len(shell.prepares(f"{name} --dense price --on-bad-row skip")) == ROWS - 2


def test_tokens_that_were_named_as_dense(shell):
    message = shell.fails(f"{save(table())} --dense price ad")
    assert "take it out of --dense" in message and "skip" not in message
    assert_is_the_table(shell.prepares("log.csv --dense price"))


def test_words_that_were_tested_as_numbers(shell):
    save(table(label=["click" if click else "view" for click in CLICKS]))
    message = shell.fails("log.csv --dense price --positive 1")
    assert "Give --positive the word" in message and "skip" not in message
    assert_is_the_table(shell.prepares("log.csv --dense price --positive click"))


def test_times_that_need_their_format(shell):
    save(table(day=[f"{1 + row // 3}/12/2026" for row in range(ROWS)]))
    message = shell.fails("log.csv --dense price --time day")
    assert "--time-format" in message and "skip" not in message
    assert str(shell.follows_init(message, "log.csv").to_pandas()["day"].max().date()) == "2026-12-20"


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
def test_a_file_that_turns_bad_after_its_beginning(shell, name):
    frame = pd.concat([table()] * 200, ignore_index=True).astype(str)
    frame.loc[4000:, "price"] = "$1"
    message = shell.fails(f"{save(frame, name)} --dense price")
    assert "line 4002" in message and "skip" not in message


def test_one_bad_row_before_a_bad_file(shell):
    save(table(price=["?", *PRICES[1:]]), "a.csv")
    message = shell.fails(f"a.csv {save(table(price='free'), 'b.csv')} --dense price")
    assert "b.csv are bad too" in message and "skip" not in message


def test_lines_that_lost_their_empty_ends(shell):
    Path("log.csv").write_text(table(ad=["", "", "z"] * 20).to_csv(index=False).replace(",\n", "\n"))
    message = shell.fails("log.csv --dense price")
    assert "--on-bad-row pad" in message and "skip" not in message
    assert_is_the_table(shell.prepares("log.csv --dense price --on-bad-row pad"))


def test_skipping_much_of_a_log_is_said(shell):
    shell.prepares(f"{save(table(price=['?', '1'] * 30))} --dense price --on-bad-row skip")
    assert "30 bad rows, 50% of the log" in shell.warnings[0]


@pytest.mark.parametrize("flags", ["", "--label label"])
def test_a_table_without_its_roles(shell, flags):
    message = shell.fails(f"{save(table())} {flags}")
    assert ("a label is not enough" in message) == bool(flags)
    assert_is_the_table(shell.follows_init(message, "log.csv"))
    assert "--dense" in message and "--sparse" in message
    assert_is_the_table(shell.prepares("log.csv --label label --dense price"))
    assert shell.prepares("log.csv --label label --sparse ad").sparse_names == ["ad"]


def test_a_stranger_among_criteos_columns(shell):
    Path("log.csv").write_text(as_text([[*HEADER, "note"], *([*row, "ok"] for row in criteo_rows(20))], ","))
    message = shell.fails("log.csv")
    assert "--ignore" in message
    assert len(shell.prepares("log.csv --ignore note").sparse_names) == 26
    store = shell.follows_init(message, "log.csv")
    assert (len(store.dense_names), len(store.sparse_names)) == (13, 27)


@pytest.mark.parametrize("delimiter", ["|", " ", "\x01"])
def test_a_rare_delimiter(shell, delimiter):
    message = shell.fails(f"{save(table(), sep=delimiter)} --dense price")
    assert "--delimiter" in message
    assert_is_the_table(shell.prepares(f"log.csv --dense price --delimiter '{delimiter}'"))
    assert_is_the_table(shell.follows_init(message, "log.csv"))


def test_a_first_line_that_may_be_either(shell):
    assert "--header or --no-header" in shell.fails(f"{save(table())} --label 0 --dense 1")
    assert_is_the_table(shell.prepares("log.csv --label 0 --dense 1 --header"))


def test_outcomes_among_the_features_are_named(shell):
    save(table(conversion=CLICKS, clk=CLICKS, clicks=range(ROWS)))
    assert shell.prepares("log.csv --label label --dense price").labelled
    assert [warning.split()[3] for warning in shell.warnings] == ["conversion", "clk"]
    assert "--ignore clk" in shell.warnings[1]
    store = shell.prepares("log.csv --dense price --label label,conversion --ignore clk")
    assert (store.sparse_names, shell.warnings) == (["shop", "ad", "clicks"], [])
    shell.prepares("log.csv --sparse conversion")
    assert not shell.warnings


def test_clk_is_a_label_unless_it_is_a_count(shell):
    assert_is_the_table(shell.prepares(f"{save(table().rename(columns={'label': 'clk'}))} --dense price"))
    store = shell.prepares(f"{save(table(label=range(ROWS)).rename(columns={'label': 'clk'}))} --dense price")
    assert not store.labelled and "clk" in store.sparse_names


INDEXES = {
    "plain": range(ROWS),
    "shuffled": np.random.default_rng(0).permutation(ROWS),
    "of joined frames": [*range(ROWS // 2)] * 2,
    "of words": [f"row{row}" for row in range(ROWS)],
}


@pytest.mark.parametrize("index", INDEXES)
def test_an_index_is_no_feature(shell, index):
    save(table().set_axis(INDEXES[index]), index=True)
    assert_is_the_table(shell.prepares("log.csv --label label --dense price"))
    assert shell.prepares("log.csv --label label --sparse 0").sparse_names == ["0"]


def test_row_names_without_a_place_in_the_header(shell):
    assert_is_the_table(shell.prepares(f"{save(table(), index=True, index_label=False)} --dense price"))


def test_an_unnamed_column_of_tokens_is_still_a_feature(shell):
    assert shell.prepares(f"{save(table().set_axis(ADS), index=True)} --dense price").sparse_names[0] == "0"


@pytest.mark.parametrize("flags", ["--label click --dense 'D*'", "--dense 'D*'", "--label 0 --dense 1"])
def test_a_header_with_names_that_are_numbers(shell, flags):
    store = shell.prepares(f"{save(table().set_axis(['click', 'D101', '10', '205'], axis=1))} {flags}")
    assert (store.dense_names, store.sparse_names) == (["D101"], ["10", "205"])
    assert store[:].label.tolist() == CLICKS


def test_such_a_header_is_no_row_of_an_unlabelled_log(shell):
    save(table().drop(columns="label").set_axis(["D101", "101", "205"], axis=1))
    assert tokens(shell.prepares("log.csv --sparse 1-2"), "205") == ADS


def test_such_a_name_is_no_position_in_a_file_that_lacks_it(shell):
    save(table(), "a.csv")
    save(table(**{"1": ADS}), "b.csv")
    store = shell.prepares("a.csv b.csv --dense price --sparse shop ad 1")
    assert tokens(store, "1")[ROWS - 1 :] == ["", *ADS]


def test_a_bad_first_row_is_no_header(shell):
    save(table(price=["?", *PRICES[1:]]), header=False)
    assert "line 1: column 1" in shell.fails("log.csv --label 0 --dense 1")


@pytest.mark.parametrize("ends", [(",", ","), ("", ","), (",", ""), (",,", ",,")])
def test_a_delimiter_at_the_end_of_each_line(shell, ends):
    header, *lines = table().to_csv(index=False).splitlines()
    Path("log.csv").write_text(f"{header}{ends[0]}\n" + "".join(f"{line}{ends[1]}\r\n" for line in lines))
    assert_is_the_table(shell.prepares("log.csv --dense price"))
    assert not shell.warnings
    assert_is_the_table(shell.follows_init(shell.fails("log.csv"), "log.csv"))


def test_without_a_header_it_may_be_a_column_that_is_seldom_filled(shell):
    shell.prepares(f"{save(table(last=''), header=False)} --label 0 --dense 1")
    assert shell.warnings[0].endswith("a delimiter ends each line. Give --ignore 4.")
    assert shell.prepares("log.csv --label 0 --dense 1 --ignore 4").sparse_names == ["2", "3"]
    save(pd.concat([table(last="")] * 5 + [table(last="x")]), header=False)
    assert tokens(shell.prepares("log.csv --label 0 --dense 1"), "4")[-1] == "x"
    assert not shell.warnings


def test_a_position_in_a_message_is_one_that_the_options_take(shell):
    rows = criteo_rows(20)
    rows[5][3] = "abc"
    Path("log.tsv").write_text(as_text(rows))
    position = re.search(r"column I3 \(position (\d+)\)", shell.fails("log.tsv"))[1]
    assert "I3" not in shell.prepares(f"log.tsv --ignore {position}").dense_names
    assert str(ctrlab.logs.detect_layout("log.tsv")).count("label at position 0") == 1


@pytest.mark.parametrize(("first", "second"), [("Int64", "float"), ("float", "Int64")])
def test_whole_numbers_that_one_day_writes_as_floats(shell, first, second):
    def day(name, kind):
        return save(table(shop=pd.array([None, *SHOPS[1:]], kind), city=pd.array(SHOPS, kind)), name)

    shell.prepares(f"{day('monday.csv', first)} --dense price", "monday")
    assert not shell.warnings
    day("tuesday.csv", second)
    for arguments in ("--vocab monday", "--vocab monday --extend", "monday.csv --dense price"):
        shell.prepares(f"tuesday.csv {arguments}")
        about_floats = [warning for warning in shell.warnings if "10.0" in warning and "Int64" in warning]
        assert [warning.split()[2] for warning in about_floats] == ["shop", "city"]
    shell.prepares(f"{day('monday.csv', 'Int64')} --dense price", "monday")
    for name, kind in (("tuesday.csv", "Int64"), ("tuesday.parquet", "float")):
        assert 1 not in shell.prepares(f"{day(name, kind)} --vocab monday")[:].sparse
        assert not shell.warnings


def test_versions_are_not_taken_for_such_numbers(shell):
    shell.prepares(f"{save(table(ad=['10', '10.0', '10.1', '9.3.1'] * 15))} --dense price")
    assert not shell.warnings


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
@pytest.mark.parametrize("sep", "|^,")
def test_cells_of_several_tokens(shell, name, sep):
    lists = [[f"t{(row + item) % 7}" for item in range(row % 4)] for row in range(ROWS)]
    save(table(tags=[sep.join(items) for items in lists]), name)
    shell.prepares(f"{name} --sparse ad tags")
    (warning,) = shell.warnings
    assert "tags seems to hold lists" in warning
    store = shell.prepares(f"{name} --sparse ad --lists tags") if "--lists" in warning else None
    store = store or shell.follows_init(warning, name)
    assert store.vocab["tags"].decode(store[:].lists["tags"].values()) == [item for items in lists for item in items]


@pytest.mark.parametrize("ads", [["a|1", "b|2", "a|3"], ["New York", "Oslo", "Rio"], ["Smith, J", "Lee, K", "Wu, A"]])
def test_tokens_that_only_hold_a_separator(shell, ads):
    shell.prepares(f"{save(table(ad=ads * 20))} --dense price")
    assert not shell.warnings


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
@pytest.mark.parametrize("unit", [1, 1000])
def test_times_that_float32_would_round(shell, name, unit):
    seconds = np.arange(ROWS) + 1_700_000_000
    shell.prepares(f"{save(table(ts=seconds * unit), name)} --dense price ts")
    assert shell.warnings[0].endswith("move it from --dense to --time.")
    assert shell.prepares(f"{name} --dense price --time ts")[:].time.tolist() == (seconds * 10**6).tolist()
    assert not shell.warnings


def test_long_numbers_are_only_doubted_where_float32_merges_them(shell):
    shell.prepares(f"{save(table(price=np.arange(ROWS) * 10**8 + 10**8))} --dense price")
    assert not shell.warnings
    shell.prepares(f"{save(table(price=np.arange(ROWS) + 7 * 10**11))} --dense price")
    assert "--sparse if ids" in shell.warnings[0]


def test_a_doubt_is_told_once_for_all_files(shell):
    save(table(buy=CLICKS), "a.csv")
    shell.prepares(f"a.csv {save(table(buy=CLICKS), 'b.parquet')} --dense price")
    assert len(shell.warnings) == 1


def _tar(path):
    with tarfile.open(path, "w") as archive:
        archive.add(save(table()))


def _spreadsheet(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")


def _npz(path):
    with open(path, "wb") as file:
        np.savez(file, labels=CLICKS)


def _npy(path):
    with open(path, "wb") as file:
        np.save(file, np.ones((9, 3)))


FORMATS = [
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1000\n"),
    ("web page", b"\n<!DOCTYPE html>\n<html>Sign in, please</html>\n"),
    ("Vowpal Wabbit", b"0 |u u0 |a a0\n-1 |u u1 |a a1\n"),
    ("Vowpal Wabbit", b"1 0.5 tag|f price:0.2 a,b\n-1 2 'x|f price:0.3 c,d\n"),
    ("Vowpal Wabbit", b"1 | price:.23 sqft:.25\n0 | price:.18 sqft:.15\n"),
    ("slots", b"click:0 dense:0.1 dense:0.2 1:737 2:210\nclick:1 dense:0.3 dense:0 1:715 2:817\n"),
    ("slots", b"0\tuser:1,2 item:4 city:9\n1\tuser:3,4 item:5 city:8\n"),
    ("TFRecord", struct.pack("<Q", 266) + b"\xa1\xb2\xc3\xd4\n\x87\x02" + b"x" * 270),
    ("TFRecord", gzip.compress(struct.pack("<Q", 30) + b"\xa1\xb2\xc3\xd4\n\x1c" + b"x" * 32)),
    ("pickle", pickle.dumps(CLICKS)),
    ("NumPy array", _npy),
    ("NumPy arrays", _npz),
    ("Arrow or Feather", lambda path: pyarrow.feather.write_feather(pa.table({"a": [1]}), path)),
    ("tar archive", _tar),
    ("spreadsheet", _spreadsheet),
]


@pytest.mark.parametrize(("named", "content"), FORMATS, ids=[named for named, _ in FORMATS])
def test_another_format_is_named(shell, named, content):
    content("data") if callable(content) else Path("data").write_bytes(content)
    for message in (shell.fails("data"), shell.run("init data")[1]):
        assert named in message and "--delimiter" not in message


def test_a_table_that_only_resembles_one(shell):
    Path("log.csv").write_text("label,ad\n" + "1,x\n" * 61 + "0,xmustard\n")
    assert Path("log.csv").read_bytes()[257:262] == b"ustar"
    assert len(shell.prepares("log.csv --sparse ad")) == 62
    Path("log.txt").write_text("1|New York|a\n0|San Jose|b\n")
    assert "--delimiter" in shell.fails("log.txt")

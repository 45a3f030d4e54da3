"""Every file of a log is read once, or a warning or an error says why not."""

import bz2
import gzip
import io
import json
import lzma
import os
import zipfile

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from logs_by_hand import as_text, assert_holds, criteo_rows

import ctrlab
from ctrlab.logs.files import copies, find_files, open_log, shell_order

pytestmark = pytest.mark.filterwarnings("error::ctrlab.DataWarning")

ROWS = criteo_rows(600)
TEXT = as_text(ROWS).encode()


def zipped(data, name="day_1"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


PACK = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}
PACK["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, data):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(data)


def make(*names):
    """Files of two rows, no two alike."""
    for name in names:
        write(name, f"0,{name}\n1,{name}\n".encode())


def found(logs):
    return [str(file) for file in find_files(logs)]


@pytest.mark.parametrize("suffix", PACK)
def test_a_whole_twin_is_read_in_place_of_its_archive(suffix):
    write(f"logs/day_1.{suffix}", PACK[suffix](TEXT))
    write("logs/day_1", TEXT)
    for logs in ("logs", "logs/day_*", ["logs/day_1", f"logs/day_1.{suffix}"]):
        assert found(logs) == ["logs/day_1"]


@pytest.mark.parametrize("size", [0, 100, len(TEXT) - 1])
@pytest.mark.parametrize("suffix", PACK)
def test_a_twin_that_is_cut_short_is_refused(suffix, size):
    write(f"logs/day_1.{suffix}", PACK[suffix](TEXT))
    write("logs/day_1", TEXT[:size])
    with pytest.raises(ctrlab.DataError, match=f"day_1 is {len(TEXT) - size:,} bytes shorter.*Delete it"):
        ctrlab.prepare("logs", "store")
    os.remove("logs/day_1")
    assert_holds(ctrlab.prepare("logs", "store"), ROWS)


@pytest.mark.parametrize(
    ("archive", "twin"),
    [("day_1.gz", "day_1.txt"), ("all.zip", "day_1"), ("all.zip", "all/day_1"), ("day_1.zst", "day_1.gz")],
)
def test_a_twin_under_another_name(archive, twin):
    write(archive, PACK[archive.split(".")[1]](TEXT))
    write(twin, gzip.compress(TEXT) if twin.endswith(".gz") else TEXT)
    assert found(".") == [twin]


def test_like_names_with_other_rows_are_two_logs():
    write("day_1.gz", gzip.compress(TEXT))
    make("day_1.txt")
    assert found(".") == ["day_1.gz", "day_1.txt"]


@pytest.mark.parametrize("edited", [TEXT + TEXT[:500], b"header\n" + TEXT])
def test_an_edited_twin_is_read_with_a_warning(edited):
    write("day_1.gz", gzip.compress(TEXT))
    write("day_1", edited)
    with pytest.warns(ctrlab.DataWarning, match="contents differ"):
        assert found(".") == ["day_1"]


def test_a_damaged_archive_cannot_vouch_for_its_twin():
    write("day_1.gz", gzip.compress(TEXT)[:-100])
    write("day_1", TEXT)
    with pytest.warns(ctrlab.DataWarning, match="may not be whole"):
        assert found(".") == ["day_1"]
    write("day_1", b"")
    with pytest.raises(ctrlab.DataError, match="cut short"):
        ctrlab.prepare(".", "store")


def test_a_long_archive_is_unpacked_once_at_most(monkeypatch):
    counted = []
    progress = copies.progress
    monkeypatch.setattr(copies, "_QUICK_TO_UNPACK", 0)
    monkeypatch.setattr(copies, "progress", lambda task, *rest: counted.append(task) or progress(task, *rest))
    write("day_1", TEXT)
    write("day_1.gz", gzip.compress(TEXT))
    write("day_1.bz2", bz2.compress(TEXT))
    assert found(".") == found(".") == ["day_1"]
    assert counted == ["checking day_1.bz2"]

    write("day_1.gz", gzip.compress(TEXT) + gzip.compress(b""))  # as bgzip ends
    assert found("day_1*") == ["day_1"]
    write("day_1", b"")
    with pytest.raises(ctrlab.DataError, match="shorter"):
        found(["day_1", "day_1.gz"])


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
@pytest.mark.parametrize("first_rows", [3, 400])
def test_a_damaged_later_stream_is_an_error(suffix, first_rows):
    first = PACK[suffix](as_text(ROWS[:first_rows]).encode())
    second = PACK[suffix](as_text(ROWS[first_rows:]).encode())
    write(f"log.{suffix}", first + second)
    assert_holds(ctrlab.prepare(f"log.{suffix}", "store"), ROWS)
    with open_log(f"log.{suffix}") as log:  # stopping early is no damage
        assert log.read(10) == TEXT[:10]
    write(f"log.{suffix}", first + b"X" + second[1:])
    with pytest.raises(ctrlab.DataError, match=f"log.{suffix} is cut short or damaged"):
        ctrlab.prepare(f"log.{suffix}", "store")


@pytest.mark.parametrize("suffix", ["bz2", "xz"])
@pytest.mark.parametrize("zeros", [4, 100_000])
def test_zeros_between_and_after_streams_are_padding(suffix, zeros):
    first = PACK[suffix](TEXT[:1000]) + bytes(zeros)
    second = PACK[suffix](TEXT[1000:])
    write("log", first + second + bytes(zeros))
    assert_holds(ctrlab.prepare("log", "store"), ROWS)
    write("log", first + second[:-10])
    with pytest.raises(ctrlab.DataError, match="cut short"):
        ctrlab.prepare("log", "store")


@pytest.mark.parametrize("given_as", [str, ds.dataset])
def test_a_parquet_page_that_fails_its_checksum_is_an_error(given_as):
    data = io.BytesIO()
    table = pa.table({"click": [0, 1] * 50, "ad": ["first", "other"] * 50})
    pq.write_table(table, data, compression="none", write_statistics=False, write_page_checksum=True)
    write("sound.parquet", data.getvalue())
    assert len(ctrlab.prepare(given_as("sound.parquet"), "store", sparse="ad")) == 100
    write("damaged.parquet", data.getvalue().replace(b"first", b"fixst"))
    with pytest.raises(ctrlab.DataError, match="checksum"):
        ctrlab.prepare(given_as("damaged.parquet"), "other", sparse="ad")


def test_an_empty_marker_beside_an_archive_is_not_its_twin():
    write("logs/day_1.gz", gzip.compress(TEXT))
    write("logs/day_1.done", b"")
    assert_holds(ctrlab.prepare("logs", "store"), ROWS)


def test_copies_are_read_with_a_warning():
    make("day_1", "day_2")
    for name in ("empty_1", "empty_2"):
        write(name, b"label,price\n")
    assert len(found(".")) == 4
    os.link("day_1", "day_1.bak")
    with pytest.warns(ctrlab.DataWarning, match="day_1 day_1.bak look like copies"):
        assert len(found(".")) == 5


@pytest.mark.parametrize("logs", ["logs", "logs/*", "logs/*/part-*", "logs/**/part-*", "logs/**", "l*/*/part-0"])
def test_what_jobs_and_ctrlab_leave_is_passed_over_in_silence(logs):
    make("logs/day2/part-0", "logs/day10/part-0", "logs/day2/.part-0.crc", "logs/day2/_SUCCESS", "logs/README.md")
    make("logs/_temporary/part-0", "logs/_temporary/0/part-0", "logs/.ipynb_checkpoints/part-0")
    make("logs/report/prepared/manifest.json", "logs/report/work/part-0", "logs/report/part-0")
    assert found(logs) == ["logs/day2/part-0", "logs/day10/part-0"]


def test_unfinished_files_that_a_shell_has_listed():
    make("logs/_temporary/part-0", "logs/day1/part-0")
    with pytest.warns(ctrlab.DataWarning, match="unfinished"):
        assert found(["logs/_temporary/part-0", "logs/day1/part-0"]) == ["logs/day1/part-0"]
    assert found("logs/_temporary/*") == ["logs/_temporary/part-0"]


@pytest.mark.parametrize("name", ["_day_2", "notice.csv", ".day_2.csv", "_day=2/part-0", "license/part-0"])
def test_a_name_that_may_hide_rows_brings_a_warning(name):
    make(f"logs/{name}")
    with pytest.raises(ctrlab.DataError, match=f"no log files: passed over logs/{name.split('/')[0]}"):
        found("logs")
    make("logs/day_1")
    with pytest.warns(ctrlab.DataWarning, match=f"passed over logs/{name.split('/')[0]}"):
        assert found("logs") == ["logs/day_1"]
    assert found(["logs/day_1", f"logs/{name}"]) == ["logs/day_1", f"logs/{name}"]


def test_a_zip_s_file_with_a_hidden_name_brings_a_warning():
    with zipfile.ZipFile("log.zip", "w") as archive:
        for name in ("day_1.csv", "_day_2.csv", "README.txt", "__MACOSX/._day_1.csv"):
            archive.writestr(name, TEXT)
    with pytest.warns(ctrlab.DataWarning, match="passed over _day_2.csv in log.zip"):
        assert_holds(ctrlab.prepare("log.zip", "store"), ROWS)


@pytest.mark.parametrize("logs", ["logs/*/part-*", "logs/**/part-*", "logs/**"])
def test_a_pattern_leads_through_any_folder_but_a_marker_or_a_dot_name(logs):
    make("logs/_day=1/part-0", "logs/notice/part-0", "logs/_temporary/part-0", "logs/.git/part-0")
    assert found(logs) == ["logs/_day=1/part-0", "logs/notice/part-0"]


def test_a_file_of_another_suffix_is_not_judged():
    make("logs/a.parquet", "logs/b")
    os.symlink("gone", "logs/notes.txt")
    write("logs/x.csv.gz", gzip.compress(TEXT))
    write("logs/x.csv", TEXT[:100])
    with pytest.warns(ctrlab.DataWarning, match=r"3 file\(s\) not named \*.parquet"):
        assert [file.name for file in find_files("logs", ".parquet")] == ["a.parquet", "b"]
    os.remove("logs/b")
    with pytest.raises(ctrlab.DataError, match=r"holds no \*.orc file"):
        find_files("logs", ".orc")


def test_a_pattern_may_spell_out_hidden_names():
    make("_raw/_day1/part-0", "_raw/_temporary/part-0")
    assert found("_raw/_*/part-*") == ["_raw/_day1/part-0"]


@pytest.mark.parametrize("logs", ["logs", "logs/*/*", "logs/**/part-*"])
def test_links_add_no_file_twice_and_keep_the_order(logs):
    make("logs/day1/part-0", "logs/day2/part-0", "elsewhere/part-0")
    os.symlink("day2", "logs/current")
    os.symlink("../day2/part-0", "logs/day1/part-1")
    os.symlink("../elsewhere", "logs/day3")
    assert found(logs) == ["logs/day1/part-0", "logs/day2/part-0", "logs/day3/part-0"]


@pytest.mark.parametrize("logs", ["logs", "logs/**/part-*"])
def test_cycles_of_links_end(logs):
    make("logs/a/part-0", "logs/b/part-0", "outside/part-0")
    os.symlink("../b", "logs/a/next")
    os.symlink("../a", "logs/b/next")
    os.symlink("..", "logs/up")
    with pytest.warns(ctrlab.DataWarning, match="a link to a folder above it"):
        assert found(logs) == ["logs/a/part-0", "logs/b/part-0"]


@pytest.mark.parametrize("target", ["/unmounted/day2", "day2"])
def test_a_broken_link_is_named(target):
    make("logs/day1/part-0")
    os.symlink(target, "logs/day2")
    for logs in ("logs", "logs/*", "logs/day2"):
        with pytest.raises(ctrlab.DataError, match=f"logs/day2 is a link to {target}, which is missing"):
            found(logs)
    with pytest.warns(ctrlab.DataWarning, match="passed over logs/day2"):
        assert found("logs/*/part-*") == ["logs/day1/part-0"]


def test_overlapping_arguments():
    make("logs/day1", "logs/day2")
    with pytest.warns(ctrlab.DataWarning, match="more than one argument leads to logs/day2"):
        assert found(["logs/day2", "logs"]) == ["logs/day2", "logs/day1"]


def test_a_file_that_is_spelt_out_twice_comes_twice_but_not_into_a_store():
    write("day1", TEXT)
    with pytest.warns(ctrlab.DataWarning, match="each is read"):
        assert found(["day1", "./day1"]) == ["day1", "day1"]
    with pytest.warns(ctrlab.DataWarning), pytest.raises(ctrlab.UsageError, match="given twice"):
        ctrlab.prepare(["day1", "day1"], "store")


def test_what_is_no_file_is_refused():
    os.mkdir("logs")
    for logs, cause in {"logs": "holds no log", "day*": "no such", "day": "no such", "s3://b/day": "URL"}.items():
        with pytest.raises(ctrlab.Error, match=cause):
            found(logs)
    os.mkfifo("logs/pipe")
    with pytest.raises(ctrlab.DataError, match="pipe or a device"):
        found("logs")


def test_a_shell_s_order_is_undone_though_some_days_are_packed():
    assert shell_order(["day_1", "day_10.gz", "day_2.gz"]) == ["day_1", "day_2.gz", "day_10.gz"]


def commit(version, **actions):
    lines = [json.dumps({kind: action}) for kind, action in actions.items()]
    write(f"table/_delta_log/{version:020}.json", "\n".join(lines).encode())


def test_delta_lake():
    old, new = "table/day=1/a b.parquet", "table/day=1/c.parquet"
    make(old)
    commit(0, add={"path": "day=1/a%20b.parquet"})
    with pytest.warns(ctrlab.DataWarning, match="Delta Lake"):
        assert found("table") == [old]

    make(new)
    commit(1, remove={"path": "day=1/a%20b.parquet"}, add={"path": "day=1/c.parquet"})
    for logs in ("table", "table/day=1", "table/*/*.parquet", [old, new]):
        with pytest.raises(ctrlab.DataError, match=r"Delta Lake table .* replaced or deleted rows"):
            found(logs)
    assert found([new]) == [new]

    commit(2, remove={"path": "day=1/c.parquet"}, add={"path": "day=1/a%20b.parquet"})
    assert found([old]) == [old]
    commit(3, add={"path": "day=1/a%20b.parquet", "deletionVector": {"cardinality": 1}})
    with pytest.raises(ctrlab.DataError, match="Delta Lake"):
        found([old])


def test_delta_lake_whose_commits_have_expired():
    make("table/a.parquet", "table/b.parquet")
    commit(10, commitInfo={})
    actions = pa.table({"add": [{"path": "b.parquet"}, None], "remove": [None, {"path": "a.parquet"}]})
    pq.write_table(actions, f"table/_delta_log/{10:020}.checkpoint.parquet")
    with pytest.raises(ctrlab.DataError, match="Delta Lake"):
        found("table")


def test_iceberg():
    make("table/data/a.parquet", "table/metadata/snap-1.avro")
    snapshots = [{"summary": {"operation": operation}} for operation in ("append", "overwrite")]
    write("table/metadata/v9.metadata.json", json.dumps({"snapshots": snapshots[:1]}).encode())
    with pytest.warns(ctrlab.DataWarning, match="Iceberg"):
        assert found("table") == ["table/data/a.parquet"]
    write("table/metadata/v10.metadata.json", json.dumps({"snapshots": snapshots}).encode())
    with pytest.raises(ctrlab.DataError, match="Iceberg"):
        found("table/data")
    with pytest.warns(ctrlab.DataWarning, match="Iceberg"):
        assert found(["table/data/a.parquet"]) == ["table/data/a.parquet"]


def test_iceberg_whose_only_snapshot_replaced_nothing_that_is_left():
    make("table/data/a.parquet")
    summary = {"operation": "overwrite", "total-delete-files": "0"}
    write("table/metadata/v1.metadata.json", json.dumps({"snapshots": [{"summary": summary}]}).encode())
    with pytest.warns(ctrlab.DataWarning, match="Iceberg"):
        assert found("table") == ["table/data/a.parquet"]
    summary["total-delete-files"] = "1"
    write("table/metadata/v2.metadata.json", json.dumps({"snapshots": [{"summary": summary}]}).encode())
    with pytest.raises(ctrlab.DataError, match="Iceberg"):
        found("table")


@pytest.mark.parametrize("change", ["f1-0_0-2-2_002.parquet", ".f1-0_001.log.1_0-2-2", ".hoodie/002.replacecommit"])
def test_hudi(change):
    make("table/.hoodie/001.commit", "table/f1-0_0-1-1_001.parquet", "table/f2-0_1-1-1_001.parquet")
    with pytest.warns(ctrlab.DataWarning, match="Hudi"):
        assert len(found("table")) == 2
    make(f"table/{change}")
    with pytest.raises(ctrlab.DataError, match="Hudi"):
        found("table")

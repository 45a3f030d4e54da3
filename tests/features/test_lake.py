import json
import os
import subprocess
import sys
import threading
import warnings
from datetime import datetime, timedelta, timezone
from itertools import islice

import pytest
from features.helpers import declare, flat, ids, numbered, write

from ctrlab import DataError, DataWarning, UsageError
from ctrlab.features import LakeStreamDataset


@pytest.fixture
def lake(tmp_path):
    for hour in (8, 9, 10, 11):
        write(numbered(hour * 10, hour * 10 + 10), tmp_path / f"lake/ts={hour}/part.parquet", 4)
    return tmp_path / "lake"


def stream(lake, begin=None, end=None, batch_size=5, **settings):
    dataset = declare(LakeStreamDataset(batch_size, poll_seconds=0.01, save_interval=1, **settings))
    dataset.add_paths([lake], begin, end)
    return dataset


def test_a_range_is_half_open_and_in_order_of_time(lake):
    assert flat(stream(lake, 9, 11, batch_size=3)) == list(range(90, 110))
    assert flat(stream(lake, 9, idle_seconds=0, batch_size=7)) == list(range(90, 120))


def test_partitions_named_by_date(tmp_path):
    for hour in (22, 23, 24, 25):
        write(numbered(hour, hour + 1), tmp_path / f"dt=2024-05-0{1 + hour // 24}/hour={hour % 24}/x/part.parquet")
    end = datetime(2024, 5, 2, 9, tzinfo=timezone(timedelta(hours=8)))
    assert flat(stream(tmp_path, "2024-05-01T23:00", end, time_format="dt=%Y-%m-%d/hour=%H")) == [23, 24]
    with pytest.raises(DataError, match="set time_format"):
        list(stream(tmp_path, 0, 9))
    with pytest.raises(UsageError, match="begin must be a datetime"):
        stream(tmp_path, 1714604400, time_format="dt=%Y-%m-%d")


def test_a_range_that_holds_nothing_says_what_there_is(lake):
    with pytest.raises(DataError, match="partitions run from 8 to 11"):
        list(stream(lake, 8_000_000, 9_000_000))
    with pytest.raises(UsageError, match="begin must come before end"):
        stream(lake, 9, 9)
    with pytest.raises(UsageError, match="give an end"):
        stream(lake, equal_steps=True)


@pytest.mark.parametrize("shuffle", [False, True])
def test_workers_share_every_file_and_resume_anywhere(lake, shuffle):
    settings = {"worker_num": 3, "shuffle": shuffle, "equal_steps": True, "batch_size": 3}
    ranks = [ids(stream(lake, 0, 99, worker_idx=rank, **settings)) for rank in range(3)]
    assert len({len(batches) for batches in ranks}) == 1
    assert sorted(row for batches in ranks for batch in batches for row in batch) == list(range(80, 120))
    for steps in range(len(ranks[1]) + 1):
        first, second = (stream(lake, 0, 99, worker_idx=1, **settings) for _ in range(2))
        head = ids(islice(first, steps))
        second.load_io_state(first.dump_io_state())
        assert head + ids(second) == ranks[1]


def test_a_restart_finds_a_late_file_and_needs_no_finished_one(lake):
    first = stream(lake, 0, 11)
    assert flat(islice(first, 3)) == list(range(80, 95))
    write(numbered(0, 3), lake / "ts=8/late.parquet")
    (lake / "ts=8/part.parquet").unlink()
    second = stream(lake, 0, 12)
    second.load_io_state(json.loads(json.dumps(first.dump_io_state())))
    assert flat(second) == [*range(95, 100), 0, 1, 2, *range(100, 120)]


WRITER = """
import pathlib, sys
lake, new, slow, late = map(pathlib.Path, sys.argv[1:])
(lake / "ts=12").mkdir()
with open(lake / "ts=12/a.parquet", "wb", buffering=0) as half:
    half.write(slow.read_bytes()[:-100])
    input()
    new.rename(lake / "ts=12/b.parquet")
    input()
    late.rename(lake / "ts=8/late.parquet")
    input()
    half.write(slow.read_bytes()[-100:])
"""


@pytest.mark.slow
def test_following_a_writer_in_another_process(lake, tmp_path):
    staged = [write(numbered(start, start + 5), tmp_path / f"{start}.parquet") for start in (200, 300, 400)]
    (lake / "ts=11/.draft.parquet").write_bytes(b"PAR1")
    before, batches = set(threading.enumerate()), iter(stream(lake, 8, idle_seconds=60))
    with subprocess.Popen([sys.executable, "-c", WRITER, lake, *staged], stdin=subprocess.PIPE, text=True) as writer:
        assert flat(islice(batches, 8)) == list(range(80, 120))
        for start in (200, 400, 300):
            print(file=writer.stdin, flush=True)
            assert flat(islice(batches, 1)) == list(range(start, start + 5))
    batches.close()
    assert writer.returncode == 0 and set(threading.enumerate()) <= before


def test_a_file_that_stays_half_written_is_reported(lake):
    path = lake / "ts=9/part.parquet"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DataError, match=r"ts=9/part\.parquet: .*half-written"):
        list(stream(lake, 8, 12))
    with pytest.warns(DataWarning, match=r"ts=9/part\.parquet"):
        assert flat(stream(lake, idle_seconds=0)) == [*range(80, 90), *range(100, 120)]
    os.utime(path, (0, 0))
    with pytest.warns(DataWarning, match="left unread") as caught:
        assert len(flat(stream(lake, idle_seconds=0.1))) == 30
    assert len(caught) == 1


@pytest.mark.parametrize("settings", [{"end": 99}, {"idle_seconds": 0}])
def test_a_file_is_read_once_however_many_links_lead_to_it(lake, tmp_path, settings):
    write(numbered(120, 125), tmp_path / "elsewhere/part.parquet")
    links = {
        "latest": "ts=11",
        "ts=7": "ts=9",
        "ts=8/again.parquet": "part.parquet",
        "ts=8/up": "..",
        "ts=9/out": "../..",
    }
    for name, target in (links | {"ts=12": "../elsewhere", "ts=13": "../elsewhere"}).items():
        (lake / name).symlink_to(target)
    write(numbered(80, 90), lake / "ts=8/_temporary/0/part.parquet")
    assert flat(stream(lake, **settings)) == list(range(80, 125))
    assert flat(stream(lake, 7, 8)) == list(range(90, 100))  # the link is its only name in this range


def test_what_a_lake_leaves_unread_is_named(lake):
    hive = write(numbered(0, 3), lake / "ts=9/000000_0")
    (lake / "ts=20").symlink_to("unmounted")
    (lake / "ts=8/README").write_text("notes")
    with pytest.warns(DataWarning, match="000000_0 is left unread.*Rename"):
        stream(lake, 9, 10)
    with pytest.warns(DataWarning, match="ts=20 is left unread: it is a link to unmounted"):
        stream(lake, 10, 30)
    hive.rename(hive.with_suffix(".parquet"))
    with warnings.catch_warnings(action="error"):
        assert flat(stream(lake, 8, 10)) == [*range(80, 90), 0, 1, 2, *range(90, 100)]


def test_a_folder_that_cannot_be_listed_matters_only_in_its_range(lake, monkeypatch):
    scandir = os.scandir

    def forbidding(folder):  # permissions do not bind root
        if str(folder).endswith("ts=9"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", forbidding)
    with pytest.raises(DataError, match=r"ts=9 cannot be listed \(Permission denied"):
        list(stream(lake, 8, 12))
    with pytest.warns(DataWarning, match="ts=9 cannot be listed"):
        assert len(flat(stream(lake, idle_seconds=0))) == 30
    with warnings.catch_warnings(action="error"):
        assert flat(stream(lake, 10, 12)) == list(range(100, 120))


def test_ranges_that_overlap_are_named(lake):
    with warnings.catch_warnings(action="error"):
        dataset = stream(lake, 9, 10)
        dataset.add_path(lake, 10, 11)
        dataset.add_path(lake, None, 9)
    with pytest.warns(DataWarning, match="read twice"):
        dataset.add_path(lake, 10, 12)
    assert len(flat(dataset)) == 50


def test_a_delta_table_is_read_with_a_warning_until_it_replaces_a_file(lake):
    (lake / "_delta_log").mkdir()
    (lake / "_delta_log/0.json").write_text(json.dumps({"add": {"path": "ts=8/part.parquet"}}))
    with pytest.warns(DataWarning, match="Delta Lake"):
        assert flat(stream(lake, 8, 12)) == list(range(80, 120))
    (lake / "_delta_log/1.json").write_text(json.dumps({"remove": {"path": "ts=8/part.parquet"}}))
    for dataset in (stream(lake, 8, 12), stream(lake, idle_seconds=0)):
        with pytest.raises(DataError, match="Delta Lake"):
            next(iter(dataset))


def test_a_lake_is_a_local_folder_and_only_a_live_one_waits(lake, monkeypatch):
    with pytest.raises(UsageError, match="is a URL"):
        stream("s3://bucket/lake")
    monkeypatch.setenv("HOME", str(lake.parent))
    with pytest.warns(DataWarning, match="idle_seconds has no effect"):
        assert flat(stream("~/lake", 9e0, 1e1, idle_seconds=60)) == list(range(90, 100))

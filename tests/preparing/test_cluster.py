"""`prepare` on Dask clusters that these tests start on the loopback address."""

import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import dask
import pytest
from distributed import Client, LocalCluster
from events_by_hand import ROLES, event_rows, write_events
from logs_by_hand import assert_holds, assert_same_rows, criteo_rows, write_log

import ctrlab
from ctrlab.preparing import drafts, folder, merge, pages, tasks

pytestmark = pytest.mark.slow

ROWS = criteo_rows(100)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log", ROWS)


@pytest.fixture
def cluster():
    """Its worker is a thread of this process, so that patches reach it."""
    options = {"processes": False, "protocol": "tcp://", "n_workers": 1, "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        LocalCluster(**options, **LOOPBACK) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster.scheduler_address, set_as_default=False) as client:
        yield client


def test_each_step_is_tried_again_after_an_error(tmp_path, log, client, monkeypatch):
    failed = set()

    def fail_once(module, name):
        original = getattr(module, name)

        def flaky(*args, **kwargs):
            if module not in failed:
                failed.add(module)
                raise OSError("Stale file handle")
            return original(*args, **kwargs)

        monkeypatch.setattr(module, name, flaky)

    fail_once(drafts, "write_at")
    fail_once(merge, "write_tokens")
    fail_once(pages, "write_at")
    store = ctrlab.prepare(log, tmp_path / "store", client=client)
    assert len(failed) == 3
    assert_holds(store, ROWS)
    assert ctrlab.verify(store).every_byte


def test_a_cluster_without_workers_is_reported_and_waited_for(tmp_path, log, cluster, client, monkeypatch):
    monkeypatch.setattr(tasks, "_POLL_SECONDS", 0.05)
    cluster.scale(0)
    while client.nthreads():
        time.sleep(0.01)
    told = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ctrlab.DataWarning)
        warnings.showwarning = lambda message, *_: told.append(str(message)) or cluster.scale(1)
        assert_holds(ctrlab.prepare(log, tmp_path / "store", client=client), ROWS)
    assert "has no workers" in told[0]


@pytest.mark.parametrize("closed", ["client", "cluster"])
def test_a_cluster_that_is_closed(tmp_path, log, closed, client, request):
    request.getfixturevalue(closed).close()
    with pytest.raises(ctrlab.Error, match="cluster is closed"):
        ctrlab.prepare(log, tmp_path / "store", client=client)


def test_a_cluster_that_closes_during_the_run(tmp_path, log, cluster, client, monkeypatch):
    wait_for = tasks._wait_for
    monkeypatch.setattr(tasks, "_wait_for", lambda *args: (wait_for(*args), cluster.close()))
    with pytest.raises(ctrlab.Error, match="cluster is closed"):
        ctrlab.prepare(log, tmp_path / "store", client=client)


def test_a_cluster_gives_the_local_store_though_a_worker_dies(tmp_path):
    log = ctrlab.synth(tmp_path / "log", 20_000)
    options = {"min_count": 2, "split": "8:1:1", "split_by": "row"}
    local = ctrlab.prepare(log, tmp_path / "local", **options)
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster) as client:
        victim, finished_at_kill = min(client.run(os.getpid).values()), []

        def kill_after_the_first_part():
            deadline = time.monotonic() + 60
            while (
                not (finished := list(tmp_path.glob(f"cluster/{folder.WORK}/part-*"))) and time.monotonic() < deadline
            ):
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            finished_at_kill.append(len(finished))

        killer = threading.Thread(target=kill_after_the_first_part)
        killer.start()
        store = ctrlab.prepare(log, tmp_path / "cluster", client=client, part_bytes=400_000, **options)
        killer.join()
        command = ["prepare", log, "--out", tmp_path / "command", "--scheduler", cluster.scheduler_address]
        command += ["--min-count", "2", "--split", "8:1:1", "--split-by", "row"]
        subprocess.run([sys.executable, "-m", "ctrlab", *command], check=True)
    assert 0 < finished_at_kill[0] < 13
    assert store.fingerprint == local.fingerprint == ctrlab.Store(tmp_path / "command").fingerprint
    assert_same_rows(store.split("val")[:], local.split("val")[:])
    assert store.manifest["crc32"] == local.manifest["crc32"]


def test_a_log_with_every_role_gives_the_store_of_one_machine(tmp_path, client):
    rows = event_rows(60)
    write_events(tmp_path / "log/1.csv", rows[:30])
    write_events(tmp_path / "log/2.parquet", rows[30:], group_rows=10)
    options = ROLES | {"split": "2:1:1", "part_bytes": 900, "quiet": True}
    alone = ctrlab.prepare(tmp_path / "log", tmp_path / "alone", **options)
    shared = ctrlab.prepare(tmp_path / "log", tmp_path / "shared", client=client, **options)
    assert shared.manifest["crc32"] == alone.manifest["crc32"]

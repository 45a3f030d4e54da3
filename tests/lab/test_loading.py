import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from ctrlab.baselines.loaders import Jittery
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.loading import Loaders, watch


def test_the_peer_does_the_same_work_as_batches(tmp_path):
    loaders = Loaders(Inputs("", tmp_path, 700), buffer_size=50)
    label, dense, sparse, row = (torch.cat(field).numpy() for field in zip(*loaders.take(64, threads=2), strict=True))
    assert sorted(row) == list(range(700)) != row.tolist()
    np.testing.assert_equal((label, dense, sparse, row), tuple(loaders.store().take(row)))


@pytest.mark.slow
def test_workers_give_every_row_under_a_long_tmpdir(tmp_path):
    long = tmp_path / ("x" * 95)
    long.mkdir()
    script = """if True:
        from ctrlab.lab.inputs import Inputs
        from ctrlab.lab.loading import Batches, data_loader

        batches = Batches(Inputs("", "out", 700).prepared())
        print(sum(len(batch.row) for batch in data_loader(batches, workers=2)))
    """
    environment = os.environ | {"TMPDIR": str(long)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, timeout=120)
    assert int(printed) == 700


def test_a_jittery_source_stalls_on_its_slow_rows(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    source = Jittery(np.arange(100), every=10, seconds=2)
    assert [source.take(np.arange(stop)).tolist() for stop in (5, 30)] == [list(range(5)), list(range(30))]
    assert slept == [0, 6]


def test_the_stopwatch_leaves_out_the_start_only_of_a_pass_that_it_cuts_short(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def loader():
        for seconds in [11] + [1] * 9:
            now[0] += seconds
            yield torch.zeros(100)

    assert watch(loader()) == {"rate": 50, "first_ms": 11_000, "median_ms": 1000, "p99_ms": 1000, "waiting": 1}
    assert watch(loader(), budget_s=5)["rate"] == 100


def test_the_share_of_waiting_counts_the_steps(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.append(now.pop() + seconds))

    def loader():
        for seconds in [50, 1, 1, 6]:
            time.sleep(seconds)
            yield torch.zeros(90)

    found = watch(loader(), step_ms=8000)
    assert found == pytest.approx({"rate": 4, "first_ms": 50_000, "median_ms": 1000, "p99_ms": 5900, "waiting": 0.2})


MEMORY_OF_A_WORKER = """
import itertools, numpy as np, torch
from ctrlab.lab import loading, measure

class Hungry(torch.utils.data.IterableDataset):
    def __iter__(self):
        self.held = np.ones(200 << 20, np.uint8)
        return itertools.count()

measure.PeakMemory._watch = lambda self: None  # as on a machine so busy that the sampling thread never runs
print(loading.memory_mib(lambda: loading.data_loader(Hungry(), workers=1)), loading.memory_mib(lambda: 1 / 0))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it is measured only on Linux")
def test_a_loaders_memory_includes_its_workers():
    hungry, broken = map(float, subprocess.check_output([sys.executable, "-c", MEMORY_OF_A_WORKER]).split())
    assert 200 < hungry < 300 and np.isnan(broken)

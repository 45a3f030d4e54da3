import itertools
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from ctrlab import shuffle
from ctrlab.baselines.loaders import Jittery
from ctrlab.baselines.recipes import IterableCriteoDataset, MendedCriteoDataset
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.loading import Loaders, data_loader, steady_rate, watch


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


class Scripted(DataLoader):
    """Starts no worker: batches of 100 rows arrive after the given waits, on a clock of its own."""

    def __init__(self, monkeypatch, waits, **settings):
        super().__init__([], **settings)
        self.waits = waits
        self.now = 0.0
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)

    def __iter__(self):
        for wait in self.waits:
            self.now += wait
            yield torch.zeros(100)


@pytest.mark.parametrize("depth", [2, 16])
def test_a_full_queue_earns_no_credit(monkeypatch, depth):
    waits = [30] + [0] * (2 * depth - 1) + [1] * 50
    assert steady_rate(Scripted(monkeypatch, waits, num_workers=2, prefetch_factor=depth), 3) == 100


def test_the_steady_window_covers_whole_turns_of_the_workers_and_whole_cycles(monkeypatch):
    assert steady_rate(Scripted(monkeypatch, [2, 0] * 20, num_workers=2), 3) == 100
    assert steady_rate(Scripted(monkeypatch, [8, 0, 0, 0] * 20), 3, cycle=4) == 50


def test_a_draining_buffer_earns_no_credit(monkeypatch):
    waits = [49] + [0.125] * 8  # the first batch waits for the buffer to take in the whole log
    assert steady_rate(Scripted(monkeypatch, waits), 0.5) == 800
    assert steady_rate(Scripted(monkeypatch, waits), 0.5, steady_rows=0) == 18


def test_other_loaders_are_timed_over_whole_passes(monkeypatch):
    class WorksAhead:
        def __iter__(self):
            return iter(scripted)

    scripted = Scripted(monkeypatch, [4, 0, 0, 0])
    assert steady_rate(WorksAhead(), 10) == 100 and scripted.now == 12


def numbered(dataset, folder, rows, buffer_size):
    """Over two files, in which a row's label is its number."""
    files = [folder / "0.txt", folder / "1.txt"]
    for file, numbers in zip(files, np.array_split(np.arange(rows), 2), strict=True):
        file.write_text("".join(f"{number}\t" + "\t" * 13 + f"t{number % 3}\n" for number in numbers))
    return dataset(files, 4, {"t0": 0, "t1": 1}, buffer_size=buffer_size)


@pytest.mark.parametrize("dataset", [IterableCriteoDataset, MendedCriteoDataset])
@pytest.mark.parametrize("buffer_size", [1, 100, 5000])
def test_the_plain_reservoirs_are_right_shuffles(tmp_path, dataset, buffer_size):
    random.seed(0)
    rows = list(numbered(dataset, tmp_path, 3000, buffer_size))
    order = np.array([int(label) for _, label in rows])
    assert sorted(order) == list(range(3000)) and [x[-1] for x, _ in rows] == (order % 3).tolist()
    assert (order < np.arange(3000) + buffer_size).all()  # no row comes before it is read
    assert shuffle.mixing(order) == pytest.approx(shuffle.reservoir_mixing(3000, buffer_size), rel=0.08, abs=0.002)


def test_the_mended_reservoir_gives_each_possible_order_equally_often(tmp_path):
    random.seed(0)
    dataset = numbered(MendedCriteoDataset, tmp_path, 4, 3)
    orders = [tuple(int(label) for _, label in dataset) for _ in range(900)]
    possible = [order for order in itertools.permutations(range(4)) if order[0] != 3]
    counts = np.array([orders.count(order) for order in possible])
    assert counts.sum() == 900 and ((counts - 50) ** 2 / 50).sum() < 41  # chi-squared, 17 degrees, at 0.1%


@pytest.mark.slow
def test_the_mended_reservoirs_workers_share_out_the_rows(tmp_path):
    loader = data_loader(numbered(MendedCriteoDataset, tmp_path, 701, 50), workers=2)
    assert sorted(torch.cat([label for _, label in loader]).tolist()) == list(range(701))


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

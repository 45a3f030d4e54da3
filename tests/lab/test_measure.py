import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
import psutil
import pytest
from torch.utils.data import DataLoader

from ctrlab import UsageError
from ctrlab.lab import measure


def test_methods_take_turns_and_warm_up_rounds_are_dropped():
    calls = []

    def run(method):
        calls.append(method)
        row = {"method": method, "call": len(calls)}
        return [row, row] if method == "b" else row

    runs = measure.in_turns(run, iter("ab"), 2e0, warm_up=1)
    assert calls == list("ababab")
    assert runs.values.tolist() == [["a", 3], ["b", 4], ["b", 4], ["a", 5], ["b", 6], ["b", 6]]
    with pytest.raises(UsageError, match="repeats must be 1 or more"):
        measure.in_turns(run, "ab", 0)


def test_a_race_times_the_work_and_not_what_comes_before_it(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def work(seconds, items=0):
        now[0] += seconds
        return items

    table = measure.race({"slow": lambda: work(5, 10), "fast": lambda: work(2, 100)}, 3, "slow", lambda: work(1000))
    assert table[["method", "rate", "ratio", "repeats"]].values.tolist() == [["slow", 2, 1, 3], ["fast", 50, 25, 3]]


def test_many_workers_are_allowed_for_one_block():
    with warnings.catch_warnings(action="error"):
        with measure.any_number_of_workers():
            DataLoader([0], num_workers=10_000)
        with pytest.raises(UserWarning, match="10000 worker"):
            DataLoader([0], num_workers=10_000)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that a process reads")
def test_reading_through_reaches_the_end(tmp_path):
    (tmp_path / "file").write_bytes(bytes(9_000_000))
    before = psutil.Process().io_counters().read_chars
    measure.read_through(tmp_path / "file")
    assert psutil.Process().io_counters().read_chars - before >= 9_000_000


def test_summaries_have_a_median_a_spread_and_a_ratio():
    runs = pd.DataFrame({"method": list("abbaab"), "rate": [1, 8, 4, 9, 2, 6]})
    table = measure.summarise(runs, baseline="a")
    assert table[["method", "rate", "low", "high", "ratio"]].values.tolist() == [["a", 2, 1, 9, 1], ["b", 6, 4, 8, 3]]


@pytest.mark.slow
def test_peak_memory_counts_private_pages_and_not_mapped_files(tmp_path):
    np.save(tmp_path / "array.npy", np.ones(100_000_000, np.uint8))
    # In a process of its own, where no earlier test has left memory to reuse or children that end meanwhile.
    program = """
import sys, numpy as np
from ctrlab.lab import measure
with measure.PeakMemory() as memory:
    mapped, private = np.load(sys.argv[1], mmap_mode="r"), np.ones(50_000_000, np.uint8)
    assert mapped.min() == private.min()
print(memory.bytes)
"""
    assert 40e6 < int(subprocess.check_output([sys.executable, "-c", program, tmp_path / "array.npy"])) < 90e6

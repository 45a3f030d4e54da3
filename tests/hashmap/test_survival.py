"""A map stays whole when a call is interrupted at any line, or when any one of its allocations fails."""

import copy
import itertools
import os
import signal
import sys
import threading
import tracemalloc
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pytest
from hashmap.twins import contents, distinct_keys, keys_of_first_page

import ctrlab.hashmap
from ctrlab.hashmap import DynamicMap, OutOfMemoryError, StaticMap, cpu, cpu_kernels, saved
from ctrlab.hashmap.arrays import on_host

LIBRARY = ctrlab.hashmap.__path__[0]
KEYS = distinct_keys(2400)
OLD = KEYS[2:602]  # has one of the two reserved keys of each device, and the calls bring the others
MIXED = np.concatenate([KEYS[:2], KEYS[300:1300], KEYS[1200:1300]])  # old keys, new ones and repeats
ASKED = KEYS[:1700:14]


class Case(NamedTuple):
    operation: str
    keys: Any = MIXED
    value_dim: int | None = None
    capacity: int = 1900  # one page


CASES = {
    "insert": Case("insert", MIXED[:900], capacity=3000),
    "large assign": Case("assign", capacity=3000),  # two pages, so two threads write
    "erase": Case("erase", capacity=3000),
    "index that grows": Case("index", np.concatenate([MIXED, KEYS[1000:1700]]), capacity=1500),
    "wide insert of new keys": Case("insert", KEYS[700:1400], 2, capacity=3000),
    "wide insert that grows": Case("insert", value_dim=2, capacity=800),
    "wide assign into the last rows": Case("assign", value_dim=2, capacity=1400),
    "wide erase": Case("erase", value_dim=2),
    "wide find": Case("find", value_dim=2),
    "contains": Case("contains"),
    "save": Case("save", value_dim=2),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def values_for(keys, case, mark):
    """Repeats of a key get the same value, so the result is the same whichever is kept."""
    values = keys % 1000 + mark
    return np.stack([values, -values], axis=1) if case.value_dim else values


def prepared(case, device):
    table = DynamicMap(case.capacity, 0.95, value_dim=case.value_dim, device=device)
    if case.value_dim:
        table.insert(OLD, values_for(OLD, case, 1000))
    else:
        table.index(OLD)
    return table


def perform(case, table, folder):
    if case.operation == "save":
        return table.save(folder / "map")
    if case.operation in ("insert", "assign"):
        return getattr(table, case.operation)(case.keys, values_for(case.keys, case, 2000))
    return getattr(table, case.operation)(case.keys)


def can_index(table):
    len(table)
    return table._only_indexed


class Outcomes:
    """What a map holds before and after a call that nothing disturbs."""

    def __init__(self, case, device, folder):
        self.case = case
        self.folder = folder
        table = prepared(case, device)
        self.before = contents(table)
        self.could_index = can_index(table)
        self.result = perform(case, table, folder)
        self.after = contents(table)
        self.can_index = can_index(table)

    def check_whole(self, table):
        held = contents(table)
        for key in self.before.keys() | held.keys():
            assert held.get(key) in (self.before.get(key), self.after.get(key)), "neither the old value nor the new"
        absent = [-1, -1] if self.case.value_dim else -1
        assert table.find(ASKED).tolist() == [held.get(key, absent) for key in ASKED.tolist()]
        if can_index(table):
            assert sorted(held.values()) == list(range(len(held)))
        table.save(self.folder / "check")
        written = saved.read(self.folder / "check")
        assert dict(zip(written.keys.tolist(), written.values.tolist(), strict=True)) == held
        return held

    def check_repeat(self, table):
        held = len(table)
        result = perform(self.case, table, self.folder)
        assert (contents(table), can_index(table)) == (self.after, self.can_index)
        if isinstance(result, int):
            assert result == abs(len(self.after) - held)
        else:
            assert np.array_equal(result, self.result)
        if self.case.value_dim:
            rows = table._storage.rows
            free = on_host(rows._free)[len(table) :].tolist()
            taken = on_host(table._table.items()[1]).tolist()
            assert sorted(free + taken) == list(range(len(rows._free))), "a row is lost, or has two keys"


@contextmanager
def traced(on_line):
    """Calls `on_line` with the place of each line of the maps' code that this thread is about to run."""

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(LIBRARY) or frame.f_code.co_name == "close":
            return None  # Python ignores what is raised in a finaliser
        if event == "line":
            on_line((frame.f_code.co_filename, frame.f_lineno))
        return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(outer)


def interrupted(work, line):
    """Interrupts the work as it comes to the line that has this turn."""
    turns = itertools.count()

    def on_line(_):
        if next(turns) == line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), traced(on_line):
        work()


def turns_of_lines(work):
    """The first and the last time that the work comes to each line."""
    places = []
    with traced(places.append):
        work()
    last = {place: turn for turn, place in enumerate(places)}
    return sorted({*last.values(), *map(places.index, last)})


@pytest.mark.slow
@every_case
def test_an_interrupt_at_each_line(device, case, tmp_path):
    outcomes = Outcomes(case, device, tmp_path)
    table = prepared(case, device)
    turns = turns_of_lines(lambda: perform(case, table, tmp_path))
    assert len(turns) > 30
    table = prepared(case, device)
    for turn in turns:
        storage = table._storage
        interrupted(lambda table=table: perform(case, table, tmp_path), turn)
        # To save time, a map that no change has begun on goes on to the next line.
        if table._unfinished is None and table._storage is storage and len(table) == len(OLD):
            continue
        outcomes.check_whole(table)
        outcomes.check_repeat(table)
        table = prepared(case, device)
    outcomes.check_whole(table)
    outcomes.check_repeat(table)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [Case("index", KEYS[590:630]), Case("insert", KEYS[590:630], 2), Case("erase", OLD[:40], 2)]
)
def test_a_second_interrupt_while_the_map_is_mended(device, case, tmp_path, monkeypatch):
    outcomes = Outcomes(case, device, tmp_path)

    def cut_short():
        """A map whose call was interrupted just after it had changed the table."""
        table = prepared(case, device)
        change = getattr(table._table, case.operation)

        def change_and_stop(*args, **kwargs):
            change(*args, **kwargs)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(table._table, case.operation, change_and_stop)
            perform(case, table, tmp_path)
        return table

    for turn in turns_of_lines(cut_short().__len__):
        table = cut_short()
        interrupted(table.__len__, turn)
        outcomes.check_whole(table)
        outcomes.check_repeat(table)


@contextmanager
def allocations_failing_from(first, table, monkeypatch):
    """Memory runs out at that allocation and stays out. Gives a list that has an entry for each refusal."""
    turns = itertools.count()
    refused = []

    def failing(allocate):
        def call(*args, **kwargs):
            if sys._getframe(1).f_code.co_filename.startswith(LIBRARY) or table.device != "cpu":
                refuse_if_due()
            return allocate(*args, **kwargs)

        return call

    def refuse_if_due():
        if next(turns) >= first:
            refused.append(True)
            raise MemoryError("1,234 bytes")

    xp = table._device.xp
    if table.device != "cpu" and not hasattr(xp, "IS_STAND_IN"):
        with xp.cuda.using_allocator(failing(xp.cuda.get_allocator())):
            yield refused
        return
    with monkeypatch.context() as patch:
        if table.device == "cpu":
            for name in ("empty", "zeros", "arange", "sort", "unique", "flatnonzero"):
                patch.setattr(np, name, failing(getattr(np, name)))
        else:
            patch.setattr(xp.get_default_memory_pool(), "take", failing(xp.get_default_memory_pool().take))
        yield refused


@pytest.mark.slow
@every_case
def test_each_allocation_fails_in_turn(device, case, tmp_path, monkeypatch):
    outcomes = Outcomes(case, device, tmp_path)
    for first in itertools.count():
        table = prepared(case, device)
        with allocations_failing_from(first, table, monkeypatch) as refused:
            try:
                perform(case, table, tmp_path)
                expected = (outcomes.after, outcomes.can_index)
            except OutOfMemoryError as error:
                assert f"600 keys and capacity {table.capacity:,}" in str(error)
                assert case.operation == "save" or f"a call with {len(case.keys):,} keys" in str(error)
                expected = (outcomes.before, outcomes.could_index)
            assert len(table) == len(expected[0]), "this must need no memory"
        assert (outcomes.check_whole(table), can_index(table)) == expected
        outcomes.check_repeat(table)
        if not refused:
            break
    assert first > 0


@pytest.mark.parametrize("make", [lambda table: StaticMap(50, value_dim=2, device=table.device), copy.copy])
def test_no_memory_for_a_new_map(device, make, monkeypatch):
    table = prepared(CASES["save"], device)
    for first in itertools.count():
        with allocations_failing_from(first, table, monkeypatch):
            try:
                make(table)
                break
            except OutOfMemoryError as error:
                assert "capacity" in str(error)
    assert first > 2


def test_ctrl_c_while_threads_write(monkeypatch):
    """A real signal, which comes while the caller waits for another thread."""
    table = StaticMap(200_000, threads=2)
    keys = np.arange(100_000)
    change = cpu_kernels.change
    helper_began = threading.Event()
    waiting = threading.Event()
    wait = table._device.wait

    def change_late(*args):
        if threading.current_thread() is threading.main_thread():
            assert helper_began.wait(60)
            change(*args)
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(60)
        helper_began.set()
        assert waiting.wait(60)
        return change(*args)

    monkeypatch.setattr(cpu_kernels, "change", change_late)
    monkeypatch.setattr(table._device, "wait", lambda: (waiting.set(), wait()))
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            table.insert(keys, keys)
    finally:
        signal.signal(signal.SIGINT, outer)
    keys[:] = -5  # the caller's array is its own again
    assert contents(table) == {key: key for key in range(100_000)}


def test_the_loop_that_writes_allocates_nothing(monkeypatch):
    """Or it could fail in one thread after it had run in another, and the error would say that nothing was changed."""
    change = cpu_kernels.change
    peaks = []

    def watched(*args):
        change(*args)  # which may compile
        tracemalloc.start()
        change(*args)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        return 0

    monkeypatch.setattr(cpu_kernels, "change", watched)
    StaticMap(1000).insert(OLD, OLD)
    assert max(peaks) < 4096


@pytest.mark.parametrize("error", [RuntimeError("can't start new thread"), MemoryError()])
def test_a_call_goes_on_when_no_thread_can_be_started(error, monkeypatch):
    def refuse(_):
        raise error

    monkeypatch.setattr(cpu, "KEYS_PER_THREAD", 300)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    table = StaticMap(10_000, threads=3)
    crowd = keys_of_first_page(table, 3000)
    assert table.insert(crowd, -crowd) == 3000
    assert (table.find(crowd) == -crowd).all()

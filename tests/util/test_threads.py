import gc
import signal
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlab.util.threads import is_abandoned, prefetched


def prefetchers():
    return [thread for thread in threading.enumerate() if thread.name == "ctrlab-prefetch"]


@given(threads=st.integers(1, 4), ahead=st.integers(0, 6), jobs=st.integers(0, 12))
def test_results_come_in_order_and_never_too_early(threads, ahead, jobs):
    started = []

    def work(job):
        started.append(job)
        time.sleep(0.001 * (job % 3 == 0))
        return -job

    results = []
    for result in prefetched(work, range(jobs), threads, ahead):
        results.append(result)
        assert len(started) <= len(results) + ahead and len(prefetchers()) <= threads
    assert results == [-job for job in range(jobs)] and not prefetchers()


def test_work_is_done_ahead_and_side_by_side():
    meeting = threading.Barrier(3, timeout=20)
    assert sorted(prefetched(lambda _: meeting.wait(), range(3), threads=3, ahead=2)) == [0, 1, 2]


def test_breaking_out_leaves_no_thread():
    for _ in prefetched(abs, range(10**9), 3, 6):
        break
    assert not prefetchers()


def test_an_error_comes_at_its_turn_and_leaves_no_thread():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(prefetched(lambda job: 6 // job, [3, 2, 0, 1], 2, 4))
    assert seen == [2, 3] and not prefetchers()


def test_an_interrupt_during_a_wait_leaves_no_thread():
    interrupted = threading.Event()

    def work(job):
        if job == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            interrupted.wait(20)

    def interrupt(*_):
        interrupted.set()
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(prefetched(work, range(10**9), 2, 4))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not prefetchers()


def test_an_iterator_that_is_kept_loses_its_threads_and_can_go_on():
    results = prefetched(abs, range(20), 2, 4)
    assert next(results) == 0
    for thread in prefetchers():
        thread.join(20)
    assert not prefetchers()
    assert list(results) == list(range(1, 20))


def test_the_garbage_collector_may_close_it_from_its_own_thread():
    dropped, collected = threading.Event(), threading.Event()

    def work(job):
        if job and dropped.wait(20):
            gc.collect()
            collected.set()

    cycle = [prefetched(work, range(9), 1, 2)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    dropped.set()
    assert collected.wait(20)
    for thread in prefetchers():
        thread.join(20)
    assert not prefetchers()


def test_a_job_learns_that_it_is_abandoned_through_an_outer_pool():
    waiting, answers = threading.Event(), []

    def wait(_):
        answers.append(is_abandoned())
        waiting.set()
        deadline = time.monotonic() + 20
        while not is_abandoned() and time.monotonic() < deadline:
            time.sleep(0.001)
        answers.append(is_abandoned())

    outer = prefetched(lambda jobs: list(prefetched(wait, jobs, 1, 1)), [[], ["job"]], 1, 1)
    assert next(outer) == [] and waiting.wait(20)
    outer.close()
    assert answers == [False, True] and not is_abandoned()

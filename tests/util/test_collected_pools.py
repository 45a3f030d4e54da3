"""The garbage collector may close an abandoned iterator anywhere, also where `threading` holds one of its own locks."""

import subprocess
import sys
import threading

import pytest

from ctrlab.util.threads import prefetched

COLLECTED_AS_A_THREAD_STARTS = """
import gc, threading
from ctrlab.util.threads import prefetched

gc.disable()
cycle = [prefetched(abs, range(9), threads=2, ahead=2)]
cycle.append(cycle)
next(cycle[0])
del cycle
threading._maintain_shutdown_locks = gc.collect
threading.Thread(target=print, args=["started"]).start()
"""


@pytest.mark.skipif(not hasattr(threading, "_maintain_shutdown_locks"), reason="this Python has no such lock")
def test_a_thread_starts_though_an_iterator_is_collected_under_its_lock():
    command = [sys.executable, "-c", COLLECTED_AS_A_THREAD_STARTS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")


def test_closing_on_an_ordinary_thread_still_waits_for_the_running_job():
    has_begun = threading.Event()
    events = []

    def work(job):
        if job:
            has_begun.set()
            threading.Event().wait(0.1)
            events.append("job ended")

    def abandon():
        results = prefetched(work, range(2), threads=1, ahead=1)
        next(results)
        has_begun.wait()
        results.close()
        events.append("closed")

    thread = threading.Thread(target=abandon)
    thread.start()
    thread.join()
    assert events == ["job ended", "closed"]

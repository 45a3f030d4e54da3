import gzip
from collections import Counter

import pytest
from logs_by_hand import as_text, criteo_rows

from ctrlab.lab.serial_share import SerialShare, Step, serial_share
from ctrlab.logs import parser


def test_the_share_and_the_prediction_follow_from_each_steps_floor():
    even = Step("even", [1.0] * 64)
    locked = Step("locked", [1.0] * 32, Counter({"table": 8.0}))
    found = SerialShare(16, 4.0, [even, locked])
    assert found.share == pytest.approx((4 + 1 + 8) / 100)
    assert found.predicted_speedup == pytest.approx(100 / (4 + 4 + 8))


def test_a_thread_is_alone_for_as_long_as_its_task_or_lock_outlasts_the_next():
    even = Step("even", [10.0] * 5)
    uneven = Step("uneven", [20.0, 5.0, 1.0])
    locked = Step("locked", [1.0] * 20, Counter({"stream": 12.0, "table": 2.0}))
    assert SerialShare(16, 4.0, [even, uneven, locked]).one_thread_share == pytest.approx((4 + 0 + 15 + 10) / 100)


def test_every_step_of_a_run_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(parser, "CHUNK_BYTES", 5000)
    log = tmp_path / "log.gz"
    log.write_bytes(gzip.compress(as_text(criteo_rows(200)).encode()))
    found = serial_share(log, cores=3, work=tmp_path)
    steps = {step.name: step for step in found.steps}
    parsing = steps["ByRows._work"]
    assert len(parsing.tasks) > 5
    assert len(parsing.locks) == 26 + 2  # the tables', the stream's, and the one that hands out jobs
    assert len(steps["merge_column"].tasks) == 26
    assert steps["rewrite_part.<locals>.work"].tasks
    assert 0 < found.share < 1 < found.predicted_speedup <= 3
    assert list(tmp_path.iterdir()) == [log]

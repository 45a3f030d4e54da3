import pytest

import ctrlab
from ctrlab.loading import waiting


class Loader:
    """Takes 1 s for each batch on a clock that only it and the test move."""

    def __init__(self):
        self.now, self.epoch = 0.0, 7

    def __len__(self):
        return 4

    def __iter__(self):
        for batch in range(4):
            self.now += 1
            yield batch


@pytest.fixture
def loader(monkeypatch):
    loader = Loader()
    monkeypatch.setattr(waiting, "perf_counter", lambda: loader.now)
    return loader


def test_it_reports_the_share_spent_waiting(loader, capsys):
    timed, seen = ctrlab.timed(loader), []
    for batch in timed:
        seen.append(batch)
        loader.now += 3
    assert seen == [0, 1, 2, 3] and (len(timed), timed.epoch) == (4, 7)
    assert (timed.share, timed.waited, timed.seconds, timed.batches) == (0.25, 4, 16, 4)
    assert "25.0% of the time" in capsys.readouterr().err


def test_a_loop_that_is_left_is_reported_and_each_pass_counts_alone(loader):
    reports = []
    timed = ctrlab.timed(loader, reports.append)
    for step_seconds in (1, 99):
        for _ in timed:
            loader.now += step_seconds
            break
    assert "50.0%" in reports[0] and "1.0%" in reports[1] and "keeping up" in reports[1]


def test_an_empty_loader_waits_for_nothing(loader):
    timed = ctrlab.timed([], report=None)
    assert list(timed) == [] and timed.share == 0

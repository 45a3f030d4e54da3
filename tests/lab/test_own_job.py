"""The user's loader and step. A clock that the tests move stands in for time, so no test depends on a speed."""

import dataclasses
import itertools
import sys
import textwrap
from collections import namedtuple
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import ctrlab
from ctrlab.cli import main
from ctrlab.lab.own_job import loop, worker
from ctrlab.lab.own_job.loop import Endless, Loop, rows_in
from ctrlab.lab.own_job.process import JobProcess, OwnJob


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return ctrlab.prepare(ctrlab.synth(folder / "log.tsv", 100), folder / "store", quiet=True).path


@pytest.fixture
def answers(store, tmp_path, monkeypatch):
    """The worker's answers to a notebook's requests, in this process and in a folder that holds `source`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))

    def serve(source, loader="", step="", file="their_job.py"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(textwrap.dedent(source))
        requests = [("load", (loader, store, 16)), ("first_step", (step, 0.0))]
        requests += [("with_their_loader", (0.002,))] if loader else []
        requests += [("with_batches", (0.002, {"shuffle": "block"})), ("with_no_loading", (0.002,))]

        def receive():
            if not requests:
                raise EOFError
            return requests.pop(0)

        sent = []
        worker.serve(SimpleNamespace(recv=receive, send=sent.append))
        return sent

    yield serve
    for name in ("their_job", "your_json", "their_sibling"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(("load", "train", "cycle"), [(3, 1, 1), (0, 2, 1), (1, 4, 3)])
def test_waiting_is_the_time_in_the_loader_and_copying_is_not_counted(monkeypatch, load, train, cycle):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def lasting(seconds):
        return lambda *_: setattr(clock, "now", clock.now + seconds)

    measured = Loop(lasting(load), lasting(train), lasting(7), cycle).run(40)
    assert (measured["rate"], measured["waiting"]) == pytest.approx((1 / (load + train), load / (load + train)))
    assert measured["steps"] % cycle == 0


def test_batches_that_queued_up_meanwhile_earn_no_credit(monkeypatch):
    clock = SimpleNamespace(now=0.0, queued=50)
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def take():
        clock.queued -= 1
        clock.now += 0.001 if clock.queued >= 0 else 2

    slow = Loop(take, lambda _: setattr(clock, "now", clock.now + 1))
    slow.settle(5)
    assert slow.run(10)["waiting"] == pytest.approx(2 / 3)


class OnlyOnce:
    def __init__(self):
        self.batches = iter([1, 2])

    def __iter__(self):
        yield from self.batches


@pytest.mark.parametrize(
    ("make", "times_made"),
    [(lambda: [1, 2], 1), (lambda: (n for n in (1, 2)), 3), (OnlyOnce, 3), (lambda: itertools.cycle([1, 2]), 1)],
    ids=["list", "generator", "read once", "endless"],
)
def test_any_iterable_is_read_without_end_and_made_anew_only_if_it_must_be(make, times_made):
    made = []
    take = Endless(lambda: made.append(None) or make())
    assert [take() for _ in range(5)] == [1, 2, 1, 2, 1]
    assert len(made) == times_made


@dataclasses.dataclass
class Fields:
    x: object
    name: str = "train"


@pytest.mark.parametrize(
    ("batch", "rows"),
    [
        (torch.zeros(7, 3), 7),
        ([torch.zeros(7, 3), torch.zeros(7)], 7),
        (({"a": np.zeros(7), "values": np.zeros(30)}, torch.zeros(7), torch.tensor(1.0)), 7),
        ({f"C{number}": torch.zeros(7) for number in range(26)}, 7),
        (namedtuple("Pair", "x y")(torch.zeros(7), None), 7),
        (Fields(pd.DataFrame({"a": range(7)})), 7),
        ({"tokens": ["a"] * 7}, 7),
        ([torch.zeros(40)] * 32, 32),
        (object(), 0),
    ],
)
def test_the_rows_of_a_batch_are_counted(batch, rows):
    assert rows_in(batch) == rows


def test_a_data_loader_is_timed_over_whole_turns_of_its_workers(monkeypatch):
    monkeypatch.setattr(DataLoader, "__iter__", lambda _: iter([1]))
    assert Endless(lambda: DataLoader(range(9), num_workers=2)).cycle == 2


JOB = """
    import torch
    made = []

    def batches():
        made.append(1)
        for _ in range(3):
            yield {"ids": torch.zeros(5, 2), "label": torch.ones(5)}

    def step(batch):
        assert made and batch.pop("label").sum() == 5 and batch["ids"].add_(1).max() == 1

    def on_ours(batch):
        assert batch.sparse.shape == (16, 26)

    listed = [(torch.zeros(4), torch.zeros(4))]
"""


@pytest.mark.parametrize(
    ("loader", "step", "file", "rows"),
    [
        ("their_job:batches", "their_job:step", "their_job.py", 5),
        ("their_job:batches", "their_job.py:step", "their_job.py", 5),
        ("my code/json.py:batches", "./my code/json.py:step", "my code/json.py", 5),
        ("their_job:listed", "", "their_job.py", 4),
        ("", "their_job:on_ours", "their_job.py", 16),
    ],
)
def test_a_job_runs_though_its_step_changes_its_batch(answers, loader, step, file, rows):
    facts, _, *runs = answers(JOB, loader, step, file)
    assert facts == {"batch_rows": rows, "rows_are_known": True}
    assert len(runs) == 2 + bool(loader) and all(run["rate"] > 0 and 0 <= run["waiting"] <= 1 for run in runs)


def test_a_file_imports_its_neighbours_and_may_parse_arguments(answers, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/their_sibling.py").write_text("import argparse\nargparse.ArgumentParser().parse_args()\nN = 3")
    source = "from their_sibling import N\ndef batches(): return [[0] * N]"
    assert answers(source, "src/their_job.py:batches", file="src/their_job.py")[0]["batch_rows"] == 3


@pytest.mark.parametrize(
    ("source", "role", "cause"),
    [
        ("def load(): return []", "loader", "it gave no batches"),
        ("def load(): pass", "loader", "it returned NoneType, and not an iterable"),
        ("def load(path): pass", "loader", "a function without arguments"),
        ("def lode(): pass", "loader", "their_job.py has no load"),
        ("import absent_package", "loader", "ModuleNotFoundError: No module named 'absent_package'"),
        ("def load(:", "loader", "SyntaxError"),
        ("def load():\n yield from [[1]] * 8\n raise OSError('gone')\ndef step(b): pass", "loader", "OSError: gone"),
        ("def load(): return [[1]]\ndef step(b): raise SystemExit(3)", "step", "SystemExit: 3"),
        ("def load(): return [[1]]\ndef step(b): next(iter([]))", "step", "StopIteration"),
        ("def load(): return [[1]]\ndef step(model, b): pass", "step", "a function that takes one batch"),
        ("def load(): return [[1]]\ndef step(b): yield", "step", "runs none of its code"),
    ],
)
def test_a_failure_is_put_down_to_the_function_that_failed(answers, source, role, cause):
    failure = answers(source, "their_job:load", "their_job:step")[-1]["failure"]
    assert failure["role"] == role and cause in failure["cause"]
    assert "worker.py" not in failure["details"] and "loop.py" not in failure["details"]


def test_a_failure_of_ours_is_not_put_down_to_the_user(answers, monkeypatch):
    monkeypatch.setattr(ctrlab, "Batches", None)
    assert answers(JOB, "their_job:batches", "their_job:step")[-1]["failure"]["role"] == ""


@pytest.mark.slow
def test_a_crash_leaves_no_worker_behind(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = """
        import os, torch
        def load():
            return torch.utils.data.DataLoader(range(999), batch_size=3, num_workers=1)
        def step(batch):
            print(*(child.pid for child in torch.multiprocessing.active_children()))
            os._exit(3)
    """
    (tmp_path / "crashing.py").write_text(textwrap.dedent(source))
    with closing(JobProcess(OwnJob("crashing:load", "crashing:step", 1, 0, 300), store, tmp_path / "log")) as process:
        first = process.run("with_their_loader", 0.01)
        assert first == process.run("with_no_loading", 0.01)
    assert first["batch_rows"] == 3 and first["failure"]["role"] == "step"
    assert "exited with status 3" in first["failure"]["cause"]
    left = [psutil.Process(int(pid)) for pid in (tmp_path / "log").read_text().split() if psutil.pid_exists(int(pid))]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(left, timeout=2)[1])


def test_code_that_gives_no_answer_is_ended(store, tmp_path):
    with closing(JobProcess(OwnJob("time:sleep", "", 1, 0, patience_s=0), store, tmp_path / "log")) as process:
        failure = process.run("with_no_loading", 1)["failure"]
    assert failure["role"] == "loader" and "raise `patience_s`" in failure["cause"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--loader", "train.py"], "takes module:function"),
        (["--step", "train.py:step()"], "takes module:function"),
        (["--step", "src/train.py:step"], "there is no file"),
        (["-p", "loader", "absent_module:load"], "there is no module absent_module in"),
        (["--loader", "os:getcwd", "--only", "01"], "timed by notebooks 04 and 05"),
    ],
)
def test_a_name_that_leads_nowhere_is_refused_at_once(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["report", *arguments]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())

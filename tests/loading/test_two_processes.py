"""Two ranks under the real Lightning and Accelerate, over gloo on loopback. two_processes.py has the jobs."""

import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

pytest.importorskip("lightning")
pytest.importorskip("accelerate")
from loading.datasets import KINDS, ON_TWO_RANKS, ROWS, joined, rows_of, write_data

pytestmark = pytest.mark.slow
ODD_ROWS = 65  # one rank of two has a batch more
EVERY_ROW = list(range(ROWS))
STRATEGIES = ["ddp", "ddp_fork", "ddp_spawn"]


@pytest.fixture(scope="module")
def ranks_under(tmp_path_factory):
    """Runs every job, and gives a function for what the two ranks saw in one of them."""
    folder = tmp_path_factory.mktemp("ranks")
    for name, rows in {"even": ROWS, "odd": ODD_ROWS, "round": 80}.items():
        (folder / name).mkdir()
        write_data(folder / name, rows)
    script = Path(__file__).with_name("two_processes.py")
    command = [sys.executable, script, folder, *STRATEGIES, "lightning", "accelerate"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    done = subprocess.run(command, cwd=folder, env=os.environ | loopback, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-5000:]

    def seen(how):
        assert (folder / f"{how}.status").read_text() == "0", (folder / f"{how}.log").read_text()[-5000:]
        return [json.loads((folder / f"{how}-{rank}.json").read_text()) for rank in range(2)]

    return seen


@pytest.fixture(scope="module")
def lightning(ranks_under):
    return ranks_under("lightning")


@pytest.fixture(scope="module")
def accelerate(ranks_under):
    return ranks_under("accelerate")


def assert_three_whole_epochs(first, second, rows=EVERY_ROW):
    assert [rows_of(*ranks) for ranks in zip(first, second, strict=True)] == [rows] * 3
    assert list(map(len, first)) == list(map(len, second)) and len(set(map(str, first))) == 3


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_lightning_starts_the_ranks_after_the_dataset_is_made(ranks_under, strategy):
    assert_three_whole_epochs(*ranks_under(strategy))


def test_ranks_that_were_forked_with_a_dataset_share_its_rows_and_not_its_position(accelerate):
    first, second = (rank["made before"] for rank in accelerate)
    for kind in KINDS:
        assert rows_of(first[kind][0], second[kind][0]) == EVERY_ROW
    for rank in (first, second):
        assert rank["resumed"] == [rank["batches"][0][2:], rank["batches"][0]]


@pytest.mark.parametrize(("kind", "how"), [*ON_TWO_RANKS, ("lake", "bare")])
def test_lightning_gives_each_row_once_and_resumes_exactly(lightning, kind, how):
    ranks = [rank[f"{kind}, {how}"] for rank in lightning]
    assert_three_whole_epochs(*(rank["whole"] for rank in ranks))
    assert all(rank["pieces"] == joined(rank["whole"]) and not rank["warned"] for rank in ranks)


def test_lightning_warns_of_ranks_that_would_not_keep_in_step(lightning):
    first, second = lightning
    assert "equal_steps=True" in first["unequal steps"]["warned"][0]
    assert "equal_ranks=True" in first["unequal ranks"]["warned"][0]
    assert "distributed=True" in first["not distributed"]["warned"][0]
    for remedy, rows in {"equal_steps": ODD_ROWS, "equal_ranks": ODD_ROWS - 1}.items():
        assert not first[remedy]["warned"]
        assert rows_of(first[remedy]["whole"][0], second[remedy]["whole"][0]) == list(range(rows))


@pytest.mark.parametrize(("kind", "how"), [*product(KINDS, ["loader", "workers", "persistent"]), ("recipe", "split")])
def test_accelerate_gives_each_row_once(accelerate, kind, how):
    first, second = (rank[f"{kind}, {how}"] for rank in accelerate)
    assert_three_whole_epochs(first["whole"], second["whole"])
    assert not first["warned"] and first["length"] in (None, len(first["whole"][0]))


def test_accelerate_without_dispatching(accelerate):
    first, second = (rank["recipe, each reads"] for rank in accelerate)
    assert_three_whole_epochs(first["whole"], second["whole"], list(range(80)))
    assert not first["warned"]


@pytest.mark.parametrize("kind", KINDS)
def test_accelerate_resumes_exactly(accelerate, kind):
    for rank in accelerate:
        seen = rank[f"{kind}, stopped"]
        assert joined(seen["resumed"]) == joined(seen["whole"])[7:] and not seen["warned"]
        assert rank[f"{kind}, between"]["resumed"] == seen["whole"][1:]


def test_accelerate_takes_the_state_of_a_plain_loop_and_only_the_main_process_has_one(accelerate):
    first, second = accelerate
    assert rows_of(*(rank["state of a plain loop"]["whole"][0] for rank in accelerate)) == EVERY_ROW
    assert first["own state"] is None and "state of the main process" in second["own state"]


@pytest.mark.parametrize("kind", KINDS)
def test_accelerate_warns_that_it_pads_and_the_remedy_does_not(accelerate, kind):
    for rank in accelerate:
        assert "repeat 1 of the rows" in rank[f"{kind}, odd"]["warned"][0]
        assert not rank[f"{kind}, unprepared"]["warned"]
    padded = rows_of(*(rank[f"{kind}, odd"]["whole"][0] for rank in accelerate))
    assert len(padded) == ODD_ROWS + 1 and len(set(padded)) == ODD_ROWS
    assert rows_of(*(rank[f"{kind}, unprepared"]["whole"][0] for rank in accelerate)) == list(range(ODD_ROWS))


def test_what_accelerate_cannot_divide_or_save_is_named(accelerate):
    assert "out of accelerator.prepare" in accelerate[0]["stateful"]["warned"][0]
    assert "not RaggedTensor. Leave the loader out" in accelerate[0]["ragged"]

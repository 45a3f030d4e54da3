"""Notebook 06 down both of its roads, as if with a GPU and without one, and the GPU check whose record it draws."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from ctrlab import DataError
from ctrlab.baselines import cuco, gpu_races
from ctrlab.baselines.hashmaps import Bench
from ctrlab.lab import gpu_results
from ctrlab.lab.page import Page

ROOT = Path(__file__).parent.parent.parent
REHEARSAL = Path(__file__).with_name("rehearsal")
STEPS = {"agree", "survive", "build", "race", "batches", "memcheck", "synccheck", "racecheck"}
CASES = list(itertools.product(("int32", "int64"), (0.8, 0.9)))


def tables_of(results):
    return {name: pd.DataFrame(rows) for name, rows in results["tables"].items()}


def check_experiments(results):
    tables = tables_of(results)
    slots = results["values"]["slots"]
    expected = itertools.product(CASES, ("unique", "uniform", "gaussian"), ("insert", "find", "miss", "erase"))
    expected = {(*case, distribution, operation) for case, distribution, operation in expected}
    for table in (tables["static"], tables["dynamic"]):
        assert set(table.set_index(["type", "load", "distribution", "operation"]).index) == expected
        published = table.dropna(subset="published A100 ms")
        assert len(published) == 8 and set(published.distribution) == {"uniform"}
    assert tables["static"]["keys"].tolist() == pytest.approx((tables["static"].load * slots).tolist(), abs=1)
    assert set(tables["dynamic"]["keys"]) == {1.5 * slots}
    first = tables["static"].query(
        "type == 'int64' and load == 0.8 and operation == 'find' and distribution == 'uniform'"
    )
    assert first[["published A100 ms", "published V100 ms"]].values.tolist() == [[13.3, 26.8]]
    assert results["values"]["keys_in_their_slots"] == 1843
    reads = tables["probing"].pivot_table("reads", "load", "method")
    assert reads["stride, hit"].is_monotonic_increasing
    assert reads.loc[0.8, "stride, hit"] == pytest.approx(1.24, abs=0.05)  # as a simulation of the real table gives
    assert reads.loc[0.9, "stride, hit"] < reads.loc[0.9, "stride, miss"] < reads.loc[0.9, "linear, miss"]
    place = results["values"]["device"].lower()
    wide = tables[f"{place}_wide"]
    assert set(wide.method) == {"64 bytes", "128 bytes", "512 bytes"} and 0.9 < wide.load.max() <= 0.95
    assert len(tables[f"{place}_growth"]) == 2 * 150
    assert {"ctrlab", "pandas", "dict"} <= set(tables["cpu_peers"].method)
    return tables


def check_races(races, ratios):
    assert sum(method.startswith("cuCollections") for method in set(races.method)) == 14
    assert {*gpu_races.FORMS, "random reads", "random compare-and-swaps", "pairs copied"} <= set(races.method)
    ours = ratios[ratios.ours == "ctrlab"]
    static = {(*case, name) for case in CASES for name in ("insert", "insert in batches", "find", "miss")}
    growing = set(itertools.product(("int32", "int64"), [0.6], ("dynamic insert", "dynamic find")))
    assert set(ours.set_index(gpu_races.CASE).index) == static | growing


def command(out, *arguments):
    return ["bash", ROOT / "scripts/gpu_check.sh", "--out", out, "--record", out / "figures", *arguments]


def gpu_check(out, *arguments, **environment):
    environment = os.environ | {"PYTHON": sys.executable} | environment
    return subprocess.run(command(out, *arguments), env=environment, capture_output=True, text=True)


def record_in(folder):
    return json.loads((folder / gpu_results.RECORD).read_text())


def outcomes_in(folder):
    return {step["step"]: step["outcome"] for step in record_in(folder)["steps"]}


@pytest.mark.slow
def test_a_rehearsal_runs_every_step_and_is_drawn_as_no_gpus_result(host, rerun_notebook, tmp_path, monkeypatch):
    done = gpu_check(tmp_path, "--rehearse", "--smoke", "--minutes", "60")
    assert done.returncode == 0, done.stdout + done.stderr
    outcomes = outcomes_in(tmp_path)
    assert outcomes.keys() == STEPS
    assert outcomes.pop("batches") == "skipped"  # torch has no stand-in there
    assert set(outcomes.values()) == {"passed"}
    assert "insert in batches" in done.stdout and "Nothing ran on a GPU" in done.stdout

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shown = rerun_notebook("06_hash_maps", recorded=tmp_path)
    tables = check_experiments(shown)
    check_races(tables["rehearsed_gpu_races"], tables["rehearsed_gpu_ratios"])
    titles = [figure["title"] for figure in shown["figures"] if "gpu" in figure["name"]]
    assert len(titles) == 2 and all("rehearsal with NO GPU" in title for title in titles)
    assert "cuCollections at its best" not in shown["decision"]
    assert any("the folder that `recorded` names has none" in skipped for skipped in shown["skipped"])


def test_the_notebook_on_the_stand_in(host, run_notebook, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{REHEARSAL}{os.pathsep}{ROOT / 'tests'}", prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(REHEARSAL), prepend=os.pathsep)
    monkeypatch.setenv("CUCO_INCLUDE", str(REHEARSAL))
    results = run_notebook("06_hash_maps")
    assert results["decision"].startswith("In a rehearsal with NO GPU")
    tables = check_experiments(results)
    check_races(tables["gpu_races"], tables["gpu_ratios"])


@pytest.mark.slow
def test_a_step_that_fails_or_hangs_stops_no_other(host, tmp_path):
    """The stand-ins are put on the paths by hand here, and the check must still know them for what they are."""
    (tmp_path / "compute-sanitizer").write_text(
        '#!/bin/sh\ncase "$*" in *memcheck*) echo Invalid read; exit 1;; *synccheck*) exec sleep 600;; esac\n'
    )
    (tmp_path / "compute-sanitizer").chmod(0o755)
    paths = {
        "PATH": os.pathsep.join([str(tmp_path), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(REHEARSAL), str(ROOT / "tests")]),
        "PYTHON": sys.executable,
    }
    with subprocess.Popen(command(tmp_path, "sanitize"), env=os.environ | paths) as check:
        while not (tmp_path / gpu_results.RECORD).exists() or len(outcomes_in(tmp_path)) < 2:
            assert check.poll() is None
            time.sleep(0.1)
        check.send_signal(signal.SIGTERM)
    assert outcomes_in(tmp_path) == {"memcheck": "failed", "racecheck": "passed", "synccheck": "cut short"}
    assert check.returncode == 1

    late = gpu_check(tmp_path, "batches", "--minutes", "0", **paths)
    assert late.returncode == 1 and outcomes_in(tmp_path)["batches"] == "cut short"
    assert len(outcomes_in(tmp_path)) == 4, "the earlier steps were forgotten"
    assert record_in(tmp_path)["stand_in"] and not (tmp_path / "figures").exists()


@pytest.fixture
def check_on_a_card(tmp_path, monkeypatch):
    """Runs the last stage in this process, as if on a card, with only the given compute-sanitizer on the PATH."""
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import gpu_check as script

    card = {"card": "Card X", "stand_in": False, "architecture": "90", "cupy": "14.2"}
    monkeypatch.setattr(script, "_describe_card", lambda: card)
    monkeypatch.setattr(os, "environ", os.environ | {"PATH": str(tmp_path)})
    monkeypatch.setattr(sys, "argv", ["gpu_check", "sanitize", f"--out={tmp_path}", f"--record={tmp_path}"])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run(sanitizer=None):
        if sanitizer:
            (tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\n{sanitizer}\n")
            (tmp_path / "compute-sanitizer").chmod(0o755)
        return script.main()

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_on_a_card_a_skipped_step_is_no_pass(check_on_a_card, tmp_path):
    assert check_on_a_card() == 1
    assert set(outcomes_in(tmp_path).values()) == {"skipped"}
    assert check_on_a_card("exit 0") == 0


def test_the_cause_of_a_failure_is_printed(check_on_a_card, capsys):
    assert check_on_a_card("echo Invalid read of size 8; echo 1 error; exit 1") == 1
    assert "Invalid read of size 8" in capsys.readouterr().out


def test_steps_heed_an_interrupt_when_the_check_is_a_background_job(check_on_a_card):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    assert check_on_a_card("kill -INT $$; exit 0") == 1


def test_a_missing_package_comes_with_the_command_that_packs_it(check_on_a_card, monkeypatch, capsys):
    monkeypatch.setattr(sys.modules["gpu_kit"], "is_installed", lambda name: name not in ("xopen", "torchdata"))
    check_on_a_card()
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    assert f'make gpu-kit ARGS="--python {python} xopen torchdata"' in capsys.readouterr().out


def test_the_check_without_a_card_is_one_message(tmp_path):
    done = gpu_check(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "finds no GPU" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / gpu_results.RECORD).exists()


def test_a_kit_brings_only_what_the_machine_lacks(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import gpu_kit

    wheels = {
        "numpy-0.1-py3-none-any.whl": ["numpy/__init__.py"],
        "brought_along-1-py3-none-any.whl": ["brought_along.py"],
        "libcudf.zip": ["libcudf/include/cuco/static_map.cuh", "libcudf/lib64/libcudf.so"],
    }
    for name, files in wheels.items():
        with zipfile.ZipFile(tmp_path / name, "w") as wheel:
            for file in files:
                wheel.writestr(file, "")
    gpu_kit.pack_headers(tmp_path / "libcudf.zip", tmp_path / gpu_kit.HEADERS)
    packages, headers = gpu_kit.unpack(tmp_path, tmp_path / "unpacked")
    assert os.listdir(packages) == ["brought_along.py"]
    assert os.listdir(headers) == ["cuco"] and (headers / "cuco/static_map.cuh").exists()


def test_a_method_that_answers_wrongly_has_no_time(host, host_torch, monkeypatch):
    monkeypatch.setattr(gpu_races.SortedMap, "find", lambda _, keys: host.zeros(len(keys), keys.dtype))
    monkeypatch.setattr(gpu_races, "FORMS", {})
    _, outcome = itertools.islice(gpu_races.Races(Bench("cuda"), {}, slots=2000, repeats=1), 2)
    assert {run["method"] for run in outcome.runs} == {gpu_races.OURS, gpu_races.WARM, gpu_races.TENSORS}
    assert len(outcome.failures) == 1 and "wrong value" in outcome.failures[0]


def made_up_record(folder, runs):
    steps = [{"step": "agree", "outcome": "failed"}, {"step": "race", "outcome": "passed"}]
    record = {"format": 1, "card": "Card X", "stand_in": False, "date": "2026-01-02", "slots": 1000}
    (folder / gpu_results.RECORD).write_text(json.dumps(record | {"steps": steps, "runs": runs}))
    return Page("06_hash_maps", folder, "none")


def test_a_cards_record_is_labelled_and_set_against_the_best_peer(tmp_path):
    tuned = next(iter(cuco.TUNED))
    times = {  # of three runs to insert, and to find
        "ctrlab": ([2, 1, 4], [4, 4, 4]),
        cuco.DEFAULT: ([6, 6, 6], [5, 5, 5]),
        tuned: ([5, 5, 5], [8, 8, 8]),
        gpu_races.WARM: ([1, 1, 1], [4, 4, 4]),
        "direct insert": ([4, 4, 4], [4, 4, 4]),
    }
    runs = [
        {"type": "int64", "load": 0.8, "operation": operation, "method": method, "keys": 800, "ms": ms}
        for method, both in times.items()
        for operation, repeats in zip(("insert", "find"), both, strict=True)
        for ms in repeats
    ]
    page = made_up_record(tmp_path, runs)
    sentence = gpu_results.show_record(page, tmp_path)
    assert sentence.startswith("Recorded on Card X, `StaticMap` does 400k inserts and 200k finds")
    assert "2.5× (0.45 to 14) and 1.25× (1.25 to 1.25) the rates" in sentence and sentence.endswith(
        "passed: agree (failed)."
    )
    tables = tables_of(page._results)
    assert tables["recorded_gpu_ratios"][["method", "ratio"]].round(9).values.tolist() == [
        [tuned, 2.5],
        [tuned, 5],
        [cuco.DEFAULT, 1.25],
    ]
    assert tables["recorded_gpu_forms"]["direct insert"].tolist() == ["0.25× (0.25 to 0.25)", "1.00× (1.00 to 1.00)"]
    assert page._results["figures"][1]["title"].endswith("1 of 2 races and slower in 0; 1 cannot be told from a tie")
    assert [figure["title"][:18] for figure in page._results["figures"]] == ["Recorded on Card X"] * 2
    drawn = (tmp_path / "figures/06_recorded_gpu_peers.svg").read_text()
    assert "2 of 14" in drawn, "the best of a few configurations must not pass for the best of all"


def test_a_record_without_races_or_with_damage(tmp_path):
    page = made_up_record(tmp_path, [])
    assert "has no race" in gpu_results.show_record(page, tmp_path)
    (tmp_path / gpu_results.RECORD).write_text("{")
    with pytest.raises(DataError, match="is damaged"):
        gpu_results.show_record(page, tmp_path)


def test_either_a_cards_record_ships_or_the_pages_say_that_there_is_none():
    if (ROOT / "figures" / gpu_results.RECORD).exists():
        assert not record_in(ROOT / "figures")["stand_in"]
        return
    for page in ("README.md", "docs/hash-maps.md"):
        assert "yet run on a GPU" in " ".join((ROOT / page).read_text().split()), page

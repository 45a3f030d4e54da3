"""`make lab DATA=...`, and a notebook's own `data`."""

import json
import os
import subprocess

import open_lab
import pytest
from conftest import ROOT

import ctrlab
from ctrlab.lab.chosen_log import LAB_LOG, choose_log
from ctrlab.lab.inputs import Inputs


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """As after `make lab DATA="my ads.csv" LAYOUT=...` in `tmp_path`, from a kernel in the notebooks' folder."""
    (tmp_path / "my ads.csv").write_text("won,price,site\n" + "1,2.5,a\n0,1,b\n0,3,a\n" * 10)
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(LAB_LOG, open_lab.described("my ads.csv", "--label won --dense price --sparse 's*'"))
    monkeypatch.chdir("notebooks")


def test_all_notebooks_read_the_log_of_the_lab_from_one_store(lab):
    first = Inputs("", "out", 10)
    assert not first.is_synthetic
    assert first.description == "my ads.csv (a sample of 10 of its 30 rows)"
    assert (first.whole.dense_names, first.whole.sparse_names) == (["price"], ["site"])
    written = first.whole.file.stat().st_mtime_ns
    assert Inputs("", "out", 20).whole.file.stat().st_mtime_ns == written


def test_rows_that_stand_in_are_synthetic_in_the_lab_too(lab):
    inputs = Inputs("", "out", 100)
    stand_in = inputs.at_size()
    assert stand_in.description == "100 synthetic rows"
    assert len(stand_in.whole) == 100
    assert len(stand_in.sample(50).whole) == 50
    assert len(ctrlab.Store("out/prepared")) == 30


def test_a_notebooks_own_data_wins_and_leaves_the_shared_store_alone(lab):
    Inputs("", "out", 10)
    assert len(Inputs(ctrlab.synth("own.tsv", 50), "out", 10).whole) == 50
    assert Inputs("", "out", 10, layout={"label": "won", "dense": [], "ignore": ["price"]}).whole.dense_names == []
    assert ctrlab.Store("out/prepared").dense_names == ["price"]


def test_synthetic_rows_never_replace_the_store_of_a_log(tmp_path):
    assert Inputs("", tmp_path, 10).whole.path == Inputs("", tmp_path, 20).whole.path == tmp_path / "prepared"
    Inputs(ctrlab.synth(tmp_path / "own.tsv", 50), tmp_path, 10)
    assert len(Inputs("", tmp_path, 20).whole) == 20
    assert len(ctrlab.Store(tmp_path / "prepared")) == 50


def test_a_file_of_settings_gives_every_token_however_it_is_named(lab, tmp_path, monkeypatch):
    (tmp_path / "ads.yaml").write_text("label: won\nsparse: [site]\nmin_count: 15\nsplit: 2:1\nforce: true\n")
    first = Inputs("../my ads.csv", "out", 10, config="../ads.yaml")
    assert (first.whole.vocab.sizes, first.whole.splits, first.divided.splits) == ([4], [], ["train", "val"])
    written = first.whole.file.stat().st_mtime_ns
    as_in_a_report = Inputs("../my ads.csv", "out", 10, layout={"config": "../ads.yaml"})
    assert as_in_a_report.whole.file.stat().st_mtime_ns == written
    monkeypatch.setenv(LAB_LOG, open_lab.described("../my ads.csv", "--config ../ads.yaml"))
    assert Inputs("", "out", 10).whole.fingerprint == first.whole.fingerprint


@pytest.mark.parametrize(
    ("data", "config", "message"),
    [
        ("log.csv", "absent.yaml", "absent.yaml: no such file of settings in .*`ctrlab init` writes one"),
        ("log.csv", "above.yaml", r"Did you mean \.\./above.yaml"),
        ("log.csv", 7, "a path in quotes"),
        ("log.csv", "../above.yaml", "line 1: vocab would hide"),
        ("", "../above.yaml", "none was given"),
    ],
)
def test_a_file_of_settings_that_will_not_do_is_named(tmp_path, monkeypatch, data, config, message):
    (tmp_path / "above.yaml").write_text("vocab: monday")
    monkeypatch.chdir(ctrlab.synth(tmp_path / "here/log.csv", 1).parent)
    with pytest.raises(ctrlab.UsageError, match=message):
        choose_log(data, "out", config=config)


def test_a_wrong_path_says_where_it_was_looked_for(lab, tmp_path):
    with pytest.raises(ctrlab.DataError) as nowhere:
        Inputs("train.txt", "out", 10)
    assert f"train.txt: no such file, folder or pattern in {tmp_path / 'notebooks'}. Give" in str(nowhere.value)
    with pytest.raises(ctrlab.DataError, match=r"Did you mean \.\./my \*\.csv\?"):
        Inputs("my *.csv", "out", 10)
    with pytest.raises(ctrlab.DataError, match=r"Did you mean ~/criteo/train\.txt\?"):
        Inputs("~criteo/train.txt", "out", 10)
    with pytest.raises(ctrlab.UsageError, match="a path in quotes"):
        Inputs(2026, "out", 10)
    assert not os.path.exists("out")


@pytest.mark.parametrize("data", ["~/logs [1]/day_0.tsv", "day_*", "~/logs [1]", "~/**/day_0.tsv"])
def test_the_home_folder_and_patterns_work_in_make_and_in_a_notebook(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ctrlab.synth(tmp_path / "logs [1]/day_0.tsv", 20)
    monkeypatch.chdir(tmp_path / "logs [1]")
    assert choose_log(data, "~/out").folder == tmp_path / "out/prepared"
    monkeypatch.setenv(LAB_LOG, open_lab.described(data, ""))
    assert Inputs("", "~/out", 100).rows == 20


@pytest.mark.parametrize(
    ("data", "layout", "cause"), [("gone.txt", "", "no such file"), ("", "--label a", "add DATA="), ("", "'", "split")]
)
def test_a_mistake_stops_make_before_jupyter_starts(data, layout, cause):
    with pytest.raises(SystemExit, match=cause):
        open_lab.main(data, layout)


def test_make_hands_on_a_path_as_text(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    python.chmod(0o755)
    data = "~/it's $HOME `id`.txt"
    command = ["make", "-s", "-o", ".venv/.has-peers", "lab", f"BIN={tmp_path}", f"DATA={data}", "LAYOUT=--sparse C*"]
    done = subprocess.run(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
    assert done.stdout.splitlines()[:3] == ["scripts/open_lab.py", data, "--sparse C*"]


def test_a_lab_without_a_log_forgets_an_outer_one(lab, monkeypatch):
    assert json.loads(os.environ[LAB_LOG])["files"]
    monkeypatch.setenv(LAB_LOG, open_lab.described("", ""))
    assert Inputs("", "out", 10).is_synthetic

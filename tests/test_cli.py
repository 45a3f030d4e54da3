import pandas as pd
import pytest
from logs_by_hand import HEADER, assert_holds, criteo_rows, write_log

import ctrlab
from ctrlab.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda command: (main(command.split()), *capsys.readouterr())


def test_synth_prepare_and_export(run):
    assert run("synth log.tsv --rows 2k --seed 3")[0] == 0
    status, out, err = run("prepare log.tsv --out store --min-count 2 --split 8:1:1 --split-by row --threads 1")
    assert status == 0 and "2,000 rows, 1,600 train, 200 val, 200 test" in out
    assert "tab-separated, no header; label at position 0, 13 dense" in err
    assert "every byte is as it was written" in run("verify store")[1]
    assert run("export store vocab.parquet")[0] == 0
    assert len(pd.read_parquet("vocab.parquet")) == sum(ctrlab.Store("store").vocab.sizes)


def test_a_tilde_is_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    for command in ("synth ~/log --rows 50", "prepare ~/log --out ~/store", "verify ~/store", "export ~/store ~/a/v"):
        assert run(command)[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home/a/v").is_file()
    assert "--force" in run("synth ~/log --rows 50")[2]
    assert "is a URL" in run("export ~/store s3://bucket/v")[2]
    assert "is a folder" in run("export ~/store ~")[2]


def test_the_remedy_for_a_damaged_store_works(run, tmp_path):
    write_log(tmp_path / "log", criteo_rows(5))
    run("prepare log --out store --no-sync")
    file = ctrlab.Store("store").file
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    status, out, err = run("verify store")
    assert (status, out) == (1, "")
    assert "rows.npy differs" in err and "with --force" in err
    assert run("prepare log --out store --force")[0] == run("verify store")[0] == 0
    assert_holds(ctrlab.Store("store"), criteo_rows(5))


def test_days_come_in_natural_order_after_a_shell_has_listed_them(run, tmp_path):
    rows = criteo_rows(30)
    for number, day in enumerate((1, 2, 10)):
        write_log(tmp_path / f"day_{day}", rows[10 * number : 10 * number + 10])
    assert run("prepare day_1 day_10 day_2 --out store")[0] == 0
    assert_holds(ctrlab.Store("store"), rows)


def test_layout_options_and_warnings(run, tmp_path):
    write_log(tmp_path / "log", [HEADER, *criteo_rows(30), ["oops"]], ",")
    status, out, err = run("prepare log --out store --dense I1 I2 --sparse C1,C2* --ignore C20 --on-bad-row skip")
    assert status == 0 and "1 skipped; 2 dense and 8 sparse" in out and "ctrlab: warning: skipped 1 bad row;" in err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("prepare absent.tsv --out store", "absent.tsv: no such file"),
        ("prepare log --out log", "is a file"),
        ("prepare log --out log/store", "log"),
        ("prepare log --out store --split 8-1-1", "such as 8:1:1"),
        ("prepare log --out s3://bucket/store", "is a URL"),
        ("synth s3://bucket/log --rows 5", "is a URL"),
        ("notebooks s3://bucket/notebooks", "is a URL"),
        ("report --out s3://bucket/report", "is a URL"),
        ("verify .", "not a prepared store"),
        ("synth log --rows 5", "--force"),
        ("report absent.tsv --out report", "absent.tsv: no such file"),
        ("report --out report -p rowz 5", "Did you mean rows?"),
        ("report --out report -p rows many", "whole number"),
        ("report --out report -p rows 0", "1 or more"),
        ("report --out report --only 01 -p min_counts 1,2", "no chosen notebook"),
        ("report --out report --only 10", "no notebook '10'"),
        ("report --out report --preset huge", "no preset"),
    ],
)
def test_a_mistake_is_one_message(run, tmp_path, command, cause):
    write_log(tmp_path / "log", criteo_rows(5))
    status, out, err = run(command)
    assert (status, out) == (1, "") and cause in err and err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_handing_over_notebooks_keeps_edited_ones(run, tmp_path):
    run("notebooks mine")
    (tmp_path / "mine/01_segment.ipynb").write_text("edited")
    (tmp_path / "mine/02_word2id.ipynb").unlink()
    assert "kept your edited" in run("notebooks mine")[2]
    assert (tmp_path / "mine/01_segment.ipynb").read_text() == "edited" and (
        tmp_path / "mine/02_word2id.ipynb"
    ).exists()

import math

import nbformat
import pytest
from conftest import ROOT
from small_notebooks import run_here

import ctrlab
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.notebooks import choose
from ctrlab.lab.studies.start import describe_training, guessing_loss

START = nbformat.read(ROOT / "notebooks/start.ipynb", as_version=4)


def test_it_trains_on_synthetic_rows_from_the_store_of_the_other_notebooks(rerun_notebook, tmp_path):
    store = Inputs("", tmp_path, 6000).whole
    ctrlab.profile(store)  # or a cell's first run might say that it compiles
    written = store.file.stat().st_mtime_ns
    rerun_notebook("start", out=tmp_path)
    assert ctrlab.Store(tmp_path / "prepared").file.stat().st_mtime_ns == written
    assert "Steps taken on synthetic rows: 40." in (tmp_path / "executed.ipynb").read_text()


@pytest.mark.parametrize(
    ("log", "sentence"),
    [
        ("kaggle_33k.tsv", "The model has learnt something"),
        ("avazu_10k.csv", "Steps taken on your log: 20."),
        ("kaggle_test_2k.tsv", "nothing to train on"),
    ],
)
def test_it_runs_on_real_logs(log, sentence, samples, tmp_path, capsys):
    losses = run_here("start", data=samples / "clicklogs" / log, out=tmp_path)["losses"]
    assert sentence in capsys.readouterr().out
    assert all(map(math.isfinite, losses))


@pytest.mark.parametrize(
    "layout", [{"dense": ["price"], "ignore": ["site"]}, {"sparse": ["site"], "ignore": ["price"]}]
)
def test_it_runs_on_a_tiny_table_with_one_kind_of_column(layout, tmp_path, capsys):
    (tmp_path / "ads.csv").write_text("won,price,site\n" + "1,2.5,a\n0,1,b\n0,3,a\n" * 3)
    names = run_here("start", data=tmp_path / "ads.csv", out=tmp_path, layout={"label": "won", **layout})
    assert names["losses"] == [pytest.approx(math.log(2))]
    printed = capsys.readouterr().out
    assert "too few steps" in printed and "too short to check" in printed


def test_it_leaves_out_a_column_that_leaks(tmp_path, capsys):
    (tmp_path / "ads.csv").write_text("won,dwell,page,site\n" + "1,9,thanks,a\n0,,,a\n1,9,thanks,b\n0,,,b\n" * 5000)
    names = run_here("start", data=tmp_path / "ads.csv", out=tmp_path, layout={"label": "won", "dense": ["dwell"]})
    assert "are left out, as they give the label away" in capsys.readouterr().out
    assert min(names["losses"]) > 0.6


def test_it_learns_on_a_log_without_tokens(tmp_path, capsys):
    (tmp_path / "ads.csv").write_text("won,price\n" + ("1,999\n" * 4 + "0,999\n" * 2 + "1,0\n" + "0,0\n" * 33) * 500)
    run_here("start", data=tmp_path / "ads.csv", out=tmp_path, layout={"label": "won", "dense": ["price"]})
    assert "has learnt something" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("offsets", "verdict"),
    [([-0.05, -0.06], "has learnt"), ([0.05, 0.06], "still worse"), ([-0.1, 0.09], "cannot be told")],
)
def test_the_verdict_follows_the_interval(offsets, verdict, tmp_path):
    store = Inputs("", tmp_path, 200).whole
    guess = guessing_loss(store.manifest["clicks"] / 200)
    assert verdict in describe_training(store, [guess + offset for offset in offsets] * 10, is_synthetic=True)


def test_guessing_has_the_entropy_as_its_loss():
    assert guessing_loss(0.5) == pytest.approx(math.log(2))
    assert guessing_loss(0) == guessing_loss(1) == 0


def test_it_links_to_every_notebook_and_is_no_part_of_a_report():
    assert [notebook.name for notebook in choose() if f"({notebook.path.name})" not in START.cells[-1].source] == []
    assert "start" not in [notebook.name for notebook in choose()]

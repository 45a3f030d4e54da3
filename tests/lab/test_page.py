import base64
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ctrlab.lab import page as page_module
from ctrlab.lab import plots
from ctrlab.lab.page import Page

TABLE = pd.DataFrame({"method": ["a", "b"], "rate": [1.0, 2400.0], "rows": [7, 12345]})


@pytest.fixture
def shown(monkeypatch):
    outputs = []
    monkeypatch.setattr(page_module, "display", lambda content, **_: outputs.append(content))
    return outputs


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.*")}


def test_any_cell_can_run_again(tmp_path, shown):
    names = {}
    cells = [
        lambda: names.update(page=Page("01_first", tmp_path, "rows")),
        lambda: names["page"].figure("one", plots.bars(TABLE, "One", "rows"), TABLE),
        lambda: names["page"].skip("this", "it is absent"),
        lambda: names["page"].figure("two", plots.canvas("Two")[0], TABLE),
        lambda: names["page"].skip("that", "it is absent"),
        lambda: names["page"].keep(best=2),
        lambda: names["page"].decide("Do.", "None.", "one"),
    ]
    outputs = []
    for cell in cells:
        assert not (tmp_path / "results/01_first.json").exists()
        cell()
        outputs.append(shown.copy())
        shown.clear()
    files = files_in(tmp_path)
    assert len(files) == 7 and str(tmp_path) not in json.dumps(outputs)
    assert "figures/01_one.svg" in outputs[1][-1]["text/plain"]
    for cell, output in zip(cells, outputs, strict=True):
        cell()
        assert shown == output and files_in(tmp_path) == files
        shown.clear()


@pytest.mark.parametrize("change", ["kernel", "data"])
def test_another_run_starts_clean(tmp_path, monkeypatch, shown, change):
    page = Page("01_first", tmp_path, "rows")
    page.figure("one", plots.canvas("One")[0], TABLE)
    page.skip("this", "it is absent")
    page.decide("Do.", "None.", "one")
    if change == "kernel":
        monkeypatch.setattr(page_module, "_results_in_this_kernel", {})
    page = Page("01_first", tmp_path, "other rows" if change == "data" else "rows")
    assert files_in(tmp_path) == {}
    page.decide("Do.", "None.", "one")
    results = json.loads((tmp_path / "results/01_first.json").read_text())
    assert results["figures"] == results["skipped"] == []


def test_a_picture_is_small_and_not_exported(tmp_path, shown):
    Page("01_first", tmp_path, "rows").picture(plots.bars(TABLE, "One", "rows"), "Two bars")
    assert shown[-1]["text/plain"] == "Two bars" and files_in(tmp_path) == {}
    assert len(base64.b64decode(shown[-1]["image/png"])) < 30_000


def test_a_bars_long_label_is_not_cut_off(tmp_path, shown):
    table = pd.DataFrame({"method": ["a name that takes a good half of the figure's width"], "rate": 13_700})
    table = table.assign(low=9000, high=19_000, ratio=1.05, ratio_low=0.83, ratio_high=1.33)
    Page("01_first", tmp_path, "rows").figure("bar", plots.bars(table, "Title", "rows"), table)
    right_edge = np.array(Image.open(tmp_path / "figures/01_bar.png"))[:, -1]
    assert (right_edge == 255).all()


def test_a_table_is_shown_for_reading(tmp_path, shown):
    table = TABLE.assign(method=["<b>", None], ratio=[1, 2.44], ratio_low=[1, 2.11], ratio_high=[1, 2.66])
    page = Page("01_first", tmp_path, "rows")
    page.table("speed", table)
    rows = [" ".join(line.split()) for line in shown[-1]["text/plain"].splitlines()]
    assert rows == ["method rate rows ratio", "<b> 1 7 1×", "2,400 12,345 2.4× (2.1 to 2.7)"]
    assert "&lt;b&gt;" in shown[-1]["text/html"]
    page.table("empty", table[:0])


@pytest.mark.parametrize("busy", [True, False])
def test_a_decision_says_when_the_machine_was_busy(tmp_path, monkeypatch, shown, busy):
    monkeypatch.setattr(page_module.measure, "was_busy", lambda: busy)
    Page("01_first", tmp_path, "rows").decide("Do.", "None.", "one")
    assert [("machine was busy" in text) for text in shown[-1].values()] == [busy, busy]
    assert json.loads((tmp_path / "results/01_first.json").read_text())["busy"] is busy

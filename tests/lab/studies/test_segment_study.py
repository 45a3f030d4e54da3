import numpy as np
import pandas as pd
import pytest

import ctrlab
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison
from ctrlab.lab.studies import segment as study
from ctrlab.lab.studies import splitting


def idle_by_dealing(total_rows, lines, readers):
    starts = np.arange(0, total_rows, lines)
    loads = np.bincount(np.arange(len(starts)) % readers, np.minimum(lines, total_rows - starts), readers)
    return 1 - loads.mean() / loads.max()


@pytest.mark.parametrize(
    ("total_rows", "readers", "lines", "words"),
    [
        (1, 32, None, "Do not cut a log of 1 row:"),
        (200, 32, None, "Do not cut a log of 200 rows:"),
        (300_000, 1, 204_800, "to keep 1 reader busy."),
        (400_000, 32, 400, "At the usual 204,800, they would be idle 94% of the time."),
        (400_000, 4096, None, "Deal out rows and not segments"),
        (7 * 32 * 204_800, 32, 51_200, "segments of 51,200 lines"),  # which 204,800 divides by luck
    ],
)
def test_the_size_of_a_segment(total_rows, readers, lines, words):
    advice = study.advise(study.Job(readers, 0.05, idle_by_dealing), total_rows, is_synthetic=False)
    assert advice.lines == lines and words in advice.text
    if lines:
        for rows in np.linspace(total_rows, 1.2 * total_rows, 30, dtype=int):
            assert idle_by_dealing(rows, lines, readers) <= 0.05


def test_synthetic_rows_are_called_so():
    assert "400,000 synthetic rows" in study.advise(study.Job(4, 0.05, idle_by_dealing), 400_000, True).text


@pytest.mark.parametrize(
    ("ours", "ending"),
    [([5, 5, 5], "0.50× (0.50 to 0.50) as fast as `split -l`."), ([8, 30, 14], "cannot tell which is faster.")],
)
def test_the_speed_is_told_as_it_was_measured(ours, ending):
    timings = Comparison.of({"split -l": [10, 10, 10], "ctrlab: files": ours})
    assert study.speed_finding(timings, "9 rows").endswith(ending)


def trial(aucs, **counts):
    """The last is of the split by time."""
    *random, by_time = [{"rows": 1000, "tokens": 5000, "unseen": 100, "clicks": 200, "auc": a} | counts for a in aucs]
    return splitting.Trial.of("a log", random, by_time)


@pytest.mark.parametrize(
    ("tried", "hides", "words"),
    [
        (trial([0.70, 0.71, 0.70, 0.71, 0.60]), True, "moves AUC by -0.105 (-0.126 to -0.084)."),
        (trial([0.70, 0.71, 0.70, 0.71, 0.69]), False, "within noise"),
        (trial([0.7, 0.7, 0.7]), False, "within noise"),
        (trial([0.7, 0.7, 0.4], clicks=7), False, "as few as 7 clicks held out, a change in AUC is noise"),
        (trial([0.7, 0.7, 0.4], clicks=995), False, "nearly all rows have the same label"),
        (trial([None, None, None], clicks=None), False, "no label"),
        (trial([1, 1, 0.999]), False, "gives the label away"),
        (trial([0.7, 0.4]), False, "two random splits"),
        (trial([0.4]), False, "two random splits"),
    ],
)
def test_only_a_gap_beyond_noise_is_believed(tried, hides, words):
    assert tried.random_split_hides is hides
    assert words in tried.describe("auc")


def test_one_in_twenty_splits_that_are_alike_is_called_different():
    draws = np.random.default_rng(0).normal(0.7, 0.01, (300, 5))
    assert 0.02 < np.mean([not trial(aucs).gap("auc").includes(0) for aucs in draws]) < 0.09


def write_log(path, rows):
    path.write_text("click,x\n" + "".join(f"{row % 2},{row % 5}\n" for row in range(rows)))
    return str(path)


@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
@pytest.mark.parametrize(
    ("rows", "role", "split", "hides", "words"),
    [
        (200, "sparse", "8:1:1", True, "on log.csv (200 rows) random segments hide a change"),
        (200, "dense", "8:1:1", False, "log.csv (200 rows) has no token columns"),
        (10, "sparse", "8:1:1", False, "log.csv (10 rows) is too short"),
        (9, "sparse", None, False, "too few rows to hold any out"),
    ],
)
def test_the_advice_is_about_the_log_and_prepare_takes_it(tmp_path, rows, role, split, hides, words):
    log = write_log(tmp_path / "log.csv", rows)
    layout = {"label": "click", role: ["x"]}
    advice = splitting.advise(Inputs(log, tmp_path, 1000, layout=layout), [trial([0.70, 0.71, 0.70, 0.71, 0.60])])
    assert advice[:3] == (split, "time", hides) and words in advice.text
    store = ctrlab.prepare(log, tmp_path / "advised", split=advice.split, split_by=advice.split_by, **layout)
    assert store.splits == (["train", "val", "test"] if split else [])


@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
def test_files_that_name_their_splits_keep_them(tmp_path):
    logs = [write_log(tmp_path / "test.csv", 30), write_log(tmp_path / "train.csv", 100)]
    layout = {"label": "click", "sparse": ["x"]}
    advice = splitting.advise(Inputs(logs, tmp_path, 1000, layout=layout), [trial([0.7, 0.7, 0.7])])
    store = ctrlab.prepare(logs, tmp_path / "advised", split=advice.split, split_by=advice.split_by, **layout)
    assert {name: len(store.split(name)) for name in store.splits} == {"train": 100, "test": 30}


def test_the_notebook(rerun_notebook, tmp_path):
    results = rerun_notebook("01_segment", ranks=2, workers_per_rank=3, repeats=2)
    values = results["values"]
    tables = {name: pd.DataFrame(rows) for name, rows in results["tables"].items()}
    assert (values["readers"], values["split"], values["split_by"]) == (6, "8:1:1", "time")
    assert values["usual_idle"] == pytest.approx(5 / 6)
    for row in tables["balance"].query("job == '6 readers' and log.str.startswith('synthetic')").itertuples():
        assert row.idle_percent == pytest.approx(100 * idle_by_dealing(6000, row.lines, 6))

    splits = tables["splits"]
    assert splits["split"].tolist() == ["segment", "segment", "segment", "time"]
    assert (splits["rows"] == 1200).all() and (splits["auc"] > 0.6).all()
    store = ctrlab.prepare(ctrlab.synth(tmp_path / "log.tsv", 6000), tmp_path / "store", split="4:1")
    assert splits["unseen"].iloc[-1] == np.count_nonzero(store.split("val")[:].sparse == 1)

    speed = tables["speed"].set_index("method")
    assert speed["ratio"].tolist() == pytest.approx((speed["rate"] / speed["rate"]["split -l"]).tolist())

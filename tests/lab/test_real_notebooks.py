"""`ctrlab report` on the notebooks that ship. Two reports serve all the tests; 06 and 08 are run with their subjects.

No test depends on how fast anything ran. Speeds are checked only against each other and the sentences that quote them.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import ctrlab
from ctrlab.lab import plots

pytestmark = pytest.mark.slow


class Report:
    def __init__(self, home, arguments, parameters, **environment):
        command = [sys.executable, "-m", "ctrlab", "report", *arguments, "--out", "~/report", "--preset", "smoke"]
        for name, value in parameters.items():
            command += ["-p", name, str(value)]
        environment = os.environ | {"HOME": str(home)} | environment
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr[-3000:]
        self.folder = home / "report"
        assert done.stdout == f"{self.folder / 'index.html'}\n" and not (home / "~").exists()
        self.printed = done.stderr
        self.front_page = (self.folder / "index.html").read_text()
        self.results = json.loads((self.folder / "results.json").read_text())["measurements"]

    def tables(self, notebook):
        return {name: pd.DataFrame(rows) for name, rows in self.results[notebook]["tables"].items()}

    def title(self, figure):
        titles = {shown["name"]: shown["title"] for result in self.results.values() for shown in result["figures"]}
        return titles[figure]


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    parameters = {"ranks": 2, "workers_per_rank": 3, "python_rows": 1500, "embedding_dim": 8, "repeats": 2}
    return Report(tmp_path_factory.mktemp("home"), ["--only", "01,02,03,04,07"], parameters)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A small unlabelled log that is beyond memory, none of the optional peers, and a TMPDIR of 95 characters."""
    home = tmp_path_factory.mktemp("home")
    log = ctrlab.synth(home / "it's mine.tsv", 200)
    log.write_text("".join(line.partition("\t")[2] for line in log.read_text().splitlines(keepends=True)))
    (home / "hiding").mkdir()
    (home / "hiding/sitecustomize.py").write_text(
        "import sys\nsys.modules.update(polars=None, h5py=None, farmhash=None)"
    )
    python_path = os.pathsep.join([str(home / "hiding"), str(Path(ctrlab.__file__).parent.parent)])
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        long = f"{short}/".ljust(95, "x")
        os.mkdir(long)
        arguments = [str(log), "--only", "02,03,05,07"]
        return Report(home, arguments, {"memory_gib": 1e-6, "step_ms": 1e-6}, PYTHONPATH=python_path, TMPDIR=long)


def assert_ratios(table, baseline):
    """Of two runs, the median is midway between them. Ratios are to the baseline's median."""
    assert (table["low"] < table["high"]).all()
    assert table["rate"].tolist() == pytest.approx(((table["low"] + table["high"]) / 2).tolist())
    rates = table.set_index("method")["rate"]
    assert table["ratio"].tolist() == pytest.approx((rates / rates[baseline]).tolist())


@pytest.mark.parametrize("name", ["synthetic", "awkward"])
def test_the_front_page_leads_to_every_notebook_and_figure(request, name):
    report = request.getfixturevalue(name)
    links = set(re.findall(r'(?:src|href)="([^#"]+)"', report.front_page))
    assert [link for link in links if not (report.folder / link).exists()] == []
    for notebook, result in report.results.items():
        assert {f"{notebook}.html", f"figures/{result['figure']}.svg"} <= links
        assert result["question"] in report.front_page
        for figure in result["figures"]:
            assert len(list(report.folder.glob(f"figures/{figure['name']}.*"))) == 3


def test_an_absent_peer_is_left_out_and_named(awkward):
    for notebook, peer in (("02_word2id", "polars"), ("03_line_index", "h5py"), ("07_feature_tables", "pyfarmhash")):
        (skipped,) = awkward.results[notebook]["skipped"]
        assert peer in skipped and "not installed" in skipped and skipped in awkward.printed
        assert re.search(f"<b>Skipped</b> [^.]*{peer}", awkward.front_page)
    assert awkward.tables("02_word2id")["speed"]["method"].tolist()[1:] == ["pandas", "pyarrow", "ctrlab"]
    assert "HDF5" not in set(awkward.tables("03_line_index")["formats"]["method"])
    assert set(awkward.tables("07_feature_tables")["speed"]["case"]) == {"numbers"}


def test_segment(synthetic):
    results, tables = synthetic.results["01_segment"], synthetic.tables("01_segment")
    values = results["values"]
    assert results["data"] == "6,000 synthetic rows" and values["readers"] == 6
    balance = tables["balance"].query("job == '6 readers' and log.str.startswith('this')")
    idle = balance.set_index("lines")["idle_percent"]
    assert idle.loc[: values["segment_lines"]].max() <= 5
    assert [idle.loc[12_800], 100 * values["usual_idle"]] == pytest.approx([100 * 5 / 6] * 2)
    assert tables["splits"]["split"].tolist() == ["segment", "segment", "time"]
    assert (tables["splits"]["auc"] > 0.6).all()
    assert_ratios(tables["speed"], "split -l")


def check_word2id(tables, tokens, columns):
    thresholds = tables["min_count"]
    assert thresholds["ids"].is_monotonic_decreasing and thresholds["held_out_unknown_percent"].is_monotonic_increasing
    assert thresholds["whole_log_embedding_mb"][0] == pytest.approx((tokens + 2 * columns) * 8 * 4 / 1e6)
    assert tables["growth"]["tokens"].iloc[-1] == tokens
    hashing = tables["hashing"].pivot(index="buckets", columns="measure", values="percent")
    assert (hashing["tokens sharing a bucket"] - hashing["theory for those"]).abs().max() < 4
    assert tables["speed"]["peak_gb"].notna().tolist() == [False, True, True, True, True]


def test_word2id(synthetic):
    results, tables = synthetic.results["02_word2id"], synthetic.tables("02_word2id")
    log = synthetic.folder / "work/synthetic-6000-0.tsv"
    columns = pd.read_csv(log, sep="\t", header=None, dtype=str).iloc[:, 14:]
    counts = pd.concat([columns[column].value_counts() for column in columns])
    check_word2id(tables, len(counts), 26)
    assert results["values"]["seen_once"] == pytest.approx((counts == 1).mean())
    assert f"--min-count {results['values']['min_count']}`" in results["decision"]

    rates = tables["speed"].set_index("method")["rate"]
    best_peer = rates[["pandas", "pyarrow", "polars + pandas.factorize"]].idxmax()
    assert_ratios(tables["speed"], best_peer)
    assert f"{rates['ctrlab'] / rates[best_peer]:.1f}× the best peer ({best_peer})" in results["decision"]


def test_word2id_on_a_real_log(run_notebook, samples):
    results = run_notebook("02_word2id", data=samples / "clicklogs/avazu_10k.csv", embedding_dim=8)
    assert results["data"] == "avazu_10k.csv (the first 6,000 of 9,999 rows)"
    check_word2id({name: pd.DataFrame(rows) for name, rows in results["tables"].items()}, 11198, 22)


def test_line_index(synthetic):
    tables = synthetic.tables("03_line_index")
    fork = tables["fork"].set_index("method")
    assert (fork.sum(axis=1) == 1500).all() and fork["right"].tolist()[1:] == [1500, 1500]
    assert_ratios(tables["building"], "numpy, on all cores")
    assert tables["formats"].groupby("pattern").size().tolist() == [4, 4, 4]
    for _, table in tables["formats"].groupby("pattern"):
        assert_ratios(table, "recipe: text")


def test_prefetch(synthetic):
    results, tables = synthetic.results["04_prefetch"], synthetic.tables("04_prefetch")
    assert results["values"]["rows_checked"] == 6000
    grid = tables["grid"]
    assert grid[["workers", "prefetch_factor"]].to_numpy().tolist() == [[0, 2], [2, 2], [2, 8]]
    if sys.platform == "linux":
        assert tables["side_by_side"]["memory_mib"].notna().all()

    assert tables["side_by_side"].groupby("method", sort=False).size().tolist() == [2] * 6 + [1]
    best = tables["side_by_side"].groupby("method")["rate"].max()
    speedups = tables["speedups"].set_index("loader")["ratio"]
    on_text = best["ctrlab Batches, text"] / best["recipe, iterable"]
    assert speedups["ctrlab Batches, text"] == pytest.approx(on_text)
    assert synthetic.title("04_loaders").startswith(f"Batches is {plots.times(on_text)} as fast")
    for size, race in tables["against_numpy"].groupby("batch"):
        rates = race.set_index("method")["rate"]
        ratio = rates["ctrlab Batches"] / rates["numpy take"]
        assert speedups[f"Batches over a store, batch {size}"] == pytest.approx(ratio)
    waiting = tables["waiting"].set_index("method")["waiting"]
    assert f"waiting {waiting['recipe, map-style, 2 workers']:.0%} of the time" in synthetic.title("04_waiting")
    assert ("pinned" in tables) != any("pinned memory" in skipped for skipped in results["skipped"])


def test_shuffle_on_an_unlabelled_log_beyond_memory(awkward):
    results, tables = awkward.results["05_shuffle"], awkward.tables("05_shuffle")
    advice = results["values"]
    assert advice["theory_gap"] < 0.1
    mixing = tables["costs"].set_index("method").mixing
    assert mixing["ctrlab Batches, no shuffle"] == 0 < mixing["recipe iterable"] < 0.3
    assert mixing[["ctrlab Batches, block", "ctrlab Batches, global"]].tolist() == pytest.approx([1, 1], abs=0.05)
    losses = tables["training"].groupby(["log", "order"]).logloss
    assert losses.size().tolist() == [2] * 8
    assert losses.min()["sorted by label", "reservoir"] > losses.max()["sorted by label", "global"]

    assert (advice["shuffle"], advice["fits_in_memory"]) == ("block", False)
    assert advice["loader_is_bottleneck"] and "is the bottleneck" in results["decision"]  # of a step of a nanosecond
    pasted = {}
    exec(results["code"], pasted)
    assert isinstance(pasted["batches"], ctrlab.Batches) and sorted(pasted["batch"].row.tolist()) == list(range(200))


def test_feature_tables(synthetic):
    tables = synthetic.tables("07_feature_tables")
    kinds = tables["kinds"].set_index("feature")
    assert kinds.loc["ids", ["values", "offsets"]].tolist() == ["[7, 8, 9]", "[0, 2, 2, 3]"]
    cases = tables["speed"].groupby("case")
    assert cases.size().to_dict() == {"numbers": 2, "crosses": 3, "history": 3}
    for _, table in cases:
        best_peer = table.set_index("method")["rate"].drop("ctrlab").idxmax()
        assert_ratios(table, best_peer)
    gain = tables["speed"].set_index(["case", "method"])["ratio"]["crosses", "ctrlab"]
    assert f"{gain:.1f} times as fast as the best plain way" in synthetic.title("07_speed")
    assert tables["threads"].groupby("threads")["repeats"].sum().to_dict() == {1: 6, 2: 6, 4: 6}

    flat_bytes, compressed_bytes = tables["compressed"]["batch_bytes"]
    assert compressed_bytes < flat_bytes / 2
    restarts = tables["restarts"]
    since_save = restarts["crash_after"] % restarts["save_interval"]
    assert since_save.any() and restarts["rows_repeated"].tolist() == (20 * since_save).tolist()  # 20 rows a batch
    losses = tables["training"]["log_loss"]
    assert losses.iloc[-1] < losses.iloc[0]

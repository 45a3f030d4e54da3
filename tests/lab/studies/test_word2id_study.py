from collections import Counter

import pandas as pd
import pytest
from conftest import checked_results
from small_notebooks import run_here

import ctrlab
from ctrlab.lab import measure
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison, Estimate
from ctrlab.lab.studies import word2id as study
from ctrlab.lab.studies.phrases import percent

KEEP_ALL = study.Threshold(1, ids=1000, whole_log_ids=10_000, unknown=0.1, price=Estimate(0, 0, 0))


def threshold(min_count, ids, low, high):
    price = Estimate((low + high) / 2, low, high)
    return study.Threshold(min_count, ids, 10 * ids, 0.1 + price.value, price)


def inputs_of(tmp_path, lines, **layout):
    (tmp_path / "log.csv").write_text("".join(f"{line}\n" for line in lines))
    return Inputs(str(tmp_path / "log.csv"), tmp_path, 1000, layout={"label": "click", **layout})


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    lines = ["click,site", *(f"{row % 2},s{row % 7}" for row in range(200))]
    return inputs_of(tmp_path_factory.mktemp("log"), lines, sparse=["site"])


@pytest.mark.parametrize(
    ("others", "min_count", "words"),
    [
        ([(2, 300, 0.01, 0.02), (5, 100, 0.03, 0.04)], 5, "the whole log from 640 kB to 64 kB"),
        ([(2, 300, 0.01, 0.02), (5, 100, 0.03, 0.06)], 2, "from 10.0%, by 1.5 points (1.0 to 2.0)"),
        ([(2, 300, 0.01, 0.02), (5, 300, 0.01, 0.02)], 2, "A `min_count` of 2 would"),
        ([(2, 300, 0.03, 0.06)], 1, "cannot tell"),
        ([(2, 300, 0.06, 0.08)], 1, "each threshold that saves memory turns more than 5%"),
        ([(2, 1000, 0, 0)], 1, "no threshold that was tried saves any memory"),
    ],
)
def test_a_threshold_is_advised_only_if_its_whole_interval_is_affordable(log, others, min_count, words):
    advice = study.advise(log, [KEEP_ALL, *(threshold(*other) for other in others)], 0.05, 16)
    assert advice.min_count == min_count
    assert words in advice.text
    assert "from notebook 09" in advice.text and "--min-count" not in advice.text


def test_without_a_label_the_threshold_is_advised_by_coverage(tmp_path):
    log = inputs_of(tmp_path, ["price,site", *(f"1,s{row % 7}" for row in range(200))], label=None, sparse=["site"])
    assert "`--min-count 2`" in study.advise(log, [KEEP_ALL, threshold(2, 300, 0.01, 0.02)], 0.05, 16).text


def test_synthetic_rows_are_not_called_the_whole_log(tmp_path):
    text = study.advise(Inputs("", tmp_path, 200), [KEEP_ALL, threshold(2, 300, 0.01, 0.02)], 0.05, 16).text
    assert "embeddings of 200 synthetic rows" in text and "whole log" not in text


@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
@pytest.mark.parametrize(
    ("values", "role", "reason"),
    [
        (range(200), "dense", "log.csv (200 rows) has no token columns"),
        (["a", "b"] * 3, "sparse", "log.csv (6 rows) gives only 6 rows"),
        (["a"] * 100 + [""] * 100, "sparse", "log.csv (200 rows) has too few tokens"),
    ],
)
def test_what_stand_in_rows_show_is_not_advised_for_the_log(tmp_path, values, role, reason):
    lines = ["click,x", *(f"{row % 2},{value}" for row, value in enumerate(values))]
    advice = study.advise(inputs_of(tmp_path, lines, **{role: ["x"]}), [KEEP_ALL, threshold(2, 9, 0, 0)], 0.05, 16)
    assert advice.min_count == 1
    assert reason in advice.text and "figure is of synthetic rows" in advice.text


@pytest.mark.parametrize("min_count", [1, 28, 29, 30])
def test_ids_kept_are_those_that_prepare_keeps(log, min_count):
    assert study.ids_kept(log.whole.vocab, min_count) == sum(log.prepared(min_count=min_count).vocab.sizes)


@pytest.mark.parametrize(
    ("ours", "ending"),
    [
        ([20, 20, 20], "2.0× (2.0 to 2.0) as fast as the best peer (pandas)."),
        ([5, 5, 5], "0.50× (0.50 to 0.50) as fast as the best peer (pandas)."),
        ([10, 10, 10], "cannot tell which is faster."),
        ([8, 30, 14], "cannot tell which is faster."),
    ],
)
def test_the_speed_is_told_as_it_was_measured(ours, ending):
    timings = Comparison.of({"pandas": [10, 10, 10], "ctrlab": ours})
    assert study.speed_finding(timings, "pandas", "9 rows").endswith(ending)


def test_a_few_are_not_rounded_to_none():
    assert [percent(share) for share in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "under 1%", "50%", "over 99%", "100%"]


def checked_tables(results, tokens):
    tables = {name: pd.DataFrame(rows) for name, rows in results["tables"].items()}
    thresholds = tables["min_count"]
    unknown = thresholds["held_out_unknown_percent"]
    assert thresholds["ids"].is_monotonic_decreasing
    assert thresholds["price_percent"].tolist() == pytest.approx((unknown - unknown[0]).tolist())
    assert results["values"]["min_count"] == thresholds.query("price_high <= 5")["min_count"].max()
    assert f"A `min_count` of {results['values']['min_count']} would" in results["decision"]
    assert tables["growth"]["tokens"].iloc[-1] == tokens
    hashing = tables["hashing"].pivot(index="buckets", columns="measure", values="percent")
    assert (hashing["tokens sharing a bucket"] - hashing["theory for those"]).abs().max() < 4
    assert tables["speed"]["peak_gb"].notna().tolist() == [False, True, True, True, True]
    return tables


def test_the_notebook(rerun_notebook, tmp_path):
    results = rerun_notebook("02_word2id", repeats=2)
    columns = pd.read_csv(ctrlab.synth(tmp_path / "log.tsv", 6000), sep="\t", header=None, dtype=str).iloc[:, 14:]
    counts = pd.concat([columns[column].value_counts() for column in columns])
    tables = checked_tables(results, len(counts))
    assert results["values"]["seen_once"] == pytest.approx((counts == 1).mean())

    trained = Counter(columns[:4800].melt().dropna().itertuples(index=False))
    times_seen = pd.Series([trained[field] for field in columns[4800:].melt().dropna().itertuples(index=False)])
    for row in tables["min_count"].itertuples():
        assert row.held_out_unknown_percent == pytest.approx(100 * (times_seen < row.min_count).mean())

    speed = tables["speed"].set_index("method")
    best_peer = speed["rate"].drop(["Python loops", "ctrlab"]).idxmax()
    assert speed["ratio"].tolist() == pytest.approx((speed["rate"] / speed["rate"][best_peer]).tolist())
    assert f"the best peer ({best_peer})" in results["decision"]


@pytest.mark.slow
def test_the_notebook_on_a_real_log(samples, tmp_path, monkeypatch):
    """With made-up speeds, as the run above has timed and weighed the methods."""
    monkeypatch.setattr(measure, "compare", lambda methods, **_: Comparison.of(dict.fromkeys(methods, (1.0,))))
    monkeypatch.setattr(measure, "peak_memory_alone", lambda _: 1)
    log = samples / "clicklogs/avazu_10k.csv"
    run_here("02_word2id", data=log, out=tmp_path, rows=6000, python_rows=2000, embedding_dim=8)
    results = checked_results("02_word2id", tmp_path)
    assert results["data"] == "avazu_10k.csv (a sample of 6,000 of its 9,999 rows)"
    thresholds = checked_tables(results, 11198)["min_count"]
    assert thresholds["whole_log_embedding_mb"][0] == pytest.approx((11198 + 2 * 22) * 8 * 4 / 1e6)

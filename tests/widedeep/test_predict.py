"""`ctrlab predict` and `Scorer` give raw rows what `predict` gives the same rows of a store."""

import gzip
import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from store.days import EVENTS, day, prepare
from widedeep import shops

import ctrlab
from ctrlab import cli
from ctrlab.logs.layout import Layout
from ctrlab.logs.synthetic_ads import write_ads
from ctrlab.training.metrics import auc
from ctrlab.widedeep import Scorer, Settings, learning, load, predict, predict_log, predicting, train

SETTINGS = Settings(epochs=1, batch_size=32, dim=3, hidden=(5,), deep_rate=0.02)
ROLES = EVENTS | {"bins": {"price": 4}, "buckets": {"user": 8}, "split": "8:1:1"}
SCORES = ["score_click", "score_buy"]
LATER = day(1)  # with tokens that the model has not seen
AS_TEXT = LATER.assign(tags=LATER.tags.map("|".join), history=LATER.history.map("|".join))


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return prepare(day(0, rows=200), tmp_path_factory.mktemp("events") / "store", **ROLES)


@pytest.fixture(scope="module")
def run(events):
    train(events, events.path.parent / "run", SETTINGS, quiet=True)
    return events.path.parent / "run"


@pytest.fixture(scope="module")
def expected(events, run):
    later = prepare(LATER, events.path.parent / "later", vocab=events)
    return predict(load(run, later), later)


@pytest.fixture
def log(tmp_path, monkeypatch):
    """In the working folder."""
    monkeypatch.chdir(tmp_path)
    AS_TEXT.to_csv("log.csv", index=False)
    return tmp_path / "log.csv"


def command(*arguments):
    return cli.main(["predict", *map(str, arguments)])


def assert_scores(file, expected, ids=LATER.id):
    scores = pd.read_parquet(file)
    assert list(scores) == ["id", *SCORES] and scores.id.tolist() == ids.tolist()
    np.testing.assert_allclose(scores[SCORES].to_numpy(), expected, rtol=1e-5, strict=True)


def written(name, write):
    def make(folder):
        write(folder / name)
        return folder / name

    return make


SOURCES = {
    "labelled": written("log.csv", lambda file: AS_TEXT.to_csv(file, index=False)),
    "no label, weight or time": written("log.parquet", LATER.drop(columns=["click", "buy", "w", "ts"]).to_parquet),
    "one label of two": written("log.parquet", LATER.drop(columns="click").to_parquet),
    "those left empty": written(
        "log.csv", lambda file: AS_TEXT.assign(click=None, buy="?", w=None, ts="").to_csv(file)
    ),
    "another dialect and order": written(
        "log.csv.gz", lambda file: AS_TEXT.iloc[:, ::-1].to_csv(file, sep=";", decimal=",", index=False)
    ),
    "a frame": lambda _: LATER,
}


@pytest.mark.parametrize("source", SOURCES)
def test_any_source_gets_the_stores_scores(run, expected, tmp_path, source):
    with warnings.catch_warnings(action="error"):
        scored = predict_log(run, SOURCES[source](tmp_path), tmp_path / "new/scores.parquet", quiet=True)
    assert scored == (tmp_path / "new/scores.parquet", len(LATER), 0)
    assert_scores(scored.path, expected)
    assert list(scored.path.parent.iterdir()) == [scored.path]


def test_files_and_row_groups_keep_the_logs_order(run, expected, log, monkeypatch):
    monkeypatch.setattr(learning, "SCORING_ROWS", 10)
    monkeypatch.setattr(predicting, "_BATCHES_A_ROW_GROUP", 5)
    AS_TEXT[:70].to_csv("day_9.csv", index=False)
    LATER[70:].to_parquet("day_10.parquet")
    assert command(run, "day_*", "--out", "scores.parquet") == 0
    assert pq.read_metadata("scores.parquet").num_row_groups == 3
    assert_scores("scores.parquet", expected)


def test_other_columns_can_be_kept(run, log, capsys):
    assert command(run, log, "--out", "scores.parquet", "--keep", "click", "item,id") == 0
    assert list(pd.read_parquet("scores.parquet")) == ["click", "item", "id", *SCORES]
    AS_TEXT.assign(score_buy=1).to_csv(log, index=False)
    assert command(run, log, "--out", "scores.parquet", "--keep", "score_buy") == 1
    assert "score_buy has the name of a score" in capsys.readouterr().err


def test_a_bad_row_stops_it_or_is_listed(run, expected, log, capsys):
    assert command(run, log, "--out", "scores.parquet") == 0
    AS_TEXT.assign(age=AS_TEXT.age.astype(object).where(AS_TEXT.index != 7, "old")).to_csv("bad.csv", index=False)
    assert command(run, "bad.csv", "--out", "scores.parquet") == 1
    assert "bad.csv, line 9" in (said := capsys.readouterr().err) and "--on-bad-row skip" in said
    assert_scores("scores.parquet", expected)

    assert command(run, "bad.csv", "--out", "scores.parquet", "--on-bad-row", "skip") == 0
    printed, said = capsys.readouterr()
    assert printed == "scores.parquet: 119 rows scored, 1 skipped\n"
    assert "1 bad row has no score" in said and said.count("warning") == 1
    assert json.loads(log.with_name("scores.bad_rows.jsonl").read_text())["line"] == 9
    assert_scores("scores.parquet", np.delete(expected, 7, axis=0), LATER.id.drop(7))

    assert command(run, log, "--out", "scores.parquet") == 0
    assert sorted(file.name for file in log.parent.iterdir()) == ["bad.csv", "log.csv", "scores.parquet"]


def test_an_interrupt_leaves_nothing_and_what_a_kill_left_is_cleared(run, log, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (log.parent / ".scores.parquet.work/store").mkdir(parents=True)
    (log.parent / ".scores.parquet.0123abcd.partial").write_text("half")
    monkeypatch.setattr(predicting, "require_finite", interrupt)
    assert command(run, log, "--out", "scores.parquet") == 130
    assert list(log.parent.iterdir()) == [log]


def test_no_other_file_is_replaced(run, log, capsys):
    LATER.to_parquet("log.parquet")
    for out, said in [("log.parquet", "not a file of scores"), ("log.csv", "Parquet file"), (".", "Parquet file")]:
        assert command(run, "log.parquet", "--out", out) == 1
        assert said in capsys.readouterr().err
    assert list(pd.read_parquet("log.parquet")) == list(LATER)


def test_a_run_without_its_encoder_names_remedies_that_work(events, run, expected, log, capsys):
    older = shutil.copytree(run, log.parent / "older", ignore=shutil.ignore_patterns("encoder"))
    assert command(older, log, "--out", "scores.parquet") == 1
    assert "as --store" in capsys.readouterr().err
    other_bins = prepare(day(0, rows=200).assign(price=range(200)), log.parent / "other", **ROLES)
    assert command(older, log, "--out", "scores.parquet", "--store", other_bins.path) == 1
    assert "other columns or tokens" in capsys.readouterr().err
    assert command(older, log, "--out", "scores.parquet", "--store", events.path) == 0
    assert_scores("scores.parquet", expected)
    train(events, older, SETTINGS, quiet=True)
    np.testing.assert_allclose(Scorer(older)(LATER), expected, rtol=1e-5)
    assert command(events.path, log, "--out", "scores.parquet") == 1
    assert "has no model.npz" in capsys.readouterr().err


def test_another_runs_encoder_is_kept_and_a_damaged_one_is_mended(events, run, expected, tmp_path):
    other = prepare(LATER, tmp_path / "other", **EVENTS)
    other.encoder.save(tmp_path / "taken/encoder")
    with pytest.raises(ctrlab.UsageError, match="is not this run's encoder"):
        train(events, tmp_path / "taken", SETTINGS)
    assert ctrlab.Encoder.load(tmp_path / "taken/encoder").vocab.fingerprint == other.vocab.fingerprint

    damaged = shutil.copytree(run, tmp_path / "damaged")
    next(damaged.rglob("*.arrow")).write_text("")
    with pytest.raises(ctrlab.DataError, match="encoder is damaged"):
        Scorer(damaged)
    train(events, damaged, SETTINGS, quiet=True)
    np.testing.assert_allclose(Scorer(damaged)(LATER), expected, rtol=1e-5)


def test_a_scorer_takes_dicts_and_tables(run, expected):
    scorer = Scorer(run)
    dicts = LATER.drop(columns=["click", "buy", "w", "ts", "id"]).to_dict("records")
    for rows in (dicts, pa.table(LATER)):
        np.testing.assert_allclose(scorer(rows), expected, rtol=1e-5, strict=True)
    np.testing.assert_allclose(scorer(dicts[3]), expected[3:4], rtol=1e-5, strict=True)
    np.testing.assert_allclose(scorer(dicts[3] | {"click": "", "ts": "today"}), expected[3:4], rtol=1e-5, strict=True)
    assert scorer([]).shape == (0, 2) and scorer.label_names == ["click", "buy"]


@pytest.mark.parametrize("kind", ["criteo", "numbered", "by layout"])
def test_a_log_without_a_header_is_scored_with_or_without_its_label(tmp_path, kind):
    labelled = tmp_path / "log.tsv"
    roles = {}
    if kind == "criteo":
        ctrlab.synth(labelled, 200)
    else:
        shops.table()[["label", "shop", *shops.DENSE]].to_csv(labelled, sep="\t", header=False, index=False)
        roles = {"label": 0, "sparse": [1], "dense": [2, 3, 4]}
    layouts = [None, None]
    if kind == "by layout":
        features = ("shop", *shops.DENSE)
        layouts = [
            Layout(columns, label, features[1:], features[:1])
            for columns, label in [(("y", *features), "y"), (features, None)]
        ]
        roles = {"layout": layouts[0]}
    unlabelled = tmp_path / "test.tsv.gz"
    unlabelled.write_bytes(gzip.compress(b"".join(line[2:] for line in labelled.read_bytes().splitlines(True))))
    store = ctrlab.prepare(labelled, tmp_path / "store", split="8:1:1", quiet=True, sync=False, **roles)
    train(store, tmp_path / "run", SETTINGS, quiet=True)
    for log, layout in zip([labelled, unlabelled], layouts, strict=True):
        predict_log(tmp_path / "run", log, tmp_path / "scores.parquet", layout=layout, quiet=True)
        scores = pd.read_parquet(tmp_path / "scores.parquet")
        assert list(scores) == ["score"]
        assert scores.score.tolist() == predict(load(tmp_path / "run", store), store).tolist()


def test_a_week_of_ads_goes_from_init_to_predict_as_csv_and_as_parquet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = []
    for kind in ("csv", "parquet"):
        write_ads(kind, 4000, as_csv=kind == "csv")
        for line in [
            f"init {kind} --out {kind}.yaml",
            f"prepare {kind} --config {kind}.yaml --out {kind}_store --no-sync",
            f"train {kind}_store --out {kind}_run --epochs 2 --batch-size 128",
            f"predict {kind}_run {kind} --out {kind}.parquet",
        ]:
            assert cli.main(line.split()) == 0, line
        scores = pd.read_parquet(f"{kind}.parquet")
        log = (
            pd.read_parquet("parquet")
            if kind == "parquet"
            else pd.concat(map(pd.read_csv, sorted(tmp_path.glob("csv/*"))))
        )
        assert scores.impression_id.astype(np.int64).tolist() == log.impression_id.tolist()
        metrics = json.loads((tmp_path / f"{kind}_run/metrics.json").read_text())
        test = ctrlab.Store(f"{kind}_store").split("test")[:].row
        for label in ("click", "conversion"):
            found = auc(log[label].iloc[test], scores[f"score_{label}"][test], log.weight.iloc[test])
            assert found == pytest.approx(metrics["labels"][label]["auc"], abs=1e-3)
        results.append(metrics["auc"])
    assert results[0] == results[1] > 0.6

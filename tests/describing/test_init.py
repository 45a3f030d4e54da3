"""`ctrlab init` guesses the roles that a person would, and `prepare` accepts its file as it stands."""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from logs_by_hand import as_text, criteo_rows

import ctrlab
from ctrlab.cli import main
from ctrlab.describing import sampling
from ctrlab.logs.synthetic_ads import write_ads
from ctrlab.preparing.config import read_config

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")

ROWS = 300
RNG = np.random.default_rng(0)
CLICKS = (RNG.random(ROWS) < 0.2).astype(int)
PRICES = RNG.random(ROWS).round(4)
ADS = RNG.choice(["x", "y", "z"], ROWS)
IDS = RNG.permutation(5000)[RNG.zipf(1.4, ROWS) % 500]
TIMES = pd.date_range("2026-03-01", periods=ROWS, freq="48min")  # ten days
SECONDS = TIMES.astype("datetime64[s]").astype("int64")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(**changes):
    columns = {"click": CLICKS, "price": PRICES, "ad": ADS} | changes
    return pd.DataFrame({name: values for name, values in columns.items() if values is not None})


def save(frame, name="log.csv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if str(name).endswith(".parquet"):
        frame.to_parquet(name, **options)
    else:
        frame.to_csv(name, **{"index": False} | options)
    return str(name)


def init(*arguments):
    assert main(["init", *map(str, arguments), "--out", "log.yaml", "--force"]) == 0
    return read_config("log.yaml")


def prepare(log, **options):
    return ctrlab.prepare(log, "store", config="log.yaml", quiet=True, sync=False, **options)


def comment_on(start):
    lines = [line.lstrip(" -") for line in Path("log.yaml").read_text().splitlines()]
    return next(line for line in lines if line.startswith(start)).partition("#")[2]


@pytest.mark.parametrize("as_csv", [True, False])
def test_a_week_of_ads(as_csv):
    config = init(write_ads("ads", 3500, as_csv=as_csv))
    assert (config["label"], config["time"], config["weight"]) == (["click", "conversion"], "ts", "weight")
    assert (config["dense"], config["keep"]) == (["price"], ["impression_id", "request_id"])
    assert config["sparse"] == ["user_id", "item_id", "campaign_id", "country", "device", "position"]
    sep = {"sep": "|"} if as_csv else {}
    assert config["lists"] == {"tags": sep, "history": sep | {"vocab": "item_id"}}
    assert config["split"] == {"val": "2026-03-07", "test": "2026-03-08"}
    store = prepare("ads")
    assert [len(store.split(name)) for name in store.splits] == [2500, 500, 500]


LABELS = [
    ("label", np.where(CLICKS, 1, -1), "1"),
    ("y", np.where(CLICKS, "yes", "no"), "yes"),
    ("clicked", CLICKS.astype(bool), None),
    ("clk", CLICKS.astype(float), None),
    ("rating", np.where(CLICKS, 4.5, IDS % 3 + 1), ">=4"),
    ("clicks", CLICKS * (1 + IDS % 3), ">=1"),
    ("event_type", np.where(CLICKS, "purchase", np.where(IDS % 7, "view", "cart")), "purchase"),
    ("Clicked on Ad", CLICKS, None),
    ("won", CLICKS, None),
]


@pytest.mark.parametrize(("name", "values", "positive"), LABELS, ids=[name for name, _, _ in LABELS])
def test_labels(name, values, positive):
    config = init(save(table(click=None, is_new=IDS % 2, **{name: values})))
    assert (config["label"], config.get("positive")) == (name, positive)
    assert prepare("log.csv")[:].label.tolist() == CLICKS.tolist()


def test_which_outcomes_are_further_labels():
    bought = CLICKS * (IDS % 2)
    late = np.where(CLICKS, "1", "")
    config = init(save(table(clicks=IDS % 5, nonclk=1 - CLICKS, buy=2 * bought - 1, install=late, target=IDS % 2)))
    assert (config["label"], config["ignore"]) == (["click", "buy"], ["nonclk", "install"])
    assert (config["dense"], config["sparse"]) == (["price", "clicks"], ["ad", "target"])
    assert prepare("log.csv")[:].label.tolist() == np.stack([CLICKS, bought], 1).tolist()


def test_a_label_can_be_named(capsys):
    config = init(save(table(click=None, stars=IDS % 5 + 1, a=IDS % 5 + 1), header=False))
    assert "label" not in config and "--label" in capsys.readouterr().err
    assert init("log.csv", "--label", "2")["positive"] == ">=4"
    assert prepare("log.csv")[:].label.tolist() == (IDS % 5 >= 3).tolist()
    assert main(["init", save(table()), "--label", "clik"]) == 1
    assert "Did you mean 'click'?" in capsys.readouterr().err


def test_a_file_without_the_label_is_the_reason_that_none_is_found(capsys):
    init(save(table(), "train.csv"), save(table(click=None), "test.csv"))
    assert "click is an outcome that cannot be a label, since some files lack it" in capsys.readouterr().err


SPELLINGS = {
    "ISO": TIMES.strftime("%Y-%m-%dT%H:%M:%S"),
    "an offset": (TIMES + pd.Timedelta("9h")).strftime("%Y-%m-%d %H:%M:%S+09:00"),
    "seconds": SECONDS,
    "milliseconds": SECONDS * 1000,
    "day first": TIMES.strftime("%d/%m/%Y %H:%M"),
    "month first": TIMES.strftime("%m/%d/%Y %I:%M %p"),
    "Avazu's hours": TIMES.strftime("%y%m%d%H"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_times(spelling):
    order = RNG.permutation(ROWS)
    config = init(save(table(signup_date="2020-01-05", hour=SPELLINGS[spelling]).iloc[order]))
    assert (config["time"], config["ignore"]) == ("hour", ["signup_date"])
    assert config["split"] == {"val": "2026-03-09", "test": "2026-03-10"}
    assert ("could also be" in comment_on("time:")) == spelling.endswith("first")
    step = 3600 if "hours" in spelling else 1
    assert prepare("log.csv")[:].time.tolist() == (SECONDS[order] // step * step * 10**6).tolist()


ROLES = [
    ("user", IDS, "sparse", False),
    ("f7", IDS, "sparse", True),
    ("f7", RNG.geometric(0.05, ROWS), "dense", True),
    ("views", IDS, "dense", False),
    ("zone_no", [f"{number % 90:05}" for number in IDS], "sparse", False),
    ("f7", IDS + 10**12 * 7, "sparse", False),
    ("item_id", np.where(CLICKS + IDS % 2, IDS, np.nan), "sparse", False),
    ("os_version", IDS % 4 + 10.5, "sparse", False),
    ("cost", [f"${price}" for price in PRICES.round(1)], "sparse", True),
    ("city", RNG.choice(["New York", "Rio de Janeiro", "Oslo"], ROWS), "sparse", False),
    ("ref", [f"r{row}" for row in range(ROWS)], "keep", True),
    ("session_id", np.arange(ROWS) // 4, "keep", False),
    ("id", np.arange(ROWS) % 200, "keep", False),
    ("propensity_score", PRICES, "keep", False),
    ("Unnamed: 0", range(ROWS), "ignore", False),
    ("", range(ROWS), "ignore", False),
]


@pytest.mark.parametrize(("name", "values", "role", "is_unsure"), ROLES, ids=[f"{r[0]}-{r[2]}" for r in ROLES])
def test_roles(name, values, role, is_unsure):
    assert (name or "3") in init(save(table(**{name: values})))[role]
    assert ("Unsure:" in Path("log.yaml").read_text()) == is_unsure


@pytest.mark.parametrize(
    "values", [np.where(CLICKS, PRICES, np.nan), CLICKS * PRICES, np.where(CLICKS, "landing", ADS)], ids=range(3)
)
def test_a_suspected_leak_stays_a_feature(values):
    config = init(save(table(after=values)))
    assert "after" in config["dense"] + config["sparse"]
    assert "may leak the label" in comment_on("after")


@pytest.mark.parametrize("join", ["|".join, "^".join, " ".join, ",".join, str], ids=range(5))
def test_lists(join):
    lists = [[f"ad_{number}" for number in IDS[row - row % 4 : row]] for row in range(ROWS)]
    config = init(save(table(shown=[f"ad_{number}" for number in IDS], seen=list(map(join, lists)))))
    assert config["lists"]["seen"]["vocab"] == "shown"
    store = prepare("log.csv", split=None)
    assert store.vocab["shown"].decode(store[:].lists["seen"].values()) == [item for items in lists for item in items]


def test_arrows_types():
    nested = {"vec": [[0.5, 1.5]] * ROWS, "info": [{"a": 1}] * ROWS, "raw": b"\xff", "seen": [[1, 2], []] * 150}
    frame = table(click=CLICKS > 0, at=TIMES.tz_localize("Asia/Tokyo"), **nested)
    config = init(save(frame.iloc[RNG.permutation(ROWS)], "log.parquet"))
    assert config["ignore"] == ["info", "raw", "__index_level_0__"]
    store = prepare("log.parquet")
    assert (store.dense_names, store.list_names, store.description.time) == (
        ["price", "vec_0", "vec_1"],
        ["seen"],
        "at",
    )


def test_typed_names_lose_their_types():
    init(save(table().set_axis(["click:float", "price:float", "ad:token"], axis=1), sep="\t"))
    store = prepare("log.csv")
    assert (store.label_names, store.dense_names, store.sparse_names) == (["click"], ["price"], ["ad"])


def test_names_that_yaml_would_misread():
    names = ["no", "null", "~", "1e3", "a: b", "# c", "*", "[x]", "1-2", "a,b", "it's", '"q"', "größe", "007", "2"]
    more = ["<<", "{x}", "-", "&a", "!t", "%p", "@h", "a\\b", "="]
    for some in (names, names + more):  # a long list is written in another way
        config = init(save(table(ad=None, **dict.fromkeys(some, ADS))))
        assert config["sparse"] == yaml.safe_load(Path("log.yaml").read_text())["sparse"] == some
        assert prepare("log.csv").sparse_names == some


def test_a_value_in_a_comment_stays_there():
    init(save(table(click=np.where(CLICKS, "a\rseed: 1", "b\u2028seed: 2")), "log.parquet"), "--label", "click")
    assert "seed" not in read_config("log.yaml")


@pytest.mark.parametrize("labelled", [True, False])
def test_criteo_gives_the_store_that_it_gives_without_a_file(labelled):
    Path("log.tsv").write_text(as_text([row[1 - labelled :] for row in criteo_rows(50)]))
    init("log.tsv")
    assert prepare("log.tsv", split=None).fingerprint == ctrlab.prepare("log.tsv", "plain", sync=False).fingerprint


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_column_that_one_of_many_files_has(monkeypatch, suffix):
    monkeypatch.setattr(sampling, "_MOST_FILES", 3)
    for day in range(8):
        save(
            table(**{"slot": ADS} if day == 5 else {})[:20].rename(columns={"ad": "Ad" if day == 7 else "ad"}),
            f"log/{day}{suffix}",
        )
    assert init("log")["sparse"] == ["ad", "slot"]
    assert np.flatnonzero(prepare("log")[:].sparse[:, 1]).tolist() == list(range(100, 120))


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
def test_the_sample_reaches_the_end_of_a_file(monkeypatch, name):
    monkeypatch.setattr(sampling, "_MOST_ROWS", 500)
    frame = pd.concat([table(size=IDS)] * 9 + [table(size="XL")], ignore_index=True).astype(str)
    assert "size" in init(save(frame, name))["sparse"]
    assert "from 500 rows" in Path("log.yaml").read_text()


def test_no_dates_are_taken_from_the_beginning_of_a_long_archive(monkeypatch):
    assert "val" in init(save(table(ts=TIMES), "log.csv.gz"))["split"]
    monkeypatch.setattr(sampling, "_MOST_UNPACKED_BYTES", len(gzip.decompress(Path("log.csv.gz").read_bytes())) // 2)
    assert init("log.csv.gz")["split"] == "8:1:1"


def test_splits_without_dates():
    assert init(save(table(ts=SECONDS[0] + np.arange(ROWS))))["split"] == "8:1:1"
    assert init(save(table().sort_values("click")))["split_by"] == "row"
    save(table(), "log/train.csv")
    save(table()[:40], "log/test.csv")
    init("log")
    store = prepare("log")
    assert [len(store.split(name)) for name in store.splits] == [ROWS, 20, 20]


def test_a_few_bad_rows_are_skipped_and_many_are_not(capsys):
    text = table().to_csv(index=False)
    Path("log.csv").write_text(text + "1,2,3,4\n")
    assert init("log.csv")["on_bad_row"] == "skip" and "4 fields, not 3" in comment_on("on_bad_row")
    assert len(prepare("log.csv")) == ROWS
    Path("log.csv").write_text(text.replace("x", "é"), "latin-1")
    assert init("log.csv")["on_bad_row"] == "error" and "not UTF-8" in capsys.readouterr().err


def test_corrections_are_not_overwritten(capsys):
    command = ["init", save(table()), "--out", "log.yaml"]
    assert main(command) == main(command) == 0
    guessed = Path("log.yaml").read_text()
    Path("log.yaml").write_text(corrected := guessed + "min_count: 2\n")
    assert main(command) == 1 and Path("log.yaml").read_text() == corrected
    assert "--force" in capsys.readouterr().err
    assert main([*command, "--force"]) == 0 and Path("log.yaml").read_text() == guessed
    assert main(["init", "log.csv", "--out", "log.csv", "--force"]) == 1
    capsys.readouterr()
    assert main(["init", "."]) == 0 and capsys.readouterr().out == guessed


KINDS = [
    PRICES, ADS, IDS, CLICKS, SECONDS, np.arange(ROWS), np.where(CLICKS, PRICES, np.nan), -IDS, np.full(ROWS, np.nan),
    TIMES, TIMES.where(CLICKS > 0), np.where(CLICKS, "a|b", "c"), np.where(CLICKS, "NA", "7"), CLICKS > 0, IDS * 1e35,
]  # fmt: skip
NAMES = [
    "ts", "date", "weight", "tags", "id", "user_id", "price", "conversion", "rating", "no", "5", "1-3", "a,b",
    "x:float", "index", "history",
]  # fmt: skip


@given(
    st.dictionaries(st.sampled_from(NAMES), st.sampled_from(range(len(KINDS))), max_size=6),
    st.sampled_from(LABELS[:6]),
    st.sampled_from([12, ROWS]),
    st.sampled_from([("log.parquet", {}), ("log.csv", {}), ("log.csv", {"sep": ";", "index": True})]),
)
@settings(max_examples=20)
def test_prepare_accepts_whatever_is_written(kinds, label, rows, saved_as):
    columns = {name: KINDS[kind] for name, kind in kinds.items()}
    with tempfile.TemporaryDirectory() as folder:
        frame = table(**{"click": None} | columns | {label[0]: label[1]})[-rows:]
        log = save(frame, Path(folder, saved_as[0]), **saved_as[1])
        config = init(log)
        store = prepare(log)
    assert len(store) + store.manifest["skipped"] == rows and len(store) > 0.6 * rows
    assert len(store.splits) == 3 or "label" not in config

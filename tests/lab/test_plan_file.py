"""plan.yaml, and the command and the code that apply it."""

import itertools
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrlab
from ctrlab.cli import main
from ctrlab.lab.dropping import features
from ctrlab.lab.report import plan_file
from ctrlab.lab.report.code import advised_code, view_code
from ctrlab.lab.report.command import advised_command
from ctrlab.lab.report.plan import Plan
from ctrlab.logs.synthetic_ads import ADS_ROLES, write_ads
from ctrlab.preparing.config import read_config

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")

AWKWARD = ["-minus", "it's $HOME `pwd`", "a,[b]", "7", "no", "#: *x"]


def write_plan(folder, plan, as_given=None, description=None):
    applied = plan_file.applied(plan, as_given or {}, description)
    training_rows = view_code(plan.views, "split" in applied)
    folder.mkdir(exist_ok=True)
    (folder / "plan.yaml").write_text(plan_file.as_yaml(applied, plan, training_rows))
    return training_rows


def run_in_a_shell(text):
    """A real shell parts the words, and this process then runs each command."""
    script = "ctrlab() { printf '%s\\0' \"$@\"; printf '\\1'; }\n" + text
    printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    for command in printed.split("\1")[:-1]:
        assert main(command.split("\0")[:-1]) == 0


@pytest.mark.parametrize(
    ("log", "out"),
    [("-it's $HOME *.tsv", "-my $report"), ("a.tsv", "../report"), ("../logs/day 1.tsv", "."), ("../l*/day*", ".")],
)
def test_the_command_prepares_the_store_that_it_advises(tmp_path, monkeypatch, log, out):
    for folder in ("here", "logs"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "here")
    table = pd.DataFrame({name: np.arange(100) % 7 for name in ["unused", "site", *AWKWARD]}).assign(won=[0, 1] * 50)
    table.to_csv(log.replace("l*/day*", "logs/day"), sep="\t", index=False)
    flags = {"label": "won", "sparse": "*", "delimiter": "\t", "header": True}
    flags |= {"ignore": "unused"} if ".." in log else {}
    write_plan(Path(out), Plan({"min_count": 3, "ignore": AWKWARD, "split": "8:1:1", "split_by": "row"}), flags)
    plan_text = Path(out, "plan.yaml").read_text()
    command = advised_command([log], Path(out))
    assert not any(text in command["text"] for text in ("..", tmp_path.name))
    if "holds the log" in command["folder"]:
        monkeypatch.chdir(tmp_path if "*" in log else tmp_path / "logs")
    if "a copy of plan.yaml" in command["folder"]:
        Path("plan.yaml").write_text(plan_text)
    run_in_a_shell(command["text"])
    store = ctrlab.Store("advised")
    assert store.sparse_names == (["site"] if ".." in log else ["unused", "site"])
    assert (store.manifest["settings"]["split_by"], store.vocab.facts["min_count"]) == ("row", 3)


def test_without_a_log_the_command_makes_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_plan(tmp_path, Plan({"buckets": 64}))
    run_in_a_shell(advised_command([], tmp_path)["text"])
    assert max(ctrlab.Store("advised").vocab.sizes) <= 66


@pytest.mark.parametrize("logs", [[], ["it's.csv"], ["../it's.csv"]])
def test_the_front_pages_code_follows_the_advice(tmp_path, monkeypatch, logs):
    rows = "".join(f"{row % 2},t{row % 7}\n" for row in range(100))
    (tmp_path / "report/work").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "report")
    flags = {"sparse": "=1+1"} if logs else {}
    for log in logs:
        Path(log).write_text(f"click,=1+1\n{rows}")
        ctrlab.prepare(log, "prepared", **flags)
    loader = 'import ctrlab\n\nstore = ctrlab.Store("absent")\nbatches = ctrlab.Batches(store, 10, shuffle="block")'
    training_rows = write_plan(Path(), Plan({"min_count": 5, "split": "8:1:1"}, {"recent": 0.5}), flags)
    code = advised_code(logs, Path(), training_rows, loader)
    pasted = {}
    exec(code, pasted)
    assert pasted["store"].vocab.facts["min_count"] == 5 and len(pasted["batches"]) == 0.4 * len(pasted["store"]) / 10
    assert ".." not in code and str(tmp_path) not in code
    if "in the report's folder" in code:
        assert set(os.listdir()) <= {"plan.yaml", "prepared", "work"}


NAMES = st.lists(st.sampled_from([*"a7 :#,-*&!|>'\"\\{[\n\t\x00\x85é\u2028", "null", "no"]), min_size=1).map("".join)


@given(st.lists(NAMES.filter(lambda name: name == name.strip()), min_size=1, max_size=4, unique=True))
@settings(max_examples=25)
def test_any_name_stays_text(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("plan")
    as_given = {"label": names[0], "keep": names, "lists": {name: {"sep": name} for name in names}}
    write_plan(folder, Plan({"ignore": names}, reasons=dict.fromkeys(names, names[0])), as_given)
    assert read_config(folder / "plan.yaml") == as_given | {"ignore": names}


ROLES = ADS_ROLES | {"split": "8:1:1", "lists": ADS_ROLES["lists"] | {"tags": {"sep": "|", "vocab": "item_id"}}}


@pytest.fixture(scope="module")
def ads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ads")
    return write_ads(folder / "log", 1500), ctrlab.prepare(folder / "log", folder / "store", **ROLES, sync=False)


@pytest.mark.parametrize(
    "choices",
    [
        {"ignore": ["item_id"], "min_count": 3},
        {"ignore": ["item_id", "tags", "price_bin"]},
        {"ignore": ["price", "tags", "history"], "buckets": 32},
    ],
)
def test_the_plan_gives_the_ids_that_were_priced(ads, tmp_path, choices):
    log, every_token = ads
    write_plan(tmp_path, Plan(choices), ROLES, every_token.description)
    advised = ctrlab.prepare(log, tmp_path / "advised", config=tmp_path / "plan.yaml", sync=False)
    ids = sum(len(advised.vocab[name]) for name in advised.description.vocabularies)
    assert ids == ctrlab.what_if(every_token, {"plan": choices}).loc["plan", "ids"]
    dropped = {*choices["ignore"], *(f"{name}_bin" for name in choices["ignore"])}
    assert features(advised.description) == [name for name in features(every_token.description) if name not in dropped]


def test_the_users_own_savings_follow_their_columns(ads, tmp_path):
    log, every_token = ads
    own = {"min_count": {"*": 2, "item_id": 5}, "buckets": {"user_id": 64}}
    write_plan(tmp_path, Plan({"ignore": ["item_id", "user_id"]}), ROLES | own, every_token.description)
    written = read_config(tmp_path / "plan.yaml")
    assert written["min_count"] == {"*": 2, "tags": 5} and "buckets" not in written
    assert ctrlab.prepare(log, tmp_path / "advised", **written, sync=False).vocab["history"].counts[2:].min() == 5


def test_the_comment_on_views_is_code_that_chooses_the_rows(ads, tmp_path, monkeypatch):
    log, every_token = ads
    monkeypatch.chdir(tmp_path)
    write_plan(tmp_path, Plan(views={"negatives": 0.25, "recent": 0.5, "since": "2026-03-05"}), ROLES)
    ctrlab.prepare(log, "advised", config="plan.yaml", sync=False)
    lines = itertools.dropwhile(lambda line: "ctrlab.Store" not in line, Path("plan.yaml").read_text().splitlines())
    names = {"ctrlab": ctrlab}
    exec("\n".join(line.removeprefix("#   ") for line in lines), names)
    expected = every_token.split("train").between("2026-03-05").downsample(0.25)
    assert np.array_equal(names["train"][:].row, expected[:].row)


@pytest.mark.parametrize(("ignored", "left"), [(["vec_0", "vec_1"], []), (["vec_0"], ["vec_0", "vec_1"])])
def test_a_vector_goes_only_whole(tmp_path, ignored, left):
    pd.DataFrame({"click": [0, 1], "site": ["a", "b"], "vec": [[1.0, 2.0], [3.0, 4.0]]}).to_parquet(tmp_path / "log")
    roles = {"dense": "vec", "sparse": "site"}
    description = ctrlab.prepare(tmp_path / "log", tmp_path / "store", **roles).description
    write_plan(tmp_path, Plan({"ignore": ignored}), roles, description)
    assert ctrlab.prepare(tmp_path / "log", tmp_path / "advised", config=tmp_path / "plan.yaml").dense_names == left

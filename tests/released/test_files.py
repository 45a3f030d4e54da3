"""What users stored with release 0.1.0 opens whole, and gives what that release would have gone on to give."""

import json
import pickle
import shutil
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from released import scenarios, tunnel
from released.thawing import FILES, unpickle

import ctrlab
from ctrlab import cli, federated, hashmap, logs, recipes, widedeep
from ctrlab.lab import measure


def state_cases():
    with zipfile.ZipFile(FILES) as files:
        cases = pickle.loads(files.read("states.pkl"))
    return [
        pytest.param(case, id=name, marks=pytest.mark.slow if case["settings"].get("workers") else ())
        for name, case in cases.items()
    ]


def assert_holds(found, expected):
    """Keys may be added, and floats may differ as they do between processors."""
    if isinstance(expected, dict):
        for key in expected:
            assert_holds(found[key], expected[key])
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_holds(ours, theirs)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-5, abs=1e-6)
    else:
        assert found == expected


def weights(file):
    with np.load(file) as arrays:
        return {name: arrays[name].tolist() for name in arrays if name != "header"}


@pytest.mark.parametrize("case", state_cases())
def test_a_loader_state_gives_the_rest_and_then_whole_passes(frozen, case):
    uses_odps = case["settings"].get("kind") == "odps"
    if uses_odps:
        pytest.importorskip("odps")
    with tunnel.serving(scenarios.ODPS_ROWS) if uses_odps else nullcontext():
        dataset, loop = scenarios.loader(case["settings"])
        dataset.set_epoch(2)
        getattr(loop, case["method"])(case["state"])
        assert scenarios.row_numbers(loop) == case["rest"]
        assert scenarios.row_numbers(loop) == case["next pass"]


@pytest.mark.parametrize("name", scenarios.CONTENTS)
def test_a_pickle_loads_whole(frozen, expected, name):
    thing = unpickle(frozen / f"pickles/{name}.pkl", frozen)
    assert_holds(scenarios.plain(scenarios.CONTENTS[name](thing)), expected["pickles"][name])


@pytest.mark.parametrize("name", [name for name in scenarios.CONTENTS if not name.endswith("_with_state")])
def test_the_same_calls_make_the_same_objects(frozen, expected, name):
    thing = scenarios.objects()[name]
    if name == "batches":
        thing.set_epoch(1)
    assert_holds(scenarios.plain(scenarios.CONTENTS[name](thing)), expected["pickles"][name])


@pytest.mark.parametrize(
    ("build", "text", "index"),
    [(logs.line_index, "train.txt", "lines.npy"), (recipes.build_line_index, "numbers.txt", "numbers.npy")],
)
def test_a_line_index_is_used_as_it_is(frozen, tmp_path, build, text, index):
    saved = tmp_path / index
    with zipfile.ZipFile(FILES) as files:
        saved.write_bytes(files.read(index))
        note = json.loads(files.read(f"{index}.json"))
    for key, file in {"text": Path(text), "index": saved}.items():  # an archive cannot keep these times
        note[key] |= {"mtime_ns": file.stat().st_mtime_ns, "ctime_ns": file.stat().st_ctime_ns}
    Path(f"{saved}.json").write_text(json.dumps(note))
    before = saved.stat().st_ino

    lengths = [len(line) for line in Path(text).read_bytes().splitlines(keepends=True)]
    assert build(text, saved).tolist() == np.cumsum([0, *lengths[:-1]]).tolist()
    assert saved.stat().st_ino == before, "the index was built again"


def test_word2id(frozen, expected):
    assert recipes.load_word2id("word2id.pkl") == expected["word2id"] == recipes.build_word2id("train.txt")


def test_a_store_lends_its_vocabulary_and_is_made_again_alike(frozen, tmp_path):
    old = ctrlab.Store("prepared")
    encoded = ctrlab.prepare("train.txt", tmp_path / "encoded", vocab="prepared", quiet=True)
    assert np.array_equal(encoded[:].sparse, old[:].sparse)
    again = ctrlab.prepare("train.txt", tmp_path / "again", min_count=2, split="8:1:1", split_by="row", quiet=True)
    assert (again.fingerprint, again.vocab.fingerprint) == (old.fingerprint, old.vocab.fingerprint)


def test_a_trained_model_predicts_the_same(frozen, expected):
    store = ctrlab.Store("prepared")
    predictions = widedeep.predict(widedeep.load("widedeep/finished", store), store.split("test"))
    assert_holds(predictions.tolist(), expected["widedeep"]["predictions"])


@pytest.mark.parametrize(
    ("run", "epochs", "result", "step"),
    [("killed", 3, "finished", 8), ("finished", 3, "finished", 18), ("finished", 4, "longer", 18)],
)
def test_training_continues(frozen, expected, tmp_path, capsys, run, epochs, result, step):
    out = shutil.copytree(f"widedeep/{run}", tmp_path / "run")
    settings = widedeep.Settings(**scenarios.TRAINING | {"epochs": epochs})
    assert_holds(widedeep.train(ctrlab.Store("prepared"), out, settings), expected["widedeep"][result])
    assert f"from step {step}\n" in capsys.readouterr().err
    if result == "finished":
        assert_holds(weights(out / "checkpoint.npz"), weights("widedeep/finished/checkpoint.npz"))


@pytest.mark.parametrize("parties", scenarios.PARTIES)
@pytest.mark.parametrize(("run", "step"), [("killed", 8), ("finished", 12)])
def test_federated_training_continues(frozen, expected, tmp_path, capsys, parties, run, step):
    out = shutil.copytree(f"federated/{parties}/{run}", tmp_path / "run")
    options = scenarios.FEDERATING | {"out": out, "quiet": False}
    metrics = federated.federate(scenarios.PARTIES[parties], ctrlab.Store("prepared"), **options)
    assert_holds(metrics, expected["federated"][parties])
    assert f"from step {step}\n" in capsys.readouterr().err
    for role in ("leader", "follower"):
        last = f"checkpoints/{role}_step_12.ckpt"
        assert_holds(weights(out / last), weights(f"federated/{parties}/finished/{last}"))


def test_saved_maps(frozen):
    keys = np.array([0, -1, 70, 2**31 - 1, -(2**31), 5])
    static = hashmap.StaticMap.load("static.map")
    assert (len(static), static.capacity) == (5, 10)
    assert static.find(keys).tolist() == [[0, 0.5], [1, 1.5], [2, 2.5], [3, 3.5], [4, 4.5], [-1, -1]]
    assert [array.dtype for array in static.items()] == [np.int32, np.float32]

    dynamic = hashmap.DynamicMap.load("dynamic.map")
    assert dynamic.index([9, *keys << 32]).tolist() == [6, 0, 1, 2, 3, 4, 5]
    assert dynamic.load_factor <= 0.5


@pytest.mark.slow
def test_a_report_keeps_its_findings_when_one_notebook_is_run_again(frozen, tmp_path):
    out = shutil.copytree("report", tmp_path / "report")
    old = json.loads((out / "results.json").read_text())
    machine = measure.hardware()
    old["hardware"] = {key: machine[key] for key in old["hardware"]}  # as if it had been made here
    (out / "results.json").write_text(json.dumps(old))

    assert cli.main(["report", "train.txt", "--out", str(out), "--preset", "smoke", "--only", "01"]) == 0
    new = json.loads((out / "results.json").read_text())
    front_page = (out / "index.html").read_text()
    assert old.keys() <= new.keys()
    assert old["measurements"].pop("01_segment").keys() <= new["measurements"]["01_segment"].keys()
    assert len(old["measurements"]) == 7
    for name, result in old["measurements"].items():
        assert_holds(new["measurements"][name], result)
        assert f"{name}.html" in front_page
        assert (out / f"{name}.html").exists()
        assert (out / f"figures/{result['figure']}.svg").exists()

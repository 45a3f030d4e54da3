import gzip
import runpy
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from conftest import ROOT

import ctrlab
from ctrlab import recipes

AVAZU_HEADER = (
    "id,click,hour,C1,banner_pos,site_id,site_domain,site_category,app_id,app_domain,app_category,device_id,device_ip,"
    "device_model,device_type,device_conn_type,C14,C15,C16,C17,C18,C19,C20,C21\n"
)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT / "data_prep")


@pytest.fixture
def run(monkeypatch):
    def run(script, download, *options, out="store"):
        monkeypatch.setattr(sys, "argv", [script, str(download), "--out", out, *options])
        runpy.run_path(str(ROOT / "data_prep" / script), run_name="__main__")
        return ctrlab.Store(out)

    return run


@pytest.fixture(scope="module")
def criteo(tmp_path_factory):
    log = tmp_path_factory.mktemp("criteo") / "log.txt"
    ctrlab.synth(log, 500)
    return log.read_bytes()


@pytest.fixture(scope="module")
def avazu():
    tokens = np.random.default_rng(0).integers(200, size=(500, 22))
    lines = [f"{number},{number % 2},{','.join(map(str, row))}\n" for number, row in enumerate(tokens)]
    return (AVAZU_HEADER + "".join(lines)).encode()


def download(name, files):
    """An archive or a folder, by the name's suffix."""
    folder = Path(f"{name}-contents" if "." in name else name)
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in files:
                archive.write(folder / path, path)
    elif name.endswith(".tar.gz"):
        with tarfile.open(name, "w:gz", compresslevel=1) as archive:
            archive.add(folder, ".")
    return name


def sizes(store):
    return [len(store.split(name)) for name in store.splits]


def least_count(store):
    return min(column.counts[2:].min(initial=99) for column in store.vocab.values())


def labels(text):
    return [int(line[:1]) for line in text.splitlines()]


@pytest.mark.parametrize("name", ["dac.tar.gz", "archive.zip", "folder"])
@pytest.mark.parametrize("inside", ["", "dac/"])
def test_kaggle_from_each_kind_of_download(run, criteo, capsys, name, inside):
    files = {f"{inside}readme.txt": b"About", f"{inside}test.txt": b"1\t2\n", f"{inside}train.txt": criteo}
    store = run("criteo_kaggle.py", download(name, files))
    assert store[:].label.tolist() == labels(criteo)
    assert (sizes(store), least_count(store)) == ([400, 50, 50], 10)
    assert "500 rows, and the published one 45,840,617" in capsys.readouterr().err


def test_the_recipes_files_hold_each_row_once_also_after_a_second_run(run, criteo):
    Path("train.txt").write_bytes(criteo)
    for _ in range(2):
        run("criteo_kaggle.py", "~/train.txt", "--recipe", "~/recipe")
        lines = [line for file in Path("recipe").glob("segmented_*/*.txt") for line in file.read_bytes().splitlines()]
        assert sorted(lines) == sorted(criteo.splitlines())
    train, val, word2id, _ = recipes.create_iterable_criteo_dataset("recipe")
    assert (len(train), len(val)) == (450, 50)
    assert word2id == recipes.build_word2id("recipe/segmented_train")


@pytest.mark.parametrize("name", ["avazu.zip", "folder"])
def test_avazu_is_read_whole_beside_a_half_unpacked_copy(run, avazu, name):
    half = b"".join(avazu.splitlines(keepends=True)[:250])
    store = run("avazu.py", download(name, {"test.gz": b"", "train.csv": half, "train.gz": gzip.compress(avazu)}))
    assert (sizes(store), least_count(store)) == ([400, 50, 50], 2)
    assert len(store.sparse_names) == 22


def test_a_zip_of_one_log_may_call_it_anything(run, avazu):
    assert len(run("avazu.py", download("avazu.zip", {"clicks.csv": avazu}))) == 500


def test_a_second_run_unpacks_and_prepares_nothing(run, criteo, avazu):
    for script, archive, copy in [
        ("criteo_kaggle.py", download("dac.tar.gz", {"train.txt": criteo}), "train.txt"),
        ("avazu.py", download("avazu.zip", {"train.gz": gzip.compress(avazu)}), "train.gz"),
    ]:
        written = []
        for _ in range(2):
            store = run(script, archive, out=f"{script}-store")
            written.append([file.stat().st_ctime_ns for file in (store.path / copy, store.file)])
        assert written[0] == written[1]


def test_another_archive_of_the_same_size_is_unpacked(run, criteo):
    backwards = b"".join(reversed(criteo.splitlines(keepends=True)))
    run("criteo_kaggle.py", download("first.zip", {"train.txt": criteo}))
    store = run("criteo_kaggle.py", download("second.zip", {"train.txt": backwards}))
    assert store[:].label.tolist() == labels(backwards) != labels(criteo)


def test_another_log_in_the_output_folder_is_kept_under_another_name(run, criteo):
    download("store", {"train.txt": b"mine"})
    assert len(run("criteo_kaggle.py", download("dac.tar.gz", {"train.txt": criteo}))) == 500
    assert [file.read_bytes() for file in Path("store").glob("train.txt.*.old")] == [b"mine"]


@pytest.mark.parametrize("name", ["dac.tar.gz", "archive.zip"])
def test_a_download_that_stopped_early_is_named_and_leaves_nothing(run, criteo, name):
    archive = Path(download(name, {"train.txt": criteo}))
    archive.write_bytes(archive.read_bytes()[:-5000])
    with pytest.raises(SystemExit, match=f"error: {name} is cut short"):
        run("criteo_kaggle.py", archive)
    assert list(Path().glob("store/*")) == []


@pytest.mark.parametrize("name", ["dac.tar.gz", "folder"])
def test_a_download_without_the_log_is_named(run, criteo, name):
    with pytest.raises(SystemExit, match=f"error: {name} holds no train.txt"):
        run("criteo_kaggle.py", download(name, {"test.txt": criteo}))


def as_gzip(text):
    return gzip.compress(text, 1)


def as_parquet(text):
    tabs = pyarrow.csv.ParseOptions(delimiter="\t")
    names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    types = {name: pyarrow.string() if name[0] == "C" else pyarrow.int64() for name in names}
    table = pyarrow.csv.read_csv(
        pyarrow.py_buffer(text),
        pyarrow.csv.ReadOptions(column_names=names),
        tabs,
        pyarrow.csv.ConvertOptions(column_types=types),
    )
    file = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("encode", "files", "split"),
    [
        (as_gzip, {"day_0.gz": (0, 100), "day_2.gz": (100, 440), "day_10.gz": (440, 500)}, [440, 30, 30]),
        (as_gzip, {"day_0.gz": (0, 500)}, [400, 50, 50]),
        (
            as_parquet,
            {"day=15/0.parquet": (0, 300), "day=16/0.parquet": (300, 400), "day=16/1.parquet": (400, 500)},
            [300, 100, 100],
        ),
    ],
)
def test_terabyte_halves_the_last_day(run, criteo, encode, files, split):
    lines = criteo.splitlines(keepends=True)
    days = download("days", {name: encode(b"".join(lines[start:stop])) for name, (start, stop) in files.items()})
    store = run("criteo_terabyte.py", days)
    assert store[:].label.tolist() == labels(criteo)
    assert (sizes(store), least_count(store)) == (split, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "sample", "split", "min_count"),
    [
        ("criteo_kaggle.py", "kaggle_33k.tsv", [26676, 3335, 3335], 10),
        ("criteo_terabyte.py", "terabyte_day0_10k.tsv", [8000, 1000, 1000], 3),
        ("avazu.py", "avazu_10k.csv", [7999, 1000, 1000], 2),
    ],
)
def test_the_commands_on_real_samples(samples, script, sample, split, min_count):
    command = [sys.executable, ROOT / "data_prep" / script, samples / "clicklogs" / sample, "--out", "store"]
    subprocess.run(command, check=True)
    store = ctrlab.Store("store")
    assert (sizes(store), least_count(store)) == (split, min_count)

"""An encoder's folder: whole or not at all, checked for damage, and usable as a vocabulary."""

import json
import shutil
from pathlib import Path

import pytest
from events_by_hand import ROLES, event_rows, without, write_events
from store.served import assert_same, prepare

import ctrlab
from ctrlab import cli
from ctrlab.store.serving import saved

ROWS = event_rows(60)
OPTIONS = {**ROLES, "min_count": {"item": 12}, "buckets": {"user": 1 << 16}}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    return prepare(write_events(folder / "private/clicks.csv", ROWS), folder / "store", **OPTIONS)


@pytest.fixture
def folder(store, tmp_path):
    store.encoder.save(tmp_path / "encoder")
    return tmp_path / "encoder"


def files_in(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")


def test_the_frozen_encoder_of_format_1_opens_whole(store, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("encoder-format-1.zip"), tmp_path / "frozen")
    assert_same(ctrlab.Encoder.load(tmp_path / "frozen")(ROWS), store[:])
    again = prepare(write_events(tmp_path / "log.parquet", ROWS), tmp_path / "store", vocab=tmp_path / "frozen")
    assert_same(again[:], store[:])


def test_it_is_small_and_says_nothing_of_the_logs_files(folder):
    everything = b"".join(file.read_bytes() for file in files_in(folder))
    assert len(everything) < 10_000
    assert b"private" not in everything
    assert b"clicks.csv" not in everything


def test_it_can_be_moved_and_saved_again_even_onto_itself(store, folder, tmp_path):
    moved = folder.rename(tmp_path / "moved")
    loaded = ctrlab.Encoder.load(moved)
    before = len(files_in(moved))
    loaded.save(moved)
    assert len(files_in(moved)) == before
    assert_same(loaded(ROWS), store[:])
    assert_same(ctrlab.Encoder.load(moved)(ROWS), store[:])


@pytest.mark.parametrize("step", ["write_tokens", "folder_crcs", "write_json"])
def test_a_save_that_fails_leaves_the_old_encoder(store, folder, monkeypatch, step):
    def fail(*args, **kwargs):
        raise KeyboardInterrupt

    before = len(files_in(folder))
    with monkeypatch.context() as patch:
        patch.setattr(saved, step, fail)
        with pytest.raises(KeyboardInterrupt):
            store.plain().encoder.save(folder)
    assert_same(ctrlab.Encoder.load(folder)(ROWS), store[:])
    store.plain().encoder.save(folder)
    assert_same(ctrlab.Encoder.load(folder)(ROWS), store.plain()[:])
    assert len(files_in(folder)) == before


def test_a_load_that_a_save_overtakes_gets_the_new_encoder(store, folder, monkeypatch):
    def save_first(file):
        monkeypatch.undo()
        store.plain().encoder.save(folder)
        return saved.file_crc(file)

    monkeypatch.setattr(saved, "file_crc", save_first)
    assert_same(ctrlab.Encoder.load(folder)(ROWS), store.plain()[:])


def test_damage_to_any_file_is_found_at_load_and_mended_by_saving(store, folder):
    for number in range(len(files_in(folder))):
        for damage in (lambda whole: whole[:-9], lambda whole: whole.replace(b"1", b"2").replace(b"\1", b"\2"), None):
            file = files_in(folder)[number]
            if damage:
                file.write_bytes(damage(file.read_bytes()))
            else:
                file.unlink()
            with pytest.raises(ctrlab.DataError, match=r"encoder is damaged|is not a saved encoder|has format 2"):
                ctrlab.Encoder.load(folder)
            store.encoder.save(folder)
    assert_same(ctrlab.Encoder.load(folder)(ROWS), store[:])


def test_a_later_format_and_other_folders_are_named_for_what_they_are(store, folder, tmp_path):
    file = folder / "encoder.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 2}))
    remedies = {folder: "Upgrade ctrlab", store.path: r"Store\(folder\).encoder", file: "Give its folder"}
    for place, remedy in (remedies | {tmp_path / "absent": "encoder.save"}).items():
        with pytest.raises(ctrlab.DataError, match=remedy):
            ctrlab.Encoder.load(place)


def test_saving_replaces_nothing_that_is_not_an_encoder(store, tmp_path):
    (tmp_path / "encoder.json").write_text('{"hello": 15496}')
    for place in (tmp_path, tmp_path / "encoder.json", store.path):
        with pytest.raises(ctrlab.UsageError):
            store.encoder.save(place)
    assert (tmp_path / "encoder.json").read_text() == '{"hello": 15496}'


def test_as_a_vocabulary_it_gives_the_store_that_its_own_store_gives(store, folder, tmp_path):
    log = write_events(tmp_path / "new.csv", without(event_rows(30, seed=1), "click", "buy"))
    expected = prepare(log, tmp_path / "expected", vocab=store)
    assert cli.main(["prepare", str(log), "--vocab", str(folder), "--out", str(tmp_path / "by_flag")]) == 0
    by_object = prepare(log, tmp_path / "by_object", vocab=ctrlab.Encoder.load(folder))
    for new in (ctrlab.Store(tmp_path / "by_flag"), by_object):
        assert_same(new[:], expected[:])
        assert new.fingerprint == expected.fingerprint
        ctrlab.verify(new.path, quiet=True)
    for base in (folder, by_object):
        with pytest.raises(ctrlab.UsageError, match="give as vocab the store that the encoder was saved from"):
            prepare(log, tmp_path / "extended", vocab=base, extend=True)

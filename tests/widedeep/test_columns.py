"""A model finds its columns by name."""

import pickle
import shutil
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm
from widedeep.shops import DENSE, SPARSE, as_released, prepare, table, text_log

import ctrlab
from ctrlab.widedeep import Fields, Learner, Settings, WideDeep, fit, load, predict, score, train

SETTINGS = Settings(epochs=1, batch_size=40, dim=4, hidden=(8,), deep_rate=0.01)
TABLE = table()
ARRANGEMENTS = {
    "dense reordered": (["age", "rank", "price"], SPARSE),
    "sparse reordered": (DENSE, ["city", "shop", "ad"]),
    "one more dense": (["extra", *DENSE[::-1]], SPARSE[::-1]),
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("base") / "store", TABLE)


@pytest.fixture(scope="module")
def run(base):
    train(base, base.path.parent / "run", SETTINGS, quiet=True)
    return base.path.parent / "run"


@pytest.fixture(scope="module")
def expected(base, run):
    return predict(load(run, base), base).tolist()


@pytest.fixture(params=["text", "own vocabulary", "base's vocabulary"])
def make_source(request, base, tmp_path):
    def make(dense, sparse):
        if request.param == "text":
            return text_log(tmp_path / "log.csv", TABLE, base, dense, sparse)
        vocab = base if request.param == "base's vocabulary" else None
        return prepare(tmp_path / "store", TABLE, dense, sparse, vocab=vocab)

    return make


def small_model(source):
    return WideDeep(Fields(source), dim=4, hidden=[8])


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_any_order_gives_the_same_predictions_and_training(base, run, expected, make_source, arrangement):
    source = make_source(*ARRANGEMENTS[arrangement])
    for model in (load(run, source), load(run, base), pickle.loads(pickle.dumps(load(run, base)))):
        assert predict(model, source).tolist() == expected
        assert predict(model, base).tolist() == expected
        assert score(model, source) == score(model, base)
    (batch,) = ctrlab.Batches(source, 1000, None)
    assert load(run, source).logits(batch).sigmoid().tolist() == expected

    losses = fit(small_model(base), ctrlab.Batches(base, 100))
    assert fit(small_model(base), ctrlab.Batches(source, 100)) == losses
    loader = DataLoader(ctrlab.Batches(source, 100), batch_size=None)
    assert fit(small_model(base), tqdm(loader, disable=True)) == losses
    model = small_model(base)
    assert fit(model, loader) == losses
    assert score(model, base).logloss < losses[0]


def test_an_extra_sparse_column_is_left_out(run, expected, tmp_path):
    source = prepare(tmp_path / "store", TABLE, sparse=["tag", *SPARSE])
    assert predict(load(run, source), source).tolist() == expected


def test_a_model_built_on_some_columns_of_a_text_log_has_their_sizes(base, tmp_path):
    fields = Fields(text_log(tmp_path / "log.csv", TABLE, base, ["age"], ["city", "shop"]))
    assert fields.names == ["age", "city", "shop"]
    assert fields.ids == 1 + len(base.vocab["city"]) + len(base.vocab["shop"])
    assert Fields(base, "city").names == ["city"]


def test_without_headers_the_dense_columns_may_shift_with_the_label(tmp_path):
    TABLE[["shop", "label", *DENSE]].to_csv(tmp_path / "train.csv", header=False, index=False)
    TABLE[["shop", *DENSE]].to_csv(tmp_path / "test.csv", header=False, index=False)
    store = ctrlab.prepare(tmp_path / "train.csv", tmp_path / "store", label=1, dense=[2, 3, 4], sparse=[0], quiet=True)
    model = small_model(store)
    for dense in ([1, 2, 3], [3, 1, 2]):
        unlabelled = ctrlab.TextLog(tmp_path / "test.csv", store, dense=dense, sparse=[0])
        with pytest.warns(ctrlab.DataWarning, match="columns 1 2 3 are taken for the model's 2 3 4"):
            assert predict(model, unlabelled).tolist() == predict(model, store).tolist()
    with pytest.raises(ctrlab.UsageError, match="needs the dense column '4'"):
        predict(model, ctrlab.TextLog(tmp_path / "test.csv", store, dense=[2, 3], sparse=[0]))


def assert_all_refuse(run, base, source, said):
    model = load(run, base)
    attempts = [lambda: load(run, source), lambda: predict(model, source), lambda: score(model, source)]
    attempts.append(lambda: fit(model, ctrlab.Batches(source)))
    if isinstance(source, ctrlab.Store):
        attempts.append(lambda: train(source, run, SETTINGS))
    for attempt in attempts:
        with pytest.raises(ctrlab.UsageError, match=said):
            attempt()


def test_a_lacking_column_is_named(base, run, tmp_path):
    store = prepare(tmp_path / "store", TABLE, ["price", "rank"], vocab=base)
    assert_all_refuse(run, base, store, "needs the dense column 'age'")
    log = text_log(tmp_path / "log.csv", TABLE, base, sparse=["shop", "city"])
    assert_all_refuse(run, base, log, "needs the sparse column 'ad'")


def test_a_column_with_other_tokens_is_named_though_it_has_as_many(base, run, tmp_path):
    store = prepare(tmp_path / "store", TABLE.replace({"ad": {"ad1": "ad9"}}))
    assert store.vocab.sizes == base.vocab.sizes
    assert_all_refuse(run, base, store, "column 'ad' does not fit the model")


def test_hashed_columns_fit_only_the_same_buckets(base, tmp_path):
    model = small_model(prepare(tmp_path / "first", TABLE, buckets=16))
    later = prepare(tmp_path / "later", table(seed=1), sparse=SPARSE[::-1], buckets=16)
    assert len(predict(model, later)) == len(later)
    for other in (base, prepare(tmp_path / "other", TABLE, buckets=8)):
        with pytest.raises(ctrlab.UsageError, match="column 'shop' does not fit"):
            predict(model, other)


def test_a_model_of_an_extended_vocabulary_reads_the_base_but_not_the_reverse(base, run, tmp_path):
    later = table(seed=1).replace({"city": {"city1": "new"}})
    extended = prepare(tmp_path / "extended", later, vocab=base, extend=True)
    assert_all_refuse(run, base, extended, "column 'city' does not fit")
    model = small_model(extended)
    assert predict(model, base).tolist() == predict(model, text_log(tmp_path / "log.csv", TABLE, extended)).tolist()


def test_a_bare_batch_of_another_width_is_noticed(base, tmp_path):
    model = small_model(base)
    narrow = prepare(tmp_path / "narrow", TABLE, ["price"])
    with pytest.raises(ctrlab.UsageError, match="1 dense and 3 sparse columns"):
        Learner(model).step(next(iter(ctrlab.Batches(narrow))))
    wide = prepare(tmp_path / "wide", TABLE, ["extra", *DENSE])
    (batch,) = ctrlab.Batches(wide, 1000, None)
    with pytest.warns(ctrlab.DataWarning, match=r"model\.fields\.on\(source\)"):
        model.logits(batch)
    model.fields = model.fields.on(wide)
    assert model.logits(batch).sigmoid().tolist() == predict(model, base).tolist()


def test_a_run_continues_on_its_rows_in_another_arrangement(base, run, tmp_path):
    longer = replace(SETTINGS, epochs=3)
    whole = train(base, tmp_path / "whole", longer, quiet=True)
    out = shutil.copytree(run, tmp_path / "out")
    other = prepare(tmp_path / "other", TABLE, ["extra", *DENSE[::-1]], ["tag", *SPARSE[::-1]])
    with pytest.warns(ctrlab.DataWarning, match="adding extra tag has no effect"):
        train(other, out, replace(SETTINGS, epochs=2), quiet=True)
    assert train(base, out, longer, quiet=True) == whole
    torch.testing.assert_close(load(out, other).state_dict(), load(tmp_path / "whole", base).state_dict())

    other_rows = prepare(tmp_path / "rows", TABLE.assign(age=TABLE.age + 1), DENSE[::-1])
    with pytest.raises(ctrlab.UsageError, match="its data is"):
        train(other_rows, out, longer)


@pytest.fixture
def old_run(run, tmp_path):
    out = shutil.copytree(run, tmp_path / "old")
    for name in ("model.npz", "checkpoint.npz"):
        as_released(out / name)
    return out


def test_a_model_without_names_takes_them_from_its_store(base, old_run, expected, tmp_path):
    log = text_log(tmp_path / "log.csv", TABLE, base, DENSE[::-1], SPARSE[::-1])
    with warnings.catch_warnings(action="error"):
        for source in (base.split("test"), log):
            assert predict(load(old_run, source), log).tolist() == expected
    with pytest.raises(ctrlab.UsageError, match="needs the dense column 'rank'"):
        load(old_run, text_log(tmp_path / "few.csv", TABLE, base, DENSE[:2]))


def test_a_model_without_names_finds_its_store_beside_the_run(base, old_run, expected, tmp_path, tmp_path_factory):
    later = prepare(tmp_path_factory.mktemp("elsewhere") / "later", TABLE, DENSE[::-1], vocab=base)
    shutil.copytree(base.path, tmp_path / "moved")
    (tmp_path / "website").mkdir()
    (tmp_path / "website/manifest.json").write_text("{}")
    with warnings.catch_warnings(action="error"):
        assert predict(load(old_run, later), later).tolist() == expected


def test_a_model_without_names_or_its_store_says_what_it_assumes(base, old_run, expected, tmp_path):
    later = prepare(tmp_path / "later", TABLE, DENSE[::-1], SPARSE[::-1], vocab=base)
    log = text_log(tmp_path / "log.csv", TABLE, later, sparse=["ad", "city", "shop"])
    with pytest.warns(ctrlab.DataWarning, match="taken to be price age rank, in this order"):
        assert predict(load(old_run, log), log).tolist() == expected
    with pytest.warns(ctrlab.DataWarning, match="taken to be rank age price.*repeat the `ctrlab train` command"):
        load(old_run, later)
    with pytest.raises(ctrlab.UsageError, match="model has 3 dense columns, and the data has 2"):
        load(old_run, prepare(tmp_path / "few", TABLE, DENSE[:2], vocab=base))

    train(base, old_run, SETTINGS, quiet=True)  # the remedy
    with warnings.catch_warnings(action="error"):
        assert predict(load(old_run, later), later).tolist() == expected


def test_fields_compares_each_name_a_few_times_however_many_there_are(base):
    class Name(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Name.comparisons += 1
            return str.__eq__(self, other)

    names = [Name(f"x{number}") for number in range(500)]
    source = SimpleNamespace(dense_names=names, sparse_names=base.sparse_names, vocab=base.vocab)
    fields = Fields(source, [Name(name) for name in names]).on(source)
    assert len(fields) == 500 and np.array_equal(fields._dense, np.arange(500))
    assert 0 < Name.comparisons < 10 * 500

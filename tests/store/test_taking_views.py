"""Views and joined stores go wherever a store goes."""

import itertools
import os

import numpy as np
import pytest
from store.days import PLAIN, day, prepare
from torch.utils.data import DataLoader

import ctrlab
from ctrlab import Batches, UsageError, shuffle, widedeep


@pytest.fixture
def joined(week):
    first, second, third = (store for store, _, _ in week)
    return ctrlab.concat([first.sample(100), second, third.downsample(0.5)])


def contents(batches):
    """Each row as plain Python."""
    rows = []
    for batch in batches:
        lists = [ragged.tolist() for ragged in (batch.lists or {}).values()]
        rows += zip(batch.row.tolist(), batch.weight.tolist(), batch.sparse.tolist(), *lists, strict=True)
    return rows


@pytest.mark.parametrize("order", shuffle.KINDS)
def test_a_resumed_job_on_more_ranks_gets_the_rest_of_a_view(joined, order):
    view = joined.split("train")
    first = Batches(view, 16, order, 50)
    seen = contents(itertools.islice(first, 3))
    for rank in range(2):
        resumed = Batches(view, 16, order, 50, rank=rank, world_size=2)
        resumed.load_state_dict(first.state_dict())
        seen += contents(resumed)
    assert sorted(seen) == contents([view[:]])


def test_the_state_of_one_view_is_refused_by_another_of_its_length(week):
    store = week[0][0]
    state = Batches(store.sample(50, seed=0)).state_dict()
    Batches(ctrlab.Store(store.path).sample(50, seed=0)).load_state_dict(state)
    with pytest.raises(UsageError, match="its data is"):
        Batches(store.sample(50, seed=1)).load_state_dict(state)


@pytest.mark.slow
def test_a_spawned_worker_reopens_a_view(week, joined):
    if week[0][0].manifest["version"] == 1:
        pytest.skip("starting a worker is slow, and the other store has more to carry")
    loader = Batches(joined.split("train"), 64)
    assert contents(DataLoader(loader, None, num_workers=1, multiprocessing_context="spawn")) == contents(loader)


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="the system takes no advice")
def test_the_disk_is_asked_for_the_rows_and_items_of_each_part(week, monkeypatch):
    asked = []
    monkeypatch.setattr(os, "posix_fadvise", lambda file, start, size, _: asked.append(os.pread(file, size, start)))
    first, second = week[0][0], week[1][0]
    ctrlab.concat([first, second]).will_read([(110, 125)])
    expected = []
    for store, rows in ((first, slice(110, 120)), (second, slice(5))):
        expected.append(np.load(store.file)[rows].tobytes())
        if store.list_names:
            by_row = zip(*(ragged.tolist() for ragged in store[rows].lists.values()), strict=True)
            expected.append(np.fromiter(itertools.chain(*itertools.chain(*by_row)), np.int32).tobytes())
    assert asked == expected


def test_a_model_trains_and_scores_on_a_view(week, joined, tmp_path):
    settings = widedeep.Settings(epochs=1, batch_size=64)
    metrics = widedeep.train(joined, tmp_path / "run", settings, quiet=True)
    assert widedeep.train(joined, tmp_path / "run", settings, quiet=True) == metrics
    with pytest.raises(UsageError, match="data"):
        widedeep.train(joined.sample(len(joined) - 1), tmp_path / "run", settings, quiet=True)

    model = widedeep.load(tmp_path / "run", joined)
    first = week[0][0]
    mask = np.arange(len(first)) % 3 == 0
    expected = widedeep.predict(model, first)[mask]
    np.testing.assert_allclose(widedeep.predict(model, first.where(mask)), expected, rtol=1e-5)
    np.testing.assert_allclose(widedeep.predict(model, ctrlab.concat([first.where(mask)])), expected, rtol=1e-5)
    assert 0 <= widedeep.score(model, joined.split("test")).auc <= 1


def test_a_view_lends_its_vocabulary(week, joined, tmp_path):
    options = PLAIN if joined.description.fits_format_1 else {}
    store = prepare(day(3), tmp_path / "next", vocab=joined.sample(5), **options)
    assert store.vocab.fingerprint == week[2][0].vocab.fingerprint


def test_a_profile_counts_the_rows_of_a_view(joined):
    for view in (joined, joined.sample(200)):
        profile = ctrlab.profile(view, by="file", quiet=True)
        frame = view.to_pandas()
        assert profile.columns.loc["price", "missing"] == pytest.approx(frame["price"].isna().mean())
        sizes = np.bincount(np.searchsorted([100, 220], frame.index, side="right"))
        assert profile.periods.groupby("period")["rows"].first().tolist() == sizes.tolist()


def test_what_if_prices_the_rows_of_a_view(week):
    view = ctrlab.concat([store for store, _, _ in week]).sample(300)
    assert ctrlab.what_if(view, {}, quiet=True).loc["baseline", "rows"] == len(view.split("train"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore", "error::ctrlab.DataWarning")
def test_the_trainers_get_every_field_of_a_view(joined):
    pytest.importorskip("lightning")
    pytest.importorskip("accelerate")
    from loading import jobs

    class Keeping(jobs.Recorder):
        def training_step(self, batch, _):
            seen.append(batch)
            return self.weight.sum()

    seen = []
    expected = contents(Batches(joined, 64))
    jobs.fit(ctrlab.timed(Batches(joined, 64), None), model=Keeping(), max_epochs=1, precision="64-true")
    assert contents(seen) == expected
    _, loader = jobs.prepare(DataLoader(Batches(joined, 64), None))
    assert contents(ctrlab.timed(loader, None)) == expected

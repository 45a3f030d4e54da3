"""The life of a loaded position, which is the same for every loader."""

import copy
import json
import tempfile
from itertools import islice, zip_longest

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loading.datasets import BATCH, KINDS, ROWS, Wrapper, dataset_of, loader_of, rows_in, rows_of
from torch.utils.data import DataLoader
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader
from tqdm.asyncio import tqdm  # the one behind tqdm.auto, which calls iter() twice

import ctrlab
from ctrlab import features, recipes
from ctrlab.loading import resuming
from ctrlab.loading.resuming import Cursor, Phase
from ctrlab.loading.sharding import resume_in_turn

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital", "error::ctrlab.DataWarning")
]
every_kind = pytest.mark.parametrize("kind", [*KINDS, "lake"])


def batches_of(loader, steps=None):
    return [rows_in(batch) for batch in islice(loader, steps)]


def stopped(data, kind, steps=3):
    """The whole of epoch 2, and a new dataset that has loaded a state from within it."""
    first = dataset_of(data, kind)
    first.set_epoch(2)
    whole = batches_of(loader_of(first))
    batches_of(loader_of(first), steps)
    second = dataset_of(data, kind)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    return whole, second


def test_the_phases_of_a_cursor():
    cursor = Cursor()
    assert cursor.phase == Phase.AT_START
    cursor.load({"epoch": 4})
    cursor.set_epoch(4)
    cursor.begin(lambda: {"epoch": 4, "step": 1}, claim=False)
    assert cursor.phase == Phase.LOADED and cursor.start() == resuming.Start(4, {"epoch": 4})
    cursor.begin(lambda: {"epoch": 4, "step": 1}, claim=True)
    assert cursor.phase == Phase.READING and cursor.start() == resuming.Start(4)
    assert copy.deepcopy(cursor).progress() == {"epoch": 4, "step": 1}
    cursor.set_epoch(5)
    assert cursor.phase == Phase.AT_START and cursor.progress() is None


@every_kind
@pytest.mark.parametrize("bar", [False, True])
@pytest.mark.parametrize("how", ["loader", "workers", "persistent"])
@pytest.mark.slow
def test_the_rest_comes_once_and_then_whole_passes(data, kind, how, bar):
    whole, dataset = stopped(data, kind)
    loader = loader_of(dataset, how, num_workers=0 if how == "loader" else 1)
    passes = [batches_of(tqdm(loader, disable=True) if bar else loader) for _ in range(3)]
    assert passes == [whole[3:], whole, whole] and dataset.epoch == 2


@every_kind
def test_another_epoch_discards_it_for_good(data, kind):
    whole, dataset = stopped(data, kind)
    dataset.set_epoch(3)
    assert batches_of(loader_of(dataset)) != whole
    dataset.set_epoch(2)
    assert batches_of(loader_of(dataset)) == whole


@every_kind
def test_it_reaches_a_worker_that_is_already_running(data, kind):
    whole, loaded = stopped(data, kind)
    dataset = dataset_of(data, kind)
    loader = loader_of(dataset, "persistent", num_workers=1)
    batches_of(loader)
    dataset.load_state_dict(loaded.state_dict())
    assert batches_of(loader) == whole[3:]


def test_one_too_large_for_a_running_worker_is_refused(data):
    whole, loaded = stopped(data, "lake")
    large = loaded.state_dict() | {"note": "x" * resuming.MOST_SHARED_BYTES}
    loaded.load_state_dict(large)
    loader = loader_of(loaded, "persistent", num_workers=1)
    assert batches_of(loader) == whole[3:]
    loaded.load_state_dict(large)
    with pytest.raises(ctrlab.UsageError, match="before the DataLoader is made"):
        batches_of(loader)


@every_kind
@pytest.mark.parametrize("how", ["stateful", "stateful workers"])
@pytest.mark.slow
def test_a_stateful_loader_over_three_epochs(data, kind, how):
    def job(state=None, first_epoch=0):
        loader = loader_of(dataset_of(data, kind), how)
        loader.load_state_dict(state or {})
        seen = []
        for epoch in range(first_epoch, 3):
            loader.dataset.set_epoch(epoch)
            seen += [(rows_in(batch), loader.state_dict()) for batch in loader]
            seen.append((None, loader.state_dict()))
        return [rows for rows, _ in seen], [state for _, state in seen]

    whole, states = job()
    end = whole.index(None)
    assert rows_of(whole[:end]) == list(range(ROWS)) and whole[:end] != whole[-1 - end : -1]
    assert job(states[end], 1)[0] == whole[end + 1 :]
    rest, later_states = job(states[end + 3], 1)
    assert rest == whole[end + 4 :] and job(later_states[1], 1)[0] == rest[2:]


def test_tqdm_auto_around_a_stateful_loaders_workers_is_warned_of(data):
    def loader(state=None):
        loader = loader_of(dataset_of(data, "batches"), "stateful workers")
        loader.load_state_dict(state or {})
        return loader

    first = loader()
    head = batches_of(first, 3)
    with pytest.raises(ctrlab.DataWarning, match=r"tqdm\(iter\(loader\)\)"):  # raised, as it is a worker's
        batches_of(tqdm(loader(first.state_dict()), disable=True))
    assert head + batches_of(tqdm(iter(loader(first.state_dict())), disable=True)) == batches_of(loader())


def test_the_recipe_refuses_a_state_of_other_settings(data):
    _, loaded = stopped(data, "recipe")
    other = dataset_of(data, "recipe", seed=6)
    other.load_state_dict(loaded.state_dict())
    with pytest.raises(ctrlab.UsageError, match="other data or settings"):
        iter(other)
    with pytest.raises(ctrlab.UsageError, match="not a state"):
        other.load_state_dict(stopped(data, "batches")[1].state_dict())


def test_a_stateful_loaders_state_from_when_the_recipe_had_none(data):
    first, second = (loader_of(dataset_of(data, "recipe"), "stateful") for _ in range(2))
    head = batches_of(first, 3)
    second.load_state_dict(first.state_dict() | {"dataset_state": None})
    assert head + batches_of(second) == batches_of(first)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.data())
def test_workers_take_over_the_shares_in_the_order_of_the_first_job(lengths, data):
    def in_turn(shares):
        return [batch for turn in zip_longest(*shares) for batch in turn if batch]

    shares = [[(share, step) for step in range(length)] for share, length in enumerate(lengths)]
    done = data.draw(st.integers(0, sum(lengths)))
    resumed = [resume_in_turn(lengths, done, worker) for worker in range(len(lengths))]
    assert in_turn([shares[share][steps:] for share, steps in resumed]) == in_turn(shares)[done:]


class Buffering(recipes.IterableCriteoDataset):
    def __iter__(self):
        rows = super().__iter__()
        while buffered := list(islice(rows, 20)):
            yield from reversed(buffered)


@pytest.mark.parametrize(
    "make", [lambda data: Wrapper(dataset_of(data, "recipe")), lambda data: Buffering([data / "train.txt"], BATCH, {})]
)
def test_torchdata_replays_a_recipe_whose_rows_pass_through_the_users_code(data, make):
    first, second = (StatefulDataLoader(make(data), BATCH) for _ in range(2))
    head = batches_of(first, 3)
    second.load_state_dict(first.state_dict())
    assert head + batches_of(second) == batches_of(first)


@pytest.mark.parametrize("steps", [3, 10])
def test_torchdatas_nodes(data, steps):
    def job(epoch, state=None):
        dataset = dataset_of(data, "batches")
        loader = nodes.Loader(nodes.IterableWrapper(dataset))
        if state:
            loader.load_state_dict(state)
        dataset.set_epoch(epoch)
        return loader

    first = job(2)
    head = batches_of(first, steps)
    second = job(2 + steps // 10, first.state_dict())
    assert head + batches_of(second) == (batches_of(job(2)) + batches_of(job(3)))[: 20 if steps == 10 else 10]


def test_a_shallow_copy_has_its_own_rank_and_passes(data):
    first = dataset_of(data, "batches", rank=0, world_size=2)
    second = copy.copy(first)
    second.rank = 1
    head = batches_of(first, 2)
    others = batches_of(second)
    assert first.state_dict()["legs"] == [[2, 2]] and head == batches_of(first, 2)
    assert rows_of(batches_of(first), others) == list(range(ROWS))


def test_a_subclass_of_a_feature_dataset_may_keep_its_own_epoch():
    class Counting(features.ParquetDataset):
        def __init__(self):
            self.epoch = "none yet"
            super().__init__(8)

    assert Counting().epoch == "none yet" and features.ParquetDataset(8).epoch == 0


def test_workers_deliver_under_a_temporary_folder_too_long_for_their_sockets(data, tmp_path, monkeypatch):
    folder = tmp_path / ("t" * 95)
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert rows_of(batches_of(loader_of(dataset_of(data, "batches"), "workers"))) == list(range(ROWS))
    (tmp_path / "rows").write_text("1 2\n")
    numbers = DataLoader(recipes.LargeTxtDataset(tmp_path / "rows", [0]), num_workers=1, timeout=60)
    assert [batch.tolist() for batch in numbers] == [[[1, 2]]]

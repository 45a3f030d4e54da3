"""One process under the real Accelerate. test_two_processes.py has two."""

import weakref
from itertools import product

import pytest

pytest.importorskip("lightning")
pytest.importorskip("accelerate")
from loading import jobs
from loading.datasets import KINDS, ROWS, Wrapper, dataset_of, joined, loader_of, rows_in, rows_of
from loading.jobs import passes_of, prepare

import ctrlab

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore", "error::ctrlab.DataWarning")]


@pytest.mark.parametrize("configuration", [{}, {"dispatch_batches": False}, {"use_stateful_dataloader": True}])
@pytest.mark.parametrize("how", ["loader", "persistent"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_pass_is_the_next_epoch(data, kind, how, configuration):
    seen = jobs.accelerate_epochs(data, kind, how, configuration)
    dataset = dataset_of(data, kind)
    for epoch, batches in enumerate(seen["whole"]):
        dataset.set_epoch(epoch)
        assert [batches] == passes_of(loader_of(dataset, how), 1) and rows_of(batches) == list(range(ROWS))
    assert not seen["warned"]


@pytest.mark.parametrize(
    ("stop", "stateful"),
    [
        *product([13, 19, "after epoch 0"], [None, "loader"]),
        # Workers are slow to start, so each stop is tried with one kind of them.
        (13, "workers"),
        (19, "persistent"),
        ("after epoch 0", "persistent"),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_save_state_and_load_state_give_exactly_the_rest(data, tmp_path, kind, stop, stateful):
    seen = jobs.accelerate_stopped(data, kind, tmp_path, stop, stateful)
    done = stop if isinstance(stop, int) else 10
    assert joined(seen["resumed"]) == joined(seen["whole"])[done:] and not seen["warned"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_from_the_last_step_goes_on_with_the_next_epoch(data, tmp_path, kind):
    seen = jobs.accelerate_stopped(data, kind, tmp_path, 10)
    assert seen["resumed"] == seen["whole"][1:] and "set_epoch(1)" in seen["warned"][0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_manuals_loop_resumes(data, kind):
    def job(state=None):
        dataset = dataset_of(data, kind)
        if state:
            dataset.load_state_dict(state)
        _, loader = prepare(loader_of(dataset))
        seen = []
        for epoch in range(dataset.epoch, 3):
            dataset.set_epoch(epoch)
            seen += [(rows_in(batch), dataset.state_dict()) for batch in loader]
        return seen

    whole = job()
    assert job(whole[24][1]) == whole[25:]


def test_a_feature_datasets_interval_counts_the_batches_that_were_used(data):
    dataset = dataset_of(data, "parquet", save_interval=4)
    _, loader = prepare(loader_of(dataset))
    assert [dataset.dump_io_state()["position"]["steps"] for _ in loader] == [0, 0, 0, 4, 4, 4, 4, 8, 8, 10]


@pytest.mark.parametrize("kind", KINDS)
def test_skip_first_batches_needs_the_epoch(data, kind):
    whole = jobs.accelerate_epochs(data, kind, "loader")["whole"]
    dataset = dataset_of(data, kind)
    accelerator, loader = prepare(loader_of(dataset))
    with pytest.warns(ctrlab.DataWarning, match=r"`dataset.set_epoch\(epoch\)`"):
        next(iter(accelerator.skip_first_batches(loader, 3)))
    dataset.set_epoch(1)
    assert passes_of(accelerator.skip_first_batches(loader, 3), 1) + passes_of(loader, 1) == [whole[1][3:], whole[2]]


def test_skipping_on_top_of_a_loaded_state_is_warned_of(data):
    dataset = dataset_of(data, "batches")
    next(iter(dataset))
    dataset.load_state_dict(dataset.state_dict())
    accelerator, loader = prepare(loader_of(dataset))
    with pytest.warns(ctrlab.DataWarning, match="Leave out skip_first_batches"):
        next(iter(accelerator.skip_first_batches(loader, 1)))


def test_the_prepared_loaders_own_set_epoch_is_obeyed(data):
    whole = jobs.accelerate_epochs(data, "batches", "loader")["whole"]
    _, loader = prepare(loader_of(dataset_of(data, "batches")))
    loader.set_epoch(1)
    assert passes_of(loader, 2) == whole[1:]


def test_a_pass_that_is_left_early_is_followed_by_a_new_order(data):
    whole = jobs.accelerate_epochs(data, "batches", "loader")["whole"]
    _, loader = prepare(loader_of(dataset_of(data, "batches")))
    assert [rows_in(next(iter(loader))) for _ in range(3)] == [batches[0] for batches in whole]


def test_through_a_wrapper_only_workers_need_set_epoch(data):
    whole = jobs.accelerate_epochs(data, "batches", "loader")["whole"]
    assert passes_of(prepare(loader_of(Wrapper(dataset_of(data, "batches"))))[1], 3) == whole
    dataset = dataset_of(data, "batches")
    _, loader = prepare(loader_of(Wrapper(dataset), "workers"))
    with pytest.raises(ctrlab.DataWarning, match=r"`dataset.set_epoch\(epoch\)`"):  # raised, as it is a worker's
        list(loader)
    dataset.set_epoch(1)
    assert passes_of(loader, 1) == whole[1:2]


def test_a_dataset_does_not_keep_a_loaders_workers_alive(data):
    dataset = dataset_of(data, "batches")
    _, loader = prepare(loader_of(dataset, "persistent"))
    list(loader)
    gone = weakref.ref(loader.base_dataloader)
    del loader, _
    assert gone() is None

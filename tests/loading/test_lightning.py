"""One process under the real Lightning. test_two_processes.py has two."""

import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pyarrow as pa
import pytest
from torch.utils.data import DataLoader

pytest.importorskip("lightning")
pytest.importorskip("accelerate")
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from loading import jobs
from loading.datasets import ARRANGEMENTS, KINDS, ROWS, Wrapper, dataset_of, joined, loader_of, rows_of
from loading.jobs import fit

import ctrlab
from ctrlab import features

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore", "error::ctrlab.DataWarning")]


def by_hand(dataset, epochs):
    passes = []
    for epoch in epochs:
        dataset.set_epoch(epoch)
        passes += jobs.passes_of(loader_of(dataset), 1)
    return passes


@pytest.mark.parametrize(("kind", "how"), [*ARRANGEMENTS, ("lake", "bare"), ("lake", "workers")])
def test_each_epoch_has_each_row_in_a_new_order_and_a_job_resumes_exactly(data, tmp_path, kind, how):
    seen = jobs.lightning_stopped_twice(data, kind, how, tmp_path)
    assert [rows_of(batches) for batches in seen["whole"]] == [list(range(ROWS))] * 3
    assert len(set(map(str, seen["whole"]))) == 3
    assert seen["pieces"] == joined(seen["whole"]) and not seen["warned"]
    if kind == "batches" or how in ("bare", "loader", "stateful"):
        assert seen["whole"] == by_hand(dataset_of(data, kind), range(3))


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        ("batches", "bare"),
        ("batches", "stateful workers"),
        ("parquet", "persistent"),
        ("recipe", "stateful"),
        ("lake", "loader"),
    ],
)
def test_a_checkpoint_from_the_end_of_an_epoch_leads_to_the_next(data, tmp_path, kind, how):
    def run(**options):
        return fit(loader_of(dataset_of(data, kind), how), validation=dataset_of(data, "batches"), **options)

    for number, when in enumerate([{"every_n_train_steps": 10}, {}, {"save_on_train_epoch_end": False}]):
        whole = run(callbacks=[ModelCheckpoint(tmp_path / str(number), "{epoch}", save_top_k=-1, **when)])
        assert len(whole[0]) == 10
        assert run(resume=tmp_path / f"{number}/epoch=0.ckpt") == whole[1:], when


@pytest.mark.parametrize(("kind", "how"), [("batches", "bare"), ("batches", "persistent"), ("parquet", "loader")])
def test_jobs_that_each_stop_at_max_steps_add_up_to_one(data, tmp_path, kind, how):
    seen = []
    for steps in (3, 7, 10, 14, 30):
        loader = loader_of(dataset_of(data, kind), how)
        seen += joined(fit(loader, tmp_path / "last" if seen else None, save=tmp_path / "last", max_steps=steps))
    assert seen == joined(by_hand(dataset_of(data, kind), range(3)))


def test_spawned_workers_resume_too(data, tmp_path):
    def loader():
        return loader_of(dataset_of(data, "batches"), "persistent", num_workers=1, multiprocessing_context="spawn")

    whole = fit(loader_of(dataset_of(data, "batches")), callbacks=jobs.saving_each_step(tmp_path))
    assert joined(fit(loader(), tmp_path / "13.ckpt")) == joined(whole)[13:]


def test_limited_epochs_are_the_heads_of_new_orders(data):
    expected = [batches[:5] for batches in by_hand(dataset_of(data, "batches"), range(3))]
    assert fit(dataset_of(data, "batches"), limit_train_batches=5) == expected
    assert fit(ctrlab.timed(dataset_of(data, "batches"), None), limit_train_batches=0.5) == expected
    assert fit(dataset_of(data, "batches"), overfit_batches=5) == expected[:1] * 3


@pytest.mark.filterwarnings("ignore:A plain DataLoader saves nothing")
@pytest.mark.parametrize("how", ["bare", "persistent"])
def test_the_users_own_set_epoch_wins(data, how):
    dataset = dataset_of(data, "batches")

    class Choosing(jobs.Recorder):
        def on_train_epoch_end(self):
            dataset.set_epoch(101 + self.current_epoch)
            assert jobs.passes_of(other, 1) == first  # a loop inside a hook is the user's own

    other = dataset_of(data, "batches")
    first = jobs.passes_of(other, 1)
    dataset.set_epoch(100)
    assert fit(loader_of(dataset, how), model=Choosing()) == by_hand(dataset_of(data, "batches"), range(100, 103))


@pytest.mark.parametrize("kind", KINDS)
def test_validation_with_workers_has_each_row(data, kind):
    model = jobs.Recorder()
    validation = loader_of(dataset_of(data, kind), "workers", num_workers=3)
    fit(dataset_of(data, "batches"), model=model, validation=validation, max_epochs=1)
    assert rows_of(model.validated) == list(range(ROWS))


def warns_then_works(problem, failing, working, expected):
    with pytest.warns(ctrlab.DataWarning, match=problem):
        failing()
    assert joined(working()) == expected


def test_an_iterator_made_before_the_checkpoint_is_restored(data, tmp_path):
    class Scheduled(jobs.Recorder):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches == 30
            return super().configure_optimizers()

    def resume(how):
        return lambda: fit(loader_of(dataset_of(data, "batches"), how), tmp_path / "13.ckpt", Scheduled())

    rest = joined(fit(dataset_of(data, "batches"), callbacks=jobs.saving_each_step(tmp_path)))[13:]
    warns_then_works("before it restored .* num_workers=0", resume("workers"), resume("loader"), rest)


def test_a_live_lake_resumes_from_its_state_and_warns_without_one(data, tmp_path):
    def run(how, **options):
        return fit(loader_of(dataset_of(data, "lake", idle_seconds=0), how), **options)

    rest = joined(run("bare", callbacks=jobs.saving_each_step(tmp_path)))[13:]
    run("loader", callbacks=jobs.saving_each_step(tmp_path / "plain"))
    warns_then_works(
        r"cannot tell .* `trainer.fit\(model, dataset\)`",
        lambda: run("loader", resume=tmp_path / "plain/13.ckpt"),
        lambda: run("bare", resume=tmp_path / "13.ckpt"),
        rest,
    )
    with pytest.warns(ctrlab.DataWarning, match="reads ahead of a lake.* num_workers=0"):
        run("stateful workers", max_epochs=1)


def test_a_checkpoint_from_another_number_of_ranks_is_warned_of(data, tmp_path):
    after_epochs = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    fit(dataset_of(data, "batches", rank=0, world_size=2), callbacks=[*jobs.saving_each_step(tmp_path), after_epochs])
    for step in (2, 5):
        with pytest.warns(ctrlab.DataWarning, match="saved after an epoch"):
            fit(dataset_of(data, "batches"), tmp_path / f"{step}.ckpt")
    assert fit(dataset_of(data, "batches"), tmp_path / "epoch=0.ckpt") == by_hand(dataset_of(data, "batches"), [1, 2])


@pytest.mark.parametrize("workers", [0, 2])
def test_the_epoch_reaches_through_a_users_wrapper(data, workers):
    loader = DataLoader(Wrapper(dataset_of(data, "batches")), batch_size=None, num_workers=workers)
    assert fit(loader) == by_hand(dataset_of(data, "batches"), range(3))


def test_persistent_workers_behind_a_wrapper_are_warned_of(data):
    loader = loader_of(Wrapper(dataset_of(data, "batches")), "persistent")
    with pytest.raises((ctrlab.DataWarning, RuntimeError), match="persistent_workers=False"):  # raised in the worker
        fit(loader)


def test_a_compressed_table_resumes_by_the_count_of_batches(tmp_path):
    table = pa.table({"user": [row // 3 for row in range(ROWS)], "row": range(ROWS)})
    features.write_compressed(table, tmp_path / "table.parquet", {"user": ["user"]}, samples_per_row=10)

    def run(**options):
        dataset = features.ParquetDataset(8, is_compressed=True)
        dataset.add_path(tmp_path / "table.parquet")
        dataset.varlen_feature("row")
        dataset.map(lambda batch: [group for group in batch if "row" in group])
        return joined(fit(loader_of(dataset), **options))

    whole = run(callbacks=jobs.saving_each_step(tmp_path))
    assert run(resume=tmp_path / "13.ckpt") == whole[13:] and whole[0] == list(range(8))


@pytest.fixture
def keep_sigint():
    """Lightning ignores it for good after an interrupt."""
    before = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, before)


def interrupted_at(step, loader, folder):
    class Interrupted(jobs.Recorder):
        def training_step(self, batch, index):
            if self.global_step == step:
                raise KeyboardInterrupt
            return super().training_step(batch, index)

    with pytest.raises(SystemExit):
        fit(loader, model=Interrupted(), callbacks=[OnExceptionCheckpoint(folder, "stopped")])
    return folder / "stopped.ckpt"


@pytest.mark.parametrize("step", [12, 19])
@pytest.mark.parametrize(("kind", "how"), [("batches", "bare"), ("lake", "bare"), ("recipe", "stateful")])
def test_an_interrupted_step_is_done_again(data, tmp_path, keep_sigint, kind, how, step):
    checkpoint = interrupted_at(step, loader_of(dataset_of(data, kind), how), tmp_path)
    rest = joined(by_hand(dataset_of(data, kind), range(3)))[step:]
    assert joined(fit(loader_of(dataset_of(data, kind), how), checkpoint)) == rest


def test_an_interrupted_step_behind_stateful_workers_is_warned_of(data, tmp_path, keep_sigint):
    checkpoint = interrupted_at(12, loader_of(dataset_of(data, "batches"), "stateful workers"), tmp_path)
    with pytest.warns(ctrlab.DataWarning, match="interrupted batch.* num_workers=0"):
        fit(loader_of(dataset_of(data, "batches"), "stateful workers"), checkpoint)


def test_a_hooks_own_order_needs_a_loader_that_saves_it(data, tmp_path):
    def run(how, offset, **options):
        dataset = dataset_of(data, "batches")

        class Choosing(jobs.Recorder):
            def on_train_epoch_start(self):
                dataset.set_epoch(self.current_epoch + offset)

        return joined(fit(loader_of(dataset, how), model=Choosing(), **options))

    with pytest.warns(ctrlab.DataWarning, match="Leave out set_epoch"):
        run("loader", 100)
    assert run("loader", 0) == run("bare", 0)
    head = run("bare", 100, max_steps=13, save=tmp_path / "stopped")
    assert head + run("bare", 100, max_steps=20, resume=tmp_path / "stopped") == run("bare", 100)[:20]


@pytest.mark.parametrize("kind", ["batches", "parquet"])
def test_a_look_at_the_data_in_a_hook_changes_nothing(data, tmp_path, kind):
    class Looking(jobs.Recorder):
        def on_train_start(self):
            next(iter(self.trainer.train_dataloader))

        def on_train_batch_end(self, *_):
            self.on_train_start()

    head = fit(dataset_of(data, kind), model=Looking(), max_steps=4, save=tmp_path / "stopped")
    rest = fit(dataset_of(data, kind), tmp_path / "stopped", Looking(), max_steps=30)
    assert joined(head + rest) == joined(by_hand(dataset_of(data, kind), range(3)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("steps", [3, 10])
def test_epochs_go_on_from_a_state_that_the_user_loaded(data, kind, steps):
    first, second = dataset_of(data, kind), dataset_of(data, kind)
    first.set_epoch(2)
    list(islice(loader_of(first), steps))
    second.load_state_dict(first.state_dict())
    expected = joined(by_hand(dataset_of(data, kind), range(2, 6)))
    assert joined(fit(loader_of(second))) == expected[steps : 30 + steps // 10 * 10]


def test_a_wrapper_that_reads_on_a_thread_is_warned_of(data):
    class Threaded(Wrapper):
        def __iter__(self):
            with ThreadPoolExecutor(1) as pool:
                yield from pool.submit(list, self.dataset).result()

    with pytest.warns(ctrlab.DataWarning, match="without that wrapper"):
        fit(Threaded(dataset_of(data, "batches")))

"""Small training jobs under the real Lightning and Accelerate, written as their tutorials have them.

A job returns what one rank's training loop saw: for each pass, the row numbers of each batch.
"""

import logging
import warnings
from contextlib import contextmanager

import lightning
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from loading.datasets import dataset_of, joined, loader_of, rows_in

import ctrlab

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


@contextmanager
def advice():
    """Gives a list that afterwards holds ctrlab's warnings."""
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(warning.message) for warning in caught if warning.category is ctrlab.DataWarning]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.passes = {}
        self.validated = []

    def training_step(self, batch, _):
        self.passes.setdefault(self.current_epoch, []).append(rows_in(batch))
        return self.weight.sum()

    def validation_step(self, batch, _):
        self.validated.append(rows_in(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer_of(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    if torch.distributed.is_initialized():
        options |= {"strategy": "ddp", "devices": torch.distributed.get_world_size()}
    return lightning.Trainer(accelerator="cpu", enable_checkpointing="callbacks" in options, **quiet | options)


def fit(loader, resume=None, model=None, save=None, validation=None, **options):
    model = model or Recorder()
    trainer = trainer_of(**options if "max_steps" in options else {"max_epochs": 3} | options)
    trainer.fit(model, loader, validation, ckpt_path=resume)
    if save:
        trainer.save_checkpoint(save)
    return list(model.passes.values())


def saving_each_step(folder):
    return [ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1, auto_insert_metric_name=False)]


def lightning_stopped_twice(data, kind, how, folder):
    """Three epochs in one job, and again in three jobs that stop in the middle of the second epoch."""

    def loader():
        equal = {"equal_steps": True} if kind == "parquet" and torch.distributed.is_initialized() else {}
        return loader_of(dataset_of(data, kind, **equal), how)

    with advice() as warned:
        whole = fit(loader(), callbacks=saving_each_step(folder / "first"))
        first_stop = len(whole[0]) + 1
        second = fit(loader(), folder / f"first/{first_stop}.ckpt", callbacks=saving_each_step(folder / "second"))
        third = fit(loader(), folder / f"second/{first_stop + 2}.ckpt")
    pieces = joined(whole)[:first_stop] + joined(second)[:2] + joined(third)
    return {"whole": whole, "pieces": pieces, "warned": warned}


def prepare(loader, **configuration):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**configuration))
    return accelerator, accelerator.prepare(loader)


def passes_of(loader, count):
    return [[rows_in(batch) for batch in loader] for _ in range(count)]


def accelerate_epochs(data, kind, how, configuration=None, **settings):
    with advice() as warned:
        _, loader = prepare(loader_of(dataset_of(data, kind, **settings), how), **configuration or {})
        length = None if kind == "parquet" else len(loader)
        whole = passes_of(loader, 3)
    return {"whole": whole, "length": length, "warned": warned}


def accelerate_stopped(data, kind, folder, stop, stateful=None):
    """Three epochs, saved by `save_state` after `stop` steps and resumed by a new job."""

    def job():
        dataset = dataset_of(data, kind)
        accelerator, loader = prepare(loader_of(dataset, stateful or "loader"), use_stateful_dataloader=bool(stateful))
        if not stateful:
            accelerator.register_for_checkpointing(dataset)
        return accelerator, loader

    with advice() as warned:
        accelerator, loader = job()
        whole = []
        for epoch in range(3):
            whole.append([])
            for batch in loader:
                whole[-1].append(rows_in(batch))
                if len(joined(whole)) == stop:
                    accelerator.save_state(folder)
            if stop == f"after epoch {epoch}":
                accelerator.save_state(folder)
        accelerator.wait_for_everyone()
        accelerator, loader = job()
        accelerator.load_state(folder)
        resumed = passes_of(loader, 2)
    return {"whole": whole, "resumed": resumed, "warned": warned}

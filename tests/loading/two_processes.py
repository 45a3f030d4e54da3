"""`python two_processes.py FOLDER HOW...` runs jobs on two ranks, which each write FOLDER/<how>-<rank>.json.

Starting ranks is slow, so one start serves many jobs. So is importing Lightning, so each HOW is forked from one import.
"""

import json
import multiprocessing
import os
import sys
from itertools import islice
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent))
from loading import jobs
from loading.datasets import KINDS, ON_TWO_RANKS, dataset_of, loader_of, rows_in
from loading.jobs import advice, passes_of, prepare
from loopback import free_port

import ctrlab


def error_of(job):
    try:
        job()
    except ctrlab.Error as error:
        return str(error)


def under_lightning(folder):
    seen = {}
    for kind, how in [*ON_TWO_RANKS, ("lake", "bare")]:
        seen[f"{kind}, {how}"] = jobs.lightning_stopped_twice(folder / "even", kind, how, folder / f"{kind} {how}")
    for name, kind, settings in [
        ("unequal steps", "parquet", {}),
        ("equal_steps", "parquet", {"equal_steps": True}),
        ("unequal ranks", "recipe", {}),
        ("equal_ranks", "recipe", {"equal_ranks": True}),
        ("not distributed", "recipe", {"distributed": False}),
    ]:
        limit = {"limit_train_batches": 2} if name.startswith("unequal") else {}  # or else the job would hang
        with advice() as warned:
            whole = jobs.fit(loader_of(dataset_of(folder / "odd", kind, **settings)), max_epochs=1, **limit)
        seen[name] = {"whole": whole, "warned": warned}
    return seen


def under_accelerate(folder):
    even = folder / "even"
    seen = {}
    for kind in KINDS:
        for how in ("loader", "workers", "persistent"):
            seen[f"{kind}, {how}"] = jobs.accelerate_epochs(even, kind, how)
        seen[f"{kind}, odd"] = jobs.accelerate_epochs(folder / "odd", kind, "loader")
        with advice() as warned:
            dataset = dataset_of(folder / "odd", kind)
            seen[f"{kind}, unprepared"] = {"whole": passes_of(loader_of(dataset), 1), "warned": warned}
    seen["recipe, each reads"] = jobs.accelerate_epochs(
        folder / "round", "recipe", "workers", {"dispatch_batches": False}
    )
    seen["recipe, split"] = jobs.accelerate_epochs(even, "recipe", "loader", {"split_batches": True})
    seen["stateful"] = jobs.accelerate_epochs(even, "batches", "loader", {"use_stateful_dataloader": True})
    for kind in KINDS:
        seen[f"{kind}, stopped"] = jobs.accelerate_stopped(even, kind, folder / f"saved {kind}", 7)
        seen[f"{kind}, between"] = jobs.accelerate_stopped(even, kind, folder / f"between {kind}", "after epoch 0")

    dataset = dataset_of(even, "batches")
    dataset.set_epoch(2)
    head = [rows_in(batch) for batch in islice(dataset, 2)]
    state = dataset.state_dict()
    dataset = dataset_of(even, "batches")
    dataset.load_state_dict(state)
    _, loader = prepare(loader_of(dataset))
    rest = [(rows_in(batch), dataset.state_dict()) for batch in loader]
    seen["state of a plain loop"] = {"whole": [head + [rows for rows, _ in rest]]}
    dataset.load_state_dict(rest[0][1])
    seen["own state"] = error_of(lambda: iter(dataset))

    ragged = dataset_of(even, "parquet")
    ragged.varlen_feature("tags", "farm")
    _, loader = prepare(loader_of(ragged))
    if torch.distributed.get_rank() == 0:  # it fails before it sends anything
        seen["ragged"] = error_of(lambda: next(iter(loader)))
    return seen


def save(rank, seen):
    _, folder, how = sys.argv
    Path(folder, f"{how}-{rank}.json").write_text(json.dumps(seen))


def rank_of_a_group(rank, job, folder, made_before):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    torch.distributed.init_process_group("gloo")
    seen = job(folder)
    seen["made before"] = {name: passes_of(loader, 2) for name, loader in made_before.items()}
    save(rank, seen)


class Saving(jobs.Recorder):
    def on_train_end(self):
        save(self.global_rank, list(self.passes.values()))


def main(folder, how):
    sys.argv[1:] = [str(folder), how]  # with which Lightning's "ddp" starts this script again, as the second rank
    if how.startswith("ddp"):  # Lightning starts the ranks, after the dataset has been made
        jobs.fit(loader_of(dataset_of(folder / "even", "batches")), model=Saving(), strategy=how, devices=2)
        return
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    made_before = {kind: loader_of(dataset_of(folder / "even", kind), "workers") for kind in KINDS}
    resumed = dataset_of(folder / "even", "batches")
    resumed.load_state_dict(resumed.state_dict() | {"legs": [[2, 2]]})
    made_before["resumed"] = loader_of(resumed, "workers")
    job = {"lightning": under_lightning, "accelerate": under_accelerate}[how]
    torch.multiprocessing.start_processes(rank_of_a_group, (job, folder, made_before), nprocs=2, start_method="fork")


def each_in_a_fork(folder, hows):
    """Writes FOLDER/<how>.status. One that fails stops no other."""
    for how in hows:
        process = multiprocessing.get_context("fork").Process(target=main_with_a_log, args=(folder, how))
        process.start()
        process.join()
        (folder / f"{how}.status").write_text(str(process.exitcode))


def main_with_a_log(folder, how):
    with open(folder / f"{how}.log", "w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    main(folder, how)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    hows = sys.argv[2:]
    if len(hows) == 1:
        main(folder, hows[0])
    else:
        each_in_a_fork(folder, hows)

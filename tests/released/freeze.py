"""Writes what users can keep from release 0.1.0, with what that release made of each, and its interface.

    git worktree add ../ctrlab-0.1.0 80f3272
    PYTHONPATH=../ctrlab-0.1.0/lib:tests python tests/released/freeze.py

This is a record of how the frozen files were made. A test that fails on them has found a change that would hurt users:
mend the code, and leave the files as they are.
"""

import json
import os
import pickle
import re
import shutil
import zipfile
from contextlib import chdir, suppress
from importlib import import_module
from itertools import islice, product
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.orc
import pyarrow.parquet
from released import interface, scenarios, tunnel
from released.scenarios import plain, row_numbers
from released.thawing import FILES, INTERFACE, MODIFIED_NS, NOTEBOOKS, WRITTEN_IN

import ctrlab
from ctrlab import cli, features, federated, hashmap, logs, preparing, recipes, widedeep
from ctrlab.lab import shipped
from ctrlab.widedeep import checkpoints

PROTOCOLS = {"__call__", "__contains__", "__getitem__", "__getitems__", "__iter__", "__len__"}


def write_inputs():
    ctrlab.synth("train.txt", 240, seed=1)
    Path("numbers.txt").write_text("".join(f"{row} {row / 4} -{row * row}\n" for row in range(12)))
    for folder in ("parquet", "orc", "lake/ts=100", "lake/ts=200"):
        Path(folder).mkdir(parents=True)
    for number, rows in enumerate([tunnel.numbered(0, 23), tunnel.numbered(23, 50)]):
        pyarrow.parquet.write_table(rows, f"parquet/part-{number}.parquet", row_group_size=7)
        pyarrow.parquet.write_table(rows, f"lake/ts={number + 1}00/part.parquet", row_group_size=7)
        pyarrow.orc.write_table(rows, f"orc/part-{number}.orc")
    flat = tunnel.numbered(0, 50).append_column("request", [np.arange(50) // 5])
    flat = flat.append_column("age", [np.arange(50) // 5 + 20])
    features.write_compressed(flat, "compressed.parquet", shared={"request": ["age"]}, samples_per_row=10)

    for role in ("leader", "follower"):
        text = (shipped("notebooks") / f"parties/{role}.yaml").read_text()
        Path(f"{role}.yaml").write_text(text.replace("epochs: 1, batch_size: 256", "epochs: 2, batch_size: 32"))
    Path("private_leader.yaml").write_text(Path("leader.yaml").read_text() + "privacy: {label_dp: {eps: 2.0}}\n")

    for file in Path().rglob("*"):
        os.utime(file, ns=(MODIFIED_NS, MODIFIED_NS))
    ctrlab.prepare("train.txt", "prepared", min_count=2, split="8:1:1", split_by="row", quiet=True)
    logs.line_index("train.txt", "lines.npy")
    return {"word2id": recipes.build_word2id("train.txt", "word2id.pkl")}


def state_after(settings, steps, earlier=None, method="state_dict"):
    """With `steps` of None, the state after a whole pass."""
    dataset, loop = scenarios.loader(settings)
    dataset.set_epoch(2)
    if earlier:
        loop.load_state_dict(earlier)
    running = iter(loop)
    list(islice(running, steps))
    return getattr(loop, method)()


def loader_states():
    cases = {}

    def add(name, settings, state, method="load_state_dict"):
        dataset, loop = scenarios.loader(settings)
        dataset.set_epoch(2)
        getattr(loop, method)(state)
        cases[name] = {"settings": settings, "state": state, "method": method, "rest": row_numbers(loop)}
        cases[name]["next pass"] = row_numbers(loop)

    for source, order in product(["store", "text"], scenarios.ORDERS):
        settings = {"source": source, "shuffle": order}
        add(f"{source}, order {order}", settings, state_after(settings, 5))
    for order in scenarios.ORDERS:
        on_two = state_after({"shuffle": order, "rank": 0, "world_size": 2}, 2)
        on_three = state_after({"shuffle": order, "rank": 0, "world_size": 3}, 1, on_two)
        for rank in range(2):
            add(f"three legs, order {order}, rank {rank}", {"shuffle": order, "rank": rank, "world_size": 2}, on_three)
    for name, steps in {"before the first batch": 0, "after the last batch": 12, "after a pass": None}.items():
        add(f"store, {name}", {}, state_after({}, steps))
    settings = {"source": "text", "drop_last": True, "dense": "raw", "rank": 1, "world_size": 2}
    add("drop_last", settings, state_after(settings, 3))

    for kind, shuffle in product(["parquet", "orc", "compressed", "lake", "live lake", "odps"], [False, True]):
        settings = {"kind": kind, "shuffle": shuffle}
        add(f"{kind}, shuffle {shuffle}", settings, state_after(settings, 7, method="dump_io_state"), "load_io_state")
    for kind in ("parquet", "lake"):
        settings = {"kind": kind, "worker_idx": 1, "worker_num": 2, "equal_steps": True, "save_interval": 2}
        add(f"{kind}, equal steps", settings, state_after(settings, 3))
        add(f"{kind}, after a pass", {"kind": kind}, state_after({"kind": kind}, None))

    for name, source in {"store": {}, "parquet": {"kind": "parquet", "shuffle": True}}.items():
        for workers, steps in product([0, 2], [5, None]):
            settings = source | {"workers": workers}
            add(f"{name}, torchdata, {workers} workers, {steps or 'all'} steps", settings, state_after(settings, steps))
    return cases


class KilledError(Exception):
    pass


def killed_after(saves):
    """Ends a run once it has written so many checkpoint files."""
    save, written = checkpoints.save, []

    def save_then_die(*arguments):
        save(*arguments)
        written.append(arguments[0])
        if len(written) == saves:
            raise KilledError

    return mock.patch.object(checkpoints, "save", save_then_die)


def training_runs():
    store = ctrlab.Store("prepared")
    settings = widedeep.Settings(**scenarios.TRAINING)
    found = {"finished": widedeep.train(store, "widedeep/finished", settings, quiet=True)}
    found["predictions"] = widedeep.predict(widedeep.load("widedeep/finished", store), store.split("test"))
    with killed_after(4), suppress(KilledError):
        widedeep.train(store, "widedeep/killed", settings, quiet=True)
    longer = widedeep.Settings(**scenarios.TRAINING | {"epochs": 4})
    found["longer"] = widedeep.train(store, shutil.copytree("widedeep/finished", "scratch/longer"), longer, quiet=True)
    return plain(found)


def federated_runs():
    store = ctrlab.Store("prepared")
    found = {}
    for name, files in scenarios.PARTIES.items():
        with killed_after(6), suppress(KilledError):
            federated.federate(files, store, out=f"federated/{name}/killed", **scenarios.FEDERATING)
        finished = shutil.copytree(f"federated/{name}/killed", f"federated/{name}/finished")
        found[name] = federated.federate(files, store, out=finished, **scenarios.FEDERATING)
    return plain(found)


def saved_maps():
    """The tests know these contents."""
    keys = np.array([0, -1, 70, 2**31 - 1, -(2**31), 5])
    static = hashmap.StaticMap(10, np.int32, np.float32, value_dim=2)
    static.insert(keys, np.arange(12).reshape(6, 2) / 2)
    static.erase([5])
    static.save("static.map")
    dynamic = hashmap.DynamicMap(2, max_load=0.5)
    dynamic.index(keys << 32)
    dynamic.save("dynamic.map")


def pickles():
    objects = scenarios.objects()
    objects["batches"].set_epoch(1)
    objects["batches_with_state"].load_state_dict(state_after({}, 5))
    objects["parquet_with_state"].load_state_dict(state_after({"kind": "parquet", "shuffle": True}, 5))
    Path("pickles").mkdir()
    for name, thing in objects.items():
        Path(f"pickles/{name}.pkl").write_bytes(pickle.dumps(thing))
    return {name: plain(scenarios.CONTENTS[name](thing)) for name, thing in objects.items()}


def write_report():
    """Its pages, pictures and executed notebooks are large, and no code reads them: they are kept as empty files."""
    cli.main(["report", "train.txt", "--out", "report", "--preset", "smoke"])
    for folder in ("prepared", "work"):
        shutil.rmtree(f"report/{folder}")
    for file in Path("report").rglob("*.*"):
        if file.suffix == ".ipynb":
            file.write_text('{"metadata": {"papermill": {}}}')
        elif file.suffix != ".json":
            file.write_text("")


def released_names():
    """Every exported name, and the inner ones that a page, a notebook or a script uses."""
    root = shipped("notebooks").parent
    files = [root / "README.md", *root.glob("docs/*.md"), *root.glob("notebooks/*.ipynb")]
    files += [*root.glob("data_prep/*.py"), *root.glob("scripts/*.*")]
    texts = [file.read_text() for file in files]
    names = {"ctrlab.cli:main", "ctrlab.vocab:Column"}
    for package in (ctrlab, features, federated, hashmap, logs, preparing, recipes, widedeep):
        names |= {f"{package.__name__}:{name}" for name in package.__all__}
    for text in texts:
        for module, imported in re.findall(r"from (ctrlab[\w.]*) import ([\w, ]+)", text):
            for name, alias in re.findall(r"(\w+)(?: as (\w+))?", imported):
                try:
                    inner = import_module(f"{module}.{name}")
                except ImportError:
                    names.add(f"{module}:{name}")
                    continue
                used = re.findall(rf"\b{alias or name}\.(\w+)", text)
                names |= {f"{inner.__name__}:{attribute}" for attribute in used if hasattr(inner, attribute)}

    words = set(re.findall(r"[.`](\w+)", " ".join(texts)))
    for name in sorted(names):
        owner = interface.resolve(name)
        if isinstance(owner, type):
            is_inner = owner.__module__.startswith(("ctrlab.lab", "ctrlab.baselines", "ctrlab.federated"))
            names |= {f"{name}.{member}" for member in members(owner) if member in words or not is_inner}
    return sorted(names)


def members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("ctrlab")]
    return {name for base in own for name in vars(base) if not name.startswith("_") or name in PROTOCOLS}


def write_interface():
    attributes = {
        name: sorted(key for key in getattr(thing, "__dict__", ()) if not key.startswith("_"))
        for name, thing in scenarios.objects().items()
    }
    sections = {
        "names": {name: interface.parameters(interface.resolve(name)) for name in released_names()},
        "attributes": attributes,
        "flags": {command: interface.flags(command) for command in interface.COMMANDS},
    }
    lines = []
    for section, entries in sections.items():
        entry_lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
        lines.append(f' "{section}": {{\n' + ",\n".join(entry_lines) + "\n }")
    INTERFACE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def pack(folder, archive):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                packed.write(file, file.relative_to(folder))


def main():
    WRITTEN_IN.mkdir()
    with chdir(WRITTEN_IN), tunnel.serving(scenarios.ODPS_ROWS):
        expected = write_inputs()
        expected |= {"widedeep": training_runs(), "federated": federated_runs(), "pickles": pickles()}
        Path("expected.json").write_text(json.dumps(expected))
        Path("states.pkl").write_bytes(pickle.dumps(loader_states()))  # torchdata's states are not JSON
        saved_maps()
        write_report()
        write_interface()
        shutil.rmtree("scratch")
    pack(WRITTEN_IN, FILES)
    pack(shipped("notebooks"), NOTEBOOKS)
    shutil.rmtree(WRITTEN_IN)


if __name__ == "__main__":
    main()

"""Not a test: times an epoch of two processes on loopback, in turn with the same nets unsplit and with `ctrlab train`.

python tests/federated/speed.py LEADER.yaml FOLLOWER.yaml STORE CERTIFICATES [BATCH_SIZE ...]

CERTIFICATES is a folder with leader.pem, leader.key, follower.pem and follower.key.
"""

import contextlib
import io
import multiprocessing
import re
import socket
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import torch
import yaml

import ctrlab
from ctrlab import federated, widedeep
from ctrlab.lab import measure
from ctrlab.training.optimizers import RULES, Optimizer

REPEATS = 5
THREADS = torch.get_num_threads()


def parties(files, store, batch_size):
    contents = [yaml.safe_load(Path(file).read_bytes()) for file in files]
    schedule = {"hyper_parameters": {"epochs": 2, "batch_size": batch_size}}
    return federated.wide_deep_pair([federated.Config.parse(content | schedule) for content in contents], store)


def apart(number, port, keys, *setting):
    """The second epoch's seconds, as the party prints them."""
    torch.set_num_threads(max(1, THREADS // 2))
    party, other = parties(*setting)[number], ("follower", "leader")[number]
    files = federated.Certificates(keys / f"{party.role}.pem", keys / f"{party.role}.key", keys / f"{other}.pem")
    with contextlib.redirect_stderr(io.StringIO()) as said:
        federated.run_apart(party, federated.Connection(("127.0.0.1", port), number == 0, files))
    return [float(seconds) for seconds in re.findall(r"epoch 2: ([0-9.]+) s", said.getvalue())]


def unsplit_step(leader, follower):
    top, bottom = leader.nets[0].module, follower.nets[0].module
    weights = dict(torch.nn.ModuleList([top, bottom]).named_parameters())
    wide = {name: weight for name, weight in weights.items() if "wide" in name}
    groups = zip(leader.nets[0].config.opts, (wide, {n: w for n, w in weights.items() if n not in wide}), strict=True)
    optimizers = [Optimizer(RULES[opt.type](**opt.hyper_parameters), group) for opt, group in groups]
    sens = leader.nets[0].config.opts[0].grads[0].sens

    def step(batch):
        wide_part, deep_part, *penalty = bottom(*bottom.tower.fields(batch)).values()
        *_, loss = top(*top.tower.fields(batch), wide_part, deep_part, batch.label[:, None]).values()
        gradients = torch.autograd.grad(sens * sum(penalty, loss), list(weights.values()))
        for optimizer in optimizers:
            optimizer.step(dict(zip(weights, gradients, strict=True)))

    return step


def second_epoch(step, store, batch_size):
    torch.set_num_threads(THREADS)
    batches = ctrlab.Batches(store.split("train"), batch_size)
    return [measure.seconds(lambda: list(map(step, batches))) for _ in range(2)][-1]


def main(leader, follower, path, keys, *batch_sizes):
    store, runs = ctrlab.Store(path), []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for batch_size in [int(size) for size in batch_sizes or [256] for _ in range(REPEATS)]:
            with socket.create_server(("127.0.0.1", 0)) as server:
                setting = (server.getsockname()[1], Path(keys), (leader, follower), store, batch_size)
            following = pool.submit(apart, 1, *setting)
            (split,) = apart(0, *setting)
            following.result()
            joined = second_epoch(unsplit_step(*parties(*setting[2:])), store, batch_size)
            single = second_epoch(widedeep.Learner(widedeep.WideDeep(widedeep.Fields(store))).step, store, batch_size)
            seconds = {"batch size": batch_size, "two processes": split, "unsplit": joined, "ctrlab train": single}
            runs.append(seconds | {"to unsplit": split / joined, "to ctrlab train": split / single})
    print(measure.summarise(pd.DataFrame(runs), "to unsplit", "batch size").round(2).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The real command in real processes, forked from one that has already paid for importing torch."""

import itertools
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path

import torch

from ctrlab import cli
from ctrlab.training.optimizers import Optimizer

LOOPBACK_INTERFACE = socket.if_nameindex()[0][1]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["ctrlab.cli", "ctrlab.federated.command"])


def _main(argv, log, environment, killed_at):
    os.environ.update(environment)
    torch.set_num_threads(1)
    step, calls = Optimizer.step, itertools.count(1)

    def step_or_die(self, gradients):
        if next(calls) == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        step(self, gradients)

    Optimizer.step = step_or_die
    with open(log, "w", buffering=1) as sys.stderr, open(os.devnull, "w") as sys.stdout:
        status = cli.main(argv)
    os._exit(status)


class Command:
    """`killed_at` is the update, counted over all optimizers, before which the process gets SIGKILL."""

    def __init__(self, *argv, log, environment=None, killed_at=None):
        self._log = Path(log)
        arguments = (list(map(str, argv)), log, environment or {}, killed_at)
        self._process = _context.Process(target=_main, args=arguments, daemon=True)
        self._process.start()

    def wait(self, seconds=90):
        """Its exit status and what it wrote to standard error."""
        self._process.join(seconds)
        hung = self._process.is_alive()
        self._process.kill()
        assert not hung, self._log.read_text()
        return self._process.exitcode, self._log.read_text()

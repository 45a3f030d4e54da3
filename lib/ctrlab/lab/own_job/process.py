"""The notebook's side of the user's job: starting its process, asking it for runs, and ending it."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctrlab.lab.own_job.naming import FOLDER_VARIABLE

_GLANCE_SECONDS = 0.2
_SECONDS_TO_END = 5


@dataclass(frozen=True)
class OwnJob:
    """Without a `loader`, the step gets `Batches` of `batch_size`. Without a `step`, it is a sleep of `step_ms`."""

    loader: str
    step: str
    batch_size: int
    step_ms: float
    patience_s: float

    @property
    def is_given(self) -> bool:
        return bool(self.loader or self.step)


class JobProcess:
    """It starts at the first run. After a failure, every run gives that failure in place of its measurements."""

    def __init__(self, job: OwnJob, store: Path, output: Path) -> None:
        """What the user's code prints goes to the file `output`. It may hold rows, so it is no part of the page."""
        self._job = job
        self._store = store
        self._output = output
        self._process: subprocess.Popen[bytes] | None = None
        self._facts: dict[str, Any] = {}

    def run(self, request: str, *arguments: Any) -> dict[str, Any]:
        """`request` names a method of `worker.Job`."""
        job = self._job
        if self._process is None:
            self._start()
            self._facts |= self._ask("loader" if job.loader else "", "load", job.loader, self._store, job.batch_size)
            self._facts |= self._ask("step" if job.step else "", "first_step", job.step, job.step_ms)
        suspects = ["loader"] if request == "with_their_loader" else []
        if job.step:
            suspects.append("step")
        measured = self._ask(" or ".join(suspects), request, *arguments)
        if "failure" in measured:
            self._facts |= measured
        return self._facts | measured

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs, open(self._output, "wb") as output:
            self._process = subprocess.Popen(
                # With -P, a file of the user's cannot take the place of a module that we import.
                [sys.executable, "-P", "-u", "-m", "ctrlab.lab.own_job.worker", str(theirs.fileno())],
                cwd=os.environ.get(FOLDER_VARIABLE),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that its workers can be ended with it
            )

    def _ask(self, suspect: str, request: str, *arguments: Any) -> dict[str, Any]:
        """`suspect` is the user's code that the request runs, if any."""
        if "failure" in self._facts:
            return {}
        assert self._process
        until = time.monotonic() + self._job.patience_s
        with suppress(EOFError, ConnectionError):
            self._connection.send((request, arguments))
            while True:
                # Its workers hold the connection open after it has died, so we also watch the process itself.
                has_ended = self._process.poll() is not None
                if self._connection.poll(_GLANCE_SECONDS):
                    return self._connection.recv()
                if has_ended:
                    break
                if time.monotonic() > until:
                    cause = f"it gave no answer in {self._job.patience_s:g} s. If it needs longer, raise `patience_s`."
                    return self._failure(suspect, cause)
        status = self._process.wait()
        ending = f"got a signal ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        return self._failure(suspect, f"its process {ending}. What it printed is in work/{self._output.name}.")

    def _failure(self, role: str, cause: str) -> dict[str, Any]:
        self.close(seconds=0)
        return {"failure": {"role": role, "cause": cause, "details": ""}}

    def close(self, seconds: float = _SECONDS_TO_END) -> None:
        """It gets that long to tidy up, as a DataLoader does with its shared memory."""
        if self._process is None or self._connection.closed:
            return
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

"""A process of its own for each method, so that none inherits another's memory, and two checkouts can take turns."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

import ctrlab
from ctrlab.errors import Error
from ctrlab.lab import measure

LIB = Path(ctrlab.__file__).parent.parent
_SAMPLE_SECONDS = 0.01

# This is text, as another checkout has no such module. It calls the function once for each line that it is sent.
_PROGRAM = """
import inspect, json, pkgutil, resource, sys, time, warnings
name, arguments, open_files = json.loads(sys.argv[1])
if open_files:
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
warnings.simplefilter("ignore", UserWarning)
function = pkgutil.resolve_name(name)
if "sync" not in inspect.signature(function).parameters:  # the first release never forces a store to disk
    arguments.pop("sync", None)
for _ in sys.stdin:
    start = time.perf_counter()
    function(**arguments)
    print(time.perf_counter() - start, flush=True)
"""


class Worker:
    def __init__(self, process: subprocess.Popen[str], function: str, out: Path | None) -> None:
        self._process = process
        self._function = function
        self._out = out

    def run(self) -> dict[str, float]:
        """One call, timed inside the process. What it wrote is removed before the disk can get busy with it."""
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")
        answer = self._process.stdout.readline()
        if self._out:
            shutil.rmtree(self._out, ignore_errors=True)
        if not answer:
            raise Error(f"{self._function} ended with status {self._process.wait()} while it was being measured")
        return {"seconds": float(answer)}

    def peak_bytes(self) -> int:
        """The most private memory that the process holds during one call, its libraries included."""
        process = psutil.Process(self._process.pid)
        peak = 0
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(self.run)
            while not call.done():
                with suppress(psutil.Error, OSError):  # `result` says why the process has ended
                    peak = max(peak, measure.private_bytes(process))
                wait([call], _SAMPLE_SECONDS)
        call.result()
        return peak


@contextmanager
def worker(function: str, arguments: dict[str, Any], lib: Path = LIB, open_files: int = 0) -> Iterator[Worker]:
    """`function` is "module:name", with ctrlab taken from `lib`. `open_files` limits those, unless it is 0."""
    task = json.dumps([function, arguments, open_files], default=str)
    command = [sys.executable, "-P", "-c", _PROGRAM, task]
    environment = os.environ | {"PYTHONPATH": str(lib)}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            yield Worker(process, function, arguments.get("out"))
        finally:
            process.kill()

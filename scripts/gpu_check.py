"""Tests and times the hash maps on a GPU within ten minutes, with no network, and records the results.

Steps run in stages, in order of value. Each is a process with a log and a deadline, so one that fails or hangs does not
stop the next, and the record is written anew as each ends. gpu_kit.py packs the packages that a machine may lack.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import gpu_kit
from gpu_kit import ROOT

from ctrlab.util.files import digest, local_path, write_json

RECORD = "06_gpu_check.json"
FORMAT = 1
# The share of the time by which each stage must end. What one leaves goes to the next.
STAGES = {"agree": 0.32, "race": 0.70, "batches": 0.80, "sanitize": 0.96}
RELEASED_STAGES = {"suite": "agree", "measure": "race"}  # their names in 0.1.0
GRACE_SECONDS = 5  # between an interrupt, on which pytest reports what it has, and the kill
LOG_LINES = 12  # printed of a step that did not pass, since the logs of a borrowed machine may not outlive it
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
SANITIZER += ["--launch-timeout", "0"]  # or it gives up on a Python that is slow to make its first CUDA call
# The other kernels read slots beside atomics by design: see probing.cu.
SANITIZERS = {"memcheck": [], "synccheck": [], "racecheck": ["--kernel-name", "kns=deal_to"]}
STEPS = [sys.executable, str(ROOT / "scripts" / "gpu_steps.py")]
REHEARSAL = ROOT / "tests" / "hashmap" / "rehearsal"

# Each step's files and the tests to pick from them, in full and in a smoke run.
_MAPS = ["test_against_dict.py", "test_hard_cases.py"]
TESTS = {
    "agree": ([*_MAPS, "test_cuda.py", "test_interface.py"], "gpu", "gpu and repeats_do_not_grow"),
    "survive": (["test_survival.py"], "gpu", "gpu and no_memory"),
    "batches": (["../loading/test_batches.py", "../loading/test_lists.py"], "reach_the_device", "reach_the_device"),
    "sanitize": (_MAPS, "gpu and not gibibytes", "gpu and repeats_do_not_grow"),
}


@dataclass
class Step:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


class Check:
    def __init__(self, args: argparse.Namespace) -> None:
        self._start = time.monotonic()
        self._seconds = 60 * args.minutes
        self._smoke = args.smoke
        self._out = args.out
        self._timings = self._out / "timings.json"
        self._out.mkdir(parents=True, exist_ok=True)
        _set_environment(args)
        card = _describe_card()
        # The record of a rehearsal or a smoke run goes nowhere that the notebook looks by itself.
        self.record_file = (self._out if card["stand_in"] or args.smoke else args.record) / RECORD
        heading = {"format": FORMAT, **card, "smoke": args.smoke, "code": _code_digest()}
        self.record = _continued(self.record_file, heading)
        print(f"Checking on {card['card']}, with CuPy {card['cupy']}. Logs go to {self._out}.")
        if missing := " ".join(gpu_kit.missing()):
            remedy = f'make gpu-kit ARGS="--python {gpu_kit.PYTHON} {missing}"'
            print(f"Steps that need a missing package will fail. Where there is a network, pack them with: {remedy}")

    def _tests(self, name: str, kind: str) -> list[str]:
        files, in_full, in_smoke = TESTS[kind]
        command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]
        command += [f"--junitxml={self._out / name}.xml", f"--basetemp={self._out / 'temporary'}-{name}"]
        command += ["-k", in_smoke if self._smoke else in_full]
        return command + [os.path.normpath(ROOT / "tests" / "hashmap" / file) for file in files]

    def steps(self, stage: str, stages: list[str]) -> list[Step]:
        """Those of a stage run at once. cuCollections is compiled beside the tests, so that a race runs alone."""
        architecture = self.record["architecture"]
        if stage == "agree":
            steps = [Step(name, self._tests(name, name)) for name in ("agree", "survive") if "agree" in stages]
            if "race" in stages:
                steps.append(Step("build", [*STEPS, "build", architecture]))
            return steps
        if stage not in stages:
            return []
        if stage == "race":
            sizes = ["4000", "1"] if self._smoke or self.record["stand_in"] else ["100000000", "5"]  # slots, repeats
            return [Step("race", [*STEPS, "race", architecture, *sizes, str(self._timings)])]
        if stage == "batches":
            return [Step("batches", self._tests("batches", "batches"))]
        return [
            Step(tool, [*SANITIZER, "--tool", tool, *options, *self._tests(tool, "sanitize")], {"CTRLAB_NO_POOL": "1"})
            for tool, options in SANITIZERS.items()
        ]

    def run(self, steps: list[Step], share: float) -> None:
        began = time.monotonic()
        deadline = self._start + share * self._seconds
        running: dict[str, subprocess.Popen[bytes]] = {}
        try:
            for step in steps:
                for earlier in (f"{step.name}.log", f"{step.name}.xml"):
                    (self._out / earlier).unlink(missing_ok=True)
                if shutil.which(step.command[0]):
                    running[step.name] = self._launch(step)
                else:
                    self._save(step.name, "skipped", 0, f"{step.command[0]} is not on the PATH")
            while running and time.monotonic() < deadline:
                time.sleep(0.05)
                for name, process in list(running.items()):
                    if process.poll() is not None:
                        del running[name]
                        self._ended(name, "failed" if process.returncode else "passed", began)
        finally:  # after Ctrl-C too
            _stop(list(running.values()))
            for name in running:
                self._ended(name, "cut short", began)

    def _launch(self, step: Step) -> subprocess.Popen[bytes]:
        if step.name == "race":
            self._timings.unlink(missing_ok=True)
        with (self._out / f"{step.name}.log").open("wb") as log:
            environment = os.environ | step.environment
            return subprocess.Popen(step.command, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0)

    def _ended(self, name: str, outcome: str, began: float) -> None:
        counts = _count_tests(self._out / f"{name}.xml")
        if counts:
            detail = ", ".join(f"{count} {what}" for what, count in counts.items() if count) or "no test ended"
            if outcome == "passed" and counts["skipped"]:
                outcome = "partly skipped" if counts["passed"] else "skipped"
            if outcome == "failed" and not counts["failed"]:
                detail += f", but see {name}.log"
        else:
            detail = _last_line((self._out / f"{name}.log").read_text(errors="replace"))
        if name == "race" and self._timings.exists():
            self.record |= json.loads(self._timings.read_bytes())
        self._save(name, outcome, round(time.monotonic() - began), detail)

    def unpassed(self, names: set[str]) -> list[str]:
        """On a card a skipped step has proved nothing. A rehearsal must skip some, as torch has no stand-in."""
        accepted = ["passed", "skipped", "partly skipped"] if self.record["stand_in"] else ["passed"]
        outcomes = {step["step"]: step["outcome"] for step in self.record["steps"]}
        return [name for name in sorted(names) if outcomes[name] not in accepted]

    def print_end_of_log(self, name: str) -> None:
        log = self._out / f"{name}.log"
        if log.exists():
            lines = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
            print(f"\nThe end of {log}:", *(line[:200] for line in lines), sep="\n    ", flush=True)

    def _save(self, name: str, outcome: str, seconds: int, detail: str) -> None:
        others = [step for step in self.record["steps"] if step["step"] != name]
        self.record["steps"] = [*others, {"step": name, "outcome": outcome, "seconds": seconds, "detail": detail}]
        self.record["date"] = date.today().isoformat()
        for file in {self.record_file, self._out / RECORD}:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_json(file, self.record)
        print(f"{name:<10}{outcome:<15}{seconds:>4} s  {detail}", flush=True)


def _prepend(variable: str, *folders: Path) -> None:
    os.environ[variable] = os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get(variable)])])


def _set_environment(args: argparse.Namespace) -> None:
    """Of every step."""
    packages, headers = gpu_kit.unpack(args.kit, args.out / "kit")
    _prepend("PYTHONPATH", ROOT / "lib", packages)
    sys.path.append(str(packages))
    if headers.exists():
        os.environ.setdefault("CUCO_INCLUDE", str(headers))
    if args.rehearse:
        _prepend("PYTHONPATH", REHEARSAL, ROOT / "tests")
        _prepend("PATH", REHEARSAL)
        os.environ["CUCO_INCLUDE"] = str(REHEARSAL)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a real card's tensors and the stand-in's arrays would not mix
        os.environ["XDG_CACHE_HOME"] = str(args.out / "cache")
    os.environ["CTRLAB_REQUIRE_GPU"] = "1"  # a test that finds no card fails, where it would skip
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the machine's own plug-ins are none of ours
    os.environ["PYTHONUNBUFFERED"] = "1"


def _describe_card() -> dict[str, Any]:
    asked = subprocess.run([*STEPS, "describe_card"], capture_output=True, text=True)
    if asked.returncode:
        sys.exit(
            f"{sys.executable} finds no GPU through CuPy ({_last_line(asked.stderr)}). Set PYTHON to one that has "
            "CuPy, or GPU=cuda12 or GPU=cuda13 to install it. To try the check without a card, give ARGS=--rehearse."
        )
    return json.loads(asked.stdout.splitlines()[-1])


def _code_digest() -> str:
    files = sorted(file for file in (ROOT / "lib/ctrlab/hashmap").iterdir() if file.suffix in (".py", ".cu"))
    return digest([file.read_text(encoding="utf-8") for file in files])


def _continued(file: Path, heading: dict[str, Any]) -> dict[str, Any]:
    """An earlier record goes on if it is of the same card and code, so stages can be run one at a time."""
    with suppress(OSError, ValueError):
        earlier = json.loads(file.read_bytes())
        if heading.items() <= earlier.items():
            return earlier
    return heading | {"steps": [], "slots": 0, "runs": []}


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    """Each leads a group, which holds its compilers too."""
    for process in processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _count_tests(report: Path) -> dict[str, int]:
    """Nothing if the step is not pytest, or did not get as far as its report."""
    try:
        suite = ElementTree.parse(report).getroot()[0].attrib
    except (OSError, ElementTree.ParseError):
        return {}
    failed = int(suite["failures"]) + int(suite["errors"])
    skipped = int(suite["skipped"])
    return {"passed": int(suite["tests"]) - failed - skipped, "failed": failed, "skipped": skipped}


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:300]


def _parse() -> argparse.Namespace:
    def folder(text: str) -> Path:
        return local_path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", help=f"any of {', '.join(STAGES)}; by default all")
    add("--minutes", type=float, default=10, help="the most that the whole check may take")
    add("--out", type=folder, default=os.environ.get("GPU_CHECK_WORK", "reports/gpu-check"), help="for the logs")
    add("--record", type=folder, default=os.environ.get("GPU_CHECK_FIGURES", "figures"), help=f"for {RECORD}")
    add("--kit", type=folder, default=gpu_kit.KIT, help="what gpu_kit.py packed")
    add("--smoke", action="store_true", help="tiny races, and few tests")
    add("--rehearse", action="store_true", help="on stand-ins for the card and its tools, with tiny races")
    args = parser.parse_args()
    args.smoke |= os.environ.get("GPU_CHECK_PRESET") == "smoke"
    args.stages = [RELEASED_STAGES.get(stage, stage) for stage in args.stages] or list(STAGES)
    if unknown := set(args.stages) - set(STAGES):
        parser.error(f"the stages are {', '.join(STAGES)}, not {min(unknown)}")
    return args


def main() -> int:
    args = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the steps are stopped then too
    # A shell starts a background job with SIGINT ignored. The steps would inherit that, and die without a report.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    check = Check(args)
    names = set()
    for stage, share in STAGES.items():
        steps = check.steps(stage, args.stages)
        names |= {step.name for step in steps}
        check.run(steps, share)
    unpassed = check.unpassed(names)
    for name in unpassed:
        check.print_end_of_log(name)
    if "race" in names:
        subprocess.run([*STEPS, "print_ratios", check.record_file])
    if check.record["stand_in"]:
        print(f"\nThis was a rehearsal. Nothing ran on a GPU, and the times in {check.record_file} mean nothing.")
    else:
        print(f"\nRecorded in {check.record_file}. Notebook 06 draws the one in figures/.")
    if unpassed:
        print(f"These steps did not pass: {', '.join(unpassed)}.")
    return 1 if unpassed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Stopped. The steps that had ended are recorded.")

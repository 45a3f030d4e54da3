"""Run the notebooks on a log. Whatever can be checked is checked before the log is prepared.

The report is written anew after each notebook, so an interrupted run leaves a whole report of those that ended.
"""

import json
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ctrlab.errors import UsageError
from ctrlab.lab import kernel, measure
from ctrlab.lab.chosen_log import ChosenLog, absolute, find_config, refuse_credentials
from ctrlab.lab.notebooks import Notebook, choose, parameters_for
from ctrlab.lab.own_job.naming import FOLDER_VARIABLE, check_name
from ctrlab.lab.page import OWN_FAILURE, PAGE_VARIABLE
from ctrlab.lab.report import folder, pages, plan_file
from ctrlab.lab.report.about_log import describe_log
from ctrlab.lab.report.code import advised_code, view_code
from ctrlab.lab.report.command import PLAN_FILE, advised_command
from ctrlab.lab.report.plan import LOADER_NOTEBOOK, PRICING_NOTEBOOK, PROFILE_NOTEBOOK, make_plan
from ctrlab.lab.report.redacting import Redactor
from ctrlab.lab.whole_log import WholeLog
from ctrlab.util.files import PathLike, local_path, replacing, write_json
from ctrlab.util.sockets import short_temporary_folder
from ctrlab.util.urls import is_url

_PACKAGES = "ctrlab numba numpy torch pandas pyarrow polars h5py matplotlib papermill cupy-cuda12x cupy-cuda13x"
_FIRST = (PROFILE_NOTEBOOK, PRICING_NOTEBOOK)  # the top of the front page is theirs
_NO_FINDINGS = {"decision": "", "limits": "", "figure": "", "code": "", "skipped": [], "values": {}, "busy": False}


def make_report(
    logs: Sequence[str],
    out: PathLike,
    preset: str,
    only: Sequence[str],
    typed: Mapping[str, str],
    layout: dict[str, Any],
    title: str | None = None,
) -> list[str]:
    """Returns what failed. Other notebooks' results and the title stay, if they are of this log and this machine."""
    out = local_path(out)
    notebooks = sorted(choose(only), key=lambda notebook: notebook.name not in _FIRST)
    _check_own_job(notebooks, typed)
    parameters = parameters_for(notebooks, preset, typed)
    for log in logs:
        refuse_credentials(log)
    if layout and not logs:
        raise UsageError("--config and the layout options describe a log, and none was given")
    if "config" in layout:
        layout = layout | {"config": _checked_config(layout["config"], out)}
    whole = WholeLog(ChosenLog.of(logs, out / "prepared", layout), out / "work")
    folder.refuse_to_overwrite(out, notebooks)
    short_temporary_folder()  # raises if there is none
    hardware = measure.hardware()
    if hardware["gpu"] and not find_spec("cupy"):
        _tell(f"Found {hardware['gpu']} but not CuPy. To measure on it: make report GPU=cuda13 (or GPU=cuda12).")

    started = time.perf_counter()
    store = whole.store if logs else None
    given_paths = [*(local_path(log) for log in logs if not is_url(log)), *(notebook.path for notebook in notebooks)]
    if "config" in layout:
        given_paths.append(Path(layout["config"]))
    redactor = Redactor(out, store, [path.parent for path in given_paths])
    report: folder.Report = {
        "version": folder.VERSION,
        "preset": preset,
        "log": redactor.apply(describe_log(whole, time.perf_counter() - started)) if store else None,
        "hardware": hardware,
        "versions": measure.versions(*_PACKAGES.split()),
    }
    report["title"] = folder.earlier_title(out, report) if title is None else title
    measurements, used_parameters = folder.make_room(out, report, notebooks, _tell)

    def publish() -> None:
        report["date"] = datetime.now().astimezone().isoformat(timespec="seconds")
        report["seconds"] = time.perf_counter() - started
        report["busy"] = any(result.get("busy") for result in measurements.values())
        report["pending"] = [notebook.name for notebook in notebooks if notebook.name not in measurements]
        report.update(_advise(measurements, report["log"], whole, out))
        report["parameters"] = redactor.apply(used_parameters)
        report["measurements"] = dict(sorted(measurements.items()))
        write_json(out / "results.json", report)
        pages.write_pages(report, out)

    publish()
    for number, notebook in enumerate(notebooks, 1):
        _tell(f"[{number}/{len(notebooks)}] {notebook.name} ...", end=" ")
        used_parameters[notebook.name] = parameters[notebook.name] | _set_by_the_report(notebook, logs, out, layout)
        result = _run(notebook, used_parameters[notebook.name], out, redactor)
        measurements[notebook.name] = result | {"preset": preset}
        publish()
        if notebook.name in _FIRST and report["pending"] and report["pending"][0] not in _FIRST:
            _tell(f"A first front page is ready, and grows with each notebook: {out.absolute() / 'index.html'}")
    return _failures({notebook.name: measurements[notebook.name] for notebook in notebooks})


def _checked_config(config: str, out: Path) -> str:
    path = find_config(config)
    if (out / PLAN_FILE).exists() and (out / PLAN_FILE).samefile(path):
        raise UsageError(f"the report would overwrite {config}. Give --config a copy of it, or choose another --out.")
    return path


def _check_own_job(notebooks: list[Notebook], typed: Mapping[str, str]) -> None:
    """A notebook of the user's own may mean something else by these names, unless it is a copy of ours."""
    timing = [notebook for notebook in notebooks if "job_s" in notebook.defaults]
    for role in ("loader", "step"):
        if typed.get(role) and timing:
            check_name(role, typed[role])
        elif role in typed and not any(role in notebook.defaults for notebook in notebooks):
            raise UsageError(f"--{role} is timed by notebooks 04 and 05. Add one of them to --only.")


def _advise(
    measurements: Mapping[str, folder.Result], log: dict[str, Any] | None, whole: WholeLog, out: Path
) -> dict[str, Any]:
    """Writes the plan's file. Returns the plan, and what applies it once there is any advice or 09 has none."""
    logs = whole.chosen.files
    as_given = whole.chosen.as_given
    plan = make_plan(measurements, log, as_given)
    settings = plan_file.applied(plan, as_given, whole.store.description if logs else None)
    training_rows = view_code(plan.views, "split" in settings)
    with replacing(out / PLAN_FILE) as draft:
        draft.write_text(plan_file.as_yaml(settings, plan, training_rows), encoding="utf-8")

    loading = measurements.get(LOADER_NOTEBOOK, {})
    loader_code = "" if loading.get("error") else loading.get("code", "")
    if not (plan.settings or loader_code or PRICING_NOTEBOOK in measurements):
        return {"plan": asdict(plan), "command": None, "code": ""}
    code = advised_code(logs, out, training_rows, loader_code)
    return {"plan": asdict(plan), "command": advised_command(logs, out), "code": code}


def _failures(results: Mapping[str, folder.Result]) -> list[str]:
    failed = [name for name, result in results.items() if result["error"]]
    if any(OWN_FAILURE in result["values"] for result in results.values()):
        failed.append("your loader or step")
    return failed


def _tell(message: str, end: str = "\n") -> None:
    print(message, end=end, file=sys.stderr, flush=True)


def _set_by_the_report(notebook: Notebook, logs: Sequence[str], out: Path, layout: dict[str, Any]) -> dict[str, Any]:
    if notebook.is_own:  # it runs in its own folder
        logs = [absolute(log) for log in logs]
        out = out.absolute()
    data = list(logs) if len(logs) > 1 else "".join(logs)  # as a reader would write it in the parameters cell
    return {"data": data, "out": str(out), "layout": layout}


def _run(notebook: Notebook, parameters: dict[str, Any], out: Path, redactor: Redactor) -> folder.Result:
    """What the notebook's `Page` wrote, and how the run went. Only the terminal gets an error in full."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as private:
        target = Path(private, notebook.path.name)
        its_folder = notebook.path.parent if notebook.is_own else None
        variables = {PAGE_VARIABLE: str(out.absolute() / notebook.name), FOLDER_VARIABLE: str(Path.cwd())}
        error = kernel.execute(notebook.path, target, parameters, its_folder, variables)
        executed = redactor.notebook(json.loads(target.read_bytes()))
    (out / "notebooks").mkdir(exist_ok=True)
    write_json(out / "notebooks" / notebook.path.name, executed)

    results_file = out / "results" / f"{notebook.name}.json"
    own_failure = None
    if results_file.exists():
        written = json.loads(results_file.read_text())
        findings = redactor.apply(written)
        if own_failure := written["values"].get(OWN_FAILURE):
            findings["values"][OWN_FAILURE] = redactor.message(own_failure)
        write_json(results_file, findings)
    else:
        findings = _NO_FINDINGS | {"figures": pages.exported_figures(executed)}
        if error is None and not notebook.is_own:
            error = "it stopped before its decision"
    result = findings | {
        "question": redactor.apply(notebook.question),
        "own": notebook.is_own,
        "takes_data": "data" in notebook.defaults,
        "error": error and redactor.message(error),
        "seconds": time.perf_counter() - started,
    }
    _tell(f"failed: {error}" if error else _outcome(result))
    if own_failure:
        _tell(f"      {own_failure}")
    return result


def _outcome(result: folder.Result) -> str:
    busy = ", while the machine was busy with other work" if result["busy"] else ""
    skipped = [f"      skipped {what_and_why}" for what_and_why in result["skipped"]]
    return "\n".join([f"{result['seconds']:.0f} s{busy}", *skipped])

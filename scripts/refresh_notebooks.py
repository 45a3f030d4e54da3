"""Run the notebooks on synthetic rows, save their outputs in them, and renew the figures that the docs show."""

import argparse
import json
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import nbformat
import saved_outputs

from ctrlab.errors import Error
from ctrlab.lab import kernel
from ctrlab.lab.notebooks import Notebook, choose
from ctrlab.util.files import replacing
from ctrlab.util.progress import say

ROOT = Path(__file__).resolve().parent.parent


def chosen(names: list[str]) -> list[Path]:
    start = [ROOT / "notebooks/start.ipynb"] if "start" in names or not names else []
    others = [name for name in names if name != "start"]
    if names and not others:
        return start
    return start + [notebook.path for notebook in choose(others)]


def figures_in_docs(root: Path) -> set[str]:
    pages = [*root.glob("*.md"), *root.glob("docs/*.md")]
    return {name for page in pages for name in re.findall(r"figures/(\w+\.(?:png|svg))\)", page.read_text())}


def refresh(path: Path, root: Path, keep_busy: bool = False) -> list[str]:
    """Runs in the current folder. Returns the faults of the run, and changes nothing if there are any."""
    executed = Path(f"executed-{path.name}")
    error = kernel.execute(path, executed, {})
    if error:
        return [error]
    notebook = saved_outputs.with_outputs(nbformat.read(path, as_version=4), nbformat.read(executed, as_version=4))
    faults = saved_outputs.faults(notebook)

    out = Path(Notebook(path).defaults["out"])
    results_file = out / "results" / f"{path.stem}.json"
    results = json.loads(results_file.read_text()) if results_file.exists() else {}  # start.ipynb measures nothing
    if results.get("busy") and not keep_busy:
        faults.append("the machine was busy. Run it again when it is idle, or give --keep-busy")
    if faults:
        return faults

    with replacing(path) as draft:
        nbformat.write(notebook, draft)
    # Recorded results are no notebook's figures, so they stay as they are.
    drawn = {figure["name"] for figure in results.get("figures", [])}
    for shown in map(Path, figures_in_docs(root)):
        if shown.stem in drawn:
            for name in (shown, shown.with_suffix(".csv")):
                shutil.copyfile(out / "figures" / name, root / "figures" / name)
    return []


def main() -> None:
    parser = argparse.ArgumentParser(prog="make notebooks ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NOTEBOOK", help="such as start or 04; all of them by default")
    parser.add_argument("--keep-busy", action="store_true", help="keep a run that other work disturbed")
    args = parser.parse_args()
    try:
        paths = chosen(args.names)
    except Error as error:
        parser.error(str(error))

    refused = []
    # Not in the temporary folder, which may be a RAM disk: some notebooks time the disk.
    (ROOT / "reports").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "reports") as folder, chdir(folder):
        for path in paths:
            faults = refresh(path, ROOT, args.keep_busy)
            say(f"{path.stem}: {'; '.join(faults) or 'refreshed'}")
            if faults:
                refused.append(path.stem)
    if refused:
        sys.exit(f"These were left as they were: {' '.join(refused)}")


if __name__ == "__main__":
    main()

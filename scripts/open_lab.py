"""What `make lab` runs: JupyterLab on start.ipynb, with one log named for all the notebooks."""

import argparse
import json
import os
import shlex
import sys

from ctrlab import cli
from ctrlab.errors import Error, UsageError
from ctrlab.lab import shipped
from ctrlab.lab.chosen_log import LAB_LOG, absolute, find_config, require_log


def described(data: str, layout_options: str) -> str:
    """Kernels run in the notebooks' folder, so the path is made absolute here."""
    parser = argparse.ArgumentParser(prog="make lab LAYOUT=", add_help=False)
    parser.add_argument("--config", metavar="FILE")
    cli._add_layout_options(parser)
    try:
        words = shlex.split(layout_options)
    except ValueError as error:
        raise UsageError(f"LAYOUT cannot be split into words: {error}") from None
    layout = cli._layout(parser.parse_args(words))
    if not data:
        if layout:
            raise UsageError("LAYOUT describes a log, and none was given: add DATA=")
        return ""
    require_log(data)
    if "config" in layout:
        layout["config"] = find_config(layout["config"])
    return json.dumps({"files": [absolute(data)], "layout": layout})


def main(data: str, layout_options: str, *for_jupyter: str) -> None:
    try:
        os.environ[LAB_LOG] = described(data, layout_options)
    except Error as error:
        sys.exit(f"ctrlab: error: {error}")
    command = [sys.executable, "-m", "jupyterlab", str(shipped("notebooks"))]
    os.execv(sys.executable, [*command, "--LabApp.default_url=/lab/tree/start.ipynb", *for_jupyter])


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The examples in the docs run, and their links lead somewhere.

A page's ```python blocks, and the lines of its ```sh blocks that start with `ctrlab `, run in order as one script. It
starts in a folder with `train.txt` (a synthetic Criteo log), `prepared` (its store, split 8:1:1) and `notebooks/`.
A block is left out if the line before it is `<!-- not run: reason -->`.
To try one page: `pytest tests/test_docs.py -k batches`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pytest
from conftest import ROOT

import ctrlab

PAGES = [ROOT / "README.md", ROOT / "data_prep/README.md", *sorted(ROOT.glob("docs/*.md"))]
ROWS = 5_000
BLOCK = re.compile(
    r"(?P<not_run><!-- not run: \S[^\n]*-->\s*)?^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL
)
COMMAND = re.compile(r"^ctrlab (?:.*\\\n)*.*", re.MULTILINE)
IN_PROCESS = re.compile(
    r"ctrlab (?:init|prepare|profile|synth|verify|export|train|predict|federate) (?:[-\w .,:/=]|'[^']*')*"
)


def name_of(page):
    return str(page.relative_to(ROOT))


def script_of(text):
    """A page's examples as Python, each on the line where the page has it, so that a traceback gives the page's."""
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        if block["not_run"]:
            continue
        first = text.count("\n", 0, block.start("code"))
        code = textwrap.dedent(block["code"])
        if block["language"] == "python":
            lines[first : first + code.count("\n")] = code.splitlines()
        elif block["language"] == "sh":
            for command in COMMAND.finditer(code):
                lines[first + code.count("\n", 0, command.start())] = as_python(command[0])
    return "\n".join(lines)


def as_python(command):
    """A command that needs no shell and starts no process runs in the script's own, which saves seconds of imports."""
    if IN_PROCESS.fullmatch(command):
        return f"assert __import__('ctrlab.cli').cli.main({shlex.split(command)[1:]!r}) == 0"
    arguments = ["bash", "-e", "-o", "pipefail", "-c", command]
    return f"__import__('subprocess').run({arguments!r}, check=True)"


def run_examples(text, folder):
    (folder / "page.py").write_text(script_of(text))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "page.py"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def anchors_of(text):
    """As GitHub names headings."""
    anchors = set(re.findall(r'<a (?:id|name)="([^"]+)"', text))
    seen = Counter()
    for heading in re.findall(r"^#+ +(.+)", BLOCK.sub("", text), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading.strip().lower())
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target.read_text())):
            broken.append(link)
    return broken


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page.read_text()).strip()], ids=name_of)
def test_the_examples_run(page, tmp_path):
    ctrlab.synth(tmp_path / "train.txt", ROWS)
    ctrlab.prepare(tmp_path / "train.txt", tmp_path / "prepared", split="8:1:1", quiet=True)
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    done = run_examples(page.read_text(), tmp_path)
    assert done.returncode == 0, f"The lines of page.py are those of {page.name}.\n{done.stderr[-3000:]}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_that_are_not_run_are_at_least_python(page):
    for block in BLOCK.finditer(page.read_text()):
        if block["not_run"] and block["language"] == "python":
            compile(textwrap.dedent(block["code"]), page.name, "exec")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"]({name_of(page)}" not in readme] == []


def test_a_failing_example_is_found_on_its_own_line(tmp_path):
    page = """\
        ```python
        version = "version.txt"
        ```
        <!-- not run: it needs a GPU -->
        ```python
        raise SystemExit
        ```
        ```sh
        false
        ctrlab \\
            --version > version.txt
        ```
        ```python
        print(open(version).read())
        ```
        ```sh
        ctrlab no-such-command
        ```
    """
    done = run_examples(textwrap.dedent(page), tmp_path)
    assert done.stdout.split() == ["ctrlab", ctrlab.__version__]
    assert done.returncode == 1
    assert 'page.py", line 17' in done.stderr


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    good = "[a](#widedeep-by-fit) [b](page.md#twice-1) [c](https://example.org) `x[0](y)`"
    page.write_text(f"# Wide&Deep, by `fit`\n## Twice\n## Twice\n```sh\n# no\n```\n{good} [d](#no) [e](gone.md)")
    assert broken_links(page) == ["#no", "gone.md"]

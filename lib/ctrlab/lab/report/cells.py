"""An executed notebook's cells as blocks of a page: prose, folded code, and what the code showed."""

import base64
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import mistune
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

_DEFINITION = re.compile(r"^(?:def|class) (\w+)", re.MULTILINE)
_ANYWHERE = ("http://", "https://", "mailto:", "#")


@dataclass
class Block:
    kind: str  # prose, code, output, text, warning, error, picture or figure
    content: str  # markup, plain text, a picture's address or a figure's name
    label: str = ""


class _Prose(mistune.HTMLRenderer):
    """Leaves no link that leads nowhere, and no image that would be fetched."""

    def __init__(self, pages: Collection[str], attachments: dict[str, dict[str, str]]) -> None:
        super().__init__(escape=False)
        self._pages = pages
        self._attachments = attachments

    def link(self, text: str, url: str, title: str | None = None) -> str:
        name = unquote(url).partition("#")[0].removesuffix(".ipynb")
        if name in self._pages:
            return super().link(text, f"{quote(name)}.html", title)
        return super().link(text, url, title) if url.startswith(_ANYWHERE) else text

    def image(self, text: str, url: str, title: str | None = None) -> str:
        attached = self._attachments.get(unquote(url).removeprefix("attachment:"), {})
        if address := _image_address(attached):
            return super().image(text, address, title)
        return self.link(text or "image", url)


def _image_address(data: dict[str, Any]) -> str | None:
    if "image/svg+xml" in data:
        return f"data:image/svg+xml;base64,{base64.b64encode(''.join(data['image/svg+xml']).encode()).decode()}"
    for kind in ("image/png", "image/jpeg", "image/gif"):
        if kind in data:
            return f"data:{kind};base64,{''.join(data[kind]).strip()}"
    return None


def _markdown(text: str, pages: Collection[str], attachments: dict[str, Any]) -> Block:
    render = mistune.create_markdown(renderer=_Prose(pages, attachments), plugins=["table", "strikethrough"])
    return Block("prose", Markup(render(text)))


def highlighted(code: str) -> Markup:
    return Markup(pygments.highlight(code, PythonLexer(), HtmlFormatter(nowrap=True)))


def blocks(notebook: dict[str, Any], pages: Collection[str]) -> Iterator[Block]:
    """Without the notebook's title, which heads the page. Links to the notebooks among `pages` lead to their pages."""
    for is_code, run in itertools.groupby(_of_cells(notebook, pages), lambda block: block.kind == "code"):
        if is_code:
            yield _one_fold(list(run))
        else:
            yield from run


def _of_cells(notebook: dict[str, Any], pages: Collection[str]) -> Iterator[Block]:
    cells = [cell for cell in notebook["cells"] if not _has_tag(cell, "papermill-error-cell-tag")]
    first = next((cell for cell in cells if not _has_tag(cell, "injected-parameters")), None)
    for cell in cells:
        source = "".join(cell["source"])
        if not source.strip():
            continue
        if cell["cell_type"] == "markdown":
            text = re.sub(r"\A\s*# .*", "", source) if cell is first else source
            yield _markdown(text, pages, cell.get("attachments", {}))
        elif cell["cell_type"] == "code":
            yield Block("code", source, "parameters" if _has_tag(cell, "injected-parameters") else "")
            for output in cell["outputs"]:
                yield from _shown(output, pages)


def _has_tag(cell: dict[str, Any], tag: str) -> bool:
    return tag in cell["metadata"].get("tags", [])


def _one_fold(cells: list[Block]) -> Block:
    """For cells with nothing shown between them. Its label names what they define."""
    source = "\n\n".join(cell.content.strip() for cell in cells)
    names = [cell.label for cell in cells if cell.label] + _DEFINITION.findall(source)
    return Block("code", highlighted(source), f"Code: {', '.join(names[:3])}" if names else "Code")


def _shown(output: dict[str, Any], pages: Collection[str]) -> Iterator[Block]:
    if output["output_type"] == "error":
        yield Block("error", "\n".join(output["traceback"]))
        return
    if output["output_type"] == "stream":
        yield Block("warning" if output["name"] == "stderr" else "text", "".join(output["text"]))
        return
    data = output["data"]
    about = output["metadata"].get("ctrlab", {})
    text = "".join(data.get("text/plain", ""))
    if about.get("role") == "files":  # a page links to them
        return
    if about.get("role") == "figure":
        yield Block("figure", about["name"])
    elif address := _image_address(data):
        yield Block("picture", address, text)
    elif "text/html" in data:
        yield Block("output", Markup("".join(data["text/html"])))
    elif "text/markdown" in data:
        yield _markdown("".join(data["text/markdown"]), pages, {})
    elif text:
        yield Block("text", text)

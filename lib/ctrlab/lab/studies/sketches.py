"""Drawings of toy examples, made of labelled boxes."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ctrlab.lab import plots

_VISIBLE = {"\n": "↵", "\r": "←"}


def sheet(height: float, x: tuple[float, float], y: tuple[float, float]) -> tuple[Figure, Axes]:
    """A blank page, `height` inches high, that spans these coordinates."""
    figure = Figure(figsize=(plots.WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=x, ylim=y)
    axes.set_axis_off()
    return figure, axes


def write(axes: Axes, x: float, y: float, text: str, colour: str = plots.DARK, align: str = "center") -> None:
    axes.text(x, y, plots.literal(text), color=colour, ha=align, va="center", fontsize=11)


def box(axes: Axes, left: float, y: float, width: float, colour: str, text: str = "") -> None:
    """Centred on `y`, and a little less than one unit high."""
    axes.add_patch(Rectangle((left, y - 0.4), width, 0.8, facecolor=to_rgba(colour, 0.22), edgecolor=colour))
    write(axes, left + width / 2, y, text)


def byte_strip(content: bytes, starts: Sequence[int], part: str) -> Figure:
    """A file's characters in a row, each as wide as its bytes. A new `part` begins at each of `starts`."""
    figure, axes = sheet(1.35, (-2.5, len(content) + 0.5), (1.5, -1.5))
    position = 0
    for character in content.decode():
        size = len(character.encode())
        parts_begun = sum(start <= position for start in starts)
        colour = plots.BLUE if parts_begun % 2 else plots.ORANGE
        box(axes, position, 0, size, colour, _VISIBLE.get(character, character))
        position += size
    for number, start in enumerate(starts):
        write(axes, start + 0.5, -1, str(number))
        write(axes, start + 0.5, 1, str(start))
    write(axes, -0.3, -1, part, align="right")
    write(axes, -0.3, 1, "offset", align="right")
    return figure

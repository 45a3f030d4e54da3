"""A figure laid out again for a phone, where its text would shrink to half the size that can be read."""

import copy
import itertools
import textwrap
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from ctrlab.lab.plots import END_LABEL, settle
from ctrlab.lab.point_labels import PointLabels

_WIDTH = 4.2  # inches. At 360 pixels, 9 points become 11 pixels.
_LEAST_PANEL_WIDTH = 1.2
_LINE = 0.16  # inches for a line of text
_STRIP = 1.1  # inches


def narrowed(wide: Figure) -> Figure | None:
    """A copy with its panels one below another and its text wrapped. None if its labels would then collide."""
    if not _is_plain_grid(wide):
        return None
    figure = copy.deepcopy(wide)
    lines = 0
    for text in figure.texts:  # the title and the footnote
        text.set_fontsize(max(float(text.get_fontsize()), 8.5))
        lines += _wrap(text, 38 if text.get_fontweight() == "bold" else 62)
    strips = [panel for panel in figure.axes if _is_strip(panel)]
    panels = [panel for panel in figure.axes if panel not in strips]
    heights = [_STRIP if panel in strips else _narrow_panel(panel, panels[0]) for panel in figure.axes]
    rows = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    for row, panel in enumerate(figure.axes):
        panel.set_subplotspec(rows[row])
    lines += _one_legend_above(figure, panels)
    figure.set_size_inches(_WIDTH, sum(heights) + _LINE * lines)
    figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.08)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a panel has no room, which is checked below
        settle(figure)
    return figure if _is_legible(figure) else None


def _is_plain_grid(figure: Figure) -> bool:
    """Not a drawing that was placed by hand, and without twin axes or a colour bar."""
    places = {panel.get_subplotspec() for panel in figure.axes if panel.axison and panel.name == "rectilinear"}
    grids = {place.get_gridspec() for place in places if place}
    return len(places - {None}) == len(figure.axes) and len(grids) == 1 and not figure.subfigs


def _is_strip(panel: Axes) -> bool:
    """Whether it stands above another panel and uses that one's horizontal axis, so that it can stay as it is."""
    return any(other.bbox.y1 < panel.bbox.y0 for other in panel.get_shared_x_axes().get_siblings(panel))


def _wrap(text: Text, width: int) -> int:
    """Returns the number of lines."""
    lines = textwrap.wrap(text.get_text(), width)
    text.set_text("\n".join(lines))
    return len(lines)


def _texts_and_titles(panel: Axes) -> list[Text]:
    return [child for child in panel.get_children() if isinstance(child, Text)]


def _narrow_panel(panel: Axes, first: Axes) -> float:
    """Returns the height that it needs, in inches."""
    panel.tick_params(labelleft=True, labelbottom=True)  # which a shared axis left to its neighbour
    if panel.get_shared_y_axes().joined(panel, first) and not panel.get_ylabel():
        panel.set_ylabel(first.get_ylabel())
    if isinstance(panel.xaxis.get_major_locator(), MaxNLocator):
        panel.locator_params("x", nbins=4)
    _wrap(panel.xaxis.label, 34)
    _wrap(panel.yaxis.label, 28)
    for text in _texts_and_titles(panel):
        text.set_text(text.get_text().replace("   ", "\n"))  # a bar's value, and its ratio
        if max(map(len, text.get_text().split("\n"))) > 34:
            _wrap(text, 34)
    names = [label.get_text() for label in panel.get_yticklabels()]
    if not panel.yaxis_inverted() and max(map(len, names), default=0) < 10:
        has_point_labels = any(isinstance(artist, PointLabels) for artist in panel.artists)
        return 4.2 if has_point_labels else 3.0
    wrapped = [textwrap.wrap(name, 18, break_on_hyphens=False) for name in names]
    limits = panel.get_ylim()
    panel.set_yticks(panel.get_yticks(), ["\n".join(lines) for lines in wrapped])
    panel.set_ylim(limits)
    return 0.9 + len(names) * _LINE * (0.5 + max([2, *map(len, wrapped)]))


def _one_legend_above(figure: Figure, panels: list[Axes]) -> int:
    """Legends would cover the marks, and names in the margin take half the width. Returns the lines that it needs."""
    top = next((panel for panel in panels if panel.lines or panel.get_legend()), panels[0])
    handles: dict[str, Any] = {}
    for legend in [*figure.legends, *(panel.get_legend() for panel in figure.axes)]:
        if legend:
            handles |= zip((text.get_text() for text in legend.texts), legend.legend_handles, strict=True)
            legend.set_visible(False)  # `remove` on a copy would act on the original
    for panel in figure.axes:
        handles |= _take_end_labels(panel)
    if not handles:
        return 0
    names = [" ".join(name.split()) for name in handles]
    columns = 2 if max(map(len, names)) < 15 else 1
    has_title = top.get_title() or top.get_title("left")
    above = top.transAxes + ScaledTranslation(0, 0.35 if has_title else 0, figure.dpi_scale_trans)
    legend = top.legend(handles.values(), names, loc="lower right", ncols=columns, frameon=False, fontsize=9)
    legend.set_bbox_to_anchor((1, 1), above)
    return 1 + len(handles) // columns


def _take_end_labels(panel: Axes) -> dict[str, Line2D]:
    """Hides them, and returns the line that each one named, from the highest down."""
    rising = sorted(panel.lines, key=lambda line: list(np.asarray(line.get_ydata(orig=False))[-1:]))
    named = []
    for label in [text for text in panel.texts if text.get_label() == END_LABEL]:  # also from the lowest up
        same_colour = (line for line in rising if line.get_color() == label.get_color())
        line = next(same_colour, Line2D([], [], color=label.get_color()))
        rising = [other for other in rising if other is not line]
        named.append((label.get_text(), line))
        label.set_visible(False)
    return dict(reversed(named))


def _is_legible(figure: Figure) -> bool:
    texts = list(figure.texts)
    for panel in figure.axes:
        legend = panel.get_legend()
        if legend and legend.get_visible():
            texts += legend.texts
        if panel.bbox.width < _LEAST_PANEL_WIDTH * figure.dpi:
            return False
        low, high = sorted(panel.get_xlim())
        ticks = [label for label in panel.get_xticklabels() if low <= label.get_position()[0] <= high]
        texts += [*_texts_and_titles(panel), *ticks, panel.xaxis.label]
    boxes = [Text.get_window_extent(text).padded(-1) for text in texts if text.get_text() and text.get_visible()]
    is_inside = all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
    return is_inside and not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))

"""A figure laid out again for a phone, where its text would shrink to half the size that can be read."""

import copy
import itertools
import textwrap
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from ctrlab.lab.plots import END_LABEL

_WIDTH = 4.2  # inches. At 360 pixels, 9 points become 11 pixels.
_LEAST_PANEL_WIDTH = 1.2
_LINE = 0.16  # inches for a line of text


def narrowed(wide: Figure) -> Figure | None:
    """A copy with its panels one below another and its text wrapped. None if its labels would then collide."""
    if any(panel.get_subplotspec() is None or not panel.axison for panel in wide.axes) or wide.legends:
        return None  # a drawing that was placed by hand
    figure = copy.deepcopy(wide)
    lines = 0
    for text in figure.texts:  # the title and the footnote
        text.set_fontsize(max(float(text.get_fontsize()), 8.5))
        lines += _wrap(text, 38 if text.get_fontweight() == "bold" else 62)
    heights = [_narrow_panel(panel, figure.axes[0]) for panel in figure.axes]
    rows = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    for row, panel in enumerate(figure.axes):
        panel.set_subplotspec(rows[row])
    lines += _name_lines_above(figure)
    figure.set_size_inches(_WIDTH, sum(heights) + _LINE * lines)
    figure.set_layout_engine("constrained")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a panel has no room, which is checked below
        figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return figure if _is_legible(figure) else None


def _wrap(text: Text, width: int) -> int:
    """Returns the number of lines."""
    lines = textwrap.wrap(text.get_text(), width)
    text.set_text("\n".join(lines))
    return len(lines)


def _narrow_panel(panel: Axes, first: Axes) -> float:
    """Returns the height that it needs, in inches."""
    panel.tick_params(labelleft=True, labelbottom=True)  # which a shared axis left to its neighbour
    if panel.get_shared_y_axes().joined(panel, first) and not panel.get_ylabel():
        panel.set_ylabel(first.get_ylabel())
    _wrap(panel.xaxis.label, 32)
    _wrap(panel.yaxis.label, 28)
    for text in panel.texts:
        text.set_text(text.get_text().replace("   ", "\n"))  # a bar's value, and its ratio
    names = [label.get_text() for label in panel.get_yticklabels()]
    if not panel.yaxis_inverted() and max(map(len, names), default=0) < 10:
        return 2.9
    wrapped = [textwrap.wrap(name, 17) for name in names]
    panel.set_yticks(panel.get_yticks(), ["\n".join(lines) for lines in wrapped])
    return 0.9 + len(names) * _LINE * (0.5 + max([2, *map(len, wrapped)]))


def _name_lines_above(figure: Figure) -> int:
    """Names in the right margin would take half the width, so they become a legend. Returns its number of lines."""
    handles = {}
    for panel in figure.axes:
        rising = sorted(panel.lines, key=lambda line: list(np.asarray(line.get_ydata(orig=False))[-1:]))
        for label in [text for text in panel.texts if text.get_label() == END_LABEL]:  # also from the lowest up
            same_colour = [line for line in rising if line.get_color() == label.get_color()]
            handles[label.get_text()] = same_colour[0] if same_colour else Line2D([], [], color=label.get_color())
            rising = [line for line in rising if line not in same_colour[:1]]
            label.set_visible(False)  # `remove` on a copy would act on the original
    if handles:
        names = list(reversed(handles))
        legend = figure.axes[0].legend([handles[name] for name in names], names, loc="lower right", frameon=False)
        legend.set_bbox_to_anchor((1, 1.12 if figure.axes[0].get_title() or figure.axes[0].get_title("left") else 1))
    return len(handles) * 2


def _is_legible(figure: Figure) -> bool:
    texts = list(figure.texts)
    for panel in figure.axes:
        if panel.bbox.width < _LEAST_PANEL_WIDTH * figure.dpi:
            return False
        low, high = sorted(panel.get_xlim())
        ticks = [label for label in panel.get_xticklabels() if low <= label.get_position()[0] <= high]
        legend = panel.get_legend()
        texts += [*panel.texts, *ticks, panel.title, panel.xaxis.label, *(legend.get_texts() if legend else [])]
    boxes = [Text.get_window_extent(text).padded(-1) for text in texts if text.get_text() and text.get_visible()]
    is_inside = all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
    return is_inside and not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))

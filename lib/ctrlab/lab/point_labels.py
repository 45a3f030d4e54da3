"""Labels beside points, clear of each other and of what else the panel shows.

They are placed whenever the figure is drawn, since only then are the panel's size and limits known.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

_DISTANCES = (6, 14, 24, 36, 50, 70, 95)  # in points. Beyond the first, a line leads from the label to its point.
_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1))
_MARKER_RADIUS = 4  # in points


class PointLabels(Artist):
    """Draws nothing itself. It comes before its labels, and moves them."""

    zorder = 0

    def __init__(self, panel: Axes, labels: list[Annotation]) -> None:
        super().__init__()
        self._panel = panel
        self._labels = labels
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        point = renderer.points_to_pixels(1)
        anchors = self._panel.transData.transform([label.xy for label in self._labels])
        taken = [Bbox([anchor, anchor]).padded(_MARKER_RADIUS * point) for anchor in anchors]
        taken += self._other_texts(renderer)
        ink = self._ink()
        for label, anchor in zip(self._labels, anchors, strict=True):
            size = np.array(Text.get_window_extent(label, renderer).size)  # without its leading line
            places = _places_around(anchor, size, point)
            distance, box = min(places, key=lambda place: self._cost(place[1].padded(point), taken, ink, place[0]))
            centre = box.get_points().mean(axis=0)
            label.xyann = tuple((centre - anchor) / point)
            if label.arrow_patch:
                label.arrow_patch.set_visible(distance > _DISTANCES[0])
            taken.append(box)
            ink = np.concatenate([ink, np.linspace(anchor, centre)])  # its leading line

    def _cost(self, box: Bbox, taken: list[Bbox], ink: np.ndarray, distance: float) -> tuple[bool, int, float]:
        """Leaving the panel is worst, then covering a label or a point. A few steps are worth clearing a line."""
        is_inside = self._panel.bbox.contains(*box.p0) and self._panel.bbox.contains(*box.p1)
        crosses_ink = box.count_contains(ink) > 0
        return not is_inside, box.count_overlaps(taken), distance + 25 * crosses_ink

    def _other_texts(self, renderer: Any) -> list[Bbox]:
        others = [text for text in self._panel.texts if text not in self._labels]
        legend = self._panel.get_legend()
        return [artist.get_window_extent(renderer) for artist in [*others, legend] if artist and artist.get_visible()]

    def _ink(self) -> np.ndarray:
        """Pixels along the panel's lines, and of its markers."""
        found = [np.empty((0, 2))]
        for line in self._panel.lines:
            path = line.get_transform().transform_path(line.get_path())
            is_joined = line.get_linestyle() != "None" and len(path) > 1
            found.append(np.asarray(path.interpolated(40).vertices if is_joined else path.vertices))
        for marks in self._panel.collections:
            if isinstance(marks, LineCollection):  # such as `vlines` draws
                paths = [marks.get_transform().transform_path(path) for path in marks.get_paths()]
                found += [np.asarray(path.interpolated(40).vertices) for path in paths]
            else:
                found.append(marks.get_offset_transform().transform(marks.get_offsets()))
        return np.concatenate(found)


def _places_around(anchor: np.ndarray, size: np.ndarray, point: float) -> Iterator[tuple[int, Bbox]]:
    for distance, direction in itertools.product(_DISTANCES, np.array(_DIRECTIONS)):
        centre = anchor + direction * (distance * point + size / 2)
        yield distance, Bbox([centre - size / 2, centre + size / 2])

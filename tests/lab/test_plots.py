import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from ctrlab.lab import fonts, plots
from ctrlab.lab.measure import Ratio
from ctrlab.lab.narrow import narrowed


def test_bars_give_a_ratio_with_its_interval():
    table = pd.DataFrame({"method": ["a", "b", "c"], "rate": [10, 24, np.nan], "low": 9, "high": [11, 26, np.nan]})
    table = table.assign(ratio=[1, 2.4, np.nan], ratio_low=[1, 2.1, np.nan], ratio_high=[1, 2.7, np.nan])
    (axes,) = plots.bars(table, "Title", "rows").axes
    assert [text.get_text() for text in axes.texts] == ["10   1×", "24   2.4× (2.1 to 2.7)", "not measured"]


def test_a_figure_rounds_a_ratio_as_a_sentence_does():
    row = pd.Series({"ratio": 1.03, "ratio_low": 1.01, "ratio_high": 1.049})
    assert plots.ratio_text(row) == str(Ratio(*row)) == "1.03× (1.01 to 1.05)"
    assert plots.ratio_text(row[["ratio"]]) == "1.03×"


def test_a_very_wide_interval_is_cut_and_leaves_the_bars_their_room():
    table = pd.DataFrame({"method": ["a", "b"], "rate": [10, 4], "low": [9, 0.01], "high": [11, 1600]})
    (axes,) = plots.bars(table, "Title", "rows").axes
    whiskers, arrows = axes.collections
    assert [segment[1][0] for segment in whiskers.get_segments()] == [11, 15]
    assert arrows.get_offsets().tolist() == [[15, 1]] and axes.get_xlim()[1] < 25


def test_a_label_keeps_off_a_vertical_line():
    figure, (axes,) = plots.canvas("Title")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.vlines([0.55], 0.2, 0.8)
    plots.label_points(axes, [("a long name", 0.5, 0.5, plots.BLUE)])
    figure.draw_without_rendering()
    assert not Text.get_window_extent(axes.texts[0]).contains(*axes.transData.transform((0.55, 0.5)))


def test_percentages_end_at_a_hundred():
    table = pd.DataFrame({"method": ["a"], "rate": [97], "low": [90], "high": [104]})
    (axes,) = plots.bars(table, "Title", "%", limit=100).axes
    assert axes.get_xlim() == (0, 100) and axes.texts[0].xy == (100, 0)
    axes.set_ylim(0, 130)
    plots.cap(axes)
    assert axes.get_ylim() == (0, 102)


@pytest.mark.parametrize("spread", [0, 0.05, 1])
def test_labels_of_points_stay_apart_and_inside(spread):
    figure, (axes,) = plots.canvas("Title")
    points = 0.9 + spread * np.random.default_rng(0).uniform(-0.9, 0.1, (10, 2))
    axes.plot(*points.T, "o")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    plots.label_points(axes, [(f"loader number {i}", x, y, plots.BLUE) for i, (x, y) in enumerate(points)])
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in axes.texts]
    assert len(boxes) == 10 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(axes.bbox.contains(*box.p0) and axes.bbox.contains(*box.p1) for box in boxes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_fonts", [True, False])
def test_names_in_any_script_are_drawn_or_spelt_out(monkeypatch, caplog, has_fonts):
    if not has_fonts:
        monkeypatch.setattr(fonts, "_family_with", lambda character: "DejaVu Sans" if character.isascii() else None)
    figure, (axes,) = plots.canvas("年齢 and 나이 🙂")
    axes.barh(["年齢", "อายุ"], [1, 2])
    axes.set_xlabel("年齢")
    fonts.choose(figure)
    figure.draw_without_rendering()  # warns of each box
    expected = "年齢" if fonts._family_with("年") else r"\u5e74\u9f62"
    assert axes.get_yticklabels()[0].get_text() == axes.get_xlabel() == expected
    assert not caplog.records


def test_a_figure_is_laid_out_for_a_phone_unless_its_labels_would_collide():
    table = pd.DataFrame({"method": ["ctrlab, fast"] * 2 + ["ctrlab, slow"] * 2, "x": [1, 2] * 2, "y": [3, 4, 1, 2]})
    wide, (left, right) = plots.canvas("A title that is far too long for one line of a narrow figure", 2)
    plots.draw_bars(left, table[::2], "y", "rows")
    plots.draw_lines(right, table, "x", "y")
    upper, lower = narrowed(wide).axes
    assert upper.bbox.y0 > lower.bbox.y1 and upper.figure.get_figwidth() < 0.6 * wide.get_figwidth()
    legend = lower.get_legend()  # above the panel whose lines it names
    named = {text.get_text(): line.get_marker() for text, line in zip(legend.texts, legend.get_lines(), strict=True)}
    assert named == {name: style["marker"] for name, style in plots.styles(table["method"]).items()}
    assert all(text.get_visible() for text in right.texts) and "\n" not in wide.get_suptitle()
    for name in ("one", "other"):
        right.text(1.5, 2, name)
    assert narrowed(wide) is None


def test_on_a_phone_a_strip_stays_low_and_the_legend_stays_with_its_panel():
    wide, (blank,) = plots.canvas("Title")
    blank.remove()
    for panel, label in zip(wide.subplots(2, sharex=True, height_ratios=[1, 3]), [None, "drift"], strict=True):
        panel.plot([0, 1], label=label)
    wide.axes[1].legend()
    strip, main = narrowed(wide).axes
    assert strip.bbox.height < main.bbox.height / 2
    assert strip.get_legend() is None and main.get_legend().get_visible()


def test_twin_axes_are_not_taken_for_two_panels():
    figure, (axes,) = plots.canvas("Title")
    axes.twinx()
    assert narrowed(figure) is None


def test_bars_with_long_names_and_intervals_still_fit_a_phone():
    table = pd.DataFrame({"method": ["read_threads_num=1", "read_threads_num=4 (default)"], "rate": 1.77e6})
    table = table.assign(low=1e6, high=3e6, ratio=1.17, ratio_low=0.073, ratio_high=1.85)
    (axes,) = narrowed(plots.bars(table, "Title", "rows a second")).axes
    assert axes.get_yticklabels()[0].get_text() == "read_threads_num=1"

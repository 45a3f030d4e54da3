"""Names in any script, in figures. matplotlib's own font lacks Chinese and much else, and would draw boxes."""

from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

_USUAL = "DejaVu Sans"  # comes with matplotlib


@cache
def _installed() -> list[font_manager.FontEntry]:
    """The usual font, then the other sans-serif ones, then the rest. "Last Resort" has a box for every character."""
    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400]
    fonts = [font for font in upright if not font.name.startswith("Last Resort")]
    return sorted(fonts, key=lambda font: (font.name != _USUAL, "Sans" not in font.name, font.name))


@cache
def _family_with(character: str) -> str | None:
    if character == "\n" or " " <= character <= "~":
        return _USUAL
    for font in _installed():
        try:
            if font_manager.get_font(font.fname).get_char_index(ord(character)):
                return font.name
        except (OSError, RuntimeError):  # removed since matplotlib listed it
            continue
    return None


def drawable(text: str) -> str:
    r"""A character that no installed font has is spelt as Python would, such as `\u5e74`."""
    return "".join(each if _family_with(each) else each.encode("unicode_escape").decode() for each in text)


def choose(figure: Figure) -> None:
    """Gives each text of the figure the fonts that it needs."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            labels = [label.get_text() for label in axis.get_majorticklabels()]
            if any(drawable(label) != label for label in labels):  # drawing would put the old text back
                axis.set_ticks(axis.get_majorticklocs(), [drawable(label) for label in labels])
    for text in figure.findobj(Text):
        text.set_text(drawable(text.get_text()))
        others = {_family_with(character) or _USUAL for character in text.get_text()} - {_USUAL}
        if others:
            text.set_fontfamily([_USUAL, *sorted(others)])

"""The one look of all figures, and files whose bytes repeat."""

import logging
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.rcsetup import cycler

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import warn
from koopmanrl.core.files import PathLike, atomic

# Okabe and Ito's palette, which survives the common kinds of colour blindness, and two more.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255", "#999933")
GREY = "#8C8C8C"  # for references: no control, no change
PAGE_WIDTH = 7.0  # inches, across two columns
_LETTERS_PER_INCH = 13  # of a title

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "koopmanrl",
}
_FOR_OTHER_SCRIPTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")
_NO_DATES: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _FOR_OTHER_SCRIPTS if name in installed)]


@contextmanager
def styled(height: float, width: float = PAGE_WIDTH) -> Iterator[Figure]:
    """A figure to draw on and save inside the block. It needs no display, and ignores the user's matplotlibrc."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with matplotlib.style.context(["default", _STYLE, {"font.family": _fonts()}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `literal` says that once, and in plain words
        yield Figure(figsize=(width, height))


def save(figure: Figure, path: PathLike) -> None:
    """As PNG, SVG or PDF, by the file's ending."""
    kind = Path(path).suffix.removeprefix(".")
    with atomic(path) as scratch:
        figure.savefig(scratch, format=kind, metadata=_NO_DATES[kind])


@contextmanager
def drawing(files: Sequence[Path], height: float, width: float = PAGE_WIDTH, title: str = "") -> Iterator[Figure]:
    """A figure that is saved in each of the files after the block."""
    with styled(height, width) as figure:
        if title:
            figure.suptitle(wrapped(title, width), fontsize=9)
        yield figure
        for file in files:
            save(figure, file)


def legend_below(figure: Figure) -> None:
    """With each label of the figure's panels once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), list(entries), loc="outside lower center", ncols=len(entries))


def guide(axes: Axes, level: float, linestyle: str = "-") -> None:
    """A faint horizontal line, behind the data."""
    axes.axhline(level, color=GREY, linewidth=0.6, linestyle=linestyle, zorder=0)


def heat_map(axes: Axes, values: Array, limit: float, **options: Any) -> AxesImage:
    """White at zero, and at its darkest at ±limit."""
    norm = CenteredNorm(halfrange=limit or 1.0)
    return axes.imshow(values, "RdBu_r", norm, aspect="auto", interpolation="nearest", **options)


def literal(text: str) -> str:
    """A user's text as a label: not read as mathematics, and not hidden from a legend for its leading underscore."""
    fonts = [font_manager.get_font(font_manager.findfont(name)) for name in _fonts()] if not text.isascii() else []
    if fonts and (lacking := {c: None for c in text if not any(font.get_char_index(ord(c)) for font in fonts)}):
        warn(
            f"the figures' font lacks {' '.join(lacking)} of {text!r}, so such letters are drawn as their Unicode "
            "numbers. Rename it, or install Noto Sans CJK and clear matplotlib's font cache."
        )
        text = "".join(f"<{ord(c):04X}>" if c in lacking else c for c in text)
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")


def wrapped(title: str, inches: float = PAGE_WIDTH) -> str:
    return "\n".join(textwrap.fill(line, int(_LETTERS_PER_INCH * inches)) for line in title.splitlines())


def label_with_scales(axes: Axes, x: str, y: str = "") -> None:
    """Each label says so if its axis is not linear."""
    for axis, text in ((axes.xaxis, x), (axes.yaxis, y)):
        axis.set_label_text(text + " (log scale)" * (axis.get_scale() != "linear"))

"""What every figure shares: its style, its labels and how it is saved. Nothing here touches pyplot."""

import io
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from phistar.output.text.render import SYMBOLS
from phistar.output.text.sections import printable

COLUMN, PAGE = 3.5, 7.1  # inches, as journals set them
INK = "#222222"
# Okabe and Ito's colours. Dashes tell the curves apart in grey too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
DASHES = (
    "-",
    (0, (5, 2)),
    (0, (6, 1.5, 1, 1.5)),
    (0, (1.2, 1.2)),
    (0, (9, 2)),
    (0, (4, 1.2, 1, 1.2, 1, 1.2)),
)
MAX_LABEL = 40  # characters of a user's text


def encoded(figure: Figure, kind: str = "png", dpi: int = 200) -> bytes:
    """Save a figure as a PNG, or as a PDF with embedded TrueType fonts. The same figure gives the same bytes."""
    with io.BytesIO() as file, rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=kind, dpi=dpi, metadata={"CreationDate": None} if kind == "pdf" else None)
        return file.getvalue()


def for_notebooks(figure: Figure) -> Figure:
    """Let Jupyter show the figure, which it otherwise does only once pyplot has been used."""
    vars(figure)["_repr_png_"] = partial(encoded, figure, "png", 110)
    return figure


def new_figure(width: float, height: float) -> Figure:
    return for_notebooks(Figure(figsize=(width, height), layout="constrained"))


def style(panels: Iterable[Any], size: float = 9) -> None:
    for axes in panels:
        axes.minorticks_on()
        axes.tick_params(which="both", direction="in", top=True, right=True, labelsize=size)


def literal(text: str) -> str:
    """Shorten a user's text to fit a figure, and keep its dollar signs from starting mathematics."""
    text = printable(text)
    return (text if len(text) <= MAX_LABEL else text[: MAX_LABEL - 3] + "...").replace("$", r"\$")


def symbol(parameter: str) -> str:
    return f"${SYMBOLS[parameter]}$" if parameter in SYMBOLS else literal(parameter)


def legend(parent: Any, entries: dict[str, Any], **options: Any) -> None:
    """Give axes or a figure a legend. `entries` has the artists by label."""
    # A leading space keeps matplotlib from hiding a label that starts with an underscore.
    labels = [f" {label}" for label in entries]
    parent.legend(list(entries.values()), labels, **{"frameon": False, "fontsize": 8.5, **options})

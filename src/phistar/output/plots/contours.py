"""Triangles of panels, one for each pair of parameters, with the contours of the likelihood."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import RectBivariateSpline

from phistar.inference.result import Fit
from phistar.inference.uncertainty.profile import profile_contours
from phistar.models.forms.parametric import Form
from phistar.numerics.arrays import Floats
from phistar.output.plots.canvas import COLUMN, INK, PAGE, legend, literal, new_figure, style, symbol

SHARES = (0.6827, 0.9545)
LEVELS = tuple(-2 * np.log(1 - share) for share in SHARES)  # of Delta chi^2, for two parameters
_COARSE, _FINE = 23, 71  # points along each side of a profile
_DASHES = ("-", "--")


def triangle(columns: Sequence[str], rows: Sequence[str]) -> tuple[Figure, dict[tuple[int, int], Any]]:
    """Labelled panels on and below the diagonal, by row and column."""
    size = len(columns)
    width = float(np.clip(1.0 + 1.55 * size, COLUMN, PAGE))
    figure = new_figure(width, width + 0.5)
    grid, panels = figure.add_gridspec(size, size), dict[tuple[int, int], Any]()
    for row in range(size):
        for column in range(row + 1):
            axes = panels[row, column] = figure.add_subplot(
                grid[row, column], sharex=panels.get((column, column))
            )
            style([axes], 8)
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.ticklabel_format(useOffset=False, scilimits=(-4, 5))
            axes.tick_params(labelbottom=row == size - 1, labelleft=column == 0)
            axes.tick_params("x", labelrotation=45 if size > 2 else 0)
            axes.set_xlabel(columns[column] if row == size - 1 else "")
            axes.set_ylabel(rows[row] if column == 0 else "")
    figure.align_labels()
    return figure, panels


def profile_grid(fit: Fit, name_x: str, name_y: str) -> tuple[Floats, Floats, Floats]:
    """Delta chi^2 on a fine grid: by cubics if half of a coarse grid predicts the rest, and otherwise in full.

    At a cliff, as where a third parameter meets its bound, cubics would ring and draw islands that are not there.
    """
    x, y, values = profile_contours(fit, name_x, name_y, _COARSE)
    if np.isfinite(values).all():
        predicted = RectBivariateSpline(y[::2], x[::2], values[::2, ::2])(y, x)
        matters = np.minimum(predicted, values) < 1.5 * LEVELS[-1]
        if (np.abs(predicted - values)[matters] < 0.7).all():
            fine_x, fine_y = (np.linspace(each[0], each[-1], 200) for each in (x, y))
            return fine_x, fine_y, RectBivariateSpline(y, x, values)(fine_y, fine_x)
    return profile_contours(fit, name_x, name_y, _FINE)


def draw_contours(axes: Any, x: Any, y: Any, delta_chi2: Any, colour: str = INK) -> Line2D:
    """Draw the 68% and 95% contours, and return a line for the legend."""
    axes.contour(
        x,
        y,
        np.sqrt(np.maximum(delta_chi2, 0)),
        np.sqrt(LEVELS),
        colors=colour,
        linewidths=1,
        linestyles=_DASHES,
    )
    return Line2D([], [], color=colour, linewidth=1)


def plot_contours(fit: Fit) -> Figure:
    """The profile likelihood of each pair of a form's parameters, of which there must be at least two."""
    assert isinstance(fit.model, Form)
    names = list(fit.model.parameters)
    figure, panels = triangle(list(map(symbol, names[:-1])), list(map(symbol, names[1:])))
    for (i, name_x), (j, name_y) in combinations(enumerate(names), 2):
        axes = panels[j - 1, i]
        if i:
            axes.sharey(panels[j - 1, 0])
        draw_contours(axes, *profile_grid(fit, name_x, name_y))
        (best,) = axes.plot(fit.params[name_x], fit.params[name_y], "+", color=INK)
    entries = {
        f"{share:.0%}": Line2D([], [], color=INK, lw=1, ls=dash)
        for share, dash in zip(SHARES, _DASHES, strict=True)
    }
    legend(figure, {"maximum": best, **entries}, loc="outside lower center", ncols=3)
    figure.suptitle(f"Profile likelihood of {literal(fit.model.name)}", fontsize=10)
    return figure

"""Triangles of panels, one for each pair of parameters, with the contours of the likelihood."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from phistar.inference.result import LuminosityFit
from phistar.inference.uncertainty.profile import profile_grid
from phistar.output.plots.canvas import COLUMN, INK, PAGE, legend, literal, new_figure, style, symbol

SHARES = (0.6827, 0.9545)  # the probabilities within 1 and 2 sigma
_LEVELS = tuple(-2 * np.log(1 - share) for share in SHARES)  # their Delta chi^2, for two parameters
_DASHES = ("-", "--")


def triangle(columns: Sequence[str], rows: Sequence[str]) -> tuple[Figure, dict[tuple[int, int], Any]]:
    """Make a figure with these axis labels, and return its panels on and below the diagonal by (row, column)."""
    size = len(columns)
    width = float(np.clip(1.0 + 1.55 * size, COLUMN, PAGE))
    figure = new_figure(width, width + 0.5)
    grid, panels = figure.add_gridspec(size, size), dict[tuple[int, int], Any]()
    for row in range(size):
        for column in range(row + 1):
            diagonal = panels.get((column, column))
            axes = panels[row, column] = figure.add_subplot(grid[row, column], sharex=diagonal)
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


def draw_contours(axes: Any, x: Any, y: Any, delta_chi2: Any, colour: str = INK) -> Line2D:
    """Draw the 68% and 95% contours, and return a line for the legend."""
    distance = np.sqrt(np.maximum(delta_chi2, 0))
    axes.contour(x, y, distance, np.sqrt(_LEVELS), colors=colour, linewidths=1, linestyles=_DASHES)
    return Line2D([], [], color=colour, linewidth=1)


def plot_contours(fit: LuminosityFit) -> Figure:
    """Draw the profile likelihood of each pair of a form's parameters, of which there must be at least two."""
    names = list(fit.params)[: fit.n_params]
    figure, panels = triangle(list(map(symbol, names[:-1])), list(map(symbol, names[1:])))
    for (i, name_x), (j, name_y) in combinations(enumerate(names), 2):
        axes = panels[j - 1, i]
        if i:
            axes.sharey(panels[j - 1, 0])
        draw_contours(axes, *profile_grid(fit, name_x, name_y))
        (best,) = axes.plot(fit.params[name_x], fit.params[name_y], "+", color=INK)
    entries = {"maximum": best}
    for share, dashes in zip(SHARES, _DASHES, strict=True):
        entries[f"{share:.0%}"] = Line2D([], [], color=INK, lw=1, ls=dashes)
    legend(figure, entries, loc="outside lower center", ncols=3)
    figure.suptitle(f"Profile likelihood of {literal(fit.model.name)}", fontsize=10)
    return figure

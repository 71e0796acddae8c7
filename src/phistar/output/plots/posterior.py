"""Figures of a posterior: bands on the luminosity function, a corner plot and a predictive check."""

import json
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.stats import gaussian_kde

from phistar.errors import InputError, whole_number
from phistar.inference.bayes.corner import Marginal, likelihood_grid, marginals
from phistar.inference.bayes.predictive import curve_draws, replicated_counts
from phistar.inference.bayes.refitting import fit_of
from phistar.inference.density.binned import background_steps, step_points
from phistar.inference.result import Fit
from phistar.models.data.sample import Sample
from phistar.numerics.arrays import Floats
from phistar.numerics.devices import Device, running_on
from phistar.output.plots.canvas import COLOURS, INK, PAGE, legend, literal, new_figure, symbol
from phistar.output.plots.contours import SHARES, draw_contours, triangle
from phistar.output.plots.fits import draw_points, finish_panels, frame, step_look

_SHADES = (0.45, 0.18)  # the opacities of the 68% and the 95% region
_BLUE, _RED = COLOURS[:2]


def _sample_fit(tree: Any, data: Any, figure: str) -> Any:
    if not isinstance(data, Sample):
        raise InputError(f"{figure} is for a luminosity function: give its posterior, and then the Sample.")
    return fit_of(tree, data)


def _title(figure: Figure, tree: Any, subject: str) -> None:
    problems = json.loads(tree.attrs["problems"])
    warning = "\nThe draws are unreliable: see the sampler's problems" if problems else ""
    figure.suptitle(f"{subject} of {literal(tree.attrs['model'])}{warning}", fontsize=10)


def _bands(axes: Any, x: Floats, draws: Floats, **options: Any) -> dict[str, Any]:
    entries = {}
    for share, shade in zip(SHARES, _SHADES, strict=True):
        low, high = np.quantile(draws, [(1 - share) / 2, (1 + share) / 2], axis=0)
        band = axes.fill_between(x, low, high, color=_BLUE, alpha=shade, lw=0, **options)
        entries[f"central {share:.0%}"] = band
    return entries


def plot_bands(tree: Any, data: Sample, *, bins: int | None = None, device: Device = None) -> Figure:
    """Draw the median luminosity function and its 68% and 95% bands, over the maximum-likelihood steps.

    The lower panel shows the same relative to the median. By default the steps are about 0.25 mag wide.
    """
    with running_on(device):
        fit = _sample_fit(tree, data, "plot_bands")
        steps = fit if fit.stepped and bins is None else background_steps(data, bins)
        if fit.stepped:  # just inside both edges of each step, so that the bands are square
            mag = (fit.edges[:, None] + np.array([[-1e-6, 1e-6]])).ravel()[1:-1]
        else:
            mag = np.linspace(data.low.mag, data.high.mag, 300)
        phi = curve_draws(tree, fit, mag, 1000)
        points = step_points(steps) if steps.status == "converged" else None
    phi = np.where(phi > 0, phi, np.nan)
    median = np.median(phi, axis=0)
    figure = new_figure(PAGE, 5.4)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1.2))
    label = "median" + ", deconvolved" * bool(data.mag_error and fit.model.parametric)
    entries = {label: top.plot(mag, median, color=_BLUE, linewidth=1)[0], **_bands(top, mag, phi)}
    if points:
        entries |= draw_points(top, points, f"steps, $K = {steps.bins}$", step_look(steps))
    frame(top, fit, [points] if points else [], median)
    legend(top, entries, loc="best")
    ratio = np.log10(phi) - np.log10(median)[None]
    _bands(bottom, mag, ratio)
    bottom.axhline(0, color=_BLUE, linewidth=0.8)
    reach = min(1.15 * np.nanmax(np.quantile(np.abs(ratio), SHARES[1], axis=0)), 1.5)
    bottom.set(ylim=(-reach, reach), ylabel=r"$\log_{10}(\phi\,/\,\mathrm{median})$")
    finish_panels(figure, fit)
    _title(figure, tree, "Posterior")
    return figure


def plot_predictive(
    tree: Any, data: Sample, *, bins: int = 30, draws: int = 200, seed: int = 0, device: Device = None
) -> Figure:
    """Draw the histogram of observed magnitudes, among mocks from the posterior at each galaxy's own limits."""
    with running_on(device):
        fit = _sample_fit(tree, data, "plot_predictive")
        edges = np.linspace(data.low.mag, data.high.mag, whole_number("bins", bins, 2, 1000) + 1)
        counts = replicated_counts(tree, fit, edges, whole_number("draws", draws, 20, 10**4), seed=seed)
    observed, centres = np.histogram(data.abs_mag, edges)[0], (edges[1:] + edges[:-1]) / 2
    mean, spread = counts.mean(0), np.maximum(counts.std(0), 0.5)
    closed = np.c_[counts, counts[:, -1]]  # a value for each edge
    figure = new_figure(PAGE, 5.2)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1.4))
    entries = {f"replicated, {name}": band for name, band in _bands(top, edges, closed, step="post").items()}
    (entries["observed"],) = top.plot(centres, observed, "o", color=INK, markersize=3.5)
    top.set_yscale("symlog", linthresh=1, linscale=0.4)
    top.set(ylim=(-0.3, 2 * max(observed.max(), counts.max())), ylabel="Galaxies per bin")
    legend(top, entries, loc="best")
    pulls = (counts - mean[None]) / spread[None]
    _bands(bottom, edges, np.c_[pulls, pulls[:, -1]], step="post")
    bottom.plot(centres, (observed - mean) / spread, "o", color=INK, markersize=3.5)
    bottom.axhline(0, color=_BLUE, linewidth=0.8)
    bottom.set_ylabel("Excess / scatter")
    finish_panels(figure, fit)
    top.yaxis.minorticks_off()
    _title(figure, tree, "Predictive check")
    return figure


def _shade_pair(axes: Any, one: Marginal, other: Marginal) -> None:
    """Shade the regions that hold 68% and 95% of the draws, on a grid along their own principal axes."""
    points = np.stack([one.draws, other.draws])[:, :: -(-len(one.draws) // 4000)]
    smoothed, unit = gaussian_kde(points, 0.2), np.linspace(-4.5, 4.5, 46)
    offsets = np.tensordot(np.linalg.cholesky(np.cov(points)), np.meshgrid(unit, unit), 1)
    grid = offsets + points.mean(1)[:, None, None]
    density, at_draws = smoothed(grid.reshape(2, -1)).reshape(grid[0].shape), smoothed(points[:, ::2])
    for share, shade in zip(SHARES, _SHADES, strict=True):
        levels = [np.quantile(at_draws, 1 - share), 2 * density.max()]
        axes.contourf(*grid, density, levels, colors=_BLUE, alpha=shade)


def plot_corner(tree: Any, data: Any, names: Any = None, *, device: Device = None) -> Figure:
    """Draw each parameter's posterior, and each pair's under the 68% and 95% contours of the likelihood.

    Args:
        names: Up to 8 parameters, such as "alpha" or "phi[3]". By default all of a form's, or five steps or knots.
    """
    with running_on(device):
        return corner_of(tree, fit_of(tree, data), names)


def corner_of(tree: Any, fit: Fit, names: Any = None) -> Figure:
    """Draw `plot_corner`'s figure without fitting again. Call it inside `running_on`."""
    shown = marginals(tree, fit, names)
    labels = [symbol(each.name) + each.suffix for each in shown]
    figure, panels = triangle(labels, ["", *labels[1:]])
    entries: dict[str, Any] = {"posterior": Patch(color=_BLUE, alpha=_SHADES[0], linewidth=0)}
    for k, each in enumerate(shown):
        axes = panels[k, k]
        edges = np.linspace(*each.span, 36)
        axes.hist(each.draws, edges, color=_BLUE, alpha=_SHADES[0], histtype="stepfilled")
        axes.set(xlim=each.span, yticks=[])
        axes.yaxis.minorticks_off()
        if fit.is_measurement:
            axes.axvline(each.best, color=_RED, linewidth=1)
    for (i, one), (j, other) in combinations(enumerate(shown), 2):
        axes = panels[j, i]
        _shade_pair(axes, one, other)
        if found := likelihood_grid(fit, one, other):
            entries[found[0]] = draw_contours(axes, *found[1], _RED)
        if fit.is_measurement:
            (entries["maximum"],) = axes.plot(one.best, other.best, "+", color=_RED, clip_on=False)
        axes.set(xlim=one.span, ylim=other.span)
    title = "68% and 95% regions"
    legend(figure, entries, loc="outside lower center", ncols=3, title=title, title_fontsize=8.5)
    _title(figure, tree, "Posterior")
    return figure

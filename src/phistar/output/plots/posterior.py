"""Figures of a posterior: bands on the luminosity function, a corner plot and a predictive check."""

import json
from itertools import combinations
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from phistar.errors import InputError, whole_number
from phistar.inference.bayes.predictive import curve_draws, replicated_counts
from phistar.inference.bayes.refitting import fit_of
from phistar.inference.result import Fit
from phistar.models.data.sample import Sample
from phistar.models.forms.parametric import Form
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.numerics.arrays import Floats
from phistar.numerics.devices import Device, running_on
from phistar.output.context import context_of, is_measurement
from phistar.output.plots.canvas import (
    COLOURS,
    INK,
    PAGE,
    legend,
    literal,
    magnitude_label,
    new_figure,
    style,
    symbol,
)
from phistar.output.plots.contours import SHARES, draw_contours, profile_grid, triangle
from phistar.output.plots.fits import draw_points, frame, step_look
from phistar.output.scales import background_steps, step_points

MAX_PANELS = 8  # parameters in a corner plot
_SHADES = (0.45, 0.18)  # of the 68% and the 95% region
_BLUE, _RED = COLOURS[:2]


def _sample_fit(tree: Any, data: Any, figure: str) -> Fit:
    if not isinstance(data, Sample):
        raise InputError(f"{figure} is for a luminosity function: give its posterior, and then the Sample.")
    return fit_of(tree, data)


def _title(figure: Figure, tree: Any, subject: str) -> None:
    warning = "\nThe draws are unreliable: see the sampler's problems" * bool(
        json.loads(tree.attrs["problems"])
    )
    figure.suptitle(f"{subject} of {literal(tree.attrs['model'])}{warning}", fontsize=10)


def _bands(axes: Any, x: Floats, draws: Floats, **options: Any) -> dict[str, Any]:
    entries = {}
    for share, shade in zip(SHARES, _SHADES, strict=True):
        low, high = np.quantile(draws, [(1 - share) / 2, (1 + share) / 2], axis=0)
        entries[f"central {share:.0%}"] = axes.fill_between(
            x, low, high, color=_BLUE, alpha=shade, lw=0, **options
        )
    return entries


def plot_bands(tree: Any, data: Sample, *, bins: int | None = None, device: Device = None) -> Figure:
    """The median luminosity function and its 68% and 95% bands, over the maximum-likelihood steps.

    The lower panel shows the same relative to the median. By default the steps are about 0.25 mag wide.
    """
    with running_on(device):
        fit = _sample_fit(tree, data, "plot_bands")
        stepped = isinstance(fit.model, Stepwise)
        steps = fit if stepped and bins is None else background_steps(data, bins)
        # Just inside both edges of each step, so that the bands are square.
        mag = (
            (fit.edges[:, None] + np.array([[-1e-6, 1e-6]])).ravel()[1:-1]
            if stepped
            else np.linspace(data.low.mag, data.high.mag, 300)
        )
        phi = curve_draws(tree, data, mag, 1000)
        points = step_points(steps) if steps.status == "converged" else None
    phi = np.where(phi > 0, phi, np.nan)
    median = np.median(phi, axis=0)
    figure = new_figure(PAGE, 5.4)
    top, bottom = panels = figure.subplots(2, sharex=True, height_ratios=(3, 1.2))
    label = "median" + ", deconvolved" * bool(data.mag_error and not isinstance(fit.model, Spline | Stepwise))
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
    bottom.set_xlabel(magnitude_label(context_of(fit).magnitude))
    style(panels)
    figure.align_ylabels()
    _title(figure, tree, "Posterior")
    return figure


def plot_predictive(
    tree: Any, data: Sample, *, bins: int = 30, draws: int = 200, seed: int = 0, device: Device = None
) -> Figure:
    """The histogram of observed magnitudes, among those drawn from the posterior at each galaxy's own limits."""
    with running_on(device):
        fit = _sample_fit(tree, data, "plot_predictive")
        edges = np.linspace(data.low.mag, data.high.mag, whole_number("bins", bins, 2, 1000) + 1)
        counts = replicated_counts(tree, data, edges, whole_number("draws", draws, 20, 10**4), seed=seed)
    observed, centres = np.histogram(data.abs_mag, edges)[0], (edges[1:] + edges[:-1]) / 2
    mean, spread = counts.mean(0), np.maximum(counts.std(0), 0.5)
    closed = np.c_[counts, counts[:, -1]]  # a value for each edge
    figure = new_figure(PAGE, 5.2)
    top, bottom = panels = figure.subplots(2, sharex=True, height_ratios=(3, 1.4))
    entries = {f"replicated, {name}": band for name, band in _bands(top, edges, closed, step="post").items()}
    (entries["observed"],) = top.plot(centres, observed, "o", color=INK, markersize=3.5)
    top.set_yscale("symlog", linthresh=1, linscale=0.4)
    top.set(ylim=(-0.3, 2 * max(observed.max(), counts.max())), ylabel="Galaxies per bin")
    legend(top, entries, loc="best")
    pulls = (counts - mean[None]) / spread[None]
    _bands(bottom, edges, np.c_[pulls, pulls[:, -1]], step="post")
    bottom.plot(centres, (observed - mean) / spread, "o", color=INK, markersize=3.5)
    bottom.axhline(0, color=_BLUE, linewidth=0.8)
    bottom.set(xlabel=magnitude_label(context_of(fit).magnitude), ylabel="Excess / scatter")
    style(panels)
    top.yaxis.minorticks_off()
    figure.align_ylabels()
    _title(figure, tree, "Predictive check")
    return figure


class _Axis(NamedTuple):
    """One number in a corner plot. `place` is its place in the fit's covariance, if it has one."""

    name: str
    label: str
    draws: Floats
    best: float
    place: int | None

    @property
    def span(self) -> tuple[float, float]:
        low, high = np.quantile(self.draws, [0.002, 0.998])
        low, high = np.nanmin([low, self.best]), np.nanmax([high, self.best])
        margin = 0.15 * (high - low) or 0.5
        return max(low - margin, 0 if self.name in ("sigma_v", "phi_star", "phi") else -np.inf), high + margin


def _axes(tree: Any, fit: Fit, names: Any) -> list[_Axis]:
    found, index = {}, 0
    for name, best in fit.params.items():
        values = tree["posterior"][name].to_numpy().reshape(-1, np.size(best))
        for k, (draws, value) in enumerate(zip(values.T, np.ravel(best), strict=True)):
            suffix = f"[{k}]" * np.ndim(best)
            if np.ptp(draws) > 0:
                place = index if index < len(fit.covariance) else None
                found[name + suffix] = _Axis(name, symbol(name) + suffix, draws, value, place)
            index += 1
    if not found:
        raise InputError("The chains never moved, so there is nothing to draw.")
    if names is None:
        most = MAX_PANELS if isinstance(fit.model, Form) else 5
        every = list(found.values())
        return [every[k] for k in np.linspace(0, len(every) - 1, min(len(every), most)).round().astype(int)]
    names = [names] if isinstance(names, str) else list(names)
    if not 0 < len(names) <= MAX_PANELS or not set(names) <= found.keys():
        raise InputError(
            f"Name up to {MAX_PANELS} of the sampled parameters, such as {', '.join(list(found)[:8])}."
        )
    return [found[name] for name in names]


@jax.jit
def _variance_grid(mu: Floats, sigma_v: Floats, fields: Any) -> Any:
    def at(point: Any) -> Any:
        return CosmicVariance().log_likelihood(point, fields)

    return jax.lax.map(at, {"mu": mu, "sigma_v": sigma_v})


def _likelihood(fit: Fit, one: _Axis, other: _Axis) -> tuple[str, tuple[Floats, Floats, Floats]] | None:
    """Delta chi^2 on a grid in two parameters, and what kind it is."""
    x, y = np.linspace(*one.span, 61), np.linspace(*other.span, 61)
    grid_x, grid_y = np.meshgrid(x, y)
    if isinstance(fit.model, CosmicVariance):
        grids = {one.name: grid_x.ravel(), other.name: grid_y.ravel()}
        values = np.asarray(_variance_grid(grids["mu"], grids["sigma_v"], fit.data)).reshape(grid_x.shape)
        return "likelihood", (x, y, 2 * (max(values.max(), fit.log_likelihood) - values))
    if fit.status != "converged" or one.place is None or other.place is None:
        return None
    if isinstance(fit.model, Form):
        return "profile likelihood", profile_grid(fit, one.name, other.name)
    covariance = fit.covariance[np.ix_(*[[one.place, other.place]] * 2)]
    if not np.isfinite(covariance).all():
        return None
    offsets = np.stack([grid_x - one.best, grid_y - other.best], axis=-1)
    return "likelihood, from its Hessian", (x, y, ((offsets @ np.linalg.pinv(covariance)) * offsets).sum(-1))


def _density(axes: Any, one: _Axis, other: _Axis) -> None:
    """Shade the regions that hold 68% and 95% of the draws, smoothed along their own principal axes."""
    points = np.stack([one.draws, other.draws])
    centre, root = points.mean(1, keepdims=True), np.linalg.cholesky(np.cov(points) * (1 + 1e-9 * np.eye(2)))
    white = np.linalg.solve(root, points - centre)
    edges = np.linspace(-8, 8, 201)
    density = gaussian_filter(np.histogram2d(white[0], white[1], [edges, edges])[0], 2.5)
    middles = (edges[1:] + edges[:-1]) / 2
    own = density[tuple(np.clip(np.searchsorted(edges, white) - 1, 0, len(middles) - 1))]
    grid = np.tensordot(root, np.meshgrid(middles, middles, indexing="ij"), 1) + centre[..., None]
    for share, shade in zip(SHARES, _SHADES, strict=True):
        axes.contourf(
            *grid, density, [np.quantile(own, 1 - share), 2 * density.max()], colors=_BLUE, alpha=shade
        )


def plot_corner(tree: Any, data: Any, names: Any = None, *, device: Device = None) -> Figure:
    """Each parameter's posterior, and each pair's under the 68% and 95% contours of the likelihood.

    Args:
        names: Up to 8 parameters, such as "alpha" or "phi[3]". By default all of a form's, or five steps or knots.
    """
    with running_on(device):
        return corner_of(tree, fit_of(tree, data), names)


def corner_of(tree: Any, fit: Fit, names: Any = None) -> Figure:
    """`plot_corner` for a fit that is at hand. Call it inside `running_on`."""
    shown = _axes(tree, fit, names)
    labels = [each.label for each in shown]
    figure, panels = triangle(labels, ["", *labels[1:]])
    entries: dict[str, Any] = {"posterior": Patch(color=_BLUE, alpha=_SHADES[0], linewidth=0)}
    at_maximum = is_measurement(fit)
    for k, each in enumerate(shown):
        axes = panels[k, k]
        axes.hist(
            each.draws, np.linspace(*each.span, 36), color=_BLUE, alpha=_SHADES[0], histtype="stepfilled"
        )
        axes.set(xlim=each.span, yticks=[])
        axes.yaxis.minorticks_off()
        if at_maximum:
            axes.axvline(each.best, color=_RED, linewidth=1)
    for (i, one), (j, other) in combinations(enumerate(shown), 2):
        axes = panels[j, i]
        _density(axes, one, other)
        if found := _likelihood(fit, one, other):
            entries[found[0]] = draw_contours(axes, *found[1], _RED)
        if at_maximum:
            (entries["maximum"],) = axes.plot(one.best, other.best, "+", color=_RED, clip_on=False)
        axes.set(xlim=one.span, ylim=other.span)
    legend(
        figure, entries, loc="outside lower center", ncols=3, title="68% and 95% regions", title_fontsize=8.5
    )
    _title(figure, tree, "Posterior")
    return figure

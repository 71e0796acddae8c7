"""The luminosity function with its residuals, and AIC against the number of bins."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phistar.errors import InputError
from phistar.inference.comparison import Comparison
from phistar.inference.density.binned import (
    BinnedPoints,
    background_steps,
    best_curve,
    bin_means,
    check_points,
    drawable,
    step_points,
)
from phistar.inference.density.estimate import estimate
from phistar.inference.result import LuminosityFit, StepsFit
from phistar.inference.steps.scan import Scan
from phistar.numerics.arrays import Floats
from phistar.output.plots.canvas import COLOURS, DASHES, INK, PAGE, legend, literal, new_figure, style
from phistar.output.text.describe import fits_of
from phistar.output.text.describe_fits import phi_unit

_CHECKS = {
    "vmax": (r"$1/V_\mathrm{max}$", {"marker": "s", "color": "0.5", "mfc": "none", "markersize": 4.2}),
    "c_minus": ("$C^-$", {"marker": "D", "color": "#8C613C", "mfc": "none", "markersize": 3.4}),
}
_MAGNITUDES = {"M": "$M$", "M - 5 log h": r"$M - 5\,\log_{10} h$"}
_DECADES = 9  # the most powers of ten in phi that a figure of curves alone may span
_Series = tuple[BinnedPoints, dict[str, Any]]  # bins, and matplotlib's keywords for their markers


def plot_fits(result: LuminosityFit | Scan | Comparison) -> Figure:
    """Draw the converged fits over the steps and the cross-checks, with their ratios to the best curve below."""
    fits = fits_of(result)
    drawn = {name: fit for name, fit in fits.items() if drawable(fit)}
    checks = result.checks if isinstance(result, Comparison) else None
    absent = {name: fit for name, fit in fits.items() if not fit.model.has_code}
    if not drawn and not checks:
        for fit in absent.values():
            fit.model.pack(fit.params)  # raises the error that explains why its code is absent
        raise InputError("No luminosity function converged here, so there is no measurement to draw.")
    first, best = next(iter((drawn or fits).values())), best_curve(fits)

    binned: dict[str, _Series] = {}
    for key, points in (check_points(checks, fits) if checks else {}).items():
        binned[_CHECKS[key][0]] = points, _CHECKS[key][1]
    steps = {name: fit for name, fit in drawn.items() if isinstance(fit, StepsFit)}
    stepless = not any(fit.stepped for fit in fits.values())
    if stepless and first.data is not None and (background := background_steps(first.data)).is_measurement:
        binned[f"steps, $K = {background.bins}$"] = step_points(background), step_look(background)
    for k, (name, fit) in enumerate(steps.items()):
        binned[f"{literal(name)}, $K = {fit.bins}$"] = step_points(fit), step_look(fit, k)

    residuals = best is not None and len(drawn) - len(steps) + len(binned) > 1
    figure = new_figure(PAGE, 5.6 if residuals else 4.4)
    panels = figure.subplots(2, sharex=True, height_ratios=(3, 1.25)) if residuals else [figure.subplots()]
    top, entries, looks = panels[0], dict[str, Any](), _curve_looks(result)
    all_points = [points for points, _ in binned.values()]
    mag = np.linspace(*_extent(first, all_points), 400)
    curves = {name: estimate(fit, mag) for name, fit in drawn.items() if name not in steps}
    for name, curve in curves.items():
        (entries[_label(result, name)],) = top.plot(mag, curve.phi, **looks[name])
    if best:
        spread = np.exp(np.minimum(curves[best].log_error, 30))
        band: dict[str, Any] = {"color": looks[best]["color"], "alpha": 0.2, "linewidth": 0}
        shaded = top.fill_between(mag, curves[best].phi / spread, curves[best].phi * spread, **band)
        entries[f"68% band of {literal(best)}"] = shaded
    for label, (points, look) in binned.items():
        entries |= draw_points(top, points, label, look)
    frame(top, first, all_points, curves[best].phi if best else None)
    measured = "Steps, splines and points: measured magnitudes" if first.mag_error else None
    legend(top, entries, loc="best", title=measured, title_fontsize=8.5)
    if absent:
        top.set_title(f"Not drawn, for want of its code: {', '.join(map(literal, absent))}", fontsize=8.5)

    if best and residuals:
        panels[1].fill_between(mag, -np.log10(spread), np.log10(spread), **band)
        for name, curve in curves.items():
            panels[1].plot(mag, _log_ratio(curve.phi, curves[best].phi), **looks[name])
        _draw_residuals(panels[1], fits[best], list(binned.values()))
        panels[1].set_ylabel(r"$\log_{10}(\phi\,/\,\phi_\mathrm{ref})$")
        panels[1].set_title(f"Reference: {literal(best)}", fontsize=8.5, loc="right", pad=3)
    finish_panels(figure, first)
    return figure


def finish_panels(figure: Figure, fit: LuminosityFit) -> None:
    """Style a stack of panels, and label the axis of absolute magnitude that they share."""
    magnitude = fit.origin.magnitude
    figure.axes[-1].set_xlabel(_MAGNITUDES.get(magnitude) or literal(magnitude))
    style(figure.axes)
    figure.align_ylabels()


def _curve_looks(result: LuminosityFit | Scan | Comparison) -> dict[str, dict[str, Any]]:
    """A model's colour follows its place in the request, so that it is the same for every catalogue."""
    fits = fits_of(result)
    asked = list(result.fits if isinstance(result, Comparison) else fits)
    ranked = sorted(fits, key=lambda name: fits[name].stepped)
    return {
        name: {"color": COLOURS[asked.index(name) % len(COLOURS)], "linestyle": dashes, "linewidth": 1.3}
        for name, dashes in zip(ranked, cycle(DASHES))
    }


def _label(result: LuminosityFit | Scan | Comparison, name: str) -> str:
    fit = fits_of(result)[name]
    label = literal(name) + ", deconvolved" * bool(fit.mag_error and fit.model.parametric)
    if isinstance(result, Comparison) and len(result.ranked) > 1:
        label += rf"  ($\Delta$AIC = {result.rows[name]['delta_aic']:.1f})"
    return label


def step_look(fit: StepsFit, number: int = 0) -> dict[str, Any]:
    size = float(np.clip(26 / np.sqrt(fit.bins), 1.2, 4))
    return {"marker": "oP*X"[number % 4], "color": INK, "markersize": size, "zorder": 3}


def _draw_bars(axes: Any, points: BinnedPoints, y: Floats, bars: Any, look: dict[str, Any]) -> Any:
    known = np.isfinite(y)
    bars = np.nan_to_num(bars)[..., known]
    return axes.errorbar(points.centres[known], y[known], bars, ls="none", elinewidth=0.6, mew=0.7, **look)


def _draw_limits(axes: Any, points: BinnedPoints, y: Floats, look: dict[str, Any]) -> Any:
    arrow = r"$\downarrow$"
    return axes.plot(points.centres, y, ls="none", marker=arrow, ms=7, mew=0.1, color=look["color"])[0]


def draw_points(axes: Any, points: BinnedPoints, label: str, look: dict[str, Any]) -> dict[str, Any]:
    """Draw measured bins and upper limits on a logarithmic axis, and return their entries in the legend."""
    spread = np.exp(np.minimum(points.error / points.phi, 30))
    bars = [points.phi * (1 - 1 / spread), points.phi * (spread - 1)]
    entries = {label: _draw_bars(axes, points, points.phi, bars, look)}
    if np.isfinite(points.limit).any():
        entries["empty bin: 95% upper limit"] = _draw_limits(axes, points, points.limit, look)
    return entries


def _extent(fit: LuminosityFit, binned: list[BinnedPoints]) -> tuple[float, float]:
    centres = np.concatenate([fit.mag_range, *(each.centres[np.isfinite(each.phi)] for each in binned)])
    return centres.min(), centres.max()


def frame(axes: Any, fit: LuminosityFit, binned: list[BinnedPoints], curve: Floats | None) -> None:
    """Set up the axes of phi. The measurements set the limits, so a curve that plunges does not squeeze them."""
    values = np.concatenate([[], *(each for points in binned for each in (points.phi, points.limit))])
    values = values[np.isfinite(values) & (values > 0)]
    if curve is not None and (seen := curve[np.isfinite(curve) & (curve > 0)]).size:
        least = [] if values.size else [max(seen.min(), seen.max() / 10**_DECADES)]
        values = np.r_[values, least, seen.max()]
    low, high = (values.min() / 4, values.max() * 3) if values.size else (0.1, 10)
    axes.set_ylim(low, high)
    axes.set_yscale("log")
    bright, faint = _extent(fit, binned)
    axes.set_xlim(bright - 0.03 * (faint - bright), faint + 0.03 * (faint - bright))
    unit = phi_unit(fit)
    density = rf"$\phi$  ({'$h^3$ ' if 'h' in unit else ''}Mpc$^{{-3}}$ mag$^{{-1}}$)"
    axes.set_ylabel(density if "Mpc" in unit else r"$\phi$  (mag$^{-1}$, shape only)")


def _log_ratio(phi: Floats, reference: Floats) -> Floats:
    with np.errstate(all="ignore"):  # either may underflow to zero
        ratio = np.log10(phi / reference)
    return np.where(np.isfinite(ratio), ratio, np.nan)


def _draw_residuals(axes: Any, best: LuminosityFit, binned: list[_Series]) -> None:
    """Draw each bin against the best curve's mean over it. Bins beyond the panel are marked at its edge."""
    found = []
    for points, look in binned:
        means = bin_means(best, points.low, points.high)
        found.append(_log_ratio(points.phi, means))
        _draw_bars(axes, points, found[-1], points.error / points.phi / np.log(10), look)
        _draw_limits(axes, points, _log_ratio(points.limit, means), look)
    sizes = np.abs(np.concatenate([[], *found]))
    reach = float(np.clip(1.5 * np.nanquantile(sizes, 0.9), 0.2, 1.5)) if np.isfinite(sizes).any() else 0.5
    for (points, look), ratios in zip(binned, found, strict=True):
        for side, marker in (1, "^"), (-1, "v"):
            beyond = points.centres[side * ratios > reach]
            edge = np.full(len(beyond), 0.94 * side * reach)
            axes.plot(beyond, edge, marker, color=look["color"], ms=3, mew=0)
    axes.set_ylim(-reach, reach)


def plot_scan(result: LuminosityFit | Scan | Comparison) -> Figure:
    """Draw AIC for every number of bins, and near its minimum, with the levels of the other models."""
    fits = fits_of(result)
    scanned = [fit for fit in fits.values() if fit.stepped and fit.scan]
    if not scanned:
        raise InputError("The number of bins was not scanned here. Fit Stepwise() without giving bins.")
    fit = scanned[0]
    bins, excess, usable = fit.scan["bins"], fit.scan["aic"] - fit.aic, fit.scan["converged"]
    others = {name: each for name, each in fits.items() if each is not fit and each.status == "converged"}
    figure = new_figure(PAGE, 3.7)
    whole, near = panels = figure.subplots(1, 2)
    entries: dict[str, Any] = {}
    for axes in panels:
        line = np.where(usable, excess, np.nan)
        (entries["steps"],) = axes.plot(bins, line, ".-", color=INK, linewidth=0.5, markersize=2.5)
        if not usable.all():
            (entries["not converged"],) = axes.plot(bins[~usable], excess[~usable], "x", color="0.6", ms=3)
        if fit.status == "converged":
            label = f"least: $K = {fit.bins}$, AIC = {fit.aic:.1f}"
            (entries[label],) = axes.plot(fit.bins, 0, "o", color=INK, mfc="none", markersize=8)
        for name, other in others.items():
            level = other.aic - fit.aic
            entries[f"{literal(name)} (${level:+.1f}$)"] = axes.axhline(level, **_curve_looks(result)[name])
        axes.set_xlabel("Number of bins $K$")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    whole.set_yscale("symlog", linthresh=10)
    whole.set_ylabel(r"AIC $-$ least AIC of the steps")
    close = bins[usable & (excess <= 20)]
    if close.size:
        near.set_xlim(max(close.min() - 3, 1.5), min(close.max() + 3, bins[-1] + 0.5))
    levels = np.array([0, *(each.aic - fit.aic for each in others.values())])
    whole.set_ylim(2 * np.nanmin(levels) - 3, 2 * np.nanmax([*levels, *excess]) + 10)
    near.set_ylim(min(levels[levels > -120], default=0) - 5, 50)
    whole.set_title("Every $K$ (linear within $\\pm$10, logarithmic beyond)", fontsize=9)
    near.set_title("Near the minimum", fontsize=9)
    style(panels)
    legend(figure, entries, loc="outside lower center", ncols=3)
    return figure

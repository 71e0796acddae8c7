"""The figure of a cosmic-variance fit: the fields, beside the observed and deconvolved distributions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import gammaincinv, ndtr

from phistar.errors import InputError
from phistar.inference.result import VarianceFit
from phistar.models.data.fields import Fields
from phistar.numerics.arrays import Floats

OBSERVED, TRUE, CONVOLVED = "#222222", "#0072B2", "#D55E00"
MAX_NAMED = 24  # fields whose names fit on the axis
MAX_BARS = 300  # fields whose error bars can be told apart
MAX_NAME = 12  # characters


def plot_fields(fit: VarianceFit, label: str | None = None) -> Figure:
    """Draw one catalogue's fit. `label` names the quantity, and is shown as plain text."""
    fields = fit.data
    if fields is None:
        raise InputError(
            "This fit does not hold its fields, which are not saved. Fit them again to draw them."
        )
    if len(fields.shape) != 1:
        raise InputError("A batch cannot be drawn. Fit and draw one catalogue.")
    x, bars, errors = _observed(fields, fit)
    figure = Figure(figsize=(7.1, 3.9), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2.3, 1))
    mu, sigma_v = fit.params["mu"], fit.params["sigma_v"]
    reach = 3 * np.hypot(sigma_v, np.median(errors))
    # One field with a huge error does not set the scale, and a limit that says nothing is drawn at the top.
    if fields.counted:
        seen = np.asarray(fields.counts) > 0
        x = np.where(seen, x, np.minimum(x, max(mu + reach, x[seen].max()) + reach / 4))
    low = min(mu - reach, (x - np.minimum(bars[0], reach / 2)).min())
    high = max(mu + reach, (x + np.minimum(bars[1], reach / 2)).max())
    left.set_ylim(low - 0.04 * (high - low), high + 0.04 * (high - low))
    _draw_fields(left, fit, fields, x, bars)
    _draw_distributions(right, fit, fields, x, errors)

    quantity = label or ("count per unit area" if fields.counted else "value")
    left.set_ylabel(f"ln ({quantity})", parse_math=False)
    for axes in (left, right):
        axes.tick_params(direction="in", top=True, right=True, labelsize=9)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8.5)
    figure.suptitle(_headline(fit), fontsize=10)
    return figure


def _observed(fields: Fields, fit: VarianceFit) -> tuple[Floats, Floats, Floats]:
    """Each field's ln value (n,), bars below and above (2, n) and error (n,). A zero count gives its 84% limit."""
    if not fields.counted:
        return np.asarray(fields.x), np.stack([fields.sigma] * 2), np.asarray(fields.sigma)
    counts = np.asarray(fields.counts)
    least, most = gammaincinv(np.maximum(counts, 1), ndtr(-1)), gammaincinv(counts + 1, ndtr(1))
    shown = np.where(counts > 0, counts, most)
    bars = np.log([shown / least, most / shown]) * (counts > 0)
    return np.log(shown / fields.areas), bars, (np.exp(fit.params["mu"]) * fields.areas + 1) ** -0.5


def _headline(fit: VarianceFit) -> str:
    mu = rf"$\mu = {fit.params['mu']:.3f}$"
    if fit.status == "not_converged":
        return "No maximum was found"
    if fit.status == "boundary":
        limited = np.isfinite(fit.upper_limit)
        limit = rf"$\sigma_v < {fit.upper_limit:.3g}$ at 95%" if limited else "no upper limit"
        return rf"{fit.n_data} fields:  {mu},  $\sigma_v = 0$ ({limit})"
    low, high = fit.intervals["sigma_v"]
    return rf"{fit.n_data} fields:  {mu},  $\sigma_v = {fit.params['sigma_v']:.3g}$ (68% interval {low:.3g} to {high:.3g})"


def _draw_fields(axes: Any, fit: VarianceFit, fields: Fields, x: Floats, bars: Floats) -> None:
    mu, sigma_v = fit.params["mu"], fit.params["sigma_v"]
    n = len(fields)
    place, size = np.arange(1.0, n + 1), float(np.clip(28 / np.sqrt(n), 1.2, 4.5))
    empty = np.asarray(fields.counts) == 0 if fields.counted else np.zeros(n, bool)
    style = {"markersize": size, "elinewidth": 0.7, "markeredgewidth": 0.7, "rasterized": n > MAX_BARS}
    seen_bars, true_bars = (bars[:, ~empty], fit.shrunken_errors) if n <= MAX_BARS else (None, None)
    axes.axhline(mu, color=TRUE, linewidth=0.9)
    axes.axhspan(mu - sigma_v, mu + sigma_v, color=TRUE, alpha=0.12, linewidth=0, label=r"$\mu \pm \sigma_v$")
    left, right = place - 0.13, place + 0.13
    axes.errorbar(left[~empty], x[~empty], seen_bars, fmt="o", color=OBSERVED, label="Observed", **style)
    if empty.any():
        axes.plot(
            left[empty],
            x[empty],
            "v",
            color=OBSERVED,
            markersize=size,
            label="Zero count (84% limit, or higher)",
        )
    axes.errorbar(right, fit.shrunken, true_bars, fmt="s", color=TRUE, mfc="white", label="Shrunken", **style)
    axes.set_xlim(0.3, n + 0.7)
    axes.set_xlabel("Field")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if fields.names is not None:
        longest = max(map(len, fields.names))
        if n * longest <= 45 or (n <= MAX_NAMED and longest <= MAX_NAME):
            axes.set_xticks(place, fields.names, rotation=0 if n * longest <= 45 else 90, parse_math=False)
        else:
            axes.set_xlabel("Field, in the order given")


def _draw_distributions(axes: Any, fit: VarianceFit, fields: Fields, x: Floats, errors: Floats) -> None:
    mu, sigma_v = fit.params["mu"], fit.params["sigma_v"]
    low, high = axes.get_ylim()
    y = np.linspace(low, high, 400)
    shown = x[np.asarray(fields.counts) > 0] if fields.counted else x
    edges = np.linspace(low, high, int(np.clip(2 * np.sqrt(len(x)), 7, 41)) // 2 * 2 + 2)
    density = np.histogram(shown, edges)[0] / len(x) / np.diff(edges)
    axes.stairs(density, edges, orientation="horizontal", fill=True, color="0.85", label="Observed histogram")

    def normal(width: Floats) -> Floats:
        curves = np.exp(-(((y[:, None] - mu) / width[None, :]) ** 2) / 2) / width[None, :]
        return np.asarray(curves.mean(axis=1) / np.sqrt(2 * np.pi))

    convolved = normal(np.hypot(sigma_v, np.quantile(errors, (np.arange(100) + 0.5) / 100)))
    name = "Fit with Poisson errors (approximate)" if fields.counted else "Fit with errors"
    axes.plot(convolved, y, "--", color=CONVOLVED, linewidth=1.3, label=name)
    tallest = max(density.max(), convolved.max())
    if sigma_v > 0:
        true = normal(np.array([sigma_v]))
        axes.plot(true, y, color=TRUE, linewidth=1.5, label="Deconvolved")
        tallest = np.clip(true.max(), tallest, 3 * tallest)
    else:
        axes.axhline(mu, color=TRUE, linewidth=1.5, label="Deconvolved (no spread)")
    axes.set_xlim(0, 1.08 * tallest)
    axes.set_xlabel("Probability density")

"""Steps, curves and cross-checks on one scale: densities if the area is known, and otherwise a shape."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phistar.inference.density.estimate import estimate, reference_range
from phistar.inference.fit import fit as maximise
from phistar.inference.result import Fit
from phistar.models.data.sample import Sample
from phistar.models.forms.stepwise import Stepwise
from phistar.numerics.arrays import Floats
from phistar.output.context import context_of, drawable

if TYPE_CHECKING:
    from phistar.inference.crosschecks import CrossChecks
    from phistar.inference.nonparametric.bins import Binned


class Points(NamedTuple):
    """A binned luminosity function. `phi` is NaN where nothing was measured; an empty bin may have a `limit`."""

    low: Floats
    high: Floats
    phi: Floats
    error: Floats
    limit: Floats

    @property
    def centres(self) -> Floats:
        return (self.low + self.high) / 2


def has_density(fits: Iterable[Fit]) -> bool:
    return any("density" in fit.details for fit in fits)


def has_cosmic_variance(fit: Fit) -> bool:
    return has_density([fit]) and bool(fit.density["cosmic_variance"])


def phi_unit(fit: Fit) -> str:
    return f"{context_of(fit).per_volume} mag^-1" if has_density([fit]) else "mag^-1"


def scale_note(fit: Fit) -> str:
    """What the vertical scale means without an area."""
    if has_density([fit]):
        return ""
    low, high = reference_range(fit)
    return f"Shape only: each estimate is scaled to a unit integral from M = {low:.2f} to {high:.2f}."


def step_points(fit: Fit, shared: bool = False) -> Points:
    """The steps' errors include cosmic variance, which moves them all alike, only if `shared`."""
    low, high = fit.edges[:-1], fit.edges[1:]
    phi, log_error = estimate(fit, (low + high) / 2)
    if has_cosmic_variance(fit) and not shared:
        log_error = np.sqrt(np.maximum(log_error**2 - fit.density["count_error"] ** 2, 0) + 1 / fit.n_data)
    fullest = np.nanargmax(fit.params["phi"])
    scale = phi[fullest] / fit.params["phi"][fullest]
    return Points(low, high, np.where(phi > 0, phi, np.nan), phi * log_error, scale * fit.upper_limits)


def background_steps(sample: Sample, bins: int | None = None) -> Fit:
    """Steps to draw a curve over: about 0.25 mag wide, or fewer for a small sample."""
    usual = np.clip(4 * (sample.high.mag - sample.low.mag), 5, max(np.sqrt(len(sample)), 5))
    return maximise(Stepwise(int(usual) if bins is None else bins), sample)


def bin_means(fit: Fit, low: Floats, high: Floats) -> Floats:
    """The mean of a smooth fit over each bin."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    known = np.isfinite(low + high)
    mag = low[known, None] + (high - low)[known, None] * (nodes[None] + 1) / 2
    means = np.full(len(low), np.nan)
    means[known] = estimate(fit, mag.ravel()).phi.reshape(mag.shape) @ weights / 2
    return means


def best_curve(fits: dict[str, Fit]) -> str | None:
    """The smooth fit with the least AIC, among those that can be drawn."""
    names = [name for name, fit in fits.items() if drawable(fit) and not isinstance(fit.model, Stepwise)]
    return min(names, key=lambda name: fits[name].aic, default=None)


def _integral(binned: "Binned", low: float, high: float) -> float:
    """Between two magnitudes. The running total is near exponential, so its logarithm is interpolated."""
    known = np.isfinite(binned.phi)
    if not (binned.phi[known] > 0).any():
        return np.nan
    edges = np.r_[binned.low[known][0], binned.high[known]]
    totals = np.r_[0, (binned.phi * (binned.high - binned.low))[known].cumsum()]
    filled = totals > 0
    ends = np.array([low, high])
    curved = np.exp(np.interp(ends, edges[filled], np.log(totals[filled])))
    before, after = np.where(ends < edges[filled][0], np.interp(ends, edges, totals), curved)
    return float(after - before) or np.nan


def check_points(checks: "CrossChecks", fits: dict[str, Fit]) -> dict[str, Points]:
    """1/Vmax and C-minus. One that is only a shape takes the scale of the best fit over `reference_range`."""
    low, high = reference_range(next(iter(fits.values())))
    usable, target = [fit for fit in fits.values() if drawable(fit)], 1.0
    if checks.vmax_is_density and usable:
        mag = low + (high - low) * (np.arange(2000) + 0.5) / 2000
        target = (
            float(np.nansum(estimate(min(usable, key=lambda fit: fit.aic), mag).phi)) * (high - low) / 2000
        )
    elif checks.vmax_is_density and checks.vmax is not None:
        target = _integral(checks.vmax, low, high)
    found = {}
    for name, binned in ("vmax", checks.vmax), ("c_minus", checks.c_minus):
        if binned is not None:
            absolute = name == "vmax" and checks.vmax_is_density
            binned = binned if absolute else binned.scaled(target / _integral(binned, low, high))
            phi = np.where(binned.phi > 0, binned.phi, np.nan)
            found[name] = Points(binned.low, binned.high, phi, binned.error, np.full(len(phi), np.nan))
    return found

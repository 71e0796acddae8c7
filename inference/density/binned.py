"""Steps, curves and cross-checks on one scale: densities if the area is known, and otherwise a shape."""

from typing import NamedTuple, TypeGuard

import numpy as np

from phistar.inference.crosschecks import CrossChecks
from phistar.inference.density.estimate import estimate, reference_range
from phistar.inference.fit import fit as maximise
from phistar.inference.nonparametric.bins import Binned
from phistar.inference.result import Fit, LuminosityFit, StepsFit
from phistar.models.data.sample import Sample
from phistar.models.forms.stepwise import Stepwise
from phistar.numerics.arrays import Floats


class BinnedPoints(NamedTuple):
    """A binned luminosity function. `phi` is NaN where nothing was measured; an empty bin may have a `limit`."""

    low: Floats
    high: Floats
    phi: Floats
    error: Floats
    limit: Floats

    @property
    def centres(self) -> Floats:
        return (self.low + self.high) / 2


def drawable(fit: Fit) -> TypeGuard[LuminosityFit]:
    """Whether the fit is a measurement of a luminosity function that can be evaluated."""
    return isinstance(fit, LuminosityFit) and fit.model.has_code and fit.is_measurement


def step_points(fit: StepsFit, shared: bool = False) -> BinnedPoints:
    """Scale the steps as `estimate` does. Cosmic variance moves them all alike, and is in the errors if `shared`."""
    low, high = fit.edges[:-1], fit.edges[1:]
    phi, log_error = estimate(fit, (low + high) / 2)
    if fit.density and fit.density["cosmic_variance"] and not shared:
        log_error = np.sqrt(np.maximum(log_error**2 - fit.density["count_error"] ** 2, 0) + 1 / fit.n_data)
    fullest = np.nanargmax(fit.params["phi"])
    scale = phi[fullest] / fit.params["phi"][fullest]
    return BinnedPoints(low, high, np.where(phi > 0, phi, np.nan), phi * log_error, scale * fit.upper_limits)


def background_steps(sample: Sample, bins: int | None = None) -> StepsFit:
    """Fit steps to draw behind a curve: about 0.25 mag wide, or fewer for a small sample."""
    usual = np.clip(4 * (sample.high.mag - sample.low.mag), 5, max(np.sqrt(len(sample)), 5))
    return maximise(Stepwise(int(usual) if bins is None else bins), sample)


def bin_means(fit: LuminosityFit, low: Floats, high: Floats) -> Floats:
    """The mean of a smooth fit over each bin."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    known = np.isfinite(low + high)
    mag = low[known, None] + (high - low)[known, None] * (nodes[None] + 1) / 2
    means = np.full(len(low), np.nan)
    means[known] = estimate(fit, mag.ravel()).phi.reshape(mag.shape) @ weights / 2
    return means


def best_curve(fits: dict[str, LuminosityFit]) -> str | None:
    """The smooth fit with the least AIC, among those that can be drawn."""
    names = [name for name, fit in fits.items() if drawable(fit) and not fit.stepped]
    return min(names, key=lambda name: fits[name].aic, default=None)


def _integral(binned: Binned, low: float, high: float) -> float:
    """Integrate phi between two magnitudes, interpolating the logarithm of its near-exponential running total."""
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


def check_points(checks: CrossChecks, fits: dict[str, LuminosityFit]) -> dict[str, BinnedPoints]:
    """Scale 1/Vmax and C-minus for drawing. One that is only a shape matches the best fit over `reference_range`."""
    low, high = reference_range(next(iter(fits.values())))
    usable, target = [fit for fit in fits.values() if drawable(fit)], 1.0
    if checks.vmax_is_density and usable:
        mag = low + (high - low) * (np.arange(2000) + 0.5) / 2000
        best = min(usable, key=lambda fit: fit.aic)
        target = float(np.nansum(estimate(best, mag).phi)) * (high - low) / 2000
    elif checks.vmax_is_density and checks.vmax is not None:
        target = _integral(checks.vmax, low, high)
    found = {}
    for name, binned in ("vmax", checks.vmax), ("c_minus", checks.c_minus):
        if binned is not None:
            absolute = name == "vmax" and checks.vmax_is_density
            binned = binned if absolute else binned.scaled(target / _integral(binned, low, high))
            phi = np.where(binned.phi > 0, binned.phi, np.nan)
            found[name] = BinnedPoints(binned.low, binned.high, phi, binned.error, np.full(len(phi), np.nan))
    return found

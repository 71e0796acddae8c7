"""From a fitted shape to Mpc^-3 mag^-1: phi*, and the number and luminosity densities.

phi(M) = 0.4 ln 10 x phi* x shape, with phi* such that the survey is expected to hold the galaxies that it does:

    0.4 ln 10 x phi* = sum of a x count / sum of a x (count expected for the shape), over the fields

Without cosmic variance every field has a = 1. With it, a crowded field is worth less than its count.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from phistar.errors import InputError
from phistar.inference.criteria import F
from phistar.inference.density.field_scatter import field_scatter
from phistar.inference.nonparametric.c_minus import RankedWindows
from phistar.inference.records import Density
from phistar.inference.result import LuminosityFit, VarianceFit
from phistar.inference.variance.intervals import ONE_SIGMA
from phistar.models.data.sample import Galaxies, Sample
from phistar.models.forms.luminosity_function import PER_MAG
from phistar.models.forms.stepwise import just_inside
from phistar.models.likelihood.counts import Counts, counted_galaxies
from phistar.numerics.arrays import Bools, Floats, as_floats
from phistar.numerics.quadrature import integration_nodes


class Normalisation(NamedTuple):
    """The factor that turns a fit's shape into phi, with what is known of the error of its logarithm.

    Attributes:
        gradient: The derivatives of ln `value` in the fit's parameters.
        count_error, poisson_error: The fractional error of the count, with any cosmic variance and without.
        count_covariance: The covariance of ln(count) with each parameter, from weights and uncounted galaxies.
        variance: The fit of cosmic variance, if there are enough fields.
        nodes, volumes: `value` is inversely proportional to the sum of `volumes` x the shape at the `nodes`.
    """

    value: float
    gradient: Floats
    count_error: float = 0.0
    poisson_error: float = 0.0
    count_covariance: Floats | float = 0.0
    variance: VarianceFit | None = None
    nodes: Floats = np.zeros(0)
    volumes: Floats = np.zeros(0)

    @classmethod
    def of(cls, fit: LuminosityFit, sample: Sample) -> "Normalisation":
        """Normalise a fitted shape by the counts in a sample that has an area."""

        def measured(galaxies: Galaxies) -> Bools:
            return fit.measures(just_inside(galaxies).mag)

        keep = None if fit.measures(np.array(fit.model.breaks)).all() else measured
        counts = Counts.of(sample, fit.model.breaks, keep)
        phi, jacobian = fit.model.evaluate(fit.params, counts.nodes, sample.mag_error)
        expected, variance, scatter = counts.expected(phi), None, 0.0
        if not counts.totals.sum() * expected.sum() > 0:
            return cls(np.nan, np.full(jacobian.shape[1], np.nan), np.nan, np.nan)
        if len(expected) > 1 and sample.regions is not None:
            slopes = (counts.volumes * phi) @ jacobian / np.maximum(counts.volumes @ phi, 1e-300)[:, None]
            names = sample.regions.names
            variance = field_scatter(counts, names, expected, slopes, np.nan_to_num(fit.covariance))
        if variance is not None and variance.status == "converged":  # at sigma_v = 0 there is nothing to add
            sigma_v = variance.reml["sigma_v"]
            scatter = sigma_v**2 * (1 + sigma_v**2 / 2)  # the fractional variance of the density
        crowding = scatter * expected / expected.sum() * counts.totals.sum() ** 2 / counts.squares.sum()
        share = 1 / (1 + crowding)
        total, predicted = share @ counts.totals, share * expected / (share @ expected)

        # Cosmic variance is measured from few fields, so Student's t widens the error in so far as it is from that.
        poisson, cosmic = share**2 @ counts.squares / total**2, scatter * predicted @ predicted
        freedom = (len(expected) - 1) * (1 + poisson / cosmic) ** 2 if cosmic else np.inf
        error = float(np.sqrt(poisson + cosmic) * stdtrit(freedom, ONE_SIGMA))

        covariance: Floats | float = 0.0
        if fit.inverse_hessian is not None and (sample.weighted or not counts.complete):
            score = _counted_score(sample, counts, phi, share) @ jacobian
            covariance = np.nan_to_num(fit.inverse_hessian) @ score / total
        volumes = np.bincount(counts.depth, share * counts.areas) @ counts.volumes
        gradient = -(volumes * phi) @ jacobian / (volumes @ phi)
        poisson = float(np.sqrt(counts.squares.sum()) / counts.totals.sum())
        value = float(total / (volumes @ phi))
        return cls(value, gradient, error, poisson, covariance, variance, counts.nodes, volumes)

    @classmethod
    def parameter_of(cls, fit: LuminosityFit) -> "Normalisation":
        """Take the normalisation from a fit whose likelihood has phi_star as a parameter."""
        phi_star = fit.params["phi_star"]
        return cls(PER_MAG * phi_star, (np.array(list(fit.params)) == "phi_star") / phi_star)

    @classmethod
    def stored_in(cls, fit: LuminosityFit) -> "Normalisation":
        """Recover the normalisation from a fit that has phi_star, even one that was loaded from a file."""
        if (density := fit.density) is None:
            return cls.parameter_of(fit)
        errors = density["count_error"], 0.0, density.get("count_covariance", 0.0)
        return cls(PER_MAG * fit.params["phi_star"], density["gradient"], *errors)

    def log_error(self, fit: LuminosityFit, slopes: Any) -> Any:
        """The error of ln(`value` x something), from the derivatives of ln(something) along the last axis."""
        # Steps without an error, and a sigma_v of 0, are not among the parameters that vary.
        covariance = np.nan_to_num(fit.covariance) if fit.is_measurement else fit.covariance
        slopes = slopes + self.gradient
        variance = ((slopes @ covariance + 2 * self.count_covariance) * slopes).sum(-1) + self.count_error**2
        return np.sqrt(np.maximum(variance, 0))


def _counted_score(sample: Sample, counts: Counts, phi: Floats, share: Floats) -> Floats:
    """The sum over galaxies of weight x what each adds to the count x the gradient of its ln L in ln phi at the nodes."""
    size, total = len(phi), np.zeros(len(phi))
    ends = counts.nodes[0] - 0.423 * counts.widths[0] + np.cumsum(counts.widths)  # of each node's stretch
    for galaxies, field, counted in counted_galaxies(sample):
        own = np.searchsorted(ends, galaxies.mag).clip(max=np.count_nonzero(counts.widths) - 1)
        start, stop = (np.searchsorted(counts.nodes, limit) for limit in (galaxies.bright, galaxies.faint))
        weight = galaxies.weight * counted * share[field]
        windows = RankedWindows(own, np.minimum(start, own), np.maximum(stop, own + 1), weight, size)
        inside = windows.inside(mass := phi * counts.widths)
        weight = weight * (usable := inside > 1e-12 * mass.sum())
        pull = windows.covering(weight / np.where(usable, inside, 1.0), windows.start)
        total += np.bincount(own, weight, size) - mass * pull
    return total


def check_range(sample: Sample, density_range: Any) -> tuple[float, float]:
    """The magnitudes over which densities are quoted: by default, those of the galaxies."""
    if density_range is None:
        return float(sample.low.mag), float(sample.high.mag)
    if sample.area is None:
        raise InputError("Densities need the survey's area: give --area, or leave out --density-range.")
    ends = as_floats("density_range", density_range)
    if ends.shape != (2,) or not sample.low.mag - 20 < ends.min() < ends.max() < sample.high.mag + 20:
        raise InputError(
            f"The density range must be two absolute magnitudes within 20 mag of the galaxies' "
            f"({sample.low.mag:.1f} to {sample.high.mag:.1f}), not {density_range}."
        )
    return float(ends.min()), float(ends.max())


def with_densities(fit: F, scale: Normalisation, density_range: tuple[float, float]) -> F:
    """Add phi_star and `density`. Their errors include the shape's and the count's."""
    (low, high), breaks = density_range, np.array(fit.model.breaks)
    if fit.stepped:
        measured = np.flatnonzero(fit.measures((breaks[1:] + breaks[:-1]) / 2))
        low, high = np.clip(density_range, breaks[measured[0]], breaks[measured[-1] + 1]).tolist()
        if (low, high) != density_range:
            span = f"M from {low:.2f} to {high:.2f}"
            fit = fit.noting([f"The steps' densities cover only the constrained bins: {span}."])
    elif low < fit.mag_range[0] or high > fit.mag_range[1]:
        fit = fit.noting(["The densities extrapolate the fit beyond the magnitudes of the galaxies."])
    nodes, widths = integration_nodes(low, max(high, low + 1e-9), fit.model.breaks)
    phi, jacobian = fit.model.evaluate(fit.params, nodes)

    def integral(terms: Floats) -> tuple[float, float]:
        value = float(scale.value * terms.sum()) if low < high else np.nan
        return value, value * float(scale.log_error(fit, terms @ jacobian / (terms.sum() or 1.0)))

    number, number_error = integral(widths * phi)
    luminosity, luminosity_error = integral(widths * phi * 10 ** (-0.4 * nodes))
    phi_star, poisson = scale.value / PER_MAG, scale._replace(count_error=scale.poisson_error)
    poisson_error = phi_star * float(poisson.log_error(fit, 0.0)) if fit.model.conditional else np.nan
    density = Density(
        mag_range=[low, high],
        cosmic_variance=not fit.model.conditional or bool(scale.variance and scale.variance.is_measurement),
        count_error=scale.count_error,
        gradient=scale.gradient,
        count_covariance=scale.count_covariance + np.zeros(len(scale.gradient)),
        number=number,
        number_error=number_error,
        luminosity=luminosity,
        luminosity_error=luminosity_error,
        phi_star_poisson_error=poisson_error,
    )
    errors = fit.errors | {"phi_star": phi_star * float(scale.log_error(fit, 0.0))}
    return replace(fit, params=fit.params | {"phi_star": phi_star}, errors=errors, density=density)

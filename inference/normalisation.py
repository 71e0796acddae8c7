"""From a fitted shape to Mpc^-3 mag^-1: phi*, the number and luminosity densities, and curves with errors.

phi(M) = 0.4 ln 10 x phi* x shape, with phi* such that the survey is expected to hold the galaxies that it does.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ..models.arrays import Array, Floats, Params, as_floats, padded, slices, standard_size
from ..models.compiling import compiled
from ..models.cosmic_variance import CosmicVariance
from ..models.curve import Curve
from ..models.errors import InputError
from ..models.exposure import Exposure, integration_nodes
from ..models.fields import MIN_FIELDS, Fields
from ..models.forms import PER_MAG
from ..models.sample import Sample
from ..models.stepwise import Stepwise
from .optimise import with_jacobian
from .result import Fit
from .runtime import map_batch, running_on
from .steps import constrained_count
from .variance import fit_variance

_AT_ONCE = 200  # parameter values


class Estimate(NamedTuple):
    """phi at some magnitudes, with the error of its natural logarithm."""

    phi: Floats
    log_error: Floats


@compiled
def _with_jacobian(curve: Curve, x: Array, mag: Array) -> tuple[Array, Array]:
    return with_jacobian(lambda x: curve.log_phi(curve.unpack(x), mag), x)


def curve_of(fit: Fit) -> Curve:
    if not isinstance(fit.model, Curve):
        raise InputError(f"This needs the fit of a luminosity function, not of {fit.model.name}.")
    return fit.model


def shape_at(fit: Fit, mag: Floats, observed_in: Sample | None = None) -> tuple[Floats, Array]:
    """The fitted shape, and the derivatives of its logarithm in the parameters."""
    curve, x = curve_of(fit).pack(fit.params)
    if isinstance(curve, Stepwise):  # the derivatives are sparse
        from scipy.sparse import csr_array

        index = curve.bin_of(mag)
        phi = x[index] * ((mag >= curve.grid[0]) & (mag <= curve.grid[-1]))
        return phi, csr_array(
            (1 / np.where(phi > 0, phi, np.inf), (np.arange(len(mag)), index)), (len(mag), len(x))
        )
    curve = curve if observed_in is None else curve.observed(observed_in)
    values, jacobian = map(np.asarray, _with_jacobian(curve, x, padded(mag, standard_size(len(mag), 4096))))
    return np.exp(values[: len(mag)]), jacobian[: len(mag), : len(fit.covariance)]


@compiled
def _shapes(curve: Curve, vectors: Array, mag: Array) -> Array:
    return jnp.exp(map_batch(lambda x: curve.log_phi(curve.unpack(x), mag), vectors))


def shapes_at(fit: Fit, draws: Params, mag: Floats, observed_in: Sample | None = None) -> Floats:
    """The shape for many parameter values, which lie along one leading axis."""
    curve, vectors = curve_of(fit).pack(draws)
    curve = curve if observed_in is None else curve.observed(observed_in)
    nodes = padded(mag, standard_size(len(mag), 4096))
    parts = [
        _shapes(curve, padded(vectors[part], _AT_ONCE, rows=True), nodes)
        for part in slices(len(vectors), _AT_ONCE)
    ]
    return np.concatenate(parts)[: len(vectors), : len(mag)]


def log_scales(fit: Fit, draws: Params) -> Floats:
    """ln of phi* over the fit's, for other values of the shape's parameters with the axes (chain, draw)."""
    exposure = _exposure(fit, fit.data)

    def scale(params: Params) -> Floats:
        expected = shapes_at(fit, params, exposure.nodes, fit.data) @ exposure.volumes.T
        logarithm: Floats = np.log((1 / expected) @ exposure.weights.sum(0))
        return logarithm

    chains, length = next(iter(draws.values())).shape[:2]
    pieces = [
        {k: v[chain, part] for k, v in draws.items()}
        for chain in range(chains)
        for part in slices(length, _AT_ONCE)
    ]
    best = scale({name: np.asarray(value)[None] for name, value in fit.params.items()})
    return np.concatenate([scale(piece) for piece in pieces]).reshape(chains, length) - best


def _variance(fit: Fit, gradient: Floats) -> Floats:
    """Of a function of the parameters. Steps that have no error are not among them."""
    covariance = np.nan_to_num(fit.covariance) if fit.status == "converged" else fit.covariance
    variance: Floats = np.maximum(((gradient @ covariance) * gradient).sum(-1), 0)
    return variance


def counted_fields(exposure: Exposure, expected: Floats, areas: Floats, names: tuple[str, ...]) -> Fields:
    """Counts whose rate is the scale of phi, given the number `expected` per square degree at each depth.

    Unequal weights or depths make a field's total noisier than its count, so the count is the effective one.
    """
    totals, squares = exposure.weights @ (1 / expected), exposure.squares @ expected**-2.0
    counts = np.round(totals**2 / np.where(totals > 0, squares, 1.0))
    per_galaxy = np.where(totals > 0, totals / np.maximum(counts, 1), totals.sum() / counts.sum())
    return Fields.from_counts(counts, areas / per_galaxy, names=names)


def _exposure(fit: Fit, sample: Sample) -> Exposure:
    assert sample.survey is not None
    return Exposure.of(sample, sample.survey, curve_of(fit).breaks)


def field_variance(fit: Fit, sample: Sample, expected: Floats | None = None) -> Fit | None:
    """Cosmic variance from the fields' counts, if their areas are known and there are enough of them."""
    regions = sample.regions
    if sample.survey is None or regions is None or regions.areas is None or len(regions.names) < MIN_FIELDS:
        return None
    exposure = _exposure(fit, sample)
    if expected is None:
        expected = exposure.volumes @ shape_at(fit, exposure.nodes, sample)[0]
    return fit_variance(CosmicVariance(), counted_fields(exposure, expected, regions.areas, regions.names))


def check_range(sample: Sample, density_range: Any) -> tuple[float, float]:
    """The magnitudes over which densities are quoted: by default, those of the galaxies."""
    if density_range is None:
        return float(sample.low.mag), float(sample.high.mag)
    if sample.survey is None or sample.survey.area is None:
        raise InputError("Densities need the survey's area: give --area, or leave out --density-range.")
    ends = as_floats("density_range", density_range)
    if ends.shape != (2,) or not sample.low.mag - 20 < ends.min() < ends.max() < sample.high.mag + 20:
        raise InputError(
            f"The density range must be two absolute magnitudes within 20 mag of the galaxies' "
            f"({sample.low.mag:.1f} to {sample.high.mag:.1f}), not {density_range}."
        )
    return float(ends.min()), float(ends.max())


def normalise(fit: Fit, sample: Sample, density_range: tuple[float, float]) -> Fit:
    """Add phi* and `details["density"]` if the area is known. Errors include the shape's and the count's."""
    if sample.survey is None or sample.survey.area is None or fit.status == "failed":
        return fit
    exposure, notes = _exposure(fit, sample), list(fit.notes)
    phi, jacobian = shape_at(fit, exposure.nodes, sample)
    expected, weights = exposure.volumes @ phi, exposure.weights.sum(0)
    total = weights @ (1 / expected)
    gradient = -((weights / expected**2 @ exposure.volumes) * phi) @ jacobian / total
    poisson = float(np.sqrt(exposure.squares.sum(0) @ expected**-2.0) / total)
    scale, count_error, included = total / sample.survey.area, poisson, False
    variance = field_variance(fit, sample, expected)
    if variance is not None and np.isfinite(variance.mean_rate_error):
        scale, count_error, included = variance.mean_rate, variance.mean_rate_error / variance.mean_rate, True
    low, high = density_range
    if isinstance(fit.model, Stepwise):  # galaxies in unconstrained bins are not among those expected
        scale *= constrained_count(fit) / len(sample)
        measured = np.flatnonzero(fit.constrained)
        low, high = np.clip(density_range, fit.edges[measured[0]], fit.edges[measured[-1] + 1]).tolist()
        if (low, high) != density_range:
            notes.append(
                f"The steps' densities cover only the constrained bins: M from {low:.2f} to {high:.2f}."
            )
    elif low < sample.low.mag or high > sample.high.mag:
        notes.append("The densities extrapolate the fit beyond the magnitudes of the galaxies.")

    def error(log_gradient: Floats, count: float = count_error) -> float:
        return float(np.sqrt(_variance(fit, log_gradient) + count**2))

    density = {
        "mag_range": [low, high],
        "cosmic_variance": included,
        "count_error": count_error,
        "gradient": gradient,
    }
    nodes, widths = integration_nodes(low, max(high, low + 1e-9), curve_of(fit).breaks)
    phi, jacobian = shape_at(fit, nodes)
    for name, terms in ("number", widths * phi), ("luminosity", widths * phi * 10 ** (-0.4 * nodes)):
        density[name] = value = float(scale * terms.sum()) if low < high else np.nan
        density[f"{name}_error"] = value * error(gradient + terms @ jacobian / (terms.sum() or 1.0))
    phi_star = float(scale / PER_MAG)
    density["phi_star_poisson_error"] = phi_star * error(gradient, poisson)
    return replace(
        fit,
        params={**fit.params, "phi_star": phi_star},
        errors={**fit.errors, "phi_star": phi_star * error(gradient)},
        notes=tuple(notes),
        details={**fit.details, "density": density},
    )


def reference_range(fit: Fit) -> tuple[float, float]:
    """Without an area, every curve is scaled to a unit integral over these well-populated magnitudes."""
    return max(fit.mean_mag - 1, fit.mag_range[0]), min(fit.mean_mag + 1, fit.mag_range[1])


def estimate(fit: Fit, mag: Any) -> Estimate:
    """The fitted luminosity function: in Mpc^-3 mag^-1 if it has phi*, else scaled over `reference_range`."""
    given = np.atleast_1d(as_floats("mag", mag))
    mag = np.r_[given.ravel(), fit.details.get("mean_mag", 0.0)]  # never empty
    with running_on():
        phi, jacobian = shape_at(fit, mag)
        if "density" in fit.details:
            scale, gradient, count = (
                PER_MAG * fit.params["phi_star"],
                fit.density["gradient"],
                fit.density["count_error"],
            )
        else:
            nodes, widths = integration_nodes(*reference_range(fit), curve_of(fit).breaks)
            inside, slopes = shape_at(fit, nodes)
            total = widths @ inside or np.nan
            scale, gradient, count = 1 / total, -(widths * inside) @ slopes / total, 0.0
    if isinstance(fit.model, Stepwise):
        jacobian = jacobian.toarray()
        unknown = ~fit.constrained[fit.model.bin_of(mag)]
        phi = np.where(unknown | (mag < fit.edges[0]) | (mag > fit.edges[-1]), np.nan, phi)
    log_error = np.sqrt(_variance(fit, jacobian + gradient) + count**2)
    return Estimate(
        *(each[:-1].reshape(given.shape) for each in (scale * phi, np.where(phi > 0, log_error, np.nan)))
    )

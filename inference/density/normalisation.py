"""From a fitted shape to Mpc^-3 mag^-1: phi*, and the number and luminosity densities.

phi(M) = 0.4 ln 10 x phi* x shape, with phi* such that the survey is expected to hold the galaxies that it does.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from phistar.errors import InputError
from phistar.inference.density.estimate import AT_ONCE, curve_of, shape_at, shapes_at, variance_of
from phistar.inference.result import Fit
from phistar.inference.steps.fitting import constrained_count
from phistar.inference.variance.fitting import fit_variance
from phistar.models.data.fields import MIN_FIELDS, Fields
from phistar.models.data.sample import Sample
from phistar.models.forms.built_in import PER_MAG
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.likelihood.counts import Exposure, integration_nodes
from phistar.numerics.arrays import Floats, Params, as_floats, slices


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
        for part in slices(length, AT_ONCE)
    ]
    best = scale({name: np.asarray(value)[None] for name, value in fit.params.items()})
    return np.concatenate([scale(piece) for piece in pieces]).reshape(chains, length) - best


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
        return float(np.sqrt(variance_of(fit, log_gradient) + count**2))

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

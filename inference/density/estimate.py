"""A fitted luminosity function at any magnitudes, with its error."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError
from phistar.inference.result import Fit
from phistar.models.data.sample import Sample
from phistar.models.forms.built_in import PER_MAG
from phistar.models.forms.luminosity_function import Curve
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.counts import integration_nodes
from phistar.numerics.arrays import Array, Floats, Params, as_floats, padded, slices, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import map_batch, running_on
from phistar.numerics.minimiser import with_jacobian

AT_ONCE = 200  # parameter values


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
        _shapes(curve, padded(vectors[part], AT_ONCE, rows=True), nodes)
        for part in slices(len(vectors), AT_ONCE)
    ]
    return np.concatenate(parts)[: len(vectors), : len(mag)]


def variance_of(fit: Fit, gradient: Floats) -> Floats:
    """Of a function of the parameters. Steps that have no error are not among them."""
    covariance = np.nan_to_num(fit.covariance) if fit.status == "converged" else fit.covariance
    variance: Floats = np.maximum(((gradient @ covariance) * gradient).sum(-1), 0)
    return variance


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
    log_error = np.sqrt(variance_of(fit, jacobian + gradient) + count**2)
    return Estimate(
        *(each[:-1].reshape(given.shape) for each in (scale * phi, np.where(phi > 0, log_error, np.nan)))
    )

"""The "best least-squares" (BLS) estimate, which ignores the errors. It is for comparison only."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf

from phistar.errors import InputError
from phistar.models.data.fields import Fields
from phistar.numerics.arrays import Array, padded, slices
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import Device, running_on
from phistar.numerics.minimiser import minimise, newton

EDGES = np.linspace(-4.0, 4.0, 17)  # in standard deviations of the logarithms, about their mean
MIN_FIELDS = 10
BOUNDS = (np.array([-3.0, -2.5]), np.array([3.0, 1.5]))  # of the centre and ln width, in the same unit


@compiled
@jax.vmap
def _fit_histogram(fractions: Array) -> Any:
    """Find the centre and ln width of the normal that best fills the bins, by Gauss-Newton steps."""

    def evaluate(x: Array) -> tuple[Array, Array, Array]:
        z = (EDGES - x[0]) * jnp.exp(-x[1])
        density = jnp.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        residual = jnp.diff(erf(z / np.sqrt(2))) / 2 - fractions
        jacobian = -jnp.diff(jnp.stack([density * jnp.exp(-x[1]), density * z]))
        return residual @ residual / 2, jacobian @ residual, jacobian @ jacobian.T

    return minimise(evaluate, jnp.zeros(2), newton(), bounds=BOUNDS, radius=0.3, tolerance=1e-12).x


def least_squares(fields: Fields, *, device: Device = None) -> dict[str, Any]:
    """`mu` and `sigma_v` of the log-normal that best fits the histogram of the values, for each catalogue.

    This `sigma_v` includes the errors: it tends to sqrt(sigma_v^2 + error^2). The bins are even in the
    logarithm. The result is NaN for fewer than ten fields, or where no log-normal resembles the histogram.
    """
    if fields.counted:
        raise InputError("The least-squares estimate needs measured values; fit counts with CosmicVariance.")
    x = np.atleast_2d(np.asarray(fields.x))
    found = np.full((len(x), 2), np.nan)
    centre, spread = x.mean(axis=1), x.std(axis=1)
    if len(fields) >= MIN_FIELDS:
        z = (x - centre[:, None]) / np.where(spread > 0, spread, 1.0)[:, None]
        fractions = np.diff([(z < edge).mean(axis=1) for edge in EDGES], axis=0)
        chunk = 1 if len(x) == 1 else 256
        with running_on(device):
            for part in slices(len(x), chunk):
                best = _fit_histogram(padded(fractions[:, part], chunk).T)
                found[part] = np.asarray(best)[: part.stop - part.start]
        # A width below a quarter of the spread fits one bin and ignores the others.
        ln_width = found[:, 1]
        found[(ln_width < np.log(0.25)) | (ln_width >= BOUNDS[1][1]) | (np.ptp(x, axis=1) == 0)] = np.nan
    estimate = {"mu": centre + spread * found[:, 0], "sigma_v": spread * np.exp(found[:, 1])}
    return estimate if len(fields.shape) == 2 else {name: float(value[0]) for name, value in estimate.items()}

"""A fitted luminosity function at any magnitudes, with its error."""

from typing import Any, NamedTuple

import numpy as np

from phistar.errors import InputError
from phistar.inference.density.normalisation import Normalisation
from phistar.inference.result import LuminosityFit
from phistar.numerics.arrays import Floats, as_floats
from phistar.numerics.devices import running_on
from phistar.numerics.quadrature import integration_nodes


class Estimate(NamedTuple):
    """phi at some magnitudes, with the error of its natural logarithm."""

    phi: Floats
    log_error: Floats


def reference_range(fit: LuminosityFit) -> tuple[float, float]:
    """Without an area, every curve is scaled to a unit integral over these well-populated magnitudes."""
    return max(fit.mean_mag - 1, fit.mag_range[0]), min(fit.mean_mag + 1, fit.mag_range[1])


def estimate(fit: LuminosityFit, mag: Any) -> Estimate:
    """The fitted luminosity function at absolute magnitudes.

    It is in Mpc^-3 mag^-1 if the fit has phi*. Otherwise it has a unit integral within 1 mag of the galaxies' mean.
    """
    if not isinstance(fit, LuminosityFit):
        raise InputError(f"estimate needs the fit of a luminosity function, not a {type(fit).__name__}.")
    given = np.atleast_1d(as_floats("mag", mag))
    mag = np.r_[given.ravel(), fit.mean_mag]  # never empty
    with running_on():
        phi, jacobian = fit.model.evaluate(fit.params, mag)
        if "phi_star" in fit.params:
            scale = Normalisation.stored_in(fit)
        else:
            nodes, widths = integration_nodes(*reference_range(fit), fit.model.breaks)
            inside, slopes = fit.model.evaluate(fit.params, nodes)
            total = float(widths @ inside) or np.nan
            scale = Normalisation(1 / total, -(widths * inside) @ slopes / total)
    phi = np.where(fit.measures(mag), scale.value * phi, np.nan)
    log_error = scale.log_error(fit, jacobian.toarray() if fit.stepped else jacobian)
    log_error = np.where(phi > 0, log_error, np.nan)
    return Estimate(phi[:-1].reshape(given.shape), log_error[:-1].reshape(given.shape))

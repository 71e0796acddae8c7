"""The built-in parametric forms. Each is a shape per magnitude in x = L / L* = 10^(0.4 (m_star - M))."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp

from phistar.models.data.sample import Sample
from phistar.models.forms.luminosity_function import LN10, PER_MAG
from phistar.models.forms.parameters import Magnitude, Parameter
from phistar.models.forms.parametric import Form, Start
from phistar.numerics.arrays import Array, Params

Numbers = Mapping[str, Array | float]


def _log_x(params: Numbers, mag: Array) -> Array:
    return PER_MAG * (params["m_star"] - mag)


def _softplus(u: Array) -> Array:
    """Return ln(1 + e^u), with every derivative finite and right at any u."""
    side = jnp.where(u > 0, 1.0, -1.0)
    return (side + 1) / 2 * u + jnp.log1p(jnp.exp(-side * u))


class Schechter(Form):
    """x^(1 + alpha) exp(-x) (Schechter 1976; Takeuchi 2000, eq. 54)."""

    smooth = True
    example = {"alpha": -1.2, "m_star": -20.5}
    parameters = {"alpha": Parameter(-1.0, -10.0, 15.0, spread=3.0), "m_star": Magnitude()}

    def log_phi(self, params: Numbers, mag: Array) -> Array:
        log_x = _log_x(params, mag)
        return (1 + params["alpha"]) * log_x - jnp.exp(log_x)

    def starts(self, sample: Sample, maximum_of: Callable[[Form], Start]) -> list[Start]:
        return [{}]  # ln L is concave in alpha and 1 / L*


class DoubleSchechter(Form):
    """(x^(1 + alpha_1) + 10^log10_ratio x^(1 + alpha_2)) exp(-x), with alpha_2 < alpha_1."""

    smooth = True
    example = {"alpha_1": -0.3, "alpha_2": -1.5, "m_star": -20.3, "log10_ratio": -0.6}
    ordered = ("alpha_1", "alpha_2")
    parameters = {
        "alpha_1": Parameter(0.0, -10.0, 15.0, spread=5.0),
        "alpha_2": Parameter(-1.5, -10.0, 15.0, spread=3.0),
        "m_star": Magnitude(),
        "log10_ratio": Parameter(0.0, -25.0, 25.0, spread=5.0),
    }

    def log_phi(self, params: Numbers, mag: Array) -> Array:
        log_x = _log_x(params, mag)
        excess = LN10 * params["log10_ratio"] + (params["alpha_2"] - params["alpha_1"]) * log_x
        return (1 + params["alpha_1"]) * log_x + _softplus(excess) - jnp.exp(log_x)

    def swapped(self, params: Params) -> dict[str, Array]:
        return {**super().swapped(params), "log10_ratio": -params["log10_ratio"]}

    def starts(self, sample: Sample, maximum_of: Callable[[Form], Start]) -> list[Start]:
        """Add to the single Schechter function a second that takes over at its bright end, or its faint."""
        single = maximum_of(Schechter())
        alpha, m_star = single["alpha"], single["m_star"]
        faint_end = sample.high.mag - m_star
        # The other component's slope, and the magnitude at which the two cross, relative to the single fit's.
        changes, crossings = (1.5, 4.0, 8.0, 2.0, 1.0, -0.7, -2.0), (-1, -2, -2.7, -3.5, 1, 2, faint_end - 1)
        return [
            {
                "alpha_1": alpha + max(change, 0),
                "alpha_2": alpha + min(change, 0),
                "m_star": m_star,
                "log10_ratio": -0.4 * abs(change) * crossing,
            }
            for change, crossing in zip(changes, crossings, strict=True)
        ]


class Saunders(Form):
    """x^(1 - alpha) exp(-log10(1 + x)^2 / (2 sigma^2)) (Saunders et al. 1990).

    `alpha` has the literature's sign, opposite to Schechter's.
    """

    smooth = True
    example = {"alpha": 1.2, "m_star": -20.5, "sigma": 0.3}
    parameters = {
        "alpha": Parameter(1.0, -15.0, 10.0, spread=1.0),
        "m_star": Magnitude(),
        "sigma": Parameter(0.5, 0.02, 5.0, spread=1.0),
    }

    def log_phi(self, params: Numbers, mag: Array) -> Array:
        log_x = _log_x(params, mag)
        return (1 - params["alpha"]) * log_x - 0.5 * (_softplus(log_x) / (LN10 * params["sigma"])) ** 2

    def starts(self, sample: Sample, maximum_of: Callable[[Form], Start]) -> list[Start]:
        knees = [(-1.5, 0.15), (0.0, 0.3), (3.0, 0.7)]
        return [{"m_star": sample.mean_mag + shift, "sigma": sigma} for shift, sigma in knees]


class DoublePowerLaw(Form):
    """1 / (x^-(1 + alpha) + x^-(1 + beta)), with beta < alpha and beta < -1."""

    smooth = True
    example = {"alpha": -1.3, "beta": -4.0, "m_star": -21.0}
    ordered = ("alpha", "beta")
    parameters = {
        "alpha": Parameter(-1.2, -10.0, 15.0, spread=3.0),
        "beta": Parameter(-3.5, -30.0, -1.05, spread=5.0),
        "m_star": Magnitude(),
    }

    def log_phi(self, params: Numbers, mag: Array) -> Array:
        log_x = _log_x(params, mag)
        return (1 + params["alpha"]) * log_x - _softplus((params["alpha"] - params["beta"]) * log_x)

    def starts(self, sample: Sample, maximum_of: Callable[[Form], Start]) -> list[Start]:
        return [{"m_star": sample.mean_mag + shift} for shift in (-2.0, -0.5, 1.0, 3.0)]

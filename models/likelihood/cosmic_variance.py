"""Cosmic variance: the logarithm of each field's true value is normal, and is integrated out.

A field's likelihood is therefore its measurement's, smoothed by a Gaussian of variance v = sigma_v^2.
That obeys the heat equation, dp/dv = (1/2) d^2p/dmu^2, so the derivatives of ln p in mu give those
in v, at v = 0 too. `field_series` supplies the first and `in_variance` turns them into the second.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from phistar.errors import InputError
from phistar.models.data.fields import Fields
from phistar.models.model import Model
from phistar.numerics.arrays import Array, Params, require_float64

LN_2PI = float(np.log(2 * np.pi))
NODES = 64  # of the trapezoid rule over a field's rate
DEPTH = 32.0  # e-folds below its peak at which that integrand is cut

# ln p and its first four derivatives in mu.
Series = tuple[Array, ...]


class CosmicVariance(Model):
    """ln of the fields' true values is normal, with mean `mu` and dispersion `sigma_v`.

    For measured values (Lopez-Sanjuan et al. 2014, eq. A.5), with x = ln value and s its error,

        ln L = -1/2 sum [ ln(2 pi (sigma_v^2 + s^2)) + (x - mu)^2 / (sigma_v^2 + s^2) ].

    Counts are Poisson, and the true value is the rate per unit area.

    Args:
        reml: Make `fit` maximise the restricted likelihood, which allows for mu being estimated.
            `log_likelihood` is the ordinary one either way.
    """

    reml: bool = eqx.field(static=True, default=False, kw_only=True)

    def log_likelihood(self, params: Params, data: Fields) -> Array:
        """Return ln L per unit ln value, or of the counts. A batch gives one number a catalogue."""
        return self.pointwise(params, data).sum(axis=-1)

    def pointwise(self, params: Params, data: Fields) -> Array:
        """Return ln L of each field. For a batch, each parameter is one number or one a catalogue."""
        if not isinstance(data, Fields):
            raise InputError(f"CosmicVariance needs Fields, not {type(data).__name__}.")
        if missing := {"mu", "sigma_v"} - set(params):
            raise InputError(f"The parameters lack {' and '.join(sorted(missing))}.")
        require_float64(params["mu"], params["sigma_v"], data)
        mu, sigma_v = (jnp.asarray(params[name], float)[..., None] for name in ("mu", "sigma_v"))
        mu, sigma_v, used = jnp.broadcast_arrays(mu, sigma_v, data.used)
        data = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, used.shape), data)
        if data.counted:
            value = poisson_lognormal(data.counts, mu + jnp.log(data.areas), sigma_v)
        else:
            value = field_series(data, mu, sigma_v**2)[0]
        return jnp.where(used, value, 0.0)


def field_series(fields: Fields, mu: Array, variance: Array) -> Series:
    """Return ln L of each field and its first four derivatives in mu; all are zero for filler."""
    if fields.counted:
        centre = mu + jnp.log(fields.areas)
        series: tuple[Array | float, ...] = _count_series(fields.counts, centre, jnp.sqrt(variance))
    else:
        total, residual = variance + fields.sigma**2, fields.x - mu
        weight = 1 / total
        series = (-(LN_2PI + jnp.log(total) + residual**2 * weight) / 2, residual * weight, -weight, 0.0, 0.0)
    return tuple(jnp.where(fields.used, term, 0.0) for term in series)


def in_variance(series: Series) -> tuple[Array, Array, Array]:
    """Differentiate the first three terms of a series in v = sigma_v^2."""
    _, g1, g2, g3, g4 = series
    return (g2 + g1**2) / 2, g3 / 2 + g1 * g2, g4 / 2 + g2**2 + g1 * g3


def poisson_lognormal(count: Array, ln_expected: Array, sigma_v: Array) -> Array:
    """Return ln p(count) for a Poisson rate whose logarithm is normal about `ln_expected`.

    The mean count is exp(ln_expected + sigma_v^2 / 2). The arguments broadcast. The result can be
    differentiated in the last two, and is even in `sigma_v`.
    """
    require_float64(ln_expected, sigma_v)
    arguments = (jnp.asarray(each, float) for each in (count, ln_expected, sigma_v))
    return _log_probability(*jnp.broadcast_arrays(*arguments))


# Differentiating the quadrature itself would lose the Hessian of a large count to cancellation.
@jax.custom_jvp
def _log_probability(count: Array, centre: Array, sigma: Array) -> Array:
    return _count_series(count, centre, sigma)[0]


@_log_probability.defjvp
def _log_probability_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    g0, g1, g2 = _leading_terms(*primals)
    return g0, g1 * tangents[1] + (g2 + g1**2) * primals[2] * tangents[2]


@jax.custom_jvp
def _leading_terms(count: Array, centre: Array, sigma: Array) -> Series:
    return _count_series(count, centre, sigma)[:3]


@_leading_terms.defjvp
def _leading_terms_jvp(primals: Any, tangents: Any) -> tuple[Series, Series]:
    series = _count_series(*primals)
    slopes = zip(series[1:4], in_variance(series), strict=True)
    _, d_centre, d_sigma = tangents
    return series[:3], tuple(in_mu * d_centre + in_v * 2 * primals[2] * d_sigma for in_mu, in_v in slopes)


def _likeliest_ln_rate(count: Array, centre: Array, variance: Array) -> Any:
    """Solve t = centre + variance (count - e^t), from Winitzki's approximation to Lambert's W."""
    ln_variance = jnp.log(jnp.maximum(variance, 1e-300))
    argument = ln_variance + centre + variance * count
    soft = jnp.logaddexp(argument, 0.0)
    lambert = soft * (1 - jnp.log1p(soft) / (2 + soft))
    if_large = jnp.log(jnp.maximum(lambert, 0.5)) - ln_variance
    t = jnp.where(argument > 1, if_large, centre + variance * count - lambert)

    def refine(_: int, t: Array) -> Array:
        rate = jnp.exp(t)
        return t - (t - centre - variance * (count - rate)) / (1 + variance * rate)

    return jax.lax.fori_loop(0, 4, refine, t)


def _reach(rate: Array, sigma: Array) -> tuple[Array, Array]:
    """Find the two offsets d from the peak at which d^2 / 2 + rate (e^(sigma d) - 1 - sigma d) is about DEPTH."""
    width = jnp.sqrt(2 * DEPTH / (1 + rate * sigma**2))
    wall = jnp.log1p(DEPTH / jnp.maximum(rate, 1e-300) + sigma * width) / jnp.maximum(sigma, 1e-100)
    rate, sigma = rate[None], sigma[None]

    def refine(_: int, d: Array) -> Array:
        rise = jnp.expm1(sigma * d)
        return d - (d**2 / 2 + rate * (rise - sigma * d) - DEPTH) / (d + rate * sigma * rise)

    low, high = jax.lax.fori_loop(0, 3, refine, jnp.stack([-width, jnp.minimum(width, wall)]))
    return low, high


def _count_series(count: Array, centre: Array, sigma: Array) -> Series:
    """Compute the Poisson log-normal's series, by a trapezoid rule laid over each integrand's own peak."""
    count, centre, sigma = jnp.broadcast_arrays(count, centre, jnp.abs(sigma))
    variance = sigma**2
    t = _likeliest_ln_rate(count, centre, variance)
    rate = jnp.exp(t)
    low, high = _reach(rate, sigma)
    step = (high - low) / (NODES - 1)
    d = low[..., None] + step[..., None] * jax.lax.broadcasted_iota(float, (*step.shape, NODES), step.ndim)
    shift = sigma[..., None] * d
    excess = rate[..., None] * jnp.expm1(shift)
    weight = jnp.exp(rate[..., None] * shift - excess - d**2 / 2)

    # The derivatives are cumulants: of the rate where Poisson noise dominates, and of its logarithm where
    # cosmic variance does. Each form cancels badly in the other's range.
    cosmic = rate * variance > 1
    y = jnp.where(cosmic[..., None], d, excess)
    total, *sums = ((weight * y**power).sum(axis=-1) for power in range(5))
    k1, m2, m3, m4 = (each / total for each in sums)
    k2, k3 = m2 - k1**2, m3 - 3 * k1 * m2 + 2 * k1**3
    k4 = m4 - 4 * k1 * m3 + 6 * k1**2 * m2 - 3 * k1**4 - 3 * k2**2
    unit, mean = 1 / jnp.where(cosmic, sigma, 1.0), rate + k1
    z = jnp.where(cosmic, (t - centre) * unit, sigma * (count - rate))

    ln_count = jnp.log(jnp.maximum(count, 1e-300))
    ln_ratio = t - ln_count
    poisson = jnp.where(count > 0, count * (ln_ratio - jnp.expm1(jnp.where(count > 0, ln_ratio, 0.0))), -rate)
    constant = count * (ln_count - 1) - gammaln(count + 1) - LN_2PI / 2
    return (
        poisson - z**2 / 2 + jnp.log(total * step) + constant,
        jnp.where(cosmic, (z + k1) * unit, count - mean),
        jnp.where(cosmic, (k2 - 1) * unit**2, k2 - mean),
        jnp.where(cosmic, k3 * unit**3, 3 * k2 - k3 - mean),
        jnp.where(cosmic, k4 * unit**4, 7 * k2 - 6 * k3 + k4 - mean),
    )

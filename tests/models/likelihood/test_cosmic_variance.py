"""Fields and the cosmic-variance likelihoods, against SciPy and mpmath."""

import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import optimize, stats

import phistar as ps
from phistar.models.likelihood.cosmic_variance import poisson_lognormal

MODEL = ps.CosmicVariance()
PARAMS = {"mu": 0.4, "sigma_v": 0.3}
MEASURED = ps.Fields([1.0, 2.0, 3.5], [0.2, 0.5, 0.3])
COUNTED = ps.Fields.from_counts([0, 3, 12], [1.0, 2.0, 3.0])


def test_single_precision_is_refused():
    with pytest.raises(ps.InputError, match="jax_enable_x64"):
        MODEL.log_likelihood(PARAMS, MEASURED)
    with jax.enable_x64(True), pytest.raises(ps.InputError, match="float32"):
        MODEL.log_likelihood({"mu": np.float32(0), "sigma_v": 0.1}, COUNTED)


def test_measured_values_are_normal(x64):
    expected = stats.norm.logpdf(MEASURED.x, 0.4, np.hypot(0.3, MEASURED.sigma))
    np.testing.assert_allclose(MODEL.pointwise(PARAMS, MEASURED), expected)


def test_the_hessian_at_zero(x64):
    hessian = jax.jit(jax.hessian(MODEL.log_likelihood))({"mu": 0.4, "sigma_v": 0.0}, MEASURED)
    weight = MEASURED.sigma**-2
    assert hessian["mu"]["mu"] == pytest.approx(-weight.sum())
    assert hessian["mu"]["sigma_v"] == 0
    assert hessian["sigma_v"]["sigma_v"] == pytest.approx(
        (weight**2 * (MEASURED.x - 0.4) ** 2 - weight).sum()
    )


@pytest.mark.parametrize("fields", [MEASURED, COUNTED], ids=["measured", "counted"])
def test_batches_padding_and_transformations_change_nothing(x64, fields):
    likelihood = jax.jit(MODEL.log_likelihood)
    expected = float(likelihood(PARAMS, fields))
    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf[::-1]]), fields).padded(8)
    mapped = jax.jit(jax.vmap(MODEL.log_likelihood, in_axes=(None, 0)))(PARAMS, batch)
    np.testing.assert_allclose([mapped, likelihood(PARAMS | {"mu": np.full(2, 0.4)}, batch)], expected)


def test_fields_can_be_made_from_traced_arrays(x64):
    slope = jax.jit(jax.grad(lambda x: MODEL.log_likelihood(PARAMS, ps.Fields.from_ln(x, 0.4))))(
        np.arange(3.0)
    )
    np.testing.assert_allclose(slope, (0.4 - np.arange(3)) / 0.25)


@mp.workdps(30)
def reference(n, centre, sigma):
    """ln p, its gradient and its Hessian's three terms, from 400 nodes in 30 digits."""
    peak = optimize.brentq(lambda z: sigma * (n - np.exp(min(centre + sigma * z, 500))) - z, -1e5, 1e5)
    step = mp.mpf(1 + sigma**2 * np.exp(centre + sigma * peak)) ** -0.5 / 10
    sums, constant = [0] * 6, mp.loggamma(n + 1)
    for k in range(-290, 110):
        z = peak + k * step
        ln_rate = centre + sigma * z
        rate = mp.exp(ln_rate)
        density, first, second = (
            mp.exp(n * ln_rate - rate - constant - z**2 / 2),
            n - rate,
            (n - rate) ** 2 - rate,
        )
        terms = (1, first, z * first, second, z * second, z**2 * second)
        sums = [total + density * term for total, term in zip(sums, terms, strict=True)]
    a, b, aa, ab, bb = (total / sums[0] for total in sums[1:])
    return [
        float(x)
        for x in (mp.log(sums[0] * step / mp.sqrt(2 * mp.pi)), a, b, aa - a * a, ab - a * b, bb - b * b)
    ]


def test_the_poisson_lognormal_and_its_derivatives_match_mpmath(x64):
    def value(params, n):
        return poisson_lognormal(n, *params)

    derivatives = jax.jit(lambda *at: (*jax.value_and_grad(value)(*at), jax.hessian(value)(*at)))
    for n, sigma, away in itertools.product([0, 1, 30, 10**6], [0, 1e-3, 0.2, 1, 3], [-2, 0, 2]):
        centre = float(np.log(n + 0.5) + away * np.sqrt(sigma**2 + 1 / (n + 1)))
        ln_p, slope, hessian = jax.device_get(derivatives(np.array([centre, sigma]), n))
        expected = reference(n, centre, sigma)
        assert [ln_p, *slope] == pytest.approx(expected[:3], rel=1e-8, abs=1e-8)
        assert hessian[np.triu_indices(2)] == pytest.approx(expected[3:], rel=1e-5, abs=1e-5)


def test_the_probabilities_of_all_counts_add_to_one(x64):
    counts = np.arange(3000)
    p = np.exp(jax.jit(poisson_lognormal)(counts, 1.0, -0.7))
    assert (p.sum(), p @ counts) == pytest.approx((1, np.exp(1 + 0.7**2 / 2)), 1e-10)

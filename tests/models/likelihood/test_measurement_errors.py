import jax
import numpy as np
import pytest
import reference
from reference import TRUTH

import phistar as ps


@pytest.mark.validation
def test_declared_magnitude_errors_remove_eddington_bias():
    random = np.random.default_rng(0)
    grid = np.linspace(-25, -16, 20001)
    cumulative = np.cumsum(np.exp(reference.schechter(grid, **TRUTH)))
    mag = np.interp(random.uniform(0, cumulative[-1], 1_500_000), cumulative, grid) + random.normal(
        0, 0.3, 1_500_000
    )
    faint = random.uniform(-22, -17.6, len(mag))
    mag, faint = mag[mag < faint], faint[mag < faint]
    declared, ignored = (
        ps.fit(ps.Schechter(), ps.Sample(mag, faint, mag_error=error)) for error in (0.3, 0.0)
    )
    print("measured:", len(mag), declared.params, declared.errors, ignored.params)
    assert all(abs(declared.params[key] - TRUTH[key]) < 2.5 * declared.errors[key] for key in TRUTH)
    assert ignored.params["m_star"] < -20.5 - 20 * ignored.errors["m_star"]


@pytest.mark.parametrize("sigma", [0.02, 0.3, 1.0])
def test_the_convolution_matches_a_fine_sum(sigma, x64):
    mag, offsets = np.array([-30.0, -23.0, -20.5, -15.0]), np.linspace(-12, 14, 200_001)
    terms = reference.schechter(mag[:, None] + offsets, **TRUTH) - (offsets / sigma) ** 2 / 2
    expected = np.logaddexp.reduce(terms, axis=1) + np.log(26 / 200_000 / sigma / np.sqrt(2 * np.pi))
    curve = ps.Schechter().observed(sigma)
    np.testing.assert_allclose(
        jax.jit(lambda *at: curve.log_phi(*at))(TRUTH, mag),
        expected,
        atol=1e-6 if sigma < 1 else 1e-3,
        rtol=0,
    )


@pytest.mark.parametrize("sigma", [0.35, 0.6, 1.0])
def test_the_convolution_resolves_a_sharp_knee(sigma, x64):
    params = {"alpha": -1.2, "beta": -8.0, "m_star": -21.0}
    mag, offsets = np.linspace(-26, -18, 81), np.linspace(-12, 14, 20_001)
    terms = reference.double_power_law(mag[:, None] + offsets, **params) - (offsets / sigma) ** 2 / 2
    expected = np.logaddexp.reduce(terms, axis=1) + np.log(26 / 20_000 / sigma / np.sqrt(2 * np.pi))
    curve = ps.DoublePowerLaw().observed(sigma)
    np.testing.assert_allclose(
        jax.jit(lambda *at: curve.log_phi(*at))(params, mag), expected, atol=1e-4, rtol=0
    )

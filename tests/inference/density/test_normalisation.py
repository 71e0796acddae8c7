import jax
import numpy as np
import pandas as pd
import pytest
from reference import TRUTH, read_mock
from scipy import integrate, stats
from surveys import number_with_redshift, phi

import phistar as ps
from phistar.inference.density.normalisation import Normalisation, with_densities
from phistar.inference.fit import fit_shape

PARAMS = {**TRUTH, "phi_star": 0.01}


@pytest.mark.parametrize("options", [{}, {"bright_limit": 15, "abs_mag_range": (-21.5, -18)}])
def test_phi_star_and_the_densities_match_direct_integrals(options):
    sample = read_mock(ps.mock(ps.Schechter(), PARAMS, area=200, **options), area=200, **options)
    fit, z = ps.fit(ps.Schechter(), sample, density_range=(-21, -19)), np.linspace(0.01, 0.2, 801)
    limits = {"bright": options.get("bright_limit", -99), "cut": options.get("abs_mag_range", (-28, 0))}
    assert 200 * integrate.simpson(number_with_redshift(fit.params, z, **limits), x=z) == pytest.approx(
        len(sample), rel=1e-4
    )
    assert fit.n_params == 2
    assert fit.density["number"] == pytest.approx(integrate.quad(lambda m: phi(m, **fit.params), -21, -19)[0])
    light = integrate.quad(lambda m: phi(m, **fit.params) * 10 ** (-0.4 * m), -21, -19)[0]
    assert fit.density["luminosity"] == pytest.approx(light)
    assert ps.estimate(fit, -20.0).phi == pytest.approx(phi(-20.0, **fit.params))


def test_steps_and_splines_share_the_scale_of_the_forms():
    sample, mags = (
        read_mock(ps.mock(ps.Schechter(), PARAMS, area=1000), area=1000),
        np.linspace(-21.5, -18, 8),
    )
    for model in ps.Stepwise(150), ps.Spline(9):
        fit = ps.fit(model, sample)
        at = (
            mags
            if model.name == "spline"
            else (fit.edges[1:] + fit.edges[:-1])[np.digitize(mags, fit.edges) - 1] / 2
        )
        found = ps.estimate(fit, at)
        assert (np.abs(np.log(found.phi / phi(at, **PARAMS))) < 3.5 * found.log_error).all()


def two_depths():
    parts = [
        ps.mock(
            ps.Schechter(), PARAMS, area=4 * 50, fields=4, mag_limit=limit, sigma_v=0.15, seed=seed
        ).assign(limit=limit)
        for seed, limit in enumerate([16.6, 17.6])
    ]
    parts[1]["field"] += 4
    return read_mock(pd.concat(parts), mag_limit="limit", field="field", field_area=50)


def test_fields_of_unequal_depth_are_not_mistaken_for_cosmic_variance(x64):
    sample = two_depths()
    comparison = ps.compare(sample, "schechter")
    fit, joint = comparison.fits["schechter"], comparison.joint
    assert abs(fit.params["phi_star"] - 0.01) < 2.5 * fit.errors["phi_star"]
    assert comparison.variance.params["sigma_v"] < 0.25
    value, gradient = jax.jit(jax.value_and_grad(lambda p: joint.model.log_likelihood(p, sample)))(
        joint.params
    )
    assert value == pytest.approx(joint.log_likelihood, abs=1e-6)
    assert all(abs(gradient[name]) * joint.errors[name] < 1e-4 for name in joint.params)


def test_the_joint_likelihood_is_the_shapes_times_the_counts():
    sample = read_mock(
        ps.mock(ps.Schechter(), PARAMS, area=60, fields=6, sigma_v=0.3), field="field", field_area=10
    )
    joint, shape, z = (
        ps.fit(ps.Joint(ps.Schechter()), sample),
        ps.fit(ps.Schechter(), sample),
        np.linspace(0.01, 0.2, 401),
    )
    *params, (_, sigma) = joint.params.items()
    assert dict(params) == pytest.approx(shape.params, rel=2e-3)
    assert joint.params["alpha"] == pytest.approx(shape.params["alpha"], rel=1e-5)
    mean, u = 10 * integrate.simpson(number_with_redshift(dict(params), z), x=z), np.linspace(-8, 8, 8001)
    rates = mean * np.exp(sigma * u - sigma**2 / 2)
    counts = [
        np.trapezoid(stats.poisson.pmf(n, rates) * stats.norm.pdf(u), u)
        for n in np.bincount(sample.regions.of_galaxy)
    ]
    assert joint.log_likelihood == pytest.approx(shape.log_likelihood + np.log(counts).sum(), abs=1e-3)


@pytest.mark.validation
def test_intervals_for_phi_star_and_sigma_v_cover_the_truth_where_poisson_errors_do_not():
    hits = []
    for seed in range(1000):
        catalogue = ps.mock(ps.Schechter(), PARAMS, area=240, fields=48, sigma_v=0.4, seed=seed)
        sample = read_mock(catalogue, field="field", field_area=5)
        with jax.enable_x64(True):
            scale = Normalisation.of(shape := fit_shape(ps.Schechter(), sample), sample)
            fit, (low, high) = with_densities(shape, scale, (-22, -18)), scale.variance.intervals["sigma_v"]
        miss = abs(fit.params["phi_star"] - 0.01)
        hits.append(
            [low < 0.4 < high, miss < fit.errors["phi_star"], miss < fit.density["phi_star_poisson_error"]]
        )
    sigma_v, phi_star, poisson = np.mean(hits, axis=0)
    print("measured: coverage of sigma_v, phi* and Poisson alone", sigma_v, phi_star, poisson)
    assert 0.64 <= sigma_v <= 0.72 and 0.64 <= phi_star <= 0.72 and poisson < 0.6


def test_without_an_area_there_is_only_a_shape():
    sample = read_mock(ps.mock(ps.Schechter(), TRUTH, 2000))
    fit = ps.fit(ps.Schechter(), sample)
    mags = np.linspace(fit.mean_mag - 1, fit.mean_mag + 1, 201)
    assert "phi_star" not in fit.params
    assert integrate.simpson(ps.estimate(fit, mags).phi, x=mags) == pytest.approx(1)
    with pytest.raises(ps.InputError, match="need the survey's area"):
        ps.fit(ps.Schechter(), sample, density_range=(-22, -18))
    with pytest.raises(ps.InputError, match="fields of known area"):
        ps.fit(ps.Joint(ps.Schechter()), sample)


def test_steps_give_no_density_beyond_their_bins():
    sample = read_mock(ps.mock(ps.Schechter(), PARAMS, area=50), area=50)
    fit = ps.fit(ps.Stepwise(10), sample, density_range=(-10, -8))
    assert np.isnan(fit.density["number"]) and any("cover only" in note for note in fit.notes)
    assert ps.estimate(fit, []).phi.shape == (0,) and ps.estimate(fit, np.full((2, 3), -20)).phi.shape == (
        2,
        3,
    )


def test_a_limit_that_rounding_has_moved_is_caught():
    catalogue = ps.mock(ps.Schechter(), TRUTH, 50_000, mag_limit=17.65).round({"mag": 1}).query("mag < 17.65")
    with pytest.raises(ps.InputError, match=r"rounded to 0\.1 .* --mag-limit 17\.65"):
        read_mock(catalogue)
    fit = ps.fit(ps.Schechter(), read_mock(catalogue, mag_limit=17.65))
    assert fit.params["alpha"] == pytest.approx(-1.2, abs=3 * fit.errors["alpha"])
    assert len(read_mock(ps.mock(ps.Schechter(), TRUTH, 50_000).round({"mag": 1}))) == 50_000

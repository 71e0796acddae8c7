"""Densities of surveys that are drawn without phistar, for each way in which a real survey departs from the ideal."""

import numpy as np
import pandas as pd
import pytest
import surveys
from scipy import integrate
from surveys import CAKE, CASES, EARLY, TRUTH, phi, true_densities

import phistar as ps

MOCKS = 1000


def read(draw, seed):
    table, options = draw(np.random.default_rng(seed))
    return ps.read_catalog(table, **{"z": "z", "mag": "mag"} | options)


def densities(fit):
    """The values, and the errors, of phi* and of the number and luminosity densities."""
    keys = "number", "luminosity"
    values = [fit.params["phi_star"], *(fit.density[key] for key in keys)]
    return np.array([values, [fit.errors["phi_star"], *(fit.density[f"{key}_error"] for key in keys)]])


@pytest.mark.validation
@pytest.mark.parametrize("case", CASES)
def test_densities_are_unbiased_and_their_intervals_cover(case):
    draw, truth, mag_range = CASES[case]
    results = [ps.compare(read(draw, seed), "schechter", density_range=mag_range) for seed in range(MOCKS)]
    fits = [each.fits["schechter"] for each in results if each.best]
    values, errors = np.stack([densities(fit) for fit in fits], axis=1)
    expected = np.array(list(true_densities(truth, *mag_range).values()))
    ratios, covered = values / expected, (np.abs(values - expected) < errors).mean(0)
    means = np.r_[np.exp(np.log(ratios[:, 0]).mean()), ratios[:, 1:].mean(0)]
    favoured = np.mean([each.variance is not None and each.variance.delta_aic > 2 for each in results])
    size = np.mean([fit.n_data for fit in fits])
    print(
        f"measured: {case} | {size:.0f} | {ratios[:, 0].mean():.3f} {means.round(3)} | {covered.round(3)} | {favoured}"
    )
    assert len(fits) >= 0.995 * MOCKS
    assert np.abs(means[1:] - 1).max() < 0.02
    # phi* goes exponentially with M* and alpha. Where those are poorly known its scatter is wide and skewed, so that
    # its two means part, in an ideal survey too, and the truth lies between them.
    assert means[0] < 1.02 and ratios[:, 0].mean() > 0.98
    assert covered.min() >= 0.63 and covered.max() <= 0.73
    assert favoured <= 0.05 or case == "100 pointings of one galaxy"  # the only fields that are clustered


@pytest.mark.validation
@pytest.mark.parametrize("weighted", [False, True])
def test_fields_of_very_different_depth_show_no_cosmic_variance_with_any_best_model(weighted):
    draw = surveys.declared(CAKE, (6.5, 7.5), truth=EARLY)
    draw = surveys.sparsely(draw, lambda mag: mag > 28.5, 0.5) if weighted else draw
    results = [ps.compare(read(draw, seed)) for seed in range(200)]
    favoured = np.mean([each.variance is not None and each.variance.delta_aic > 2 for each in results])
    print("measured: cosmic variance favoured with all models; weighted", weighted, favoured)
    assert favoured <= 0.05


@pytest.mark.validation
@pytest.mark.parametrize(("limits", "sigma_v"), [([17.6] * 3, 0.2), ([18.6, 17.6, 16.6] * 4, 0.3)])
def test_real_cosmic_variance_between_fields_is_found_and_is_in_the_errors(limits, sigma_v):
    draw = surveys.declared(surveys.field_table([10.0] * len(limits), limits), (0.01, 0.2), sigma_v)
    results = [ps.compare(read(draw, seed), "schechter", density_range=(-23, -17)) for seed in range(500)]
    values, errors = np.stack([densities(each.fits["schechter"]) for each in results], axis=1)
    expected = np.array(list(true_densities(TRUTH, -23, -17).values()))
    low, high = np.transpose([each.variance.intervals["sigma_v"] for each in results])
    covered = np.r_[(np.abs(values - expected) < errors).mean(0), np.mean((low < sigma_v) & (sigma_v < high))]
    print("measured: clustered fields", len(limits), (values / expected).mean(0).round(3), covered)
    assert (values / expected).mean(0) == pytest.approx(1, abs=0.025)
    assert covered.min() >= 0.62 and covered.max() <= 0.75


@pytest.mark.parametrize("case", CASES)
def test_one_mock_gives_the_truth_by_every_estimator(case):
    draw, truth, mag_range = CASES[case]
    result = ps.compare(read(draw, 0), "schechter", density_range=mag_range, cross_checks=True)
    (values, errors), checks = densities(result.fits["schechter"]), result.checks
    assert (np.abs(values - list(true_densities(truth, *mag_range).values())) < 3.5 * errors).all()
    assert abs(checks.v_over_vmax - 0.5) < 3.5 * checks.v_over_vmax_error
    binned, used = checks.vmax, checks.vmax.counts >= 10
    expected = [
        integrate.quad(lambda m: phi(m, **truth), *ends)[0] for ends in np.c_[binned.low, binned.high][used]
    ]
    pulls = (
        np.log(binned.phi[used] * (binned.high - binned.low)[used] / expected)
        / (binned.error / binned.phi)[used]
    )
    assert used.sum() >= 3 and np.abs(pulls).max() < 4


@pytest.mark.parametrize(
    "case", ["K of two colours, to z = 1", "weights in fields", "fields with their own ranges"]
)
def test_steps_and_splines_give_the_densities_and_errors_of_the_true_form(case):
    draw, _, _ = CASES[case]
    fits = ps.compare(
        read(draw, 1), ["schechter", ps.Spline(7), ps.Stepwise(60)], density_range=(-22, -19)
    ).fits
    (_, *values), (_, *errors) = densities(fits.pop("schechter"))
    for fit in fits.values():
        assert np.abs((densities(fit)[0, 1:] - values) / errors).max() < 1.5
        assert densities(fit)[1, 1:] == pytest.approx(errors, rel=0.35)


def test_vmax_uses_every_galaxy_of_fields_of_very_different_depth():
    sample = read(surveys.declared(CAKE, (6.5, 7.5), truth=EARLY), 2)
    checks = ps.cross_checks(sample)
    assert checks.vmax.counts.sum() == len(sample) and not any("Vmax" in note for note in checks.notes)


def test_vmax_is_right_in_the_bin_where_a_wide_field_leaves_off_to_a_tiny_one():
    truth = {"alpha": -2.0, "m_star": -20.5, "phi_star": 1e-3}
    draw = surveys.declared(surveys.field_table([100.0, 0.04], [25.0, 27.5]), (3.5, 4.5), truth=truth)
    for seed in range(5):
        binned = ps.cross_checks(read(draw, seed)).vmax
        low, high, found = np.array([binned.low, binned.high, binned.phi])[:, binned.counts > 100]
        expected = [
            integrate.quad(lambda m: phi(m, **truth), *ends)[0] for ends in zip(low, high, strict=True)
        ]
        assert len(low) >= 2 and found * (high - low) == pytest.approx(expected, rel=0.3)


def test_steps_take_weights_in_fields_that_see_none_of_their_bins():
    table = pd.concat([CAKE, surveys.field_table([0.01], [22.0]).assign(field="blind")])
    draw = surveys.sparsely(surveys.declared(table, (6.5, 7.5), truth=EARLY), lambda mag: mag > 28.5, 0.5)
    for seed in range(10):
        fit = ps.fit(ps.Stepwise(12), read(draw, seed))
        assert 0 < fit.density["number_error"] < fit.density["number"] < 1


def test_one_wild_limit_is_a_placeholder():
    table, options = surveys.one_wild_limit(np.random.default_rng(0))
    wild, clean = (ps.read_catalog(rows, z="z", mag="mag", **options) for rows in (table, table.drop(7)))
    assert wild.origin.dropped == {"limit is a placeholder": 1}
    assert ps.fit(ps.Schechter(), wild).params == pytest.approx(ps.fit(ps.Schechter(), clean).params)


def test_an_empty_field_counts_with_its_own_depth():
    """Its expected count, from a direct integral, joins the denominator of phi*."""
    table, options = surveys.declared(surveys.field_table([10.0], [19.5]), (0.15, 0.2))(
        np.random.default_rng(0)
    )
    alone = ps.fit(ps.Schechter(), ps.read_catalog(table, z="z", mag="mag", **options))
    options["field_table"] = surveys.field_table([10.0, 90.0], [19.5, 16.5])
    both = ps.fit(ps.Schechter(), ps.read_catalog(table, z="z", mag="mag", **options))
    z = np.linspace(0.15, 0.2, 51)
    seen = [
        integrate.quad(lambda m: phi(m, **alone.params), -27, 16.5 - dm)[0]
        for dm in surveys.COSMOLOGY.distmod(z).value
    ]
    missed = (
        90
        * integrate.simpson(seen * surveys.COSMOLOGY.differential_comoving_volume(z).value, x=z)
        * (np.pi / 180) ** 2
    )
    assert missed > 3
    assert both.params["phi_star"] / alone.params["phi_star"] == pytest.approx(
        len(table) / (len(table) + missed), rel=1e-4
    )


def test_a_posterior_has_the_fits_error_of_phi_star_when_few_galaxies_are_counted():
    sample = read(CASES["K of two colours, from z = 0.5"][0], 0)
    fit, draws = ps.fit(ps.Schechter(), sample), ps.posterior(ps.Schechter(), sample)["posterior"]
    assert np.log(draws["phi_star"]).std() == pytest.approx(
        fit.errors["phi_star"] / fit.params["phi_star"], rel=0.06
    )
    curves = phi(-22.0, *(draws[name] for name in TRUTH))
    assert np.log(curves).std() == pytest.approx(ps.estimate(fit, -22.0).log_error[0], rel=0.06)


def test_the_catalogue_with_a_k_for_each_galaxy(real_data):
    cuts = {"z_range": (0.01, 0.5), "mag_limit": 19.5, "k_correction": "K", "area": 15}
    sample = ps.read_catalog(real_data / "inputs" / "k_per_galaxy.csv", z="z", mag="r", **cuts)
    result = ps.compare(sample, "schechter", density_range=(-23, -17), cross_checks=True)
    values, errors = densities(result.fits["schechter"])
    print("measured:", values, errors, result.checks.verdict)
    assert (np.abs(values - [0.010, 0.0380, 1.70e6]) < 2 * errors).all()
    assert abs(result.checks.v_over_vmax - 0.5) < 2 * result.checks.v_over_vmax_error

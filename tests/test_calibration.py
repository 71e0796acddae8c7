import numpy as np
import pytest
import reference
from reference import FORMS, survey
from scipy import optimize, stats

import phistar as ps
from phistar.models.data.sample import Regions


def test_goodness_of_fit_is_uniform_for_the_true_model():
    fits = (ps.fit(ps.Schechter(), survey(5000, seed=seed)) for seed in range(300))
    values = [ps.goodness_of_fit(fit, 9, seed=seed)["p_value"] for seed, fit in enumerate(fits)]
    counts = np.bincount(np.round(np.array(values) * 10 - 1).astype(int))
    print("measured: counts of p = 0.1 to 1", counts, stats.chisquare(counts).pvalue)
    assert stats.chisquare(counts).pvalue > 0.01
    assert abs(np.mean(values) - 0.55) < 2.5 * np.sqrt(
        0.0825 / 300
    )  # a trend, which chi-square is slow to see


def test_goodness_of_fit_rejects_the_wrong_form_and_not_the_right_one():
    right, shape, params = FORMS["double_power_law"]
    sample = survey(10_000, "two", shape=shape, params=params)
    assert ps.goodness_of_fit(ps.fit(ps.Schechter(), sample), 49)["p_value"] == 0.02
    assert ps.goodness_of_fit(ps.fit(right, sample), 49)["p_value"] > 0.05
    assert ps.goodness_of_fit(ps.fit(right, survey(10_000, "two")), 49)["p_value"] == 0.02


def test_goodness_of_fit_of_splines_and_steps():
    smooth = survey(2000, "two")
    assert ps.goodness_of_fit(ps.fit(ps.Spline(6), smooth), 39)["p_value"] > 0.05
    steps = ps.fit(ps.Stepwise(8), smooth)
    assert ps.goodness_of_fit(steps, 19)["p_value"] == 0.05
    stepped = reference.read_mock(ps.mock(steps.model, steps.params, 2000))
    assert ps.goodness_of_fit(ps.fit(steps.model, stepped), 19)["p_value"] > 0.05


def test_delta_aic_is_calibrated_on_mocks_of_the_null():
    _, shape, params = FORMS["double_power_law"]
    sample = survey(3000, "two", shape=shape, params={**params, "beta": -3.0})
    comparison = ps.compare(sample, ["schechter", "double_power_law", ps.Stepwise(12)], calibrate=19)
    found = comparison.calibration["alternatives"]["double_power_law"]
    assert found["delta_aic"] == comparison.table["delta_aic"]["schechter"] > found["threshold"]
    assert found["p_value"] == 0.05


@pytest.mark.parametrize(("n", "windows"), [(800, "two"), (30_000, "two"), (30_000, "scattered")])
def test_bootstrap_errors_match_the_hessians_for_the_true_model(n, windows):
    fit = ps.fit(ps.Schechter(), survey(n, windows))
    result = ps.bootstrap(fit, 400)
    assert result["errors"] == pytest.approx(fit.errors, rel=0.13)
    assert (result["replicates"], result["unconverged"]) == (400, 0)


@pytest.mark.parametrize("windows", ["cut", "scattered"])
def test_the_jackknife_equals_refitting_without_each_field(windows):
    mag, bright, faint, _ = survey(9000, windows).galaxies()
    field = np.arange(9000) % 5
    fit = ps.fit(ps.Schechter(), ps.Sample(mag, faint, bright, regions=Regions(field, tuple("abcdef"))))
    refits = [list(ps.fit(ps.Schechter(), fit.data.replaced(field != k)).params.values()) for k in range(5)]
    np.testing.assert_allclose(
        fit.jackknife["covariance"], 4 * np.cov(np.transpose(refits), bias=True), rtol=0.01
    )
    assert any("With 5 fields" in note for note in fit.notes)


def test_profile_intervals_and_contours_match_the_reference():
    sample = survey(400, "two")
    fit = ps.fit(ps.Schechter(), sample)

    def drop(alpha, m_star):
        return fit.log_likelihood - reference.log_likelihood(
            reference.schechter, {"alpha": alpha, "m_star": m_star}, sample
        )

    for m_star in ps.profile_intervals(fit, 2)["m_star"]:
        assert optimize.minimize_scalar(drop, bounds=(-3, 1), args=(m_star,)).fun == pytest.approx(
            2, abs=1e-3
        )
    x, y, chi2 = ps.profile_contours(fit, "alpha", "m_star", 7)
    assert chi2[2, 4] == pytest.approx(2 * drop(x[4], y[2]), abs=1e-6)
    assert min(chi2[[0, -1]].min(), chi2[:, [0, -1]].min()) > 11.8


def test_an_interval_that_the_data_do_not_close_is_open():
    assert ps.profile_intervals(ps.fit(ps.Schechter(), survey(12, "two", 1)), 5)["m_star"][0] == -np.inf

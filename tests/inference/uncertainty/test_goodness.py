import numpy as np
import pytest
import reference
from reference import FORMS, survey
from scipy import stats

import phistar as ps


@pytest.mark.validation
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


@pytest.mark.validation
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

import numpy as np
import pytest
import reference
from reference import survey
from scipy import optimize

import phistar as ps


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

import numpy as np
import pandas as pd
import pytest
from reference import TRUTH, read_mock
from scipy import integrate, stats
from surveys import COSMOLOGY, number_with_redshift, phi

import phistar as ps

PARAMS = {**TRUTH, "phi_star": 0.01}


def test_mocks_have_the_right_number_redshifts_and_magnitudes():
    catalogue, z = ps.mock(ps.Schechter(), PARAMS, area=1000, bright_limit=15), np.linspace(0.01, 0.2, 401)
    expected = 1000 * integrate.cumulative_simpson(number_with_redshift(PARAMS, z, 15), x=z, initial=0)
    assert abs(len(catalogue) - expected[-1]) < 3 * np.sqrt(expected[-1])
    assert stats.kstest(np.interp(catalogue["z"], z, expected / expected[-1]), "uniform").pvalue > 0.01
    grid, modulus = np.linspace(-26, -14, 20001), COSMOLOGY.distmod(catalogue["z"].to_numpy()).value
    cumulative = integrate.cumulative_trapezoid(phi(grid, **PARAMS), grid, initial=0)
    own, low, high = (
        np.interp(m - modulus, grid, cumulative) for m in (catalogue["mag"].to_numpy(), 15, 17.6)
    )
    assert stats.kstest((own - low) / (high - low), "uniform").pvalue > 0.01
    pd.testing.assert_frame_equal(catalogue, ps.mock(ps.Schechter(), PARAMS, area=1000, bright_limit=15))


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (ps.Stepwise(edges=[-23, -22, -21, -20, -14]), {"phi": [0.002, 0.0, 0.1, 0.898 / 6]}),
        (ps.Spline(3, span=(-23, -17)), {"ln_phi": [-7.0, 0.0, 1.0]}),
    ],
)
def test_mocks_of_steps_and_splines_give_back_their_parameters(model, params):
    fit = ps.fit(model, read_mock(ps.mock(model, params, 20_000, z_range=(0.01, 0.12)), z_range=(0.01, 0.12)))
    ((name, truth),) = params.items()
    if name == "ln_phi":
        truth -= np.interp(fit.mean_mag, model.positions, truth)
    assert (np.abs(fit.params[name] - truth) <= 3.5 * np.nan_to_num(fit.errors[name])).all()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (({"alpha": -1}, 10), {}, "needs a value for m_star"),
        ((TRUTH,), {}, "number of galaxies, or phi_star"),
        ((TRUTH, 10**12), {}, "from 1 to 100000000"),
        ((TRUTH, 10), {"abs_mag_range": (-10, -9)}, "can be seen"),
        ((TRUTH, 10), {"sigma_v": 0.2}, "give their number"),
    ],
)
def test_bad_mocks_name_the_cause(arguments, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.mock(ps.Schechter(), *arguments, **options)

import math

import numpy as np
import pytest
from astropy import units as u
from astropy.cosmology import FlatLambdaCDM
from catalogues import COSMOLOGY, draw, schechter
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from phistar.models.data.survey import Depth
from phistar.survey.cosmology import LineOfSight
from phistar.survey.options import SurveyOptions


def line_of_sight(z_range, **options):
    return LineOfSight.of(SurveyOptions(**options), z_range)


@pytest.fixture
def table():
    return draw(400)


@given(st.floats(1e-3, 30), st.floats(50, 100), st.floats(0.01, 1))
def test_distance_modulus_is_astropys(far, h0, omega_m):
    z = np.geomspace(1e-4, far, 50)
    sight = line_of_sight(z_range=(0, far), h0=h0, omega_m=omega_m)
    assert sight.offset(z) == pytest.approx(FlatLambdaCDM(h0, omega_m).distmod(z).value, abs=1e-8, rel=0)


@pytest.mark.parametrize(
    ("near", "far", "alpha"), [(0.02, 0.22, -1.2), (0, 0.3, -1.2), (0, 3, -1.2), (0, 3, -2)]
)
def test_geometry_integrates_counts(near, far, alpha):
    geometry = line_of_sight(z_range=(near, far)).survey(
        Depth(*np.array([[-np.inf], [17.6], [near], [far]])), None
    )
    mag = np.linspace(-26, 40, 66001)
    middle = schechter((mag[1:] + mag[:-1]) / 2, alpha)
    ln_seen = np.log(np.cumsum(middle))

    def seen(offset):
        return np.exp(np.interp(17.6 - offset, mag[1:], ln_seen))

    def counts(ln_z):
        z = math.exp(ln_z)
        shell = COSMOLOGY.differential_comoving_volume(z).to_value(u.Mpc**3 / u.deg**2)
        return z * shell * seen(COSMOLOGY.distmod(z).value)

    exact = quad(counts, math.log(near or 1e-8), math.log(far), epsrel=1e-6, limit=200)[0]
    assert np.trapezoid(seen(geometry.offsets[0]), geometry.volume) == pytest.approx(exact, rel=1e-4)
    assert (np.diff(geometry.volume) > 0).all()

import numpy as np
import pytest
import surveys
from hypothesis import given
from hypothesis import strategies as st

import phistar as ps
from phistar.survey.common_window import common_limit, k_envelope


def observed(random, limits, shares, n=400_000):
    """Euclidean counts down to magnitude 20, on a sky whose parts have these limits."""
    mag, limit = 20 + np.log10(random.random(n)) / 0.6, random.choice(limits, n, p=shares)
    return mag[mag <= limit], limit[mag <= limit]


@pytest.mark.parametrize(
    ("limits", "shares", "expected"),
    [([14.5, 20], [0.9, 0.1], 14.5), ([18, 20], [0.001, 0.999], 20), ([18, 19, 20], [0.02, 0.5, 0.48], 18)],
)
def test_the_limit_goes_by_area_and_not_by_the_number_of_galaxies(limits, shares, expected):
    assert common_limit(*observed(np.random.default_rng(0), limits, shares)) == expected


@given(st.integers(0, 10**6), st.integers(1, 5000), st.floats(-3, 3), st.floats(0, 3))
def test_the_envelope_holds_nearly_every_galaxy(seed, n, slope, spread):
    random = np.random.default_rng(seed)
    z = random.uniform(0.1, 1, n)
    k = (slope + spread * random.random(n)) * z
    least, most = k_envelope(z, k, z)
    assert np.mean((least <= k + 1e-9) & (k <= most + 1e-9)) >= 0.995


def test_a_k_that_follows_from_the_redshift_costs_nothing_despite_failed_fits():
    z = np.linspace(0.02, 0.3, 3000)
    k = np.where(np.arange(3000) % 500 == 7, 4.0, 1.1 * z + z**2)
    assert k_envelope(z, k, z) == pytest.approx(np.tile(1.1 * z + z**2, (2, 1)), abs=1e-9)


def test_a_colour_that_is_seldom_seen_is_no_failed_fit():
    random = np.random.default_rng(0)
    z = random.uniform(1, 1.3, 70_000)
    k = np.where(np.arange(len(z)) % 1200 == 0, 2.8, 0.6) * z + random.normal(0, 0.05, len(z))
    assert np.mean(k_envelope(z, k, z)[1] > 2.7 * z) > 0.9


@pytest.mark.validation
def test_small_fields_with_uneven_depth_give_the_true_density():
    table, options = surveys.uneven_pointings(np.random.default_rng(0), 6000)
    sample = ps.read_catalog(table, z="z", mag="mag", **options)
    found = ps.fit(ps.Schechter(), sample, density_range=(-22, -19)).density
    expected = surveys.true_densities(surveys.TRUTH, -22, -19)["number"]
    assert abs(found["number"] - expected) < 2.5 * found["number_error"] < 0.05 * expected

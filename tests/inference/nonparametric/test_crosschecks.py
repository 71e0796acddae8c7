"""1/Vmax, V/Vmax and C-minus against brute force, closed forms and mocks of a known density."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import phistar as ps
from phistar.inference.crosschecks import cross_checks
from phistar.inference.nonparametric import c_minus
from phistar.models.data.sample import Placement
from phistar.models.data.survey import Depth, Survey

NEAR, FAR = 30.0, 150.0  # Mpc, in Euclidean space with one steradian to the unit of area
BRIGHTEST, FAINTEST, SLOPE = -23.0, -16.0, 0.6  # phi is proportional to exp(SLOPE M) between them
VOLUME = (FAR**3 - NEAR**3) / 3


def modulus(distance):
    return 5 * np.log10(distance) + 25


def true_phi(low, high, total):
    low, high = np.clip([low, high], BRIGHTEST, FAINTEST)
    share = (np.exp(SLOPE * high) - np.exp(SLOPE * low)) / (
        np.exp(SLOPE * FAINTEST) - np.exp(SLOPE * BRIGHTEST)
    )
    return total * share / VOLUME / (high - low)


def survey(
    seed, total, faint=15.0, bright=-np.inf, cut=(-np.inf, np.inf), k=0.0, weights=False, area=1.0, power=3
):
    """Fill the volume with galaxies, and keep those that pass the cuts. `faint` may list the depths of equal areas."""
    rng = np.random.default_rng(seed)
    n = rng.poisson(total)
    mag = np.log(rng.uniform(*np.exp(SLOPE * np.array([BRIGHTEST, FAINTEST])), n)) / SLOPE
    distance = rng.uniform(NEAR**power, FAR**power, n) ** (1 / power)
    limits = np.atleast_1d(faint)
    offset, field = modulus(distance) + rng.uniform(-k, k, n), rng.choice(len(limits), n)
    weight = 1 + 3 * np.clip(mag + offset - 13, 0, 1) if weights else np.ones(n)
    low, high = np.maximum(bright - offset, cut[0]), np.minimum(limits[field] - offset, cut[1])
    keep = (mag >= low) & (mag <= high) & (rng.random(n) * weight < 1)
    grid, each = np.geomspace(NEAR, FAR, 2048), np.ones(len(limits))
    fields, areas = Depth(bright * each, limits, NEAR * each, FAR * each), area and area * each / len(limits)
    declared = Survey(grid, (grid**3 - NEAR**3) / 3, np.add(modulus(grid), [[-k], [k]]), cut, fields, areas)
    counted = (mag + modulus(distance) + k <= limits[field]) & (mag + modulus(distance) - k >= bright)
    placement = Placement(declared, distance[keep], field[keep], counted[keep])
    return ps.Sample(mag[keep], high[keep], low[keep], weight[keep], placement=placement)


def brute_force(sample):
    """The self-consistent masses on a full matrix, in the largest strongly connected group."""
    mag, bright, faint, weight = sample.galaxies()
    sees = (mag[None, :] >= bright[:, None]) & (mag[None, :] <= faint[:, None])
    labels = connected_components(sees, connection="strong")[1]
    sizes = np.bincount(labels)
    main = labels == sizes.argmax()
    sees, mass = sees[np.ix_(main, main)].astype(float), np.ones(main.sum())
    for _ in range(100_000):
        mass, before = weight[main] / ((weight[main] / (sees @ mass)) @ sees), mass
        mass /= mass.sum()
        if np.abs(mass / before - 1).max() < 1e-11:
            break
    return mag[main], mass, (sizes == sizes.max()).sum() == 1


SELECTIONS = {
    "one limit": {},
    "two limits": {"bright": 13.0},
    "cut": {"bright": 12.0, "cut": (-21.3, -18.2)},
    "two depths": {"faint": [14.0, 15.0], "bright": 12.0},
    "K-corrections": {"k": 0.4, "bright": 12.5},
    "weights": {"weights": True, "bright": 12.0},
}
EDGES = np.arange(-23.0, -16.9, 0.5)


@pytest.mark.parametrize("selection", SELECTIONS.values(), ids=SELECTIONS)
def test_a_large_mock_gives_back_its_density(selection):
    checks = cross_checks(survey(0, 1_000_000, **selection), EDGES)
    assert checks.vmax_is_density
    assert abs(checks.v_over_vmax - 0.5) < 3 * checks.v_over_vmax_error
    for binned in (checks.vmax, checks.c_minus):
        used = binned.counts > 30
        assert used.sum() >= 7
        ratio = binned.phi[used] / true_phi(binned.low[used], binned.high[used], 1_000_000)
        if binned is checks.c_minus:
            ratio /= np.exp(np.average(np.log(ratio), weights=binned.counts[used]))
        assert np.abs(np.log(ratio) / (binned.error / binned.phi)[used]).max() < 3.5


@pytest.mark.validation
@pytest.mark.parametrize("name", ["one limit", "two limits", "weights"])
def test_errors_match_the_scatter_of_mocks(name):
    runs = [cross_checks(survey(seed, 20_000, **SELECTIONS[name]), EDGES[1:-3]) for seed in range(120)]
    for estimator in ("vmax", "c_minus"):
        binned = [getattr(run, estimator) for run in runs]
        ln_phi = np.log([each.phi for each in binned])
        if estimator == "c_minus":
            weights = np.mean([each.counts for each in binned], axis=0)
            ln_phi -= np.average(ln_phi, axis=1, weights=weights)[:, None]
        ratio = np.median([each.error / each.phi for each in binned], axis=0) / ln_phi.std(axis=0)
        assert ratio.mean() == pytest.approx(1, abs=0.1)
        assert ratio == pytest.approx(1, abs=0.3)
    assert np.std([(run.v_over_vmax - 0.5) / run.v_over_vmax_error for run in runs]) == pytest.approx(
        1, abs=0.2
    )


def test_vmax_has_its_closed_form():
    sample = survey(1, 5000, bright=13.0, weights=True, area=2.0)
    near, far = (np.clip(10 ** ((limit - sample.abs_mag - 25) / 5), NEAR, FAR) for limit in (13.0, 15.0))
    density = sample.weights / (2.0 * (far**3 - near**3) / 3)
    checks = cross_checks(sample, EDGES[1:-3])
    assert checks.vmax.phi == pytest.approx(
        np.histogram(sample.abs_mag, EDGES[1:-3], weights=density)[0] / 0.5, 1e-4
    )
    squares = np.histogram(sample.abs_mag, EDGES[1:-3], weights=density**2)[0]
    assert checks.vmax.error == pytest.approx(np.sqrt(squares) / 0.5, 1e-4)
    fraction = (sample.placement.distance**3 - near**3) / (far**3 - near**3)
    assert checks.v_over_vmax == pytest.approx(np.average(fraction, weights=sample.weights), abs=1e-5)


def test_bins_end_where_the_survey_does():
    checks = cross_checks(survey(2, 200_000, faint=[14.0, 15.0], cut=(-21.3, np.inf)), EDGES)
    assert np.nanmin(checks.vmax.low) == np.nanmin(checks.c_minus.low) == -21.3
    assert np.nanmax(checks.vmax.high) == pytest.approx(15 - modulus(NEAR), abs=0.002)
    assert np.isnan(checks.vmax.phi[[0, 2]]).all()
    assert not checks.notes


def test_volumes_where_the_offset_turns_back():
    grid = np.linspace(0, 3, 3001)
    fields = Depth(*np.array([[1.0, -np.inf], [1.8, 0.9], [0, 0], [3, 3]]))
    declared = Survey(grid, grid**3, np.tile(np.sin(3 * grid) + grid, (2, 1)), (-99, 99), fields)
    share = declared.share_nearer(np.arange(2), np.zeros(2), np.array([2.0, 0.2]))
    total = [declared.vmax(Depth(*row), np.zeros(1)).item() for row in np.transpose(fields)]
    nearer = share * total
    fine = np.linspace(0, 3, 1_000_001)
    offset, shell = np.sin(3 * fine) + fine, 3 * fine**2 * 3e-6
    for k, (distance, seen) in enumerate([(2.0, (offset > 1) & (offset < 1.8)), (0.2, offset < 0.9)]):
        assert (nearer[k], total[k]) == pytest.approx(
            (shell[seen & (fine < distance)].sum(), shell[seen].sum()), 1e-3
        )


@pytest.mark.parametrize(("power", "words"), [(3, "consistent with"), (2, "below 0.5"), (4, "above 0.5")])
def test_the_verdict_follows_the_density_gradient(power, words):
    assert words in cross_checks(survey(3, 30_000, power=power)).verdict


def test_without_an_area_or_distances_there_are_only_shapes():
    sample = survey(4, 20_000, area=None)
    checks = cross_checks(sample)
    assert not checks.vmax_is_density
    for binned in (checks.vmax, checks.c_minus):
        assert np.nansum(binned.phi * (binned.high - binned.low)) == pytest.approx(1)
    bare = cross_checks(ps.Sample(sample.abs_mag, sample.abs_faint))
    assert bare.vmax is None and bare.verdict == "" and np.isnan(bare.v_over_vmax)
    np.testing.assert_allclose(bare.c_minus.phi, checks.c_minus.phi)
    assert len(bare.magnitudes) <= 1000 and bare.cumulative[-1] == pytest.approx(1)


def test_c_minus_without_truncation_is_the_histogram():
    mag = np.random.default_rng(5).uniform(-22, -18, 900)
    checks = cross_checks(ps.Sample(mag, -18.0), [-22, -21, -19, -18])
    share = checks.c_minus.counts / 900
    assert checks.cumulative == pytest.approx(np.arange(1, 901) / 900)
    assert checks.c_minus.phi * [1, 2, 1] == pytest.approx(share)
    assert checks.c_minus.error * [1, 2, 1] == pytest.approx(np.sqrt(share * (1 - share) / 900))


@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([8, 30, 120, 400]),
    width=st.sampled_from([1.0, 3.0, np.inf]),
    decimals=st.sampled_from([1, 9]),
    weighted=st.booleans(),
)
def test_c_minus_equals_brute_force_with_ties_weights_and_gaps(seed, n, width, decimals, weighted):
    rng = np.random.default_rng(seed)
    mag = rng.normal(-20, 1, n)
    span = np.minimum(width, 3) * rng.uniform(0.3, 1, n)
    faint = mag + span * rng.random(n) + 0.1
    columns = np.round([mag, faint, faint - span - 0.2 if width < np.inf else np.full(n, -np.inf)], decimals)
    sample = ps.Sample(*columns, weights=rng.uniform(1, 4, n) if weighted else None)
    checks = cross_checks(sample)
    main, mass, unique = brute_force(sample)
    if unique and np.ptp(main):
        expected = [mass[main <= at].sum() if at in main else np.nan for at in checks.magnitudes]
        np.testing.assert_allclose(checks.cumulative, expected, rtol=1e-5)
        assert checks.c_minus.counts.sum() == len(main)


def test_a_gap_leaves_the_smaller_side_unmeasured():
    mag = np.r_[-25.2, -25.1, np.linspace(-22, -19, 50)]
    checks = cross_checks(ps.Sample(mag, mag + 1), np.arange(-26.0, -17))
    assert np.isnan(checks.cumulative[:2]).all() and np.isfinite(checks.cumulative[2:]).all()
    assert np.isnan(checks.c_minus.phi[0]) and (checks.c_minus.phi[4:7] > 0).all()
    assert "2 of 52" in checks.notes[0]


@pytest.mark.parametrize("mag", [[-20.0], [-20.0, -20.0], [-22.0, -20.0, -18.0]])
def test_unlinked_galaxies_measure_nothing(mag):
    checks = cross_checks(ps.Sample(mag, np.add(mag, 0.5)))
    assert np.isnan(checks.c_minus.phi).all() and np.isnan(checks.cumulative).all() and checks.notes


def test_narrow_windows_converge():
    checks = cross_checks(survey(6, 1_000_000, bright=14.8), np.arange(-21.0, -17.9, 0.5))
    slope = np.polyfit(checks.c_minus.centres, np.log(checks.c_minus.phi), 1)[0]
    assert slope == pytest.approx(SLOPE, abs=0.4)


def test_no_estimate_is_given_without_convergence(monkeypatch):
    monkeypatch.setattr(c_minus, "MAX_STEPS", 1)
    checks = cross_checks(survey(7, 10_000, bright=13.0))
    assert np.isnan(checks.c_minus.phi).all() and "did not converge" in checks.notes[0]


@pytest.mark.parametrize(
    "edges", [[-20], [-19, -20], [-21, np.nan], [14, 15], np.linspace(-23, -17, 5000), "a"]
)
def test_bad_edges_are_refused(edges):
    with pytest.raises(ps.InputError, match="edges"):
        cross_checks(ps.Sample([-20.0, -19.5], -19.0), edges)


def test_the_estimators_agree_on_the_sdss_stripe(real_data):
    sample = ps.read_catalog(
        real_data / "sdss_dr7_stripe.fits",
        z="z",
        mag="r",
        mag_limit=17.6,
        bright_limit=14.5,
        z_range=(0.02, 0.22),
        k_poly=(-0.2135, 1.1),
        area=364,
    )
    checks = cross_checks(sample, np.arange(-22, -18.9, 0.5))
    x = 10 ** (0.4 * (-20.6132 - checks.vmax.centres))
    schechter = 0.4 * np.log(10) * 0.0116 * x**-0.1773 * np.exp(-x)
    assert checks.vmax.phi == pytest.approx(schechter, 0.25)
    ratio = checks.c_minus.phi / schechter
    assert ratio / ratio.mean() == pytest.approx(1, abs=0.1)

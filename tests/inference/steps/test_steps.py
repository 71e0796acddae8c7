import pickle

import jax
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from reference import WINDOWS, iterate_steps, overlaps, survey
from scipy.sparse.csgraph import connected_components

import phistar as ps
from phistar.inference.steps.solver import StepSolver


def supremum(edges, sample):
    """The sum of eq. 52's maxima over the strongly connected components, and each bin's component."""
    own, seen = np.digitize(sample.abs_mag, edges) - 1, overlaps(edges, sample)
    links = np.zeros((len(edges) - 1,) * 2, bool)
    np.logical_or.at(links, own, seen > 0)
    labels, total = connected_components(links, connection="strong")[1], 0.0
    for label in np.unique(labels[own]):
        total += iterate_steps(edges, sample.replaced(labels[own] == label), 20_000)[1]
    return total, labels


@pytest.mark.parametrize("windows", WINDOWS[:4])
def test_the_fit_is_the_fixed_point_of_eq_52(windows):
    sample = survey(20_000, windows)
    fit = ps.fit(ps.Stepwise(20), sample)
    centres = (fit.model.edges[1:] + fit.model.edges[:-1]) / 2
    np.testing.assert_allclose(centres, np.linspace(sample.abs_mag.min(), sample.abs_mag.max(), 20))
    phi, value = iterate_steps(fit.model.edges, sample)
    np.testing.assert_allclose(fit.params["phi"], phi, rtol=1e-7)
    assert fit.log_likelihood == pytest.approx(value, abs=1e-6)
    assert (fit.status, fit.n_params) == ("converged", 19)
    assert (fit.aic, fit.aic_eep) == pytest.approx((38 - 2 * value, 40 - 2 * value))


@pytest.mark.parametrize("weighted", [False, True])
def test_errors_and_penalty_match_dense_matrices(weighted):
    sample = survey(3000, "two")
    sample = sample.replaced(weights=np.exp(-0.5 * (sample.abs_mag + 20)) if weighted else None)
    edges = np.array([-24, -21.5, -21, -20.2, -19.5, -18, -16])
    fit, weights = ps.fit(ps.Stepwise(edges=edges), sample), sample.galaxies().weight
    phi = fit.params["phi"]
    shares = overlaps(edges, sample) * phi
    shares /= shares.sum(1, keepdims=True)
    bread = np.linalg.pinv(np.diag(weights @ shares) - shares.T @ (weights[:, None] * shares), rcond=1e-10)
    scores = weights[:, None] * (np.eye(6)[np.digitize(sample.abs_mag, edges) - 1] - shares)
    ratio = bread @ scores.T @ scores if weighted else np.eye(6) - 1 / 6
    to_phi = np.diag(phi) - np.outer(phi, phi * np.diff(edges))
    np.testing.assert_allclose(fit.covariance, to_phi @ ratio @ bread @ to_phi.T, rtol=1e-4)
    assert fit.aic == pytest.approx(2 * np.trace(ratio) - 2 * fit.log_likelihood, abs=1e-3)


@given(st.integers(0, 10**6), st.integers(8, 60), st.integers(2, 25), st.sampled_from([0.4, 1.5, np.inf]))
def test_gaps_give_the_supremum_and_unconstrained_bins(seed, n, bins, width):
    random = np.random.default_rng(seed)
    mag = random.normal(-20, 1.2, n)
    sample = ps.Sample(
        mag, mag + random.uniform(0, min(width, 1), n), mag - width * random.uniform(0.1, 1, n)
    )
    fit = ps.fit(ps.Stepwise(bins), sample)
    value, labels = supremum(fit.edges, sample)
    assert fit.log_likelihood == pytest.approx(value, abs=1e-4)
    measured = fit.constrained & (fit.counts > 0)
    assert len(set(labels[measured])) == 1
    assert fit.counts[measured].sum() == np.bincount(labels, fit.counts).max()
    assert np.isnan(fit.params["phi"][~fit.constrained]).all()
    assert np.nansum(fit.params["phi"] * np.diff(fit.edges)) == pytest.approx(1)
    assert any("ties" in note or "tied" in note for note in fit.notes) == (
        fit.counts[measured].sum() < n or measured.sum() == 1
    )


def test_an_empty_bin_has_an_upper_limit():
    sample = ps.Sample([-22.5] * 10 + [-20.5] * 30, -20, -23)
    fit = ps.fit(ps.Stepwise(edges=[-23, -22, -21, -20]), sample)
    np.testing.assert_allclose(fit.params["phi"], [0.25, 0, 0.75])
    assert fit.constrained.all() and fit.n_params == 2
    np.testing.assert_allclose(fit.upper_limits, [np.nan, -np.log(0.05) / 40, np.nan])


def test_a_galaxy_at_a_limit_on_an_edge_belongs_to_the_bin_it_can_be_seen_in(x64):
    sample = ps.Sample([-22.5, -21.0, -21.5, -20.5, -20.0], [-20, -21, -20, -20, -20])
    fit = ps.fit(ps.Stepwise(edges=[-23, -22, -21, -20]), sample)
    assert fit.counts.tolist() == [1, 2, 2]
    assert jax.jit(fit.model.log_likelihood)(fit.params, sample) == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("windows", WINDOWS)
def test_every_row_of_the_scan_is_that_grids_supremum(windows):
    sample = survey(150, windows)
    scan = ps.scan_bins(sample)
    table = scan.table.set_index("bins")
    assert table.index.tolist() == list(range(2, 25))
    assert scan.best.bins == table["aic"][table["converged"]].idxmin()
    for bins, row in table.iloc[::3].iterrows():
        value = supremum(ps.Stepwise(bins).resolve(sample).edges, sample)[0]
        assert row["log_likelihood"] == pytest.approx(value, abs=1e-3)
        assert row["aic_eep"] == pytest.approx(2 * bins - 2 * value, abs=2e-3)


@pytest.mark.validation
@pytest.mark.parametrize("windows", ["one", "two", "cut", "stray"])
def test_the_scans_summary_is_accurate_for_a_million_galaxies(windows, x64):
    sample = survey(10**6, windows)
    for solution in StepSolver(sample).scan([2, 3, 7, 49, 400, 2000], lambda whole: whole):
        layout = solution.grid.occupancy()
        edges = layout.edges
        own, total = np.digitize(sample.abs_mag, edges) - 1, 0.0
        masses = np.zeros(len(edges) - 1)
        masses[layout.bins] = np.exp(solution.log_masses[: len(layout.bins)])
        for bins in layout.components:
            member = np.isin(np.arange(len(masses)), bins)
            _, bright, faint, _ = sample.galaxies(member[own])
            cumulative = np.r_[0, np.cumsum(masses * member)]
            seen = np.interp(faint, edges, cumulative) - np.interp(bright, edges, cumulative)
            total += np.log((masses / np.diff(edges))[own[member[own]]] / seen).sum()
        print("measured: error in ln L", windows, len(masses), solution.log_likelihood - total)
        assert solution.converged
        assert solution.log_likelihood == pytest.approx(total, abs=1e-3, rel=0)


def test_a_minimum_at_the_cap_is_reported():
    mag = np.repeat([-22.0, -21.3, -20.0], 12)
    assert any("no minimum" in note for note in ps.scan_bins(ps.Sample(mag, -19)).best.notes)


def test_edges_must_cover_the_galaxies():
    with pytest.raises(ps.InputError, match="must cover every galaxy"):
        ps.fit(ps.Stepwise(edges=[-21, -20, -19]), survey(100))
    with pytest.raises(ps.InputError, match="rise from bright to faint"):
        ps.Stepwise(edges=[-19, -20, -21])


def test_a_weighted_scan_ends_on_an_exact_penalty():
    sample = reference.survey(2000, "two")
    sample = sample.replaced(weights=np.random.default_rng(0).uniform(1, 3, 2000))
    scan = ps.scan_bins(sample)
    assert (
        scan.best.aic
        == ps.fit(ps.Stepwise(scan.best.bins), sample).aic
        == pytest.approx(scan.table["aic"].min())
    )
    assert scan.table["aic"][3] == pytest.approx(ps.fit(ps.Stepwise(5), sample).aic, abs=1.0)


def test_rounded_magnitudes_do_not_make_the_steps_win():
    grid = np.linspace(-25, -17.95, 7051)
    cumulative = np.cumsum(np.exp(reference.schechter(grid, **reference.TRUTH)))
    mag = np.interp(np.random.default_rng(0).uniform(0, cumulative[-1], 2000), cumulative, grid)
    comparison = ps.compare(ps.Sample(mag.round(1), -17.95), "schechter,stepwise")
    assert comparison.best == "schechter"
    assert any("rounded to 0.1" in note for note in comparison.fits["stepwise"].notes)


def test_one_heavy_weight_is_named_and_does_not_make_the_steps_win():
    for seed in range(5):
        sample = survey(2000, seed=seed).replaced(weights=np.where(np.arange(2000) == 5, 300.0, 1.0))
        comparison = ps.compare(sample, "schechter,stepwise")
        assert comparison.best == "schechter"
        assert any("weights of row 6" in note for note in comparison.fits["schechter"].notes)


@pytest.mark.validation
@given(
    st.integers(0, 10**6), st.integers(4, 3000), st.sampled_from([0.05, 0.5, np.inf]), st.sampled_from([1, 9])
)
def test_the_components_are_the_strongly_connected_ones(seed, n, width, digits):
    random = np.random.default_rng(seed)
    mag = random.normal(-20, 1.2, n).round(digits)
    faint = mag + min(width, 0.2) * random.uniform(0, 1, n) ** 9 + 1e-6
    sample = ps.Sample(mag, faint, mag - width * random.uniform(0.01, 1, n) ** 9 - 1e-6)
    with jax.enable_x64(True):
        grids = StepSolver(sample).scan(
            [2, 17, random.integers(2, 256)], lambda found: found.grid.occupancy()
        )
    for layout in grids:
        own, links = np.digitize(mag, layout.edges) - 1, np.zeros((len(layout.members),) * 2, bool)
        np.logical_or.at(links, own, overlaps(layout.edges, sample) > 0)
        labels = connected_components(links, connection="strong")[1]
        expected = {tuple(np.unique(own[labels[own] == label])) for label in labels[own]}
        assert set(map(tuple, layout.components)) == expected
        assert layout.members[layout.components[0]].sum() == np.bincount(labels[own]).max()
        np.testing.assert_array_equal(layout.counts, np.bincount(own)[layout.bins])


@pytest.mark.parametrize("weighted", [False, True])
def test_islands_on_and_off_the_lines_are_fitted_apart(weighted):
    """The main survey has a hole, and beyond each end lie groups that it does not see."""
    random, (mag, bright, faint, _) = np.random.default_rng(0), survey(9000, "two").galaxies()
    kept = (mag < -19.6) | (mag > -19.0)
    islands = np.r_[random.uniform(-28, -27, 300), random.uniform(-12, -11, 40)]
    ends = islands + random.uniform(0, 1.5, 340)
    widths = np.where(np.arange(340) % 2, 3.1, random.uniform(1.6, 2, 340))
    columns = np.r_[mag[kept], islands], np.r_[faint[kept], ends], np.r_[bright[kept], ends - widths]
    sample = ps.Sample(*columns, random.uniform(1, 2, len(columns[0])) if weighted else None)
    fit = ps.fit(ps.Stepwise(60), sample)
    own, weights = np.digitize(sample.abs_mag, fit.edges) - 1, sample.galaxies().weight
    groups = [sample.abs_mag < -26, abs(sample.abs_mag + 20) < 6, sample.abs_mag > -13]
    values = [
        iterate_steps(fit.edges, sample.replaced(group), 20_000)[1] * weights[group].mean()
        for group in groups
    ]
    assert fit.log_likelihood == pytest.approx(sum(values), abs=1e-5)
    with jax.enable_x64(True):
        (rough,) = StepSolver(sample).scan([60], lambda solution: solution.log_likelihood)
    assert rough == pytest.approx(fit.log_likelihood, abs=1e-3)

    assert (fit.constrained[own] == groups[1]).all()
    seen = overlaps(fit.edges, sample)[groups[1]]
    exposure = (weights[groups[1]] / (seen @ np.nan_to_num(fit.params["phi"]))) @ seen
    empty = (fit.counts == 0) & (exposure > 0)
    assert empty.any() and (np.isfinite(fit.upper_limits) == empty).all()
    np.testing.assert_allclose(fit.upper_limits[empty], -np.log(0.05) / exposure[empty], rtol=1e-5)


def test_the_fit_converges_where_windows_are_too_narrow_for_the_summary():
    mag = survey(7000, "two").abs_mag
    faint = mag + 0.004 * np.random.default_rng(7000).random(7000)
    fit = ps.fit(ps.Stepwise(140), ps.Sample(mag, faint, faint - 0.004))
    main = fit.data.replaced(fit.constrained[np.digitize(mag, fit.edges) - 1])
    phi = np.nan_to_num(fit.params["phi"])
    shares = overlaps(fit.edges, main) * phi
    assert fit.status == "converged"
    np.testing.assert_allclose(
        (shares / shares.sum(1, keepdims=True)).sum(0), fit.counts * (phi > 0), atol=1e-6
    )


def test_a_fitted_sample_survives_pickling():
    fit = ps.fit(ps.Stepwise(12), survey(5000, "two"))
    again = ps.fit(fit.model, pickle.loads(pickle.dumps(fit)).data)
    np.testing.assert_array_equal(again.params["phi"], fit.params["phi"])

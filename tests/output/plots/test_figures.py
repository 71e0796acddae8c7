import sys
from dataclasses import replace

import numpy as np
import pytest
from outputs import AWKWARD, SAVED, flat

import phistar as ps
from phistar.inference.density.binned import bin_means, check_points, step_points
from phistar.inference.density.estimate import reference_range
from phistar.inference.uncertainty import profile
from phistar.output.plots.canvas import encoded
from phistar.output.plots.fits import plot_scan


def test_empty_bins_are_limits_and_unconstrained_bins_are_not_drawn():
    mag = np.r_[np.linspace(-21.9, -21.1, 8), np.linspace(-19.9, -19.1, 8), -16.6, -16.4]
    bright, faint = np.where(mag > -17, -17, -22), np.where(mag > -17, -16, -19)
    fit = ps.fit(ps.Stepwise(edges=np.arange(-22, -15)), ps.Sample(mag, faint, bright))
    lines = fit.plot().axes[0].lines
    drawn = [line.get_xydata()[np.isfinite(line.get_ydata())] for line in lines]
    assert [points[:, 0].tolist() for points in drawn] == [[-21.5, -19.5], [-20.5]]
    # None where 8 were seen in equally exposed bins: under 3.0 at 95%.
    assert drawn[1][0, 1] / drawn[0][0, 1] == pytest.approx(-np.log(0.05) / 8)
    assert repr(fit).count(" unconstrained\n") == 3
    assert f"-21.000 -20.000 0 < {-np.log(0.05) / 16:.2e}" in flat(fit)


@pytest.mark.parametrize("area", [None, 500])
def test_steps_curves_and_cross_checks_share_a_scale(area):
    cuts = {"z_range": (0.02, 0.2), "mag_limit": 17.6}
    table = ps.mock(ps.Schechter(), {"alpha": -1.2, "m_star": -20.5}, 20000, **cuts)
    result = ps.compare(
        ps.read_catalog(table, z="z", mag="mag", area=area, **cuts),
        "schechter,stepwise",
        bins=60,
        cross_checks=True,
    )
    fit = result.fits["schechter"]
    low, high = reference_range(fit)
    for points in step_points(result.fits["stepwise"]), *check_points(result.checks, result.fits).values():
        inside = (points.low > low) & (points.high < high)
        ratios = (points.phi / bin_means(fit, points.low, points.high))[inside]
        assert ratios.mean() == pytest.approx(1, abs=0.025)


def test_a_single_form_is_drawn_over_steps_with_residuals(sampled):
    top, bottom = ps.fit(ps.Schechter(), sampled[1]).plot().axes
    assert any("steps" in text.get_text() for text in top.get_legend().texts)
    assert abs(np.median(bottom.containers[0][0].get_ydata())) < 0.03


def test_cosmic_variance_is_in_the_steps_table_but_not_their_bars(comparison):
    fit = comparison.fits["stepwise"]
    bars, table = step_points(fit), step_points(fit, shared=True)
    assert np.nanmin(bars.error / bars.phi) < fit.density["count_error"] < np.nanmin(table.error / table.phi)
    fullest = fit.counts.argmax()
    assert bars.error[fullest] / bars.phi[fullest] == pytest.approx(fit.counts[fullest] ** -0.5, rel=0.2)


def test_figures_keep_text_literal_and_show_in_a_notebook(comparison):
    from IPython.core.formatters import DisplayFormatter

    pyplot_before = "matplotlib.pyplot" in sys.modules
    result = replace(
        comparison,
        fits={AWKWARD + name: fit for name, fit in comparison.fits.items()}
        | {"_$": comparison.fits["spline"]},
    )
    for figure in result.plot(), plot_scan(result), ps.load(SAVED / "format1_scan.json").plot():
        assert DisplayFormatter().format(figure)[0]["image/png"].startswith(b"\x89PNG")
    assert b"/Type3" not in encoded(result.plot(), "pdf")
    assert ("matplotlib.pyplot" in sys.modules) == pyplot_before


@pytest.fixture(scope="module")
def sampled():
    cuts = {"z_range": (0.02, 0.2), "mag_limit": 17.6}
    table = ps.mock(ps.Schechter(), {"alpha": -1.2, "m_star": -20.5}, 20000, **cuts)
    sample = ps.read_catalog(table, z="z", mag="mag", **cuts)
    return ps.posterior(ps.Schechter(), sample), sample


def test_the_corner_plots_regions_and_contours_hold_their_share_of_draws(sampled):
    tree, sample = sampled
    draws = np.column_stack([tree["posterior"][name].to_numpy().ravel() for name in ("alpha", "m_star")])
    inner, outer, contours = ps.plot_corner(tree, sample).axes[1].collections
    paths = [*inner.get_paths(), *outer.get_paths(), *contours.get_paths()]
    assert [path.contains_points(draws).mean() for path in paths] == pytest.approx(
        [0.683, 0.954] * 2, abs=0.035
    )
    with pytest.raises(ps.InputError, match="alpha, m_star"):
        ps.plot_corner(tree, sample, ["beta"])


def test_contours_grow_no_islands_at_a_cliff(monkeypatch):
    def cliff(fit, name_x, name_y, points):
        axis = np.linspace(-4, 4, points)
        x, y = np.meshgrid(axis, axis)
        return axis, axis, np.minimum(x**2, 3) + y**2 + 3000 * np.maximum(y / 2 - x - 2.5, 0)

    monkeypatch.setattr(profile, "profile_contours", cliff)
    x, _, values = profile.profile_grid(None, "x", "y")
    assert values[:, np.abs(x) > 1.8].min() > 2.9


def test_bands_and_the_predictive_check_follow_the_data(sampled):
    tree, sample = sampled
    mag, median = ps.plot_bands(tree, sample).axes[0].lines[0].get_data()
    best = ps.estimate(ps.fit(ps.Schechter(), sample), mag)
    assert (np.abs(np.log(median / best.phi)) < 0.3 * best.log_error + 1e-3).all()
    top, bottom = ps.plot_predictive(tree, sample, draws=40).axes
    assert top.lines[0].get_ydata().sum() == len(sample)
    assert 0.5 < bottom.lines[0].get_ydata().std() < 1.5
    with pytest.raises(ps.InputError, match="the Sample"):
        ps.plot_bands(tree, ps.Fields.from_counts([1, 2, 3]))


def test_a_tiny_empty_field_does_not_flatten_the_plot_of_the_others():
    fit = ps.fit(ps.CosmicVariance(), ps.Fields.from_counts([900, 1100, 1000, 0], [1, 1, 1, 1e-6]))
    assert np.ptp(fit.plot().axes[0].get_ylim()) < 1

"""Tables and figures, mostly of the saved results so that little is fitted."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import jax
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import phistar as ps
from phistar.inference.density.estimate import reference_range
from phistar.output.plots import contours as contour_plots
from phistar.output.plots.canvas import encoded
from phistar.output.plots.fits import plot_scan
from phistar.output.scales import bin_means, check_points, step_points
from phistar.output.text.describe import describe
from phistar.output.text.render import to_ecsv, to_html, to_latex, to_text
from phistar.output.text.sections import Detail, Section, between, measured, number, upper_limit

SAVED = Path(__file__).parent / "saved"
AWKWARD = r'[_a$\frac{$ <script>x</script> & 100% #1 ~^ -- "q" \input{b}'


@pytest.fixture(scope="module")
def comparison():
    return ps.load(SAVED / "format1_comparison.json")


def flat(result):
    return " ".join(repr(result).split())


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (measured(-20.61324, 0.019912), "-20.6132 +- 0.0199"),
        (measured(1.0, 0.09996), "1.000 +- 0.100"),
        (measured(-1e-6, 0.5), "0.000 +- 0.500"),
        (measured(1.0612e-5, 1.2e-6), "(1.061 +- 0.120)e-05"),
        (measured(2231500, 19700), "(2.2315 +- 0.0197)e+06"),
        (measured(0.0, np.nan), "0"),
        (measured(np.nan, np.nan), ""),
        (between(0.25, np.inf), "0.25 to inf"),
        (between(-1.19824, -1.15631), "-1.1982 to -1.1563"),
    ],
)
def test_rounding(cell, text):
    assert cell.text == text


@given(st.floats(-1e4, 1e4), st.integers(-30, 30), st.floats(1, 10), st.booleans())
def test_rounding_loses_under_a_percent_of_the_error(ratio, power, size, scientific):
    error = size * 10.0**power
    value, shown, exponent = re.fullmatch(
        r"\(?(\S+) \+- ([\d.]+)\)?(e.*|)", measured(ratio * error, error, scientific).text
    ).groups()
    assert [float(value + exponent), float(shown + exponent)] == pytest.approx(
        [ratio * error, error], rel=0, abs=0.0051 * error
    )


def awkward_section():
    rows = [
        {
            "model": AWKWARD,
            "parameter": "*" + AWKWARD,
            "value": measured(-1.5e-7, 2e-8),
            "count": number(3, "d"),
        },
        {"model": "b\x1b[2J\n", "parameter": "alpha", "value": upper_limit(4e-9), "count": number(0, "d")},
    ]
    return Section(AWKWARD, rows * 30, [AWKWARD], units={"value": "Mpc^-3"})


def test_users_text_stays_text():
    section = awkward_section()
    page = Page(to_html([section]))
    assert "script" not in page.tags
    assert page.text.count(AWKWARD) == 62
    assert "\x1b" not in to_text([section])
    table = Table.read(to_ecsv(section, {}), format="ascii.ecsv")
    assert (table["model"][0], table["value"].unit, table["count"].dtype.kind) == (AWKWARD, "Mpc-3", "i")
    np.testing.assert_array_equal(table["value"][:2], [-1.5e-7, np.nan])
    np.testing.assert_array_equal(table["value_upper_limit"][:2], [np.nan, 4e-9])
    bare = re.sub(r"\\[#$%&_{}]|\$.*?\$", "", to_latex(section))
    assert not re.search(r"[#%_~^<>]|\\input|\\frac", bare)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="compiling the LaTeX tables needs pdflatex")
def test_latex_compiles_without_packages(comparison, tmp_path):
    sections = [awkward_section(), *(each for each in describe(comparison, Detail.REPORT) if each.rows)]
    body = "".join(map(to_latex, sections))
    (tmp_path / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "a"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout


def test_a_comparison_shows_every_extra(comparison):
    text, fit = flat(comparison), comparison.fits["schechter"]
    for expected in (
        measured(fit.params["alpha"], fit.errors["alpha"]).text,
        between(*fit.profile["m_star"]).text,
        f"{fit.bootstrap['errors']['alpha']:#.3g}",
        f"{fit.jackknife['errors']['alpha']:#.3g}",
        f"{fit.posterior['summary']['alpha']['r_hat']:.3f}",
        f"{-2 * fit.loo['elpd_loo']:.2f}",
        f"(eq. 62) {comparison.paper['delta_aic']:.2f}",
        f"{comparison.calibration['alternatives']['spline']['threshold']:.2f}",
        measured(fit.density["number"], fit.density["number_error"]).text,
        between(*comparison.variance.intervals["sigma_v"]).text,
        *("Goodness of fit", "joint_schechter", "1/Vmax", "M - 5 log h", "no K-correction", "cpu"),
        comparison.checks.verdict,
        comparison.verdict,
    ):
        assert expected in text
    assert "shape only" not in text
    assert not re.search(r"\bnan\b", text)


def test_a_fit_that_did_not_converge_is_no_measurement(comparison):
    failed = replace(comparison.fits["schechter"], status="not_converged")
    result = replace(comparison, fits=comparison.fits | {"schechter": failed}, joint=None)
    tables = {each.name: each for each in describe(result, Detail.DATA)}
    for name in {"parameters", "densities", "curves"} & tables.keys():
        assert "schechter" not in {row["model"] for row in tables[name].rows}
    assert "no measurement" in flat(result)
    assert not any(" schechter" in text.get_text() for text in result.plot().axes[0].get_legend().texts)
    with pytest.raises(ps.InputError, match="no measurement to draw"):
        failed.plot()


def test_weights_errors_and_a_missing_area_are_stated():
    text = flat(ps.load(SAVED / "format1_scan.json").best)
    for expected in "shape only", "-2 ln L + 2 tr(J^-1 V)", "BIC is undefined", "deconvolved", "H0 = 70":
        assert expected in text
    assert "5 log h" not in text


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


def test_a_sample_shows_itself_even_when_traced(x64):
    sample, seen = ps.Sample([-21.0, -20.0, -19.5], -19.0), []
    assert "3, with M from -21.00 to -19.50" in flat(sample)
    assert "bright limits none" in flat(sample)
    assert "<table>" in sample._repr_html_()
    jax.make_jaxpr(lambda inner: seen.append(repr(inner)))(sample)
    assert "transformation" in seen[0]


def test_cosmic_variance_at_zero_gives_its_limit():
    fit = ps.load(SAVED / "format1_variance.json")
    assert "do not need cosmic variance" in flat(fit)
    assert f"sigma_v < {fit.upper_limit:.3g} at 95%" in flat(fit)
    assert "4, of 5 fields each" in flat(ps.load(SAVED / "format1_batch.json"))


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

    monkeypatch.setattr(contour_plots, "profile_contours", cliff)
    x, _, values = contour_plots.profile_grid(None, "x", "y")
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

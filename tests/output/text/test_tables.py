"""Tables and figures, mostly of the saved results so that little is fitted."""

import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from outputs import AWKWARD, SAVED, flat

import phistar as ps
from phistar.output.text.describe import describe
from phistar.output.text.render import to_ecsv, to_html, to_latex, to_text
from phistar.output.text.sections import Detail, Section, between, measured, number, upper_limit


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

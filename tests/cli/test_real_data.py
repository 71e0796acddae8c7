"""The public catalogues through the command line, against an independent NumPy and SciPy implementation."""

import json

import pytest

from phistar.cli import main

SDSS = "--z z --mag r --mag-limit 17.6 --bright-limit 14.5 --z-range 0.02 0.22 --k-poly=-0.2135,1.1"
IRAS = "--distance D --flux F60 --flux-limit 5.24 --distance-range 1 1000"


@pytest.fixture
def run(real_data, capsys, monkeypatch):
    monkeypatch.setenv("PHISTAR_CACHE", "off")

    def call(command, file, options, status=0):
        assert main([command, str(real_data / file), *options.split()]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in options else " ".join(out.split())

    return call


def check(fit, log_likelihood, **expected):
    """ln L to 0.002, each parameter to 2% of its error, and each error that is given to 2%."""
    assert fit["status"] == "converged"
    assert fit["log_likelihood"] == pytest.approx(log_likelihood, abs=0.002)
    assert fit["aic"] == pytest.approx(2 * fit["n_params"] - 2 * log_likelihood, abs=0.004)
    for name, (value, *error) in expected.items():
        assert fit["params"][name] == pytest.approx(value, abs=0.02 * fit["errors"][name])
        assert [fit["errors"][name]][: len(error)] == pytest.approx(error, rel=0.02)


def test_sdss(run):
    result = run("fit", "sdss_dr7_stripe.fits", f"{SDSS} --area 364 --json")
    assert (result["format"], result["n_galaxies"], result["best"]) == (1, 23277, "saunders")
    assert result["conventions"]["magnitude"] == "M - 5 log h"
    assert sum(result["dropped"].values()) > 0
    fits = result["models"]
    check(
        fits["schechter"], -12522.270, alpha=(-1.1773, 0.0210), m_star=(-20.6132, 0.0199), phi_star=[0.01160]
    )
    check(
        fits["saunders"],
        -12503.773,
        alpha=(1.2525, 0.0289),
        m_star=(-20.6318, 0.0976),
        sigma=(0.2579, 0.0096),
    )
    check(
        fits["double_power_law"],
        -12549.784,
        alpha=(-1.4461, 0.0221),
        beta=(-4.5421, 0.0620),
        m_star=(-21.0768, 0.0273),
    )
    check(
        fits["double_schechter"],
        -12508.134,
        alpha_1=(2.707, 0.530),
        alpha_2=(-1.1047, 0.0275),
        m_star=(-20.4938, 0.0370),
        log10_ratio=(3.103, 0.487),
    )
    check(fits["stepwise"], -12491.739)
    check(fits["spline"], -12503.810)
    steps = fits["stepwise"]
    assert (steps["bins"], len(steps["edges"]), sum(steps["counts"]), fits["spline"]["knots"]) == (
        63,
        64,
        23277,
        7,
    )
    assert all(steps["constrained"])
    assert steps["aic_eep"] == pytest.approx(2 * (63 + 12491.739), abs=0.004)


@pytest.mark.parametrize(("bins", "log_likelihood"), [(10, -13523.597), (20, -12730.338), (25, -12643.187)])
def test_sdss_steps(run, bins, log_likelihood):
    result = run("fit", "sdss_dr7_stripe.fits", f"{SDSS} --models stepwise --bins {bins} --json")
    check(result["models"]["stepwise"], log_likelihood)


@pytest.mark.parametrize(
    ("options", "size", "alpha", "m_star", "log_likelihood"),
    [
        ("--abs-mag-range -22 -18", 22061, -1.0762, -20.4924, -9874.891),
        ("--evolution 1.62 --pivot 0.1", 23277, -1.1031, -20.5295, -12509.708),
    ],
)
def test_sdss_cuts(run, options, size, alpha, m_star, log_likelihood):
    result = run("fit", "sdss_dr7_stripe.fits", f"{SDSS} {options} --models schechter --json")
    assert result["n_galaxies"] == size
    check(result["models"]["schechter"], log_likelihood, alpha=[alpha], m_star=[m_star])


def test_sdss_as_text(run):
    text = run("fit", "sdss_dr7_stripe.fits", f"{SDSS} --models schechter")
    for expected in (
        "23277",
        "-1.1773 +- 0.0210",
        "-20.6132 +- 0.0199",
        "shape only",
        "outside the redshift range",
    ):
        assert expected in text


def test_sdss_without_a_range_stops_and_suggests_one(run):
    assert "--z-range 0." in run("fit", "sdss_dr7_stripe.fits", "--z z --mag r --mag-limit 17.6", status=2)


def test_iras(run):
    result = run("fit", "iras_rbgs.txt", f"{IRAS} --json")
    assert (result["n_galaxies"], result["conventions"]["magnitude"]) == (623, "M")
    fits = result["models"]
    check(fits["schechter"], -459.438, alpha=(-2.0368, 0.0679), m_star=(-29.1930, 0.2102))
    check(
        fits["saunders"], -425.924, alpha=(1.0847, 0.2495), m_star=(-22.7941, 0.9173), sigma=(0.6915, 0.0446)
    )
    check(
        fits["double_power_law"],
        -425.015,
        alpha=(-1.3237, 0.1280),
        beta=(-3.1391, 0.1331),
        m_star=(-25.9379, 0.2926),
    )
    check(
        fits["double_schechter"],
        -442.109,
        alpha_1=(6.100, 1.435),
        alpha_2=(-1.8455, 0.0729),
        m_star=(-28.1175, 0.1565),
        log10_ratio=(5.294, 1.416),
    )
    check(fits["stepwise"], -426.032)
    assert fits["stepwise"]["bins"] == 20
    assert result["ranking"]["schechter"]["delta_aic"] > 60


def test_gama_is_frank_about_three_fields(run):
    cuts = "--z ZGAMA --mag R_PETRO --mag-limit 19.8 --z-range 0.039 0.263 --field FIELD --field-area 4"
    assert "only three fields" in run("fit", "gama_three_fields.fits", f"{cuts} --models schechter")


@pytest.mark.parametrize(
    ("name", "mu", "variance", "log_likelihood"),
    [
        ("bcg_logRR", -0.71120, 0.28003, -12.6651),
        ("raudenbush1985", 0.0777, 0.0126, -3.12257),
        ("viechtbauer2005_ex1", 0.23945, 0.1967, -7.48607),
    ],
)
def test_random_effects(run, name, mu, variance, log_likelihood):
    result = run("variance", f"random_effects/{name}.csv", "--value x --error sigma --scale ln --json")
    found = [result["params"]["mu"], result["params"]["sigma_v"] ** 2, result["log_likelihood"]]
    assert found == pytest.approx([mu, variance, log_likelihood], abs=1e-4)
    assert (result["format"], result["status"], result["n_params"]) == (1, "converged", 2)

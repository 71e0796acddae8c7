import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import FORMS, TRUTH, WINDOWS, survey
from scipy import optimize

import phistar as ps
from phistar.inference.smooth.search import Search
from phistar.models.data.sample import Regions
from phistar.models.likelihood.summary import LEVELS


def shape_vector(fit):
    return np.array([fit.params[name] for name in fit.model.parameters])


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reaches_the_maximum_of_the_reference(name):
    model, shape, truth = FORMS[name]
    sample = survey(20_000, "two", shape=shape, params=truth)
    fit = ps.fit(model, sample)
    assert (fit.status, fit.path, fit.n_params) == ("converged", "summary", len(truth))
    assert fit.aic == 2 * len(truth) - 2 * fit.log_likelihood
    assert fit.bic == pytest.approx(len(truth) * np.log(20_000) - 2 * fit.log_likelihood)
    assert all(abs(fit.params[key] - truth[key]) < 3.5 * fit.errors[key] for key in truth)

    def expected(x):
        return reference.log_likelihood(shape, model.unpack(x), sample)

    # A hundredth of an error along each principal axis lowers ln L by 0.00005, on either side.
    assert fit.log_likelihood == pytest.approx(expected(shape_vector(fit)), abs=1e-6)
    for axis in np.linalg.cholesky(fit.covariance).T:
        drops = [fit.log_likelihood - expected(shape_vector(fit) + step * axis) for step in (-0.01, 0.01)]
        np.testing.assert_allclose(drops, 5e-5, rtol=0.05)


@pytest.mark.parametrize("windows", WINDOWS)
def test_schechter_is_right_for_every_kind_of_window(windows):
    sample = survey(50_000, windows)
    fit = ps.fit(ps.Schechter(), sample)
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(
        reference.log_likelihood(reference.schechter, fit.params, sample), abs=1e-5
    )
    assert any("dominate this fit: row 1." in note for note in fit.notes) == (windows == "stray")


@pytest.mark.validation
@pytest.mark.parametrize("clustered", [False, True])
def test_schechter_intervals_cover_the_truth(clustered):
    fits = [ps.fit(ps.Schechter(), survey(2000, "two", seed, clustered=clustered)) for seed in range(1000)]
    for name, truth in TRUTH.items():
        covered = np.mean([abs(fit.params[name] - truth) < fit.errors[name] for fit in fits])
        print("measured: coverage", clustered, name, covered)
        assert 0.64 <= covered <= 0.72


@pytest.mark.parametrize("seed", range(3))
def test_the_double_schechter_finds_the_highest_peak(seed):
    model, (_, shape, truth) = ps.DoubleSchechter(), FORMS["saunders"]
    sample = survey(3000, "two", seed, shape, truth)
    fit, random = ps.fit(model, sample), np.random.default_rng(seed)
    starts = random.uniform([-1, -2.5, -23, -3], [9, 0, -19, 8], (60, 4))
    with jax.enable_x64(True):
        assert fit.log_likelihood > -Search(model, sample).best(0, starts).loss - 1e-4
    assert fit.params["alpha_1"] > fit.params["alpha_2"]


BROKEN = {"alpha": -1.3, "beta": -3.5, "m_star": -20.6}


def broken(mag, alpha, beta, m_star):
    return reference.C * (m_star - mag) * (1 + np.where(mag > m_star, alpha, beta))


class Broken(ps.Form):
    parameters = {
        "alpha": ps.Parameter(-1.0, -4.0, 2.0),
        "beta": ps.Parameter(-3.0, -8.0, -1.5),
        "m_star": ps.Magnitude(),
    }

    def log_phi(self, params, mag):
        slope = jnp.where(mag > params["m_star"], params["alpha"], params["beta"])
        return reference.C * (params["m_star"] - mag) * (1 + slope)


class Declared(Broken):
    def breakpoints(self, params):
        return params["m_star"]


@pytest.mark.parametrize("model", [Broken(), Declared()], ids=["undeclared", "declared"])
def test_a_kinked_form_takes_the_per_galaxy_path_by_itself(model):
    truth = BROKEN
    sample = survey(2000, shape=broken, params=truth)
    fit = ps.fit(model, sample)
    assert (fit.status, fit.path) == ("converged", "per_galaxy")
    expected = reference.log_likelihood(broken, fit.params, sample, [fit.params["m_star"]])
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-4)
    assert all(abs(fit.params[key] - truth[key]) < 3 * fit.errors[key] for key in truth)


@pytest.mark.validation
def test_a_large_samples_kinked_fit_needs_only_its_magnitudes_one_by_one():
    sample = survey(70_000, "two", shape=broken, params=BROKEN)
    fit = ps.fit(Declared(), sample)
    assert (fit.status, fit.path) == ("converged", "per_galaxy") and LEVELS[fit.level].window_cell
    expected = reference.log_likelihood(broken, fit.params, sample, [fit.params["m_star"]])
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-4, rel=0)


def test_a_kinked_forms_jackknife_equals_refitting_without_each_field():
    mag, bright, faint, _ = survey(1500, "two", shape=broken, params=BROKEN).galaxies()
    field = np.arange(1500) % 4
    fit = ps.fit(Declared(), ps.Sample(mag, faint, bright, regions=Regions(field, tuple("abcd"))))
    refits = [shape_vector(ps.fit(Declared(), fit.data.replaced(field != k))) for k in range(4)]
    assert fit.path == "per_galaxy"
    np.testing.assert_allclose(list(fit.jackknife["errors"].values()), 3**0.5 * np.std(refits, 0), rtol=0.05)


class Naive(ps.Form):
    """Written so that it overflows far out in the bright tail."""

    parameters = {
        "alpha": ps.Parameter(-1.0, -4.0, 2.0),
        "beta": ps.Parameter(-3.0, -8.0, -1.5),
        "m_star": ps.Magnitude(),
    }

    def log_phi(self, params, mag):
        x = 10 ** (0.4 * (params["m_star"] - mag))
        return jnp.log(1 / (x ** -(1 + params["alpha"]) + x ** -(1 + params["beta"])))


class Redundant(ps.Form):
    parameters = {"a": ps.Parameter(0.5, -5.0, 5.0), "b": ps.Parameter(0.5, -5.0, 5.0)}

    def log_phi(self, params, mag):
        return (params["a"] + params["b"]) * mag

    def starts(self, sample, maximum_of):
        return [{}]


class Confined(ps.Form):
    parameters = {"slope": ps.Parameter(4.0, 3.0, 5.0)}

    def log_phi(self, params, mag):
        return params["slope"] * mag


class Undefined(Confined):
    def log_phi(self, params, mag):
        return jnp.log(-params["slope"]) * mag


def test_a_form_of_ones_own_equals_the_built_in_one():
    sample = survey(3000)
    own, built_in = ps.fit(Naive(), sample), ps.fit(ps.DoublePowerLaw(), sample)
    assert (own.model.name, own.path) == ("naive", "summary")
    assert own.params == pytest.approx(built_in.params, abs=1e-5)
    assert own.errors == pytest.approx(built_in.errors, rel=1e-4)


def test_failures_are_reported_and_never_ranked():
    comparison = ps.compare(survey(1000), [Redundant(), Confined(), Undefined(), "schechter"])
    table = comparison.table
    assert table["status"].to_dict() == {
        "schechter": "converged",
        "redundant": "singular",
        "confined": "boundary",
        "undefined": "failed",
    }
    assert table["weight"].tolist()[0] == 1 and table["weight"][1:].isna().all()
    assert comparison.verdict.startswith("Only schechter converged")
    for fit in list(comparison.fits.values())[:3]:
        assert fit.notes and np.isnan(list(fit.errors.values())).all()


def incomplete_survey(seed):
    """Completeness falls with luminosity, so leaving out the weights would bias the fit."""
    mag, bright, faint, _ = survey(4000, "two", seed).galaxies()
    completeness = np.clip(0.25 * (mag + 22.5), 0.15, 1)
    seen = np.random.default_rng(seed + 10**6).random(len(mag)) < completeness
    return ps.Sample(mag[seen], faint[seen], bright[seen], 1 / completeness[seen])


def test_weighted_fits_have_sandwich_errors_and_the_matching_penalty():
    sample = incomplete_survey(0)
    fit, weights = ps.fit(ps.Schechter(), sample), sample.weights / sample.weights.mean()

    def scores(x):
        def each(x):
            return reference.log_densities(lambda mag: reference.schechter(mag, *x), sample)

        return np.array([(each(x + step) - each(x - step)) / 2e-4 for step in 1e-4 * np.eye(2)]) * weights

    x = shape_vector(fit)
    bread = np.linalg.inv([(scores(x - step) - scores(x + step)).sum(1) / 2e-3 for step in 1e-3 * np.eye(2)])
    meat = scores(x) @ scores(x).T
    np.testing.assert_allclose(fit.covariance, bread @ meat @ bread, rtol=1e-4)
    assert fit.aic == pytest.approx(2 * np.trace(bread @ meat) - 2 * fit.log_likelihood, abs=1e-3)
    assert np.isnan(fit.bic)
    fits = [ps.fit(ps.Schechter(), incomplete_survey(seed)) for seed in range(300)]
    assert 0.61 < np.mean([abs(fit.params["m_star"] + 20.5) < fit.errors["m_star"] for fit in fits]) < 0.75


def test_the_spline_is_the_maximum_of_the_reference_and_chooses_its_knots_by_aic():
    sample = survey(3000, "two")
    chosen, fit = ps.fit(ps.Spline(), sample), ps.fit(ps.Spline(4), sample)
    assert chosen.aic == pytest.approx(chosen.scan["aic"].min(), abs=1e-4)
    assert chosen.n_params == chosen.model.knots - 1
    positions = np.linspace(sample.abs_mag.min(), sample.abs_mag.max(), 4)

    def loss(x):
        return -reference.log_likelihood(
            reference.spline, {"positions": positions, "ln_phi": np.r_[0, x]}, sample
        )

    assert fit.log_likelihood == pytest.approx(
        -optimize.minimize(loss, [3.0, 5, 6], method="SLSQP", bounds=[(2, 12)] * 3, tol=1e-9).fun, abs=1e-4
    )


def test_fits_leave_the_global_precision_alone_and_return_numpy():
    fit = ps.fit(ps.Schechter(), survey(500))
    assert not jax.config.jax_enable_x64
    assert type(fit.params["alpha"]) is float and fit.covariance.dtype == np.float64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.fit(ps.Schechter, survey(50)), "with its brackets"),
        (lambda: ps.fit(ps.Schechter(), np.zeros(5)), "needs a Sample"),
        (lambda: ps.fit(ps.Schechter(), survey(3)), "at least 4 galaxies"),
        (lambda: ps.fit(ps.Stepwise(), ps.Sample([-20] * 9, -19)), "differing magnitudes"),
        (lambda: ps.compare(survey(50), "schecter"), "The models are schechter"),
        (lambda: ps.compare(survey(50), [ps.Stepwise(3), ps.Stepwise(4)]), "Two models are called"),
        (lambda: ps.compare(survey(50), "schechter", bins=4), "not among the models"),
        (lambda: ps.compare(incomplete_survey(0), posterior=True), "not defined for unequal weights"),
        (
            lambda: ps.fit(Declared(), ps.Sample([-20, -21, -22, -23], -19, mag_error=0.1)),
            "cannot be convolved",
        ),
        (lambda: ps.Stepwise(10**9), "from 2 to 8000"),
        (lambda: ps.Spline(5, span=3), "span two magnitudes"),
        (lambda: ps.fit(ps.Spline(32), survey(10)), "cannot fix 32 knots"),
        (lambda: ps.Spline(2), "from 3 to 32"),
        (lambda: ps.Parameter(1, 2, 3), "low < start < high"),
    ],
)
def test_bad_requests_name_the_cause(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda params, mag: np.exp(mag), "TracerArrayConversionError"),
        (lambda params, mag: params["slop"] * mag, "KeyError: 'slop'"),
        (lambda params, mag: params["slope"], "one value for each"),
    ],
)
def test_a_mistake_in_a_form_does_not_stop_the_other_models(body, message):
    mistaken = type("Mistaken", (Confined,), {"log_phi": lambda self, params, mag: body(params, mag)})
    comparison = ps.compare(survey(1000), [mistaken(), "schechter"])
    assert (comparison.best, comparison.fits["mistaken"].status) == ("schechter", "failed")
    assert message in comparison.fits["mistaken"].notes[0]


def test_small_samples_carry_a_caution():
    assert any("With 20 galaxies" in note for note in ps.fit(ps.Schechter(), survey(20)).notes)


@pytest.mark.parametrize("weighted", [False, True])
def test_each_trial_of_knots_has_the_aic_of_a_full_fit(weighted):
    sample = survey(5000, "scattered")
    sample = sample.replaced(weights=np.exp(-0.3 * (sample.abs_mag + 20)) if weighted else None)
    scan = ps.fit(ps.Spline(), sample).scan
    for knots, aic in zip(scan["knots"][:4], scan["aic"], strict=False):
        assert aic == pytest.approx(ps.fit(ps.Spline(knots), sample).aic, abs=1e-4)

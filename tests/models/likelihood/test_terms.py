import jax
import mpmath as mp
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from reference import FORMS, TRUTH, WINDOWS, survey

import phistar as ps
from phistar.models.likelihood.traced_sample import direct_terms

pytestmark = pytest.mark.usefixtures("x64")
LIKELIHOODS = {name: jax.jit(model.log_likelihood) for name, (model, _, _) in FORMS.items()}


def direct(model, params, sample):
    return float(jax.jit(lambda p: model.log_likelihood(p, sample))(params))


@pytest.mark.validation
@pytest.mark.parametrize("windows", WINDOWS)
def test_every_model_matches_a_direct_sum_over_a_million_galaxies(windows):
    sample = survey(10**6, windows)
    errors = {
        name: float(LIKELIHOODS[name](params, sample) - reference.log_likelihood(shape, params, sample))
        for name, (_, shape, params) in FORMS.items()
    }
    spline = ps.Spline(9).resolve(sample)
    params = {"ln_phi": reference.double_power_law(spline.positions, -1.2, -4.0, -21.0)}
    expected = reference.log_likelihood(
        reference.spline, {"positions": spline.positions, **params}, sample, spline.positions
    )
    errors["spline"] = direct(spline, params, sample) - expected
    print("measured: errors in ln L", windows, errors)
    assert all(abs(error) < 2e-8 for error in errors.values())


def mp_schechter(alpha, m_star, sample):
    total = 0
    for mag, bright, faint, _ in zip(*sample.galaxies(), strict=True):
        x, top, bottom = (mp.mpf(10) ** (0.4 * (m_star - mp.mpf(m))) for m in (mag, bright, faint))
        window = mp.gammainc(1 + alpha, bottom) - (mp.gammainc(1 + alpha, top) if mp.isfinite(top) else 0)
        total += (1 + alpha) * mp.log(x) - x - mp.log(window / (0.4 * mp.log(10)))
    return total


def in_vector(model, sample):
    return lambda x: model.log_likelihood(model.unpack(x), sample)


@jax.jit
def schechter_derivatives(x, sample):
    function = in_vector(ps.Schechter(), sample)
    return function(x), jax.grad(function)(x), jax.hessian(function)(x)


@pytest.mark.parametrize("alpha", [-1.0, -2.0, -3.5, 1.5])
@pytest.mark.parametrize("windows", ["one", "two"])
def test_schechter_and_its_derivatives_match_mpmath_at_any_slope(alpha, windows):
    sample = survey(6, windows)
    value, gradient, hessian = schechter_derivatives(np.array([alpha, -20.5]), sample)
    with mp.workdps(30):

        def derivative(*orders):
            return float(
                mp.diff(lambda a, m: mp_schechter(a, m, sample), (alpha, -20.5), orders, h=mp.mpf("1e-8"))
            )

        assert value == pytest.approx(derivative(0, 0), abs=1e-9)
        np.testing.assert_allclose(gradient, [derivative(1, 0), derivative(0, 1)], atol=1e-7)
        mixed = derivative(1, 1)
        np.testing.assert_allclose(hessian, [[derivative(2, 0), mixed], [mixed, derivative(0, 2)]], atol=1e-6)


@pytest.mark.parametrize("name", list(FORMS)[1:])
def test_derivatives_match_finite_differences_of_the_reference(name):
    (model, shape, params), sample = FORMS[name], survey(300, "two")
    x, steps = np.array(list(params.values())), 1e-4 * np.eye(len(params))

    def slope(f, x):
        return np.array([(f(x + step) - f(x - step)) / 2e-4 for step in steps])

    def expected(x):
        return slope(lambda x: reference.log_likelihood(shape, model.unpack(x), sample), x)

    function = in_vector(model, sample)
    gradient, hessian = jax.jit(lambda x: (jax.grad(function)(x), jax.hessian(function)(x)))(x)
    np.testing.assert_allclose(gradient, expected(x), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(hessian, slope(expected, x), rtol=1e-4, atol=1e-2)


@given(st.floats(-3, 2), st.floats(-24, -17), st.sampled_from(WINDOWS), st.floats(-30, 30))
def test_the_likelihood_is_right_at_any_parameters_and_zero_point(alpha, m_star, windows, shift):
    sample = survey(200, windows)
    mag, bright, faint, _ = sample.galaxies()
    moved = ps.Sample(mag + shift, faint + shift, bright + shift)
    expected = reference.log_likelihood(reference.schechter, {"alpha": alpha, "m_star": m_star}, sample)
    value = LIKELIHOODS["schechter"]({"alpha": alpha, "m_star": m_star + shift}, moved)
    assert value == pytest.approx(expected, abs=1e-5, rel=1e-9)


def test_a_shallow_power_law_keeps_its_open_tail():
    sample, params = ps.Sample([-21.0], -20.0), {"alpha": -1.002, "beta": -1.002, "m_star": -20.0}
    slope = 0.002 * reference.C
    assert LIKELIHOODS["double_power_law"](params, sample) == pytest.approx(np.log(slope) - slope, abs=1e-7)


def test_mixed_open_narrow_and_stand_in_limits():
    mag, _, faint, _ = survey(20_000).galaxies()
    kind = np.arange(len(mag)) % 4
    bright = np.choose(kind, [-np.inf, -99.0, mag - 1e-4, mag - 0.3])
    sample = ps.Sample(mag, np.where(kind == 2, mag + 1e-4, faint), bright)
    expected = reference.log_likelihood(reference.schechter, TRUTH, sample)
    assert LIKELIHOODS["schechter"](TRUTH, sample) == pytest.approx(expected, abs=1e-5)


def test_weights_count_like_repeated_galaxies():
    mag, bright, faint, _ = survey(500, "two").galaxies()
    copies = np.arange(500) % 3 + 1
    weighted = LIKELIHOODS["schechter"](TRUTH, ps.Sample(mag, faint, bright, weights=copies * 1.7))
    repeated = LIKELIHOODS["schechter"](
        TRUTH, ps.Sample(*(np.repeat(a, copies) for a in (mag, faint, bright)))
    )
    assert weighted * copies.mean() == pytest.approx(float(repeated), abs=1e-7)


def test_the_summary_does_not_grow_with_the_sample():
    small, large = (
        jax.tree.map(np.shape, jax.tree.leaves(direct_terms(survey(n, "cut"), True))) for n in (2000, 200_000)
    )
    assert small == large


@pytest.mark.parametrize("traced", [False, True])
def test_steps_splines_and_own_forms_work_under_jit_and_vmap(traced):
    class Gaussian(ps.Form):
        parameters = {"mean": ps.Magnitude()}

        def log_phi(self, params, mag):
            return -0.5 * (mag - params["mean"]) ** 2

    sample = survey(3000, "two")
    knots, edges = np.linspace(-24, -16, 5), ps.Stepwise(12).resolve(sample).edges
    heights, ln_phi = np.linspace(1, 5, 12), np.array([-6.0, -1, 0, 0.3, 0.5])
    seen = reference.overlaps(edges, sample) @ heights
    cases = [
        (Gaussian(), {"mean": -19.0}, reference.log_likelihood(lambda m: -0.5 * (m + 19) ** 2, {}, sample)),
        (
            ps.Spline(5, span=(-24, -16)),
            {"ln_phi": ln_phi},
            reference.log_likelihood(reference.spline, {"positions": knots, "ln_phi": ln_phi}, sample, knots),
        ),
        (
            ps.Stepwise(12),
            {"phi": heights},
            np.log(heights[np.digitize(sample.abs_mag, edges) - 1] / seen).sum(),
        ),
    ]
    for model, params, expected in cases:
        batch = {name: np.stack([value, value]) for name, value in params.items()}
        function = jax.vmap(jax.value_and_grad(model.log_likelihood), (0, None))
        values, gradients = (
            jax.jit(function)(batch, sample) if traced else jax.jit(lambda b, f=function: f(b, sample))(batch)
        )
        np.testing.assert_allclose(values, expected, atol=1e-6)
        assert all(np.isfinite(gradient).all() for gradient in gradients.values())


def test_a_spline_that_rises_into_an_open_bright_end_is_impossible():
    assert direct(ps.Spline(3), {"ln_phi": np.array([1.0, 0.0, -1.0])}, survey(100)) == -np.inf


def test_single_precision_is_refused():
    sample = survey(50)
    with jax.enable_x64(False), pytest.raises(ps.InputError, match="jax_enable_x64"):
        ps.Schechter().log_likelihood(TRUTH, sample)
    with pytest.raises(ps.InputError, match="float32"):
        ps.Schechter().log_likelihood({**TRUTH, "alpha": np.float32(-1)}, sample)


def test_an_unplaced_spline_takes_the_sample_as_an_argument():
    sample, params = survey(300), {"ln_phi": np.array([-6.0, -1, 0, 0.3, 0.5])}
    traced = jax.jit(ps.Spline(5).log_likelihood)(params, sample)
    assert traced == pytest.approx(direct(ps.Spline(5), params, sample), abs=1e-6)


def test_a_missing_parameter_is_named():
    with pytest.raises(ps.InputError, match="needs a value for m_star"):
        ps.Schechter().log_likelihood({"alpha": -1.0}, survey(10))

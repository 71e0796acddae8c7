"""The cosmic-variance fit against closed forms, brute force, published values and mocks."""

import io

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import phistar as ps
from phistar.inference.variance.fitting import fit_variance
from phistar.inference.variance_bls import least_squares
from phistar.output.variance_plot import plot_fields

MODEL = ps.CosmicVariance()
TAILS = stats.norm.cdf([1, -1])


def mock(seed, shape, error=0.1):
    rng = np.random.default_rng(seed)
    sigma = error * rng.uniform(0.5, 1.5, shape)
    return ps.Fields.from_ln(rng.normal(-3, np.hypot(0.2, sigma)), sigma)


def counted_mock(seed, shape, mean, sigma_v):
    rng = np.random.default_rng(seed)
    areas = rng.uniform(0.7, 1.3, shape[-1])
    return ps.Fields.from_counts(
        rng.poisson(areas * mean * rng.lognormal(-(sigma_v**2) / 2, sigma_v, shape)), areas
    )


def profile(x, sigma, variances, restricted=False):
    weight = 1 / (variances[:, None] + sigma**2)
    mu = weight @ x / weight.sum(axis=1)
    ln_l = stats.norm.logpdf(x, mu[:, None], weight**-0.5).sum(axis=1)
    return ln_l - restricted * np.log(weight.sum(axis=1)) / 2


def covered(interval, truth):
    return np.mean((interval[:, 0] <= truth) & (truth <= interval[:, 1]))


@pytest.mark.parametrize(
    ("name", "mu", "variance", "ln_l"),
    [
        ("bcg_logRR", -0.71120, 0.28003, -12.6651),
        ("raudenbush1985", 0.0777, 0.0126, -3.12257),
        ("viechtbauer2005_ex1", 0.23945, 0.1967, -7.48607),
    ],
)
def test_published_random_effects(real_data, name, mu, variance, ln_l):
    table = np.loadtxt(real_data / "random_effects" / f"{name}.csv", delimiter=",", skiprows=1)
    fit = ps.fit(MODEL, ps.Fields.from_ln(*table.T))
    found = (fit.params["mu"], fit.params["sigma_v"] ** 2, fit.log_likelihood)
    assert fit.status == "converged" and found == pytest.approx((mu, variance, ln_l), abs=6e-5)


@pytest.mark.parametrize("n", [3, 13, 48])
def test_equal_errors_have_a_closed_form(n):
    x, error = np.random.default_rng(n).normal(2, 1, n), 0.15
    fit = ps.fit(MODEL, ps.Fields.from_ln(x, error))
    total, sigma_v = x.var(), np.sqrt(x.var() - error**2)
    assert fit.params == pytest.approx({"mu": x.mean(), "sigma_v": sigma_v}, 1e-7)
    assert fit.errors == pytest.approx(
        {"mu": np.sqrt(total / n), "sigma_v": total / sigma_v / np.sqrt(2 * n)}
    )
    assert fit.log_likelihood == pytest.approx(-n / 2 * np.log(2 * np.pi * np.e * total))
    assert (fit.aic, fit.bic) == pytest.approx(np.array([4, 2 * np.log(n)]) - 2 * fit.log_likelihood)
    assert fit.delta_aic == pytest.approx(2 - 2 * stats.norm.logpdf(x, x.mean(), error).sum() - fit.aic)
    assert fit.reml["sigma_v"] ** 2 == pytest.approx(x.var(ddof=1) - error**2)
    limits = np.sqrt(n * total / stats.chi2.ppf([*TAILS, 0.05], n - 1) - error**2)
    assert [*fit.intervals["sigma_v"], fit.upper_limit] == pytest.approx(limits)
    assert fit.intervals["mu"] == pytest.approx(stats.t.ppf(TAILS[::-1], n - 1, x.mean(), stats.sem(x)))
    kept = sigma_v**2 / total
    assert fit.shrunken == pytest.approx(x.mean() + kept * (x - x.mean()))
    assert fit.shrunken_errors**2 == pytest.approx(np.full(n, kept * error**2 + (1 - kept) ** 2 * total / n))
    assert any("only three fields" in note for note in fit.notes) == (n == 3)


@pytest.mark.parametrize("fields", [mock(0, 20), counted_mock(0, (20,), 4, 0.8)], ids=["measured", "counted"])
def test_the_covariance_inverts_the_likelihoods_own_hessian(x64, fields):
    fit = ps.fit(MODEL, fields)

    def ln_l(at):
        return MODEL.log_likelihood({"mu": at[0], "sigma_v": at[1]}, fields)

    derivatives = jax.jit(lambda at: (*jax.value_and_grad(ln_l)(at), jax.hessian(ln_l)(at)))
    value, slope, hessian = jax.device_get(derivatives(np.array(list(fit.params.values()))))
    assert value == pytest.approx(fit.log_likelihood) and np.abs(slope).max() < 1e-5
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(-hessian), rtol=1e-5)


def test_reml_reports_the_ordinary_likelihood_at_its_estimates():
    fields = mock(1, 12)
    ordinary, fit = ps.fit(MODEL, fields), ps.fit(ps.CosmicVariance(reml=True), fields)
    best = optimize.minimize_scalar(
        lambda s: -profile(fields.x, fields.sigma, np.array([s**2]), True)[0],
        bounds=(0, 1),
        options={"xatol": 1e-9},
    )
    assert fit.params == ordinary.reml and fit.params["sigma_v"] == pytest.approx(best.x, 1e-6)
    assert fit.log_likelihood == pytest.approx(
        profile(fields.x, fields.sigma, np.array([best.x**2]))[0], 1e-6
    )
    assert fit.aic > ordinary.aic and fit.delta_aic == ordinary.delta_aic and "restricted" in fit.notes[-1]


@pytest.mark.parametrize(
    "fields",
    [ps.Fields([1, 1.02, 0.97, 1], 0.2), ps.Fields([2, 2, 2], 0.1), ps.Fields.from_counts([9, 10, 11])],
)
def test_a_maximum_at_zero_is_exact_and_has_a_limit(fields):
    fit = ps.fit(MODEL, fields)
    assert (fit.status, fit.params["sigma_v"], fit.delta_aic) == ("boundary", 0, -2)
    assert np.isnan(fit.errors["sigma_v"]) and fit.errors["mu"] > 0
    assert fit.typical_error < fit.upper_limit < 2 and np.ptp(fit.intervals["mu"]) >= 1.99 * fit.errors["mu"]
    assert "95%" in fit.notes[0] and "too large" in fit.notes[1]


def test_more_fields_tolerate_larger_errors():
    def flagged(n, ratio):
        x = stats.norm.ppf((np.arange(n) + 0.5) / n) * np.hypot(1, ratio)
        return ps.fit(MODEL, ps.Fields.from_ln(x, ratio)).errors_too_large

    assert [flagged(50, 1.2), flagged(50, 2.0), flagged(13, 1.2)] == [False, True, True]


@pytest.mark.validation
def test_the_higher_of_two_peaks_is_found():
    rng = np.random.default_rng(2)
    sigma = 10 ** rng.uniform(-2.5, 0.5, (1500, 6))
    x = rng.standard_t(1.5, sigma.shape) * sigma
    fits = ps.fit(MODEL, ps.Fields.from_ln(x, sigma))
    variances, two_peaks = np.r_[0, np.geomspace(1e-8, 1e7, 1500)], 0
    for k in range(len(x)):
        for restricted, found in ((True, fits.reml), (False, fits.params)):
            curve = profile(x[k], sigma[k], np.r_[found["sigma_v"][k] ** 2, variances], restricted)
            assert curve[0] >= curve.max() - 1e-7
        two_peaks += (np.diff(np.sign(np.diff(np.r_[-np.inf, curve[1:]]))) < 0).sum() > 1
    assert two_peaks > 100 and "not_converged" not in fits.status


@pytest.mark.parametrize("error", [1e-12, 1e12])
def test_the_most_extreme_errors_do_not_overflow(error):
    fit = ps.fit(MODEL, ps.Fields.from_ln(np.zeros(64), error))
    assert fit.log_likelihood == pytest.approx(64 * stats.norm.logpdf(0, 0, error))


@given(seed=st.integers(0, 10**6), shift=st.floats(-300, 300), power=st.floats(-4, 2))
def test_the_fit_follows_a_change_of_units(seed, shift, power):
    fields, scale = mock(seed, 15), 10**power
    fit, moved = (
        ps.fit(MODEL, fields),
        ps.fit(MODEL, ps.Fields.from_ln(fields.x * scale + shift, fields.sigma * scale)),
    )
    assert moved.status == fit.status
    assert moved.params["sigma_v"] == pytest.approx(fit.params["sigma_v"] * scale, 1e-5)
    assert moved.upper_limit == pytest.approx(fit.upper_limit * scale, 1e-5)


@pytest.mark.parametrize(
    "batch", [mock(3, (5, 48), 0.4), counted_mock(3, (5, 48), 20, 0.1)], ids=["measured", "counted"]
)
def test_a_batch_equals_its_catalogues(batch):
    fits = ps.fit(MODEL, batch)
    for k in range(5):
        fit = ps.fit(MODEL, jax.tree.map(lambda leaf, k=k: leaf[k], batch))
        assert fit.status == fits.status[k]
        np.testing.assert_allclose(fits.covariance[k], fit.covariance, rtol=1e-6)
        np.testing.assert_allclose(fits.intervals["sigma_v"][k], fit.intervals["sigma_v"], rtol=1e-6)
        np.testing.assert_allclose(fits.shrunken[k], fit.shrunken, rtol=1e-6)
        assert fit.shrunken.shape == fit.shrunken_errors.shape == (48,)


def test_similar_catalogues_compile_nothing(compilations):
    for fields in (mock(4, 48), mock(4, (100, 48)), counted_mock(4, (48,), 30, 0.3)):
        ps.fit(MODEL, fields)
    compilations.clear()
    for fields in (mock(5, 50, 0.01), mock(5, (120, 50)), counted_mock(5, (50,), 3000, 0.2)):
        ps.fit(ps.CosmicVariance(reml=True), fields)
    assert not compilations


def test_the_fit_runs_on_the_chosen_device():
    assert ps.fit(MODEL, mock(6, 5), device="cpu:1").device == "cpu:1"


@pytest.mark.parametrize(("n", "error"), [(3, 0.1), (48, 0.1), (48, 0.5)])
def test_intervals_of_measured_values_cover(n, error):
    fits = ps.fit(MODEL, mock(7, (4000, n), error))
    assert 0.66 < covered(fits.intervals["sigma_v"], 0.2) < 0.71
    assert 0.66 < covered(fits.intervals["mu"], -3) < 0.72
    assert np.mean(fits.upper_limit > 0.2) > 0.94


@pytest.mark.validation
@pytest.mark.parametrize(("n", "mean", "sigma_v"), [(48, 30, 0.3), (3, 500, 0.3)])
def test_intervals_of_counts_cover(n, mean, sigma_v):
    fits = ps.fit(MODEL, counted_mock(8, (1000, n), mean, sigma_v))
    assert 0.64 < covered(fits.intervals["sigma_v"], sigma_v) < 0.72
    assert 0.64 < np.mean(np.abs(fits.mean_rate - mean) < fits.mean_rate_error) < 0.72
    assert np.mean(fits.upper_limit > sigma_v) > 0.93


@pytest.mark.parametrize("n", [3, 40])
def test_large_counts_behave_as_measured_values(n):
    fields = counted_mock(9, (n,), 1e7, 0.3)
    fit = ps.fit(MODEL, fields)
    same = ps.fit(MODEL, ps.Fields(fields.counts / fields.areas, np.sqrt(fields.counts) / fields.areas))
    for name in ("params", "errors", "reml", "upper_limit", "shrunken"):
        assert getattr(fit, name) == pytest.approx(getattr(same, name), 1e-3)
    for name in ("mu", "sigma_v"):
        assert fit.intervals[name] == pytest.approx(same.intervals[name], 1e-3)


def test_small_counts_match_a_plain_integral():
    fields, z = counted_mock(10, (25,), 1.5, 1.0), np.linspace(-9, 9, 1201)

    def joint(at):
        ln_rate = at[0] + at[1] * z
        mean = fields.areas[:, None] * np.exp(ln_rate)
        return ln_rate, stats.poisson.logpmf(fields.counts[:, None], mean) + stats.norm.logpdf(z) + np.log(
            z[1] - z[0]
        )

    best = optimize.minimize(lambda at: -special.logsumexp(joint(at)[1], axis=1).sum(), [0.0, 1.0])
    fit, (ln_rate, terms) = ps.fit(MODEL, fields), joint(best.x)
    assert 0 in fields.counts and [*fit.params.values(), fit.log_likelihood] == pytest.approx(
        [*best.x, -best.fun], abs=1e-4
    )
    assert fit.shrunken == pytest.approx(special.softmax(terms, axis=1) @ ln_rate, abs=1e-4)
    pooled = stats.poisson.logpmf(
        fields.counts, fields.areas * fields.counts.sum() / fields.areas.sum()
    ).sum()
    assert fit.delta_aic == pytest.approx(2 - 2 * pooled - fit.aic)


def test_counts_in_one_field_have_no_maximum():
    fit = ps.fit(MODEL, ps.Fields.from_counts([0] * 40 + [1000]))
    assert fit.status == "not_converged" and np.isnan(fit.mean_rate) and "Do not use" in fit.notes[0]


def test_least_squares_includes_the_errors():
    x = np.random.default_rng(11).normal(-3, np.hypot(0.2, 0.3), (300, 1000))
    found = least_squares(ps.Fields.from_ln(x, 0.3))
    assert np.median([found["mu"], found["sigma_v"]], axis=1) == pytest.approx([-3, np.hypot(0.2, 0.3)], 0.01)
    assert ps.fit(MODEL, ps.Fields.from_ln(x[0, :40], 0.3)).bls["sigma_v"] == pytest.approx(0.36, abs=0.15)
    assert np.isnan(ps.fit(MODEL, ps.Fields.from_ln(x[0, :5], 0.3)).bls["sigma_v"])
    assert np.isnan(least_squares(ps.Fields(np.ones(12), 0.1))["sigma_v"])


@pytest.mark.parametrize(
    "fields",
    [
        mock(12, 48),
        ps.Fields([1, 1, 1], 0.1, names=["$x^{$", "a_b", "c"]),
        ps.Fields.from_counts([0, 0, 1, 7]),
    ],
    ids=["measured", "boundary", "counted"],
)
def test_the_figure_shows_every_field_and_keeps_labels_as_text(fields):
    fit = ps.fit(MODEL, fields)
    figure = plot_fields(fit, label=r"$\nonsense$")
    figure.savefig(io.BytesIO(), format="png")
    low, high = figure.axes[0].get_ylim()
    assert ((low < fit.shrunken) & (fit.shrunken < high)).all()


def test_a_batch_is_not_drawn():
    with pytest.raises(ps.InputError, match="batch"):
        plot_fields(ps.fit(MODEL, mock(13, (2, 48))))


def test_errors_that_the_counts_share_are_profiled_out(x64):
    fields, z = counted_mock(14, (12,), 30, 0.4), np.linspace(-8, 8, 801)
    shared = np.column_stack([np.linspace(-0.5, 0.5, 12), 0.2 * np.cos(np.arange(12))])

    def loss(mu, sigma_v, shifts):
        mean = (fields.areas * np.exp(mu + shared @ shifts))[:, None] * np.exp(sigma_v * z)
        terms = (
            stats.poisson.logpmf(fields.counts[:, None], mean) + stats.norm.logpdf(z) + np.log(z[1] - z[0])
        )
        return shifts @ shifts / 2 - special.logsumexp(terms, axis=1).sum()

    best = optimize.minimize(lambda x: loss(x[0], x[1], x[2:]), [3.0, 0.3, 0, 0])
    null = optimize.minimize(lambda x: loss(x[0], 0.0, x[1:]), [3.0, 0, 0])
    fit, steps = fit_variance(MODEL, fields, shared), 1e-3 * np.eye(4)
    found = [*fit.params.values(), fit.log_likelihood, fit.delta_aic]
    assert found == pytest.approx([*best.x[:2], -best.fun, 2 * (null.fun - best.fun) - 2], abs=1e-4)
    slope = lambda x: optimize.approx_fprime(x, lambda x: loss(x[0], x[1], x[2:]), 1e-6)  # noqa: E731
    hessian = [(slope(best.x + step) - slope(best.x - step)) / 2e-3 for step in steps]
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(hessian)[:2, :2], rtol=0.01, atol=1e-5)

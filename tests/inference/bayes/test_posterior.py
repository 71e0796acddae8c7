import json

import arviz_stats
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import reference
import xarray as xr
from arviz_base import from_dict
from reference import TRUTH, read_mock, survey
from scipy import stats

import phistar as ps
from phistar.inference.bayes import nuts
from phistar.inference.bayes.posterior import SamplingWarning
from phistar.inference.bayes.predictive import curve_draws, replicated_counts
from phistar.inference.bayes.refitting import fit_of
from phistar.inference.bayes.targets import make_target
from phistar.numerics.devices import random_key, running_on

SHAPE_PRIORS = {"alpha": dist.Normal(-1.2, 0.3), "m_star": dist.Normal(-20.5, 0.3)}
FIELD_PRIORS = {"mu": dist.Normal(0.0, 1.0), "sigma_v": dist.HalfNormal(0.3)}


def healthy(tree):
    summary = arviz_stats.summary(tree, round_to="none").query("sd > 0")
    print(
        "measured:",
        tree.attrs["model"],
        tree.attrs["n_data"],
        summary["r_hat"].max(),
        summary["ess_bulk"].min(),
    )
    return (
        summary["r_hat"].max() < 1.01
        and summary["ess_bulk"].min() > 400
        and not tree["sample_stats"]["diverging"].any()
    )


def agrees_with_grid(tree, axes, log_density):
    density = np.exp(log_density - log_density.max())
    for k, (name, axis) in enumerate(axes.items()):
        marginal = density.sum(1 - k)
        cumulative = (marginal.cumsum() - marginal / 2) / marginal.sum()
        quantiles = np.quantile(tree["posterior"][name], [0.05, 0.25, 0.5, 0.75, 0.95])
        np.testing.assert_allclose(
            np.interp(quantiles, axis, cumulative), [0.05, 0.25, 0.5, 0.75, 0.95], atol=0.03
        )


def test_the_schechter_posterior_agrees_with_a_grid():
    sample = survey(60, "two")
    axes = {"alpha": np.linspace(-2.4, 0, 33), "m_star": np.linspace(-21.8, -19.4, 33)}
    grid = [
        [
            reference.log_likelihood(reference.schechter, {"alpha": a, "m_star": m}, sample)
            - ((a + 1.2) ** 2 + (m + 20.5) ** 2) / 0.18
            for m in axes["m_star"]
        ]
        for a in axes["alpha"]
    ]
    agrees_with_grid(ps.posterior(ps.Schechter(), sample, SHAPE_PRIORS), axes, np.array(grid))


def test_the_variance_posterior_agrees_with_a_grid():
    x, s = np.random.default_rng(0).normal(0, 0.3, 8), np.linspace(0.1, 0.3, 8)
    axes = {"mu": np.linspace(-1, 1, 201), "sigma_v": np.arange(0.0025, 1.2, 0.005)}
    mu, sigma = axes["mu"][:, None, None], axes["sigma_v"][None, :, None]
    grid = stats.norm.logpdf(x, mu, np.hypot(sigma, s)).sum(-1) - (mu**2 / 2 + sigma**2 / 0.18)[..., 0]
    agrees_with_grid(ps.posterior(ps.CosmicVariance(), ps.Fields.from_ln(x, s), FIELD_PRIORS), axes, grid)


def simulate_shape(random):
    truth = {"alpha": random.normal(-1.2, 0.3), "m_star": random.normal(-20.5, 0.3)}
    return ps.Schechter(), truth, survey(60, "two", random.integers(10**9), params=truth), SHAPE_PRIORS


def simulate_fields(random):
    truth, errors = {"mu": random.normal(), "sigma_v": abs(random.normal(0, 0.3))}, np.linspace(0.1, 0.3, 8)
    fields = ps.Fields.from_ln(random.normal(truth["mu"], np.hypot(truth["sigma_v"], errors)), errors)
    return ps.CosmicVariance(), truth, fields, FIELD_PRIORS


@pytest.mark.validation
@pytest.mark.parametrize("simulate", [simulate_shape, simulate_fields])
def test_simulation_based_calibration(simulate):
    random, ranks = np.random.default_rng(0), []
    for seed in range(150):
        model, truth, data, priors = simulate(random)
        with running_on():
            draws, _ = nuts.sample(
                make_target(ps.fit(model, data), 0), priors, random_key(seed), 2, 60, 57, False
            )
        ranks.append([np.sum(draws[name].ravel()[::6] < truth[name]) for name in truth])
    for column in np.transpose(ranks):
        uniform = stats.chisquare(np.bincount(column // 4, minlength=5)).pvalue
        print("measured: p of uniform ranks", model.name, uniform)
        assert uniform > 0.005


def test_a_posterior_saves_whole_and_a_second_compiles_nothing(tmp_path, compilations):
    sample = survey(5000, "two")
    tree, fit = ps.posterior(ps.Schechter(), sample, seed=3), ps.fit(ps.Schechter(), sample)
    assert healthy(tree) and tree.attrs["seed"] == 3 and tree["best_fit"]["aic"] == fit.aic
    tree.to_netcdf(tmp_path / "posterior.nc")
    loaded = xr.load_datatree(tmp_path / "posterior.nc")
    xr.testing.assert_identical(loaded, tree)
    assert fit_of(loaded, sample.replaced()).params == pytest.approx(fit.params)
    with pytest.raises(ps.InputError, match="not sampled from these data"):
        fit_of(loaded, survey(5000, "two", 1))

    compilations.clear()
    moved = ps.posterior(
        ps.Schechter(), ps.Sample(sample.abs_mag + 30, sample.abs_faint + 30, sample.abs_bright + 30)
    )
    assert compilations == []
    assert moved["posterior"]["m_star"].mean() == pytest.approx(
        fit.params["m_star"] + 30, abs=0.1 * fit.errors["m_star"]
    )


def test_poor_sampling_is_reported_in_words():
    fields = ps.Fields.from_ln([0.1, 0.5, -0.3, 0.2], 0.1)
    with pytest.warns(SamplingWarning):
        tree = ps.posterior(ps.CosmicVariance(), fields, chains=2, draws=57, warmup=60)
    assert any("Take more draws" in problem for problem in json.loads(tree.attrs["problems"]))


@pytest.mark.validation
def test_loo_matches_arviz_on_every_galaxy_and_is_close_to_aic():
    sample = survey(2500, "two")
    comparison = ps.compare(sample, "schechter", posterior=True)
    row, draws = comparison.table.loc["schechter"], comparison.posteriors["schechter"]["posterior"]
    grid = np.linspace(-26, -15, 8001)
    pointwise = []
    for alpha, m_star in zip(draws["alpha"].values.ravel(), draws["m_star"].values.ravel(), strict=True):
        density = np.exp(reference.schechter(grid, alpha, m_star))
        cumulative = (density.cumsum() - density / 2) * (grid[1] - grid[0])
        seen = np.interp(sample.abs_faint, grid, cumulative) - np.interp(sample.abs_bright, grid, cumulative)
        pointwise.append(reference.schechter(sample.abs_mag, alpha, m_star) - np.log(seen))
    groups = {
        "posterior": {"alpha": draws["alpha"].values},
        "log_likelihood": {"m": np.reshape(pointwise, (4, 1000, -1))},
    }
    expected = arviz_stats.loo(from_dict(groups))
    assert [row["elpd_loo"], row["p_loo"], row["elpd_se"]] == pytest.approx(
        [expected.elpd, expected.p, expected.se], abs=0.05
    )

    large = ps.compare(survey(200_000, "two"), "schechter", posterior=True).table.loc["schechter"]
    print("measured: -2 elpd_loo - AIC", -2 * large["elpd_loo"] - large["aic"])
    assert -2 * large["elpd_loo"] == pytest.approx(large["aic"], abs=2)
    assert large["pareto_k"] < 0.7


@pytest.mark.validation
def test_posteriors_of_flexible_and_joint_models_predict_the_data():
    catalogue = ps.mock(
        ps.Schechter(), {**TRUTH, "phi_star": 0.01}, area=120, fields=12, sigma_v=0.2, bright_limit=14
    )
    sample = read_mock(catalogue, field="field", field_area=10, bright_limit=14)
    comparison = ps.compare(sample, ["schechter", ps.Spline(5), ps.Stepwise(30)], posterior=True)
    assert comparison.table["elpd_diff"].max() == 0
    fits, edges = comparison.fits | {"joint": comparison.joint}, comparison.fits["stepwise"].edges
    mags, observed = (edges[1:] + edges[:-1])[8:18] / 2, np.histogram(sample.abs_mag, edges)[0]
    for name, tree in comparison.posteriors.items():
        assert healthy(tree), name
        assert tree["posterior"]["phi_star"].std() == pytest.approx(fits[name].errors["phi_star"], rel=0.25)
        with running_on():
            curves, counts = (
                curve_draws(tree, fits[name], mags),
                replicated_counts(tree, fits[name], edges, 30),
            )
        np.testing.assert_allclose(np.median(curves, axis=0), ps.estimate(fits[name], mags).phi, rtol=0.03)
        assert (np.abs(counts.mean(0) - observed) < 4 * np.sqrt(counts.mean(0) + 1)).all()


def test_a_likelihood_works_inside_a_numpyro_model(x64):
    sample = survey(1000)

    def model():
        params = {name: numpyro.sample(name, prior) for name, prior in SHAPE_PRIORS.items()}
        numpyro.factor("galaxies", ps.Schechter().log_likelihood(params, sample))

    value = jax.jit(lambda params: numpyro.infer.util.log_density(model, (), {}, params)[0])(TRUTH)
    prior = 2 * stats.norm.logpdf(0, 0, 0.3)
    assert value == pytest.approx(
        prior + reference.log_likelihood(reference.schechter, TRUTH, sample), abs=1e-6
    )


@pytest.mark.parametrize("priors", [{"beta": dist.Normal()}, {"alpha": (0, 1)}, {"alpha": dist.Poisson(1.0)}])
def test_bad_priors_are_refused(priors):
    with pytest.raises(ps.InputError, match="prior"):
        ps.posterior(ps.Schechter(), survey(100, "two"), priors)


@pytest.mark.validation
def test_defaults_sample_the_real_data(real_data, sdss, iras):
    trials = pd.read_csv(real_data / "random_effects" / "bcg_logRR.csv")
    at_zero = ps.Fields.from_ln(np.linspace(-0.1, 0.1, 20), 0.2)
    assert ps.fit(ps.CosmicVariance(), at_zero).params["sigma_v"] == 0
    cases = [(model, data) for model in (ps.Schechter(), ps.Saunders()) for data in (sdss, iras)]
    cases += [
        (ps.CosmicVariance(), data) for data in (ps.Fields.from_ln(trials["x"], trials["sigma"]), at_zero)
    ]
    for model, data in [*cases, (ps.Stepwise(25), sdss)]:
        assert healthy(ps.posterior(model, data)), model.name
    assert ps.goodness_of_fit(ps.fit(ps.Schechter(), sdss), 99)["p_value"] == 0.01


def test_a_prior_that_excludes_the_maximum_is_sampled_at_its_edge():
    fields = ps.Fields.from_ln(np.random.default_rng(0).normal(0, 0.3, 40), 0.1)
    axes = {"mu": np.arange(0.5005, 0.9, 0.001), "sigma_v": np.arange(0.0025, 1.5, 0.005)}
    mu, sigma = axes["mu"][:, None, None], axes["sigma_v"][None, :, None]
    grid = stats.norm.logpdf(fields.x, mu, np.hypot(sigma, 0.1)).sum(-1) - np.log1p(sigma**2)[..., 0]
    agrees_with_grid(ps.posterior(ps.CosmicVariance(), fields, {"mu": dist.Uniform(0.5, 100.0)}), axes, grid)
    with pytest.raises(ps.InputError, match="outside its bounds"):
        ps.posterior(ps.CosmicVariance(), fields, {"sigma_v": dist.Uniform(-2.0, -1.0)})


@pytest.mark.validation
def test_loo_takes_galaxies_whose_window_lies_in_one_step():
    row = ps.compare(survey(300), "stepwise", bins=2, posterior=True).table.loc["stepwise"]
    assert -2 * row["elpd_loo"] == pytest.approx(row["aic"], abs=3)

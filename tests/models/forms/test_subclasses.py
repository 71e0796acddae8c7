"""A fit maximises the very function that `log_likelihood` is, also where a subclass has replaced it."""

import jax
import numpy as np
import pytest
import reference
from reference import FORMS, survey
from scipy import optimize

import phistar as ps
from phistar.models.data.sample import Regions


class Penalised(ps.Schechter):
    def log_likelihood(self, params, data):
        return super().log_likelihood(params, data) - 0.5 * ((params["alpha"] + 0.8) / 0.05) ** 2


@pytest.mark.parametrize(
    "model", [FORMS["saunders"][0], ps.Spline(5), ps.Stepwise(8)], ids=lambda model: model.name
)
def test_a_fit_ends_on_the_maximum_of_log_likelihood(model, x64):
    fit = ps.fit(model, sample := survey(2000, "two"))
    value, gradient = jax.jit(jax.value_and_grad(fit.model.log_likelihood))(fit.params, sample)
    assert value == pytest.approx(fit.log_likelihood, abs=1e-6)
    assert all(np.abs(gradient[name] * fit.errors[name]).max() < 1e-4 for name in gradient)


def test_a_subclass_has_its_own_likelihood_maximised_profiled_and_sampled():
    mag, bright, faint, _ = survey(1000, "two").galaxies()
    sample = ps.Sample(mag, faint, bright, regions=Regions(np.arange(1000) % 3, tuple("abc")))

    def loss(x):
        usual = reference.log_likelihood(reference.schechter, {"alpha": x[0], "m_star": x[1]}, sample)
        return 0.5 * ((x[0] + 0.8) / 0.05) ** 2 - usual

    best = optimize.minimize(
        loss, [-0.9, -20.3], method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-7}
    )
    result = ps.compare(sample, [Penalised()], profile=True, bootstrap=10, goodness_of_fit=9, posterior=True)
    fit = result.fits["penalised"]
    assert [*fit.params.values(), fit.log_likelihood] == pytest.approx([*best.x, -best.fun], abs=1e-4)
    assert (
        np.ptp(fit.profile["alpha"]) / 2 == pytest.approx(fit.errors["alpha"], rel=0.01)
        and fit.errors["alpha"] < 0.05
    )
    assert fit.posterior["summary"]["alpha"]["mean"] == pytest.approx(best.x[0], abs=0.005)
    # What takes the galaxies one by one cannot follow such a likelihood, and says so.
    assert not (fit.jackknife or fit.bootstrap or fit.goodness_of_fit or fit.loo) and len(fit.notes) == 3
    for work in ps.bootstrap, ps.goodness_of_fit:
        with pytest.raises(ps.InputError, match="likelihood of its own"):
            work(fit)
    with pytest.raises(ps.InputError, match="unequal weights"):
        ps.fit(Penalised(), sample.replaced(weights=1 + np.arange(1000) % 2))


def test_a_mistake_in_a_likelihood_is_reported():
    mistaken = type(
        "Mistaken", (ps.Schechter,), {"log_likelihood": lambda self, params, data: params["slop"]}
    )
    fit = ps.fit(mistaken(), survey(100))
    assert fit.status == "failed" and "log_likelihood raised KeyError" in fit.notes[0]


@pytest.mark.parametrize("base", [ps.Spline, ps.Stepwise, ps.CosmicVariance])
def test_a_subclass_that_a_fit_could_not_follow_is_refused(base):
    own = type("Own", (base,), {"log_likelihood": lambda self, params, data: 0.0})
    with pytest.raises(ps.InputError, match="would ignore the methods of Own"):
        ps.fit(own(), survey(100))

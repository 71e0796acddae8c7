"""Every feature on a second device: another host device by default, a GPU with PHISTAR_TEST_DEVICE=gpu."""

import os

import equinox as eqx
import jax
import numpy as np
import pytest
from reference import TRUTH, read_mock

import phistar as ps
from phistar.inference.bayes import loo, nuts, predictive
from phistar.inference.smooth import search
from phistar.inference.steps import solver as step_solver
from phistar.inference.steps import sums as step_sums
from phistar.inference.uncertainty import mock_terms
from phistar.inference.variance import search as variance_search
from phistar.models.mocks import magnitudes as draws
from phistar.numerics import chebyshev
from phistar.numerics import devices as runtime
from phistar.numerics.devices import find_device

DEVICE = os.environ.get("PHISTAR_TEST_DEVICE", "cpu:1")


def everything(device):
    catalogue = ps.mock(ps.Schechter(), TRUTH, 5000, bright_limit=14, device=device)
    comparison = ps.compare(
        read_mock(catalogue, bright_limit=14, area=50),
        "schechter,stepwise",
        goodness_of_fit=9,
        bootstrap=10,
        profile=True,
        device=device,
    )
    fit, fields = comparison.fits["schechter"], ps.Fields.from_ln([[0.1, 0.7, -0.4, 0.2]] * 2, 0.1)
    variance = ps.fit(ps.CosmicVariance(), fields, device=device)
    mag, bright, faint, _ = fit.data.galaxies()
    scattered = ps.fit(
        ps.Schechter(), ps.Sample(mag, faint, bright - 0.3 * np.sin(99 * mag) ** 2), device=device
    )
    numbers = [
        list(scattered.params.values()),
        catalogue["mag"],
        comparison.table["aic"],
        comparison.fits["stepwise"].scan["aic"],
        [
            *fit.params.values(),
            *fit.errors.values(),
            *fit.bootstrap["errors"].values(),
            *fit.profile["alpha"],
        ],
        [*fit.goodness_of_fit.values(), *variance.params["sigma_v"]],
    ]
    return np.concatenate(numbers), {fit.device, variance.device}, fit


@pytest.mark.validation
def test_batched_work_on_another_device_gives_the_same_answers_and_lowers_for_cuda(monkeypatch):
    expected, _, _ = everything("cpu:0")
    places, lowered = set(), set()
    kernels = [
        (chebyshev, "_add"),
        (draws, "_draw"),
        (search, "_descend"),
        (search, "_scores"),
        (step_solver, "_solve_batch"),
        (step_sums, "_corners"),
        (mock_terms, "_counts"),
        (variance_search, "_search_batch"),
        (nuts, "_run"),
        (loo, "_pointwise"),
    ]
    for module, name in kernels:
        kernel = getattr(module, name)

        def watched(*arguments, kernel=kernel, name=name):
            if name not in lowered:
                lowered.add(name)
                assert "stablehlo" in lower_for_cuda(kernel, arguments)
            result = kernel(*arguments)
            places.update(*(leaf.devices() for leaf in jax.tree.leaves(result)))
            return result

        monkeypatch.setattr(module, name, watched)
    for module in runtime, search, step_solver, variance_search:  # take the route that a GPU takes
        monkeypatch.setattr(module, "is_parallel", lambda: True)
    jax.clear_caches()

    found, names, fit = everything(DEVICE)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    sampled = ps.compare(fit.data, "schechter", posterior=True, device=DEVICE)
    row, tree = sampled.table.loc["schechter"], sampled.posteriors["schechter"]
    with runtime.running_on(DEVICE):
        counts = predictive.replicated_counts(tree, fit, np.array([-30.0, -20, -10]), 20)
    assert (counts.sum(1) == fit.n_data).all()
    assert -2 * row["elpd_loo"] == pytest.approx(row["aic"], abs=2)
    assert places == {find_device(DEVICE)} and len(lowered) == len(kernels)
    assert all(name.startswith(DEVICE) for name in names)
    jax.clear_caches()


def lower_for_cuda(kernel, arguments):
    dynamic, static = eqx.partition(arguments, eqx.is_array)
    traced = jax.jit(lambda dynamic: kernel.__wrapped__(*eqx.combine(dynamic, static))).trace(dynamic)
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("device", "message"), [("gpu:99", "There is no device 'gpu:99'"), ("abacus", "must be 'cpu'")]
)
def test_an_absent_device_is_a_clear_error(device, message):
    with pytest.raises(ps.InputError, match=message):
        ps.fit(ps.Schechter(), ps.Sample([-20, -21, -22, -23], -19), device=device)

"""Every feature on a second device: another host device by default, a GPU with PHISTAR_TEST_DEVICE=gpu."""

import os

import equinox as eqx
import jax
import numpy as np
import pytest
from reference import TRUTH, read_mock

import phistar as ps
from phistar.inference import loo, mock_terms, nuts, runtime, search, step_solver, step_sums
from phistar.inference.runtime import find_device
from phistar.models import chebyshev, draws

DEVICE = os.environ.get("PHISTAR_TEST_DEVICE", "cpu:1")


def everything(device):
    catalogue = ps.mock(ps.Schechter(), TRUTH, 3000, bright_limit=14, device=device)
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
    numbers = [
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


def test_batched_work_on_another_device_gives_the_same_answers_and_lowers_for_cuda(monkeypatch):
    expected, _, _ = everything("cpu:0")
    places, lowered = set(), set()
    kernels = [
        (chebyshev, "_add"),
        (draws, "_draw"),
        (search, "_descend"),
        (search, "_scores"),
        (step_solver, "_maximise_batch"),
        (step_sums, "_corners"),
        (mock_terms, "_moments"),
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
    monkeypatch.setattr(runtime, "is_parallel", lambda: True)  # take the route that a GPU takes
    jax.clear_caches()

    found, names, fit = everything(DEVICE)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    row = ps.compare(fit.data, "schechter", posterior=True, device=DEVICE).table.loc["schechter"]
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

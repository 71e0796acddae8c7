"""A joint fit is a luminosity function like any other."""

from pathlib import Path

import numpy as np
import pytest
import surveys
from surveys import phi, true_densities

import phistar as ps


@pytest.mark.parametrize(("sigma_v", "status"), [(0.4, "converged"), (0.0, "boundary")])
def test_a_joint_fit_has_curves_densities_and_a_figure(sigma_v, status, tmp_path):
    draw = surveys.declared(surveys.field_table([5.0] * 12, [18.0, 17.0] * 6), (0.01, 0.2), sigma_v)
    table, options = draw(np.random.default_rng(2))
    sample = ps.read_catalog(table, z="z", mag="mag", **options)
    fit, alone = (
        ps.fit(model, sample, density_range=(-22, -19))
        for model in (ps.Joint(ps.Schechter()), ps.Schechter())
    )
    shape = {name: fit.params[name] for name in alone.params}
    assert (fit.status, fit.n_params, fit.density["mag_range"]) == (status, 4, [-22, -19])
    assert (fit.aic, fit.bic) == pytest.approx(
        np.array([8, 4 * np.log(len(sample))]) - 2 * fit.log_likelihood
    )
    assert fit.density["number"] == pytest.approx(true_densities(shape, -22, -19)["number"])
    assert fit.density["number_error"] == pytest.approx(alone.density["number_error"], rel=0.25)
    assert ps.estimate(fit, [-21.0, -19.0]).phi == pytest.approx(phi(np.array([-21.0, -19.0]), **shape))

    fit.save(tmp_path / "joint.json")
    for each in fit, ps.load(tmp_path / "joint.json"):
        mag, drawn = each.plot().axes[0].lines[0].get_data()
        assert drawn == pytest.approx(phi(mag, **shape))
    for refused in (
        lambda: ps.compare(sample, [fit.model]),
        lambda: ps.bootstrap(fit),
        lambda: ps.mock(fit.model, fit.params),
    ):
        with pytest.raises(ps.InputError):
            refused()


def test_a_joint_fit_of_format_1_has_a_curve():
    result = ps.load(Path(__file__).parents[2] / "saved" / "format1_comparison.json")
    joint, alone = (ps.estimate(fit, -20.0) for fit in (result.joint, result.fits["schechter"]))
    assert joint.phi == pytest.approx(alone.phi, rel=1e-4) and joint.log_error == pytest.approx(
        alone.log_error, rel=0.3
    )

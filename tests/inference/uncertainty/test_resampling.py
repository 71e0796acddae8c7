import numpy as np
import pytest
from reference import survey

import phistar as ps
from phistar.models.data.sample import Regions


@pytest.mark.parametrize(("n", "windows"), [(800, "two"), (30_000, "two"), (30_000, "scattered")])
def test_bootstrap_errors_match_the_hessians_for_the_true_model(n, windows):
    fit = ps.fit(ps.Schechter(), survey(n, windows))
    result = ps.bootstrap(fit, 400)
    assert result["errors"] == pytest.approx(fit.errors, rel=0.13)
    assert (result["replicates"], result["unconverged"]) == (400, 0)


@pytest.mark.parametrize("windows", ["cut", "scattered"])
def test_the_jackknife_equals_refitting_without_each_field(windows):
    mag, bright, faint, _ = survey(9000, windows).galaxies()
    field = np.arange(9000) % 5
    fit = ps.fit(ps.Schechter(), ps.Sample(mag, faint, bright, regions=Regions(field, tuple("abcdef"))))
    refits = [list(ps.fit(ps.Schechter(), fit.data.replaced(field != k)).params.values()) for k in range(5)]
    np.testing.assert_allclose(
        fit.jackknife["covariance"], 4 * np.cov(np.transpose(refits), bias=True), rtol=0.01
    )
    assert any("With 5 fields" in note for note in fit.notes)

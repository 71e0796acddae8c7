"""Saved results. The files in saved/ were made from mocks by release 0.1.0, and must never be regenerated."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from outputs import SAVED

import phistar as ps
from phistar.output.files import strict_json
from phistar.output.files.saved import as_json

KINDS = ["comparison", "own_form", "scan", "variance", "batch"]


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not strict JSON"))


def round_trip(value):
    plain, types = strict("".join(strict_json.write([value, strict_json.types_of({"all": value})])))
    return strict_json.restore({"all": plain}, types or {})["all"]


def assert_same(one, other):
    assert type(one) is type(other)
    if isinstance(one, dict):
        assert list(one) == list(other)
        one, other = list(one.values()), list(other.values())
    if isinstance(one, list):
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(one, other, strict=True)


def assert_holds(new, old):
    """A later release may add keys, but loses and changes none."""
    if isinstance(old, dict):
        for key in old.keys() - {"format", "types", "verdict"}:
            assert_holds(new[key], old[key])
    else:
        assert new == pytest.approx(old, rel=1e-12) if isinstance(old, float) else new == old


_ARRAYS = arrays.arrays(
    st.sampled_from(["f8", "i8", "?"]), arrays.array_shapes(max_dims=3, min_side=0, max_side=3)
)
_LEAVES = st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats() | st.text() | _ARRAYS


@given(
    st.recursive(
        _LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3)
    )
)
def test_any_details_come_back_exactly(value):
    assert_same(round_trip(value), value)


def test_a_large_matrix_comes_back_exactly():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(400, 400)) * 10.0 ** random.integers(-300, 300, (400, 400))
    matrix[7], matrix[0, :5] = np.nan, [np.inf, -np.inf, 0.0, 1e22, 5e-324]
    assert_same(round_trip(matrix.T), matrix.T)


@pytest.mark.parametrize("kind", KINDS)
def test_format_1_opens_whole(kind):
    path = SAVED / f"format1_{kind}.json"
    result = ps.load(path)
    assert_holds(strict("".join(as_json(result))), strict(path.read_text()))
    assert "converged" in repr(result) or "boundary" in repr(result)
    assert "<table>" in result._repr_html_()


def test_a_loaded_comparison_has_the_objects_of_a_fresh_one():
    result, saved = (
        ps.load(SAVED / "format1_comparison.json"),
        strict((SAVED / "format1_comparison.json").read_text()),
    )
    assert result.best == saved["best"] == "schechter"
    steps, spline = result.fits["stepwise"], result.fits["spline"]
    assert steps.model.edges.tolist() == saved["models"]["stepwise"]["edges"]
    assert (steps.counts.sum(), steps.constrained.dtype) == (result.n_galaxies, bool)
    np.testing.assert_allclose(spline.model.positions, spline.positions)
    assert result.joint.model == ps.Joint(ps.Schechter())
    assert result.checks.vmax.counts.sum() == result.n_galaxies
    assert result.table.loc["schechter", "aic"] == saved["models"]["schechter"]["aic"]
    assert "h^3 Mpc^-3" in repr(result.fits["schechter"])
    assert result.fits["schechter"].data is None


def test_a_fresh_fit_is_saved_whole(tmp_path):
    fit = ps.fit(ps.CosmicVariance(reml=True), ps.Fields.from_ln([0.1, 0.2, 0.0, 0.1], 0.3, names="abcd"))
    fit = replace(
        fit,
        upper_limit=np.inf,
        intervals={"mu": np.array([-np.inf, 1.0]), "sigma_v": fit.intervals["sigma_v"]},
    )
    fit.save(tmp_path / "fit.json")
    loaded = ps.load(tmp_path / "fit.json")
    for name in "status", "params", "errors", "covariance", "log_likelihood", "aic", "bic", "details":
        assert_same(getattr(loaded, name), getattr(fit, name))
    assert (loaded.model, loaded.notes, loaded.n_data) == (fit.model, fit.notes, 4)


def test_a_users_form_loads_without_its_code():
    fit = ps.load(SAVED / "format1_own_form.json")
    assert (fit.model.name, list(fit.params)) == ("gaussian", ["mean", "width", "phi_star"])
    with pytest.raises(ps.InputError, match="does not hold its code"):
        fit.plot()

    class Schechter(ps.Form):  # a namesake of a built-in form is still the user's
        parameters = {"mean": ps.Magnitude(), "width": ps.Parameter(1.0, 0.1, 10.0)}

        def log_phi(self, params, mag):
            return -0.5 * ((mag - params["mean"]) / params["width"]) ** 2

    restored = replace(fit, model=Schechter())
    assert restored.plot().axes
    assert strict("".join(as_json(restored)))["model"] == {"kind": "own", "name": "schechter"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged or is not JSON"),
        (lambda text: "", "damaged or is not JSON"),
        (lambda text: "[1]", "no format number"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2.*Upgrade"),
        (lambda text: text.replace('"errors"', '"slips"', 1), "damaged: it lacks 'errors'"),
        (lambda text: text.replace('"kind": "schechter"', '"kind": "os.system"'), "no model 'os.system'"),
        (lambda text: text.replace('"n_params": 2,', '"n_params": "two",'), "where a number belongs"),
        (lambda text: text.replace('"edges": [', '"edges": [0, '), "damaged"),
        (lambda text: text.replace('"float64"', '"object"'), "unknown type"),
    ],
)
def test_a_bad_file_gets_a_clear_error(tmp_path, damage, message):
    (tmp_path / "result.json").write_text(damage((SAVED / "format1_comparison.json").read_text()))
    with pytest.raises(ps.InputError, match=message):
        ps.load(tmp_path)


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    fit, path = ps.load(SAVED / "format1_variance.json"), tmp_path / "fit.json"
    path.write_text("earlier")
    with pytest.raises(ps.InputError, match="cannot be saved"):
        replace(fit, bls=object()).save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(ps.InputError, match="Cannot write"):
        fit.save(tmp_path / "missing" / "fit.json")
    with pytest.raises(ps.InputError, match="Cannot read"):
        ps.load(tmp_path / "missing.json")


def test_text_and_json_import_nothing_heavy(tmp_path):
    script = f"""
import dataclasses, sys, numpy, phistar, phistar.cli.commands
result = phistar.load({str(SAVED / "format1_comparison.json")!r})
repr(result)
dataclasses.replace(result.variance, shrunken=numpy.ones((400, 400))).save({str(tmp_path / "fit.json")!r})
print([name for name in ("pandas", "matplotlib", "arviz_base", "xarray", "numpyro") if name in sys.modules])
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )

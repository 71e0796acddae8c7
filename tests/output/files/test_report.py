"""The folder of a report: what is in it, and what happens to what was there."""

import errno
import json
import os
import re
from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from outputs import SAVED

import phistar as ps
from phistar.output.files.folder import MANIFEST, publish
from phistar.output.files.report import check_directory

FIRST, SECOND = {"a": b"1", "b": b"2"}, {"b": b"3", "c": b"4"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != MANIFEST}


def test_a_report_is_whole_and_a_rerun_replaces_it(tmp_path):
    result = ps.load(SAVED / "format1_comparison.json")
    result = replace(
        result, fits={"../<b>" * (name == "spline") + name: fit for name, fit in result.fits.items()}
    )
    folder = tmp_path / "new" / "out"
    page = ps.write_report(result, folder, "phistar fit '<script>.csv'").read_text()
    assert result.verdict.replace("<b>", "&lt;b&gt;") in page
    assert "&lt;script&gt;.csv" in page
    assert "<script" not in page
    assert "<b>" not in page
    assert set(re.findall(r'src="(.{22})', page)) == {"data:image/png;base64,"}
    assert {*re.findall(r'href="(.*?)"', page), "report.html"} == contents(folder).keys()
    assert {"luminosity_function.pdf", "aic_bins.png", "steps_stepwise.tex", "loo.ecsv"} <= contents(
        folder
    ).keys()
    assert ps.load(folder).rows.keys() == result.rows.keys()

    tables = {path.stem: Table.read(path) for path in folder.glob("*.ecsv")}
    fit, row = result.fits["schechter"], tables["parameters"][0]
    assert (row["parameter"], row["value"], row["value_error"]) == (
        "alpha",
        fit.params["alpha"],
        fit.errors["alpha"],
    )
    assert tables["parameters"].meta["magnitude"] == "M - 5 log h"
    assert tables["scan_stepwise"]["aic"].min() == result.fits["stepwise"].aic

    # Each of these names, had it been the user's, would have been noticed before the work.
    for name in contents(folder):
        (tmp_path / name).touch()
        with pytest.raises(ps.InputError, match="not written by phistar"):
            check_directory(tmp_path)
        (tmp_path / name).unlink()

    (folder / "notes.txt").write_text("mine")
    ps.write_report(ps.load(SAVED / "format1_batch.json"), folder)
    assert contents(folder).keys() == {"notes.txt", "report.html", "result.json", "batch.ecsv", "batch.tex"}


@pytest.mark.parametrize("kind", ["own_form", "scan", "variance"])
def test_any_loaded_result_has_a_report(tmp_path, kind):
    saved, result = json.loads((path := SAVED / f"format1_{kind}.json").read_text()), ps.load(path)
    page = ps.write_report(result, tmp_path).read_text().replace("&minus;", "-")
    assert json.loads((tmp_path / "result.json").read_text())["params"] == saved["params"]
    assert f"{saved['aic']:.2f}" in page and f"{saved['log_likelihood']:.3f}"[:-1] in page
    name, column = {"own_form": ("parameters", "value"), "scan": ("steps_stepwise", "phi")}.get(
        kind, ("cosmic_variance", "value")
    )
    values = np.array(np.hstack(list(saved["params"].values())), float)
    written = np.array(Table.read(tmp_path / f"{name}.ecsv")[column])[: len(values)]
    np.testing.assert_array_equal(np.nan_to_num(written), np.nan_to_num(values))


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize("step", range(6))
def test_a_failure_at_any_step_leaves_the_earlier_files(tmp_path, monkeypatch, failure, step):
    publish(tmp_path, FIRST)
    calls, rename = iter(range(100)), os.replace

    def failing(source, target):
        if next(calls) == step:
            raise failure
        rename(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises((KeyboardInterrupt, ps.InputError)):
        publish(tmp_path, SECOND)
    assert contents(tmp_path) == FIRST
    publish(tmp_path, SECOND)
    assert contents(tmp_path) == SECOND


def test_other_peoples_files_are_left_alone(tmp_path):
    folder, outside = tmp_path / "out", tmp_path / "a"
    publish(folder, FIRST)
    (folder / "a").write_bytes(b"edited")
    (folder / "c").write_bytes(b"mine")
    with pytest.raises(ps.InputError, match="c was not written by phistar"):
        publish(folder, SECOND)
    assert contents(folder) == {"a": b"edited", "b": b"2", "c": b"mine"}

    outside.write_bytes(b"1")
    listed = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(listed | {"../a": listed["a"]}))
    publish(folder, {"d": b"5"})
    assert contents(folder) == {"a": b"edited", "c": b"mine", "d": b"5"}
    assert outside.exists()


def test_checking_a_folder_leaves_nothing_behind(tmp_path):
    check_directory(tmp_path / "new" / "deep")
    assert not any(tmp_path.iterdir())
    (tmp_path / "file").touch()
    for folder in tmp_path / "file", tmp_path / "file" / "below":
        with pytest.raises(ps.InputError, match="Cannot write"):
            check_directory(folder)

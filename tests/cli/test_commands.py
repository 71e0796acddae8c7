"""The command line. Most tests call `main` in this process, so that they share compiled code."""

import inspect
import io
import json
import os
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from astropy.table import Table

import phistar as ps
from phistar.cli import commands, main
from phistar.cli.arguments import parse

CUTS = "--z z --mag mag --z-range 0.01 0.2 --mag-limit 17.6"
PROGRAM = [sys.executable, "-m", "phistar"]


@pytest.mark.parametrize("words", ["--help", "--version", "fit --help", "mock -h", "variance -h", "fit"])
def test_help_imports_nothing_heavy(words):
    script = f"import sys, phistar.cli as c; c.main({words.split()}); assert not {{'jax', 'numpy'}} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "phistar" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("command", "function"),
    [("fit", ps.read_catalog), ("fit", ps.compare), ("variance", ps.read_fields), ("mock", ps.mock)],
)
def test_every_keyword_is_an_option(run, command, function):
    text = run(f"{command} --help")
    for name in inspect.signature(function).parameters.keys() - {"source", "sample"}:
        assert f"--{name.replace('_', '-')}" in text


def test_negative_numbers_are_values():
    line = "fit a --abs-mag-range -inf -1.8e1 --k-poly -0.2,1.1 --evolution -.5 --mag-limit -1e1 --z=-z"
    assert parse(line.split())[1] == {
        "path": "a",
        "abs_mag_range": [-np.inf, -18],
        "k_poly": "-0.2,1.1",
        "evolution": -0.5,
        "mag_limit": "-1e1",
        "z": "-z",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("fit a.csv --colour g", "unrecognised arguments: --colour g"),
        ("fit a.csv --bins -2.5", "invalid int value: '-2.5'"),
        (f"fit 'no\nfile.csv' {CUTS}", "file.csv"),
        (f"fit fields.csv {CUTS}", "sigma"),
        (f"fit fields.csv {CUTS} --models shechter", "The models are schechter"),
        (f"fit fields.csv {CUTS} --bins 1000000", "from 2 to"),
        (f"fit fields.csv {CUTS} --device tpu", "'cpu', 'gpu'"),
        (f"fit fields.csv {CUTS} --seed -1", "seed must be"),
        (f"fit fields.csv {CUTS} --out fields.csv/out", "Cannot write fields.csv/out"),
        (f"fit fields.csv {CUTS} --out ''", "empty name"),
        ("variance fields.csv --value x", "needs --error"),
        ("variance fields.csv --value x --error sigma", "row 3"),
        ("mock a.txt", ".csv, .fits or .parquet"),
        ("mock fields.csv", "--overwrite"),
        ("mock nowhere/a.csv", "Cannot write"),
        ("mock a.csv --model spline", "--from"),
        ("mock a.csv --params beta=1", "alpha, m_star, phi_star"),
        ("mock a.csv --params phi_star=0.01", "--area"),
        ("mock a.csv --params phi_star=0.01 --area 5 -n 9", "Leave out"),
        ("mock a.csv --from fields.csv", "not JSON"),
        ("mock a.csv -n 0", "number of galaxies"),
    ],
)
def test_bad_input_gets_one_line(capsys, tmp_path, line, message):
    before = {path: path.read_text() for path in tmp_path.iterdir()}
    assert main(shlex.split(line)) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["a b.csv", "a.FITS", "a.parquet"])
def test_the_command_that_a_mock_prints_recovers_its_truth(run, name):
    survey = "--k-poly -0.2,1.1 --evolution 1 --pivot 0.1 --h0 70 --abs-mag-range -inf -17 --bright-limit 13"
    truth = {"alpha": -0.9, "m_star": -21.2, "phi_star": 0.004}
    params = ",".join(f"{key}={value}" for key, value in truth.items())
    command = run(f"mock '{name}' --params {params} --area 100 {survey}").removeprefix("phistar")
    result = run(f"{command} --models schechter --json")
    fit = result["models"]["schechter"]
    assert result["dropped"] == {}
    for key, value in truth.items():
        assert fit["params"][key] == pytest.approx(value, abs=3 * fit["errors"][key])


def test_a_mock_is_seeded_and_can_follow_a_saved_result(run, tmp_path):
    run("mock a.csv --seed 3")
    first = (tmp_path / "a.csv").read_text()
    assert run("mock a.csv --seed 3 --overwrite") and (tmp_path / "a.csv").read_text() == first
    (tmp_path / "steps.json").write_text(
        json.dumps(run(f"fit a.csv {CUTS} --models stepwise --bins 12 --json"))
    )
    assert "--field field --field-area 2" in run("mock b.csv --from steps.json -n 300 --fields 4 --area 8")
    assert len(Table.read("b.csv")) == 300


def test_the_demo_finds_its_own_model(run, tmp_path, monkeypatch):
    monkeypatch.setitem(commands.DEMO_OPTIONS, "models", "schechter,stepwise")  # each model compiles anew
    assert "The data favour schechter" in run("demo --out out")
    result = ps.load("out")
    fit = result.fits["schechter"]
    for key, value in commands.DEMO_PARAMS.items():
        assert fit.params[key] == pytest.approx(value, abs=3 * fit.errors[key])
    assert (fit.goodness_of_fit["mocks"], result.checks.vmax_is_density) == (199, True)
    assert "phistar demo --out out" in (tmp_path / "out" / "report.html").read_text()


def test_a_weighted_report_skips_goodness_of_fit_unless_asked(run, capsys, tmp_path):
    table = ps.mock(ps.Schechter(), {"alpha": -1.2, "m_star": -20.5}, 5000)
    table.assign(w=np.linspace(1, 2, 5000)).to_csv("a.csv", index=False)
    line = f"fit a.csv {CUTS} --weight w --models schechter --out out --json"
    result = run(line)
    assert result == json.loads((tmp_path / "out" / "result.json").read_text())
    assert result["models"]["schechter"]["bic"] is None
    assert "goodness_of_fit" not in result["models"]["schechter"]
    assert main([*line.split(), "--gof", "19"]) == 2
    assert "weights" in capsys.readouterr().err
    assert result == json.loads((tmp_path / "out" / "result.json").read_text())


def test_profiles_are_drawn(run, tmp_path):
    run("mock a.csv")
    assert "68% profile" in run(f"fit a.csv {CUTS} --models schechter --profile --gof 0 --out out")
    assert (tmp_path / "out" / "contours_schechter.pdf").exists()


def test_variance_with_a_posterior(run, tmp_path):
    line = "variance fields.csv --value x --error sigma --scale ln --name field --reml --device cpu:1"
    result = run(f"{line} --posterior --seed 4 --out out --json")
    assert (result["n_fields"], result["device"], result["params"]) == (5, "cpu:1", result["reml"])
    with xr.open_datatree("out/posterior_cosmic_variance.nc") as tree:
        assert tree.attrs["seed"] == 4
        assert float(tree["posterior"]["mu"].mean()) == pytest.approx(
            result["posterior"]["summary"]["mu"]["mean"]
        )
    page = (tmp_path / "out" / "report.html").read_text()
    assert (page.count("<img"), page.count("<b>"), page.count("&lt;b&gt;")) == (2, 0, 1)


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run([*PROGRAM, "--version"], stdout=writer, stderr=subprocess.PIPE, env=buffered)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_report_is_written_though_nobody_reads_the_output(monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stdout", Closed())
    assert main(shlex.split("variance fields.csv --value x --error sigma --scale ln --out out")) == 141
    assert ps.load("out").n_data == 5


def test_a_missing_stdout_is_named(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["demo"]) == 2
    assert "closed" in capsys.readouterr().err


def test_ctrl_c_is_quiet():
    script = f"""
import signal, sys, phistar.cli, phistar.cli.commands
signal.signal({signal.SIGINT.value}, signal.default_int_handler)
phistar.cli.commands.run = lambda *_: signal.raise_signal({signal.SIGINT.value})
sys.exit(phistar.cli.main())
"""
    done = subprocess.run([sys.executable, "-c", script, "demo"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")

"""What the benchmark of features runs."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd

import phistar as ps
from phistar.models.registry import COMPARED

from .common import COMMAND, TRUTH, fit_command, read, selection


class Case(NamedTuple):
    """A catalogue's file, its number of limits and its number of galaxies."""

    path: Path
    limits: int
    n: int

    @property
    def fields(self):
        """A table of n / 50 fields."""
        return self.path.with_suffix(".csv")


class Workload(NamedTuple):
    """`work` gets what `setup` makes, untimed and anew for each call, and the case."""

    work: Callable
    setup: Callable = lambda case: read(case.path, case.limits)
    limits: tuple = (1, 2)
    most: int = 10**8


def _fit(model):
    return lambda sample, _: ps.fit(model, sample)


def _schechter(sample):
    return ps.fit(ps.Schechter(), sample)


def _smooth(sample, _):
    return ps.compare(sample, "schechter,double_schechter,saunders,double_power_law,spline")


def _catalogues(case):
    return ps.Fields.from_ln(np.random.default_rng(0).normal(0, 0.3, (case.n // 50, 50)), 0.2)


def _weighted(case):
    return read(case.path, 2).replaced(weights=np.random.default_rng(0).uniform(1, 2, case.n))


def _scattered(case):
    """Each limit is up to 0.8 mag tighter, at random."""
    mag, bright, faint, _ = read(case.path, 2).galaxies()
    bright, faint = np.array([bright, faint]) + np.random.default_rng(0).uniform(0, 0.8, (2, case.n)) * [
        [1],
        [-1],
    ]
    seen = (mag > bright) & (mag < faint)
    return ps.Sample(mag[seen], faint[seen], bright[seen])


def _in_fields(case):
    """The catalogue in 100 fields, each of its own depth."""
    table, limits = pd.read_parquet(case.path), np.linspace(17.2, 17.7, 100)
    table["field"] = np.arange(case.n) % 100
    fields = pd.DataFrame({"field": range(100), "area": 10.0, "mag_limit": limits})
    return table, selection(2) | {"mag_limit": None, "field_table": fields}


def _with_k(case):
    """The catalogue with a K-correction for each galaxy, of one of two colours."""
    table = pd.read_parquet(case.path)
    table["K"] = table["z"] * np.random.default_rng(0).choice([0.5, 2.0], case.n)
    return table, selection(2) | {"k_correction": "K", "area": 1000}


def _densities(given, _):
    table, options = given
    return _schechter(ps.read_catalog(table, z="z", mag="mag", **options))


class Broken(ps.Form):
    parameters = {
        "alpha": ps.Parameter(-1.2, -5, 5),
        "beta": ps.Parameter(-3.5, -20, -1.1),
        "m": ps.Magnitude(),
    }

    def log_phi(self, params, mag):
        log_x = 0.4 * np.log(10) * (params["m"] - mag)
        return log_x * (1 + jnp.where(log_x < 0, params["alpha"], params["beta"]))


PYTHON = {
    "read Parquet": Workload(lambda _, case: read(case.path, case.limits), lambda case: None),
    "mock": Workload(
        lambda _, case: ps.mock(ps.Schechter(), TRUTH, case.n, **selection(case.limits)), lambda case: None
    ),
    **{
        kind.__name__: Workload(_fit(kind()))
        for kind in (ps.Schechter, ps.DoubleSchechter, ps.Saunders, ps.DoublePowerLaw, ps.Spline)
    },
    "25 steps": Workload(_fit(ps.Stepwise(25))),
    "scan": Workload(lambda sample, _: ps.scan_bins(sample)),
    "comparison": Workload(lambda sample, _: ps.compare(sample)),
    "cross-checks": Workload(lambda sample, _: ps.cross_checks(sample)),
    "bootstrap, 1000": Workload(lambda sample, _: ps.bootstrap(_schechter(sample), 1000)),
    "goodness of fit, 199": Workload(lambda sample, _: ps.goodness_of_fit(_schechter(sample), 199)),
    "posterior": Workload(lambda sample, _: ps.posterior(ps.Schechter(), sample)),
    "posterior and LOO": Workload(lambda sample, _: ps.compare(sample, "schechter", posterior=True)),
    "Schechter, steps and report": Workload(
        lambda sample, case: ps.write_report(
            ps.compare(sample, "schechter,stepwise", bins=25), case.path.parent / "report"
        )
    ),
    "cosmic variance, N / 50 catalogues": Workload(_fit(ps.CosmicVariance()), _catalogues, (2,)),
}
HARDER = {
    name: Workload(work, setup, (2,), 10**6)
    for name, work, setup in [
        ("weights: Schechter", _fit(ps.Schechter()), _weighted),
        ("weights: smooth models", _smooth, _weighted),
        ("scattered: Schechter", _fit(ps.Schechter()), _scattered),
        ("scattered: smooth models", _smooth, _scattered),
        ("scattered: 25 steps", _fit(ps.Stepwise(25)), _scattered),
        ("magnitude errors: Schechter", _fit(ps.Schechter()), lambda case: read(case.path, 2, mag_error=0.1)),
        ("100 fields: reading and densities", _densities, _in_fields),
        ("K column: reading and densities", _densities, _with_k),
        ("broken power law", _fit(Broken()), lambda case: read(case.path, 2)),
    ]
}


def _command(*options):
    return Workload(lambda case: fit_command(case.path, case.limits, *options))


def _mock_command(case):
    bright = ["--bright-limit", selection(2)["bright_limit"]] * (case.limits - 1)
    return [COMMAND, "mock", case.path.parent / "new.parquet", "--n", case.n, "--overwrite", *bright]


COMMANDS = {
    **{
        f"fit {options}".strip(): _command(*options.split())
        for options in (
            *(f"--models {name}" for name in COMPARED),
            "",
            "--models schechter --bootstrap 1000",
            "--models schechter --gof 199",
            "--models schechter --posterior",
        )
    },
    "fit --out": Workload(
        lambda case: fit_command(case.path, case.limits, "--out", case.path.parent / "out")
    ),
    "variance, N / 50 fields": Workload(
        lambda case: [COMMAND, "variance", case.fields, "--value", "value", "--error", "error"], limits=(2,)
    ),
    "mock": Workload(_mock_command),
}

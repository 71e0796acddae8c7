"""The same work on a GPU and on two of this machine's cores."""

from functools import partial

import numpy as np

import phistar as ps

from .common import TRUTH, arrays, header, row, seconds

AGREEMENT, SPEED_UP = 1e-6, 20


def _timed(task):
    """The answer, from a call that compiles, and the seconds of the next."""
    return np.asarray(task(), float), seconds(task)


def run(device):
    data = arrays(10**6, 2)
    large, fit = ps.Sample(*data), ps.fit(ps.Schechter(), ps.Sample(*arrays(10**5, 2)))
    fields = ps.Fields.from_ln(np.random.default_rng(0).normal(0, 0.3, (100_000, 50)), 0.2)
    batched = {
        "Scan, N = 1,000,000": lambda **on: ps.scan_bins(large, **on).table["log_likelihood"] / len(large),
        "10,000 bootstrap refits": lambda **on: (
            ps.bootstrap(fit, 10_000, **on)["covariance"] / fit.covariance
        ),
        "Goodness of fit, 999 mocks": lambda **on: list(ps.goodness_of_fit(fit, 999, **on).values()),
    }
    others = {
        "Schechter, N = 1,000,000": lambda **on: list(
            ps.fit(ps.Schechter(), ps.Sample(*data), **on).params.values()
        ),
        "Mock, N = 10,000,000": lambda **on: ps.mock(ps.Schechter(), TRUTH, 10**7, **on)["mag"],
        "100,000 catalogues of 50 fields": lambda **on: ps.fit(ps.CosmicVariance(), fields, **on).params[
            "sigma_v"
        ],
    }
    header("task", f"{device} (s)", "cpu (s)", "ratio", "greatest difference", "target", "")
    for name, task in (batched | others).items():
        (there, fast), (here, slow) = (_timed(partial(task, device=each)) for each in (device, "cpu"))
        difference, least = float(np.abs(there - here).max()), SPEED_UP * (name in batched)
        met = difference <= AGREEMENT and slow / fast >= least
        target = f"within {AGREEMENT:g}" + (f", ratio at least {least}" if least else "")
        row(name, fast, slow, slow / fast, difference, target, "met" if met else "MISSED")

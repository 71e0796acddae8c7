"""The same work on a GPU and on this machine's CPU. Pin the process to two cores with `taskset -c 0,1`."""

from functools import partial

import numpy as np

import phistar as ps

from .common import TRUTH, arrays, header, row, typical


def run(device="gpu"):
    data = arrays(10**6, 2)
    fit = ps.fit(ps.Schechter(), ps.Sample(*arrays(10**5, 2)))
    fields = ps.Fields.from_ln(np.random.default_rng(0).normal(0, 0.3, (100_000, 50)), 0.2)
    tasks = {
        "Schechter, N = 1,000,000": lambda **on: ps.fit(ps.Schechter(), ps.Sample(*data), **on).params[
            "alpha"
        ],
        "Scan, N = 1,000,000": lambda **on: ps.scan_bins(ps.Sample(*data), **on).best.log_likelihood,
        "Mock, N = 10,000,000": lambda **on: ps.mock(ps.Schechter(), TRUTH, 10**7, **on)["mag"].mean(),
        "10,000 bootstrap refits": lambda **on: ps.bootstrap(fit, 10_000, **on)["errors"]["alpha"],
        "Goodness of fit, 999 mocks of 100,000": lambda **on: ps.goodness_of_fit(fit, 999, **on)["statistic"],
        "100,000 catalogues of 50 fields": lambda **on: (
            ps.fit(ps.CosmicVariance(), fields, **on).params["sigma_v"].mean()
        ),
    }
    header("task", f"{device} (s)", "cpu (s)", "ratio", "difference of the answers")
    for name, task in tasks.items():
        there, here = (typical(partial(task, device=each), 1) for each in (device, "cpu"))
        row(name, there, here, here / there, float(abs(task(device=device) - task(device="cpu"))))

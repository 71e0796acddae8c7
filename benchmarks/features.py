"""Every feature's first call, later calls and peak memory, from Python and the command line, at rising N."""

import json
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import phistar as ps

from .common import (
    COMMAND,
    TRUTH,
    catalogue,
    fit_command,
    header,
    megabytes,
    process,
    read,
    row,
    seconds,
    selection,
)

PATIENCE = 4.0  # seconds; what takes longer at N = 10^6, start-up aside, is not tried at 10^7


def _fields(n):
    """n / 50 catalogues of 50 fields."""
    return ps.Fields.from_ln(np.random.default_rng(0).normal(0, 0.3, (n // 50, 50)), 0.2)


def _fitted(sample):
    return ps.fit(ps.Schechter(), sample)


# Each takes a new sample, so that nothing is kept from the call before, the file and its number of limits.
PYTHON = {
    "read Parquet": lambda sample, path, limits: read(path, limits),
    "mock": lambda sample, path, limits: ps.mock(ps.Schechter(), TRUTH, len(sample), **selection(limits)),
    **{
        kind.__name__: lambda sample, *_, kind=kind: ps.fit(kind(), sample)
        for kind in (ps.Schechter, ps.DoubleSchechter, ps.Saunders, ps.DoublePowerLaw, ps.Spline)
    },
    "25 steps": lambda sample, *_: ps.fit(ps.Stepwise(25), sample),
    "scan": lambda sample, *_: ps.scan_bins(sample),
    "comparison": lambda sample, *_: ps.compare(sample),
    "cross-checks": lambda sample, *_: ps.cross_checks(sample),
    "bootstrap, 1000": lambda sample, *_: ps.bootstrap(_fitted(sample), 1000),
    "goodness of fit, 99": lambda sample, *_: ps.goodness_of_fit(_fitted(sample), 99),
    "posterior": lambda sample, *_: ps.posterior(ps.Schechter(), sample),
    "posterior and LOO": lambda sample, *_: ps.compare(sample, "schechter", posterior=True),
    "cosmic variance, N / 50 catalogues": lambda sample, *_: ps.fit(
        ps.CosmicVariance(), _fields(len(sample))
    ),
    "Schechter, steps and report": lambda sample, path, _: ps.write_report(
        ps.compare(sample, "schechter,stepwise", bins=25), path.parent / "report"
    ),
}
COMMANDS = {
    "fit --models schechter": lambda path, limits, n: fit_command(path, limits, "--models", "schechter"),
    "fit": lambda path, limits, n: fit_command(path, limits),
    "fit --models schechter --bootstrap 1000 --gof 99": lambda path, limits, n: fit_command(
        path, limits, "--models", "schechter", "--bootstrap", 1000, "--gof", 99
    ),
    "fit --models schechter --posterior": lambda path, limits, n: fit_command(
        path, limits, "--models", "schechter", "--posterior"
    ),
    "fit --gof 0 --out": lambda path, limits, n: fit_command(
        path, limits, "--gof", 0, "--out", path.parent / "out"
    ),
    "mock": lambda path, limits, n: [COMMAND, "mock", path.parent / "new.parquet", "--n", n, "--overwrite"],
}


def _size(path):
    return int(path.stem.split("-")[1])


def _in_python(name, limits, paths):
    """In a process of its own. The sizes rise, so each peak of memory is that size's."""
    results, events = [], []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))

    def call(path):
        events.clear()
        time = seconds(partial(PYTHON[name], read(path, limits), path, limits))
        return time, megabytes(resource.getrusage(resource.RUSAGE_SELF))

    results.append(call(Path(paths[0])))
    for path in map(Path, paths):
        result = call(path)
        results.append(call(path) if events else result)  # a new size may have compiled
        if _size(path) >= 10**6 and results[-1][0] > PATIENCE:
            break
    print(json.dumps(results))


def _python(name, limits, files):
    command = [sys.executable, "-m", __name__, name, str(limits), *map(str, files.values())]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def _command(name, limits, files):
    with tempfile.TemporaryDirectory() as cache:
        results = []
        for n, path in files.items():
            command = COMMANDS[name](path, limits, n)
            results += [process(command, cache) for _ in range(1 if results else 2)]
            if n >= 10**6 and results[-1][0] - results[1][0] > PATIENCE / 2:
                break
        return results


def _report(name, limits, sizes, results):
    (first, _), *later = results
    cells = [f"{float(f'{time:.2g}'):g} ({memory:.0f})" for time, memory in later]
    by_size = dict(zip(sizes, later, strict=False))
    growth = f"{max(np.divide(by_size[10**6], by_size[10**5])):.1f}" if {10**5, 10**6} <= set(by_size) else ""
    row(name, limits, f"{first:.1f}", *cells, *[""] * (len(sizes) - len(cells)), growth)


def run(sizes, limit_counts, only=None):
    with tempfile.TemporaryDirectory() as folder:
        files = {limits: {n: Path(folder, f"{limits}-{n}.parquet") for n in sizes} for limits in limit_counts}
        # A child's peak memory starts from its parent's, so even the inputs are made in another process.
        for limits, paths in files.items():
            subprocess.run(
                [sys.executable, "-m", __name__, "", str(limits), *map(str, paths.values())], check=True
            )
        for title, features, measure in ("Python", PYTHON, _python), ("phistar ...", COMMANDS, _command):
            header(
                title,
                "limits",
                "first call (s)",
                *(f"N = {n:,}: s (MB)" for n in sizes),
                "growth, 10^5 to 10^6",
            )
            for name in features:
                for limits in limit_counts if not only or name in only else ():
                    _report(name, limits, sizes, measure(name, limits, files[limits]))


if __name__ == "__main__":
    feature, count, *names = sys.argv[1:]
    if feature:
        _in_python(feature, int(count), names)
    else:
        for each in map(Path, names):
            catalogue(_size(each), int(count), seed=7).to_parquet(each)

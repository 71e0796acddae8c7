"""Inputs, clocks and tables for the benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import phistar as ps

TRUTH = {"alpha": -1.25, "m_star": -20.4}
COMMAND = str(Path(sys.executable).with_name("phistar"))


def selection(limits):
    return {"mag_limit": 17.7, "bright_limit": 14.3 if limits == 2 else None, "z_range": (0.015, 0.2)}


def catalogue(n, limits, seed=1):
    return ps.mock(ps.Schechter(), TRUTH, n, clustering=0.3, seed=seed, **selection(limits))


def read(source, limits, **options):
    return ps.read_catalog(source, z="z", mag="mag", **selection(limits), **options)


def arrays(n, limits, seed=1):
    """Absolute magnitudes, faint limits and bright limits, as a user would hold them."""
    sample = read(catalogue(n, limits, seed), limits)
    return tuple(
        None if a is None else np.array(a) for a in (sample.abs_mag, sample.abs_faint, sample.abs_bright)
    )


def fit_command(path, limits, *options):
    cuts = selection(limits)
    bright = ["--bright-limit", cuts["bright_limit"]] if limits == 2 else []
    columns = ["--z", "z", "--mag", "mag", "--mag-limit", cuts["mag_limit"], "--z-range", *cuts["z_range"]]
    return [COMMAND, "fit", path, *columns, *bright, *options]


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def typical(function, repeats=5):
    """The median time, after a call that compiles."""
    function()
    return float(np.median([seconds(function) for _ in range(repeats)]))


def process(command, cache):
    """Run a command with its compilation cache in `cache`. Returns its seconds and peak resident MB."""
    start = time.perf_counter()
    environment = os.environ | {"PHISTAR_CACHE": str(cache)}
    child = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return time.perf_counter() - start, megabytes(usage)


def megabytes(usage):
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def row(*cells):
    """Print a row of a Markdown table."""
    print(
        "|",
        " | ".join(f"{float(f'{c:.3g}'):g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))

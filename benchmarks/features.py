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
import pandas as pd

from .common import catalogue, header, megabytes, process, row, seconds
from .workloads import COMMANDS, HARDER, PYTHON, Case

LONG = 30.0  # seconds; a call that takes longer is not repeated, even if it compiled


def _cases(folder, limits, sizes):
    return [Case(Path(folder, f"{limits}-{n}.parquet"), limits, n) for n in sizes]


def _series(call, cases):
    """The first call, and then a later one at each size. `call` returns seconds, MB and whether it compiled."""
    results = [call(cases[0])]
    for case in cases:
        result = call(case)
        results.append(call(case) if result[2] and result[0] < LONG else result)
    return [result[:2] for result in results]


def _in_python(workload, cases):
    """The sizes rise, so each peak of memory is that size's."""
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))

    def call(case):
        events.clear()
        time = seconds(partial(workload.work, workload.setup(case), case))
        return time, megabytes(resource.getrusage(resource.RUSAGE_SELF)), bool(events)

    return _series(call, cases)


def _write(cases):
    for case in cases:
        catalogue(case.n, case.limits, seed=7).to_parquet(case.path)
        values = np.random.default_rng(7).lognormal(0, 0.3, case.n // 50)
        pd.DataFrame({"value": values, "error": 0.2 * values}).to_csv(case.fields, index=False)


def _apart(name, *arguments):
    """Run a workload in a process of its own. A child's peak starts from its parent's, so inputs are made so too."""
    command = [sys.executable, "-m", __name__, name, json.dumps(arguments)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def _command(name, *arguments):
    with tempfile.TemporaryDirectory() as cache:

        def call(case):
            before = set(Path(cache).rglob("*"))
            return *process(COMMANDS[name].work(case), cache), set(Path(cache).rglob("*")) != before

        return _series(call, _cases(*arguments))


def _report(name, limits, sizes, results):
    (first, _), *later = results
    cells = [f"{float(f'{time:.2g}'):g} ({memory:.0f})" for time, memory in later]
    by_size = dict(zip(sizes, later, strict=False))
    growth = f"{max(np.divide(by_size[10**6], by_size[10**5])):.1f}" if {10**5, 10**6} <= set(by_size) else ""
    row(name, limits, f"{first:.1f}", *cells, *[""] * (len(sizes) - len(cells)), growth)


def run(sizes, limit_counts, only=None):
    tables = (
        ("Python", PYTHON, _apart),
        ("harder inputs", HARDER, _apart),
        ("phistar ...", COMMANDS, _command),
    )
    with tempfile.TemporaryDirectory() as folder:
        for limits in limit_counts:
            _apart("", folder, limits, sizes)
        for title, workloads, measure in tables:
            header(
                title,
                "limits",
                "first call (s)",
                *(f"N = {n:,}: s (MB)" for n in sizes),
                "growth, 10^5 to 10^6",
            )
            for name, workload in workloads.items():
                within = [n for n in sizes if n <= workload.most]
                for limits in workload.limits:
                    if within and limits in limit_counts and (not only or name in only):
                        _report(name, limits, sizes, measure(name, folder, limits, within))


if __name__ == "__main__":
    feature, inputs = sys.argv[1], _cases(*json.loads(sys.argv[2]))
    print(json.dumps(_in_python((PYTHON | HARDER)[feature], inputs) if feature else _write(inputs)))

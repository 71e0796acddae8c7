"""phistar beside its baselines, as ratios within one run."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import phistar as ps

from . import baseline, variance
from .common import COMMAND, arrays, catalogue, fit_command, header, process, row, seconds, typical


def against(task, ours, theirs, least):
    row(
        task,
        ours,
        theirs,
        theirs / ours,
        f"at least {least:g}",
        "met" if theirs / ours >= least else "MISSED",
    )


def within(task, ours, theirs, most):
    row(task, ours, theirs, ours / theirs, f"at most {most:g}", "met" if ours / theirs <= most else "MISSED")


def schechter(data):
    return ps.fit(ps.Schechter(), ps.Sample(*data))


def fits():
    for limits in 1, 2:
        for n, least in (10**4, 20), (10**6, 250):
            data = arrays(n, limits)
            np.testing.assert_allclose(
                list(schechter(data).params.values()), baseline.schechter(*data)[0], atol=2e-3
            )
            theirs = np.median(
                [seconds(partial(baseline.schechter, *data)) for _ in range(5 if n < 10**5 else 1)]
            )
            against(
                f"Schechter, N = {n:,}, {limits} limit(s)",
                typical(partial(schechter, data), 9),
                theirs,
                least,
            )


def scans():
    for limits in 1, 2:
        mocks = (arrays(10**5, limits, seed) for seed in range(1, 100))
        data = next(
            data for data in mocks if not ps.fit(ps.Stepwise(100), ps.Sample(*data)).notes
        )  # without a gap
        table = ps.scan_bins(ps.Sample(*data)).table.set_index("bins")
        np.testing.assert_allclose(
            table["log_likelihood"][100], baseline.stepwise(*data, 100)[1], atol=1e-3, rtol=0
        )
        ours = typical(lambda data=data: ps.scan_bins(ps.Sample(*data)), 3)
        theirs = typical(partial(baseline.stepwise, *data, 100), 3)
        within(
            f"All {len(table)} bin numbers against one fit of 100, N = 100,000, {limits} limit(s)",
            ours,
            theirs,
            3,
        )


def bootstrap():
    for limits in 1, 2:
        data = arrays(10**5, limits)
        ours, theirs = (
            typical(partial(ps.bootstrap, schechter(data), 1000), 3),
            typical(partial(baseline.schechter, *data), 1),
        )
        within(f"1000 bootstrap refits against one fit, N = 100,000, {limits} limit(s)", ours, theirs, 1)


def per_galaxy_nuts(data, start):
    """Effective draws a second of NumPyro's NUTS on the sum over galaxies, from the same start and mass matrix."""
    import numpyro
    from arviz_stats.base import array_stats

    class PerGalaxy(ps.Schechter):
        smooth = False

        def breakpoints(self, params):  # spares it the search for kinks
            return params["m_star"]

    sample = ps.Sample(*data)

    def model():
        params = {
            name: numpyro.sample(name, numpyro.distributions.Normal(value, 3))
            for name, value in start.items()
        }
        numpyro.factor("galaxies", PerGalaxy().log_likelihood(params, sample))

    kernel = numpyro.infer.NUTS(
        model,
        inverse_mass_matrix={tuple(start): ps.fit(ps.Schechter(), sample).covariance},
        dense_mass=[tuple(start)],
        adapt_mass_matrix=False,
        init_strategy=numpyro.infer.init_to_value(values=start),
    )
    chain = numpyro.infer.MCMC(kernel, num_warmup=160, num_samples=400, progress_bar=False)
    with jax.enable_x64(True):
        time = seconds(lambda: (chain.run(jax.random.key(0)), jax.block_until_ready(chain.get_samples())))
    return min(array_stats.ess(np.asarray(draws)[None]) for draws in chain.get_samples().values()) / time


def posteriors():
    def sampled(data):
        return ps.posterior(ps.Schechter(), ps.Sample(*data))

    data, trees = arrays(10**5, 1), []
    assert ps.posterior  # imports are not timed, on either side
    jax.clear_caches()
    time = seconds(lambda: trees.append(sampled(data)))
    summary = ps.diagnose(trees[0])["summary"]
    ours = min(each["ess_bulk"] for each in summary.values()) / time
    theirs = per_galaxy_nuts(data, {name: each["mean"] for name, each in summary.items()})
    against(
        "Seconds for 1000 effective draws, with compilation, against per-galaxy NUTS",
        1000 / ours,
        1000 / theirs,
        100,
    )
    large, small = (typical(partial(sampled, arrays(n, 1)), 3) for n in (10**6, 10**3))
    within("Posterior at N = 1,000,000 against N = 1,000", large, small, 2)


def cosmic_variance():
    for result in variance.run():
        against(f"{result['task']}, against PyMARE", result["seconds"], result["baseline_seconds"], 2)


def start_up():
    stripe = Path(__file__).parents[2] / "shared" / "data" / "sdss_dr7_stripe.fits"
    with tempfile.TemporaryDirectory() as folder:
        options = "--z z --mag r --mag-limit 17.6 --bright-limit 14.5 --z-range 0.02 0.22 --k-poly=-0.2135,1.1 --json"
        name, command = "the SDSS stripe", [COMMAND, "fit", stripe, *options.split()]
        if not stripe.exists():
            catalogue(23_000, 2).to_parquet(f"{folder}/mock.parquet")
            name, command = "a mock of 23,000", fit_command(f"{folder}/mock.parquet", 2, "--json")
        imports = [sys.executable, "-c", "import jax, optax, astropy.table, astropy.cosmology"]
        ours, theirs = (typical(partial(process, each, folder), 3) for each in (command, imports))
        within(f"A repeated `phistar fit --json` of {name} against importing its libraries", ours, theirs, 4)


PARTS = {part.__name__: part for part in (fits, scans, bootstrap, posteriors, cosmic_variance, start_up)}


def run(only=None):
    header("task", "phistar (s)", "baseline (s)", "ratio", "target", "")
    for name in only or PARTS:
        PARTS[name]()

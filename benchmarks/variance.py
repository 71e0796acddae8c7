"""A batch of cosmic-variance fits, beside PyMARE's batched maximum likelihood.

Run as a script, it prints the tables of coverage in docs/cosmic-variance.md.
"""

import itertools
import time

import numpy as np

import phistar as ps

CATALOGUES, FIELDS, REPEATS = 1000, 50, 15


def run() -> list[dict]:
    """Seconds from arrays to estimates with errors: the best of several alternating calls, after a first one."""
    from pymare.estimators import VarianceBasedLikelihoodEstimator

    rng = np.random.default_rng(0)
    sigma = rng.uniform(0.1, 0.3, (CATALOGUES, FIELDS))
    x = rng.normal(np.log(0.05), np.hypot(0.2, sigma))
    columns = np.ascontiguousarray(x.T), np.ascontiguousarray(sigma.T**2), np.ones((FIELDS, 1))

    def ours():
        return ps.fit(ps.CosmicVariance(), ps.Fields.from_ln(x, sigma)).params["sigma_v"] ** 2

    def theirs():
        return VarianceBasedLikelihoodEstimator(method="ml").fit(*columns).params_["tau2"][0]

    np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
    seconds = {ours: np.inf, theirs: np.inf}
    for _ in range(REPEATS):
        for call in seconds:
            start = time.perf_counter()
            call()
            seconds[call] = min(seconds[call], time.perf_counter() - start)
    return [
        {
            "task": f"cosmic variance, {CATALOGUES} catalogues of {FIELDS} fields",
            "seconds": seconds[ours],
            "baseline": "PyMARE",
            "baseline_seconds": seconds[theirs],
            "ratio": seconds[theirs] / seconds[ours],
            "target": 2.0,
        }
    ]


def print_coverage() -> None:
    """How often each interval holds the truth, in per cent of seeded mocks."""
    rng, model = np.random.default_rng(0), ps.CosmicVariance()

    def holds(interval, truth):
        return (interval[:, 0] <= truth) & (truth <= interval[:, 1])

    def show(labels, fit, mu, sigma_v, *others):
        found = (
            holds(fit.intervals["sigma_v"], sigma_v),
            holds(fit.intervals["mu"], mu),
            fit.upper_limit > sigma_v,
        )
        print(
            "|",
            " | ".join([*map(str, labels), *(f"{100 * each.mean():.1f}" for each in (*found, *others))]),
            "|",
        )

    print("fields, error / sigma_v; sigma_v, mu, upper limit, sigma_v +- Hessian error")
    for n, ratio in itertools.product((3, 13, 48), (0.5, 2.5)):
        sigma = 0.2 * ratio * rng.uniform(0.5, 1.5, (10_000, n))
        fit = ps.fit(model, ps.Fields.from_ln(rng.normal(0, np.hypot(0.2, sigma)), sigma))
        show((n, ratio), fit, 0, 0.2, np.abs(fit.params["sigma_v"] - 0.2) < fit.errors["sigma_v"])

    print("fields, mean count, sigma_v; sigma_v, mu, upper limit, mean rate, pooled rate +- Poisson error")
    for n, (mean, sigma_v) in itertools.product((3, 13, 48), ((1, 0.5), (20, 0.3), (100, 0.1), (500, 0.3))):
        areas, mu = rng.uniform(0.7, 1.3, n), np.log(mean) - sigma_v**2 / 2
        counts = rng.poisson(areas * rng.lognormal(mu, sigma_v, (1000, n)))
        counts = counts[counts.any(axis=1)]
        fit, total = ps.fit(model, ps.Fields.from_counts(counts, areas)), counts.sum(axis=1)
        rate, pooled = (
            np.abs(fit.mean_rate - mean) < fit.mean_rate_error,
            np.abs(total - mean * areas.sum()) < total**0.5,
        )
        show((n, mean, sigma_v), fit, mu, sigma_v, rate, pooled)


if __name__ == "__main__":
    print_coverage()

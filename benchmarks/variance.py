"""A batch of cosmic-variance fits, beside PyMARE's batched maximum likelihood."""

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

"""Bootstrap and jackknife errors. The summary adds over groups of galaxies, so a replicate costs no pass over them."""

from typing import Any

import jax
import numpy as np

from phistar.errors import whole_number
from phistar.inference.criteria import errors_of
from phistar.inference.records import Resampled
from phistar.inference.result import LuminosityFit
from phistar.inference.smooth.assessment import statuses
from phistar.inference.smooth.search import Search, with_block
from phistar.models.likelihood.summary import LEVELS, PER_GALAXY, summarise
from phistar.numerics.arrays import Floats, Ints, slices
from phistar.numerics.devices import Device, progress, random_numbers, running_on
from phistar.numerics.minimiser import Point

REPLICATES = (10, 100_000)
_GROUPS = 1024  # the bootstrap resamples this many random groups of galaxies, if there are more galaxies
_AT_ONCE = 1024  # replicates whose weights are in memory together
_TOLERANCE = 1e-6  # in ln L, which is a thousandth of an error


def _refit(search: Search, x: Floats, level: int, groups: Ints, copies: Any) -> Point:
    """Maximise for each row of `copies`, which says how many times each group counts."""
    cell, points = LEVELS[level].cell, list[Point]()
    terms = search.terms(level if cell else max(level, LEVELS.index(PER_GALAXY)))
    if cell is None:
        members = np.resize(groups, terms.blocks.points.mag.shape)  # the padding has no weight
        for row in progress(copies, "Refitting"):
            weight = terms.blocks.points.weight * row[members]
            blocks = terms.blocks.reweighted([weight, weight, None])
            points.append(search.run(terms._replace(blocks=blocks), [x], tolerance=_TOLERANCE))
        return Point.joined(points)
    parts, _ = summarise(search.sample, cell, search.model.breaks, groups)
    for part in slices(len(copies), _AT_ONCE):
        rows = copies[part].astype(float)
        replicates = with_block(terms, parts.reweighted(jax.tree.map(rows.__matmul__, parts.weights)))
        points.append(search.run(replicates, np.tile(x, (len(rows), 1)), tolerance=_TOLERANCE))
    return Point.joined(points)


def _scatter(search: Search, x: Floats, points: Point, factor: float) -> Resampled:
    """Take the covariance as `factor` times the sum of squares. Unconverged replicates count where they stopped."""
    params, jacobian = search.model.reported(x, search.sample)
    found = search.model.in_order(points.x) @ jacobian.T
    covariance = factor * len(found) * np.atleast_2d(np.cov(found.T, bias=True))
    errors, stuck = errors_of(params, covariance), int(np.sum(statuses(search, points) != "converged"))
    return Resampled(errors=errors, covariance=covariance, replicates=len(found), unconverged=stuck)


def bootstrap(
    fit: LuminosityFit, replicates: int = 1000, *, seed: int = 0, device: Device = None
) -> Resampled:
    """The errors and covariance of a form's or spline's parameters, from resampling the galaxies."""
    replicates = whole_number("The number of bootstrap replicates", replicates, *REPLICATES)
    with running_on(device):
        search, x = Search.of_fit(fit, "The bootstrap", converged=True, by_galaxy=True)
        random, count = random_numbers(seed), min(fit.n_data, _GROUPS)
        groups = random.permutation(np.resize(np.arange(count, dtype=np.int32), fit.n_data))
        copies = np.zeros((replicates, count), np.int8)
        for part in slices(replicates, 64):
            rows = copies[part]
            chosen = random.integers(0, count, rows.shape) + count * np.arange(len(rows))[:, None]
            rows[:] = np.bincount(chosen.ravel(), minlength=rows.size).reshape(rows.shape)
        return _scatter(search, x, _refit(search, x, fit.level, groups, copies), 1 / (replicates - 1))


def jackknife(fit: LuminosityFit) -> Resampled | None:
    """The errors and covariance from leaving out each field in turn; None unless two or more fields hold galaxies."""
    search, x = Search.of_fit(fit, "The jackknife", by_galaxy=True)
    assert search.sample.regions is not None
    groups = search.sample.regions.of_galaxy
    occupied = np.unique(np.concatenate([np.unique(groups[part]) for part in slices(len(groups))]))
    if (count := len(occupied)) < 2:
        return None
    points = _refit(search, x, fit.level, groups, occupied[:, None] != np.arange(occupied[-1] + 1)[None, :])
    return _scatter(search, x, points, (count - 1) / count)

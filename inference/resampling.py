"""Bootstrap and jackknife errors. The summary adds over groups of galaxies, so a replicate costs no pass over them."""

from typing import Any

import jax
import numpy as np

from ..models.arrays import Floats, Ints, slices
from ..models.errors import whole_number
from ..models.spline import Spline
from ..models.summary import LEVELS, SUMMARY_BLOCK, stack, summarise
from .criteria import require_converged, split_like
from .curves import judge, resume
from .optimise import Point
from .result import Fit
from .runtime import Device, progress, random_numbers, running_on
from .search import BLOCKS, Search

REPLICATES = (10, 100_000)
_GROUPS = 1024  # the bootstrap resamples this many random groups of galaxies, if there are more galaxies
_AT_ONCE = 1024  # replicates whose weights are in memory together
_TOLERANCE = 1e-6  # in ln L, which is a thousandth of an error


def _refit(search: Search, x: Floats, level: int, groups: Ints, copies: Any) -> list[Point]:
    """Maximise for each row of `copies`, which says how many times each group counts."""
    terms, cell = search.terms(level), LEVELS[level].cell
    points: list[Point] = []
    if cell is None:
        members = np.resize(groups, terms.blocks.mag.shape)  # the padding has no weight
        for row in progress(copies, "Refitting"):
            weight = terms.blocks.mag_weight * row[members]
            blocks = terms.blocks._replace(mag_weight=weight, window_weight=weight)
            points += search.run(terms._replace(blocks=blocks), [x], tolerance=_TOLERANCE)
        return points
    parts, _ = summarise(search.sample, cell, search.breaks, groups)
    for start in range(0, len(copies), _AT_ONCE):
        rows = copies[start : start + _AT_ONCE].astype(float)
        block = parts.reweighted(jax.tree.map(rows.__matmul__, parts.weights))
        blocks, used = stack(block, SUMMARY_BLOCK, BLOCKS)
        replicates = terms._replace(blocks=blocks, used=np.asarray(used))
        points += search.run(replicates, [x] * len(rows), tolerance=_TOLERANCE)
    return points


def _scatter(fit: Fit, search: Search, points: list[Point], factor: float) -> dict[str, Any]:
    """`factor` times the replicates' sum of squares. Those without a proper maximum count where they stopped."""
    size = len(fit.covariance)
    found = np.array([p.x if (twin := search.relabel(p.x)) is None else twin for p in points])[:, :size]
    if isinstance(fit.model, Spline):
        found = found @ fit.model.gauge(fit.mean_mag).T
    covariance = factor * len(found) * np.atleast_2d(np.cov(found.T, bias=True))
    names = [""] * len(search.low)
    shape = {name: value for name, value in fit.params.items() if name != "phi_star"}
    return {
        "errors": split_like(shape, np.sqrt(np.diag(covariance))),
        "covariance": covariance,
        "replicates": len(found),
        "unconverged": sum(judge(search, point, names)[0] != "converged" for point in points),
    }


def bootstrap(fit: Fit, replicates: int = 1000, *, seed: int = 0, device: Device = None) -> dict[str, Any]:
    """The errors and covariance of a form's or spline's parameters, from resampling the galaxies."""
    replicates = whole_number("The number of bootstrap replicates", replicates, *REPLICATES)
    with running_on(device):
        search, x = resume(fit, "The bootstrap")
        require_converged(fit, "The bootstrap")
        random, count = random_numbers(seed), min(fit.n_data, _GROUPS)
        groups = random.permutation(np.resize(np.arange(count, dtype=np.int32), fit.n_data))
        copies = np.array(
            [
                np.bincount(random.integers(0, count, count), minlength=count).astype(np.int8)
                for _ in range(replicates)
            ]
        )
        return _scatter(fit, search, _refit(search, x, fit.level, groups, copies), 1 / (replicates - 1))


def jackknife(fit: Fit) -> dict[str, Any] | None:
    """The same from leaving out each field in turn; None unless two or more fields hold galaxies."""
    search, x = resume(fit, "The jackknife")
    assert search.sample.regions is not None
    groups = search.sample.regions.index
    occupied = np.unique(np.concatenate([np.unique(groups[part]) for part in slices(len(groups))]))
    if (count := len(occupied)) < 2:
        return None
    points = _refit(search, x, fit.level, groups, occupied[:, None] != np.arange(occupied[-1] + 1)[None, :])
    return _scatter(fit, search, points, (count - 1) / count)

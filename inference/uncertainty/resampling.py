"""Bootstrap and jackknife errors. The summary adds over groups of galaxies, so a replicate costs no pass over them."""

from typing import Any

import jax
import numpy as np

from phistar.errors import whole_number
from phistar.inference.criteria import require_converged, split_like
from phistar.inference.result import Fit
from phistar.inference.smooth.fitting import resume, statuses
from phistar.inference.smooth.search import Search, with_rows
from phistar.models.forms.spline import Spline
from phistar.models.likelihood.summary import LEVELS, summarise
from phistar.numerics.arrays import Floats, Ints, slices
from phistar.numerics.devices import Device, progress, random_numbers, running_on
from phistar.numerics.minimiser import Point

REPLICATES = (10, 100_000)
_GROUPS = 1024  # the bootstrap resamples this many random groups of galaxies, if there are more galaxies
_AT_ONCE = 1024  # replicates whose weights are in memory together
_TOLERANCE = 1e-6  # in ln L, which is a thousandth of an error


def _refit(search: Search, x: Floats, level: int, groups: Ints, copies: Any) -> Point:
    """Maximise for each row of `copies`, which says how many times each group counts."""
    level += bool(LEVELS[level].window_cell)  # that level's windows do not add over groups
    terms, cell = search.terms(level), LEVELS[level].cell
    points: list[Point] = []
    if cell is None:
        members = np.resize(groups, terms.blocks.mag.shape)  # the padding has no weight
        for row in progress(copies, "Refitting"):
            weight = terms.blocks.mag_weight * row[members]
            blocks = terms.blocks._replace(mag_weight=weight, window_weight=weight)
            points.append(search.run(terms._replace(blocks=blocks), [x], tolerance=_TOLERANCE))
        return Point.joined(points)
    parts, _ = summarise(search.sample, cell, search.breaks, groups)
    for part in slices(len(copies), _AT_ONCE):
        rows = copies[part].astype(float)
        replicates = with_rows(terms, parts.reweighted(jax.tree.map(rows.__matmul__, parts.weights)))
        points.append(search.run(replicates, np.tile(x, (len(rows), 1)), tolerance=_TOLERANCE))
    return Point.joined(points)


def _scatter(fit: Fit, search: Search, points: Point, factor: float) -> dict[str, Any]:
    """`factor` times the replicates' sum of squares. Those without a proper maximum count where they stopped."""
    size = len(fit.covariance)
    found = search.relabel(points.x)[:, :size]
    if isinstance(fit.model, Spline):
        found = found @ fit.model.gauge(fit.mean_mag).T
    covariance = factor * len(found) * np.atleast_2d(np.cov(found.T, bias=True))
    shape = {name: value for name, value in fit.params.items() if name != "phi_star"}
    return {
        "errors": split_like(shape, np.sqrt(np.diag(covariance))),
        "covariance": covariance,
        "replicates": len(found),
        "unconverged": int((statuses(search, points) != "converged").sum()),
    }


def bootstrap(fit: Fit, replicates: int = 1000, *, seed: int = 0, device: Device = None) -> dict[str, Any]:
    """The errors and covariance of a form's or spline's parameters, from resampling the galaxies."""
    replicates = whole_number("The number of bootstrap replicates", replicates, *REPLICATES)
    with running_on(device):
        search, x = resume(fit, "The bootstrap")
        require_converged(fit, "The bootstrap")
        random, count = random_numbers(seed), min(fit.n_data, _GROUPS)
        groups = random.permutation(np.resize(np.arange(count, dtype=np.int32), fit.n_data))
        copies = np.zeros((replicates, count), np.int8)
        for part in slices(replicates, 64):
            rows = copies[part]
            chosen = random.integers(0, count, rows.shape) + count * np.arange(len(rows))[:, None]
            rows[:] = np.bincount(chosen.ravel(), minlength=rows.size).reshape(rows.shape)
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

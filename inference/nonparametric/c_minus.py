"""Lynden-Bell's C-minus, and Efron and Petrosian's form of it for two limits.

Both put a mass at each distinct magnitude, chosen to maximise the product over galaxies of (its own mass /
the mass in its window). A window is a run of consecutive magnitudes, so every sum is a cumulative sum.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from phistar.inference.criteria import sandwich
from phistar.inference.nonparametric.bins import Binned, bin_index, per_magnitude
from phistar.models.data.sample import ROUNDING, Sample
from phistar.numerics.arrays import Array, Bools, Floats, Ints, capacity, padded, slices, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.components import connected_components

CELLS = 256  # groups of magnitudes for Newton's steps and for the errors
MAX_POINTS = 1000  # of the cumulative function
MAX_STEPS = 200
MAX_CHAINS = 4096  # runs of neighbours that see each other; with more, hardly any galaxies are tied together
TOLERANCE = 1e-7


class RankedWindows(NamedTuple):
    """Each galaxy's `own` place among `size` rising magnitudes, and its window [start, stop) of them."""

    own: Ints
    start: Ints
    stop: Ints
    weight: Floats
    size: int

    def inside(self, mass: Floats) -> Floats:
        """Add up the mass in each window."""
        cumulative = np.concatenate([[0.0], np.cumsum(mass)])
        return np.asarray(cumulative[self.stop] - cumulative[self.start])

    def covering(self, values: Floats, start: Ints) -> Floats:
        """At each magnitude, add up `values` over the windows that hold it, if they began at `start`."""
        change = np.bincount(self.stop, values, self.size + 1) - np.bincount(start, values, self.size + 1)
        return np.cumsum(change[:0:-1], dtype=float)[::-1]  # from the faint end, where 1 / mass is smallest


def _rank(sample: Sample) -> tuple[Floats, RankedWindows, Ints]:
    """The distinct magnitudes, the windows, and their order in the sample: by limit, for locality in memory."""
    order = np.argsort(sample.abs_faint)
    mag, bright, faint, weight = sample.galaxies(order)
    distinct, own = np.unique(mag, return_inverse=True)
    start = np.searchsorted(distinct, bright - ROUNDING)
    stop = np.searchsorted(distinct, faint + ROUNDING, side="right")
    return distinct, RankedWindows(own, np.minimum(start, own), stop, np.array(weight), len(distinct)), order


_components = compiled(connected_components)


def _main_group(windows: RankedWindows) -> Bools:
    """The mutually linked magnitudes with the most galaxies. Only within such a group is there a maximum."""
    start, stop = np.tile(np.arange(windows.size, dtype=np.int32), (2, 1))
    np.minimum.at(start, windows.own, windows.start.astype(np.int32))
    np.maximum.at(stop, windows.own, windows.stop.astype(np.int32))
    columns = start, stop, np.bincount(windows.own).astype(np.int32)
    start, stop, members = (padded(column, capacity(windows.size), 0) for column in columns)
    labels, chains = _components(members > 0, start, stop, members, 64)
    if 64 < chains <= MAX_CHAINS:
        labels, _ = _components(members > 0, start, stop, members, standard_size(int(chains), 64, 4))
    main: Bools = np.asarray(labels)[: windows.size] == 0
    return main if chains <= MAX_CHAINS else np.arange(windows.size) == 0


def _information(windows: RankedWindows, mass: Floats, cell: Ints, weighted: bool) -> tuple[Floats, Floats]:
    """Return minus the Hessian of ln L in the logarithms of the cells' masses, and the variance of its gradient."""
    cells = int(cell[-1]) + 1
    total = np.bincount(cell, mass)
    before = np.concatenate([[0.0], np.cumsum(mass)])
    # The mass before a magnitude is a mix of the masses before two cells, so a window has four terms.
    at = np.append(cell, cells - 1)
    share = (before - before[np.searchsorted(cell, np.arange(cells))][at]) / total[at]
    to_cells = np.tri(cells + 1, cells, -1) * total[None, :]
    expected, outer = np.zeros(cells + 1), np.zeros((cells + 1, cells + 1))
    scores = np.zeros((2 * cells + 1, 2 * cells + 1))
    for part in slices(len(windows.own)):
        start, stop, weight = windows.start[part], windows.stop[part], windows.weight[part]
        columns = np.column_stack([at[start], at[start] + 1, at[stop], at[stop] + 1])
        terms = np.column_stack([share[start] - 1, -share[start], 1 - share[stop], share[stop]])
        terms /= (before[stop] - before[start])[:, None]
        expected += np.bincount(columns.ravel(), (terms * weight[:, None]).ravel(), cells + 1)
        outer += _gram(columns, terms * np.sqrt(weight)[:, None], cells + 1)
        if weighted:
            columns = np.column_stack([columns, cells + 1 + cell[windows.own[part]]])
            scores += _gram(columns, np.column_stack([-terms * weight[:, None], weight]), 2 * cells + 1)
    hessian = np.diag(expected @ to_cells) - to_cells.T @ outer @ to_cells
    both = np.vstack([to_cells, np.eye(cells)])
    return hessian, both.T @ scores @ both if weighted else hessian


def _gram(columns: Ints, terms: Floats, size: int) -> Floats:
    """A^T A, for a matrix A with a few `terms` in each row."""
    from scipy import sparse  # slow to import

    starts = np.arange(0, terms.size + 1, terms.shape[1])
    matrix = sparse.csr_array((terms.ravel(), columns.ravel(), starts), shape=(len(terms), size))
    return np.asarray((matrix.T @ matrix).toarray())


def _invert(hessian: Floats, counts: Array) -> Floats:
    """The inverse of a Hessian that is blind to a common factor, once that factor is held."""
    return np.asarray(np.linalg.inv(hessian + np.outer(counts, counts) / counts.sum()), float)


def _maximise(windows: RankedWindows, cell: Ints) -> tuple[Floats, bool]:
    """Find the mass at each magnitude, and say whether the search converged."""
    counts = np.bincount(windows.own, windows.weight)
    if not windows.start.any():  # Lynden-Bell's product, from the faint end
        hazard = counts / windows.covering(windows.weight, windows.own)
        return np.append(1.0, hazard[1:]) * np.append(np.cumprod(1 - hazard[:0:-1])[::-1], 1.0), True

    def expected(mass: Floats) -> Floats:
        return mass * windows.covering(windows.weight / windows.inside(mass), windows.start)

    def log_likelihood(mass: Floats) -> float:
        return float(counts @ np.log(mass) - windows.weight @ np.log(windows.inside(mass)))

    # Efron and Petrosian's self-consistent update settles the fine detail at once, but is slow over
    # ranges wider than a window. Newton's steps on the cells settle those.
    mass, in_cells, change = counts / counts.sum(), np.bincount(cell, counts), np.inf
    for _ in range(MAX_STEPS):
        ratio = counts / expected(mass)
        mass = mass * ratio
        if change > 0.1:
            inverse = _invert(_information(windows, mass, cell, weighted=False)[0], in_cells)
        step = inverse @ (in_cells - np.bincount(cell, expected(mass)))
        change = max(np.abs(step).max(), np.abs(ratio - 1).max())
        if not np.isfinite(change):
            break
        if np.abs(step).max() > 0.1:
            step, start = step / max(1.0, np.abs(step).max() / 8), log_likelihood(mass)
            while np.abs(step).max() > 0.01 and not log_likelihood(mass * np.exp(step)[cell]) > start:
                step /= 2
        mass = mass * np.exp(step)[cell]
        mass /= mass.sum()
        if change < TOLERANCE:
            return mass, True
    return mass, False


def _binned(windows: RankedWindows, mass: Floats, cell: Ints, index: Ints, bins: int) -> tuple[Any, ...]:
    """Return each bin's count, mass and error. The error is relative to the mean logarithm over the galaxies."""
    counts = np.bincount(index[windows.own], minlength=bins + 1)
    sums, weighted = np.bincount(index, mass, bins + 1), bool(np.ptp(windows.weight))
    hessian, scores = _information(windows, mass, cell, weighted)
    in_cells = np.bincount(cell[windows.own], windows.weight)
    cell_bin = index[np.searchsorted(cell, np.arange(len(in_cells)))]
    shares = (cell_bin[None, :] == np.arange(bins)[:, None]) * np.bincount(cell, mass) / sums[cell_bin]
    slopes, covariance = shares - in_cells / in_cells.sum(), sandwich(_invert(hessian, in_cells), scores)[0]
    variance = ((slopes @ covariance) * slopes).sum(axis=1) * (1 if weighted else windows.weight[0])
    return counts[:bins], sums[:bins], sums[:bins] * np.sqrt(np.maximum(variance, 0.0))


def c_minus(sample: Sample, edges: Floats) -> tuple[Binned, Floats, Floats, list[str]]:
    """Estimate the shape within the largest group of galaxies that no gap divides.

    Return it in bins, then some magnitudes with the fraction of galaxies at least that bright, and any notes.
    """
    distinct, windows, order = _rank(sample)
    main, bins = _main_group(windows), len(edges) - 1
    kept = main[windows.own]
    mag, others = distinct[main], distinct[~main]
    bright = max(others[others < mag[0]].max(initial=-np.inf), sample.galaxies(order[kept]).bright.min())
    faint = min(others[others > mag[-1]].min(initial=np.inf), sample.abs_faint[order[kept]].max())
    if others.size:
        place = np.concatenate([[0], np.cumsum(main)])
        own, start, stop = (place[column[kept]] for column in windows[:3])
        windows = RankedWindows(own, start, stop, windows.weight[kept], len(mag))

    # A cell lies within one bin. A few magnitudes have one each, which makes Newton's method exact.
    index = bin_index(edges, mag, faint)
    slot = np.arange(len(mag)) if len(mag) <= CELLS else np.floor((mag - mag[0]) * (CELLS / np.ptp(mag)))
    cell = np.concatenate([[0], np.cumsum((np.diff(slot) != 0) | (np.diff(index) != 0))])
    cumulative, converged = np.full(len(distinct), np.nan), True
    binned = per_magnitude(edges, np.full(2, np.nan), np.zeros(bins, int), *np.full((2, bins), np.nan))
    if len(mag) > 1:
        with np.errstate(all="ignore"):  # a step that overflows is halved, or ends as not converged
            mass, converged = _maximise(windows, cell)
        if converged:
            cumulative[main] = np.cumsum(mass) / mass.sum()
            counts, sums, errors = _binned(windows, mass, cell, index, bins)
            binned = per_magnitude(edges, np.array([bright, faint]), counts, sums, errors)
            holed = np.isin(np.arange(bins), bin_index(edges, others, np.inf)) & (binned.counts == 0)
            binned = replace(binned, phi=np.where(holed, np.nan, binned.phi)).as_shape()
    shown = np.arange(len(distinct))
    if len(distinct) > MAX_POINTS:
        shown = np.unique(np.searchsorted(distinct, np.linspace(distinct[0], distinct[-1], MAX_POINTS)))
    cut_off = len(sample) - len(windows.own) if len(mag) > 1 else len(sample)
    notes = []
    if not converged:
        notes = ["C-minus did not converge, because the galaxies' windows barely overlap, and is not given."]
    elif cut_off:
        reason = "their windows do not tie their density to the others'"
        notes = [f"C-minus leaves out {cut_off} of {len(sample)} galaxies: {reason}."]
    return binned, distinct[shown], cumulative[shown], notes

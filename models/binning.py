"""A sample on a grid of bins: its counts and its connected components.

Bin k is linked to bin j when a galaxy in k could have been seen in j. The likelihood has a finite maximum
only within a strongly connected component. Its supremum is the sum of the components' own maxima, each with
its windows clipped to its own bins. Empty bins have phi = 0 and are left out.
"""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .arrays import Bools, Floats, Ints
from .sample import Galaxies, Sample
from .stepwise import just_inside

HEAVY = 5.0  # times the mean weight


def most_bins(sample: Sample) -> int:
    """Eqs. 63 and 64."""
    return max(2, int(min(2 * np.sqrt(len(sample)), len(sample) / 2)))


class Layout(NamedTuple):
    """Where the galaxies fall.

    Attributes:
        edges: The grid.
        starts: Each bin's first galaxy in order of magnitude, and then the number of galaxies.
        components: The occupied bins of each component, the most populous component first.
        reach: The brightest and the faintest limit in that one.
    """

    edges: Floats
    starts: Ints
    components: list[Ints]
    reach: tuple[float, float]

    @property
    def bins(self) -> Ints:
        return np.concatenate(self.components)

    @property
    def members(self) -> Ints:
        """The number of galaxies in every bin."""
        return np.diff(self.starts)

    def galaxies(self, bins: Ints) -> Ints:
        """The ranks in magnitude of the galaxies in these bins."""
        first, number = self.starts[bins], self.starts[bins + 1] - self.starts[bins]
        ranks: Ints = np.repeat(first - (number.cumsum() - number), number) + np.arange(number.sum())
        return ranks


def _components(first: Ints, last: Ints) -> Ints:
    """Label the strongly connected components, when node k is linked to all from first[k] to last[k]."""
    node = np.arange(len(first))
    begins = np.r_[True, (last[:-1] == node[:-1]) | (first[1:] == node[1:])]
    # Neighbours that see each other form a chain. Chains belong together if they can reach the same ones.
    chain, heads = begins.cumsum() - 1, np.flatnonzero(begins)
    low, high = chain[np.minimum.reduceat(first, heads)], chain[np.maximum.reduceat(last, heads)]
    each = node[: len(heads)]
    while True:
        seen = (each >= low[:, None]) & (each <= high[:, None])
        wider = np.where(seen, low, len(each)).min(1), np.where(seen, high, 0).max(1)
        if (wider[0] == low).all() and (wider[1] == high).all():
            labels: Ints = (low * len(each) + high)[chain]
            return labels
        low, high = wider


def _records(values: Floats) -> Bools:
    """Which values exceed all before them, or all after them."""

    def leading(values: Floats) -> Bools:
        return np.concatenate([[True], values[1:] > np.maximum.accumulate(values[:-1])])

    return leading(values) | leading(values[::-1])[::-1]


class Binning:
    """A sample in order of magnitude, ready to be put on any grid."""

    def __init__(self, sample: Sample) -> None:
        galaxies = sample.galaxies()
        inside = just_inside(galaxies.mag, galaxies.bright, galaxies.faint)
        order = np.argsort(inside)
        self.galaxies = Galaxies(inside[order], *sample.galaxies(order)[1:])
        self._weight_sums = np.r_[0, np.cumsum(self.galaxies.weight)] if sample.weighted else None
        self._cell = (sample.high.mag - sample.low.mag) / most_bins(sample)

    @classmethod
    def of(cls, sample: Sample) -> "Binning":
        return sample.cached("binning", lambda: cls(sample))

    @cached_property
    def rounding(self) -> float:
        """The step to which the magnitudes are rounded, if most of them tie; else 0."""
        gaps = np.diff(self.galaxies.mag)
        gaps = gaps[gaps > 1e-5]
        if not 0 < len(gaps) < len(self.galaxies.mag) / 2:
            return 0.0
        steps = gaps / gaps.min()
        return float(gaps.min()) if np.allclose(steps, np.round(steps), atol=0.02) else 0.0

    @cached_property
    def _heavy(self) -> Ints:
        return np.flatnonzero(self.galaxies.weight > HEAVY)

    def overfit(self, layout: Layout) -> float:
        """What tr(J^-1 V) misses: it is first order, and a heavy galaxy can raise its own bin far beyond that.

        This is the rest of the loss in predicting each heavy galaxy from the others in its bin, or from one.
        """
        own, weight = (
            np.searchsorted(layout.starts, self._heavy, side="right") - 1,
            self.galaxies.weight[self._heavy],
        )
        others = np.maximum(self.counts(layout)[own] - weight, 1.0)
        return float((weight * (np.log1p(weight / others) - weight / (others + weight))).sum())

    def counts(self, layout: Layout) -> Floats:
        """The weight in every bin."""
        sums = layout.starts.astype(float) if self._weight_sums is None else self._weight_sums[layout.starts]
        return np.diff(sums)

    @cached_property
    def _farthest(self) -> tuple[Ints, Floats, Floats]:
        """The ranks and limits of the few galaxies that can see the farthest of any bin in a scan.

        Such a bin is wider than a cell, so it holds the first or the last galaxies of each cell that it meets.
        """
        mag, bright, faint, _ = self.galaxies
        cuts = np.unique(np.r_[np.searchsorted(mag, np.arange(mag[0], mag[-1], self._cell)), len(mag)])
        kept = [_records(faint[a:b]) | _records(-bright[a:b]) for a, b in pairwise(cuts)]
        ranks = np.flatnonzero(np.concatenate(kept))
        return ranks, bright[ranks], faint[ranks]

    def lay_out(self, edges: Floats, scan: bool = False) -> Layout:
        """With `scan`, the grid must be one of the scan's, and the cost does not grow with N."""
        mag, bright, faint, _ = self.galaxies
        starts = np.concatenate([[0], np.searchsorted(mag, edges[1:-1]), [len(mag)]])
        occupied = np.flatnonzero(np.diff(starts))
        heads = starts[occupied]
        if scan:
            ranks, bright, faint = self._farthest
            heads = np.searchsorted(ranks, heads)
        bright, faint = np.minimum.reduceat(bright, heads), np.maximum.reduceat(faint, heads)
        first = np.searchsorted(edges[occupied + 1], bright, side="right")
        last, own = np.searchsorted(edges[occupied], faint) - 1, np.arange(len(occupied))
        labels = _components(np.minimum(first, own), np.maximum(last, own))
        groups = [labels == label for label in np.unique(labels)]
        groups.sort(key=lambda group: -np.diff(starts)[occupied[group]].sum())
        reach = bright[groups[0]].min(), faint[groups[0]].max()
        return Layout(edges, starts, [occupied[group] for group in groups], reach)

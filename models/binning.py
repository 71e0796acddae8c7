"""A sample on a grid of bins: its counts, its connected components and the terms of its likelihood.

Bin k is linked to bin j when a galaxy in k could have been seen in j. The likelihood has a finite maximum
only within a strongly connected component. Its supremum is the sum of the components' own maxima, each with
its windows clipped to its own bins. Empty bins have phi = 0 and are left out.
"""

from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from .arrays import Array, Floats, Ints
from .runs import Runs
from .sample import Sample
from .stepwise import cumulate, just_inside, mass_between
from .windows import find_lines, log_width, sort_onto, sum_log_widths

HEAVY = 5.0  # times the mean weight


class StepTerms(NamedTuple):
    """ln L = sum of counts ln(mass) - sum of weight ln(mass from low to high) + constant.

    There is one mass for each occupied bin, in the order of `Layout.bins`; `low` and `high` count those.
    """

    counts: Array
    low: Array
    high: Array
    weight: Array
    constant: Array

    def window_sum(self, cumulative: Array) -> Array:
        mass = mass_between(cumulative, self.low, self.high)
        return (self.weight * jnp.log(jnp.where(self.weight != 0, mass, 1.0))).sum()

    def total(self, log_masses: Array) -> Array:
        return self.counts @ log_masses - self.window_sum(cumulate(jnp.exp(log_masses))) + self.constant


class Layout(NamedTuple):
    """Where the galaxies fall.

    Attributes:
        edges: The grid.
        starts: Each bin's first galaxy in order of magnitude, and then the number of galaxies.
        components: The occupied bins of each component, the most populous component first.
    """

    edges: Floats
    starts: Ints
    components: list[Ints]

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


class Binning:
    """A sample in order of magnitude, ready to be put on any grid."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        galaxies = sample.galaxies()
        inside = just_inside(galaxies.mag, galaxies.bright, galaxies.faint)
        order = np.argsort(inside)
        self.galaxies = sample.galaxies(order)._replace(mag=inside[order])
        weight = self.galaxies.weight
        self._weight_sums = np.r_[0, np.cumsum(weight)]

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
        others = np.maximum(np.diff(self._weight_sums[layout.starts])[own] - weight, 1.0)
        return float((weight * (np.log1p(weight / others) - weight / (others + weight))).sum())

    def lay_out(self, edges: Floats) -> Layout:
        mag, bright, faint, _ = self.galaxies
        starts = np.r_[0, np.searchsorted(mag, edges[1:-1]), len(mag)]
        occupied = np.flatnonzero(np.diff(starts))
        heads = starts[occupied]
        last = np.searchsorted(edges[occupied], np.maximum.reduceat(faint, heads)) - 1
        first = np.zeros_like(last)
        if self._sample.two_limits:
            first = np.searchsorted(edges[occupied + 1], np.minimum.reduceat(bright, heads), side="right")
        own = np.arange(len(occupied))
        labels = _components(np.minimum(first, own), np.maximum(last, own))
        components = [occupied[labels == label] for label in np.unique(labels)]
        components.sort(key=lambda bins: (starts[bins] - starts[bins + 1]).sum())
        return Layout(edges, starts, components)

    def terms(self, layout: Layout, exact: bool) -> StepTerms:
        """With `exact`, one window a galaxy, in the order of `layout.galaxies(layout.bins)`; else a summary."""
        _, bright, faint, weight = self.galaxies
        ranks = [layout.galaxies(bins) for bins in layout.components[0 if exact else 1 :]]
        windows = [(bright[rank], faint[rank], weight[rank]) for rank in ranks]
        constant = 0.0
        if not exact:
            windows.insert(0, self._summarised(layout.edges, np.concatenate([np.zeros(0, int), *ranks])))
            if (
                self._sample.two_limits
            ):  # as in the smooth summary, the rule is applied to ln of the mean of phi
                constant = sum((log_width(b, f) * w).sum() for b, f, w in windows) - sum_log_widths(
                    self._sample
                )

        ends, offset = [], 0
        for bins, (*limits, _) in zip(layout.components, windows, strict=True):
            ticks = offset + np.searchsorted(bins, np.arange(bins[0], bins[-1] + 2))
            ends.append([np.interp(limit, layout.edges[bins[0] : bins[-1] + 2], ticks) for limit in limits])
            offset += len(bins)
        low, high = np.concatenate(ends, axis=1)
        counts = np.diff(self._weight_sums[layout.starts])[layout.bins]
        constant -= (counts * np.log(np.diff(layout.edges)[layout.bins])).sum()
        return StepTerms(counts, low, high, np.concatenate([w for *_, w in windows]), np.asarray(constant))

    def _summarised(self, edges: Floats, without: Ints) -> tuple[Floats, Floats, Floats]:
        runs, scattered, line, place = self._by_line
        line, place = line[without], place[without]
        pieces = [each.rule(edges, place[line == k]) for k, each in enumerate(runs)]
        rest = np.delete(scattered, place[line == len(runs)], axis=1)
        bright, faint, weight = np.concatenate([*pieces, rest], axis=1)
        return bright, faint, weight

    @cached_property
    def _by_line(self) -> tuple[list[Runs], Floats, Ints, Ints]:
        """The runs of each line, the scattered windows, and each galaxy's line and place on it."""
        galaxies, lines = self.galaxies, find_lines(self._sample)
        size = len(galaxies.mag)
        step = 0.006 * (1e6 / size) ** 0.25  # the rule's error grows as N step^4
        line, place, runs = np.zeros(size, np.int8), np.zeros(size, np.int32), []
        for k, on in enumerate(sort_onto(lines, galaxies)):
            t = lines[k].position(galaxies) if k < len(lines) else galaxies.faint
            index = np.flatnonzero(on)
            index = index[np.argsort(t[index])]
            line[index], place[index] = k, np.arange(len(index))
            if k < len(lines):
                runs.append(Runs(lines[k], t[index], galaxies.weight[index], step))
        return runs, np.stack([column[index] for column in galaxies[1:]]), line, place

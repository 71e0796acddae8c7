"""The terms of the stepwise likelihood on any grid, made on the device from windows that stay there."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import Array, Floats, Ints, capacity, interpolate, padded, slices, standard_size
from .binning import Binning, Layout, most_bins
from .compiling import compiled
from .runs import BLOCK, Cuts, Runs, RunTable
from .sample import Galaxies, Sample
from .stepwise import cumulate, mass_between
from .windows import find_lines, log_width, sort_onto

_PIECE = 1 << 17
_FEW = 4096  # galaxies; no summary is much shorter


class StepTerms(NamedTuple):
    """ln L = sum of counts ln(mass) - sum of weight ln(mass from low to high) + constant.

    There is one mass for each occupied bin, in the order of `Layout.bins`; `low` and `high` count those.
    """

    counts: Array
    low: Array
    high: Array
    weight: Array
    constant: Array

    def seen(self, cumulative: Array) -> Array:
        """The mass in each window; 1 in those that are only padding."""
        return jnp.where(self.weight != 0, mass_between(cumulative, self.low, self.high), 1.0)

    def window_sum(self, cumulative: Array) -> Array:
        return (self.weight * jnp.log(self.seen(cumulative))).sum()

    def total(self, log_masses: Array) -> Array:
        return self.counts @ log_masses - self.window_sum(cumulate(jnp.exp(log_masses))) + self.constant

    def block(self, number: Array, size: int) -> "StepTerms":
        """With only that block of the windows."""
        low, high, weight = (each.reshape(-1, size)[number] for each in (self.low, self.high, self.weight))
        return self._replace(low=low, high=high, weight=weight)


class Grid(NamedTuple):
    """What differs from one grid to the next.

    Attributes:
        counts, constant: As in `StepTerms`, but for what the runs add to the constant.
        edges, ticks: The bin edges, and the number of the main component's bins before each.
        cuts: The runs of each line.
        offsets: Where the terms of each line begin, then those of the strays on lines, and then the end.
        strays: For each galaxy outside the main component: its term's index, low, high and weight, and its
            rank in magnitude.
    """

    counts: Array
    constant: Array
    edges: Array
    ticks: Array
    cuts: list[Cuts]
    offsets: Array
    strays: Array


class Windows(NamedTuple):
    """A sample's windows on the device: rows of bright limits, faint limits and weights, and lines of others."""

    single: Array
    lines: list[RunTable]

    def terms(self, grid: Grid, even: bool, size: int) -> StepTerms:
        """`size` terms, padded with zero weights. Bins that are `even` are found without a search."""

        def place(mag: Array) -> Array:
            mag = jnp.clip(mag, grid.edges[0], grid.edges[-1])
            if not even:
                return jnp.interp(mag, grid.edges, grid.ticks)
            bins = jnp.round((grid.edges[-1] - grid.edges[0]) / (grid.edges[1] - grid.edges[0]))
            return interpolate(grid.ticks, (mag - grid.edges[0]) * (bins / (grid.edges[-1] - grid.edges[0])))

        def write(terms: StepTerms, offset: Array, bright: Array, faint: Array, weight: Array) -> StepTerms:
            low, high, weight = (
                jax.lax.dynamic_update_slice(column, values, [offset])
                for column, values in zip(terms[1:4], (place(bright), place(faint), weight), strict=True)
            )
            return terms._replace(low=low, high=high, weight=weight)

        def add_runs(table: RunTable, cuts: Cuts, offset: Array, k: Array, terms: StepTerms) -> StepTerms:
            bright, faint, weight = table.rule(cuts, k * BLOCK)
            # As in the smooth summary, the rule is applied to ln of the mean of phi.
            widths = weight @ jnp.log(jnp.where(jnp.isinf(bright), 1.0, faint - bright))
            terms = terms._replace(constant=terms.constant + widths)
            return write(terms, offset + 2 * k * BLOCK, bright, faint, weight)

        terms = StepTerms(grid.counts, jnp.zeros(size), jnp.zeros(size), jnp.zeros(size), grid.constant)
        if self.single is not None:
            terms = write(terms, 0, *self.single)
        for k, (table, cuts) in enumerate(zip(self.lines, grid.cuts, strict=True)):
            start, stop = grid.offsets[k : k + 2]
            add = partial(add_runs, table, cuts.gathered(), start)
            terms = jax.lax.fori_loop(0, -((start - stop) // (2 * BLOCK)), add, terms)
        index = grid.strays[0].astype(int)
        low, high, weight = (
            column.at[index].set(values, mode="drop", wrap_negative_indices=False)
            for column, values in zip(terms[1:4], grid.strays[1:4], strict=True)
        )
        return terms._replace(low=low, high=high, weight=weight)


_terms = compiled(Windows.terms)


class TermMaker:
    """Summarises a sample's windows for any grid. Scattered ones stay as they are, as do those of a small sample."""

    def __init__(self, sample: Sample) -> None:
        self.binning, self._bins, self._runs = Binning.of(sample), most_bins(sample), list[Runs]()
        galaxies, lines = self.binning.galaxies, find_lines(sample) if len(sample) > _FEW else []
        step = 0.006 * (1e6 / len(sample)) ** 0.25  # the rule's error grows as N step^4
        *masks, scattered = sort_onto(lines, galaxies)
        for line, on in zip(lines, masks, strict=True):
            t = line.position(galaxies)[on]
            weight = galaxies.weight[on][np.argsort(t)] if sample.weighted else galaxies.weight[: len(t)]
            t.sort()
            self._runs.append(Runs(line, t, weight, step, self._bins))
        self._ranks = np.flatnonzero(scattered)
        self._count = len(self._ranks)
        single = _single(galaxies, self._ranks, capacity(self._count)) if self._count else None
        self.windows = jax.device_put(Windows(single, [runs.table for runs in self._runs]))

    @property
    def length(self) -> int:
        """About how many terms a grid has."""
        return capacity(self._count + 2 * sum(runs.room for runs in self._runs))

    def grid(self, layout: Layout) -> Grid:
        """The part of the work that goes by bins, not galaxies."""
        ranks = [layout.galaxies(bins) for bins in layout.components[1:]]
        rank = np.concatenate([np.zeros(0, int), *ranks])
        strays = Galaxies(*(column[rank] for column in self.binning.galaxies))
        counts = self.binning.counts(layout)[layout.bins]
        constant = -counts @ np.log(np.diff(layout.edges)[layout.bins])

        *masks, single = sort_onto([runs.line for runs in self._runs], strays)
        cuts = []
        for runs, on in zip(self._runs, masks, strict=True):
            cuts.append(runs.cuts(layout.edges, runs.line.position(strays)[on], strays.weight[on]))
            constant += strays.weight[on] @ log_width(strays.bright[on], strays.faint[on]) - runs.log_widths
        offsets = np.cumsum([self._count, *(2 * len(each.starts) for each in cuts), (~single).sum()])
        index = np.where(single, np.searchsorted(self._ranks, rank), offsets[-2] + (~single).cumsum() - 1)

        ends, start = [np.zeros((2, 0))], len(layout.components[0])
        for bins, each in zip(layout.components[1:], ranks, strict=True):
            edges = layout.edges[bins[0] : bins[-1] + 2]
            ticks = start + _ticks(bins - bins[0], len(edges))
            ends.append(np.interp([limit[each] for limit in self.binning.galaxies[1:3]], edges, ticks))
            start += len(bins)
        table = np.vstack([index, np.concatenate(ends, axis=1), strays.weight, rank])
        ticks = _ticks(layout.components[0], len(layout.edges))
        return Grid(counts, np.asarray(constant), layout.edges, ticks, cuts, offsets, table)

    def batch(self, grids: list[Grid]) -> tuple[Grid, bool, int]:
        """Stack grids in standard shapes, and add the other arguments of `Windows.terms`."""
        slots = standard_size(max(self._bins, *(len(grid.edges) - 1 for grid in grids)), 256)
        strays = standard_size(max(grid.strays.shape[1] for grid in grids), 256, 16)
        rooms = [
            standard_size(max(len(grid.cuts[k].starts) for grid in grids), runs.room)
            for k, runs in enumerate(self._runs)
        ]

        def pad(grid: Grid) -> Grid:
            return grid._replace(
                counts=padded(grid.counts, slots, 0.0),
                edges=padded(grid.edges, slots + 1),
                ticks=padded(grid.ticks, slots + 1),
                cuts=[each.padded(room, strays) for each, room in zip(grid.cuts, rooms, strict=True)],
                strays=padded(grid.strays, strays, -1.0),
            )

        extra = max(grid.offsets[-1] - grid.offsets[-2] for grid in grids)
        even = all(np.ptp(np.diff(grid.edges)) < 1e-13 for grid in grids)
        stacked = jax.tree.map(lambda *rows: np.array(rows) if rows[1:] else rows[0][None], *map(pad, grids))
        return stacked, even, capacity(self._count + 2 * sum(rooms) + int(extra))

    def _alone(self, grid: Grid) -> tuple[Grid, bool, int]:
        batch, even, size = self.batch([grid])
        return jax.tree.map(lambda leaf: leaf[0], batch), even, size

    def terms(self, grid: Grid) -> StepTerms:
        """One grid's terms, on the host."""
        terms: StepTerms = jax.device_get(_terms(self.windows, *self._alone(grid)))
        return terms

    def exactly(self, grid: Grid) -> Iterator[tuple[slice, Windows, Grid, bool, int]]:
        """One term a galaxy instead, in pieces: their ranks, and the arguments of `Windows.terms`."""
        (grid, even, _), galaxies = self._alone(grid), self.binning.galaxies
        size = min(capacity(len(galaxies.mag)), max(_PIECE, len(grid.counts) ** 2 // 16))
        for part in slices(len(galaxies.mag), size):
            strays = np.vstack([grid.strays[4] - part.start, grid.strays[1:]])
            own = grid._replace(cuts=[], offsets=np.array([part.stop - part.start]), strays=strays)
            yield part, Windows(_single(galaxies, part, size), []), own, even, size


def _single(galaxies: Galaxies, index: Ints | slice, size: int) -> list[Floats]:
    return [padded(column[index], size, 0.0) for column in galaxies[1:]]


def _ticks(bins: Ints, length: int) -> Floats:
    """How many of these bins lie before each of `length` edges."""
    return np.bincount(bins + 1, minlength=length).cumsum(dtype=float)

"""The terms of the stepwise likelihood on any grid, made on the device from windows that stay there."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.data.sample import Galaxies, Sample
from phistar.models.likelihood.steps.binning import BinnedSample
from phistar.models.likelihood.steps.ranking import Ranking
from phistar.models.likelihood.steps.window_runs import BLOCK, Cuts, LineSummary
from phistar.models.likelihood.terms import Points, Windows
from phistar.models.likelihood.window_lines import sort_onto, window_lines
from phistar.numerics.arrays import Array, aligned_zeros, capacity, padded
from phistar.numerics.lookup import interpolate, locate, look_up, put

WINDOW_BLOCK = 1024  # the number of windows is a multiple of this
_PAST_ALL = 1e6  # bins; a window without weight ends here, so that it holds some mass and has a logarithm


class StepTerms(NamedTuple):
    """The terms for `UnitSteps`, with positions counted in slots: a point for each occupied bin, and windows."""

    points: Points
    windows: Windows
    constant: Array

    @classmethod
    def of(cls, counts: Array, low: Array, high: Array, weight: Array, constant: Array) -> "StepTerms":
        windows = Windows(jnp.where(weight != 0, low, 0.0), jnp.where(weight != 0, high, _PAST_ALL), weight)
        return cls(Points(np.arange(len(counts)), counts), windows, constant)

    def block(self, number: Array, size: int) -> Windows:
        """Return the windows from `number` x `size` to the next multiple of `size`."""
        return Windows(*jax.tree.map(lambda each: each.reshape(-1, size)[number], tuple(self.windows)))


def _place(grid: BinnedSample, even: bool, mag: Array) -> jax.Array:
    """Turn magnitudes into positions in the main component's slots. Bins that are `even` are found without a search."""
    edges = grid.edges
    if not even:
        return interpolate(grid.ticks, locate(edges, mag))
    mag = jnp.clip(mag, edges[0], edges[-1])
    return interpolate(grid.ticks, (mag - edges[0]) * ((edges < edges[-1]).sum() / (edges[-1] - edges[0])))


def _log_widths(bright: Array, faint: Array, weight: Array) -> Array:
    return weight @ jnp.log(jnp.where(jnp.isinf(bright) | (weight == 0), 1.0, faint - bright))


def _constant(grid: BinnedSample) -> Array:
    return -grid.counts @ jnp.log(jnp.where(grid.counts > 0, look_up(jnp.diff(grid.edges), grid.bins), 1.0))


def exact_terms(galaxies: Ranking, grid: BinnedSample, even: bool) -> StepTerms:
    """Make the terms with a window for each galaxy, in order of magnitude."""
    bright, faint, weight = galaxies.windows()
    low = put(_place(grid, even, bright), grid.ranks, grid.ends[0])
    high = put(_place(grid, even, faint), grid.ranks, grid.ends[1])
    return StepTerms.of(grid.counts, low, high, weight, _constant(grid))


class StepSummary(NamedTuple):
    """A sample's windows, ready to be summarised for any grid."""

    galaxies: Ranking
    lines: list[LineSummary]  # the windows on each of the sample's lines
    scattered: list[Array] | None  # the bright limits, faint limits and weights of the windows on no line
    count: Any  # the number of those, before their padding
    homes: Array  # each galaxy's position in `scattered`; or -1 if it is on the first line, -2 on the second

    @classmethod
    def of(cls, sample: Sample, galaxies: Galaxies) -> "StepSummary":
        """Summarise a sample, given its `galaxies` in order of magnitude."""
        ranking, lines, runs = Ranking.of(galaxies), window_lines(sample)[0], []
        step = 0.006 * (1e6 / len(sample)) ** 0.25  # the rule's error grows as N step^4
        homes, (*masks, rest) = aligned_zeros(ranking.mag.shape, np.int32), sort_onto(lines, galaxies)
        for k, (line, on) in enumerate(zip(lines, masks, strict=True)):
            t = line.position(galaxies)[on]
            weight = galaxies.weight[on][np.argsort(t)] if sample.weighted else galaxies.weight[: len(t)]
            t.sort()
            runs.append(LineSummary.of(line, t, weight, step))
            homes[: len(on)][on] = -1 - k
        ranks = np.flatnonzero(rest)
        homes[ranks] = np.arange(len(ranks))
        size = capacity(len(ranks))
        columns = (jax.device_put(padded(each[ranks], size, 0.0)) for each in galaxies[1:])
        scattered = list(columns) if len(ranks) else None
        return cls(ranking, runs, scattered, np.asarray(len(ranks)), jax.device_put(homes))

    def terms(self, grid: BinnedSample, even: bool) -> tuple[StepTerms, Array]:
        """Return the terms for a grid, and the number of windows after which all are padding."""
        strays, home = self.galaxies.windows(grid.ranks), look_up(self.homes, grid.ranks)
        cuts = [runs.cuts(grid.edges, home == -1 - k, *strays) for k, runs in enumerate(self.lines)]

        def write(columns: Any, offset: Array | int, bright: Array, faint: Array, weight: Array) -> Any:
            new = _place(grid, even, bright), _place(grid, even, faint), weight
            return [jax.lax.dynamic_update_slice(*pair, [offset]) for pair in zip(columns, new, strict=True)]

        def add_runs(line: LineSummary, cuts: Cuts, offset: Array, k: Array, state: Any) -> Any:
            windows = line.rule(cuts, k * BLOCK)
            return write(state[0], offset + 2 * k * BLOCK, *windows), state[1] + _log_widths(*windows)

        # As in the smooth summary, the rule is applied to ln of the mean of phi, and the widths are a constant.
        on_line, constant = home < 0, _constant(grid) - sum(line.log_widths for line in self.lines)
        constant += _log_widths(strays[0], strays[1], on_line * strays[2])
        size = sum(2 * len(each.starts) + len(home) for each in cuts)
        size += 0 if self.scattered is None else len(self.scattered[0])
        columns, count = [jnp.zeros(size + -size % WINDOW_BLOCK)] * 3, self.count  # bright, faint and weight
        if self.scattered is not None:
            columns = write(columns, 0, *self.scattered)
        for line, own in zip(self.lines, cuts, strict=True):
            number, add = (own.starts < jnp.inf).sum(), partial(add_runs, line, own, count)
            columns, constant = jax.lax.fori_loop(0, -(-number // BLOCK), add, (columns, constant))
            count += 2 * number
        index = jnp.where(on_line, count + jnp.arange(len(home)), home)
        real = grid.ranks < grid.starts[-1]  # the other strays are padding
        new = zip(columns, (*grid.ends, strays[2]), strict=True)
        low, high, weight = (put(column, index, values, real) for column, values in new)
        return StepTerms.of(grid.counts, low, high, weight, constant), count + grid.needs.strays * bool(cuts)

"""The terms of the stepwise likelihood on any grid, made on the device from windows that stay there."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.data.sample import Galaxies, Sample
from phistar.models.forms.stepwise import cumulate, mass_between
from phistar.models.likelihood.steps.binning import Grid
from phistar.models.likelihood.steps.ranking import Ranking
from phistar.models.likelihood.steps.window_runs import BLOCK, Cuts, Runs
from phistar.models.likelihood.window_lines import find_lines, sort_onto
from phistar.numerics.arrays import Array, aligned_zeros, capacity, padded
from phistar.numerics.lookup import interpolate, locate, look_up, put

WINDOW_BLOCK = 1024  # the terms are a multiple of this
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


def _place(grid: Grid, even: bool, mag: Array) -> Array:
    """Magnitudes counted in the main component's slots. Bins that are `even` are found without a search."""
    edges = grid.edges
    if not even:
        return interpolate(grid.ticks, locate(edges, mag))
    mag = jnp.clip(mag, edges[0], edges[-1])
    return interpolate(grid.ticks, (mag - edges[0]) * ((edges < edges[-1]).sum() / (edges[-1] - edges[0])))


def _log_widths(bright: Array, faint: Array, weight: Array) -> Array:
    return weight @ jnp.log(jnp.where(jnp.isinf(bright) | (weight == 0), 1.0, faint - bright))


def _constant(grid: Grid) -> Array:
    return -grid.counts @ jnp.log(jnp.where(grid.counts > 0, look_up(jnp.diff(grid.edges), grid.bins), 1.0))


def exact_terms(galaxies: Ranking, grid: Grid, even: bool) -> StepTerms:
    """One term a galaxy, in order of magnitude."""
    *limits, weight = galaxies.windows()
    low, high = (
        put(_place(grid, even, mag), grid.ranks, ends) for mag, ends in zip(limits, grid.ends, strict=True)
    )
    return StepTerms(grid.counts, low, high, weight, _constant(grid))


class Windows(NamedTuple):
    """A sample's windows, ready to be summarised for any grid.

    Attributes:
        galaxies: All of them.
        lines: Those that lie on each line. A small sample has none.
        scattered, count: The bright limits, faint limits and weights of any others, and their number.
        homes: For each rank, the place among the scattered, or else -1 less the number of the line.
    """

    galaxies: Ranking
    lines: list[Runs]
    scattered: Array
    count: Array
    homes: Array

    @classmethod
    def of(cls, sample: Sample, galaxies: Galaxies) -> "Windows":
        """`galaxies` are the sample's, in order."""
        ranking, lines, runs = Ranking.of(galaxies), find_lines(sample) if len(sample) > _FEW else [], []
        step = 0.006 * (1e6 / len(sample)) ** 0.25  # the rule's error grows as N step^4
        homes, (*masks, rest) = aligned_zeros(ranking.mag.shape, np.int32), sort_onto(lines, galaxies)
        for k, (line, on) in enumerate(zip(lines, masks, strict=True)):
            t = line.position(galaxies)[on]
            weight = galaxies.weight[on][np.argsort(t)] if sample.weighted else galaxies.weight[: len(t)]
            t.sort()
            runs.append(Runs.of(line, t, weight, step))
            homes[: len(on)][on] = -1 - k
        ranks = np.flatnonzero(rest)
        homes[ranks] = np.arange(len(ranks))
        scattered = None
        if len(ranks):
            scattered = [
                jax.device_put(padded(each[ranks], capacity(len(ranks)), 0.0)) for each in galaxies[1:]
            ]
        return cls(ranking, runs, scattered, np.asarray(len(ranks)), jax.device_put(homes))

    def terms(self, grid: Grid, even: bool) -> tuple[StepTerms, Array]:
        """The terms, and the number after which all are padding."""
        strays, home = self.galaxies.windows(grid.ranks), look_up(self.homes, grid.ranks)
        cuts = [runs.cuts(grid.edges, home == -1 - k, *strays) for k, runs in enumerate(self.lines)]

        def write(terms: StepTerms, offset: Array, bright: Array, faint: Array, weight: Array) -> StepTerms:
            new = _place(grid, even, bright), _place(grid, even, faint), weight
            low, high, weight = (
                jax.lax.dynamic_update_slice(column, values, [offset])
                for column, values in zip(terms[1:4], new, strict=True)
            )
            return terms._replace(low=low, high=high, weight=weight)

        def add_runs(runs: Runs, cuts: Cuts, offset: Array, k: Array, terms: StepTerms) -> StepTerms:
            windows = runs.rule(cuts, k * BLOCK)
            terms = terms._replace(constant=terms.constant + _log_widths(*windows))
            return write(terms, offset + 2 * k * BLOCK, *windows)

        # As in the smooth summary, the rule is applied to ln of the mean of phi, and the widths are a constant.
        on_line = home < 0
        constant = _constant(grid) - sum(runs.log_widths for runs in self.lines)
        constant += _log_widths(*strays[:2], on_line * strays[2]) if cuts else 0.0
        size = sum(2 * len(each.starts) + len(home) for each in cuts)
        size += 0 if self.scattered is None else len(self.scattered[0])
        empty, count = jnp.zeros(size + -size % WINDOW_BLOCK), self.count
        terms = StepTerms(grid.counts, empty, empty, empty, constant)
        if self.scattered is not None:
            terms = write(terms, 0, *self.scattered)
        for runs, own in zip(self.lines, cuts, strict=True):
            number = (own.starts < jnp.inf).sum()
            terms = jax.lax.fori_loop(0, -(-number // BLOCK), partial(add_runs, runs, own, count), terms)
            count += 2 * number
        index = jnp.where(on_line, count + jnp.arange(len(home)), home)
        low, high, weight = (
            put(column, index, values, grid.ranks < grid.starts[-1])
            for column, values in zip(terms[1:4], (*grid.ends, strays[2]), strict=True)
        )
        return terms._replace(low=low, high=high, weight=weight), count + (grid.needs.strays if cuts else 0)

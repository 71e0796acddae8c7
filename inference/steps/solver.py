"""Maximise the stepwise likelihood on many grids with one compiled optax L-BFGS."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from phistar.inference.steps.cautions import Cautions
from phistar.models.data.sample import Sample
from phistar.models.forms.stepwise import UnitSteps, most_bins, paper_edges
from phistar.models.likelihood.steps.binning import BinnedSample, Room, lay_out
from phistar.models.likelihood.steps.ranking import in_order
from phistar.models.likelihood.steps.summary import WINDOW_BLOCK, StepSummary, StepTerms
from phistar.numerics.arrays import Array, Floats, padded, slices, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import batch_size, concurrently, is_parallel, map_batch
from phistar.numerics.lookup import interpolate, locate, look_up
from phistar.numerics.minimiser import lbfgs, minimise

T = TypeVar("T")

_PILOT_BINS = 200
_ABSENT = -700.0  # ln of the mass of padding


class StepSolution(NamedTuple):
    """The maximum of the likelihood on one grid. `log_masses` has ln(phi x width) for each slot of the grid."""

    grid: BinnedSample
    log_masses: Array
    log_likelihood: Array | float
    converged: Array


def is_even(edges: Array) -> bool:
    """Whether the bins have one width. Padding repeats the last edge, and is ignored."""
    return bool(np.ptp(np.diff(edges[: edges.argmax() + 1])) < 1e-13)


def sum_blocks(function: Callable[[Array, int, T], T], terms: StepTerms, count: Array, empty: T) -> T:
    """Add up `function(number, length, sums so far)` over the blocks that hold the first `count` windows.

    A GPU takes them all at once, and a CPU what stays in its cache.
    """
    size = len(terms.windows.weight) if is_parallel() else WINDOW_BLOCK
    total: T = jax.lax.fori_loop(0, -(-count // size), lambda k, sums: function(k, size, sums), empty)
    return total


def _maximise(terms: StepTerms, count: Array, start: Array, tolerance: Array) -> tuple[Array, Array, Array]:
    # With one limit, ln L separates in each bin's mass over that of all brighter bins. Those ratios, scaled by
    # their errors, make the curvature close to 1 with any limits.
    share = jnp.exp(start) / jnp.cumsum(jnp.exp(start))
    counts, steps = terms.points.weight, UnitSteps()
    scale = jnp.where(counts > 0, counts * jnp.maximum(1 - share, 1e-3), jnp.inf) ** -0.5

    def log_masses(y: Array) -> Array:
        return start + (1 - share) * scale * y + jnp.cumsum(share * scale * y)

    def evaluate(y: Array) -> tuple[Array, Array, None]:
        """-ln L and its gradient. The blocks of windows share one table of masses, which is differentiated once."""

        def prepare(y: Array) -> tuple[Array, Array]:
            params = steps.parameters(jnp.exp(logs := log_masses(y)), logs)
            return terms.points.log_likelihood(steps, params) + terms.constant, params["table"]

        (value, table), pull_back = jax.vjp(prepare, y)

        def add(k: Array, size: int, sums: tuple[Any, Any]) -> tuple[Any, Any]:
            block = terms.block(k, size)
            part = jax.value_and_grad(lambda table: block.log_likelihood(steps, {"table": table}))(table)
            return sums[0] + part[0], sums[1] + part[1]

        value, gradient = sum_blocks(add, terms, count, (value, jnp.zeros_like(table)))
        return -value, -pull_back((jnp.ones(()), gradient))[0], None

    solve = partial(minimise, radius=10.0, tolerance=tolerance, max_steps=5000, second_order=False)
    best = solve(evaluate, jnp.zeros_like(start), lbfgs(4))
    return log_masses(best.x), -best.loss, (best.gradient @ best.gradient < 1e-3) & jnp.isfinite(best.loss)


def _start(grid: BinnedSample, exposure: Array, chains: int) -> Array:
    """Guess each slot's ln(mass) from its count. `exposure` has two rows: magnitudes, and ln(count / mass)."""
    centres = look_up(grid.edges[:-1] + grid.edges[1:], grid.bins) / 2
    masses = grid.counts * jnp.exp(-interpolate(exposure[1], locate(exposure[0], centres)))
    totals = jnp.zeros(chains + 1).at[grid.labels].add(masses)
    return jnp.where(masses > 0, jnp.log(masses / look_up(totals, grid.labels)), _ABSENT)


@compiled
def _solve_batch(
    windows: StepSummary, edges: Array, exposure: Array, tolerance: Array, even: bool, room: Room
) -> StepSolution:
    def solve(edges: Array) -> StepSolution:
        grid = lay_out(windows.galaxies, edges, room)
        cramped = (grid.needs.chains > room.chains) | (grid.needs.strays > room.strays)
        # A start of NaN ends the search at once.
        start = jnp.where(cramped, jnp.nan, _start(grid, exposure, room.chains))
        return StepSolution(grid, *_maximise(*windows.terms(grid, even), start, tolerance))

    return map_batch(solve, edges)


_terms = compiled(StepSummary.terms)


class StepSolver:
    """One sample on one device, for any number of grids. Nothing goes there for a grid but its edges."""

    def __init__(self, sample: Sample) -> None:
        galaxies = in_order(sample)
        self.cautions, self.windows = Cautions.of(galaxies), StepSummary.of(sample, galaxies)
        self._range, self._room = (sample.low.mag, sample.high.mag), Room(64, 256)
        # Enough for the scan of any sample that is padded to the same size, so that they share one compilation.
        self._slots = max(-(-int(2 * np.sqrt(len(self.windows.homes))) // 128) * 128, 256)
        # ln(count / mass) against magnitude hardly depends on the grid, so one fit starts all the others.
        self._exposure: Floats = np.zeros((2, _PILOT_BINS))
        pilot_edges = paper_edges(*self._range, min(_PILOT_BINS, most_bins(sample)))
        (pilot,) = self._batch([pilot_edges], tolerance=0.01)
        edges, _, (main, *_), counts = pilot.grid.occupancy()
        exposures = (np.log(counts) - pilot.log_masses[: len(counts)])[: len(main)]
        self._exposure = padded([(edges[main] + edges[main + 1]) / 2, exposures], _PILOT_BINS)

    def _batch(self, grids: list[Floats], size: int = 1, tolerance: float = 1e-7) -> list[StepSolution]:
        slots = standard_size(max(map(len, grids)) - 1, self._slots)
        edges, room = padded([padded(edges, slots + 1) for edges in grids], size, rows=True), self._room
        even = all(map(is_even, grids))
        while True:
            found = _solve_batch(self.windows, edges, self._exposure, np.asarray(tolerance), even, room)
            leaves, structure = jax.tree.flatten(found := jax.tree.map(np.asarray, found))
            chains, strays = (need.max() for need in found.grid.needs)
            if chains <= room.chains and strays <= room.strays:
                return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)][: len(grids)]
            # The strays cannot be counted until the chains fit.
            strays = room.strays if chains > room.chains else standard_size(strays, room.strays, 8)
            self._room = room = Room(standard_size(chains, room.chains, 4), strays)

    def solve(self, edges: Floats) -> StepSolution:
        """Maximise the summary's likelihood for any edges that cover the galaxies."""
        return self._batch([edges])[0]

    def scan(self, bins: Sequence[int], keep: Callable[[StepSolution], T]) -> list[T]:
        """Solve on the paper's grid for each number of bins, and return `keep(solution)` for each."""
        size = batch_size(len(bins), 16 * int(self.windows.count) + 128 * max(self._slots, 1024))

        def solve(part: slice) -> list[T]:
            return list(map(keep, self._batch([paper_edges(*self._range, k) for k in bins[part]], size)))

        batches = concurrently(solve, list(slices(len(bins), size)), "Scanning bin numbers")
        return [kept for batch in batches for kept in batch]

    def terms(self, grid: BinnedSample) -> StepTerms:
        """Return the terms of the summary's likelihood on a grid, in NumPy arrays."""
        terms: StepTerms = jax.device_get(_terms(self.windows, grid, is_even(grid.edges))[0])
        return terms

"""Maximise the stepwise likelihood on many grids with one compiled optax L-BFGS."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..models.arrays import Array, Floats, padded, slices
from ..models.binning import Layout, most_bins
from ..models.compiling import compiled
from ..models.sample import Sample
from ..models.step_terms import Grid, StepTerms, TermMaker, Windows
from ..models.stepwise import cumulate, paper_edges
from .optimise import lbfgs, minimise
from .runtime import batch_size, concurrently, find_device, is_parallel, map_batch

T = TypeVar("T")

_PILOT_BINS = 200
_ABSENT = -700.0  # ln of the mass of padding


class StepSolution(NamedTuple):
    """The masses of `layout.bins` at the maximum."""

    layout: Layout
    grid: Grid
    log_masses: Floats
    log_likelihood: float
    converged: bool


def sum_blocks(function: Callable[[Array, int, T], T], terms: StepTerms, count: Array, empty: T) -> T:
    """Fold the blocks that hold the first `count` windows, given each one's number and length.

    A GPU takes them all at once, and a CPU what stays in its cache.
    """
    size = len(terms.weight) if is_parallel() else 1024
    total: T = jax.lax.fori_loop(0, -(-count // size), lambda k, sums: function(k, size, sums), empty)
    return total


def _maximise(terms: StepTerms, count: Array, start: Array) -> tuple[Array, Array, Array]:
    # With one limit, ln L separates in each bin's mass over that of all brighter bins. Those ratios, scaled by
    # their errors, make the curvature close to 1 with any limits.
    share = jnp.exp(start) / jnp.cumsum(jnp.exp(start))
    scale = jnp.where(terms.counts > 0, terms.counts * jnp.maximum(1 - share, 1e-3), jnp.inf) ** -0.5

    def log_masses(y: Array) -> Array:
        return start + (1 - share) * scale * y + jnp.cumsum(share * scale * y)

    def evaluate(y: Array) -> tuple[Array, Array, None]:
        def prepare(y: Array) -> tuple[Array, Array]:
            logs = log_masses(y)
            return -terms.counts @ logs, cumulate(jnp.exp(logs))

        (loss, cumulative), pull_back = jax.vjp(prepare, y)

        def add(k: Array, size: int, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            value, gradient = jax.value_and_grad(terms.block(k, size).window_sum)(cumulative)
            return sums[0] + value, sums[1] + gradient

        loss, gradient = sum_blocks(add, terms, count, (loss - terms.constant, jnp.zeros_like(cumulative)))
        return loss, pull_back((jnp.ones(()), gradient))[0], None

    origin = jnp.zeros_like(start)
    best = minimise(
        evaluate, origin, lbfgs(4), radius=10.0, tolerance=1e-7, max_steps=5000, second_order=False
    )
    return log_masses(best.x), -best.loss, (best.gradient @ best.gradient < 1e-3) & jnp.isfinite(best.loss)


@compiled
def _maximise_batch(windows: Windows, starts: Array, grids: Grid, even: bool, size: int) -> Array:
    def solve(problem: tuple[Array, Grid]) -> Array:
        start, grid = problem
        return _maximise(windows.terms(grid, even, size), grid.offsets[-1], start)

    return map_batch(solve, (starts, grids))


def term_maker(sample: Sample) -> TermMaker:
    """It is kept with the sample, for the device in use."""
    return sample.cached(("term maker", find_device()), lambda: TermMaker(sample))


def _exposure(sample: Sample) -> tuple[Floats, Floats]:
    """ln(count / mass) against magnitude. It hardly depends on the grid, so one fit starts all others."""

    def pilot() -> tuple[Floats, Floats]:
        edges = paper_edges(sample.low.mag, sample.high.mag, min(_PILOT_BINS, most_bins(sample)))
        (solution,) = _solve(_prepare(term_maker(sample), [edges], (edges[:1], np.zeros(1))))
        main = solution.layout.components[0]
        exposure = np.log(solution.grid.counts) - solution.log_masses
        return (edges[main] + edges[main + 1]) / 2, exposure[: len(main)]

    return sample.cached("exposure", pilot)


def _start(layout: Layout, counts: Floats, exposure: tuple[Floats, Floats]) -> Floats:
    centres = (layout.edges[:-1] + layout.edges[1:])[layout.bins] / 2
    masses = counts * np.exp(-np.interp(centres, *exposure))
    sizes = np.array([len(bins) for bins in layout.components])
    start: Floats = np.log(masses / np.repeat(np.add.reduceat(masses, sizes.cumsum() - sizes), sizes))
    return start


class _Batch(NamedTuple):
    layouts: list[Layout]
    grids: list[Grid]
    arguments: tuple[Any, ...]


def _prepare(
    maker: TermMaker, edges: list[Floats], exposure: tuple[Floats, Floats], size: int = 1, scan: bool = False
) -> _Batch:
    """A batch of `size` problems, of which the last repeats as padding."""
    layouts = [maker.binning.lay_out(each, scan) for each in edges]
    grids = [maker.grid(layout) for layout in layouts]
    batch = maker.batch(grids + grids[-1:] * (size - len(grids)))
    starts = [
        padded(_start(layout, grid.counts, exposure), batch[0].counts.shape[1], _ABSENT)
        for layout, grid in zip(layouts, grids, strict=True)
    ]
    return _Batch(layouts, grids, (maker.windows, padded(starts, size, rows=True), *batch))


def _solve(batch: _Batch) -> list[StepSolution]:
    layouts, grids, arguments = batch
    found = map(np.asarray, _maximise_batch(*arguments))
    return [
        StepSolution(layout, grid, masses[: len(grid.counts)], float(value), bool(converged))
        for layout, grid, masses, value, converged in zip(layouts, grids, *found, strict=False)
    ]


def solve_grid(sample: Sample, edges: Floats) -> StepSolution:
    """The summary's maximum for any edges."""
    return _solve(_prepare(term_maker(sample), [edges], _exposure(sample)))[0]


def solve_scan(sample: Sample, bins: Sequence[int], keep: Callable[[StepSolution], T]) -> list[T]:
    """What to `keep` of the summary's maximum on the paper's grid, for numbers of bins up to `most_bins`."""
    maker, exposure = term_maker(sample), _exposure(sample)
    size = batch_size(len(bins), 32 * maker.length)

    def prepare(part: slice) -> _Batch:
        edges = [paper_edges(sample.low.mag, sample.high.mag, k) for k in bins[part]]
        return _prepare(maker, edges, exposure, size, scan=True)

    def solve(batch: _Batch) -> list[T]:
        return [keep(solution) for solution in _solve(batch)]

    batches = concurrently(solve, list(slices(len(bins), size)), "Scanning bin numbers", prepare=prepare)
    return [kept for batch in batches for kept in batch]

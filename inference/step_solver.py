"""Maximise the stepwise likelihood on many grids with one compiled optax L-BFGS."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..models.arrays import Array, Floats, padded, slices, standard_size
from ..models.binning import Binning, Layout, StepTerms
from ..models.compiling import compiled
from ..models.sample import Sample
from ..models.stepwise import cumulate, paper_edges
from .optimise import lbfgs, minimise
from .runtime import batch_size, concurrently, map_batch

T = TypeVar("T")

_BLOCK = 1024
_PILOT_BINS = 200


class StepSolution(NamedTuple):
    """The masses of `layout.bins` at the maximum."""

    layout: Layout
    terms: StepTerms
    log_masses: Floats
    log_likelihood: float
    converged: bool


def most_bins(sample: Sample) -> int:
    """Eqs. 63 and 64."""
    return max(2, int(min(2 * np.sqrt(len(sample)), len(sample) / 2)))


def _maximise(problem: tuple[StepTerms, Array, Array]) -> tuple[Array, Array, Array]:
    terms, used, start = problem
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

        def add(k: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            block = terms._replace(low=terms.low[k], high=terms.high[k], weight=terms.weight[k])
            value, gradient = jax.value_and_grad(block.window_sum)(cumulative)
            return sums[0] + value, sums[1] + gradient

        loss, gradient = jax.lax.fori_loop(0, used, add, (loss - terms.constant, jnp.zeros_like(cumulative)))
        return loss, pull_back((jnp.ones(()), gradient))[0], None

    origin = jnp.zeros_like(start)
    best = minimise(
        evaluate, origin, lbfgs(4), radius=10.0, tolerance=1e-7, max_steps=5000, second_order=False
    )
    return log_masses(best.x), -best.loss, (best.gradient @ best.gradient < 1e-3) & jnp.isfinite(best.loss)


@compiled
def _maximise_batch(problems: tuple[StepTerms, Array, Array]) -> Array:
    return map_batch(_maximise, problems)


def _exposure(sample: Sample) -> tuple[Floats, Floats]:
    """ln(count / mass) against magnitude. It hardly depends on the grid, so one fit starts all others."""

    def pilot() -> tuple[Floats, Floats]:
        edges = paper_edges(sample.low.mag, sample.high.mag, min(_PILOT_BINS, most_bins(sample)))
        (solution,) = _solve(sample, [edges], (edges[:1], np.zeros(1)), exact=False, size=1)
        main = solution.layout.components[0]
        exposure = np.log(solution.terms.counts) - solution.log_masses
        return (edges[main] + edges[main + 1]) / 2, exposure[: len(main)]

    return sample.cached("exposure", pilot)


def _start(layout: Layout, terms: StepTerms, exposure: tuple[Floats, Floats]) -> Floats:
    centres = (layout.edges[:-1] + layout.edges[1:])[layout.bins] / 2
    masses = terms.counts * np.exp(-np.interp(centres, *exposure))
    sizes = np.array([len(bins) for bins in layout.components])
    start: Floats = np.log(masses / np.repeat(np.add.reduceat(masses, sizes.cumsum() - sizes), sizes))
    return start


def solve_steps(
    sample: Sample, grids: Sequence[Floats], exact: bool, keep: Callable[[StepSolution], T]
) -> list[T]:
    """What to `keep` of the maximum on each grid, from a sum over galaxies if `exact` and else from their summary."""
    exposure = _exposure(sample)
    size = batch_size(len(grids), 8 * max(len(sample), 64 * _BLOCK))

    def solve(part: slice) -> list[T]:
        return [keep(solution) for solution in _solve(sample, grids[part], exposure, exact, size)]

    batches = concurrently(solve, list(slices(len(grids), size)), "Scanning bin numbers")
    return [kept for batch in batches for kept in batch]


def _solve(
    sample: Sample, grids: Sequence[Floats], exposure: tuple[Floats, Floats], exact: bool, size: int
) -> list[StepSolution]:
    binning = Binning.of(sample)
    layouts = [binning.lay_out(edges) for edges in grids]
    terms = [binning.terms(layout, exact) for layout in layouts]
    if exact:  # the summary's maximum is all but the same, and much cheaper to find
        starts = [solution.log_masses for solution in _solve(sample, grids, exposure, False, size)]
    else:
        starts = [_start(layout, each, exposure) for layout, each in zip(layouts, terms, strict=True)]
    slots = standard_size(max(most_bins(sample), *map(len, starts)), 256)
    found = map(np.asarray, _maximise_batch(_pack(terms, starts, slots, size)))
    return [
        StepSolution(layout, each, masses[: len(each.counts)], float(value), bool(converged))
        for layout, each, masses, value, converged in zip(layouts, terms, *found, strict=False)
    ]


def _pack(
    terms: list[StepTerms], starts: list[Floats], slots: int, size: int
) -> tuple[StepTerms, Array, Array]:
    """Stack `size` problems in standard shapes. Padding has no counts, mass or weight."""
    blocks = standard_size(-(-max(len(each.weight) for each in terms) // _BLOCK), 8, 4)

    def stacked(rows: list[Floats], length: int, fill: float = 0.0) -> Floats:
        out = np.zeros((size, length))
        for target, row in zip(out, rows, strict=False):
            target[: len(row)] = row
            if fill:
                target[len(row) :] = fill
        return out

    low, high, weight = (
        stacked([each[k] for each in terms], blocks * _BLOCK).reshape(size, blocks, -1) for k in (1, 2, 3)
    )
    counts = stacked([each.counts for each in terms], slots)
    constant = padded([each.constant for each in terms], size, 0.0)
    used = padded([-(-len(each.weight) // _BLOCK) for each in terms], size, 0)
    return StepTerms(counts, low, high, weight, constant), used, stacked(starts, slots, -700.0)

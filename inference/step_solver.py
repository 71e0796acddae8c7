"""Maximise the stepwise likelihood on many grids with one compiled optax L-BFGS."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..models.arrays import Array, Floats, padded, standard_size
from ..models.binning import Binning, Layout, StepTerms
from ..models.sample import Sample
from ..models.stepwise import paper_edges
from .optimise import lbfgs, minimise
from .runtime import batch_size, map_batch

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
    scale = jnp.where(terms.counts > 0, terms.counts, jnp.inf) ** -0.5  # which makes the curvature about 1

    def evaluate(y: Array) -> tuple[Array, Array, None]:
        masses = jnp.exp(start + scale * y)

        def add(k: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            block = terms._replace(low=terms.low[k], high=terms.high[k], weight=terms.weight[k])
            value, gradient = jax.value_and_grad(block.window_sum)(masses)
            return sums[0] + value, sums[1] + gradient

        value, gradient = jax.lax.fori_loop(0, used, add, (jnp.zeros(()), jnp.zeros_like(y)))
        loss = value - terms.counts @ (start + scale * y) - terms.constant
        return loss, scale * (masses * gradient - terms.counts), None

    origin = jnp.zeros_like(start)
    best = minimise(
        evaluate, origin, lbfgs(), radius=10.0, tolerance=1e-7, max_steps=5000, second_order=False
    )
    return (
        start + scale * best.x,
        -best.loss,
        (best.gradient @ best.gradient < 1e-4) & jnp.isfinite(best.loss),
    )


_maximise_batch = jax.jit(lambda problems: map_batch(_maximise, problems))


def _exposure(sample: Sample) -> tuple[Floats, Floats]:
    """ln(count / mass) against magnitude. It hardly depends on the grid, so one fit starts all others."""

    def pilot() -> tuple[Floats, Floats]:
        edges = paper_edges(sample.low.mag, sample.high.mag, min(_PILOT_BINS, most_bins(sample)))
        (solution,) = _solve(sample, [edges], (edges[:1], np.zeros(1)), exact=False)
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


def solve_steps(sample: Sample, grids: Sequence[Floats], exact: bool) -> Iterator[StepSolution]:
    """The maximum on each grid, from a sum over galaxies if `exact` and otherwise from their summary."""
    return _solve(sample, grids, _exposure(sample), exact)


def _solve(
    sample: Sample, grids: Sequence[Floats], exposure: tuple[Floats, Floats], exact: bool
) -> Iterator[StepSolution]:
    binning, layouts = Binning.of(sample), iter(grids)
    slots, waiting = standard_size(most_bins(sample), 256), None
    size = 1 if len(grids) == 1 else batch_size(8 * max(len(sample), 64 * _BLOCK))
    while True:
        # The device solves one batch while the host prepares the next.
        batch = [binning.lay_out(edges) for edges in islice(layouts, size)]
        terms = [binning.terms(layout, exact) for layout in batch]
        running = None
        if batch:
            slots = standard_size(max(len(each.counts) for each in terms), slots)
            starts = [_start(layout, each, exposure) for layout, each in zip(batch, terms, strict=True)]
            running = batch, terms, _maximise_batch(_pack(terms, starts, slots, size))
        if waiting is not None:
            for layout, each, masses, value, converged in zip(
                *waiting[:2], *map(np.asarray, waiting[2]), strict=False
            ):
                yield StepSolution(layout, each, masses[: len(each.counts)], float(value), bool(converged))
        if running is None:
            return
        waiting = running


def _pack(
    terms: list[StepTerms], starts: list[Floats], slots: int, size: int
) -> tuple[StepTerms, Array, Array]:
    """Stack `size` problems in standard shapes. Padding has no counts, mass or weight."""
    blocks = standard_size(-(-max(len(each.weight) for each in terms) // _BLOCK), 32)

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

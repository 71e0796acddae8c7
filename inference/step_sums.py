"""Sums over galaxies of vectors over bins, and of their outer products, without an N x K matrix.

A window's share of each bin is a sum of four vectors that are constant below an index and zero from it on. So
the device adds a few numbers for each galaxy at those indices, and cumulative sums give the rest.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..models.arrays import Array, Floats, Ints, look_up, padded, standard_size
from ..models.compiling import compiled
from ..models.step_terms import Grid, TermMaker, Windows
from ..models.stepwise import cumulate
from .step_solver import sum_blocks


class WindowSums(NamedTuple):
    """Weighted sums, where v is a window's share of each bin over the mass in the window.

    Attributes:
        log_mass: Of ln of that mass.
        vector: Of v.
        outer: Of its outer product.
        scores: Of the outer product of the gradient of a galaxy's ln L in the masses, with its weight again.
    """

    log_mass: Array
    vector: Array
    outer: Array
    scores: Array


def _add_outer(corners: Array, index: list[Array], value: list[Array], weight: Array) -> Array:
    """Only one of each pair of mirrored products is added."""
    row, column = np.tril_indices(len(index))
    products = [weight * value[i] * value[j] / (1 + (i == j)) for i, j in zip(row, column, strict=True)]
    cells = [index[i] * len(corners) + index[j] for i, j in zip(row, column, strict=True)]
    return _add(corners.ravel(), cells, products).reshape(corners.shape)


def _add(sums: Array, index: list[Array], value: list[Array]) -> Array:
    return sums.at[jnp.stack(index)].add(jnp.stack(value), mode="clip", wrap_negative_indices=False)


@compiled
def _corners(
    masses: Array, own: Array, windows: Windows, grid: Grid, even: bool, length: int, outer: bool
) -> WindowSums:
    terms, size, cumulative = windows.terms(grid, even, length), len(masses), cumulate(masses)

    def add(k: Array, length: int, sums: WindowSums) -> WindowSums:
        block, index, value = terms.block(k, length), [], []
        seen, weight = block.seen(cumulative), block.weight
        for position, sign in (block.high, 1), (block.low, -1):
            below = jnp.minimum(position.astype(jnp.int32), size - 1)
            index += [below, below + 1]
            value += [sign * (below + 1 - position) / seen, sign * (position - below) / seen]
        vector = _add(sums.vector, index, [weight * each for each in value])
        sums = sums._replace(log_mass=sums.log_mass + weight @ jnp.log(seen), vector=vector)
        if outer:
            sums = sums._replace(outer=_add_outer(sums.outer, index, value, weight))
        if own is not None:
            slot = own.reshape(-1, length)[k]
            score = [height := 1 / look_up(masses, slot), -height, *value]
            sums = sums._replace(scores=_add_outer(sums.scores, [slot, slot + 1, *index], score, weight**2))
        return sums

    matrices = (jnp.zeros((size + 1, size + 1)) if wanted else None for wanted in (outer, own is not None))
    return sum_blocks(add, terms, grid.offsets[-1], WindowSums(jnp.zeros(()), jnp.zeros(size + 1), *matrices))


def window_sums(
    maker: TermMaker, grid: Grid, masses: Floats, outer: bool = False, own: Ints | None = None
) -> WindowSums:
    """Sum over every galaxy. `outer` is made on request, and `scores` given each galaxy's `own` bin."""
    size, total = len(masses), None
    masses = padded(masses, standard_size(size, 256), 0.0)
    for part, *arguments, length in maker.exactly(grid):
        slots = None if own is None else padded(own[part], length)
        sums = jax.device_get(_corners(masses, slots, *arguments, length, outer))
        total = sums if total is None else jax.tree.map(np.add, total, sums)

    def accumulated(corners: Floats) -> Floats:
        for axis in range(corners.ndim):
            corners = np.flip(corners.take(np.arange(size, 0, -1), axis).cumsum(axis), axis)
        return corners + corners.T if corners.ndim == 2 else corners

    result: WindowSums = jax.tree.map(accumulated, total)
    return result

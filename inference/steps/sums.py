"""Sums over galaxies of vectors over bins, and of their outer products, without an N x K matrix.

A window's share of each bin is a sum of four vectors that are constant below an index and zero from it on. So
the device adds a few numbers for each galaxy at those indices, and cumulative sums give the rest.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.inference.steps.solver import is_even, sum_blocks
from phistar.models.forms.stepwise import UnitSteps
from phistar.models.likelihood.steps.binning import BinnedSample
from phistar.models.likelihood.steps.ranking import Ranking
from phistar.models.likelihood.steps.summary import exact_terms
from phistar.numerics.arrays import Array, Floats, padded, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.lookup import look_up, put, search


class WindowSums(NamedTuple):
    """Weighted sums, where v is a window's share of each bin over the mass in the window.

    Attributes:
        log_likelihood: ln L itself.
        vector: Of v.
        outer: Of its outer product.
        scores: Of the outer product of the gradient of a galaxy's ln L in the masses, with its weight again.
    """

    log_likelihood: Array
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
def _corners(galaxies: Ranking, grid: BinnedSample, even: bool, masses: Array, matrices: int) -> WindowSums:
    terms, size, steps = exact_terms(galaxies, grid, even), len(masses), UnitSteps()
    params = steps.parameters(masses, jnp.log(masses))
    slots = put(jnp.zeros_like(grid.bins), grid.bins, jnp.arange(len(grid.bins), dtype=jnp.int32))

    def add(k: Array, length: int, sums: WindowSums) -> WindowSums:
        block, index, value = terms.block(k, length), [], []
        seen, weight = steps.mass_between(params, block.bright, block.faint), block.weight
        for position, sign in (block.faint, 1), (block.bright, -1):
            below = jnp.minimum(position.astype(jnp.int32), size - 1)
            index += [below, below + 1]
            value += [sign * (below + 1 - position) / seen, sign * (position - below) / seen]
        vector = _add(sums.vector, index, [weight * each for each in value])
        sums = WindowSums(sums.log_likelihood + block.log_likelihood(steps, params), vector, *sums[2:])
        if matrices > 0:
            sums = sums._replace(outer=_add_outer(sums.outer, index, value, weight))
        if matrices > 1:
            slot = look_up(slots, search(grid.starts[1:], k * length + jnp.arange(length), side="right"))
            score = [height := 1 / look_up(masses, slot), -height, *value]
            sums = sums._replace(scores=_add_outer(sums.scores, [slot, slot + 1, *index], score, weight**2))
        return sums

    outer, scores = (jnp.zeros((size + 1, size + 1)) if k < matrices else None for k in range(2))
    value = terms.points.log_likelihood(steps, params) + terms.constant
    return sum_blocks(add, terms, grid.starts[-1], WindowSums(value, jnp.zeros(size + 1), outer, scores))


def window_sums(galaxies: Ranking, grid: BinnedSample, masses: Floats, matrices: int) -> WindowSums:
    """Sum over every galaxy. Of the `matrices`, none, the first or both are made."""
    size = len(masses)
    masses = padded(masses, standard_size(size, 256), 1.0)
    total = jax.device_get(_corners(galaxies, grid, is_even(grid.edges), masses, matrices))

    def accumulated(corners: Floats) -> Floats:
        for axis in range(corners.ndim):
            corners = np.flip(corners.take(np.arange(size, 0, -1), axis).cumsum(axis), axis)
        return corners + corners.T if corners.ndim == 2 else corners

    result: WindowSums = jax.tree.map(accumulated, total)
    return result

"""Sums over galaxies of vectors over bins, and of their outer products, without an N x K matrix.

A window's share of each bin is a sum of four vectors that are constant below an index and zero from it on. So
the device adds a few numbers for each galaxy at those indices, and cumulative sums give the rest.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
    """Weighted sums over galaxies, where v is a window's share of each bin over the mass in the window.

    Attributes:
        vector, outer: The sums of v and of its outer product.
        scores: The sum of the outer product of the gradient of a galaxy's ln L in the masses, weighted twice.
    """

    log_likelihood: Array
    vector: Array
    outer: Any
    scores: Any


def _add_outer(corners: Array, index: Sequence[Array], value: Sequence[Array], weight: Array) -> Any:
    """Add a sparse vector's weighted outer product to `corners`, but only one of each pair of mirrored terms."""
    pairs = [(i, j) for i in range(len(index)) for j in range(i + 1)]
    products = [weight * value[i] * value[j] / (1 + (i == j)) for i, j in pairs]
    cells = [index[i] * len(corners) + index[j] for i, j in pairs]
    return _add(corners.ravel(), cells, products).reshape(corners.shape)


def _add(sums: Any, index: Sequence[Array], value: Sequence[Array]) -> Any:
    return sums.at[jnp.stack(index)].add(jnp.stack(value), mode="clip", wrap_negative_indices=False)


@compiled
def _corners(galaxies: Ranking, grid: BinnedSample, even: bool, masses: Array, matrices: int) -> WindowSums:
    terms, size, steps = exact_terms(galaxies, grid, even), len(masses), UnitSteps()
    params = steps.parameters(masses, jnp.log(masses))
    slots = put(jnp.zeros_like(grid.bins), grid.bins, jnp.arange(len(grid.bins), dtype=jnp.int32))

    def add(k: Array, length: int, sums: WindowSums) -> WindowSums:
        block, index, value = terms.block(k, length), [], []
        seen, weight = steps.mass_between(params, block.bright, block.faint), block.weight
        for position, sign in (block.faint, 1), (jnp.asarray(block.bright), -1):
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
    """Sum over every galaxy. `matrices` is 0 for no matrix, 1 for `outer`, or 2 for `scores` as well."""
    size = len(masses)
    masses = padded(masses, standard_size(size, 256), 1.0)
    total = jax.device_get(_corners(galaxies, grid, is_even(grid.edges), masses, matrices))

    def accumulated(corners: Floats) -> Floats:
        for axis in range(corners.ndim):
            corners = np.flip(corners.take(np.arange(size, 0, -1), axis).cumsum(axis), axis)
        return corners + corners.T if corners.ndim == 2 else corners

    result: WindowSums = jax.tree.map(accumulated, total)
    return result

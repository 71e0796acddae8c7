"""The one likelihood, as a sum of terms. Each term is a function of ln phi at nodes that the data fix.

    ln L = sum_j a_j ln phi(M_j) - sum_j b_j ln (integral of phi over window j) + constant + further terms

With a point and a window for each galaxy, this is the likelihood of Sandage, Tammann & Yahil (1979; Takeuchi 2000,
eq. 55). It is conditional on the distances, so the normalisation and clustering cancel. With a few hundred nodes in
their place it is a summary, whose cost does not depend on the number of galaxies. The same code evaluates both.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.forms.shape import Shape
from phistar.numerics.arrays import Array, Floats, Params
from phistar.numerics.chebyshev import ORDER
from phistar.numerics.minimiser import derivatives
from phistar.numerics.quadrature import Mesh

TILE = 2 * ORDER  # windows


class Term(Protocol):
    """A further term of ln L, such as the counts in fields. It must be a pytree."""

    def log_likelihood(self, shape: Shape, params: Params) -> Array: ...


class Points(NamedTuple):
    """The sum of weight x ln phi over magnitudes, which lie along the last axis."""

    mag: Array
    weight: Array

    def log_likelihood(self, shape: Shape, params: Params) -> Array:
        return (self.weight * shape.log_phi(params, self.mag)).sum()


class Windows(NamedTuple):
    """Minus the sum of weight x ln (integral of phi) over windows. `bright` is None if every window is open.

    Windows whose two ends vary independently may come first, in tiles. A tile's first ORDER windows end where its
    other ORDER begin, and `pair_weight` weighs each way of joining one of each. So 24 integrals serve 144 windows.
    """

    bright: Array | None
    faint: Array
    weight: Array
    pair_weight: Array | None = None

    def log_likelihood(self, shape: Shape, params: Params, mesh: Any = None) -> Array:
        integrals = shape.log_integrals(params, mesh, self.bright, self.faint)
        value = -(self.weight * integrals).sum()
        if self.pair_weight is None:
            return value
        brighter, fainter = _halves(integrals, self.pair_weight)
        scale = jax.lax.stop_gradient(jnp.maximum(brighter, fainter))
        joined = scale + jnp.log(jnp.exp(brighter - scale) + jnp.exp(fainter - scale))
        return value - (self.pair_weight * joined.ravel()).sum()

    def listed(self) -> tuple[Floats, Floats, Floats]:
        """List the bright limit, faint limit and weight of every window, pairs included. An open end is -inf."""
        bright = np.full_like(self.faint, -np.inf) if self.bright is None else self.bright
        if self.pair_weight is None:
            return np.asarray(bright), np.asarray(self.faint), np.asarray(self.weight)
        starts, ends = _halves(bright, self.pair_weight)[0], _halves(self.faint, self.pair_weight)[1]
        starts, ends = np.broadcast_arrays(starts, ends)
        weight = np.concatenate([self.weight, self.pair_weight], axis=-1)
        return np.append(bright, starts), np.append(self.faint, ends), weight


def _halves(values: Array, pair_weight: Array) -> tuple[Array, Array]:
    """Split the tiles' values into brighter (tiles, ORDER, 1) and fainter (tiles, 1, ORDER) halves."""
    tiles = values[: pair_weight.shape[-1] // ORDER**2 * TILE].reshape(-1, 2, ORDER)
    return tiles[:, 0, :, None], tiles[:, 1, None, :]


class Block(NamedTuple):
    """Points and windows that are evaluated together."""

    points: Points
    windows: Windows

    @property
    def weights(self) -> tuple[Any, ...]:
        return self.points.weight, self.windows.weight, self.windows.pair_weight

    def reweighted(self, weights: Sequence[Any]) -> "Block":
        """Give the same nodes other `weights`, as for a bootstrap replicate or a mock."""
        windows = self.windows._replace(weight=weights[1], pair_weight=weights[2])
        return Block(self.points._replace(weight=weights[0]), windows)

    def log_likelihood(self, shape: Shape, params: Params, mesh: Any = None) -> Array:
        return self.points.log_likelihood(shape, params) + self.windows.log_likelihood(shape, params, mesh)

    def pointwise(self, shape: Shape, params: Params, mesh: Mesh) -> Array:
        """Return each galaxy's own ln L, without its weight, if the block has a point and a window for each."""
        bright, faint, *_ = self.windows
        return shape.log_phi(params, self.points.mag) - shape.log_integrals(params, mesh, bright, faint)


class Terms(NamedTuple):
    """All that a likelihood needs of the data."""

    blocks: Block  # equal blocks, stacked along a leading axis and padded with zero weights
    used: Array | int  # the number of blocks before the padding
    constant: Array | float
    mesh: Mesh  # the panels on which the windows are integrated
    further: tuple[Term, ...] = ()


class Likelihood(eqx.Module):
    """A shape with the terms of a sample: what `log_likelihood` evaluates, optax maximises and NUTS samples."""

    shape: Shape
    terms: Terms

    def _block(self, params: Params, index: Array | int) -> Array:
        block: Block = jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.terms.blocks)
        return block.log_likelihood(self.shape, params, self.terms.mesh)

    def _rest(self, params: Params) -> Array:
        further = (term.log_likelihood(self.shape, params) for term in self.terms.further)
        return sum(further, jnp.asarray(self.terms.constant))

    def __call__(self, params: Params) -> Array:
        """Return ln L, which JAX can differentiate in memory that does not grow with the number of blocks."""
        if (count := len(self.terms.blocks.points.mag)) == 1:
            return self._block(params, 0) + self._rest(params)
        blocks: Array = jax.lax.map(jax.checkpoint(lambda k: self._block(params, k)), jnp.arange(count))
        return blocks.sum() + self._rest(params)

    def derivatives(self, x: Array) -> tuple[Array, Array, Array]:
        """Return ln L, its gradient and its Hessian in a parameter vector. The blocks of padding cost nothing."""

        def add(k: Array, sums: Any) -> Any:
            return jax.tree.map(jnp.add, sums, derivatives(lambda x: self._block(self.shape.unpack(x), k), x))

        rest = derivatives(lambda x: self._rest(self.shape.unpack(x)), x)
        return tuple(jax.lax.fori_loop(0, self.terms.used, add, rest))

"""Sums of smooth functions over many points, replaced by sums over a few fixed nodes.

Interpolating f through Chebyshev nodes c_j in small cells turns sum_i w_i f(x_i) into sum_j W_j f(c_j).
The weights W_j depend on the points alone, add over pieces of a catalogue, and are often negative.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from phistar.numerics.arrays import CHUNK, Array, Bools, Floats, Ints, padded, slices, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.lookup import look_up

ORDER = 12
_GUESSES = 512
_PARTS = 8


def cell_edges(low: float, high: float, width: float, breaks: Floats) -> Floats:
    """Cut a range at the `breaks` inside it, and evenly between them into cells no wider than `width`."""
    cuts = sorted({low, *breaks[(breaks > low) & (breaks < high)], max(high, low + 1e-9)})
    pieces = [np.linspace(a, b, int((b - a) / width) + 1, endpoint=False) for a, b in pairwise(cuts)]
    return np.concatenate([*pieces, cuts[-1:]])


def cell_of(edges: Floats, x: Floats) -> Ints:
    """Find the cell of each point. The end cells take what lies beyond them."""
    return np.searchsorted(edges[1:-1], x, side="left")


@cache
def _basis(order: int) -> tuple[Floats, Floats, Floats]:
    """Return the nodes from 0 to 1, and the maps from powers to Chebyshev polynomials and from those to weights."""
    nodes = chebyshev.chebpts1(order)
    powers = np.array([padded(chebyshev.cheb2poly(unit), order, 0.0) for unit in np.eye(order)]).T
    return (nodes + 1) / 2, powers, np.linalg.inv(chebyshev.chebvander(nodes, order - 1)).astype(float)


def _node_weights(moments: Floats) -> Floats:
    """Turn weighted sums of powers (last axis) into the nodes' weights. One combined map would lose digits."""
    _, to_chebyshev, to_weights = _basis(moments.shape[-1])
    return (moments.reshape(-1, len(to_weights)) @ to_chebyshev @ to_weights).reshape(moments.shape)


class Axis(NamedTuple):
    """Cells as the device finds them: by arithmetic if they are even, else from an even table of guesses."""

    span: Array  # the first edge, the last, and the number of even cells or guesses
    edges: Array | None = None
    guesses: Array | None = None

    @classmethod
    def of(cls, edges: Floats, even: bool = False) -> "Axis":
        if even:
            return cls(np.array([edges[0], edges[-1], len(edges) - 1]))
        guesses = cell_of(edges, np.linspace(edges[0], edges[-1], _GUESSES, endpoint=False) - 1e-9)
        span = np.array([edges[0], edges[-1], _GUESSES])
        return cls(span, padded(edges, standard_size(len(edges), 256, 4)), guesses.astype(np.int32))

    def powers(self, x: Array, order: int = ORDER) -> tuple[Array, Array]:
        """Return the cell of each point, and `order` powers of its place there, which runs from -1 to 1."""
        low, high, count = self.span
        x = jnp.clip(x, low, high)
        place = (x - low) * (count / (high - low))
        cell = jnp.minimum(place, count - 1).astype(jnp.int32)
        place -= cell
        if (edges := self.edges) is not None and self.guesses is not None:
            cell = jax.lax.while_loop(
                lambda cell: (x > look_up(edges, cell + 1)).any(),
                lambda cell: cell + (x > look_up(edges, cell + 1)),
                look_up(self.guesses, cell),
            )
            low, high = look_up(edges, cell), look_up(edges, cell + 1)
            place = (x - low) / (high - low)
        square, powers = 2 * place[:, None] - 1, jnp.ones(())
        for bit in range((order - 1).bit_length()):
            powers *= jnp.where(np.arange(order)[None, :] >> bit & 1, square, 1.0)
            square *= square
        return cell, powers


@partial(compiled, in_place=True)
def _add(moments: Any, axes: list[Axis], slots: Any, columns: Any, count: Array) -> Any:
    """Add the first `count` of the (points, weights, groups) in `columns`, in parts, so as to skip most padding."""
    length = len(columns[1]) // _PARTS

    def add(k: Array, moments: jax.Array) -> Array:
        points, weight, group = jax.tree.map(lambda column: column.reshape(_PARTS, length)[k], columns)
        cell, terms = axes[0].powers(points[0], moments.shape[-1])
        terms = weight[:, None] * terms
        if len(points) == 2:
            across, others = axes[1].powers(points[1])
            cell, terms = slots[cell, across], terms[:, :, None] * others[:, None, :]
        row = 0 if group is None else group
        return moments.at[row, cell].add(terms, mode="clip", wrap_negative_indices=False)

    return jax.lax.fori_loop(0, -(-count // length), add, moments)


class Accumulator:
    """Builds the node weights on the device, a piece at a time, in one or two dimensions.

    Args:
        edges: The cell edges along each axis.
        groups: How many sets of weights to keep apart.
        occupied: In two dimensions, a table that marks the cells in use.
        order: The number of nodes in a cell, along each axis.
    """

    def __init__(
        self, edges: Sequence[Floats], groups: int, occupied: Bools | None = None, order: int = ORDER
    ) -> None:
        self._edges, self._groups, self._slots = edges, groups, None
        even = occupied is None and bool(np.ptp(np.diff(edges[0])) < 1e-13)
        self._axes = [Axis.of(axis, even) for axis in edges]
        self._cells = np.nonzero(np.ones(len(edges[0]) - 1) if occupied is None else occupied)
        if occupied is not None:
            self._slots = np.zeros([standard_size(len(axis), 256, 4) for axis in edges], np.int32)
            self._slots[self._cells] = np.arange(len(self._cells[0]))
        least, factor = (64, 2) if groups > 1 else (256 if order == ORDER else 4096, 4)
        cells = standard_size(len(self._cells[0]), least, factor)
        self._moments: Array = np.zeros((standard_size(groups, 1, 4), cells, *[order] * len(edges)))

    def add(self, points: Sequence[Floats], weight: Floats, group: Ints | None = None) -> None:
        """Add points. Any with a weight must lie within the edges."""
        most = CHUNK if len(points) == 1 else CHUNK // 16
        size = min(standard_size(len(weight), CHUNK // 16, 4), most)
        for part in slices(len(weight), size):
            pieces = [padded(x[part], size) for x in points], padded(weight[part], size, 0.0)
            labels = None if group is None else padded(group[part], size)
            jax.block_until_ready(self._moments)  # a queue of pieces would grow with the catalogue
            count = np.asarray(part.stop - part.start)
            self._moments = _add(self._moments, self._axes, self._slots, (*pieces, labels), count)

    def finish(self) -> tuple[list[Floats], Floats]:
        """Return the nodes' coordinates along each axis, and their weights with shape (groups, nodes)."""
        moments = np.asarray(self._moments)[: self._groups, : len(self._cells[0])]
        used, order = moments.any(axis=(0, *range(2, moments.ndim))), moments.shape[-1]
        axes = zip(self._edges, self._cells, strict=True)
        nodes = [(edges[k, None] + np.diff(edges)[k, None] * _basis(order)[0])[used] for edges, k in axes]
        weights = _node_weights(moments[:, used])
        if len(nodes) == 2:
            nodes = [nodes[0].repeat(order, 1), np.tile(nodes[1], order)]
            weights = _node_weights(weights.swapaxes(-1, -2)).swapaxes(-1, -2)
        return [axis.ravel() for axis in nodes], weights.reshape(len(moments), nodes[0].size)

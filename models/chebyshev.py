"""Sums of smooth functions over many points, replaced by sums over a few fixed nodes.

Interpolating f through Chebyshev nodes c_j in small cells turns sum_i w_i f(x_i) into sum_j W_j f(c_j).
The weights W_j depend on the points alone, add over pieces of a catalogue, and are often negative.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import CHUNK, Array, Floats, Ints, padded, standard_size

ORDER = 12
_GUESSES = 512
_NODES = np.polynomial.chebyshev.chebpts1(ORDER)
TO_WEIGHTS = np.linalg.inv(np.polynomial.chebyshev.chebvander(_NODES, ORDER - 1))


def cell_edges(low: float, high: float, width: float, breaks: Floats) -> Floats:
    """Cut a range at the `breaks` inside it, and evenly between them into cells no wider than `width`."""
    cuts = np.unique([low, *breaks[(breaks > low) & (breaks < high)], max(high, low + 1e-9)])
    pieces = [np.linspace(a, b, int((b - a) / width) + 1, endpoint=False) for a, b in pairwise(cuts)]
    return np.concatenate([*pieces, cuts[-1:]])


def cell_of(edges: Floats, x: Floats) -> Ints:
    """The cell of each point; the end cells take what lies beyond them."""
    return np.searchsorted(edges[1:-1], x, side="left")


class Axis(NamedTuple):
    """Cell edges in a standard size, with an even table of guesses that is faster than a binary search."""

    edges: Array
    guesses: Array
    top: Array

    @classmethod
    def of(cls, edges: Floats) -> "Axis":
        guesses = cell_of(edges, np.linspace(edges[0], edges[-1], _GUESSES, endpoint=False) - 1e-9)
        return cls(
            padded(edges, standard_size(len(edges), 256, 4)), guesses.astype(np.int32), np.asarray(edges[-1])
        )

    def terms(self, x: Array) -> tuple[Array, Array]:
        """The cell of each point, and the Chebyshev polynomials at its place there."""

        def look_up(table: Array, index: Array) -> Array:
            return jnp.asarray(table).at[index].get(mode="clip", wrap_negative_indices=False)

        x = jnp.clip(x, self.edges[0], self.top)
        guess = look_up(
            self.guesses, ((x - self.edges[0]) * (_GUESSES / (self.top - self.edges[0]))).astype(jnp.int32)
        )
        cell = jax.lax.while_loop(
            lambda cell: (x > look_up(self.edges, cell + 1)).any(),
            lambda cell: cell + (x > look_up(self.edges, cell + 1)),
            guess,
        )
        low, high = look_up(self.edges, cell), look_up(self.edges, cell + 1)
        u = (2 * x - low - high) / (high - low)
        terms = [jnp.ones_like(u), u]
        while len(terms) < ORDER:
            terms.append(2 * u * terms[-1] - terms[-2])
        return cell, jnp.stack(terms, axis=1)


def cell_nodes(edges: Floats, cells: Ints) -> Floats:
    """The nodes of these cells, a row for each."""
    nodes: Floats = edges[cells, None] + np.diff(edges)[cells, None] * (_NODES + 1) / 2
    return nodes


@partial(jax.jit, donate_argnums=0)
def _add(
    moments: Array, axes: list[Axis], slots: Array, points: list[Array], weight: Array, group: Array
) -> Array:
    cell, terms = axes[0].terms(points[0])
    if len(points) == 2:
        across, others = axes[1].terms(points[1])
        cell, terms = slots[cell, across], (terms[:, :, None] * others[:, None, :]).reshape(len(cell), -1)
    return moments.at[0 if group is None else group, cell].add(weight[:, None] * terms, mode="drop")


class Accumulator:
    """Builds the node weights on the device, a piece at a time, in one or two dimensions.

    Args:
        edges: The cell edges along each axis.
        groups: How many sets of weights to keep apart.
        occupied: In two dimensions, a table that marks the cells in use.
    """

    def __init__(self, edges: Sequence[Floats], groups: int, occupied: Array = None) -> None:
        self._edges, self._groups = edges, groups
        self._axes = [Axis.of(axis) for axis in edges]
        self._slots = None
        if occupied is None:
            self._cells: tuple[Ints, ...] = (np.arange(len(edges[0]) - 1),)
        else:
            self._cells = np.nonzero(occupied)
            self._slots = np.zeros([len(axis.edges) for axis in self._axes], np.int32)
            self._slots[self._cells] = np.arange(len(self._cells[0]))
        self._moments: Array = np.zeros(
            (
                standard_size(groups, 1, 4),
                standard_size(len(self._cells[0]), 64 if groups > 1 else 256, 4),
                ORDER ** len(edges),
            )
        )

    def add(self, points: Sequence[Floats], weight: Floats, group: Ints | None) -> None:
        """Add up to `CHUNK` points. Any with a weight must lie within the edges."""
        size = min(standard_size(len(weight), CHUNK // 16, 4), CHUNK)
        jax.block_until_ready(self._moments)  # a queue of pieces would grow with the catalogue
        self._moments = _add(
            self._moments,
            self._axes,
            self._slots,
            [padded(x, size) for x in points],
            padded(weight, size, 0.0),
            None if group is None else padded(group, size),
        )

    def finish(self) -> tuple[list[Floats], Floats]:
        """The nodes' coordinates along each axis, and their weights in a row for each group."""
        moments = np.asarray(self._moments)[: self._groups, : len(self._cells[0])]
        used = moments[:, :, 0].any(0)
        nodes = [cell_nodes(axis, cell[used]) for axis, cell in zip(self._edges, self._cells, strict=True)]
        to_weights = TO_WEIGHTS
        if len(nodes) == 2:
            nodes, to_weights = (
                [nodes[0].repeat(ORDER, 1), np.tile(nodes[1], ORDER)],
                np.kron(to_weights, to_weights),
            )
        return [axis.ravel() for axis in nodes], (moments[:, used] @ to_weights).reshape(len(moments), -1)

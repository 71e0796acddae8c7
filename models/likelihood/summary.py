"""The terms of the likelihood: weighted magnitudes and weighted windows.

    ln L = sum_j a_j ln phi(m_j) - sum_j b_j ln integral of phi over window j + constant

With one term a galaxy this is the definition. With Chebyshev nodes for terms it is a summary, whose cost
does not depend on the number of galaxies. Both have one type, so one piece of code evaluates them.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from phistar.models.likelihood.window_lines import (
    count_scattered,
    find_lines,
    log_width,
    sort_onto,
    sum_log_widths,
)
from phistar.numerics.arrays import CHUNK, Array, Floats, Ints, padded, slices, standard_size
from phistar.numerics.chebyshev import ORDER, Accumulator, cell_edges, cell_of
from phistar.numerics.quadrature import PANELS, Mesh, make_mesh

if TYPE_CHECKING:
    from phistar.models.data.sample import Galaxies, Sample

TILE = 2 * ORDER  # windows
SUMMARY_BLOCK = 13 * TILE
GALAXY_BLOCK = 2048
_FINE_CELL, _FINE_ORDER = (
    0.004,
    4,
)  # mag and nodes; the error for each galaxy is 1e-13 of the fourth derivative


class Level(NamedTuple):
    """A level of accuracy: the summary's cell width in magnitudes (None for a term a galaxy), and the mesh.

    With `window_cell`, a large sample has a term a galaxy for its magnitudes only. Its windows, whose integrals
    are smoother than phi and cost far more, are summarised in cells of that width.
    """

    cell: float | None
    panels: int
    phase: float
    window_cell: float | None = None

    def mesh(self, sample: "Sample") -> Mesh:
        return make_mesh(sample.low.mag, sample.high.faint, self.panels, self.phase)


# Each level checks the one before it, so neighbours share no cell or panel edges.
LEVELS = (
    Level(0.5, PANELS, 0.0),
    Level(0.37, PANELS, 0.5),
    Level(0.12, PANELS, 0.2),
    Level(0.09, PANELS, 0.7),
    Level(0.07, 4 * PANELS, 0.4),
    Level(None, 4 * PANELS, 0.0, window_cell=0.005),
    Level(None, 4 * PANELS, 0.6),
    Level(None, 16 * PANELS, 0.3),
    Level(None, 16 * PANELS, 0.8),
)
PER_GALAXY = next(level for level in LEVELS if level.cell is None)._replace(window_cell=None)


class Block(NamedTuple):
    """Terms along the last axis. `bright` is None if every window is open.

    Scattered windows may come first, in tiles. A tile's first ORDER windows end where its other ORDER begin, and
    `pair_weight` weighs each way of joining one of each. So few integrals serve many windows.
    """

    mag: Array
    mag_weight: Array
    bright: Array
    faint: Array
    window_weight: Array
    pair_weight: Array = None

    @property
    def weights(self) -> tuple[Array, Array, Array]:
        return self.mag_weight, self.window_weight, self.pair_weight

    def reweighted(self, weights: Sequence[Array]) -> "Block":
        return self._replace(mag_weight=weights[0], window_weight=weights[1], pair_weight=weights[2])

    def halves(self, values: Array) -> tuple[Array, Array]:
        """Of a value for each window: those of the brighter and of the fainter part of each pair, to broadcast."""
        tiles = values[: self.pair_weight.shape[-1] // ORDER**2 * TILE].reshape(-1, 2, ORDER)
        return tiles[:, 0, :, None], tiles[:, 1, None, :]

    def windows(self) -> tuple[Floats, Floats, Floats]:
        """The limits and weight of every window, pairs included. An open end is -inf."""
        bright = np.full_like(self.faint, -np.inf) if self.bright is None else self.bright
        if self.pair_weight is None:
            return bright, self.faint, self.window_weight
        joined = np.broadcast_arrays(self.halves(bright)[0], self.halves(self.faint)[1])
        weight = np.concatenate([self.window_weight, self.pair_weight], axis=-1)
        return np.append(bright, joined[0]), np.append(self.faint, joined[1]), weight


class Terms(NamedTuple):
    """A stack of equal blocks, of which the first `used` hold the terms, padded with zero weights."""

    blocks: Block
    used: Array
    constant: Array
    mesh: Mesh


def stack(block: Block, size: int, least: int = 1, mags: int | None = None) -> tuple[Block, int]:
    """Cut terms into a standard number of blocks, at least `least`, and say how many are in use.

    A block has `size` windows, and as many magnitudes unless `mags` says otherwise.
    """
    mags = mags or size
    used = max(-(-block.mag.shape[-1] // mags), -(-block.faint.shape[-1] // size))
    count = standard_size(used, least)

    def cut(values: Array, fill: float | None = None, size: int = size) -> Array:
        return (
            None
            if values is None
            else padded(values, count * size, fill).reshape(*values.shape[:-1], count, size)
        )

    weights = cut(block.mag_weight, 0.0, mags), cut(block.window_weight, 0.0)
    pairs = cut(block.pair_weight, 0.0, size // TILE * ORDER**2)
    return Block(
        cut(block.mag, None, mags), weights[0], cut(block.bright), cut(block.faint), weights[1], pairs
    ), used


def galaxy_block(galaxies: "Galaxies", two_limits: bool) -> Block:
    """One term a galaxy."""
    return Block(
        galaxies.mag,
        galaxies.weight,
        galaxies.bright if two_limits else None,
        galaxies.faint,
        galaxies.weight,
    )


def make_terms(
    sample: "Sample", level: Level, breaks: tuple[float, ...] = (), least: int = 1, rough: bool = False
) -> Terms:
    """The sample's terms at a level of accuracy, for a function that is smooth between `breaks`.

    The scattered windows of a `rough` summary ignore the breaks, so one pass over them serves any.
    """

    def summary(cell: float) -> tuple[Block, float]:
        roughly = rough and count_scattered(sample) > 0
        return sample.cached(
            ("summary", cell, breaks, roughly), lambda: summarise(sample, cell, breaks, rough=roughly)
        )

    if level.cell is not None:
        block, constant = summary(level.cell)
        blocks, used = stack(block, SUMMARY_BLOCK, least)
    elif level.window_cell and len(sample) > CHUNK and not count_scattered(sample):
        (block, constant), galaxies = summary(level.window_cell), sample.galaxies()
        mags = standard_size(-(-len(sample) // -(-len(block.faint) // GALAXY_BLOCK)))
        block = block._replace(mag=galaxies.mag, mag_weight=galaxies.weight)
        blocks, used = stack(block, GALAXY_BLOCK, least, mags)
    else:
        block, constant = galaxy_block(sample.galaxies(), sample.two_limits), 0.0
        blocks, used = stack(block, GALAXY_BLOCK, least)
    return Terms(blocks, np.asarray(used), np.asarray(constant), level.mesh(sample))


_Scattered = tuple[list[tuple[Floats, Floats, Floats]], Floats | None]


def summarise(
    sample: "Sample",
    cell: float,
    breaks: tuple[float, ...] = (),
    groups: Ints | None = None,
    rough: bool = False,
) -> tuple[Block, float]:
    """Summarise a sample in cells no wider than `cell`; return the terms and the constant.

    What is interpolated for a window is ln of the mean of phi over it, which stays smooth as the window
    closes; the widths go into the constant. With `groups`, a label from 0 for each galaxy, the weights gain
    a leading axis with a row for each group.
    """
    count = 1 if groups is None else 1 + max(int(groups[part].max()) for part in slices(len(groups)))
    cuts, lines = np.asarray(breaks, float), find_lines(sample)
    # A sample may be summarised on first use, inside the user's own `jit`.
    with jax.enable_x64(True), jax.core.eval_context():
        axes = [Accumulator([edges], count) for edges in _axis_edges(sample, cell, cuts)]
        if groups is None and len(sample) > CHUNK // 2 and cell > 10 * _FINE_CELL:
            for total, (points, weight) in zip(
                axes, sample.cached("reduced", lambda: _reduce(sample)), strict=True
            ):
                total.add(points, weight[0])
        else:
            _add_galaxies(sample, axes, groups)
        if not count_scattered(sample):
            scattered: _Scattered = [], None
        elif groups is None and (rough or not breaks):
            scattered = sample.cached(
                ("scattered", cell), lambda: _scattered(sample, cell, cuts[:0], None, 1)
            )
        else:
            scattered = _scattered(sample, cell, cuts, groups, count)
        ((mag,), mag_weight), *along = (total.finish() for total in axes)
    pieces, pairs = scattered
    pieces = pieces + [(*line.windows(t), weight) for line, ((t,), weight) in zip(lines, along, strict=True)]
    bright, faint, weight = (np.concatenate(column, axis=-1) for column in zip(*pieces, strict=True))
    block = Block(mag, mag_weight, bright if sample.two_limits else None, faint, weight, pairs)
    bright, faint, weight = block.windows()
    constant = log_width(bright, faint) @ weight.sum(0) - sum_log_widths(sample)
    if groups is None:
        block = block.reweighted(jax.tree.map(lambda rows: rows[0], block.weights))
    return block, constant


def _axis_edges(sample: "Sample", cell: float, breaks: Floats) -> list[Floats]:
    """The cells of the magnitudes, and of each line of windows."""
    along = (cell_edges(line.low, line.high, cell, line.crossings(breaks)) for line in find_lines(sample))
    return [cell_edges(sample.low.mag, sample.high.mag, cell, breaks), *along]


def _add_galaxies(sample: "Sample", axes: list[Accumulator], groups: Ints | None) -> None:
    lines = find_lines(sample)
    alone = len(lines) == 1 and not count_scattered(sample)
    for part, galaxies in sample.chunks():
        group, weight = (
            None if groups is None else groups[part].astype(np.int32),
            np.ascontiguousarray(galaxies.weight),
        )
        axes[0].add([galaxies.mag], weight, group)
        weights = [weight] if alone else [weight * on for on in sort_onto(lines, galaxies)]
        for line, total, own in zip(lines, axes[1:], weights, strict=False):
            total.add([line.position(galaxies)], own, group)


def _reduce(sample: "Sample") -> list[tuple[list[Floats], Floats]]:
    """A very fine summary, made in one quick pass, that stands for the galaxies in making all the others."""
    axes = [
        Accumulator([edges], 1, order=_FINE_ORDER) for edges in _axis_edges(sample, _FINE_CELL, np.zeros(0))
    ]
    _add_galaxies(sample, axes, None)
    return [total.finish() for total in axes]


def _scattered(sample: "Sample", cell: float, breaks: Floats, groups: Ints | None, count: int) -> _Scattered:
    """The windows that lie on no line, and the weights of their pairs. A cell with few keeps them as they are."""
    # Far beyond the galaxies, a bright limit is a stand-in for none: such windows are kept too.
    reach = min(max(sample.low.bright, sample.low.mag - 30), sample.high.bright)
    ranges = (reach, sample.high.bright), (sample.low.faint, sample.high.faint)
    edges = [cell_edges(low, high, cell, breaks) for low, high in ranges]

    def pieces() -> Iterator[tuple[Ints, "Galaxies", tuple[Ints, Ints]]]:
        for part, galaxies in sample.chunks():
            index = part.start + np.flatnonzero(sort_onto(find_lines(sample), galaxies)[-1])
            some = sample.galaxies(index)
            yield index, some, (cell_of(edges[0], some.bright), cell_of(edges[1], some.faint))

    members = np.zeros([len(axis) - 1 for axis in edges], int)
    for _, _, cells in pieces():
        np.add.at(members, cells, 1)
    crowded = members > np.where(edges[0][1:, None] <= edges[1][None, :-1], TILE, ORDER**2)
    total, kept = Accumulator(edges, count, crowded), []
    for index, (_, bright, faint, weight), cells in pieces():
        group = np.zeros(len(index), np.int32) if groups is None else groups[index].astype(np.int32)
        many = crowded[cells] & (bright >= reach)
        total.add([bright[many], faint[many]], weight[many], group[many])
        kept.append(
            (bright[~many], faint[~many], (np.arange(count)[:, None] == group[~many]) * weight[~many])
        )
    nodes, weight = total.finish()
    one, other = (axis.reshape(-1, ORDER, ORDER) for axis in nodes)
    weight, apart = weight.reshape(count, -1, ORDER**2), one[:, -1, 0] < other[:, 0, 0] - 1e-6
    joint = np.repeat((one[apart, -1, :1] + other[apart, 0, :1]) / 2, ORDER, axis=1)
    tiles = (
        np.append(one[apart, :, 0], joint, axis=1).ravel(),
        np.append(joint, other[apart, 0], axis=1).ravel(),
    )
    # In other cells a node may have its ends in the wrong order, or equal; the mean of phi is symmetric in them.
    middle, half = (
        (one + other)[~apart].ravel() / 2,
        np.maximum(np.abs(other - one)[~apart].ravel() / 2, 1e-7),
    )
    close = middle - half, middle + half, weight[:, ~apart].reshape(count, -1)
    pairs = weight[:, apart].reshape(count, -1) if apart.any() else None
    return [(*tiles, np.zeros((count, len(tiles[0])))), *kept, close], pairs

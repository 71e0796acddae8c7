"""The terms of the likelihood: weighted magnitudes and weighted windows.

    ln L = sum_j a_j ln phi(m_j) - sum_j b_j ln integral of phi over window j + constant

With one term a galaxy this is the definition. With Chebyshev nodes for terms it is a summary, whose cost
does not depend on the number of galaxies. Both have one type, so one piece of code evaluates them.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from .arrays import CHUNK, Array, Floats, Ints, padded, standard_size
from .chebyshev import ORDER, Accumulator, cell_edges, cell_of
from .quadrature import PANELS, Mesh, make_mesh
from .windows import count_scattered, find_lines, log_width, sort_onto, sum_log_widths

if TYPE_CHECKING:
    from .sample import Galaxies, Sample

SUMMARY_BLOCK = 320
GALAXY_BLOCK = 2048
_FINE_CELL, _FINE_ORDER = (
    0.004,
    4,
)  # mag and nodes; the error for each galaxy is 1e-13 of the fourth derivative


class Level(NamedTuple):
    """A level of accuracy: the summary's cell width in magnitudes (None for a term a galaxy), and the mesh."""

    cell: float | None
    panels: int
    phase: float

    def mesh(self, sample: "Sample") -> Mesh:
        return make_mesh(sample.low.mag, sample.high.faint, self.panels, self.phase)


# Each level checks the one before it, so neighbours share no cell or panel edges.
LEVELS = (
    Level(0.5, PANELS, 0.0),
    Level(0.37, PANELS, 0.5),
    Level(0.12, PANELS, 0.2),
    Level(0.09, PANELS, 0.7),
    Level(0.07, 4 * PANELS, 0.4),
    Level(None, 4 * PANELS, 0.0),
    Level(None, 4 * PANELS, 0.6),
    Level(None, 16 * PANELS, 0.3),
    Level(None, 16 * PANELS, 0.8),
)
PER_GALAXY = next(level for level in LEVELS if level.cell is None)


class Block(NamedTuple):
    """Terms along the last axis. `bright` is None if every window is open."""

    mag: Array
    mag_weight: Array
    bright: Array
    faint: Array
    window_weight: Array


class Terms(NamedTuple):
    """A stack of equal blocks, of which the first `used` hold the terms, padded with zero weights."""

    blocks: Block
    used: Array
    constant: Array
    mesh: Mesh


def stack(block: Block, size: int, least: int = 1) -> tuple[Block, int]:
    """Cut terms into a standard number of blocks, at least `least`, and say how many are in use."""
    used = -(-max(block.mag.shape[-1], block.faint.shape[-1]) // size)
    count = standard_size(used, least)

    def cut(values: Array, fill: float | None = None) -> Array:
        return (
            None
            if values is None
            else padded(values, count * size, fill).reshape(*values.shape[:-1], count, size)
        )

    weights = cut(block.mag_weight, 0.0), cut(block.window_weight, 0.0)
    return Block(cut(block.mag), weights[0], cut(block.bright), cut(block.faint), weights[1]), used


def galaxy_block(galaxies: "Galaxies", two_limits: bool) -> Block:
    """One term a galaxy."""
    return Block(
        galaxies.mag,
        galaxies.weight,
        galaxies.bright if two_limits else None,
        galaxies.faint,
        galaxies.weight,
    )


def make_terms(sample: "Sample", level: Level, breaks: tuple[float, ...] = (), least: int = 1) -> Terms:
    """The sample's terms at a level of accuracy, for a function that is smooth between `breaks`."""
    if level.cell is None:
        blocks, used = stack(galaxy_block(sample.galaxies(), sample.two_limits), GALAXY_BLOCK, least)
        return Terms(blocks, np.asarray(used), np.zeros(()), level.mesh(sample))
    cell = level.cell
    block, constant = sample.cached(("summary", cell, breaks), lambda: summarise(sample, cell, breaks))
    blocks, used = stack(block, SUMMARY_BLOCK, least)
    return Terms(blocks, np.asarray(used), np.asarray(constant), level.mesh(sample))


def summarise(
    sample: "Sample", cell: float, breaks: tuple[float, ...] = (), groups: Ints | None = None
) -> tuple[Block, float]:
    """Summarise a sample in cells no wider than `cell`; return the terms and the constant.

    What is interpolated for a window is ln of the mean of phi over it, which stays smooth as the window
    closes; the widths go into the constant. With `groups`, a label from 0 for each galaxy, the weights gain
    a leading axis with a row for each group.
    """
    count = 1 if groups is None else int(groups.max()) + 1
    cuts, lines = np.asarray(breaks, float), find_lines(sample)
    # A sample may be summarised on first use, inside the user's own `jit`.
    with jax.enable_x64(True), jax.core.eval_context():
        axes = [Accumulator([edges], count) for edges in _axis_edges(sample, cell, cuts)]
        if groups is None and len(sample) > CHUNK // 2:
            for total, (points, weight) in zip(
                axes, sample.cached("reduced", lambda: _reduce(sample)), strict=True
            ):
                total.add(points, weight[0])
        else:
            _add_galaxies(sample, axes, groups)
        pieces = _scattered(sample, cell, cuts, groups, count) if count_scattered(sample) else []
        ((mag,), mag_weight), *along = (total.finish() for total in axes)
    pieces += [(*line.windows(t), weight) for line, ((t,), weight) in zip(lines, along, strict=True)]
    bright, faint, weight = (np.concatenate(column, axis=-1) for column in zip(*pieces, strict=True))
    constant = log_width(bright, faint) @ weight.sum(0) - sum_log_widths(sample)
    rows = 0 if groups is None else slice(None)
    return Block(mag, mag_weight[rows], bright if sample.two_limits else None, faint, weight[rows]), constant


def _axis_edges(sample: "Sample", cell: float, breaks: Floats) -> list[Floats]:
    """The cells of the magnitudes, and of each line of windows."""
    along = (cell_edges(line.low, line.high, cell, line.crossings(breaks)) for line in find_lines(sample))
    return [cell_edges(sample.low.mag, sample.high.mag, cell, breaks), *along]


def _add_galaxies(sample: "Sample", axes: list[Accumulator], groups: Ints | None) -> None:
    lines = find_lines(sample)
    alone = len(lines) == 1 and not count_scattered(sample)
    for part, galaxies in sample.chunks():
        group, weight = None if groups is None else groups[part], np.ascontiguousarray(galaxies.weight)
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


def _scattered(
    sample: "Sample", cell: float, breaks: Floats, groups: Ints | None, count: int
) -> list[tuple[Floats, Floats, Floats]]:
    """The windows that lie on no line. A cell with fewer of them than it has nodes keeps them as they are."""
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
    crowded = members > ORDER**2
    total, kept = Accumulator(edges, count, crowded), []
    for index, (_, bright, faint, weight), cells in pieces():
        group = np.zeros(len(index), np.int32) if groups is None else groups[index]
        many = crowded[cells] & (bright >= reach)
        total.add([bright[many], faint[many]], weight[many], group[many])
        kept.append(
            (bright[~many], faint[~many], (np.arange(count)[:, None] == group[~many]) * weight[~many])
        )
    # A node may have its ends in the wrong order, or equal; the mean of phi is symmetric in them.
    (one, other), weight = total.finish()
    half = np.maximum(np.abs(other - one) / 2, 1e-7)
    return [*kept, ((one + other) / 2 - half, (one + other) / 2 + half, weight)]

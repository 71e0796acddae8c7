"""The terms of the likelihood: weighted magnitudes and weighted windows.

    ln L = sum_j a_j ln phi(m_j) - sum_j b_j ln integral of phi over window j + constant

With one term a galaxy this is the definition. With Chebyshev nodes for terms it is a summary, whose cost
does not depend on the number of galaxies. Both have one type, so one piece of code evaluates them.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from .arrays import Array, Floats, Ints, padded, standard_size
from .chebyshev import ORDER, Accumulator, cell_edges, cell_of
from .quadrature import PANELS, Mesh, make_mesh
from .windows import Line, count_scattered, find_lines, sort_onto

if TYPE_CHECKING:
    from .sample import Galaxies, Sample

SUMMARY_BLOCK = 320
GALAXY_BLOCK = 2048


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
        mags = Accumulator([cell_edges(sample.low.mag, sample.high.mag, cell, cuts)], count)
        along = [Accumulator([cell_edges(a.low, a.high, cell, a.crossings(cuts))], count) for a in lines]
        plane = _Plane(sample, lines, cell, cuts, count)
        log_widths = 0.0
        for part, galaxies in sample.chunks():
            group = None if groups is None else groups[part]
            mags.add([galaxies.mag], galaxies.weight, group)
            *masks, scattered = sort_onto(lines, galaxies)
            for line, total, on in zip(lines, along, masks, strict=True):
                if on.any():
                    total.add([line.position(galaxies)], galaxies.weight * on, group)
            plane.add(galaxies, np.flatnonzero(scattered), group)
            if sample.two_limits:
                log_widths += (log_width(galaxies.bright, galaxies.faint) * galaxies.weight).sum()

        (mag,), mag_weight = mags.finish()
        pieces = plane.finish()
        for line, total in zip(lines, along, strict=True):
            (t,), weight = total.finish()
            pieces.append((*line.windows(t), weight))
    bright, faint, weight = (np.concatenate(column, axis=-1) for column in zip(*pieces, strict=True))
    constant = log_width(bright, faint) @ weight.sum(0) - log_widths
    rows = 0 if groups is None else slice(None)
    return Block(mag, mag_weight[rows], bright if sample.two_limits else None, faint, weight[rows]), constant


def log_width(bright: Floats, faint: Floats) -> Floats:
    """ln of each window's width; 0 for an open one."""
    return np.log(faint - bright, where=bright > -np.inf, out=np.zeros(len(faint)))


class _Plane:
    """The windows that lie on no line. A cell with fewer of them than it has nodes keeps them as they are."""

    def __init__(self, sample: "Sample", lines: list[Line], cell: float, breaks: Floats, groups: int) -> None:
        self._groups = groups
        self._kept: list[tuple[Floats, Floats, Floats]] = []
        self._total: Accumulator | None = None
        if not count_scattered(sample):
            return
        # Far beyond the galaxies, a bright limit is a stand-in for none: such windows are kept.
        self._reach = min(max(sample.low.bright, sample.low.mag - 30), sample.high.bright)
        self._edges = [
            cell_edges(self._reach, sample.high.bright, cell, breaks),
            cell_edges(sample.low.faint, sample.high.faint, cell, breaks),
        ]
        counts = np.zeros([len(axis) - 1 for axis in self._edges], int)
        for _, galaxies in sample.chunks():
            np.add.at(counts, self._cells(galaxies, np.flatnonzero(sort_onto(lines, galaxies)[-1])), 1)
        self._crowded = counts > ORDER**2
        if self._crowded.any():
            self._total = Accumulator(self._edges, groups, self._crowded)

    def _cells(self, galaxies: "Galaxies", index: Array) -> tuple[Ints, Ints]:
        return cell_of(self._edges[0], galaxies.bright[index]), cell_of(self._edges[1], galaxies.faint[index])

    def add(self, galaxies: "Galaxies", index: Ints, group: Ints | None) -> None:
        if not index.size:
            return
        crowded = self._crowded[self._cells(galaxies, index)] & (galaxies.bright[index] >= self._reach)
        many, few = index[crowded], index[~crowded]
        if self._total is not None and many.size:
            points = [galaxies.bright[many], galaxies.faint[many]]
            self._total.add(points, galaxies.weight[many], None if group is None else group[many])
        weight = np.zeros((self._groups, few.size))
        weight[0 if group is None else group[few], np.arange(few.size)] = galaxies.weight[few]
        self._kept.append((galaxies.bright[few], galaxies.faint[few], weight))

    def finish(self) -> list[tuple[Floats, Floats, Floats]]:
        if self._total is None:
            return self._kept
        # A node may have its ends in the wrong order, or equal; the mean of phi is symmetric in them.
        (one, other), weight = self._total.finish()
        half = np.maximum(np.abs(other - one) / 2, 1e-7)
        return [*self._kept, ((one + other) / 2 - half, (one + other) / 2 + half, weight)]

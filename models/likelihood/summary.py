"""A sample's terms for a smooth luminosity function: a Chebyshev summary, or the plain sum over galaxies.

A sum over 10^6 galaxies of anything that is smooth within 0.5 mag equals a weighted sum over 12 nodes in each such
cell, to about 1e-8. One pass over the galaxies makes a very fine summary, and every coarser one is made from that.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from phistar.models.data.sample import Galaxies, Sample
from phistar.models.likelihood.terms import TILE, Block, Points, Terms, Windows
from phistar.models.likelihood.window_lines import log_width, sort_onto, sum_log_widths, window_lines
from phistar.numerics.arrays import Array, Floats, Ints, padded, slices, standard_size
from phistar.numerics.chebyshev import ORDER, Accumulator, cell_edges, cell_of
from phistar.numerics.quadrature import FINE_PANELS, PANELS, Mesh, make_mesh

SUMMARY_BLOCK, GALAXY_BLOCK = 13 * TILE, 2048  # windows in a block
# Magnitudes and nodes of a cell of the finest summary. The error for a galaxy is 1e-13 of the fourth derivative.
_FINE_CELL, _FINE_ORDER = 0.004, 4


class Level(NamedTuple):
    """A level of accuracy. An integral is smoother than phi, so windows can stay summarised for longer."""

    cell: float | None  # the width in mag of the summary's cells for the points; None for a term a galaxy
    window_cell: float | None  # the same for the windows
    panels: int  # the least number in the mesh on which the windows are integrated
    phase: float  # the shift of that mesh, in panels

    def mesh(self, sample: Sample) -> Mesh:
        return make_mesh(sample.low.mag, sample.high.faint, self.panels, self.phase)


# Each level checks the one before it, so neighbours share no cell or panel edges.
LEVELS = (
    Level(0.5, 0.5, PANELS, 0.0),
    Level(0.37, 0.37, PANELS, 0.5),
    Level(0.12, 0.12, PANELS, 0.2),
    Level(0.09, 0.09, PANELS, 0.7),
    Level(0.07, 0.07, FINE_PANELS, 0.4),
    Level(None, 0.005, FINE_PANELS, 0.0),
    PER_GALAXY := Level(None, None, FINE_PANELS, 0.6),
    Level(None, None, 4 * FINE_PANELS, 0.3),
    Level(None, None, 4 * FINE_PANELS, 0.8),
)


def plain_sum(galaxies: Galaxies, two_limits: bool) -> Block:
    """Make a block with a point and a window for each galaxy."""
    mag, bright, faint, weight = galaxies
    return Block(Points(mag, weight), Windows(bright if two_limits else None, faint, weight))


def stack(block: Block, size: int, least: int = 1) -> tuple[Block, Array]:
    """Cut a block into a standard number of blocks of `size` windows, at least `least`, and count those in use."""
    points, windows = block
    lengths = points.mag.shape[-1], windows.faint.shape[-1]
    width = standard_size(-(-lengths[0] // max(-(-lengths[1] // size), 8)), size)  # points in a block
    used = max(-(-lengths[0] // width), -(-lengths[1] // size))
    count = standard_size(used, least)

    def cut(rows: Any, size: int, fill: float | None = None) -> Any:
        return None if rows is None else padded(rows, count * size, fill).reshape(*rows.shape[:-1], -1, size)

    weights = cut(windows.weight, size, 0.0), cut(windows.pair_weight, size // TILE * ORDER**2, 0.0)
    windows = Windows(cut(windows.bright, size), cut(windows.faint, size), *weights)
    return Block(Points(cut(points.mag, width), cut(points.weight, width, 0.0)), windows), np.asarray(used)


def make_terms(sample: Sample, level: Level, breaks: tuple[float, ...] = (), least: int = 1) -> Terms:
    """Make the terms at a level of accuracy, in `least` blocks or more, for phi smooth between `breaks`."""
    cell, constant, size = level.window_cell, 0.0, SUMMARY_BLOCK
    if level.cell is None:
        block, size = plain_sum(sample.galaxies(), sample.two_limits), GALAXY_BLOCK
        nodes = ORDER * (sample.high.faint - sample.low.faint) / (cell or 1e-300)
        if cell and nodes < len(sample) and not window_lines(sample)[1]:  # else it would not be shorter
            (_, windows), constant = summarise(sample, cell, breaks)
            block = block._replace(windows=windows)
    else:
        key = ("summary", level.cell, breaks)
        block, constant = sample.cached(key, lambda: summarise(sample, key[1], breaks))
    return Terms(*stack(block, size, least), np.asarray(constant), level.mesh(sample))


def summarise(
    sample: Sample, cell: float, breaks: tuple[float, ...] = (), groups: Ints | None = None
) -> tuple[Block, float]:
    """Summarise a sample in cells no wider than `cell`; return the points and windows, and the constant.

    What is interpolated for a window is ln of the mean of phi over it, which stays smooth as the window
    closes; the widths go into the constant. With `groups`, a label from 0 for each galaxy, the weights gain
    a leading axis with a row for each group.
    """
    count = 1 if groups is None else 1 + max(int(groups[part].max()) for part in slices(len(groups)))
    cuts, (lines, scattered) = np.asarray(breaks, float), window_lines(sample)
    # A sample may be summarised on first use, inside the user's own `jit`.
    with jax.enable_x64(True), jax.core.eval_context():
        axes = _axes(sample, cell, cuts, count)
        if groups is None:
            finest = sample.cached("finest", lambda: _finest(sample))
            for total, (nodes, weight) in zip(axes, finest, strict=True):
                total.add(nodes, weight[0])
        else:  # the finest summary of each of many groups would not fit in memory
            _add_galaxies(sample, axes, groups)
        pieces, pairs = _scattered(sample, cell, cuts, groups, count) if scattered else ([], None)
        ((mag,), mag_weight), *along = (total.finish() for total in axes)
    pieces += [(*line.windows(t), weight) for line, ((t,), weight) in zip(lines, along, strict=True)]
    bright, faint, weight = (np.concatenate(column, axis=-1) for column in zip(*pieces, strict=True))
    windows = Windows(bright if sample.two_limits else None, faint, weight, pairs)
    block = Block(Points(mag, mag_weight), windows)
    bright, faint, weight = windows.listed()
    if groups is None:
        block = block.reweighted([None if rows is None else rows[0] for rows in block.weights])
    return block, log_width(bright, faint) @ weight.sum(0) - sum_log_widths(sample)


def _axes(sample: Sample, cell: float, breaks: Floats, groups: int, order: int = ORDER) -> list[Accumulator]:
    """Start empty summaries of the magnitudes, and of the windows along each line."""
    ranges = [(sample.low.mag, sample.high.mag, breaks)]
    ranges += [(line.low, line.high, line.crossings(breaks)) for line in window_lines(sample)[0]]
    return [Accumulator([cell_edges(low, high, cell, at)], groups, order=order) for low, high, at in ranges]


def _add_galaxies(sample: Sample, axes: list[Accumulator], groups: Ints | None) -> None:
    """Add every galaxy's magnitude to the first of the `axes`, and its window to that of its line."""
    lines, scattered = window_lines(sample)
    for part, galaxies in sample.chunks():
        group = None if groups is None else groups[part].astype(np.int32)
        axes[0].add([galaxies.mag], weight := np.ascontiguousarray(galaxies.weight), group)
        alone = len(lines) == 1 and not scattered
        weights = [weight] if alone else [weight * on for on in sort_onto(lines, galaxies)]
        for line, total, own in zip(lines, axes[1:], weights, strict=False):
            total.add([line.position(galaxies)], own, group)


def _finest(sample: Sample) -> list[tuple[list[Floats], Floats]]:
    """Return the finest summary's nodes and weights, along each of `_axes`."""
    _add_galaxies(sample, axes := _axes(sample, _FINE_CELL, np.zeros(0), 1, _FINE_ORDER), None)
    return [total.finish() for total in axes]


def _scattered(
    sample: Sample, cell: float, breaks: Floats, groups: Ints | None, count: int
) -> tuple[list[tuple[Floats, Floats, Floats]], Floats | None]:
    """Summarise the windows on no line, except in cells with few. Return them and the weights of their pairs."""
    # Far beyond the galaxies, a bright limit is a stand-in for none: such windows are kept too.
    reach = min(max(sample.low.bright, sample.low.mag - 30), sample.high.bright)
    ranges = (reach, sample.high.bright), (sample.low.faint, sample.high.faint)
    edges = [cell_edges(low, high, cell, breaks) for low, high in ranges]

    def pieces() -> Iterator[tuple[Ints, Galaxies, tuple[Ints, Ints]]]:
        for part, galaxies in sample.chunks():
            index = np.flatnonzero(sort_onto(window_lines(sample)[0], galaxies)[-1])
            some = Galaxies(*(column[index] for column in galaxies))
            yield part.start + index, some, (cell_of(edges[0], some.bright), cell_of(edges[1], some.faint))

    rows, columns = (len(axis) - 1 for axis in edges)
    tallies = [np.bincount(i * columns + j, minlength=rows * columns) for *_, (i, j) in pieces()]
    members = np.sum(tallies, axis=0).reshape(rows, columns)
    crowded = members > np.where(edges[0][1:, None] <= edges[1][None, :-1], TILE, ORDER**2)
    total, kept = Accumulator(edges, count, crowded), []
    for index, (_, bright, faint, weight), cells in pieces():
        group = np.zeros(len(index), np.int32) if groups is None else groups[index].astype(np.int32)
        many = crowded[cells] & (bright >= reach)
        total.add([bright[many], faint[many]], weight[many], group[many])
        in_group = np.arange(count)[:, None] == group[~many]
        kept.append((bright[~many], faint[~many], in_group * weight[~many]))
    nodes, weight = total.finish()
    brights, faints = (axis.reshape(-1, ORDER, ORDER) for axis in nodes)
    weight, apart = weight.reshape(count, -1, ORDER**2), brights[:, -1, 0] < faints[:, 0, 0] - 1e-6
    joint = np.repeat((brights[apart, -1, :1] + faints[apart, 0, :1]) / 2, ORDER, axis=1)
    starts = np.append(brights[apart, :, 0], joint, axis=1).ravel()
    ends = np.append(joint, faints[apart, 0], axis=1).ravel()
    # In other cells a node may have its ends in the wrong order, or equal; the mean of phi is symmetric in them.
    middle = (brights + faints)[~apart].ravel() / 2
    half = np.maximum(np.abs(faints - brights)[~apart].ravel() / 2, 1e-7)
    close = middle - half, middle + half, weight[:, ~apart].reshape(count, -1)
    pairs = weight[:, apart].reshape(count, -1) if apart.any() else None
    return [(starts, ends, np.zeros((count, len(starts)))), *kept, close], pairs

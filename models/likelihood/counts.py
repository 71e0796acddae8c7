"""How many galaxies a survey would hold, for a luminosity function of unit scale.

The number per square degree is the integral of phi(M) V(M), where V(M) is the volume in which a galaxy of
magnitude M lies within the apparent limits. Where the limits vary, the area at each depth is unknown, but each
galaxy stands for an area in inverse proportion to the number expected at its own depth.
"""

from typing import NamedTuple

import numpy as np

from phistar.models.data.sample import Sample
from phistar.models.data.survey import Survey
from phistar.numerics.arrays import Array, Floats, Ints, padded, slices, standard_size
from phistar.numerics.quadrature import even_cells, gauss_pairs

_REACH = 8.0  # mag beyond the galaxies; a form that fits expects no galaxy farther out
_DEPTHS = 32  # classes of each limit that varies


def integration_nodes(low: float, high: float, breaks: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Nodes and weights, in a standard number, for integrals of a shape that is smooth between `breaks`."""
    nodes, weights = (part.ravel() for part in gauss_pairs(even_cells(low, high, 0.02, breaks)))
    size = standard_size(len(nodes), 4096)
    return padded(nodes, size), padded(weights, size, 0.0)


class Exposure(NamedTuple):
    """The survey's reach, for classes of galaxies with about the same apparent limits.

    Attributes:
        nodes: Absolute magnitudes.
        volumes: For each class, V(M) dM at the nodes, per square degree.
        weights: The sum of the raw weights, by field and class.
        squares: The sum of their squares.
    """

    nodes: Array
    volumes: Array
    weights: Array
    squares: Array

    @classmethod
    def of(cls, sample: Sample, survey: Survey, breaks: tuple[float, ...]) -> "Exposure":
        """Steps and splines, which have `breaks`, say nothing beyond them and are not extrapolated."""
        low, high = sample.low.mag - _REACH, sample.high.mag + _REACH
        if breaks:
            low, high = min(breaks[0], sample.low.mag), max(breaks[-1], sample.high.mag)
        geometry = survey.geometry
        nodes, widths = integration_nodes(
            max(low, geometry.abs_range[0]), min(high, geometry.abs_range[1]), breaks
        )
        limits, weights, squares = sample.cached("depths", lambda: _depths(sample, survey))
        volumes = [
            geometry.visible(geometry.distance[-1], bright - nodes, faint - nodes)[1]
            for bright, faint in limits
        ]
        return cls(nodes, np.array(volumes) * widths, weights, squares)


def _depths(sample: Sample, survey: Survey) -> tuple[Floats, Floats, Floats]:
    """The mean (bright, faint) limits of each class that holds galaxies, and its sums by field."""
    fields = 1 if sample.regions is None else len(sample.regions.names)
    columns = [np.broadcast_to(limit, len(sample)) for limit in (survey.mag_bright, survey.mag_faint)]
    ends = np.array(
        [
            [
                (limit[part].min(where=np.isfinite(limit[part]), initial=99), limit[part].max())
                for limit in columns
            ]
            for part in slices(len(sample))
        ]
    )
    ranges = list(zip(ends[..., 0].min(0), ends[..., 1].max(0), strict=True))
    shape = [_DEPTHS + 1 if np.ndim(limit) else 1 for limit in (survey.mag_bright, survey.mag_faint)]
    classes = shape[0] * shape[1]
    sums, totals = np.zeros((2, fields * classes)), np.zeros((3, classes))
    for part, galaxies in sample.chunks():
        values = [column[part] for column in columns]
        levels = [_level(value, *span, size) for value, span, size in zip(values, ranges, shape, strict=True)]
        depth = levels[0] * shape[1] + levels[1]
        cell = depth if sample.regions is None else sample.regions.index[part].astype(int) * classes + depth
        sums += [
            np.bincount(cell, (galaxies.weight * sample.mean_weight) ** k, fields * classes) for k in (1, 2)
        ]
        totals += [np.bincount(depth, value, classes) for value in (None, *values)]
    used = totals[0] > 0
    weights, squares = sums.reshape(2, fields, classes)[:, :, used]
    return (totals[1:, used] / totals[0, used]).T, weights, squares


def _level(limit: Floats, low: float, high: float, size: int) -> Ints:
    """Even classes from 1 up, and class 0 for no limit."""
    return np.searchsorted(np.linspace(low, max(low, high), size)[:-1], limit, side="right")

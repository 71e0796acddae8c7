"""A stand-in for a large weighted sample in sums with squared weights, whose size does not grow with N."""

import numpy as np

from phistar.models.data.sample import Galaxies, Sample
from phistar.numerics.arrays import Floats, Ints

_CELLS = (0.03, 0.03, 0.1)  # mag, in a galaxy's magnitude, its faint limit, and the width of its window
_SIDE = 1 << 16  # cells along each of those, at most


def merged(sample: Sample) -> Galaxies:
    """One galaxy at the centre of each small occupied cell, whose squared weight is the sum of theirs."""
    return sample.cached("merged", lambda: _merge(sample))


def _merge(sample: Sample) -> Galaxies:
    keys: Ints = np.zeros(0, int)
    sums: Floats = np.zeros((4, 0))
    for _, (mag, bright, faint, weight) in sample.chunks():
        columns, key = (mag, faint, faint - bright), 0
        for column, width in zip(columns, _CELLS, strict=True):
            key = key * 2 * _SIDE + np.floor(column / width).clip(-_SIDE, _SIDE - 1).astype(int)
        keys, cell = np.unique(np.concatenate([keys, key]), return_inverse=True)
        terms = (weight**2 * column for column in (1.0, *columns))
        sums = np.array([np.bincount(cell, np.concatenate(both)) for both in zip(sums, terms, strict=True)])
    mag, faint, width = sums[1:] / sums[:1]
    return Galaxies(mag, faint - width, faint, np.sqrt(sums[0]))

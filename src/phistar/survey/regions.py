"""`regions=`: the sky split into parts that hold equal numbers of galaxies."""

from collections.abc import Callable

import numpy as np

from phistar.errors import InputError
from phistar.numerics.arrays import Floats, Ints
from phistar.survey.io.columns import Table

SPLIT_ROWS = 1 << 19  # galaxies on which the boundaries are placed
_USUAL = {
    "ra": "ra raj2000 _raj2000 ra_j2000 ra_icrs radeg ra_deg target_ra alpha_j2000",
    "dec": "dec dej2000 _dej2000 decj2000 dec_j2000 de_icrs dedeg dec_deg decl de target_dec delta_j2000",
}


def coordinate(table: Table, option: str) -> str:
    """Find a usual name for "ra" or "dec" in the table. Without one, `Table.find` will list the columns."""
    return next(filter(table.has, _USUAL[option].split()), option)


def unit_vectors(ra: Floats, dec: Floats) -> Floats:
    """Turn N positions in degrees into points on the unit sphere, with shape (N, 3)."""
    ra, dec = np.radians(ra), np.radians(dec)
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=1)


def split_sky(galaxies: Floats, count: int) -> Callable[[Floats], Ints]:
    """Return a map from unit vectors to `count` compact regions that hold equal numbers of these galaxies.

    Each part is cut in two across its longest axis. The cuts are planes through unit vectors, so RA = 0 and
    the poles are not special.
    """

    def split(points: Floats, regions: range) -> Callable[[Floats], Ints]:
        if len(points) < len(regions):
            raise InputError(f"Too few galaxies have different positions for {count} regions. Ask for fewer.")
        if len(regions) == 1:
            return lambda vectors: np.full(len(vectors), regions[0], np.int32)
        axis = np.linalg.eigh(np.cov(points.T))[1][:, -1]
        axis *= np.sign(axis[np.argmax(np.abs(axis))])
        along, half = np.einsum("ij,j", points, axis), len(regions) // 2
        rank = round(len(points) * half / len(regions))
        middle = float(np.partition(along, [rank - 1, rank])[rank - 1 : rank + 1].mean())
        lower = split(points[along < middle], regions[:half])
        upper = split(points[along >= middle], regions[half:])

        def assign(vectors: Floats) -> Ints:
            index = np.empty(len(vectors), np.int32)
            if len(vectors):  # a chunk of a sorted catalogue misses most regions
                below = np.einsum("ij,j", vectors, axis) < middle
                index[below], index[~below] = lower(vectors[below]), upper(vectors[~below])
            return index

        return assign

    return split(galaxies, range(count))

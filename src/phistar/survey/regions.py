"""`regions=`: the sky split into parts that hold equal numbers of galaxies."""

from collections.abc import Callable, Sequence

import numpy as np

from phistar.errors import InputError
from phistar.numerics.arrays import Floats, Ints
from phistar.survey.io.columns import Table, matches

SPLIT_ROWS = 1 << 19  # galaxies on which the boundaries are placed
_USUAL = {
    "ra": "ra raj2000 _raj2000 ra_j2000 ra_icrs radeg ra_deg target_ra alpha_j2000",
    "dec": "dec dej2000 _dej2000 decj2000 dec_j2000 de_icrs dedeg dec_deg decl de target_dec delta_j2000",
}


def coordinate(table: Table, option: str) -> str:
    """The column that has a usual name for "ra" or "dec"."""
    usual = (name for name in _USUAL[option].split() if matches(name, table.columns))
    return next(usual, option)  # without one, `Table.find` lists the columns


def _vectors(ra: Floats, dec: Floats) -> Floats:
    ra, dec = np.radians(ra), np.radians(dec)
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=1)


def split_sky(ra: Floats, dec: Floats, count: int) -> Callable[[Floats, Floats], Ints]:
    """Return a map from positions to `count` compact regions that hold equal numbers of these galaxies.

    Each part is cut in two across its longest axis. The cuts are planes through unit vectors, so RA = 0 and
    the poles are not special.
    """
    cuts: dict[range, tuple[Floats, float]] = {}

    def place(points: Floats, regions: range) -> None:
        if len(points) < len(regions):
            raise InputError(f"Too few galaxies have different positions for {count} regions. Ask for fewer.")
        if len(regions) == 1:
            return
        axis = np.linalg.eigh(np.cov(points.T))[1][:, -1]
        axis *= np.sign(axis[np.argmax(np.abs(axis))])
        along = _project(points, axis)
        first, second = _halves(regions)
        rank = round(len(points) * len(first) / len(regions))
        middle = float(np.partition(along, [rank - 1, rank])[rank - 1 : rank + 1].mean())
        cuts[regions] = axis, middle
        place(points[along < middle], first)
        place(points[along >= middle], second)

    def assign(ra: Floats, dec: Floats) -> Ints:
        points, index = _vectors(ra, dec), np.empty(len(ra), np.int32)
        pending = [(np.arange(len(ra)), range(count))]
        while pending:
            rows, regions = pending.pop()
            if len(regions) == 1:
                index[rows] = regions[0]
            elif len(rows):
                axis, middle = cuts[regions]
                below = _project(points[rows], axis) < middle
                pending += zip((rows[below], rows[~below]), _halves(regions), strict=True)
        return index

    place(_vectors(ra, dec), range(count))
    return assign


def _project(points: Floats, axis: Floats) -> Floats:
    along: Floats = np.einsum("ij,j", points, axis)
    return along


def _halves(regions: range) -> Sequence[range]:
    return regions[: len(regions) // 2], regions[len(regions) // 2 :]

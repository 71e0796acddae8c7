"""Fields on the sky: from a column of labels, or by splitting the galaxies into equal parts."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from phistar.errors import InputError
from phistar.numerics.arrays import Floats, Ints
from phistar.survey.io.columns import Labels, Table, matches

MAX_FIELDS = 10_000
SPLIT_ROWS = 1 << 19  # galaxies on which the boundaries are placed
_USUAL = {
    "ra": ["ra", "raj2000", "_raj2000", "ra_j2000", "ra_icrs", "radeg", "ra_deg", "target_ra", "alpha_j2000"],
    "dec": [
        *["dec", "dej2000", "_dej2000", "decj2000", "dec_j2000", "de_icrs", "dedeg", "dec_deg", "decl", "de"],
        *["target_dec", "delta_j2000"],
    ],
}


def coordinate(table: Table, option: str) -> str:
    """The column that has a usual name for "ra" or "dec"."""
    for name in _USUAL[option]:
        if matches(name, table.columns):
            return name
    return option  # `Table.find` then lists the columns


class FieldLabels:
    """The fields of a table and their areas, gathered from every row, whether or not it passes the cuts."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._codes: dict[str, int] = {}
        self._areas = np.full(MAX_FIELDS, np.nan)

    def add(self, labels: Labels, areas: Floats | None, start: int) -> Ints:
        """Number the fields of a chunk in order of appearance, with -1 for no label."""
        codes = np.full(len(labels.names), -1, np.int32)
        for position in np.flatnonzero(np.bincount(labels.codes)):
            if (name := labels.names[position]) and not re.fullmatch(r"-99+(\.[09]*)?", name):
                codes[position] = self._codes.setdefault(name, len(self._codes))
        if len(self._codes) > MAX_FIELDS:
            raise InputError(
                f"Column {self._column!r} has more than {MAX_FIELDS} different labels, the most that --field takes."
            )
        index = codes[labels.codes]
        if areas is not None:
            rows = np.flatnonzero((index >= 0) & (areas > 0) & np.isfinite(areas))
            new = rows[np.isnan(self._areas[index[rows]])][::-1]
            self._areas[index[new]] = areas[new]
            for row in rows[~np.isclose(areas[rows], self._areas[index[rows]], rtol=1e-6, atol=0)][:1]:
                raise InputError(
                    f"Row {start + row + 1} gives field {list(self._codes)[index[row]]!r} an area of {areas[row]:g}, "
                    f"but an earlier row gives {self._areas[index[row]]:g}. A field has one area: correct the row."
                )
        return index

    def finish(self) -> tuple[tuple[str, ...], Ints, Floats]:
        """The names in natural order, the new number of each old one, and the areas (NaN where none was given)."""
        names = sorted(self._codes, key=_natural)
        spellings: dict[str, str] = {}
        for name in names:
            if (other := spellings.setdefault(" ".join(name.casefold().split()), name)) != name:
                raise InputError(
                    f"Column {self._column!r} has both {other!r} and {name!r}. Spell each field in one way."
                )
        old = np.array([self._codes[name] for name in names], np.intp)
        return tuple(names), np.argsort(old).astype(np.int32), self._areas[old]


def _natural(name: str) -> list[tuple[int, str]]:
    """A key that puts 'G9' before 'G12'."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]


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

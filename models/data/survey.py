"""The survey as the user declared it, and the volumes that follow. Every density and mock takes its volumes from here.

A survey is a list of fields. Each has an area, apparent limits and a range of distance, whether or not it holds a
galaxy. Fields with the same limits and range have the same "depth", and share their volumes per square degree.

    Vmax(M) = sum over fields of area x (volume per square degree in which M lies within the field's limits)
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phistar.numerics.arrays import Floats, Ints, positions_by_label

FULL_SKY = 41252.96124941927  # square degrees


class Depth(NamedTuple):
    """The apparent limits (`bright` is -inf for none) and the range of distance of a field, or of each of many."""

    bright: Floats
    faint: Floats
    near: Floats
    far: Floats


@dataclass(frozen=True)
class Survey:
    """Where galaxies were looked for, in plain arrays, so that volumes need no cosmology library.

    Attributes:
        distance: Rising redshifts (or Mpc) over the whole range, close enough to interpolate linearly.
        volume: The comoving Mpc^3 per square degree between the near end and each distance.
        offsets: Two rows: the least and the greatest m - M at each distance, which is the distance modulus plus
            the K-correction less evolution. The rows differ only if each galaxy has a K-correction of its own.
        abs_range: The (bright, faint) cut in absolute magnitude; infinite where there is none.
        fields: The limits and range of each field. Where limits vary within a field, these are its tightest.
        areas: The square degrees of each field, if known. Fields of unknown areas count as one.
    """

    distance: Floats
    volume: Floats
    offsets: Floats
    abs_range: tuple[float, float]
    fields: Depth
    areas: Floats | None = None

    @property
    def area(self) -> float | None:
        """The square degrees of the whole survey, if known."""
        return None if self.areas is None else float(self.areas.sum())

    @cached_property
    def depths(self) -> tuple[list[Depth], Ints]:
        """The distinct depths, and each field's position among them."""
        rows, of_field = np.unique(np.column_stack(self.fields), axis=0, return_inverse=True)
        return [Depth(*row) for row in rows], of_field.ravel()

    def windows(self, depth: Depth) -> tuple[Floats, Floats]:
        """Return, at each distance, the brightest and faintest M that is within the apparent limits for any K."""
        faint = depth.faint - self.offsets[1]
        return np.minimum(depth.bright - self.offsets[0], faint), faint

    def volume_to(self, depth: Depth, distance: Floats | float) -> Floats:
        """Interpolate `volume` at each distance, clipped to the range of this depth."""
        return np.asarray(np.interp(np.clip(distance, depth.near, depth.far), self.distance, self.volume))

    def vmax(self, depth: Depth, mag: Floats, nearer_than: Floats | float = np.inf) -> Floats:
        """Return the Mpc^3 per square degree in which each absolute magnitude would be seen at this depth."""
        ends = self.volume_to(depth, 0.0), self.volume_to(depth, nearer_than)

        def reaching(limit: Floats) -> Floats:
            """The volume where the limit is fainter than `mag`. Evolution or K can make it turn back with distance."""
            deepens, total = np.diff(limit) > 0, np.zeros(np.broadcast(mag, nearer_than).shape)
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(deepens)) + 1), len(deepens)]):
                sign, part = 1 if deepens[start] else -1, slice(start, stop + 1)
                crossing = np.interp(sign * mag, sign * limit[part], self.volume[part])
                end = self.volume[stop if deepens[start] else start]
                total += np.abs(np.clip(end, *ends) - np.clip(crossing, *ends))
            return total

        bright, faint = self.windows(depth)
        volume = reaching(faint) - (reaching(bright) if depth.bright > -np.inf else 0.0)
        return np.maximum(volume, 0.0) * ((mag >= self.abs_range[0]) & (mag <= self.abs_range[1]))

    def total_vmax(self, mag: Floats) -> Floats:
        """Sum `vmax` over the fields: in Mpc^3, or per square degree if the area is unknown."""
        depths, of_field = self.depths
        areas = np.bincount(of_field, self.areas)
        return sum((area * self.vmax(depth, mag) for depth, area in zip(depths, areas, strict=True)), 0 * mag)

    def share_nearer(self, field: Ints, mag: Floats, distance: Floats) -> Floats:
        """Return each galaxy's V / Vmax in its field, or NaN if Vmax is 0. `distance` may have a leading axis."""
        depths, of_field = self.depths
        share, own = np.full(distance.shape, np.nan), of_field[field]
        for some in positions_by_label(own):
            depth = depths[own[some[0]]]
            vmax = self.vmax(depth, mag[some])
            # A galaxy at its limit and at an end of the range has no volume but rounding.
            vmax = np.where(vmax > 1e-6 * self.volume[1], vmax, np.nan)
            share[..., some] = self.vmax(depth, mag[some], distance[..., some]) / vmax
        return share

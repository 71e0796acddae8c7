"""A survey's geometry as plain arrays, so that volumes and mocks need no cosmology library."""

from dataclasses import dataclass
from itertools import pairwise

import equinox as eqx
import numpy as np

from phistar.numerics.arrays import Array, Floats

FULL_SKY = 41252.96124941927  # square degrees


class Geometry(eqx.Module):
    """The line of sight, tabulated finely enough to interpolate linearly.

    Attributes:
        distance: Rising redshifts (or Mpc, in Euclidean space), from one end of the range to the other.
        offset: m - M at each distance: the distance modulus, the mean K-correction and evolution.
        volume: Comoving Mpc^3 per square degree between the near end and each distance.
        abs_range: The (bright, faint) cut in absolute magnitude; infinite where there is none.
    """

    distance: Floats
    offset: Floats
    volume: Floats
    abs_range: tuple[float, float] = (-float("inf"), float("inf"))

    def visible(self, distance: Array, least: Array, most: Array) -> tuple[Floats, Floats]:
        """V and Vmax per square degree: where m - M is from `least` to `most`, nearer than `distance` and in all.

        Evolution or a negative K-correction can make m - M fall with distance, so each monotonic stretch is added.
        """
        falling = np.diff(self.offset) < 0
        turns = [0, *(np.flatnonzero(np.diff(falling)) + 1), len(falling)]
        own = np.interp(distance, self.distance, self.volume)
        nearer, total = np.zeros((2, *np.shape(most)))
        for start, stop in pairwise(turns):
            offset, volume = self.offset[start : stop + 1], self.volume[start : stop + 1]
            if falling[start]:
                near, far = np.interp(-most, -offset, volume), np.interp(-least, -offset, volume)
            else:
                near, far = np.interp(least, offset, volume), np.interp(most, offset, volume)
            nearer += np.clip(own, near, far) - near
            total += far - near
        return nearer, total


@dataclass(frozen=True)
class Survey:
    """Where the galaxies of a sample lie and how they were selected.

    Attributes:
        geometry: The line of sight.
        distance: Each galaxy's place on `geometry.distance`.
        mag: Each galaxy's apparent magnitude.
        mag_faint: The apparent faint limit: a 0-d array, or one value a galaxy.
        mag_bright: The apparent bright limit likewise, -inf where there is none.
        area: Square degrees, if known.
    """

    geometry: Geometry
    distance: Floats
    mag: Floats
    mag_faint: Floats
    mag_bright: Floats
    area: float | None = None

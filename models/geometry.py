"""A survey's geometry as plain arrays, so that volumes and mocks need no cosmology library."""

from dataclasses import dataclass

import equinox as eqx

from .arrays import Floats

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

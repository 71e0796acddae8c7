"""The line of sight: m - M and volume against redshift, or against distance in Euclidean space."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, polynomial

from phistar.errors import InputError
from phistar.models.data.survey import FULL_SKY, Geometry
from phistar.numerics.arrays import Floats
from phistar.survey.options import flag, interval, number, numbers, one_of, refuse

LIGHT_SPEED = 299792.458  # km/s
MAX_REDSHIFT = 30.0
MAX_DISTANCE = 1e6  # Mpc
POINTS = 2048
NEAREST = 1e-7  # where a range that starts at 0 really starts, as a fraction of its far end


@lru_cache(maxsize=16)
def _comoving_series(h0: float, omega_m: float, far: float) -> Chebyshev:
    """Astropy's comoving distance over x, against x = ln(1 + z). The ratio is smooth down to z = 0."""
    from astropy.cosmology import FlatLambdaCDM

    cosmology = FlatLambdaCDM(H0=h0, Om0=omega_m, Tcmb0=0)
    series = Chebyshev.interpolate(
        lambda x: cosmology.comoving_distance(np.expm1(x)).to_value("Mpc") / x,
        48,
        domain=[0, math.log1p(max(far, 0.5))],
    )
    return series.trim(1e-11 * series.coef[0])


@dataclass(frozen=True)
class LineOfSight:
    """What turns an apparent magnitude into an absolute one. `line_of_sight` makes it from options.

    Attributes:
        near: The near end of the range: a redshift, or Mpc in Euclidean space. It is above 0.
        far: The far end.
        cosmology: (H0, Omega_m) of a flat universe, or None for Euclidean space.
        k_poly: C0, C1, ... of the K-correction C0 + C1 z + ...
        evolution: Q, in mag per unit redshift.
        pivot: The redshift at which the evolution term vanishes.
        abs_range: The (bright, faint) cut in absolute magnitude.
    """

    near: float
    far: float
    cosmology: tuple[float, float] | None = None
    k_poly: tuple[float, ...] = ()
    evolution: float = 0.0
    pivot: float = 0.0
    abs_range: tuple[float, float] = (-math.inf, math.inf)

    def _comoving(self, distance: Floats) -> Floats:
        if self.cosmology is None:
            return distance
        x = np.log1p(distance)
        result: Floats = x * _comoving_series(*self.cosmology, self.far)(x)
        return result

    def offset(self, distance: Any) -> Floats:
        """m - M = DM + K(z) - Q (z - Z0), at redshifts (or Mpc) above 0 and up to the far end."""
        distance = np.asarray(distance, dtype=np.float64)
        stretch = 1.0 if self.cosmology is None else 1 + distance
        offset: Floats = 5 * np.log10(stretch * self._comoving(distance)) + 25
        if self.k_poly:
            offset = offset + polynomial.polyval(distance, self.k_poly)
        if self.evolution:
            offset = offset - self.evolution * (distance - self.pivot)
        return offset

    def geometry(self, mean_k: Callable[[Floats], Floats] | None = None) -> Geometry:
        """Tabulate the range. `mean_k` is the mean of per-galaxy K-corrections at each distance."""
        # Even steps in magnitude, except very near the observer, where there is no volume to resolve.
        soft = 2e-5 * self.far
        distance = np.geomspace(self.near + soft, self.far + soft, POINTS) - soft
        distance[[0, -1]] = self.near, self.far
        volume = 4 * math.pi / 3 / FULL_SKY * self._comoving(distance) ** 3
        offset = self.offset(distance) + (0.0 if mean_k is None else mean_k(distance))
        return Geometry(distance, offset, volume - volume[0], self.abs_range)

    def conventions(self) -> dict[str, Any]:
        """What the magnitudes and volumes mean, in words."""
        little_h = self.cosmology is not None and self.cosmology[0] == 100
        return {
            "magnitude": "M - 5 log h" if little_h else "M",
            "volume": "h^-3 Mpc^3" if little_h else "Mpc^3",
            "cosmology": "none (Euclidean space, distances as given)"
            if self.cosmology is None
            else "flat, H0 = {:g} km/s/Mpc, Omega_m = {:g}".format(*self.cosmology),
            "k_correction": f"K = {polynomial_text(self.k_poly)}" if any(self.k_poly) else "no K-correction",
            "evolution": f"Q = {self.evolution:g} mag per unit redshift, about z = {self.pivot:g}"
            if self.evolution
            else "no evolution",
        }


def polynomial_text(coefficients: Any, variable: str = "z") -> str:
    """Word C0 + C1 z + C2 z^2 + ..."""
    powers = ["", f" {variable}", *(f" {variable}^{n}" for n in range(2, len(coefficients)))]
    terms = [f"{value:g}{power}" for value, power in zip(coefficients, powers, strict=False) if value]
    return " + ".join(terms).replace("+ -", "- ") or "0"


def line_of_sight(
    *,
    z_range: Any = None,
    distance_range: Any = None,
    h0: Any = None,
    omega_m: Any = None,
    k_poly: Any = None,
    evolution: Any = None,
    pivot: Any = None,
    abs_range: Any = None,
) -> LineOfSight:
    """Check the options of `read_catalog` that describe the line of sight. None means not given.

    `z_range` gives a flat universe, by default with H0 = 100 and Omega_m = 0.3. `distance_range` gives
    Euclidean space, where the options that need a redshift are refused.
    """
    option = one_of(z_range=z_range, distance_range=distance_range)
    near, far = interval(option, distance_range if z_range is None else z_range)
    if near < 0 or far > (MAX_DISTANCE if z_range is None else MAX_REDSHIFT):
        limits = (
            f"{MAX_DISTANCE:g} Mpc"
            if z_range is None
            else f"{MAX_REDSHIFT:g}. It is a redshift, also with --cz: divide km/s by {LIGHT_SPEED}"
        )
        raise InputError(f"{flag(option)} {near:g} {far:g} must lie between 0 and {limits}.")
    near = near or NEAREST * far
    cut = (-math.inf, math.inf) if abs_range is None else interval("abs_mag_range", abs_range)
    if z_range is None:
        reason = "needs redshifts, but with distances space is Euclidean. Leave it out, or use redshifts."
        refuse(reason, h0=h0, omega_m=omega_m, k_poly=k_poly, evolution=evolution, pivot=pivot)
        return LineOfSight(near, far, abs_range=cut)

    rate = 0.0 if evolution is None else number("evolution", evolution, -20, 20)
    if (rate and pivot is None) or (evolution is None and pivot is not None):
        raise InputError("--evolution Q and --pivot Z0 go together: M gains Q (z - Z0). Give both.")
    return LineOfSight(
        near,
        far,
        (
            100.0 if h0 is None else number("h0", h0, 10, 200),
            0.3 if omega_m is None else number("omega_m", omega_m, 0, 1),
        ),
        ()
        if k_poly is None
        else tuple(number("k_poly", value, -1e5, 1e5) for value in numbers("k_poly", k_poly)),
        rate,
        0.0 if pivot is None else number("pivot", pivot, 0, MAX_REDSHIFT),
        cut,
    )

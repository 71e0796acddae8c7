"""The line of sight: m - M and volume against redshift, or against luminosity distance."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial import Chebyshev, polynomial

from phistar.errors import InputError
from phistar.models.data.survey import FULL_SKY, Depth, Survey
from phistar.numerics.arrays import Floats
from phistar.survey.options import MAX_REDSHIFT, SurveyOptions
from phistar.survey.parsing import number

LIGHT_SPEED = 299792.458  # km/s
MAX_DISTANCE = 1e6  # Mpc
POINTS = 2048
NEAREST = 1e-7  # where a range that starts at 0 really starts, as a fraction of its far end


@lru_cache(maxsize=16)
def _comoving_series(h0: float, omega_m: float, far: float) -> Chebyshev:
    """Interpolate astropy's comoving Mpc over x, against x = ln(1 + z). The ratio is smooth down to z = 0."""
    from astropy.cosmology import FlatLambdaCDM

    comoving = FlatLambdaCDM(H0=h0, Om0=omega_m, Tcmb0=0).comoving_distance
    domain = [0, math.log1p(max(far, 0.5))]
    series = Chebyshev.interpolate(lambda x: comoving(np.expm1(x)).to_value("Mpc") / x, 48, domain)
    return series.trim(1e-11 * series.coef[0])


@dataclass(frozen=True)
class LineOfSight:
    """A range of distance, with the cosmology and corrections that turn apparent magnitudes into absolute ones.

    Attributes:
        near, far: The ends of the range, above 0.
        in_mpc: Whether they, and every other distance, are luminosity distances rather than redshifts.
        cosmology: (H0, Omega_m) of a flat universe, or None for Euclidean space.
        options: They hold the K-correction, the evolution and the cut in absolute magnitude.
    """

    near: float
    far: float
    in_mpc: bool
    cosmology: tuple[float, float] | None
    options: SurveyOptions

    @classmethod
    def of(cls, options: SurveyOptions, extent: tuple[float, float], in_mpc: bool = False) -> "LineOfSight":
        """Redshifts have H0 = 100 and Omega_m = 0.3 by default. Distances lie in Euclidean space unless H0 is given."""
        near, far = extent
        cosmology = None
        if options.h0 or not in_mpc:
            h0 = number("h0", 100 if options.h0 is None else options.h0, 10, 200)
            cosmology = h0, 0.3 if options.omega_m is None else options.omega_m
        reason = "needs redshifts, but with distances space is Euclidean. Give --h0 too, or leave it out."
        options.refuse(cosmology is None, reason, "omega_m", "k_poly", "evolution", "pivot")
        for coefficient in options.k_poly or ():
            number("k_poly", coefficient, -1e5, 1e5)
        most, hint = MAX_REDSHIFT, f". It is a redshift, also with --cz: divide km/s by {LIGHT_SPEED}"
        if in_mpc:
            most, hint = MAX_DISTANCE if cosmology is None else _redshift_table(*cosmology)[0][-1], " Mpc"
        if near < 0 or far > most:
            option = "--distance-range" if in_mpc else "--z-range"
            raise InputError(f"{option} {near:g} {far:g} must lie between 0 and {most:g}{hint}.")
        return cls(near or NEAREST * far, far, in_mpc, cosmology, options)

    @property
    def abs_range(self) -> tuple[float, float]:
        """The (bright, faint) cut in absolute magnitude."""
        return self.options.abs_mag_range or (-math.inf, math.inf)

    def _locate(self, distance: Floats) -> tuple[Floats, Floats]:
        """Return the redshift and the luminosity distance in Mpc. Euclidean space has no redshift."""
        if self.cosmology is None:
            return 0 * distance, distance
        if self.in_mpc:
            return distance * np.interp(distance, *_redshift_table(*self.cosmology)), distance
        x = np.log1p(distance)
        return distance, (1 + distance) * x * _comoving_series(*self.cosmology, self.far)(x)

    def offset(self, distance: Floats) -> Floats:
        """m - M = DM + K(z) - Q (z - Z0), at distances above 0 and up to the far end."""
        (z, luminosity_distance), options = self._locate(distance), self.options
        offset: Floats = 5 * np.log10(luminosity_distance) + 25
        if options.k_poly:
            offset += polynomial.polyval(z, options.k_poly)
        if options.evolution:
            offset -= options.evolution * (z - (options.pivot or 0.0))
        return offset

    @property
    def grid(self) -> Floats:
        """Distances at even steps in magnitude, except very near the observer, where there is no volume to resolve."""
        distance = np.geomspace(self.near + (soft := 2e-5 * self.far), self.far + soft, POINTS) - soft
        distance[[0, -1]] = self.near, self.far
        return distance

    def survey(self, fields: Depth, areas: Floats | None, own_k: Floats | None = None) -> Survey:
        """Declare a survey of these fields. `own_k` has a column's least and greatest K at each point of `grid`."""
        z, luminosity_distance = self._locate(distance := self.grid)
        volume = 4 * math.pi / 3 / FULL_SKY * (luminosity_distance / (1 + z)) ** 3
        offsets = self.offset(distance) + (np.zeros((2, 1)) if own_k is None else own_k)
        return Survey(distance, volume - volume[0], offsets, self.abs_range, fields, areas)

    def conventions(self) -> dict[str, str]:
        """Say in words what the magnitudes and volumes mean."""
        little_h, options = self.cosmology is not None and self.cosmology[0] == 100, self.options
        powers = {0: "", 1: " z"}
        terms = [f"{c:g}{powers.get(n, f' z^{n}')}" for n, c in enumerate(options.k_poly or ()) if c]
        words = {
            "magnitude": "M - 5 log h" if little_h else "M",
            "volume": "h^-3 Mpc^3" if little_h else "Mpc^3",
            "cosmology": "none (Euclidean space, distances as given)",
            "k_correction": f"K = {' + '.join(terms)}".replace("+ -", "- ") if terms else "no K-correction",
            "evolution": "no evolution",
        }
        if self.cosmology:
            words["cosmology"] = "flat, H0 = {:g} km/s/Mpc, Omega_m = {:g}".format(*self.cosmology)
        if q := options.evolution:
            words["evolution"] = f"Q = {q:g} mag per unit redshift, about z = {options.pivot:g}"
        return words


@lru_cache(maxsize=16)
def _redshift_table(h0: float, omega_m: float) -> tuple[Floats, Floats]:
    """Tabulate rising luminosity distances D and the ratio z / D, which can be interpolated linearly."""
    x = np.linspace(1e-9, math.log1p(MAX_REDSHIFT), 1 << 14)
    distance = np.exp(x) * x * _comoving_series(h0, omega_m, MAX_REDSHIFT)(x)
    return distance, np.expm1(x) / distance

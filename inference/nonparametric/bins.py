"""Bins of absolute magnitude for the cross-checks, cut to the range that an estimator can measure."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phistar.errors import InputError
from phistar.models.data.sample import Sample
from phistar.numerics.arrays import Floats, Ints, as_floats

MAX_BINS = 2000


@dataclass(frozen=True)
class Binned:
    """A luminosity function in bins.

    Attributes:
        low: The bright end of the part of each bin that was measured; NaN if none was, like the rest.
        high: The faint end of that part.
        counts: The galaxies used in each bin.
        phi: The mean over that part, per magnitude. It is 0 in an empty bin.
        error: Its standard error; NaN in an empty bin.
    """

    low: Floats
    high: Floats
    counts: Ints
    phi: Floats
    error: Floats

    @property
    def centres(self) -> Floats:
        """The middle of each bin's measured part, in absolute magnitude."""
        return (self.low + self.high) / 2

    def scaled(self, factor: float) -> "Binned":
        """Return a copy with `phi` and `error` multiplied by `factor`."""
        return replace(self, phi=self.phi * factor, error=self.error * factor)

    def as_shape(self) -> "Binned":
        """Return a copy whose `phi` integrates to 1 over the measured parts."""
        total = float(np.nansum(self.phi * (self.high - self.low)))
        return self.scaled(1 / total if total > 0 else np.nan)


def per_magnitude(edges: Floats, limits: Floats, counts: Ints, sums: Floats, errors: Floats) -> Binned:
    """Divide each bin's sum and error by the width of its part between the two `limits`."""
    low, high = np.maximum(edges[:-1], limits[0]), np.minimum(edges[1:], limits[1])
    low, high = np.where(high - low > 1e-6, [low, high], np.nan)
    return Binned(low, high, counts, sums / (high - low), np.where(counts > 0, errors, np.nan) / (high - low))


def bin_index(edges: Floats, mag: Floats, faintest: float) -> Ints:
    """Each magnitude's bin, or the number of bins if it has none.

    Bins hold their bright edge. A galaxy at `faintest`, the end of what can be measured, is in the bin before.
    """
    nudged = np.minimum(mag, min(faintest, edges[-1]) - 1e-6)
    index = np.searchsorted(edges, nudged, side="right") - 1
    return np.where((index < 0) | (mag > edges[-1]), len(edges) - 1, index)


def choose_edges(sample: Sample, given: Any) -> Floats:
    """Check the user's edges, or lay bins at round magnitudes over the whole sample."""
    if given is None:
        brightest, faintest = sample.low.mag, sample.high.mag
        width = 0.25 if len(sample) >= 10_000 else 0.5
        while width > 0.1 and faintest - brightest < 5 * width:
            width /= 2
        first = np.floor(brightest / width)
        given = width * np.arange(first, max(np.ceil(faintest / width), first + 1) + 1)
    edges, most = as_floats("edges", given), MAX_BINS + 1
    if edges.ndim != 1 or not 2 <= edges.size <= most:
        raise InputError(f"edges must list from 2 to {most} absolute magnitudes, not shape {edges.shape}.")
    if not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
        raise InputError("edges must be finite and rise from the brightest magnitude to the faintest.")
    if edges[0] > sample.high.mag or edges[-1] < sample.low.mag:
        raise InputError(
            f"edges run from {edges[0]:g} to {edges[-1]:g} and miss every galaxy. "
            f"Give absolute magnitudes between {sample.low.mag:g} and {sample.high.mag:g}."
        )
    return edges

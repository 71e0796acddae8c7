"""The window that a field's galaxies share, when each has a limit or a K-correction of its own.

The area at each depth is then unknown, and so is the share of galaxies with each K. But a galaxy that lies within the
tightest limit, even with the greatest K of its redshift, would have been seen whatever its own. Counting only those
needs no model of either.
"""

import numpy as np
from numpy.polynomial import Polynomial

from phistar.numerics.arrays import Floats

_SHALLOW_AREA = (
    0.005  # the share of a field that may be shallower than its limit; it bounds the density's bias
)
_K_BINS, _PER_BIN = 24, 100  # the most bins in distance, and the fewest galaxies in one
_K_TAIL = 0.001  # the share of a bin's galaxies that may lie beyond its K


def common_limit(mag: Floats, limit: Floats) -> float:
    """Find the faint limit that nearly all of a field reaches, from its galaxies' magnitudes and own limits.

    Few galaxies come from a shallow part, however wide. Each stands for 1 / n of the area, where n galaxies of the
    field are bright enough to have been seen in its place (Lynden-Bell 1971).
    """
    limit = np.sort(limit)
    shallower = np.cumsum(1 / np.maximum(np.searchsorted(np.sort(mag), limit, side="right"), 1))
    return float(limit[min(int(np.searchsorted(shallower, _SHALLOW_AREA)), len(limit) - 1)])


def k_envelope(distance: Floats, k: Floats, grid: Floats) -> Floats:
    """Return the least and the greatest K-correction at each distance of `grid`, with shape (2, len(grid))."""

    def trend(distance: Floats, k: Floats, at: Floats) -> Floats:
        degree = min(3, len(np.unique(distance)) // 10 + bool(np.ptp(distance)))
        curve = Polynomial.fit(distance, k, degree) if degree else Polynomial([k.mean()])
        return np.asarray(curve(np.clip(at, distance.min(), distance.max())))

    # A few values far beyond all the others are failed fits of a spectrum, and no kind of galaxy.
    away = np.abs(k - trend(distance, k, distance))
    usual = away <= 2 * np.sort(away)[-min(max(3, len(k) // 200), len(k))] + 0.05
    order = np.flatnonzero(usual)[np.argsort(distance[usual])]
    distance, k = distance[order], k[order]
    bins = np.array_split(np.arange(len(k)), np.clip(len(k) // _PER_BIN, 1, _K_BINS))
    residual = k - trend(distance, k, distance)
    low = np.array([-np.quantile(-residual[some], 1 - _K_TAIL, method="higher") for some in bins])
    high = np.array([np.quantile(residual[some], 1 - _K_TAIL, method="higher") for some in bins])
    # Galaxies of large K drop out of the sample first, so a spread that shrinks with distance is not believed.
    high = low + np.maximum.accumulate(high - low)
    edges = distance[[*(some[0] for some in bins), -1]]
    low = np.minimum(np.r_[low[0], low], np.r_[low, low[-1]])
    high = np.maximum(np.r_[high[0], high], np.r_[high, high[-1]])
    return np.array([np.interp(grid, edges, spread) for spread in (low, high)]) + trend(distance, k, grid)

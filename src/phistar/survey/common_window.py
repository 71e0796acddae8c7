"""The window that a field's galaxies share, when each has a limit or a K-correction of its own.

The area at each depth is then unknown, and so is the share of galaxies with each K. But a galaxy that lies within the
tightest limit, even with the greatest K of its redshift, would have been seen whatever its own. Counting only those
needs no model of either.
"""

import numpy as np
from numpy.polynomial import Polynomial

from phistar.numerics.arrays import Floats, Ints, positions_by_label

# The share of a field that may be shallower than its limit. It bounds the density's bias.
_SHALLOW_AREA = 0.005
_FEW = 10  # galaxies that are too few to show a field's usual limit
_K_BINS, _PER_BIN = 24, 100  # the most bins in distance, and the fewest galaxies in one
_HUBBLE_DISTANCE = 4300.0  # Mpc, roughly


def common_limit(mag: Floats, limit: Floats) -> float:
    """Find the faint limit that nearly all of a field reaches, from its galaxies' magnitudes and own limits.

    Few galaxies come from a shallow part, however wide. Each stands for 1 / n of the area, where n galaxies of the
    field are bright enough to have been seen in its place (Lynden-Bell 1971).
    """
    limit = np.sort(limit)
    shallower = np.cumsum(1 / np.maximum(np.searchsorted(np.sort(mag), limit, side="right"), 1))
    return float(limit[min(int(np.searchsorted(shallower, _SHALLOW_AREA)), len(limit) - 1)])


def field_limits(mag: Floats, limit: Floats, field: Ints, listed: Floats) -> Floats:
    """Apply `common_limit` to each field. An empty one starts from the limit that is `listed` for it.

    Where limits vary within fields, a field with few galaxies is unlikely to show its own shallowest part. Such fields
    share one margin below their median limits, and those with too few for a median count as one field.
    """
    varies = any(np.ptp(limit[rows]) for rows in positions_by_label(field))
    sizes = np.bincount(field, minlength=len(listed))
    # If many are that small, parting them from those that are by chance a little larger would bias the density.
    few = varies & (sizes < (1 / _SHALLOW_AREA if (sizes < _FEW).sum() > 5 + len(sizes) / 20 else _FEW))
    group = np.where(few, len(listed), np.arange(len(listed)))
    found, middle = np.r_[listed, np.inf], np.full(len(listed) + 1, np.inf)
    for rows in positions_by_label(group[field]):
        found[own := group[field[rows[0]]]] = common_limit(mag[rows], limit[rows])
        if np.ptp(limit[rows]) and len(rows) * _SHALLOW_AREA < 1:
            middle[own] = np.median(limit[rows])
    if (small := np.isfinite(usual := middle[group[field]])).any():
        found = np.minimum(found, middle + common_limit((mag - usual)[small], (limit - usual)[small]))
    return np.asarray(np.minimum(found[group], np.where(sizes > 0, np.inf, listed)))


def k_envelope(distance: Floats, k: Floats, grid: Floats, in_mpc: bool = False) -> Floats:
    """Return the least and the greatest K-correction at each distance of `grid`, with shape (2, len(grid))."""

    def trend(distance: Floats, k: Floats, at: Floats) -> Floats:
        degree = min(3, len(np.unique(distance)) // 10 + bool(np.ptp(distance)))
        curve = Polynomial.fit(distance, k, degree) if degree else Polynomial([k.mean()])
        return np.asarray(curve(np.clip(at, distance.min(), distance.max())))

    # Wild values, and one or two far beyond all the others, are failed fits of a spectrum. Any more may be a common
    # kind of galaxy, of which few are seen because of that very K.
    away = np.abs(k - trend(distance, k, distance))
    wild = np.maximum(1 + 3 * distance / (_HUBBLE_DISTANCE if in_mpc else 1), np.median(away))
    usual = away <= np.minimum(wild, 2 * np.sort(away)[-min(3, len(k))] + 0.05)
    order = np.flatnonzero(usual)[np.argsort(distance[usual])]
    distance, k = distance[order], k[order]
    bins = np.array_split(np.arange(len(k)), np.clip(len(k) // _PER_BIN, 1, _K_BINS))
    residual = k - trend(distance, k, distance)
    low, high = np.transpose([(residual[some].min(), residual[some].max()) for some in bins])
    # Galaxies of large K drop out of the sample first, so a spread that shrinks with distance is not believed.
    high = low + np.maximum.accumulate(high - low)
    edges = distance[[*(some[0] for some in bins), -1]]
    low = np.minimum(np.r_[low[0], low], np.r_[low, low[-1]])
    high = np.maximum(np.r_[high[0], high], np.r_[high, high[-1]])
    return np.array([np.interp(grid, edges, spread) for spread in (low, high)]) + trend(distance, k, grid)

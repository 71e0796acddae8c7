"""Schmidt's 1/Vmax estimator and V/Vmax test, with the volumes of the declared survey."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from phistar.inference.nonparametric.bins import Binned, bin_index, per_magnitude
from phistar.models.data.sample import Placement, Sample
from phistar.numerics.arrays import Floats

_STEP = 0.001  # mag, between the magnitudes at which the survey's volume is tabulated
_THIN = 0.02  # the share of a bin's greatest Vmax below which its galaxies no longer sample it


def _measured_parts(edges: Floats, grid: Floats, vmax: Floats, limits: Floats) -> Floats:
    """Return the bright and faint ends of what each bin measures, with shape (2, bins).

    Where a wide field ends inside a bin, the rest is left to a deep one that may be too small to hold a galaxy there.
    The sum over the whole bin would then usually be far too low, with a small error.
    """
    parts = np.tile(limits[:, None], len(edges) - 1)
    for k, (start, stop) in enumerate(pairwise(np.searchsorted(grid, edges))):
        own, inner = vmax[start:stop], limits[0] < edges[k] and edges[k + 1] < limits[1] - 2 * _STEP
        if inner and len(own) and 0 < own.min() < _THIN * own.max():
            sampled = start + np.flatnonzero(own >= _THIN * own.max())
            parts[:, k] = grid.take([sampled[0] - 1, sampled[-1] + 1], mode="clip")
    return parts


def volume_checks(sample: Sample, placement: Placement, edges: Floats) -> tuple[Binned, float, float, int]:
    """Return 1/Vmax, the mean V/Vmax, its error, and the number of galaxies that neither uses.

    Vmax adds up every field in which a galaxy could have been seen (Avni & Bahcall 1980).
    """
    survey, bins = placement.survey, len(edges) - 1
    reach = np.array([survey.windows(depth) for depth in survey.depths[0]])
    ends = np.clip([reach[:, 0].min(), reach[:, 1].max()], *survey.abs_range)
    ends = ends.clip(min(edges[0], sample.low.mag), max(edges[-1], sample.high.mag))
    grid = np.linspace(ends[0], ends[1], min(int(np.ptp(ends) / _STEP), 10**5) + 2)
    table, sums, moments = survey.total_vmax(grid), np.zeros((3, bins)), np.zeros(3)
    seen = np.flatnonzero(table)
    limits = grid.take([seen[0] - 1, seen[-1] + 1], mode="clip") if seen.size else np.full(2, np.nan)
    parts, left_out = _measured_parts(edges, grid, table, limits), len(sample)
    for part, galaxies in sample.chunks():
        share = survey.share_nearer(placement.field[part], galaxies.mag, placement.distance[part])
        vmax = np.interp(galaxies.mag, grid, table)
        used = placement.counted[part] & np.isfinite(share) & (vmax > 0)
        mag, weight = galaxies.mag[used], galaxies.weight[used] * sample.mean_weight
        moments += weight.sum(), weight @ share[used], weight @ weight
        left_out -= len(mag)
        index, density = bin_index(edges, mag, limits[1]), weight / vmax[used]
        low, high = parts.take(index, axis=1, mode="clip")
        index[(mag < low - 1e-6) | (mag > high + 1e-6)] = bins
        sums += [np.bincount(index, term, bins + 1)[:bins] for term in (None, density, density**2)]
    binned = per_magnitude(edges, parts, sums[0].astype(int), sums[1], np.sqrt(sums[2]))
    # Fields whose windows do not overlap can leave magnitudes between them that none could see.
    unseen = grid[(table == 0) & (grid > limits[0]) & (grid < limits[1])]
    blind = np.isin(np.arange(bins), bin_index(edges, unseen, np.inf))
    binned = replace(binned, phi=np.where(blind, np.nan, binned.phi))
    total = moments[0] or np.nan
    return binned, float(moments[1] / total), float(np.sqrt(moments[2] / 12) / total), left_out


def describe_test(mean: float, error: float) -> str:
    """The V/Vmax test in a sentence."""
    if np.isnan(mean):
        return "V/Vmax is undefined: no galaxy could have been seen at any other distance."
    sigmas = (mean - 0.5) / error
    digits = 1 - int(np.floor(np.log10(error)))
    value = f"The mean V/Vmax is {mean:.{digits}f} +- {error:.{digits}f}"
    if abs(sigmas) < 2:
        return f"{value}, consistent with the 0.5 of a uniform, complete sample."
    side, cause = ("above", "rises") if sigmas > 0 else ("below", "falls")
    return (
        f"{value}, {abs(sigmas):.1f} errors {side} 0.5: the density {cause} with distance, through large-scale "
        f"structure (which this error leaves out), evolution{'' if sigmas > 0 else ', incompleteness'} or a wrong "
        "K-correction, and that biases 1/Vmax."
    )

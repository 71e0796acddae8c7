"""Schmidt's 1/Vmax estimator and V/Vmax test, for any limits."""

from typing import NamedTuple

import numpy as np

from phistar.inference.nonparametric.bins import Binned, bin_index, per_magnitude
from phistar.models.data.sample import ROUNDING, Sample
from phistar.models.data.survey import Survey
from phistar.numerics.arrays import Floats

# The share of galaxies at each extreme of K-correction that may be out of sight where a density is quoted.
K_TAIL = 0.01


class Volumes(NamedTuple):
    """1/Vmax per square degree, the mean V/Vmax with its error, and the galaxies left out of the bins."""

    binned: Binned
    mean: float
    error: float
    left_out: int


def _complete_range(sample: Sample, survey: Survey, offset: Floats) -> tuple[float, float]:
    """The absolute magnitudes that can be seen at some distance with every limit and K-correction."""
    geometry = survey.geometry
    step = max(1, len(sample) // 50_000)
    own_k = survey.mag[::step] - sample.abs_mag[::step] - offset[::step]
    least_k, most_k = np.quantile(own_k, [K_TAIL, 1 - K_TAIL])
    return (
        max(geometry.abs_range[0], float(survey.mag_bright.max() - least_k - geometry.offset.max())),
        min(geometry.abs_range[1], float(survey.mag_faint.min() - most_k - geometry.offset.min())),
    )


def volume_checks(sample: Sample, survey: Survey, edges: Floats) -> Volumes:
    """Move each galaxy along the line of sight, with its own limits and its own departure from the mean K."""
    offset = np.interp(survey.distance, survey.geometry.distance, survey.geometry.offset)
    brightest, faintest = limits = _complete_range(sample, survey, offset)
    bright, faint = (np.broadcast_to(limit, offset.shape) for limit in (survey.mag_bright, survey.mag_faint))
    bins = len(edges) - 1
    sums, moments, left_out = np.zeros((3, bins)), np.zeros(3), 0
    for part, galaxies in sample.chunks():
        shift = offset[part] - survey.mag[part]
        nearer, vmax = survey.geometry.visible(
            survey.distance[part], shift + bright[part], shift + faint[part]
        )
        # A galaxy at its limit and at an end of the range has no volume but rounding.
        seen = vmax > 1e-6 * survey.geometry.volume[1]
        mag, weight, vmax = galaxies.mag[seen], galaxies.weight[seen] * sample.mean_weight, vmax[seen]
        moments += weight.sum(), weight @ (nearer[seen] / vmax), weight @ weight
        complete = (mag >= brightest - ROUNDING) & (mag <= faintest + ROUNDING)
        left_out += len(seen) - int(complete.sum())
        index, density = np.where(complete, bin_index(edges, mag, faintest), bins), weight / vmax
        sums += [np.bincount(index, term, bins + 1)[:bins] for term in (None, density, density**2)]
    total = moments[0] or np.nan
    binned = per_magnitude(edges, limits, sums[0].astype(int), sums[1], np.sqrt(sums[2]))
    return Volumes(binned, float(moments[1] / total), float(np.sqrt(moments[2] / 12) / total), left_out)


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

"""Estimates of the luminosity function that assume no form, to set beside the fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phistar.inference.nonparametric.bins import Binned, choose_edges
from phistar.inference.nonparametric.c_minus import c_minus
from phistar.inference.nonparametric.vmax import describe_test, volume_checks
from phistar.models.data.sample import Sample, require_sample
from phistar.numerics.arrays import Floats


@dataclass(frozen=True)
class CrossChecks:
    """1/Vmax, the V/Vmax test and C-minus.

    Attributes:
        edges: The edges of the bins, in absolute magnitude.
        c_minus: C-minus in those bins, as a shape that integrates to 1.
        magnitudes: Up to 1000 of the galaxies' magnitudes, rising.
        cumulative: C-minus's fraction of galaxies at least that bright; NaN beyond a gap.
        vmax: 1/Vmax in the bins; None for a sample without distances.
        vmax_is_density: Whether `vmax` is per Mpc^3, which needs an area. Otherwise it is a shape.
        v_over_vmax: The mean of V/Vmax; NaN without distances, like its error.
        v_over_vmax_error: The error of that mean for a uniform, unclustered sample.
        verdict: The V/Vmax test in a sentence; empty without distances.
        notes: What the user should know, in whole sentences.
    """

    edges: Floats
    c_minus: Binned
    magnitudes: Floats
    cumulative: Floats
    vmax: Binned | None
    vmax_is_density: bool
    v_over_vmax: float
    v_over_vmax_error: float
    verdict: str
    notes: tuple[str, ...]


def cross_checks(sample: Sample, edges: Any = None) -> CrossChecks:
    """Estimate the luminosity function by 1/Vmax and by C-minus, and test V/Vmax.

    Args:
        sample: One made from absolute magnitudes has no distances, and gets C-minus only.
        edges: Rising absolute magnitudes. By default the bins are 0.5 mag wide, or 0.25 from 10,000 galaxies.
    """
    edges = choose_edges(require_sample("cross_checks", sample), edges)
    binned, mags, cumulative, notes = c_minus(sample, edges)
    vmax, mean, error, verdict = None, np.nan, np.nan, ""
    if sample.placement is not None:
        vmax, mean, error, left_out = volume_checks(sample, sample.placement, edges)
        vmax, verdict = vmax if sample.area else vmax.as_shape(), describe_test(mean, error)
        if left_out:
            notes.append(
                f"1/Vmax and V/Vmax leave out {left_out} of {len(sample)} galaxies, which another limit or "
                "K-correction of their field would have hidden, or which lie at the very edge of the survey."
            )
    if sample.mag_error:
        notes += ["1/Vmax and C-minus are not corrected for magnitude errors, which raise their bright end."]
    is_density = sample.area is not None
    return CrossChecks(edges, binned, mags, cumulative, vmax, is_density, mean, error, verdict, tuple(notes))

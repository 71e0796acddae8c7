"""Cosmic variance from the counts of galaxies in a survey's fields, given a fitted shape."""

import numpy as np

from phistar.inference.result import VarianceFit
from phistar.inference.variance.fitting import fit_variance
from phistar.models.data.fields import MIN_FIELDS, Fields
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.likelihood.counts import Counts
from phistar.numerics.arrays import Floats, padded

_MODES = 4  # independent ways in which the shape's error moves the fields against each other
_PRIOR_GALAXIES = 5.0  # the whole survey's weights count as this many galaxies in judging one field's noise


def _shared_errors(counts: Counts, slopes: Floats, covariance: Floats, expected: Floats) -> Floats:
    """A column for each mode: how one standard error of the shape changes ln of each field's expected count."""
    some = slopes[np.linspace(0, len(slopes) - 1, min(len(slopes), 64)).astype(int)]  # spanning the depths
    moves = slopes @ (covariance @ some.T)
    variances, axes = np.linalg.eigh(some @ covariance @ some.T)
    keep = variances > 1e-12 * variances.max()
    moves = (moves @ axes[:, keep] / np.sqrt(variances[keep]))[counts.depth]
    moves -= expected @ moves / expected.sum()  # what moves all alike is part of the mean density
    modes = moves @ np.linalg.svd(np.sqrt(expected)[:, None] * moves, full_matrices=False)[2][:_MODES].T
    # A field whose expected count is uncertain by more than e^3 says little, and is far from linear.
    modes /= np.maximum(np.linalg.norm(modes, axis=1, keepdims=True) / 3, 1)
    return padded(modes, _MODES, 0.0)


def field_scatter(
    counts: Counts, names: tuple[str, ...], expected: Floats, slopes: Floats, covariance: Floats
) -> VarianceFit | None:
    """Fit the counts as Poisson about a log-normal density; None unless three or more fields can hold galaxies.

    `expected` is each field's number for a shape of unit scale, and `slopes` are the derivatives of its logarithm in
    the shape's parameters, with a row for each depth. Fields of different depths are compared through the shape, so
    its error is fitted too rather than taken for cosmic variance.
    """
    if (used := expected > 1e-9 * expected.sum()).sum() < MIN_FIELDS:
        return None
    shared = _shared_errors(counts, slopes, covariance, expected)[used]
    # Unequal weights make a total noisier than its count, so the count is the effective one.
    totals, typical = counts.totals[used], counts.squares.sum() / counts.totals.sum()
    each = (counts.squares[used] + _PRIOR_GALAXIES * typical**2) / (totals + _PRIOR_GALAXIES * typical)
    effective = np.maximum(np.round(totals / each), totals > 0)
    areas = expected[used] / np.where(totals > 0, totals / np.maximum(effective, 1), each)
    fields = Fields.from_counts(effective, areas, names=np.array(names)[used])
    return fit_variance(CosmicVariance(), fields, shared)

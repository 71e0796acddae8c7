"""Intervals for cosmic variance that hold for few fields. Every array has one row a catalogue."""

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from phistar.inference.variance.search import Profile, VarianceGrid, noise
from phistar.models.data.fields import Fields
from phistar.numerics.arrays import Array

ONE_SIGMA = float(ndtr(1.0))
# How often the true sigma_v lies above the interval's two ends, and above the upper limit.
TAILS = np.array([ONE_SIGMA, 1 - ONE_SIGMA, 0.05])


def q_targets(n: int) -> Array:
    """The chi-square values that the Q statistic of n fields takes at the three limits."""
    return np.asarray(chdtri(n - 1, 1 - TAILS))


def student(n: int) -> float:
    """The half-width of a 68% interval for the mean of n fields, in standard errors."""
    return float(stdtrit(n - 1, ONE_SIGMA))


def measured_limits(roots: Array, typical: Array, n: int) -> Array:
    """Q-profile limits on sigma_v^2, exact for any errors, from the roots for `q_targets`.

    Values that agree by chance would give an upper limit near zero. So it is never put below the median
    limit of such fields without cosmic variance (a power constraint). `typical` is their error squared.
    """
    sensitivity = typical * (chdtri(n - 1, 0.5) / q_targets(n)[2] - 1)
    return np.column_stack([roots[:, :2], np.maximum(roots[:, 2], sensitivity)])


def counted_limits(table: Array, grid: VarianceGrid, peak: Profile, n: int) -> Array:
    """Limits on sigma_v^2 where the restricted likelihood falls from `peak`; infinite if it does not.

    The falls are those that make the limits exact for large, equal counts, at any n.
    """
    ratio = q_targets(n) / (n - 1)
    falls = (n - 1) / 2 * (ratio - 1 - np.log(ratio))
    index = np.arange(table.shape[1])[None, :]
    u = index * (grid.top / grid.steps)[:, None]
    nodes = np.concatenate([u[..., None], table], axis=-1)  # position, loss and slope
    peak_u = np.log1p(peak.variance / grid.floor)
    top = np.column_stack([peak_u, peak.loss, peak.slope * (grid.floor + peak.variance)])
    rows = np.arange(len(table))
    limits = []
    for fall, side in zip(falls, (-1, 1, 1), strict=True):
        level = peak.loss + fall
        beyond = np.where(index <= grid.steps[:, None], side * (u - top[:, :1]), -np.inf)
        inside = np.where(table[..., 0] <= level[:, None], beyond, -np.inf)
        farthest = np.maximum(inside.max(axis=1), 0.0)
        near = np.where(farthest[:, None] > 0, nodes[rows, inside.argmax(axis=1)], top)
        outside = np.where(beyond > farthest[:, None], beyond, np.inf)
        closed = np.isfinite(outside.min(axis=1))
        far = np.where(closed[:, None], nodes[rows, outside.argmin(axis=1)], near)
        crossing = grid.floor * np.expm1(_crossing(near.T, far.T, level))
        limits.append(np.where(closed, crossing, 0.0 if side < 0 else np.inf))
    return np.column_stack(limits)


def _crossing(near: Array, far: Array, level: Array) -> Array:
    """Where the cubic through two (position, value, slope) nodes passes `level`, by bisection."""
    width, rise = far[0] - near[0], far[1] - near[1]
    first, last = near[2] * width, far[2] * width
    square, cube = 3 * rise - 2 * first - last, first + last - 2 * rise
    t = np.full(len(level), 0.5)
    for step in 0.5 ** np.arange(2, 26):
        t += np.where(near[1] + t * (first + t * (square + t * cube)) < level, step, -step)
    return np.asarray(near[0] + t * width)


def mu_half_width(fields: Fields, peak: Profile) -> Array:
    """Return the half-width of the 68% t interval about the restricted estimate of mu.

    For measured values it is Knapp and Hartung's, but never narrower than their errors alone allow.
    """
    n = len(fields)
    if fields.counted:
        interior = (peak.variance > 0) & (peak.curvature > 0)
        coupled = np.divide(peak.drift**2, peak.curvature, out=np.zeros_like(peak.mu), where=interior)
        return np.asarray(student(n) * np.sqrt(1 / peak.information + coupled))
    errors = noise(fields)
    q = ((fields.x - peak.mu[:, None]) ** 2 / (errors + peak.variance[:, None])).sum(axis=1)
    narrowest = (1 / errors).sum(axis=1) ** -0.5
    return np.asarray(np.maximum(student(n) * np.sqrt(q / (n - 1) / peak.information), narrowest))


def rate_fractional_error(fields: Fields, peak: Profile) -> Array:
    """The fractional error of the mean rate exp(mu + sigma_v^2 / 2), at the restricted `peak` and with Student's t."""
    scatter = peak.variance + peak.variance**2 / 2  # the second term is from the error of sigma_v
    return np.asarray(student(len(fields)) * (1 / (noise(fields) + scatter[:, None])).sum(axis=1) ** -0.5)

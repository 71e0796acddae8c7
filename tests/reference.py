"""Plain NumPy versions of the shapes, the likelihood and mock surveys. They share no code with phistar."""

import numpy as np
from scipy.interpolate import CubicSpline

import phistar as ps

C = 0.4 * np.log(10)


def schechter(mag, alpha, m_star):
    t = C * (m_star - mag)
    return (1 + alpha) * t - np.exp(t)


def double_schechter(mag, alpha_1, alpha_2, m_star, log10_ratio):
    return np.logaddexp(
        schechter(mag, alpha_1, m_star), schechter(mag, alpha_2, m_star) + np.log(10) * log10_ratio
    )


def saunders(mag, alpha, m_star, sigma):
    x = 10 ** (0.4 * (m_star - mag))
    return (1 - alpha) * np.log(x) - np.log10(1 + x) ** 2 / (2 * sigma**2)


def double_power_law(mag, alpha, beta, m_star):
    t = C * (m_star - mag)
    return -np.logaddexp(-(1 + alpha) * t, -(1 + beta) * t)


def spline(mag, positions, ln_phi):
    curve, inside = (
        CubicSpline(positions, ln_phi, bc_type="natural"),
        np.clip(mag, positions[0], positions[-1]),
    )
    return curve(inside) + curve(inside, 1) * (mag - inside)


TRUTH = {"alpha": -1.2, "m_star": -20.5}
FORMS = {
    "schechter": (ps.Schechter(), schechter, TRUTH),
    "double_schechter": (
        ps.DoubleSchechter(),
        double_schechter,
        {"alpha_1": 0.2, "alpha_2": -1.5, "m_star": -20.2, "log10_ratio": -0.5},
    ),
    "saunders": (ps.Saunders(), saunders, {"alpha": 1.2, "m_star": -20.4, "sigma": 0.3}),
    "double_power_law": (
        ps.DoublePowerLaw(),
        double_power_law,
        {"alpha": -1.3, "beta": -4.5, "m_star": -21.0},
    ),
}


def log_densities(log_phi, sample, breaks=()):
    """Each galaxy's ln L: Gauss-Legendre between all neighbouring limits and the points of a fine grid."""
    mag, faint = sample.abs_mag, sample.abs_faint
    far = mag.min() - 120
    bright = np.full(len(mag), far) if sample.abs_bright is None else np.maximum(sample.abs_bright, far)
    steep = np.subtract.outer(np.sort(faint)[:5], np.geomspace(1e-6, 1, 300)).ravel()
    grid = np.r_[
        np.arange(far, mag.min() - 3, 0.05), np.arange(mag.min() - 3, faint.max(), 0.004), steep, breaks
    ]
    cuts, index = np.unique(np.r_[bright, faint, grid], return_inverse=True)
    half, pieces = np.diff(cuts) / 2, -np.inf
    for node, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True):
        pieces = np.logaddexp(pieces, log_phi(cuts[:-1] + half * (1 + node)) + np.log(weight * half))
    sums = np.r_[-np.inf, np.logaddexp.accumulate(pieces.astype(np.longdouble))]
    low, high = sums[index[: len(mag)]], sums[index[len(mag) : 2 * len(mag)]]
    return log_phi(mag) - (high + np.log(-np.expm1(low - high))).astype(float)


def log_likelihood(shape, params, sample, breaks=()):
    weights = 1 if sample.weights is None else sample.weights / sample.weights.mean()
    return np.sum(weights * log_densities(lambda mag: shape(mag, **params), sample, breaks))


def overlaps(edges, sample):
    """The N x K matrix of eq. 49, in magnitudes."""
    bright = np.full(len(sample), -np.inf) if sample.abs_bright is None else sample.abs_bright
    return np.clip(
        np.minimum(sample.abs_faint[:, None], edges[1:]) - np.maximum(bright[:, None], edges[:-1]), 0, None
    )


def iterate_steps(edges, sample, iterations=3000):
    """Eq. 52. Returns the heights with unit total, and ln L."""
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights / sample.weights.mean()
    seen, counts = overlaps(edges, sample), np.histogram(sample.abs_mag, edges, weights=weights)[0]
    phi = (counts > 0) * 1.0
    for _ in range(iterations):
        phi, old = counts / np.maximum((weights / (seen @ phi)) @ seen, 1e-300), phi
        phi /= phi @ np.diff(edges)
        if np.allclose(phi, old, rtol=1e-13, atol=0):
            break
    return phi, counts[counts > 0] @ np.log(phi[counts > 0]) - weights @ np.log(seen @ phi)


WINDOWS = ("one", "two", "cut", "scattered", "stray")


def survey(n, windows="one", seed=0, shape=schechter, params=TRUTH, clustered=False):
    """A Euclidean survey, with limits of one of the `WINDOWS` kinds."""
    random, grid = np.random.default_rng(seed), np.linspace(-32, -12, 40001)
    density = np.exp(shape(grid, **params))
    cumulative = np.r_[0, np.cumsum(density[1:] + density[:-1])]

    def limits(faint):
        if windows == "one" or windows == "stray":
            return np.full(len(faint), -np.inf), faint
        if windows == "cut":
            return np.clip(faint - 3.1, -22, -18), np.clip(faint, -22, -18)
        return faint - 3.1, faint

    shells = np.linspace(-22.0, -16.0, 1201)
    bright, faint = limits((shells[1:] + shells[:-1]) / 2)
    number = 10 ** (-0.6 * shells[1:]) * (
        np.interp(faint, grid, cumulative) - np.interp(bright, grid, cumulative)
    )
    if clustered:
        number *= np.repeat(random.lognormal(0, 1, 60), 20)
    bright, faint = limits(np.interp(random.uniform(0, number.sum(), n), np.r_[0, number.cumsum()], shells))
    if windows == "scattered":
        bright, faint = bright + random.uniform(-0.4, 0.4, n), faint + random.normal(0, 0.15, n)
    mag = np.interp(
        random.uniform(*(np.interp(end, grid, cumulative) for end in (bright, faint))), cumulative, grid
    )
    mag = np.clip(mag, bright, faint)
    if windows == "stray":
        mag[0] = mag.min() - 10
        faint[0] = mag[0] + 0.7
    return ps.Sample(mag, faint, bright if np.isfinite(bright).any() else None)


def read_mock(catalogue, **options):
    """A catalogue from `ps.mock` with its default limits."""
    return ps.read_catalog(
        catalogue, z="z", mag="mag", **{"mag_limit": 17.6, "z_range": (0.01, 0.2), **options}
    )

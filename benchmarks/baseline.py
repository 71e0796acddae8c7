"""The plain vectorised NumPy and SciPy estimators that phistar is timed against. They give no errors."""

import numpy as np
from scipy import optimize, special

C = 0.4 * np.log(10)


def upper_gamma(a, x):
    """The upper incomplete gamma function, by recurrence where SciPy's needs a > 0."""
    if a > 0:
        return special.gammaincc(a, x) * special.gamma(a)
    return (upper_gamma(a + 1, x) - x**a * np.exp(-x)) / a


def schechter(mag, faint, bright=None):
    """L-BFGS-B on the incomplete-gamma likelihood. Returns (alpha, m_star) and ln L."""

    def loss(params):
        alpha, m_star = params
        log_x = C * (m_star - mag)
        seen = upper_gamma(1 + alpha, np.exp(C * (m_star - faint)))
        if bright is not None:
            seen = seen - upper_gamma(1 + alpha, np.exp(C * (m_star - bright)))
        return -np.mean((1 + alpha) * log_x - np.exp(log_x) - np.log(seen / C))

    found = optimize.minimize(loss, [-1.1, np.median(mag)], method="L-BFGS-B", bounds=[(-1.9, 1), (-23, -18)])
    return found.x, -found.fun * len(mag)


def stepwise(mag, faint, bright, bins):
    """Eq. 52 iterated on an N x K matrix, until no height changes by a millionth. Returns the heights and ln L."""
    width = np.ptp(mag) / (bins - 1)
    edges = mag.min() + (np.arange(bins + 1) - 0.5) * width
    seen = np.clip(faint[:, None] - edges[:-1], 0, width)
    if bright is not None:
        seen -= np.clip(bright[:, None] - edges[:-1], 0, width)
    counts = np.histogram(mag, edges)[0]
    phi = np.ones(bins)
    for _ in range(5000):
        old, phi = phi, counts / ((1 / (seen @ phi)) @ seen)
        phi /= phi.sum() * width
        if np.allclose(phi, old, rtol=1e-6, atol=0):
            return phi, special.xlogy(counts, phi).sum() - np.log(seen @ phi).sum()
    raise RuntimeError("Eq. 52 did not converge: the sample has a gap.")

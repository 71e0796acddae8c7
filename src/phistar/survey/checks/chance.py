"""The one probability that the checks on input need, without the cost of importing SciPy."""

import math

import numpy as np


def binomial_tail(most: int, trials: int, share: float) -> float:
    """ln of the chance of at most `most` successes in `trials`, each with probability `share`."""
    if most >= trials or share <= 0:
        return 0.0
    share = min(share, 1 - 1e-15)
    k = np.arange(most)
    steps = np.log((trials - k) / (k + 1) * share / (1 - share))
    return trials * math.log1p(-share) + float(np.logaddexp.reduce(np.concatenate([[0], np.cumsum(steps)])))

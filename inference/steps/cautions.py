"""What would make AIC choose too many steps: unequal weights, and rounded magnitudes."""

from typing import NamedTuple

import numpy as np

from phistar.models.data.sample import Galaxies
from phistar.models.likelihood.steps.binning import Occupancy
from phistar.numerics.arrays import Floats, Ints

HEAVY = 5.0  # times the mean weight


def _rounding(mag: Floats) -> float:
    gaps = np.diff(mag)
    gaps = gaps[gaps > 1e-5]
    if not 0 < len(gaps) < len(mag) / 2:
        return 0.0
    steps = gaps / gaps.min()
    return float(gaps.min()) if np.allclose(steps, np.round(steps), atol=0.02) else 0.0


class Cautions(NamedTuple):
    """The rounding and the weights of galaxies that are ranked by magnitude.

    Attributes:
        rounding: The step to which the magnitudes are rounded, if most of them tie; else 0.
        squares: The sum of the squared weights before each rank, if they are unequal.
        heavy, weights: The ranks and weights of the heavy galaxies.
    """

    rounding: float
    squares: Floats
    heavy: Ints
    weights: Floats

    @classmethod
    def of(cls, galaxies: Galaxies) -> "Cautions":
        weight, heavy = galaxies.weight, np.flatnonzero(galaxies.weight > HEAVY)
        squares = np.r_[0, np.cumsum(weight**2)] if np.ptp(weight) else np.zeros(0)
        return cls(_rounding(galaxies.mag), squares, heavy, weight[heavy])

    def overfit(self, occupancy: Occupancy) -> float:
        """Return the penalty that tr(J^-1 V) misses: it is first order, and a heavy galaxy can raise its own bin far beyond that.

        This is the rest of the loss in predicting each heavy galaxy from the others in its bin, or from one.
        """
        own, weight = np.searchsorted(occupancy.starts, self.heavy, side="right") - 1, self.weights
        others = np.maximum(np.bincount(occupancy.bins, occupancy.counts)[own] - weight, 1.0)
        return float((weight * (np.log1p(weight / others) - weight / (others + weight))).sum())

    def rough_excess(self, occupancy: Occupancy) -> float:
        """Estimate what unequal weights add to the penalty: the diagonal part of tr(J^-1 V) less the overall scale's."""
        excess = np.diff(self.squares[occupancy.starts])[occupancy.bins] / occupancy.counts - 1
        of_scale = excess @ occupancy.counts / occupancy.starts[-1]
        return float(excess.sum() - of_scale + self.overfit(occupancy))

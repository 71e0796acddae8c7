"""Windows as runs of consecutive magnitudes, so that every sum over them is a cumulative sum."""

from typing import NamedTuple

import numpy as np

from phistar.numerics.arrays import Floats, Ints


class RankedWindows(NamedTuple):
    """Each galaxy's place among the `size` rising magnitudes, and its window [start, stop) of them."""

    own: Ints
    start: Ints
    stop: Ints
    weight: Floats
    size: int

    def inside(self, mass: Floats) -> Floats:
        """The mass in each window."""
        cumulative = np.concatenate([[0.0], np.cumsum(mass)])
        inside: Floats = cumulative[self.stop] - cumulative[self.start]
        return inside

    def covering(self, values: Floats, start: Ints) -> Floats:
        """At each magnitude, the sum of `values` over the windows that hold it, if they began at `start`."""
        change = np.bincount(self.stop, values, self.size + 1) - np.bincount(start, values, self.size + 1)
        return np.cumsum(change[:0:-1], dtype=float)[::-1]  # from the faint end, where 1 / mass is smallest

"""A summary of the windows on one line for any set of bin edges, at a cost that does not depend on N.

Between edges the stepwise likelihood is smooth in a window's position. So the sorted positions are cut at
the edges and at fixed short steps, and each run is replaced by its two-point Gauss rule.
"""

import numpy as np

from .arrays import Floats, Ints
from .windows import Line

_CROWDING = np.array([0.2, 0.45, 0.75, 1.2, 1.8, 2.6])  # extra cuts about an edge, in steps
_FEW_BINS = 48  # below this, neighbouring steps differ so much that the edges need those cuts


class Runs:
    """The windows of one line, at sorted positions `t`."""

    def __init__(self, line: Line, t: Floats, weight: Floats, step: float) -> None:
        self._line, self._t, self._weight, self._step = line, t, weight, step
        self._fixed = np.unique(np.r_[0, np.searchsorted(t, np.arange(t[0], t[-1], step)), len(t)])
        # Moments about the start of each step; about one origin, the prefix sums would lose too many digits.
        self._origin = np.repeat(t[self._fixed[:-1]], np.diff(self._fixed))
        self._sums = np.zeros((len(t) + 1, 4))
        np.cumsum(self._moments(slice(None)), axis=0, out=self._sums[1:])

    def _moments(self, index: Ints | slice) -> Floats:
        offset = self._t[index] - self._origin[index]
        moments: Floats = self._weight[index, None] * np.vander(offset, 4, increasing=True)
        return moments

    def rule(self, edges: Floats, without: Ints) -> tuple[Floats, Floats, Floats]:
        """Bright limits, faint limits and weights that stand for all galaxies but those at `without`."""
        crossings = self._line.crossings(edges)
        if len(edges) <= _FEW_BINS:
            crossings = np.add.outer(crossings, self._step * np.r_[-_CROWDING, 0, _CROWDING]).ravel()
        cuts = np.sort(np.concatenate([self._fixed, np.searchsorted(self._t, crossings)]))
        moments, members = np.diff(self._sums.take(cuts, axis=0), axis=0), np.diff(cuts)
        if without.size:
            run = np.searchsorted(cuts, without, side="right") - 1
            np.subtract.at(moments, run, self._moments(without))
            np.subtract.at(members, run, 1)
        kept = np.flatnonzero(members)
        total, first, second, third = moments.take(kept, axis=0).T
        start, stop = cuts[kept], cuts[kept + 1] - 1

        mean = first / total
        variance = second / total - mean * mean
        spread = variance > 1e-13
        variance = np.where(spread, variance, 0.0)
        skew = (third / total - mean * (3 * variance + mean * mean)) / np.where(spread, 2 * variance, np.inf)
        half = np.sqrt(skew * skew + variance)
        share = 0.5 + 0.5 * skew / np.where(spread, half, 1.0)
        centre, low, high = self._origin[start] + mean + skew, self._t[start], self._t[stop]
        t = np.concatenate([np.maximum(centre - half, low), np.minimum(centre + half, high)[spread]])
        weight = np.concatenate([np.where(spread, share, 1.0) * total, ((1 - share) * total)[spread]])
        return *self._line.windows(t), weight

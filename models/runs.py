"""A summary of the windows on one line for any set of bin edges, at a cost that does not depend on N.

Between edges the stepwise likelihood is smooth in a window's position. So the sorted positions are cut at
the edges and at fixed short steps, and each run is replaced by its two-point Gauss rule.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import Array, Floats, capacity, look_up, padded, slices, standard_size
from .windows import Line, log_width

_CROWDING = np.array([0.2, 0.45, 0.75, 1.2, 1.8, 2.6])  # extra cuts about an edge, in steps
BLOCK = 256  # runs at once
_FEW_BINS = 48  # below this, neighbouring steps differ so much that the edges need those cuts


class Cuts(NamedTuple):
    """One grid's runs.

    Attributes:
        starts: The rising positions at which they begin, and then infinity.
        origins: The position about which each run's moments are taken.
        removed: For each galaxy to leave out: its run, 1, and its moments.
    """

    starts: Array
    origins: Array
    removed: Array

    def padded(self, runs: int, strays: int) -> "Cuts":
        return Cuts(
            padded(self.starts, runs + 1), padded(self.origins, runs), padded(self.removed, strays, 0.0)
        )

    def gathered(self) -> "Cuts":
        """With a row of `removed` for each run instead, as `RunTable.rule` takes it."""
        empty = jnp.zeros((len(self.origins), len(self.removed) - 1))
        return self._replace(removed=empty.at[self.removed[0].astype(int)].add(self.removed[1:].T))


class RunTable(NamedTuple):
    """What the device keeps of a line: sorted positions, prefix sums of their moments, and the line itself."""

    t: Array
    sums: Array
    offsets: Array
    moves: Array

    def rule(self, cuts: Cuts, first: Array) -> tuple[Array, Array, Array]:
        """The bright limits, faint limits and weights of two windows for each run of a block from the `first`."""
        ranks = jnp.searchsorted(self.t, jax.lax.dynamic_slice(cuts.starts, [first], [BLOCK + 1]))
        removed = jax.lax.dynamic_slice_in_dim(cuts.removed, first, BLOCK).T
        some = jnp.diff(ranks) > removed[0]
        total, *moments = jnp.diff(look_up(self.sums, ranks), axis=0).T - removed[1:]
        mean, second, third = (moment / jnp.where(some, total, jnp.inf) for moment in moments)
        variance = second - mean * mean
        spread = variance > 1e-13
        variance = jnp.where(spread, variance, 0.0)
        skew = (third - mean * (3 * variance + mean * mean)) / jnp.where(spread, 2 * variance, jnp.inf)
        half = jnp.sqrt(skew * skew + variance)
        share = jnp.where(spread, 0.5 + 0.5 * skew / half, 1.0)
        centre = jax.lax.dynamic_slice(cuts.origins, [first], [BLOCK]) + mean + skew
        low, high = look_up(self.t, ranks[:-1]), look_up(self.t, ranks[1:] - 1)
        t = jnp.stack([jnp.maximum(centre - half, low), jnp.minimum(centre + half, high)], axis=1)
        t = jnp.where(some[:, None], t, self.t[0]).ravel()
        weight = jnp.where(some[:, None], jnp.stack([share, 1 - share], axis=1) * total[:, None], 0.0)
        bright, faint = (offset + moves * t for offset, moves in zip(self.offsets, self.moves, strict=True))
        return bright, faint, weight.ravel()


class Runs:
    """The windows of one line, at sorted positions `t`, ready for grids of up to `bins` bins."""

    def __init__(self, line: Line, t: Floats, weight: Floats, step: float, bins: int) -> None:
        self.line, self._step = line, step
        heads = np.unique(np.searchsorted(t, np.arange(t[0], t[-1] + step, step)))
        self._fixed = np.unique(t[heads[heads < len(t)]])
        # Moments about the start of each step; about one origin, the prefix sums would lose too many digits.
        sums, self.log_widths = np.zeros((capacity(len(t) + 1), 4)), 0.0
        for part in slices(len(t)):
            moments = self._moments(t[part], weight[part])
            moments[:, 0] += sums[part.start]
            sums[part.start + 1 : part.stop + 1] = moments.cumsum(1).T
            self.log_widths += float(weight[part] @ log_width(*line.windows(t[part])))
        ends, moves = np.array([line[:2], line[2:4]], float)
        self.table = jax.device_put(RunTable(padded(t, len(sums), np.inf), sums, ends, moves))
        most = moves.sum() * max(bins + 1, (_FEW_BINS + 1) * (2 * len(_CROWDING) + 1))
        self.room = standard_size(len(self._fixed) + int(most) + 1, 2048)

    def _origins(self, t: Floats) -> Floats:
        return self._fixed[np.searchsorted(self._fixed, t, side="right") - 1]

    def _moments(self, t: Floats, weight: Floats) -> Floats:
        offset = t - self._origins(t)
        return np.stack([weight, first := weight * offset, second := first * offset, second * offset])

    def cuts(self, edges: Floats, t: Floats, weight: Floats) -> Cuts:
        """The runs for these edges, without the galaxies that have positions `t` and these weights."""
        crossings = self.line.crossings(edges)
        if len(edges) <= _FEW_BINS:
            crossings = np.add.outer(crossings, self._step * np.r_[-_CROWDING, 0, _CROWDING]).ravel()
        inside = (crossings > self._fixed[0]) & (crossings < self._fixed[-1] + self._step)
        starts = np.sort(np.concatenate([self._fixed, crossings[inside], [np.inf]]))
        removed = np.zeros((6, 0))
        if t.size:
            run = np.searchsorted(starts, t, side="right") - 1
            removed = np.vstack([run, np.ones(len(t)), self._moments(t, weight)])
        return Cuts(starts, self._origins(starts), removed)

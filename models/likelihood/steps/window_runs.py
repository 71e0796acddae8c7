"""A summary of the windows on one line for any set of bin edges, at a cost that does not depend on N.

Between edges the stepwise likelihood is smooth in a window's position. So the sorted positions are cut at
the edges and at fixed short steps, and each run is replaced by its two-point Gauss rule.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.likelihood.window_lines import Line, log_width
from phistar.numerics.arrays import Array, Floats, aligned_zeros, capacity, padded, slices, standard_size
from phistar.numerics.lookup import look_up, search

BLOCK = 256  # runs at once
_CROWDING = np.array([0.2, 0.45, 0.75, 1.2, 1.8, 2.6])  # extra cuts about an edge, in steps
_FEW_BINS = 48  # below this, neighbouring steps differ so much that the edges need those cuts


class Cuts(NamedTuple):
    """The runs into which one grid cuts a line."""

    starts: Array  # the rising positions at which the runs begin, padded with infinity
    removed: Array  # (runs, 5): the number, and then the moments, of the galaxies to leave out of each


def _moments(offset: Array, weight: Array) -> list[Array]:
    return [weight, first := weight * offset, second := first * offset, second * offset]


def _sorted(values: Array) -> Array:
    """Sort floats through integers of the same order, which XLA sorts six times as fast on a CPU."""

    def flipped(bits: Array) -> Array:
        return bits ^ (bits >> 63 & (2**63 - 1))

    return flipped(jnp.sort(flipped(values.view(jnp.int64)))).view(values.dtype)


class LineSummary(NamedTuple):
    """The windows of one line, in short steps. Moments about one origin for all would lose too many digits."""

    t: Array  # the windows' sorted positions
    sums: Array  # (windows, 4): the prefix sums of their moments, each about the start of its step
    fixed: Array  # the starts of the steps
    step: Array  # the length of a step, in mag
    offsets: Array  # of the bright end and the faint, as in `Line`
    moves: tuple[bool, bool]  # whether each of those ends moves with t
    log_widths: Array  # the weighted sum of ln of the windows' widths

    @classmethod
    def of(cls, line: Line, t: Floats, weight: Floats, step: float) -> "LineSummary":
        heads = np.searchsorted(t, np.arange(t[0], t[-1] + step, step))
        fixed = np.unique(t[heads[heads < len(t)]])
        sums, log_widths = aligned_zeros((capacity(len(t) + 1), 4)), np.zeros(())
        for part in slices(len(t)):
            origins = fixed[np.searchsorted(fixed, t[part], side="right") - 1]
            moments = np.stack(_moments(t[part] - origins, weight[part]))
            moments[:, 0] += sums[part.start]
            sums[part.start + 1 : part.stop + 1] = moments.cumsum(1).T
            log_widths += weight[part] @ log_width(*line.windows(t[part]))
        tables = padded(t, len(sums), np.inf), sums, padded(fixed, standard_size(len(fixed), 1024), np.inf)
        t, sums, fixed = map(jax.device_put, tables)
        moves = line.bright_moves, line.faint_moves
        return cls(t, sums, fixed, np.asarray(step), np.array([line.bright, line.faint]), moves, log_widths)

    def _origins(self, t: Array) -> Array:
        return look_up(self.fixed, search(self.fixed, t, side="right") - 1)

    def cuts(self, edges: Array, on: Array, bright: Array, faint: Array, weight: Array) -> Cuts:
        """Cut the line into runs at padded edges, leaving out those of the given galaxies that are `on` this line."""
        bins, near = (edges < edges[-1]).sum(), np.r_[-_CROWDING, 0, _CROWDING]
        each = np.arange(max(len(edges), _FEW_BINS * len(near)))
        edge = jnp.where(bins < _FEW_BINS, each // len(near), each)
        marks = look_up(edges, edge) + (bins < _FEW_BINS) * self.step * near[each % len(near)]
        moving = (self.offsets[k] for k in (0, 1) if self.moves[k])
        crossings = jnp.concatenate([jnp.where(edge <= bins, marks - offset, jnp.inf) for offset in moving])
        last = jnp.where(self.fixed < jnp.inf, self.fixed, -jnp.inf).max() + self.step
        crossings = jnp.where((crossings > self.fixed[0]) & (crossings < last), crossings, jnp.inf)
        spare = jnp.full(-(len(self.fixed) + len(crossings)) % BLOCK + 1, jnp.inf)
        starts = _sorted(jnp.concatenate([self.fixed, crossings, spare]))

        t = jnp.where(on, faint if self.moves[1] else bright, self.fixed[0])
        rows = jnp.stack([on, *_moments(t - self._origins(t), on * weight)], axis=1)
        removed = jnp.zeros((len(starts), 5)).at[search(starts, t, side="right") - 1].add(rows)
        return Cuts(starts, removed)

    def rule(self, cuts: Cuts, first: Array) -> tuple[Array, Array, Array]:
        """Return the bright limits, faint limits and weights of two windows a run, for BLOCK runs from `first`."""
        starts = jax.lax.dynamic_slice(cuts.starts, [first], [BLOCK + 1])
        ranks = search(self.t, starts)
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
        centre = self._origins(starts[:-1]) + mean + skew
        low, high = look_up(self.t, ranks[:-1]), look_up(self.t, ranks[1:] - 1)
        t = jnp.stack([(centre - half).clip(low, high), (centre + half).clip(low, high)], axis=1)
        t = jnp.where(some[:, None], t, self.t[0]).ravel()
        weight = jnp.where(some[:, None], jnp.stack([share, 1 - share], axis=1) * total[:, None], 0.0)
        bright, faint = (self.offsets[k] + self.moves[k] * t for k in (0, 1))
        return bright, faint, weight.ravel()

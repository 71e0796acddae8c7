"""A sample in order of magnitude, on the device, ready to be put on any grid of bins."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.data.sample import Galaxies, Sample
from phistar.models.forms.stepwise import just_inside
from phistar.numerics.arrays import Array, Floats, aligned_zeros, capacity, padded
from phistar.numerics.lookup import look_up


def in_order(sample: Sample) -> Galaxies:
    """Sort the galaxies from the brightest, each just inside its window."""
    inside = just_inside(sample.galaxies())
    order = np.argsort(inside.mag)
    return Galaxies(inside.mag[order], *sample.galaxies(order)[1:])


class Ranking(NamedTuple):
    """Galaxies by rank in magnitude, padded to a standard number."""

    mag: Array  # infinite in the padding
    sums: Array  # the total weight before each rank
    # Two binary trees, of minus the bright limits and of the faint ones. The second half of each row holds the
    # galaxies' own, and element i is the greater of 2i and 2i + 1.
    tree: Array

    @classmethod
    def of(cls, galaxies: Galaxies) -> "Ranking":
        count = len(galaxies.mag)
        size = stop = capacity(count + 1)
        tree: Floats = aligned_zeros((2, 2 * size))
        np.negative(galaxies.bright, out=tree[0, size : size + count])
        tree[1, size : size + count] = galaxies.faint
        while stop > 1:
            start = (stop + 1) // 2
            children = tree[:, 2 * start : 2 * stop]
            np.maximum(children[:, ::2], children[:, 1::2], out=tree[:, start:stop])
            stop = start
        sums = padded(np.concatenate([[0.0], galaxies.weight]).cumsum(), size + 1)
        return cls(*map(jax.device_put, (padded(galaxies.mag, size, np.inf), sums, tree)))

    def windows(self, rank: Array | None = None) -> tuple[Array, Array, Array]:
        """Return the bright limits, faint limits and weights at some ranks, or at all. The last has no weight."""
        limits = self.tree[:, len(self.mag) :]
        if rank is None:
            return -limits[0], limits[1], jnp.diff(self.sums)
        bright, faint = self.tree[:, len(self.mag) + rank]
        return -bright, faint, look_up(self.sums, rank + 1) - look_up(self.sums, rank)

    def reach(self, starts: Array) -> tuple[Array, Array]:
        """Find the brightest and the faintest limit among the galaxies from each rank to the next."""
        rows = jnp.arange(2, dtype=jnp.int32)[:, None] * self.tree.shape[1]

        def climb(state: Any) -> Any:
            low, high, best = state
            for node in low, high - 1:  # both lie within the range, so counting one again does no harm
                found = look_up(self.tree.ravel(), rows + node[None, :])
                best = jnp.where((low < high)[None, :], jnp.maximum(best, found), best)
            return (low + 1) >> 1, high >> 1, best

        nodes = starts + len(self.mag)
        first = nodes[:-1], nodes[1:], jnp.full((2, len(nodes) - 1), -jnp.inf)
        bright, faint = jax.lax.while_loop(lambda state: (state[0] < state[1]).any(), climb, first)[2]
        return -bright, faint

"""A sample on a grid of bins: its counts and its connected components, found on the device.

Bin k is linked to bin j when a galaxy in k could have been seen in j. The likelihood has a finite maximum
only within a strongly connected component. Its supremum is the sum of the components' own maxima, each with
its windows clipped to its own bins. Empty bins have phi = 0 and are left out.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from phistar.models.likelihood.steps.ranking import Ranking
from phistar.numerics.arrays import Array, Floats, Ints
from phistar.numerics.components import connected_components, count_before
from phistar.numerics.lookup import locate, look_up, put, search


class Room(NamedTuple):
    """Numbers of chains of bins, and of strays: the galaxies outside the most populous component."""

    chains: Any
    strays: Any


class Occupancy(NamedTuple):
    """How the galaxies fall in the bins, on the host and without padding."""

    edges: Floats
    starts: Ints  # each bin's first galaxy in order of magnitude, and then the number of galaxies
    components: list[Ints]  # the occupied bins of each component, the main one first
    counts: Floats  # the weight in each of those bins

    @property
    def bins(self) -> Ints:
        return np.concatenate(self.components)

    @property
    def members(self) -> Ints:
        """The number of galaxies in every bin."""
        return np.diff(self.starts)


class BinnedSample(NamedTuple):
    """An `Occupancy` padded for the device. Each occupied bin has a slot, in the order of `Occupancy.bins`."""

    edges: Array  # the last is repeated as padding
    starts: Array  # as in `Occupancy`, padded likewise
    bins: Array  # each slot's bin
    labels: Array  # each slot's component; the main one is 0
    counts: Array  # each slot's weight
    ticks: Array  # the number of the main component's bins before each edge
    reach: Array  # the brightest and the faintest limit in the main component
    ranks: Array  # each stray's rank in magnitude, padded with that of a galaxy without weight
    ends: Array  # (2, strays): the bright and the faint end of each stray's window, counted in slots
    needs: Room  # if this is more than the room that was given, the rest is wrong

    def occupancy(self) -> Occupancy:
        edges, starts, counts = map(np.asarray, (self.edges, self.starts, self.counts))
        size, used = int(self.edges.argmax()) + 1, np.count_nonzero(np.diff(self.starts))
        components = np.split(self.bins[:used].astype(int), np.flatnonzero(np.diff(self.labels[:used])) + 1)
        return Occupancy(edges[:size], starts[:size].astype(int), components, counts[:used])


def lay_out(galaxies: Ranking, edges: Array, room: Room) -> BinnedSample:
    """Put the galaxies on a grid that covers them."""
    size = len(edges) - 1
    each, inner = jnp.arange(size, dtype=jnp.int32), edges[1:] < edges[-1]
    starts = jnp.pad(search(galaxies.mag, jnp.where(inner, edges[1:], jnp.inf)), (1, 0))
    members, (bright, faint) = jnp.diff(starts), galaxies.reach(starts)
    occupied = members > 0
    links = search(edges[1:], bright, side="right"), search(edges[:-1], faint)
    labels, chains = connected_components(occupied, *links, members, room.chains)
    main, apart = occupied & (labels == 0), occupied & (labels > 0)
    ticks = count_before(main)

    # The other components' bins follow the main one's, in the order of a key.
    stride, place, unused = size + 1, jnp.arange(room.strays, dtype=jnp.int32), np.iinfo(np.int32).max
    keys = put(jnp.full_like(place, unused), count_before(apart)[:-1], labels * stride + each, apart).sort()
    others = jnp.where(keys < unused, keys % stride, size)
    bins = put(put(jnp.full_like(each, size), ticks[:-1], each, main), ticks[-1] + place, others)

    def of_bins(values: Array, bins: Array) -> Array:
        return look_up(jnp.pad(values, (0, 1)), bins)

    totals = jnp.cumsum(of_bins(members, others), dtype=jnp.int32)
    which = search(totals, place, side="right")
    ranks = look_up(starts, look_up(others, which) + 1) - look_up(totals, which) + place
    ranks = jnp.where(place < totals[-1], ranks, len(galaxies.mag) - 1)
    position = locate(edges, jnp.stack(galaxies.windows(ranks)[:2]))
    whole = position.astype(jnp.int32)
    sought = (look_up(keys, which) - look_up(others, which))[None, :] + whole
    found = search(keys, sought)
    return BinnedSample(
        edges=edges,
        starts=starts,
        bins=bins,
        labels=of_bins(labels, bins),
        counts=of_bins(jnp.diff(look_up(galaxies.sums, starts)), bins),
        ticks=ticks.astype(float),
        reach=jnp.stack([jnp.where(main, bright, jnp.inf).min(), jnp.where(main, faint, -jnp.inf).max()]),
        ranks=ranks,
        ends=ticks[-1] + found + (position - whole) * (look_up(keys, found) == sought),
        needs=Room(chains, (members * apart).sum()),
    )

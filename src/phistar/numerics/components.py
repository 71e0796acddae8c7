"""The strongly connected components of items in a row, each of which is linked to a stretch of the row around it.

If item 0 reaches items 0 to 1, item 1 reaches 0 to 2 and item 2 only itself, then 0 and 1 form one component, and 2
another. Bins, or single magnitudes, are such items: one reaches another if its galaxies could have been seen there.
"""

from typing import Any

import jax
import jax.numpy as jnp

from phistar.numerics.arrays import Array
from phistar.numerics.lookup import look_up, put


def count_before(flags: Array) -> jax.Array:
    """Count the true flags before each position. One more element holds their total."""
    return jnp.pad(jnp.cumsum(flags, dtype=jnp.int32), (1, 0))


def connected_components(
    occupied: Array, first: Array, stop: Array, members: Array, room: int
) -> tuple[jax.Array, jax.Array]:
    """Label the `occupied` items, each of which reaches those from `first` to before `stop`.

    The component with the most `members` has the label 0. Also return the number of chains, which are runs of
    neighbours that reach each other. If that exceeds `room` the labels are wrong, and the call needs more room.
    """
    before = count_before(occupied)
    own = before[:-1]
    first, last = jnp.minimum(look_up(before, first), own), jnp.maximum(look_up(before, stop) - 1, own)
    # Chains belong together if they can reach the same ones.
    ends_one = put(jnp.ones(len(before), bool), own + 1, last == own, occupied)
    chain = jnp.cumsum(occupied & (look_up(ends_one, own) | (first == own)), dtype=jnp.int32) - 1
    chain_of, each = put(jnp.zeros_like(own), own, chain, occupied), jnp.arange(room, dtype=jnp.int32)
    mine = jnp.where(occupied, chain, room)
    low = each.at[mine].min(look_up(chain_of, first), mode="drop")
    high = each.at[mine].max(look_up(chain_of, last), mode="drop")

    def widen(state: Any) -> Any:
        low, high, _ = state
        seen = (each[None, :] >= low[:, None]) & (each[None, :] <= high[:, None])
        wider = jnp.where(seen, low[None, :], room).min(1), jnp.where(seen, high[None, :], 0).max(1)
        return *wider, ((wider[0] != low) | (wider[1] != high)).any()

    low, high, _ = jax.lax.while_loop(lambda state: state[2], widen, (low, high, True))
    key = low * room + high
    same = key[:, None] == key[None, :]
    sizes = (same * jnp.zeros_like(each).at[mine].add(members, mode="drop")[None, :]).sum(1)
    main = key == jnp.where(sizes == sizes.max(), key, room**2).min()
    return look_up(jnp.where(main, 0, 1 + same.argmax(1).astype(jnp.int32)), chain), chain[-1] + 1

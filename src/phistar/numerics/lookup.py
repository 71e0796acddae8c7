"""Indexing, searching and interpolating on the device, more leanly than `jax.numpy` does.

Nothing here handles negative indices or NaN, which halves both the compilation and the run time.
"""

import jax
import jax.numpy as jnp

from phistar.numerics.arrays import Array


def look_up(table: Array, index: Array) -> jax.Array:
    """Return `table[index]`, clipping the indices, without the cost of handling negative indices."""
    return jnp.asarray(table).at[index].get(mode="clip", wrap_negative_indices=False)


def put(table: jax.Array, index: Array, values: Array, where: Array | bool = True) -> jax.Array:
    """Return a copy with `table[index] = values`, but only `where` true and for indices within the table."""
    return table.at[jnp.where(where, index, len(table))].set(values, mode="drop", wrap_negative_indices=False)


def interpolate(table: Array, place: Array) -> jax.Array:
    """Interpolate a table linearly at the fractional indices `place`."""
    index = jnp.minimum(place.astype(jnp.int32), len(table) - 2)
    return (index + 1 - place) * look_up(table, index) + (place - index) * look_up(table, index + 1)


def search(table: Array, x: Array, side: str = "left") -> jax.Array:
    """Count the entries of a rising table that come before each `x`, as `numpy.searchsorted` does."""
    levels = len(table).bit_length()

    def halve(level: Array, before: jax.Array) -> jax.Array:
        further = before + (1 << (levels - 1 - level))
        found = look_up(table, further - 1)
        return jnp.where(found < x if side == "left" else found <= x, further, before)

    start = jnp.zeros(jnp.shape(x), jnp.int32)
    return jnp.minimum(jax.lax.fori_loop(jnp.int32(0), jnp.int32(levels), halve, start), len(table))


def locate(table: Array, x: Array) -> jax.Array:
    """Find the fractional indices at which a rising table has the values `x`, which are clipped to its range."""
    x = jnp.clip(x, table[0], table[-1])
    index = jnp.maximum(search(table, x) - 1, 0)
    low, high = look_up(table, index), look_up(table, index + 1)
    return index + (x - low) / jnp.where(high > low, high - low, 1.0)

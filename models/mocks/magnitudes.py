"""Mock magnitudes, drawn within each galaxy's own window by inverting the cumulative luminosity function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.forms.shape import Shape
from phistar.numerics.arrays import CHUNK, Array, Floats, padded, slices, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.lookup import interpolate, locate
from phistar.numerics.quadrature import even_cells, gauss_pairs

_STEP = 0.004  # mag
_MARGIN = 4.0  # mag of even steps beyond the brightest galaxy or limit
_TAIL = np.cumsum(_STEP * 1.02 ** np.arange(380))[::-1]  # mag, growing steps out to 370
_FLOOR = -1e15  # stands for ln 0, and can be interpolated


def draw_grid(brightest: float, faintest: float, breaks: tuple[float, ...] = ()) -> Floats:
    """Return a standard number of magnitudes at which to tabulate a luminosity function."""
    low = min([brightest - _MARGIN, *breaks[:1]])
    grid = np.r_[low - _TAIL, even_cells(low, faintest, _STEP, breaks)]
    spare = standard_size(len(grid), 8192) - len(grid)
    return np.append(grid, faintest + _STEP * np.arange(1, spare + 1))


class Cumulative(NamedTuple):
    """ln of the number of galaxies brighter than each magnitude of a grid."""

    grid: Array
    log_number: Array

    @classmethod
    def of(cls, shape: Shape, x: Array, grid: Array) -> "Cumulative":
        nodes, weights = gauss_pairs(grid)
        cells = jnp.fmax(jnp.logaddexp(*(shape.log_phi(shape.unpack(x), nodes) + jnp.log(weights))), _FLOOR)
        return cls(grid, jnp.concatenate([jnp.array([_FLOOR]), jax.lax.cumlogsumexp(cells)]))

    def at(self, mag: Array) -> Array:
        """Interpolate `log_number` at any magnitudes."""
        return interpolate(self.log_number, locate(self.grid, mag))

    def log_between(self, bright: Array, faint: Array) -> Array:
        """Return ln of the number between two magnitudes."""
        return self.at(faint) + jnp.log(-jnp.expm1(self.at(bright) - self.at(faint)))


@compiled
def _draw(table: Cumulative, key: Array, piece: Array, bright: Array, faint: Array) -> Array:
    top, u = table.at(faint), 1 - jax.random.uniform(jax.random.fold_in(key, piece), faint.shape)
    level = top + jnp.log(u + (1 - u) * jnp.exp(table.at(bright) - top))
    return jnp.clip(interpolate(table.grid, locate(table.log_number, level)), bright, faint)


def draw_magnitudes(table: Cumulative, key: Array, bright: Floats, faint: Floats, start: int = 0) -> Floats:
    """Draw one magnitude in each window. `bright` is -inf for an open one.

    A long list may be drawn in parts, each of which `start`s at a multiple of CHUNK.
    """
    size = min(standard_size(start + len(faint), 4096, 4), CHUNK)
    pieces = [
        _draw(table, key, np.asarray(k), padded(bright[part], size), padded(faint[part], size))
        for k, part in enumerate(slices(len(faint), size), start // size)
    ]
    return np.concatenate(pieces)[: len(faint)]


tabulate = compiled(Cumulative.of)

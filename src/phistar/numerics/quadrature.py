"""Integrals of any luminosity function over windows of magnitude, in log space.

A mesh of panels covers the sample and an open bright tail. A window is a run of whole panels, taken from
cumulative sums, plus a partial panel at each end. Every integral is held as `exp(scale) * mass`, where only
the mass, of order 1, carries derivatives. So nothing underflows for a galaxy far out in a tail, no special
function restricts the slope, and derivatives of any order cost little to compile.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.numerics.arrays import Array, Floats, Params, padded, standard_size
from phistar.numerics.lookup import look_up, search

PANELS, FINE_PANELS = 64, 256  # the least in an ordinary mesh, and in one for sums over galaxies
# Magnitudes beyond the even panels at which the others end. The outermost suit power laws only.
_TAIL = np.r_[6e5, 6e4, 6e3, 0.6 * np.cumsum(2.0 ** np.arange(10))[::-1]]
_MARGIN = 3.0  # mag of even panels beyond the brightest galaxy
_WIDEST = 0.5  # mag
_EFOLDS = 20.0  # of a steep segment that are integrated
_NEGLIGIBLE = 60.0  # e-folds below the brightest galaxy
_KINKS = 8
_NOTHING = -1e300  # the scale of an empty integral

LogPhi = Callable[[Params, Array], Array]


class Mesh(NamedTuple):
    """Rising panel edges, the magnitude of the brightest galaxy, and the Gauss-Legendre nodes and weights."""

    edges: Array
    brightest: Array
    rule: tuple[Array, Array] = np.polynomial.legendre.leggauss(12)


class _Scaled(NamedTuple):
    """Integrals, each of which is exp(scale) x mass."""

    scale: Array
    mass: Array

    def take(self, index: Array) -> "_Scaled":
        return _Scaled(look_up(self.scale, index), look_up(self.mass, index))


def make_mesh(brightest: float, faintest: float, panels: int = PANELS, phase: float = 0.0) -> Mesh:
    """Cover all that is brighter than `faintest`. A `phase` from 0 to 1 shifts the edges by that much of a panel."""
    span = faintest - brightest + _MARGIN
    even = standard_size(int(span / _WIDEST) + len(_TAIL) + 2, panels) - len(_TAIL)
    edges = brightest - _MARGIN + (np.arange(even + 1) - phase) * span / (even - 1)
    return Mesh(np.concatenate([edges[0] - _TAIL, edges]), np.asarray(brightest))


def even_cells(low: float, high: float, width: float, breaks: Sequence[float] | Floats = ()) -> Floats:
    """Return edges from `low` to `high`, no farther apart than `width`, that include the `breaks` between."""
    return np.unique(np.r_[np.linspace(low, high, int((high - low) / width) + 2), np.clip(breaks, low, high)])


def gauss_pairs(edges: Array) -> tuple[Array, Array]:
    """Return the nodes and weights of the two-point Gauss rule in each cell, with shape (2, cells)."""
    half = (edges[1:] - edges[:-1])[None, :] / 2
    return edges[None, :-1] + half * (1 + np.array([[-1.0], [1.0]]) / np.sqrt(3)), half * np.ones((2, 1))


def integration_nodes(low: float, high: float, breaks: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Return a standard number of rising nodes and weights, for a function that is smooth between `breaks`."""
    nodes, weights = (part.T.ravel() for part in gauss_pairs(even_cells(low, high, 0.02, breaks)))
    size = standard_size(len(nodes), 4096)
    return padded(nodes, size), padded(weights, size, 0.0)


def find_kinks(function: Callable[[Array], Array], low: Array, high: Array) -> Any:
    """Find the few places in a range where a function is least smooth, by zooming in on its fourth differences."""

    def roughness(mag: Array) -> Array:
        return jnp.nan_to_num(jnp.abs(jnp.diff(function(mag), 4)), posinf=0.0)

    def zoom(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centres, step = state[0], state[1] / 8
        rough = roughness(centres[:, None] + step * np.arange(-34.0, 35.0)[None, :])
        return centres + step * (rough.argmax(1) - 32), step

    step = (high - low) / 2048
    rough = roughness(low + step * np.arange(-2.0, 2050.0)).reshape(128, 16)
    rows = jax.lax.top_k(rough.max(1), _KINKS)[1]
    return jax.lax.fori_loop(0, 7, zoom, (low + step * (16 * rows + rough.argmax(1)[rows]), step))[0]


def log_integrals(log_phi: LogPhi, params: Params, mesh: Mesh, bright: Array | None, faint: Array) -> Array:
    """Return ln of the integral of exp(`log_phi`) over each window. `bright` is None if every window is open."""
    edges = mesh.edges
    panels, windows = edges.size - 1, faint.size

    def panel_of(mag: Array) -> Array:
        if panels < 128:
            return jnp.searchsorted(edges[1:-1], mag, side="right", method="compare_all")
        return search(edges[1:-1], mag, side="right")

    last = panel_of(faint)
    if bright is None:
        lows, highs = [edges[last]], [faint]
    else:
        bright = jnp.maximum(bright, edges[0])
        first = panel_of(bright) + 1
        inner = jnp.minimum(faint, edges[first])
        lows, highs = [jnp.maximum(edges[last], inner), bright], [faint, inner]
    low, high = jnp.concatenate([edges[:-1], *lows]), jnp.concatenate([edges[1:], *highs])
    segments = _integrate(log_phi, params, mesh, low, high)

    # The segments are the whole panels, and then one partial panel of each window for each of `lows`.
    ends = [0, *(panels + k * windows for k in range(len(lows) + 1))]
    whole, *parts = (_Scaled(segments.scale[a:b], segments.mass[a:b]) for a, b in pairwise(ends))
    before = np.tri(panels + 1, panels, -1, dtype=bool)
    if bright is None:
        parts.append(_accumulate(whole, before).take(last))
    else:
        parts.append(_between(_accumulate(whole, np.concatenate([before, ~before])), first, last))
    scale = jnp.stack([part.scale for part in parts]).max(0)
    return scale + jnp.log(sum(jnp.exp(part.scale - scale) * part.mass for part in parts))


def _integrate(log_phi: LogPhi, params: Params, mesh: Mesh, low: Array, high: Array) -> _Scaled:
    """Apply the Gauss-Legendre rule to each segment, trimmed to its heavy end where the function is steep."""
    width, nudge, (_, brightest, (abscissae, weights)) = high - low, 1e-4, mesh
    probes = jnp.stack([low, low + nudge * width, high - nudge * width, high, jnp.full_like(low, brightest)])
    at_low, by_low, by_high, at_high, reference = log_phi(jax.lax.stop_gradient(params), probes)
    rising = ~(at_low > at_high)
    top = jnp.where(rising, at_high, at_low)
    # The lesser of the secant and the tangent keeps enough of both convex and concave functions.
    drop = jnp.fmin(jnp.abs(at_high - at_low), (top - jnp.where(rising, by_high, by_low)) / nudge)
    width = width * _EFOLDS / jnp.fmax(drop, _EFOLDS)
    start = jnp.where(rising, high - width, low)

    # Far out in the tail a form may overflow, which would spoil the derivatives: do not go there.
    empty = ((high <= brightest) & ~(top > reference - _NEGLIGIBLE)) | (top == -jnp.inf)
    start = jnp.where(empty, brightest, start)
    width = jnp.where(empty, 0.0, width)
    top = jnp.where(empty, reference, top)

    nodes = start[None, :] + (abscissae[:, None] + 1) / 2 * width[None, :]
    mass = (weights[:, None] / 2 * jnp.exp(log_phi(params, nodes) - top[None, :])).sum(0)
    return _Scaled(jnp.where(width > 0, top + jnp.log(width), _NOTHING), mass)


def _accumulate(panels: _Scaled, included: Array) -> _Scaled:
    """Sum the panels that each row of `included` marks."""
    scales = jnp.where(included, panels.scale[None, :], -jnp.inf)
    scale = jnp.maximum(scales.max(1), _NOTHING)
    return _Scaled(scale, jnp.exp(scales - scale[:, None]) @ panels.mass)


def _between(sums: _Scaled, first: Array, last: Array) -> _Scaled:
    """Sum panels `first` to `last - 1`, as a difference of sums from whichever end has the less to cancel."""
    half = sums.scale.size // 2
    from_bright = sums.scale[last] <= sums.scale[half + first]
    more = sums.take(jnp.where(from_bright, last, half + first))
    less = sums.take(jnp.where(from_bright, first, half + last))
    mass = more.mass - jnp.exp(jnp.minimum(less.scale - more.scale, 0.0)) * less.mass
    return _Scaled(jnp.where(first < last, more.scale, _NOTHING), mass)

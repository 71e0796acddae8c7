"""The stepwise luminosity function of Efstathiou, Ellis & Peterson (1988), on the grid of Takeuchi (2000)."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError, whole_number
from phistar.models.data.sample import ROUNDING, Sample
from phistar.models.forms.luminosity_function import Curve, require_sample
from phistar.models.likelihood.summary import Block, galaxy_block
from phistar.numerics.arrays import Array, Floats, Params, as_floats, require_float64
from phistar.numerics.lookup import look_up
from phistar.numerics.quadrature import Mesh

MAX_BINS = 8000  # the covariance then takes 0.5 GB


def most_bins(sample: Sample) -> int:
    """Eqs. 63 and 64."""
    return max(2, int(min(2 * np.sqrt(len(sample)), len(sample) / 2)))


def paper_edges(brightest: Array, faintest: Array, bins: int) -> Array:
    """Eq. 42: the first and last bins are centred on the brightest and the faintest galaxy."""
    return brightest + (np.arange(bins + 1) - 0.5) * (faintest - brightest) / (bins - 1)


def just_inside(mag: Array, bright: Array, faint: Array) -> Array:
    """Move a galaxy off its limit, lest a limit on a bin edge leave it in a bin where it cannot be seen."""
    return mag.clip(None if bright is None else bright + ROUNDING / 2, faint - ROUNDING / 2)


def cumulate(masses: Array) -> Array:
    """A row for each bin: the mass before it, and its own."""
    return jnp.stack([jnp.concatenate([jnp.zeros(1), jnp.cumsum(masses[:-1])]), masses], axis=1)


def mass_between(cumulative: Array, low: Array, high: Array) -> Array:
    """The mass between two positions, which are counted in bins. One look-up serves both, which is faster."""
    ends = jnp.stack([low, high])
    index = jnp.minimum(ends.astype(jnp.int32), len(cumulative) - 1)
    rows = look_up(cumulative, index)
    before = rows[..., 0] + (ends - index) * rows[..., 1]
    return before[1] - before[0]


class Stepwise(Curve):
    """phi is constant in each half-open bin, and zero outside them. The last bin includes its faint edge.

    Args:
        bins: The number of bins, on the paper's grid. By default `fit` chooses by AIC.
        edges: Rising bin edges instead, which must cover every galaxy.
    """

    bins: int | None = eqx.field(static=True)
    edges: Floats | None

    def __init__(self, bins: int | None = None, *, edges: Any = None) -> None:
        self.edges = None if edges is None else as_floats("edges", edges)
        if self.edges is not None:
            if self.edges.ndim != 1 or not np.isfinite(self.edges).all() or (np.diff(self.edges) <= 0).any():
                raise InputError("edges must be finite and rise from bright to faint.")
            if bins not in (None, len(self.edges) - 1):
                raise InputError(
                    f"{len(self.edges)} edges do not make {bins} bins. Give bins or edges alone."
                )
            bins = len(self.edges) - 1
        self.bins = None if bins is None else whole_number("The number of bins", bins, 2, MAX_BINS)

    def resolve(self, sample: Sample, bins: int | None = None) -> "Stepwise":
        """The same model with its edges placed."""
        low, high = sample.low.mag, sample.high.mag
        if self.edges is None:
            return Stepwise(edges=paper_edges(low, high, self.bins or bins or 0))
        if low < self.edges[0] or high > self.edges[-1]:
            raise InputError(
                f"The edges ({self.edges[0]:g} to {self.edges[-1]:g}) must cover every galaxy ({low:g} to {high:g})."
            )
        return self

    @property
    def grid(self) -> Floats:
        if self.edges is None:
            raise InputError("These steps have no edges yet: give edges, or use fit.model.")
        return self.edges

    @property
    def breaks(self) -> tuple[float, ...]:
        return tuple(self.grid.tolist())

    def pack(self, params: Params) -> tuple[Curve, Floats]:
        """Unconstrained bins, whose heights are NaN, count as empty."""
        if np.shape(params.get("phi", 0))[-1:] != (len(self.grid) - 1,):
            raise InputError(f"phi must have {self.bins} values, one a bin.")
        return self, np.nan_to_num(as_floats("phi", params["phi"]))

    def unpack(self, x: Array) -> dict[str, Array]:
        return {"phi": x}

    def bin_of(self, mag: Array) -> Array:
        """The bin of each magnitude; the end bins take what lies beyond them."""
        library = np if isinstance(mag, np.ndarray) and isinstance(self.grid, np.ndarray) else jnp
        return library.searchsorted(self.grid[1:-1], mag, side="right")

    def own_bins(self, sample: Sample) -> Array:
        """The bin in which each galaxy counts."""
        return self.bin_of(just_inside(*sample.galaxies()[:3]))

    def log_phi(self, params: Params, mag: Array) -> Array:
        edges = self.grid
        height = jnp.asarray(params["phi"])[self.bin_of(mag)]
        nothing = (mag < edges[0]) | (mag > edges[-1]) | (height == 0)
        return jnp.where(nothing, -jnp.inf, jnp.log(jnp.where(nothing, 1.0, height)))

    def log_integrals(self, params: Params, mesh: Mesh, bright: Array, faint: Array) -> Array:
        ticks = jnp.arange(len(self.grid), dtype=float)
        low = (
            jnp.zeros_like(faint)
            if bright is None
            else jnp.interp(jnp.maximum(bright, self.grid[0]), self.grid, ticks)
        )
        masses = jnp.asarray(params["phi"]) * jnp.diff(self.grid)
        return jnp.log(mass_between(cumulate(masses), low, jnp.interp(faint, self.grid, ticks)))

    def log_densities(self, params: Params, mesh: Mesh, block: Block) -> Array:
        mag = just_inside(block.mag, block.bright, block.faint).clip(self.grid[0], self.grid[-1])
        return super().log_densities(params, mesh, block._replace(mag=mag))

    def log_likelihood(self, params: Params, data: Sample) -> Array:
        """Eq. 50, for heights `phi` in any normalisation."""
        require_sample(self, data)
        require_float64(params, data.abs_mag)
        bins = len(params["phi"])
        if self.bins not in (None, bins):
            raise InputError(f"phi must have {self.bins} values, one a bin, not {bins}.")
        edges = (
            paper_edges(data.abs_mag.min(), data.abs_mag.max(), bins) if self.edges is None else self.edges
        )
        placed = eqx.tree_at(lambda model: model.edges, self, edges, is_leaf=lambda leaf: leaf is None)
        block = galaxy_block(data.galaxies(), data.two_limits)
        value = (block.mag_weight * placed.log_densities(params, data.fine_mesh, block)).sum()
        covered = (data.abs_mag.min() >= edges[0]) & (data.abs_mag.max() <= edges[-1])
        return jnp.where(covered, value, -jnp.inf)

"""The stepwise luminosity function of Efstathiou, Ellis & Peterson (1988), on the grid of Takeuchi (2000)."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError, whole_number
from phistar.models.data.sample import ROUNDING, Galaxies, Sample, require_sample
from phistar.models.forms.luminosity_function import LuminosityFunction
from phistar.models.forms.shape import Shape
from phistar.models.likelihood.summary import plain_sum
from phistar.numerics.arrays import Array, Floats, Params, as_floats, require_float64
from phistar.numerics.lookup import look_up

MAX_BINS = 8000  # the covariance then takes 0.5 GB


def most_bins(sample: Sample) -> int:
    """Return the most bins that the scan tries: min(2 sqrt N, N / 2) (eqs. 63 and 64)."""
    return max(2, int(min(2 * np.sqrt(len(sample)), len(sample) / 2)))


def paper_edges(brightest: float, faintest: float, bins: int) -> Floats:
    """Return even edges whose first and last bins are centred on the brightest and faintest galaxy (eq. 42)."""
    return brightest + (np.arange(bins + 1) - 0.5) * (faintest - brightest) / (bins - 1)


def just_inside(galaxies: Galaxies) -> Galaxies:
    """Move galaxies off their limits, lest a limit on a bin edge leave one in a bin where it cannot be seen."""
    mag, bright, faint, _ = galaxies
    return galaxies._replace(mag=mag.clip(bright + ROUNDING / 2, faint - ROUNDING / 2))


class UnitSteps(Shape):
    """Steps with positions counted in bins, so that a bin's height is its mass: the integral of phi over it."""

    @staticmethod
    def parameters(masses: Array, log_masses: Array | None = None) -> dict[str, Any]:
        """Return ln of the masses, and a (bins, 2) table of the mass before each bin and of its own."""
        before = jnp.concatenate([jnp.zeros(1), jnp.cumsum(masses[:-1])])
        return {"ln_mass": log_masses, "table": jnp.stack([before, masses], axis=1)}

    def log_phi(self, params: Params, mag: Array) -> Array:
        return look_up(params["ln_mass"], mag.astype(jnp.int32))

    def mass_between(self, params: Params, low: Array | None, high: Array) -> Array:
        """Integrate phi between two positions. One look-up serves both, which is faster."""
        ends = jnp.stack([jnp.zeros_like(high) if low is None else low, high])
        index = jnp.minimum(ends.astype(jnp.int32), len(params["table"]) - 1)
        rows = look_up(params["table"], index)
        before = rows[..., 0] + (ends - index) * rows[..., 1]
        return before[1] - before[0]

    def log_integrals(self, params: Params, mesh: Any, bright: Array | None, faint: Array) -> Array:
        return jnp.log(self.mass_between(params, bright, faint))


class Stepwise(LuminosityFunction):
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
            count = len(self.edges)
            if bins not in (None, count - 1):
                raise InputError(f"{count} edges do not make {bins} bins. Give bins or edges alone.")
            bins = count - 1
        self.bins = None if bins is None else whole_number("The number of bins", bins, 2, MAX_BINS)

    def resolve(self, sample: Sample, bins: int | None = None) -> "Stepwise":
        """Return the model with its edges placed for this sample, or check that its own cover the galaxies."""
        low, high = sample.low.mag, sample.high.mag
        if self.edges is None:
            return Stepwise(edges=paper_edges(low, high, self.bins or bins or 0))
        if low < self.edges[0] or high > self.edges[-1]:
            span = f"{self.edges[0]:g} to {self.edges[-1]:g}"
            raise InputError(f"The edges ({span}) must cover every galaxy ({low:g} to {high:g}).")
        return self

    @property
    def grid(self) -> Floats:
        if self.edges is None:
            raise InputError("These steps have no edges yet: give edges, or use fit.model.")
        return self.edges

    @property
    def breaks(self) -> tuple[float, ...]:
        return tuple(self.grid.tolist())

    @property
    def settings(self) -> dict[str, Any]:
        return {"edges": self.edges}

    def pack(self, params: Params) -> tuple[Shape, Floats]:
        """Unconstrained bins, whose heights are NaN, count as empty."""
        if np.shape(params.get("phi", 0))[-1:] != (len(self.grid) - 1,):
            raise InputError(f"phi must have {self.bins} values, one a bin.")
        return self, np.nan_to_num(as_floats("phi", params["phi"]))

    def unpack(self, x: Array) -> dict[str, Array]:
        return {"phi": x}

    def bin_of(self, mag: Array) -> Any:
        """Find the bin of each magnitude. The end bins take what lies beyond them."""
        library = np if isinstance(mag, np.ndarray) and isinstance(self.grid, np.ndarray) else jnp
        return library.searchsorted(self.grid[1:-1], mag, side="right")

    def evaluate(self, params: Params, mag: Floats, mag_error: float = 0.0) -> tuple[Floats, Any]:
        """The derivatives are a sparse matrix, since each magnitude has one bin among thousands."""
        from scipy.sparse import csr_array

        heights, index = self.pack(params)[1], self.bin_of(mag)
        phi = heights[index] * ((mag >= self.grid[0]) & (mag <= self.grid[-1]))
        slopes = 1 / np.where(phi > 0, phi, np.inf)
        return phi, csr_array((slopes, (np.arange(len(mag)), index)), (len(mag), len(heights)))

    def log_phi(self, params: Params, mag: Array) -> Array:
        edges = self.grid
        height = jnp.asarray(params["phi"])[self.bin_of(mag)]
        nothing = (mag < edges[0]) | (mag > edges[-1]) | (height == 0)
        return jnp.where(nothing, -jnp.inf, jnp.log(jnp.where(nothing, 1.0, height)))

    def log_integrals(self, params: Params, mesh: Any, bright: Array | None, faint: Array) -> Array:
        def in_bins(mag: Array) -> Array:
            return jnp.interp(jnp.maximum(mag, self.grid[0]), self.grid, np.arange(float(len(self.grid))))

        table = UnitSteps.parameters(jnp.asarray(params["phi"]) * jnp.diff(self.grid))
        low = None if bright is None else in_bins(bright)
        return UnitSteps().log_integrals(table, mesh, low, in_bins(faint))

    def log_likelihood(self, params: Params, data: Sample) -> Array:
        """Return ln L (eq. 50) for heights `phi` in any normalisation."""
        require_float64(params, require_sample("Stepwise", data).abs_mag)
        bins = len(params["phi"])
        if self.bins not in (None, bins):
            raise InputError(f"phi must have {self.bins} values, one a bin, not {bins}.")
        low, high = data.abs_mag.min(), data.abs_mag.max()
        edges = paper_edges(low, high, bins) if self.edges is None else self.edges
        placed = eqx.tree_at(lambda model: model.edges, self, edges, is_leaf=lambda leaf: leaf is None)
        inside = just_inside(data.galaxies())
        mag: Any = jnp.clip(inside.mag, edges[0], edges[-1])
        block = plain_sum(inside._replace(mag=mag), data.two_limits)
        covered = (low >= edges[0]) & (high <= edges[-1])
        return jnp.where(covered, block.log_likelihood(placed, params), -jnp.inf)

"""The likelihood that every luminosity function shares (Sandage, Tammann & Yahil 1979; Takeuchi 2000, eq. 55).

    ln L = sum_i w_i [ln phi(M_i) - ln integral of phi over galaxy i's window]

It is conditional on each galaxy's distance, so the normalisation and clustering cancel.
"""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError
from phistar.models.data.sample import Sample
from phistar.models.likelihood.summary import LEVELS, PER_GALAXY, Block, Terms, galaxy_block, make_terms
from phistar.models.model import Model
from phistar.numerics.arrays import Array, Floats, Params, require_float64
from phistar.numerics.quadrature import Mesh, find_kinks, log_integrals


class Curve(Model):
    """A luminosity function's shape. `log_phi` is all that a subclass must define."""

    # Whether the shape is known to be analytic between its `breaks`. If not, `log_likelihood` sums over
    # galaxies. Fits and posteriors use the summary either way, as far as their checks allow.
    smooth: ClassVar[bool] = False

    @abc.abstractmethod
    def log_phi(self, params: Params, mag: Array) -> Array:
        """ln phi per magnitude, up to a constant, elementwise in `mag`."""

    def breakpoints(self, params: Params) -> Array:
        """The magnitudes at which the shape has a kink or a jump. Up to four are found without this."""
        return jnp.zeros(0)

    @property
    def breaks(self) -> tuple[float, ...]:
        """Those breakpoints that do not move with the parameters, which a summary can follow."""
        return ()

    def pack(self, params: Params) -> tuple["Curve", Floats]:
        """The same shape as compiled code takes it, with its parameters in a vector. Leading axes stay."""
        raise NotImplementedError

    def unpack(self, x: Array) -> dict[str, Array]:
        """Name the elements of a parameter vector."""
        raise NotImplementedError

    def observed(self, sample: Sample) -> "Curve":
        """The distribution of the sample's measured magnitudes."""
        return self

    def log_integrals(self, params: Params, mesh: Mesh, bright: Array, faint: Array) -> Array:
        """ln of the integral of phi over each window within `mesh`. `bright` may be None."""
        edges, frozen = jnp.asarray(mesh.edges), jax.lax.stop_gradient(params)
        points = jnp.ravel(jnp.asarray(self.breakpoints(frozen)))
        if not (self.smooth or points.size) and edges.size > PER_GALAXY.panels:
            points = find_kinks(lambda mag: self.log_phi(frozen, mag), mesh.brightest - 3, edges[-1])
        if points.size:
            edges = jnp.sort(jnp.concatenate([edges, jnp.clip(points, edges[0], edges[-1])]))
        return log_integrals(self.log_phi, params, Mesh(edges, mesh.brightest), bright, faint)

    def log_densities(self, params: Params, mesh: Mesh, block: Block) -> Array:
        """Each galaxy's own ln L, without its weight, for a block with one term a galaxy."""
        return self.log_phi(params, block.mag) - self.log_integrals(params, mesh, block.bright, block.faint)

    def block_sum(self, params: Params, mesh: Mesh, block: Block) -> Array:
        """One block's part of ln L."""
        windows = self.log_integrals(params, mesh, block.bright, block.faint)
        value = (block.mag_weight * self.log_phi(params, block.mag)).sum() - (
            block.window_weight * windows
        ).sum()
        if block.pair_weight is None:
            return value
        brighter, fainter = block.halves(windows)
        scale = jax.lax.stop_gradient(jnp.maximum(brighter, fainter))
        joined = scale + jnp.log(jnp.exp(brighter - scale) + jnp.exp(fainter - scale))
        return value - (block.pair_weight * joined.ravel()).sum()

    def total(self, params: Params, terms: Terms) -> Array:
        """ln L from its terms."""

        def part(block: Block) -> Array:
            return self.block_sum(params, terms.mesh, block)

        if len(terms.blocks.mag) == 1:
            return part(jax.tree.map(lambda leaf: leaf[0], terms.blocks)) + terms.constant
        return jax.lax.map(jax.checkpoint(part), terms.blocks).sum() + terms.constant

    def log_likelihood(self, params: Params, data: Sample) -> Array:
        require_sample(self, data)
        require_float64(params, data.abs_mag)
        curve = self.observed(data)
        if self.smooth and not self.breaks:
            return curve.total(params, data.terms)
        if data.concrete:
            return curve.total(
                params, make_terms(data, LEVELS[0] if self.smooth else PER_GALAXY, self.breaks)
            )
        return curve.block_sum(params, data.fine_mesh, galaxy_block(data.galaxies(), data.two_limits))


def require_sample(model: Model, data: object) -> None:
    if not isinstance(data, Sample):
        raise InputError(
            f"{type(model).__name__} needs a Sample, not a {type(data).__name__}. Make one with read_catalog or Sample."
        )


class Convolved(Curve):
    """A shape convolved with a Gaussian error of `sigma` mag, by Gauss-Hermite quadrature about the mode."""

    curve: Curve
    sigma: Array
    order: int = eqx.field(static=True)
    smooth = True

    @classmethod
    def of(cls, curve: Curve, sigma: float) -> "Convolved":
        """A wider Gaussian needs more nodes to resolve a sharp knee."""
        return cls(curve, np.asarray(sigma), 16 if sigma <= 0.35 else 48 if sigma <= 0.6 else 160)

    def unpack(self, x: Array) -> dict[str, Array]:
        return self.curve.unpack(x)

    def log_phi(self, params: Params, mag: Array) -> Array:
        frozen = jax.lax.stop_gradient(params)

        def slope(u: Array) -> Array:
            return jax.jvp(
                lambda v: self.curve.log_phi(frozen, mag + self.sigma * v), (u,), (jnp.ones_like(u),)
            )[1]

        def climb(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            u = state[0]
            first, second = jax.jvp(slope, (u,), (jnp.ones_like(u),))
            precision = jnp.maximum(1 - second, 1.0)
            return u + (first - u) / precision, precision

        mode, precision = jax.lax.fori_loop(0, 12, climb, (jnp.zeros_like(mag), jnp.ones_like(mag)))
        mode, width = jax.lax.stop_gradient((mode, precision**-0.5))
        nodes, weights = (
            a.reshape(-1, *[1] * jnp.ndim(mag)) for a in np.polynomial.hermite_e.hermegauss(self.order)
        )
        u = mode[None] + width[None] * nodes
        values = self.curve.log_phi(params, mag[None] + self.sigma * u) + (nodes**2 - u**2) / 2
        return jax.nn.logsumexp(values + np.log(weights / weights.sum()), axis=0) + jnp.log(width)

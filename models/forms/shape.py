"""A luminosity function as the likelihood's terms see it: its value at magnitudes, and its integral over windows."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp

from phistar.numerics.arrays import Array, Params
from phistar.numerics.quadrature import FINE_PANELS, Mesh, find_kinks, log_integrals


class Shape(eqx.Module):
    """phi(M) up to a constant factor. `log_phi` is all that a subclass must define."""

    # Whether the shape is known to be analytic between its breakpoints. If not, `log_likelihood` sums over
    # galaxies. Fits and posteriors use the summary either way, as far as their checks allow.
    smooth: ClassVar[bool] = False

    @abc.abstractmethod
    def log_phi(self, params: Params, mag: Array) -> Array:
        """Return ln phi per magnitude, up to a constant, elementwise in `mag`."""

    def breakpoints(self, params: Params) -> Array:
        """List the magnitudes at which the shape has a kink or a jump. Up to four are found without this."""
        return jnp.zeros(0)

    def unpack(self, x: Array) -> dict[str, Array]:
        """Name the elements of a parameter vector."""
        raise NotImplementedError

    def log_integrals(self, params: Params, mesh: Mesh, bright: Array | None, faint: Array) -> Array:
        """Return ln of the integral of phi over each window within `mesh`. `bright` is None if all are open."""
        edges, frozen = jnp.asarray(mesh.edges), jax.lax.stop_gradient(params)
        points: Array = jnp.ravel(jnp.asarray(self.breakpoints(frozen)))
        if not (self.smooth or points.size) and edges.size > FINE_PANELS:
            points = find_kinks(lambda mag: self.log_phi(frozen, mag), mesh.brightest - 3, edges[-1])
        if points.size:
            edges = jnp.sort(jnp.concatenate([edges, jnp.clip(points, edges[0], edges[-1])]))
        return log_integrals(self.log_phi, params, mesh._replace(edges=edges), bright, faint)

"""The distribution of measured magnitudes, when each has a Gaussian error."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from phistar.models.forms.shape import Shape
from phistar.numerics.arrays import Array, Params


class Convolved(Shape):
    """A shape convolved with a Gaussian error of `sigma` mag, by Gauss-Hermite quadrature about the mode."""

    shape: Shape
    sigma: Array
    order: int = eqx.field(static=True)
    smooth = True

    @classmethod
    def of(cls, shape: Shape, sigma: float) -> "Convolved":
        """Choose the number of nodes: a wider Gaussian needs more to resolve a sharp knee."""
        return cls(shape, np.asarray(sigma), 16 if sigma <= 0.35 else 48 if sigma <= 0.6 else 160)

    def unpack(self, x: Array) -> dict[str, Array]:
        return self.shape.unpack(x)

    def log_phi(self, params: Params, mag: Array) -> Array:
        frozen = jax.lax.stop_gradient(params)

        def shifted(u: Array) -> Array:
            return self.shape.log_phi(frozen, mag + self.sigma * u)

        def climb(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            u = state[0]
            ones = (jnp.ones_like(u),)
            first, second = jax.jvp(lambda u: jax.jvp(shifted, (u,), ones)[1], (u,), ones)
            precision = jnp.maximum(1 - second, 1.0)
            return u + (first - u) / precision, precision

        mode, precision = jax.lax.fori_loop(0, 12, climb, (jnp.zeros_like(mag), jnp.ones_like(mag)))
        mode, width = jax.lax.stop_gradient((mode, precision**-0.5))
        nodes, weights = (column.reshape(-1, *[1] * jnp.ndim(mag)) for column in hermegauss(self.order))
        u = mode[None] + width[None] * nodes
        values = self.shape.log_phi(params, mag[None] + self.sigma * u) + (nodes**2 - u**2) / 2
        return jax.nn.logsumexp(values + np.log(weights / weights.sum()), axis=0) + jnp.log(width)

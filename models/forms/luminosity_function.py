"""The base class of every luminosity function: what fits, densities, posteriors and mocks may ask of one."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from phistar.models.data.sample import Sample, require_sample
from phistar.models.forms.shape import Shape
from phistar.models.likelihood.summary import Level, make_terms
from phistar.models.likelihood.terms import Likelihood, Term
from phistar.models.likelihood.traced_sample import direct_terms
from phistar.models.model import Model
from phistar.numerics.arrays import Array, Floats, Params, padded, require_float64, slices, standard_size
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import map_batch
from phistar.numerics.minimiser import with_jacobian

LN10 = float(np.log(10))
PER_MAG = 0.4 * LN10  # phi per magnitude is this times phi_star times the shape
AT_ONCE = 200  # parameter vectors that are evaluated together


@compiled
def _with_jacobian(shape: Shape, x: Array, mag: Array) -> tuple[Array, Array]:
    return with_jacobian(lambda x: shape.log_phi(shape.unpack(x), mag), x)


@compiled
def _evaluate_each(shape: Shape, vectors: Array, mag: Array) -> Array:
    return jnp.exp(map_batch(lambda x: shape.log_phi(shape.unpack(x), mag), vectors))


class LuminosityFunction(Model, Shape):
    """A shape with a likelihood. Compiled code takes its parameters as a vector, which `pack` makes."""

    # Whether the likelihood is conditional on the distances. Only such models are ranked together.
    conditional: ClassVar[bool] = True
    # Whether it has named parameters, phi_star among them, and is deconvolved from any magnitude error.
    parametric: ClassVar[bool] = False

    @property
    def has_code(self) -> bool:
        """Whether it can be evaluated, as a user's form in a loaded fit cannot."""
        return True

    @property
    def breaks(self) -> tuple[float, ...]:
        """The bin edges or knots: breakpoints that do not move with the parameters, which a summary can follow."""
        return ()

    def pack(self, params: Params) -> tuple[Shape, Floats]:
        """Return the shape as compiled code takes it, and the parameters as a vector. Any leading axes stay."""
        raise NotImplementedError

    def observed(self, mag_error: float) -> Shape:
        """Return the packed shape of the measured magnitudes, if they have this Gaussian error."""
        return self

    def further_terms(self, sample: Sample) -> tuple[Term, ...]:
        """Return the terms that this model adds to the conditional likelihood."""
        return ()

    def likelihood(self, sample: Sample, level: Level) -> Likelihood:
        """Make a sample's likelihood at a level of accuracy."""
        terms = make_terms(sample, level, self.breaks)._replace(further=self.further_terms(sample))
        return Likelihood(self.observed(sample.mag_error), terms)

    def log_likelihood(self, params: Params, data: Sample) -> Array:
        require_float64(params, require_sample(type(self).__name__, data).abs_mag)
        return Likelihood(self.observed(data.mag_error), direct_terms(data, self.smooth, self.breaks))(params)

    def evaluate(self, params: Params, mag: Floats, mag_error: float = 0.0) -> tuple[Floats, Any]:
        """Return the shape at `mag`, and the derivatives of its logarithm with shape (magnitudes, parameters)."""
        nodes, x = padded(mag, standard_size(len(mag), 4096)), self.pack(params)[1]
        values, jacobian = map(np.asarray, _with_jacobian(self.observed(mag_error), x, nodes))
        return np.exp(values[: len(mag)]), jacobian[: len(mag), : len(self.breaks) or len(x)]

    def evaluate_draws(self, draws: Params, mag: Floats, mag_error: float = 0.0) -> Floats:
        """Return the shape at `mag` for many values of the parameters, with shape (draws, magnitudes)."""
        shape, vectors = self.observed(mag_error), self.pack(draws)[1]
        nodes, parts = padded(mag, standard_size(len(mag), 4096)), slices(len(vectors), AT_ONCE)
        rows = [_evaluate_each(shape, padded(vectors[part], AT_ONCE, rows=True), nodes) for part in parts]
        return np.concatenate(rows)[: len(vectors), : len(mag)]


class SmoothFunction(LuminosityFunction):
    """A luminosity function with few parameters, which Newton's method fits within bounds."""

    def bounds(self, sample: Sample) -> dict[str, tuple[float, float]]:
        """Map the name of each element of the vector to its (low, high). Equal ones hold it fixed."""
        raise NotImplementedError

    def vector(self, params: Params, sample: Sample) -> Floats:
        """Return the vector within `bounds` that gives these parameters."""
        return self.pack(params)[1]

    def in_order(self, x: Floats) -> Floats:
        """Of the vectors that give the same shape as `x` (its last axis), return the conventional one."""
        return x

    def reported(self, x: Floats, sample: Sample) -> tuple[dict[str, Any], Floats]:
        """Return the parameters as a fit reports them, and their Jacobian with a column for each element of `x`."""
        return self.unpack(x.tolist()), np.eye(len(x))

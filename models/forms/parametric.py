"""The base class of parametric forms, built in or the user's own."""

import weakref
from collections.abc import Callable, Mapping
from typing import ClassVar, cast

import equinox as eqx
import numpy as np

from phistar.errors import InputError
from phistar.models.data.sample import Sample
from phistar.models.forms.luminosity_function import SmoothFunction
from phistar.models.forms.parameters import Magnitude, Parameter
from phistar.models.forms.shape import Shape
from phistar.models.likelihood.measurement_errors import Convolved
from phistar.models.likelihood.terms import Term
from phistar.numerics.arrays import Array, Floats, Params, as_floats

Start = dict[str, float]


class Form(SmoothFunction):
    """A parametric luminosity function. A subclass declares `parameters` and defines `log_phi`:

    class Gaussian(Form):
        parameters = {"mean": Magnitude(), "width": Parameter(start=1.0, low=0.1, high=10.0)}

        def log_phi(self, params, mag):
            return -0.5 * ((mag - params["mean"]) / params["width"]) ** 2
    """

    parametric = True
    parameters: ClassVar[Mapping[str, Parameter | Magnitude]] = {}
    # Typical values of the parameters, from which `phistar mock` draws by default.
    example: ClassVar[Mapping[str, float]] = {}
    # Two parameters of which the first must be the greater, where swapping them gives the same shape.
    ordered: ClassVar[tuple[str, str] | None] = None

    def __check_init__(self) -> None:
        valid = (isinstance(each, Parameter | Magnitude) for each in self.parameters.values())
        if not self.parameters or not all(valid):
            raise InputError(f"{type(self).__name__}.parameters must map names to Parameter or Magnitude.")

    def place(self, sample: Sample) -> dict[str, Parameter]:
        """Return the parameters' starts and bounds for this sample."""
        return {name: parameter.place(sample) for name, parameter in self.parameters.items()}

    def bounds(self, sample: Sample) -> dict[str, tuple[float, float]]:
        return {name: (parameter.low, parameter.high) for name, parameter in self.place(sample).items()}

    def _require(self, params: Params) -> None:
        if missing := [name for name in self.parameters if name not in params]:
            raise InputError(f"{self.name} needs a value for {' and '.join(missing)}.")

    def log_likelihood(self, params: Params, data: Sample) -> Array:
        self._require(params)
        return super().log_likelihood(params, data)

    def pack(self, params: Params) -> tuple[Shape, Floats]:
        self._require(params)
        return self, np.stack([as_floats(name, params[name]) for name in self.parameters], axis=-1)

    def unpack(self, x: Array) -> dict[str, Array]:
        return {name: x[k] for k, name in enumerate(self.parameters)}

    def starts(self, sample: Sample, maximum_of: Callable[["Form"], Start]) -> list[Start]:
        """List where to search from, as changes to the declared start. `maximum_of` fits a simpler form."""
        placed, random = self.place(sample), np.random.default_rng(0)
        scattered = [
            {name: p.start + p.dispersion * random.uniform(-0.6, 0.6) for name, p in placed.items()}
            for _ in range(4 * len(placed))
        ]
        return [{}, *scattered]

    def swapped(self, params: Params) -> dict[str, Array]:
        """Return the parameters of the same shape with the `ordered` pair exchanged."""
        assert self.ordered is not None
        one, other = self.ordered
        return {**params, one: params[other], other: params[one]}

    def in_order(self, x: Floats) -> Floats:
        if self.ordered is None:
            return x
        twin = self.swapped(params := self.unpack(x.T))
        return np.where(params[self.ordered[0]] >= params[self.ordered[1]], x.T, [twin[k] for k in params]).T

    def observed(self, mag_error: float) -> Shape:
        if mag_error and type(self).breakpoints is not Shape.breakpoints:
            raise InputError(
                f"{self.name} has breakpoints, so it cannot be convolved with a magnitude error."
            )
        return Convolved.of(self, mag_error) if mag_error else self

    def further_terms(self, sample: Sample) -> tuple[Term, ...]:
        return (_OwnLikelihood(self, weakref.ref(sample)),) if self.has_own_likelihood else ()


class _OwnLikelihood(eqx.Module):
    """The term that makes a fit maximise a subclass's own `log_likelihood`: that, less the usual one."""

    form: Form
    sample: weakref.ref[Sample] = eqx.field(static=True)  # compiled in, since the subclass may read any of it

    def log_likelihood(self, shape: Shape, params: Params) -> Array:
        sample = cast(Sample, self.sample())
        return self.form.log_likelihood(params, sample) - Form.log_likelihood(self.form, params, sample)

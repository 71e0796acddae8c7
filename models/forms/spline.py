"""A natural cubic spline in ln phi: a flexible yardstick that, unlike steps, is smooth."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError, whole_number
from phistar.models.data.sample import Sample, require_sample
from phistar.models.forms.luminosity_function import SmoothFunction
from phistar.models.forms.shape import Shape
from phistar.models.likelihood.terms import Likelihood
from phistar.models.likelihood.traced_sample import direct_terms
from phistar.numerics.arrays import Array, Floats, Params, as_floats, padded, require_float64, standard_size
from phistar.numerics.lookup import look_up

MIN_KNOTS, MAX_KNOTS = 3, 32
_BOUND = 2000.0  # on ln phi at a knot


class SplineBasis(Shape):
    """A spline whose knots are data, padded to a standard number so that one compilation serves many."""

    positions: Array  # the knots' magnitudes, the last repeated as padding
    table: Array  # (intervals, powers, knots): polynomial coefficients; the outer intervals are straight
    smooth = True

    @classmethod
    def on(cls, positions: Floats) -> "SplineBasis":
        from scipy.interpolate import CubicSpline  # slow to import

        count = len(positions)
        size, unit = standard_size(count, 16), np.eye(count)
        basis, table = CubicSpline(np.arange(count), unit, bc_type="natural"), np.zeros((size + 1, 4, size))
        table[1:count, :, :count] = basis.c[::-1].swapaxes(0, 1)
        table[0, :2, :count] = unit[0] - basis(0, 1), basis(0, 1)
        table[count:, :2, :count] = unit[-1], basis(count - 1, 1)
        return cls(np.pad(positions, (0, size - count), mode="edge"), table)

    def unpack(self, x: Array) -> dict[str, Array]:
        return {"ln_phi": x}

    def log_phi(self, params: Params, mag: Array) -> Array:
        values = jnp.asarray(params["ln_phi"])
        coefficients = self.table[:, :, : len(values)] @ values
        first, step = self.positions[0], self.positions[1] - self.positions[0]
        place = (mag - first) / step
        start = jnp.clip(jnp.floor(place), -1, jnp.round((self.positions[-1] - first) / step))
        t, interval = place - start, start.astype(jnp.int32) + 1
        # In this form, rather than Horner's, second derivatives are three times as fast.
        powers = jnp.stack([jnp.ones_like(t), t, t * t, t * t * t], -1)
        return (look_up(coefficients, interval) * powers).sum(-1)

    def breakpoints(self, params: Params) -> Array:
        return self.positions


class Spline(SmoothFunction):
    """A natural cubic spline through `ln_phi` at evenly spaced knots, and straight beyond them.

    Args:
        knots: How many. By default `fit` chooses by AIC.
        span: The first and last knot. By default the brightest and the faintest galaxy.
    """

    knots: int | None = eqx.field(static=True)
    span: tuple[float, float] | None = eqx.field(static=True)
    smooth = True

    def __init__(self, knots: int | None = None, *, span: Any = None) -> None:
        self.knots = None if knots is None else whole_number("knots", knots, MIN_KNOTS, MAX_KNOTS)
        ends = np.arange(2.0) if span is None else as_floats("span", span)
        if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise InputError(f"A spline must span two magnitudes, from bright to faint, not {span}.")
        self.span = None if span is None else (float(ends[0]), float(ends[1]))

    def resolve(self, sample: Sample, knots: int | None = None) -> "Spline":
        """Return the spline with its knots placed for this sample."""
        return Spline(self.knots or knots, span=self.span or (sample.low.mag, sample.high.mag))

    @property
    def positions(self) -> Floats:
        if self.knots is None or self.span is None:
            raise InputError("This spline's knots are not placed yet: give knots and span, or use fit.model.")
        return np.linspace(*self.span, self.knots)

    @property
    def breaks(self) -> tuple[float, ...]:
        return tuple(self.positions.tolist())

    def breakpoints(self, params: Params) -> Array:
        return self.positions

    def observed(self, mag_error: float) -> SplineBasis:
        return SplineBasis.on(self.positions)

    def _basis(self, params: Params) -> SplineBasis:
        if np.shape(params.get("ln_phi", 0))[-1:] != self.positions.shape:
            raise InputError(f"ln_phi must have {self.knots} values, one a knot.")
        return self.observed(0.0)

    def pack(self, params: Params) -> tuple[Shape, Floats]:
        basis = self._basis(params)
        return basis, padded(as_floats("ln_phi", params["ln_phi"]), len(basis.positions), 0.0)

    def log_phi(self, params: Params, mag: Array) -> Array:
        return self._basis(params).log_phi(params, mag)

    def _held(self, sample: Sample) -> int:
        """The offset of `ln_phi` is arbitrary, so a search holds the knot nearest the mean magnitude at 0."""
        return int(np.abs(self.positions - sample.mean_mag).argmin())

    def bounds(self, sample: Sample) -> dict[str, tuple[float, float]]:
        knots, held = len(self.positions), self._held(sample)
        reach = [_BOUND * (k < knots and k != held) for k in range(standard_size(knots, 16))]
        return {f"ln_phi[{k}]": (-bound, bound) for k, bound in enumerate(reach)}

    def vector(self, params: Params, sample: Sample) -> Floats:
        return self.pack({"ln_phi": params["ln_phi"] - params["ln_phi"][self._held(sample)]})[1]

    def gauge(self, mag: float) -> Floats:
        """Return the matrix that shifts `ln_phi` so that interpolating it linearly gives 0 at `mag`."""
        unit = np.eye(len(self.positions))
        return unit - np.array([np.interp(mag, self.positions, row) for row in unit], np.float64)

    def reported(self, x: Floats, sample: Sample) -> tuple[dict[str, Any], Floats]:
        gauge = padded(self.gauge(sample.mean_mag), len(x), 0.0)
        return {"ln_phi": gauge @ x}, gauge

    def log_likelihood(self, params: Params, data: Sample) -> Array:
        """Return ln L, which is minus infinity if phi does not fall towards an open bright end."""
        require_float64(params, require_sample("Spline", data).abs_mag)
        knots = len(params["ln_phi"])
        if data.concrete or self.span:
            placed = self.resolve(data, knots)
            basis, terms = placed._basis(params), direct_terms(data, True, placed.breaks)
        else:  # the knots follow the traced magnitudes
            unit, low = SplineBasis.on(np.linspace(0, 1, knots)), data.abs_mag.min()
            basis = SplineBasis(low + unit.positions * (data.abs_mag.max() - low), unit.table)
            terms = direct_terms(data, False)
        at_end, beyond = basis.log_phi(params, basis.positions[0] - np.arange(2.0))
        diverges = (beyond >= at_end) & jnp.isinf(data.brightest_limit)
        return jnp.where(diverges, -jnp.inf, Likelihood(basis, terms)(params))

"""One luminosity function for the whole survey, with a log-normal density in each field."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError
from phistar.models.data.fields import MIN_FIELDS
from phistar.models.data.sample import Sample, require_sample
from phistar.models.forms.luminosity_function import SmoothFunction
from phistar.models.forms.parametric import Form
from phistar.models.forms.shape import Shape
from phistar.models.likelihood.counts import Counts
from phistar.models.likelihood.measurement_errors import Convolved
from phistar.models.likelihood.terms import Term
from phistar.numerics.arrays import Array, Floats, Params


class Joint(SmoothFunction):
    """A form's likelihood for the magnitudes, times a Poisson log-normal one for the count in each field.

    The parameters are the form's, the mean `phi_star`, and `sigma_v`, the dispersion of ln(density). The vector
    holds ln `phi_star`.
    """

    form: Form
    conditional, parametric = False, True

    def __check_init__(self) -> None:
        if not isinstance(self.form, Form):
            raise InputError(f"Joint needs a parametric form, such as Joint(Schechter()), not {self.form!r}.")

    @property
    def name(self) -> str:
        return f"joint_{self.form.name}"

    @property
    def has_code(self) -> bool:
        return self.form.has_code

    def log_phi(self, params: Params, mag: Array) -> Array:
        return self.form.log_phi(params, mag)

    def log_integrals(self, *arguments: Any) -> Array:
        return self.form.log_integrals(*arguments)

    def observed(self, mag_error: float) -> Shape:
        return self if self.form.observed(mag_error) is self.form else Convolved.of(self, mag_error)

    def pack(self, params: Params) -> tuple[Shape, Floats]:
        own = np.stack([np.log(params["phi_star"]), params["sigma_v"]], axis=-1)
        return self, np.concatenate([self.form.pack(params)[1], own], axis=-1)

    def unpack(self, x: Array) -> dict[str, Array]:
        return {**self.form.unpack(x), "phi_star": jnp.exp(x[-2]), "sigma_v": x[-1]}

    def bounds(self, sample: Sample) -> dict[str, tuple[float, float]]:
        return self.form.bounds(sample) | {"phi_star": (-200.0, 200.0), "sigma_v": (0.0, 20.0)}

    def reported(self, x: Floats, sample: Sample) -> tuple[dict[str, Any], Floats]:
        params = {name: float(value) for name, value in self.unpack(x).items()}
        return params, np.diag([*np.ones(len(x) - 2), params["phi_star"], 1.0])

    def counts(self, sample: Sample) -> Counts:
        """Check that the sample has fields of known area and equal weights, and return the term for its counts."""
        if not (sample.concrete and sample.area and len((counts := Counts.of(sample)).areas) >= MIN_FIELDS):
            raise InputError(
                "The joint model needs three or more fields of known area: read the catalogue with field and "
                "field_area, or with field_table. Inside jit, close over the sample rather than pass it."
            )
        if sample.weighted:
            raise InputError("The joint model counts galaxies, so it is not defined for unequal weights.")
        # Equal weights are a uniform completeness, which shrinks each field's effective area.
        weight = sample.mean_weight
        totals = np.round(counts.totals / weight)
        return counts._replace(totals=totals, areas=counts.areas / weight, complete=True)

    def further_terms(self, sample: Sample) -> tuple[Term, ...]:
        return *self.form.further_terms(sample), self.counts(sample)

    def log_likelihood(self, params: Params, data: Sample) -> Array:
        counts = self.counts(require_sample("Joint", data))
        of_magnitudes = self.form.log_likelihood(params, data)
        return of_magnitudes + counts.log_likelihood(self.observed(data.mag_error), params)

"""One luminosity function for the whole survey, with a log-normal density in each field."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError
from phistar.models.data.fields import MIN_FIELDS
from phistar.models.data.sample import Sample
from phistar.models.forms.built_in import PER_MAG
from phistar.models.forms.luminosity_function import Curve, require_sample
from phistar.models.forms.parametric import Form
from phistar.models.likelihood.cosmic_variance import poisson_lognormal
from phistar.models.likelihood.counts import Exposure
from phistar.models.model import Model
from phistar.numerics.arrays import Array, Params


class FieldCounts(NamedTuple):
    """The galaxies counted in each field, and what is needed to predict them."""

    exposure: Exposure
    areas: Array

    @classmethod
    def of(cls, sample: Sample) -> "FieldCounts":
        regions = sample.regions if sample.concrete else None
        if (
            regions is None
            or regions.areas is None
            or sample.survey is None
            or len(regions.names) < MIN_FIELDS
        ):
            raise InputError(
                "The joint model needs three or more fields of known area: read the catalogue with field and "
                "field_area. Inside jit, close over the sample rather than pass it."
            )
        if sample.weighted:
            raise InputError("The joint model counts galaxies, so it is not defined for unequal weights.")
        exposure = Exposure.of(sample, sample.survey, ())
        # Equal weights are a uniform completeness, which shrinks each field's effective area.
        return cls(
            exposure._replace(weights=np.round(exposure.weights / sample.mean_weight)),
            regions.areas / sample.mean_weight,
        )

    def log_likelihood(self, curve: Curve, params: Params) -> Array:
        nodes, volumes, counts, _ = self.exposure
        expected = volumes @ jnp.exp(curve.log_phi(params, nodes))
        totals = counts.sum(1)
        # A field's mean depth is the harmonic mean over its galaxies; an empty field has the survey's.
        mix = jnp.where(totals[:, None] > 0, counts, counts.sum(0, keepdims=True))
        mean = PER_MAG * params["phi_star"] * self.areas * mix.sum(1) / (mix @ (1 / expected))
        return poisson_lognormal(totals, jnp.log(mean) - params["sigma_v"] ** 2 / 2, params["sigma_v"]).sum()


class Joint(Model):
    """A form's likelihood for the magnitudes, times a Poisson log-normal one for the count in each field.

    The parameters are the form's, the mean `phi_star`, and `sigma_v`, the dispersion of ln(density).
    """

    form: Form

    def __check_init__(self) -> None:
        if not isinstance(self.form, Form):
            raise InputError(f"Joint needs a parametric form, such as Joint(Schechter()), not {self.form!r}.")

    @property
    def name(self) -> str:
        return f"joint_{self.form.name}"

    def log_likelihood(self, params: Params, data: Sample) -> Array:
        require_sample(self, data)
        shape = self.form.log_likelihood(params, data)
        return shape + FieldCounts.of(data).log_likelihood(self.form.observed(data), params)

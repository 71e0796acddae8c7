"""What outputs must say about the data behind a fit, kept also by a fit that is loaded without them."""

from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import numpy as np

from phistar.errors import InputError
from phistar.inference.result import Fit
from phistar.models.data.fields import Fields
from phistar.models.data.sample import Origin, Sample
from phistar.models.forms.luminosity_function import Curve
from phistar.models.forms.parameters import Magnitude
from phistar.models.forms.parametric import Form
from phistar.numerics.arrays import Array, Params


@dataclass(frozen=True)
class Context:
    """The circumstances of a fit.

    Attributes:
        origin: The file, cuts, dropped rows and conventions.
        weighted: Whether the galaxies have unequal weights.
        mag_error: The error of every magnitude.
        field_names: For cosmic variance, the fields' labels.
    """

    origin: Origin = field(default_factory=Origin)
    weighted: bool = False
    mag_error: float = 0.0
    field_names: tuple[str, ...] | None = None

    @property
    def magnitude(self) -> str:
        return str(self.origin.conventions.get("magnitude", "M"))

    @property
    def per_volume(self) -> str:
        return "h^3 Mpc^-3" if "h" in self.origin.conventions.get("volume", "") else "Mpc^-3"


@dataclass(frozen=True, repr=False)
class FitInContext(Fit):
    """A fit that knows more than its data say, as one read from a file does."""

    context: Context = field(default_factory=Context)


def context_of(fit: Fit) -> Context:
    if isinstance(fit, FitInContext):
        return fit.context
    if isinstance(fit.data, Sample):
        return Context(fit.data.origin, fit.data.weighted, fit.data.mag_error)
    if isinstance(fit.data, Fields):
        return Context(field_names=fit.data.names)
    return Context()


class AbsentForm(Form):
    """Stands for a user's own form in a loaded fit. A file holds the form's numbers but never its code."""

    label: str = eqx.field(static=True)
    parameters = {"unknown": Magnitude()}

    @property
    def name(self) -> str:
        return self.label

    def pack(self, params: Params) -> Any:
        raise InputError(
            f"The form {self.label!r} is not phistar's, and a saved result does not hold its code. To draw it, "
            "put it back with dataclasses.replace(fit, model=YourForm())."
        )

    def log_phi(self, params: Params, mag: Array) -> Array:
        return self.pack(params)


def is_measurement(fit: Fit) -> bool:
    """A converged fit is one, and so is a dispersion between fields of exactly 0, which has an upper limit."""
    at_zero = fit.status == "boundary" and "upper_limit" in fit.details and fit.params["sigma_v"] == 0
    return bool(fit.status == "converged" or (at_zero and np.isfinite(fit.covariance[0, 0])))


def drawable(fit: Fit) -> bool:
    """Whether the fit is a measurement of a curve that can be evaluated."""
    known = isinstance(fit.model, Curve) and not isinstance(fit.model, AbsentForm)
    return known and fit.status == "converged"

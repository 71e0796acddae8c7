"""What maximising a likelihood gives: `Fit`, and a subclass for each kind of model that has more to report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from phistar.errors import InputError
from phistar.inference.records import Density, Diagnosis, GoodnessOfFit, Loo, Resampled, SizeScan
from phistar.models.data.fields import Fields
from phistar.models.data.sample import Origin, Sample
from phistar.models.forms.luminosity_function import LuminosityFunction
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise, just_inside
from phistar.models.model import Model
from phistar.numerics.arrays import Bools, Floats, Ints
from phistar.presentable import Result

STATUSES = {
    "converged": "a maximum was found",
    "boundary": "a parameter ran to its bound",
    "singular": "the data do not constrain some combination of the parameters",
    "not_converged": "the search did not reach a maximum",
    "inaccurate": "the likelihood could not be evaluated accurately",
    "failed": "the model could not be fitted",
}
_NO_DETAIL = {"detail": False}


@dataclass(frozen=True, repr=False, kw_only=True)
class Fit(Result):
    """A maximum-likelihood fit, in NumPy arrays and Python numbers. What was not computed is None.

    Attributes:
        model: The model, with any bins or knots placed.
        status: A key of `STATUSES`.
        params, errors: The parameters at the maximum, and their standard errors; NaN where there is none.
        covariance: The covariance matrix of the likelihood's own parameters, in the order of `params`.
        n_params, n_data: The numbers of free parameters, and of galaxies or fields.
        aic: 2 n_params - 2 ln L; with unequal weights, tr(J^-1 V) stands for n_params.
        bic: n_params ln N - 2 ln L; NaN with unequal weights.
        device: Where the fit ran.
        notes: What the user should know, in whole sentences.
        origin: The file, cuts, dropped rows and conventions.
        data: What was fitted. It is not saved.
    """

    model: Model
    status: str
    params: dict[str, Any]
    errors: dict[str, Any]
    covariance: Floats
    log_likelihood: float
    n_params: int
    aic: float
    bic: float
    n_data: int
    device: str
    notes: tuple[str, ...] = ()
    origin: Origin = field(default_factory=Origin)
    data: Sample | Fields | None = None
    posterior: Diagnosis | None = None

    @classmethod
    def detail_names(cls) -> list[str]:
        """The attributes that only some fits have, and that are saved under their own names."""
        particular = fields(cls)[len(fields(Fit)) :]
        return [*(each.name for each in particular if each.metadata.get("detail", True)), "posterior"]

    @property
    def details(self) -> dict[str, Any]:
        """The values, by name, of the attributes in `detail_names` that were computed."""
        return {name: getattr(self, name) for name in self.detail_names() if getattr(self, name) is not None}

    @property
    def is_measurement(self) -> bool:
        """Whether the parameters can be quoted."""
        return self.status == "converged"

    def noting(self, notes: Sequence[str]) -> Self:
        """Return a copy with these notes added."""
        return replace(self, notes=(*self.notes, *notes))


@dataclass(frozen=True, repr=False, kw_only=True)
class LuminosityFit(Fit):
    """The fit of a luminosity function to a sample.

    Attributes:
        mag_range, mean_mag: The brightest and faintest absolute magnitude of the galaxies, and their mean.
        penalty: What AIC counts: `n_params`, or tr(J^-1 V).
        path, level: Whether ln L came from a "summary" or is "per_galaxy", and the level of accuracy that it needed.
        density: The number and luminosity densities, if the sample has an area.
        profile: The 68% profile-likelihood [low, high] of each parameter.
        weighted, mag_error: Whether the galaxies have unequal weights, and the error of every magnitude.
        inverse_hessian: J^-1, which differs from `covariance` only with unequal weights. It is not saved.
    """

    model: LuminosityFunction
    data: Sample | None = None
    mag_range: list[float]
    mean_mag: float
    penalty: float = np.nan
    path: str = "summary"
    level: int = 0
    scan: SizeScan | None = None
    density: Density | None = None
    jackknife: Resampled | None = None
    goodness_of_fit: GoodnessOfFit | None = None
    bootstrap: Resampled | None = None
    profile: dict[str, list[float]] | None = None
    loo: Loo | None = None
    weighted: bool = field(default=False, metadata=_NO_DETAIL)
    mag_error: float = field(default=0.0, metadata=_NO_DETAIL)
    inverse_hessian: Floats | None = field(default=None, metadata=_NO_DETAIL)
    stepped: ClassVar[bool] = False

    def sample(self, purpose: str) -> Sample:
        """Return the fitted sample. A loaded fit has none, and the error then names the `purpose`."""
        if self.data is None:
            raise InputError(f"{purpose} needs the fit with its sample. A loaded fit has none.")
        return self.data

    def measures(self, mag: Floats) -> Bools:
        """Whether the fit says anything about each of these absolute magnitudes."""
        return np.ones(mag.shape, bool)

    def measured_sample(self, sample: Sample) -> Sample:
        """Leave out of the fitted sample any galaxies at magnitudes that the fit does not measure."""
        return sample


@dataclass(frozen=True, repr=False, kw_only=True)
class SplineFit(LuminosityFit):
    """The fit of a spline, with the number of `knots` and their `positions` in absolute magnitude."""

    model: Spline
    knots: int
    positions: Floats


@dataclass(frozen=True, repr=False, kw_only=True)
class StepsFit(LuminosityFit):
    """The fit of steps.

    Attributes:
        bins, edges, counts: The number of bins, their edges in absolute magnitude, and the galaxies in each.
        constrained: Whether the galaxies' windows tie each bin's height to the others.
        upper_limits: The 95% upper limit on the height of each empty bin; NaN for the rest.
        aic_eep: AIC as eq. 53 of Takeuchi (2000) counts it, with one more parameter.
    """

    model: Stepwise
    bins: int
    edges: Floats
    counts: Ints
    constrained: Bools
    upper_limits: Floats
    aic_eep: float
    path: str = "per_galaxy"
    stepped: ClassVar[bool] = True

    def measures(self, mag: Floats) -> Bools:
        covered = (mag >= self.edges[0]) & (mag <= self.edges[-1])
        return np.asarray(covered & self.constrained[self.model.bin_of(mag)])

    def measured_sample(self, sample: Sample) -> Sample:
        if self.counts[self.constrained].sum() == len(sample):
            return sample
        return sample.replaced(self.constrained[self.model.bin_of(just_inside(sample.galaxies()).mag)])


@dataclass(frozen=True, repr=False, kw_only=True)
class JointFit(LuminosityFit):
    """The fit of a form and the fields' counts. The 68% interval and 95% limit of sigma_v hold for few fields."""

    intervals: dict[str, Floats] | None = None
    upper_limit: float | None = None

    @property
    def is_measurement(self) -> bool:
        """sigma_v = 0 lies on a bound, but is a measurement with an upper limit."""
        return self.status in ("converged", "boundary") and bool(np.isfinite(self.covariance[0, 0]))


@dataclass(frozen=True, repr=False, kw_only=True)
class VarianceFit(Fit):
    """The fit of cosmic variance, in natural logarithms. A batch adds a leading axis to each number and the status.

    Attributes:
        intervals, upper_limit: 68% (low, high) for "mu" and "sigma_v", and 95% for sigma_v. They hold for few fields.
        reml: "mu" and "sigma_v" at the maximum of the restricted likelihood.
        delta_aic: The AIC without cosmic variance minus the AIC with it, both at their maxima.
        shrunken, shrunken_errors: The estimate of each field's true value.
        typical_error, errors_too_large: A typical field's error, and whether it keeps them from measuring sigma_v.
        bls: For one catalogue of measured values, the least-squares "mu" and "sigma_v".
        mean_rate, mean_rate_error: For counts, exp(mu + sigma_v^2 / 2) per unit area.
    """

    data: Fields | None = None
    intervals: dict[str, Floats]
    upper_limit: float
    reml: dict[str, float]
    delta_aic: float
    shrunken: Floats
    shrunken_errors: Floats
    typical_error: float
    errors_too_large: bool
    bls: dict[str, float] | None = None
    mean_rate: float | None = None
    mean_rate_error: float | None = None
    field_names: tuple[str, ...] | None = field(default=None, metadata=_NO_DETAIL)

    @property
    def is_batch(self) -> bool:
        return bool(np.ndim(self.log_likelihood))

    @property
    def is_measurement(self) -> bool:
        return not self.is_batch and self.status != "not_converged"

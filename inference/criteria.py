"""What the fits of all luminosity functions share: their errors under weights, information criteria and conditions."""

from typing import Any, TypeVar

import numpy as np

from phistar.errors import InputError
from phistar.inference.result import LuminosityFit
from phistar.models.data.sample import Sample
from phistar.numerics.arrays import Floats
from phistar.numerics.devices import device_name

F = TypeVar("F", bound=LuminosityFit)


def sandwich(inverse_hessian: Floats, score_variance: Floats) -> tuple[Floats, float]:
    """The covariance J^-1 V J^-1 of a fit with unequal weights, and tr(J^-1 V), which AIC counts as parameters."""
    ratio = inverse_hessian @ score_variance
    return ratio @ inverse_hessian, float(np.trace(ratio))


def errors_of(params: dict[str, Any], covariance: Floats) -> dict[str, Any]:
    """The standard errors, with the names and shapes of `params`."""
    errors = np.sqrt(np.maximum(np.diag(covariance), 0))
    parts = np.split(errors, np.cumsum([np.size(value) for value in params.values()])[:-1])
    named = zip(params, parts, strict=True)
    return {name: part if np.ndim(params[name]) else part.item() for name, part in named}


def make_fit(kind: type[F], sample: Sample, **found: Any) -> F:
    """Complete what a search `found` with the errors, the criteria and a description of the sample."""
    log_likelihood, n_params = found["log_likelihood"], found["n_params"]
    return kind(
        **found,
        errors=errors_of(found["params"], found["covariance"]),
        aic=2 * (found["penalty"] - log_likelihood),
        bic=np.nan if sample.weighted else n_params * float(np.log(len(sample))) - 2 * log_likelihood,
        n_data=len(sample),
        device=device_name(),
        origin=sample.origin,
        data=sample,
        mag_range=[float(sample.low.mag), float(sample.high.mag)],
        mean_mag=sample.mean_mag,
        weighted=sample.weighted,
        mag_error=sample.mag_error,
    )


def require_fit(fit: object, purpose: str, *, converged: bool = False, by_galaxy: bool = False) -> Sample:
    """Return the sample behind the fit of a luminosity function, if the fit suits this `purpose`.

    Work that goes `by_galaxy` needs an ln L that is a sum over galaxies, and nothing else.
    """
    if not isinstance(fit, LuminosityFit):
        raise InputError(f"{purpose} needs the fit of a luminosity function, not a {type(fit).__name__}.")
    sample, model = fit.sample(purpose), fit.model
    if by_galaxy and (model.has_own_likelihood or not model.conditional):
        cause = f"{model.name} has a likelihood of its own"
        raise InputError(f"{purpose} needs the usual sum over galaxies, but {cause}.")
    if converged and fit.status != "converged":
        raise InputError(f"{purpose} needs a converged fit, but the status of {model.name} is {fit.status}.")
    return sample


def require_unweighted(sample: Sample, purpose: str) -> None:
    if sample.weighted:
        raise InputError(
            f"{purpose} is not defined for unequal weights, which make ln L a pseudo-likelihood. "
            "Use the sandwich or bootstrap errors, or leave out the weights."
        )

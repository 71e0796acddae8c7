"""Information criteria, and the assembly of a luminosity function's `Fit`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phistar.errors import InputError
from phistar.inference.result import Fit
from phistar.models.data.sample import Sample
from phistar.models.model import Model
from phistar.numerics.arrays import Floats
from phistar.numerics.devices import device_name


def split_like(params: dict[str, Any], vector: Floats) -> dict[str, Any]:
    """Cut a vector into the names and shapes of `params`."""
    parts = np.split(vector, np.cumsum([np.size(value) for value in params.values()])[:-1])
    return {
        name: part if np.ndim(params[name]) else part.item() for name, part in zip(params, parts, strict=True)
    }


def make_fit(
    model: Model,
    sample: Sample,
    *,
    status: str,
    params: dict[str, Any],
    covariance: Floats,
    log_likelihood: float,
    n_params: int,
    penalty: float,
    notes: Sequence[str],
    details: dict[str, Any],
) -> Fit:
    """`penalty` is `n_params`, or with unequal weights tr(J^-1 V), for which no BIC is defined."""
    extent = {"mag_range": [float(sample.low.mag), float(sample.high.mag)], "mean_mag": sample.mean_mag}
    return Fit(
        model=model,
        status=status,
        params=params,
        errors=split_like(params, np.sqrt(np.maximum(np.diag(covariance), 0))),
        covariance=covariance,
        log_likelihood=log_likelihood,
        n_params=n_params,
        aic=2 * (penalty - log_likelihood),
        bic=np.nan if sample.weighted else n_params * float(np.log(len(sample))) - 2 * log_likelihood,
        n_data=len(sample),
        device=device_name(),
        notes=tuple(notes),
        details={**details, **extent, "penalty": float(penalty)},
        data=sample,
    )


def akaike_weights(aic: Floats) -> Floats:
    """Each model's share of the evidence. A NaN takes no share."""
    if np.isnan(aic).all():
        return aic
    relative = np.exp((np.nanmin(aic) - aic) / 2)
    weights: Floats = relative / np.nansum(relative)
    return weights


def sample_of(fit: Fit, purpose: str) -> Sample:
    """The sample behind a fit, for further work on it."""
    if not isinstance(fit, Fit) or not isinstance(fit.data, Sample):
        raise InputError(
            f"{purpose} needs the fit of a luminosity function with its sample. A loaded fit has none."
        )
    return fit.data


def require_converged(fit: Fit, purpose: str) -> None:
    if fit.status != "converged":
        raise InputError(
            f"{purpose} needs a converged fit, but the status of {fit.model.name} is {fit.status}."
        )


def require_unweighted(sample: Sample, purpose: str) -> None:
    if sample.weighted:
        raise InputError(
            f"{purpose} is not defined for unequal weights, which make ln L a pseudo-likelihood. "
            "Use the sandwich or bootstrap errors, or leave out the weights."
        )

"""The cosmic-variance fit, with its intervals and caveats. One catalogue is a batch of one."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from phistar.errors import InputError
from phistar.inference.result import VarianceFit
from phistar.inference.variance import intervals
from phistar.inference.variance.search import MAX_COUNT_SIGMA, Profile, lay_grid, noise, search
from phistar.inference.variance_bls import least_squares
from phistar.models.data.fields import Fields
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.numerics.arrays import Array, Floats
from phistar.numerics.devices import device_name

FEW_FIELDS = 10
WIDE = 1.5  # sigma_v
# The expected fractional error of sigma_v beyond which its Hessian error is not to be trusted. It is
# where the paper puts the limit: 50 fields with errors 1.5 times sigma_v.
MAX_FRACTIONAL_ERROR = 1 / 3


def fit_variance(model: Any, fields: Fields, shared: Floats | None = None) -> VarianceFit:
    """Maximise the likelihood of one catalogue or a batch. Call it inside `running_on`.

    One catalogue of counts may have `shared` errors, as `search` describes. The fit's data then have the best shifts.
    """
    if not isinstance(fields, Fields):
        given = type(fields).__name__
        raise InputError(f"CosmicVariance needs Fields, such as Fields(values, errors), not {given}.")
    if not np.all(fields.used):
        raise InputError("Padded fields are for the likelihood only; fit the original ones.")
    single, n = len(fields.shape) == 1, len(fields)
    batch = jax.tree.map(np.atleast_2d, fields)
    grid = lay_grid(batch)
    found = search(batch, grid, intervals.q_targets(n), np.zeros((n, 0)) if shared is None else shared)
    ordinary, restricted = (jax.tree.map(lambda leaf, k=k: leaf[:, k], found.peaks) for k in range(2))
    peak = restricted if model.reml else ordinary

    at_zero = peak.variance == 0
    converged = (peak.curvature > 0) & (peak.slope**2 < 1e-6 * peak.curvature)
    sigma_v, covariance = np.sqrt(peak.variance), _covariance(peak, converged & ~at_zero)
    status = np.where(converged, "converged", "not_converged")
    log_likelihood = model.reml * peak.penalty - peak.loss
    # Higgins and Thompson's typical error, and Fisher's expectation for the error of sigma_v^2.
    errors = noise(batch)
    weight = 1 / errors
    total = weight.sum(axis=1)
    typical = (n - 1) * total / (2 * (weight[:, 1:] * weight[:, :-1].cumsum(axis=1)).sum(axis=1))
    blur = (typical + restricted.variance) * np.sqrt(2 / (n - 1))
    if fields.counted:
        limits = np.sqrt(intervals.counted_limits(found.table, grid, restricted, n))
    else:
        limits = np.sqrt(intervals.measured_limits(found.roots, typical, n))
    half_width = intervals.mu_half_width(batch, restricted)
    mu_limits = np.column_stack([restricted.mu - half_width, restricted.mu + half_width])
    too_large = (typical > restricted.variance) & (blur > 2 * MAX_FRACTIONAL_ERROR * restricted.variance)
    results: dict[str, Any] = {
        "status": np.where(at_zero & np.isfinite(peak.loss), "boundary", status),
        "params": {"mu": peak.mu, "sigma_v": sigma_v},
        "errors": {"mu": np.sqrt(covariance[:, 0, 0]), "sigma_v": np.sqrt(covariance[:, 1, 1])},
        "covariance": covariance,
        "log_likelihood": log_likelihood,
        "aic": 4 - 2 * log_likelihood,
        "bic": 2 * np.log(n) - 2 * log_likelihood,
        "intervals": {"mu": mu_limits, "sigma_v": limits[:, :2]},
        "upper_limit": limits[:, 2],
        "reml": {"mu": restricted.mu, "sigma_v": np.sqrt(restricted.variance)},
        "delta_aic": 2 * np.maximum(-ordinary.loss - found.null, 0.0) * (ordinary.variance > 0) - 2,
        **_shrink(batch, peak, errors),
        "typical_error": np.sqrt(typical),
        "errors_too_large": too_large,
    }
    if fields.counted:
        results["mean_rate"] = np.where(converged | at_zero, np.exp(peak.mu + peak.variance / 2), np.nan)
        results["mean_rate_error"] = results["mean_rate"] * intervals.rate_fractional_error(batch, restricted)
    if single:
        results = _only_row(results)
        if not fields.counted:
            results["bls"] = least_squares(fields)
    notes = (*(_notes if single else _batch_notes)(results, fields), *_method_notes(model, n))
    if shared is not None:
        areas = fields.areas * np.exp(peak.pulls[0, 2, :n])
        fields = Fields.from_counts(fields.counts, areas, names=fields.names)
    results |= {"notes": notes, "data": fields, "field_names": fields.names}
    return VarianceFit(model=model, n_params=2, n_data=n, device=device_name(), **results)


def _only_row(results: Any) -> Any:
    if isinstance(results, dict):
        return {name: _only_row(value) for name, value in results.items()}
    return results[0].item() if results.ndim == 1 else results[0]


def _covariance(peak: Profile, interior: Array) -> Array:
    """The inverse Hessian in (mu, sigma_v). Away from an interior maximum, only mu has an error."""
    of_variance = 1 / np.where(interior, peak.curvature, np.nan)
    of_mu = 1 / peak.information + np.where(interior, peak.drift**2 * of_variance, 0.0)
    stretch = 2 * np.sqrt(np.where(interior, peak.variance, 1.0))
    mixed = peak.drift * of_variance / stretch
    return np.column_stack([of_mu, mixed, mixed, of_variance / stretch**2]).reshape(-1, 2, 2)


def _shrink(fields: Fields, peak: Profile, errors: Array) -> dict[str, Array]:
    """The mean and dispersion of each field's true logarithm, given sigma_v. The error of mu is included."""
    mu, variance = peak.mu[:, None], peak.variance[:, None]
    if fields.counted:
        pull, stiffness, _ = peak.pulls[..., : len(fields)].swapaxes(0, 1)
        shift, shrinkage = variance * pull, 1 + variance * stiffness
    else:
        shrinkage = errors / (errors + variance)
        shift = (1 - shrinkage) * (fields.x - mu)
    spread = np.sqrt(shrinkage * (variance + shrinkage / peak.information[:, None]))
    return {"shrunken": mu + shift, "shrunken_errors": spread}


def _notes(results: dict[str, Any], fields: Fields) -> Iterator[str]:
    status, limit = results["status"], results["upper_limit"]
    if status == "boundary":
        bound = f"sigma_v < {limit:.3g} at 95% confidence"
        bound = bound if np.isfinite(limit) else "these counts set no upper limit"
        yield f"The likelihood is highest at sigma_v = 0, where it has no Hessian error; {bound}."
    if status == "not_converged":
        cause = f" below sigma_v = {MAX_COUNT_SIGMA:g}: too few fields hold any count"
        yield f"No maximum was found{cause if fields.counted else ''}. Do not use these values."
    if results["errors_too_large"]:
        noun = "Poisson errors" if fields.counted else "errors"
        yield (
            f"The {noun} (typically {results['typical_error']:.2g} in the logarithm) are too large for "
            f"{len(fields)} fields to measure a sigma_v this small. Quote the interval or the upper limit."
        )
    if fields.counted and status == "converged" and results["params"]["sigma_v"] > WIDE:
        yield (
            f"With sigma_v above {WIDE:g}, the mean rate depends on a tail of the log-normal that these fields "
            "do not sample. Check the counts and areas, and quote mu instead."
        )
    low, high = results["intervals"]["sigma_v"]
    if high > 0 and not fields.counted and not low <= results["reml"]["sigma_v"] <= high:
        yield (
            "The estimate of sigma_v lies outside its 68% interval: the fields with small errors, which the "
            "estimate favours, scatter by a different amount from the others."
        )
    if high == 0:
        yield (
            "The values agree better than their errors predict, so the 68% interval for sigma_v is empty and "
            "is given as 0 to 0. Quote the upper limit, and check whether the errors are overestimated."
        )


def _batch_notes(results: dict[str, Any], fields: Fields) -> Iterator[str]:
    status = results["status"]
    cases = {
        "the likelihood is highest at sigma_v = 0, where it has no Hessian error": status == "boundary",
        "no maximum was found": status == "not_converged",
        f"the errors are too large for {len(fields)} fields to measure sigma_v": results["errors_too_large"],
    }
    for case, found in cases.items():
        if found.any():
            yield f"In {found.sum()} of {len(found)} catalogues, {case}."


def _method_notes(model: CosmicVariance, n: int) -> Iterator[str]:
    if n < FEW_FIELDS:
        bias = "" if model.reml else " and biased low"
        yield (
            f"With only {'three' if n == 3 else n} fields, sigma_v is poorly known{bias}, and the Hessian errors "
            "are too small. Quote the intervals, which allow for this."
        )
    if model.reml:
        yield (
            "These estimates maximise the restricted likelihood. ln L, AIC and BIC use the ordinary likelihood "
            "at them, which is a little below its maximum; Delta AIC uses that maximum."
        )

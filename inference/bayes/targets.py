"""What the sampler needs of each model: the likelihood that optax maximises, default priors and a start."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from phistar.errors import InputError
from phistar.inference.criteria import require_unweighted
from phistar.inference.result import Fit
from phistar.inference.steps.fitting import constrained_sample
from phistar.inference.steps.solver import StepSolver
from phistar.models.data.fields import Fields
from phistar.models.data.sample import Sample
from phistar.models.forms.joint import FieldCounts, Joint
from phistar.models.forms.luminosity_function import Curve
from phistar.models.forms.parametric import Form
from phistar.models.forms.spline import Spline, SplineBasis
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.likelihood.steps.summary import StepTerms
from phistar.models.likelihood.summary import LEVELS, Terms, make_terms
from phistar.numerics.arrays import Array, Floats, Params, padded, standard_size

_LOG_HEIGHTS = 30.0  # the dispersion of the prior on each ln phi of steps and splines


class _Smooth(eqx.Module):
    curve: Curve
    terms: Terms
    ordered: tuple[str, str] | None = None
    counts: FieldCounts | None = None

    def __call__(self, params: Params) -> Array:
        value = self.curve.total(params, self.terms)
        if self.counts is not None:
            value += self.counts.log_likelihood(self.curve, params)
        if self.ordered is None:
            return value
        return jnp.where(params[self.ordered[0]] >= params[self.ordered[1]], value, -jnp.inf)


class _Steps(eqx.Module):
    terms: StepTerms
    widths: Array

    def __call__(self, params: Params) -> Array:
        return self.terms.total(jnp.log(params["phi"] * self.widths))


class _Variance(eqx.Module):
    fields: Fields

    def __call__(self, params: Params) -> Array:
        return CosmicVariance().log_likelihood(params, self.fields)


@dataclass(frozen=True)
class Target:
    """A posterior to sample.

    Attributes:
        likelihood: A pytree that maps parameters to ln L.
        priors: The defaults, by parameter.
        start: The maximum, or a point near it.
        precision: Minus the Hessian of ln L there, in the order of `start`; None if there is none.
        bounds: (low, high) by parameter, to which any prior is truncated.
        report: Turns draws into the parameters of a fit.
        dims: The name and coordinates of each vector parameter's axis.
    """

    likelihood: Any
    priors: dict[str, Any]
    start: dict[str, Any]
    precision: Floats | None
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    report: Callable[[dict[str, Floats]], dict[str, Floats]] = dict
    dims: dict[str, tuple[str, Floats]] = field(default_factory=dict)


def _inverse(covariance: Floats) -> Floats | None:
    return np.linalg.inv(covariance).astype(float) if np.isfinite(covariance).all() else None


def _scale_free_inverse(covariance: Floats) -> Floats | None:
    """For logarithms whose common offset is arbitrary, and was fixed in any way."""
    if not np.isfinite(covariance).all():
        return None
    mean = np.full(covariance.shape, 1 / len(covariance))
    centre = np.eye(len(covariance)) - mean
    precision: Floats = np.linalg.inv(centre @ covariance @ centre + mean) - mean
    return precision


def _sigma_start(fit: Fit) -> tuple[float, float]:
    """A value of sigma_v off the boundary, and its rough error."""
    low, high = fit.intervals["sigma_v"]
    value = max(fit.params["sigma_v"], min(fit.upper_limit, 5.0) / 3)
    return value, min(max((high - low) / 2, 1e-3 * value) if high else value, value)


def _form(fit: Fit, form: Form, sample: Sample, level: int, counts: FieldCounts | None = None) -> Target:
    placed = form.place(sample)
    return Target(
        _Smooth(form.observed(sample), make_terms(sample, LEVELS[level]), form.ordered, counts),
        {
            name: dist.TruncatedNormal(p.start, p.dispersion, low=p.low, high=p.high)
            for name, p in placed.items()
        },
        {
            name: fit.params[name] if fit.status in ("converged", "inaccurate") or counts else p.start
            for name, p in placed.items()
        },
        _inverse(fit.covariance),
        {name: (p.low, p.high) for name, p in placed.items()},
    )


def _joint(fit: Fit, model: Joint, sample: Sample, level: int) -> Target:
    if not np.isfinite(fit.log_likelihood):
        raise InputError(f"The joint model cannot be sampled: the status of its form's fit is {fit.status}.")
    shape, (sigma_v, error) = _form(fit, model.form, sample, level, FieldCounts.of(sample)), _sigma_start(fit)
    covariance = fit.covariance.copy()
    covariance[-1], covariance[:, -1] = 0.0, 0.0
    covariance[-1, -1] = error**2
    return Target(
        shape.likelihood,
        shape.priors
        | {"phi_star": dist.LogNormal(np.log(fit.params["phi_star"]), 10.0), "sigma_v": dist.HalfNormal(1.0)},
        shape.start | {"phi_star": fit.params["phi_star"], "sigma_v": sigma_v},
        _inverse(covariance),
        shape.bounds | {"phi_star": (0.0, np.inf), "sigma_v": (0.0, np.inf)},
    )


def _spline(fit: Fit, spline: Spline, sample: Sample, level: int) -> Target:
    ln_phi = fit.params["ln_phi"]
    return Target(
        _Smooth(SplineBasis.on(spline.positions), make_terms(sample, LEVELS[level], spline.breaks)),
        {"ln_phi": dist.Normal(0.0, _LOG_HEIGHTS)},
        {"ln_phi": ln_phi - ln_phi.mean()},
        _scale_free_inverse(fit.covariance),
        report=lambda draws: {"ln_phi": draws["ln_phi"] @ spline.gauge(sample.mean_mag).T},
        dims={"ln_phi": ("knot", spline.positions)},
    )


def _steps(fit: Fit, sample: Sample) -> Target:
    """The occupied, constrained bins are sampled. The others stay as they are in the fit."""
    solver = StepSolver.of(constrained_sample(fit, sample))
    grid = solver.solve(fit.edges).grid
    counts, low, high, weight, constant = solver.terms(grid)
    bins, used = grid.layout().bins, np.flatnonzero(weight)
    size = standard_size(len(used), 2048)
    low, high, weight = (padded(column[used], size, 0.0) for column in (low, high, weight))
    terms = StepTerms(counts[: len(bins)], low, high, weight, np.asarray(constant))
    phi, widths = fit.params["phi"][bins], np.diff(fit.edges)[bins]
    start = phi / np.exp(np.log(phi).mean())
    precision = _scale_free_inverse(fit.covariance[np.ix_(bins, bins)] / np.outer(phi, phi))

    def report(draws: dict[str, Floats]) -> dict[str, Floats]:
        heights = np.tile(fit.params["phi"], (*draws["phi"].shape[:-1], 1))
        heights[..., bins] = draws["phi"] / (draws["phi"] @ widths)[..., None]
        return {"phi": heights}

    return Target(
        _Steps(terms, widths),
        {"phi": dist.LogNormal(0.0, _LOG_HEIGHTS)},
        {"phi": start},
        None if precision is None else precision / np.outer(start, start),
        {"phi": (0.0, np.inf)},
        report,
        {"phi": ("bin", (fit.edges[1:] + fit.edges[:-1]) / 2)},
    )


def _variance(fit: Fit, fields: Fields) -> Target:
    if len(fields.shape) > 1:
        raise InputError("A posterior is for one catalogue of fields, not a batch.")
    sigma_v, error = _sigma_start(fit)
    return Target(
        _Variance(fields.padded(standard_size(len(fields), 64))),
        {"mu": dist.Normal(fit.params["mu"], 10.0 * max(1.0, sigma_v)), "sigma_v": dist.HalfCauchy(1.0)},
        {"mu": fit.params["mu"], "sigma_v": sigma_v},
        _inverse(np.diag([fit.errors["mu"], error]) ** 2),
        {"sigma_v": (0.0, np.inf)},
    )


def make_target(fit: Fit, level: int) -> Target:
    """The posterior around a fit. `level` is the accuracy of a smooth model's summary."""
    model, data = fit.model, fit.data
    if isinstance(model, CosmicVariance):
        return _variance(fit, data)
    require_unweighted(data, "A posterior")
    if fit.status == "failed":
        raise InputError(f"{model.name} cannot be sampled. {' '.join(fit.notes)}")
    if isinstance(model, Joint):
        return _joint(fit, model, data, level)
    if isinstance(model, Form):
        return _form(fit, model, data, level)
    return _spline(fit, model, data, level) if isinstance(model, Spline) else _steps(fit, data)

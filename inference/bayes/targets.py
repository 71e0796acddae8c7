"""What the sampler needs of each model: the likelihood that optax maximises, default priors and a start."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from phistar.errors import InputError
from phistar.inference.criteria import require_unweighted
from phistar.inference.result import Fit, JointFit, LuminosityFit, SplineFit, StepsFit, VarianceFit
from phistar.inference.steps.solver import StepSolver
from phistar.models.data.fields import Fields
from phistar.models.data.sample import Sample
from phistar.models.forms.stepwise import UnitSteps
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.likelihood.summary import LEVELS
from phistar.models.likelihood.terms import Block, Likelihood, Points, Windows
from phistar.numerics.arrays import Array, Floats, Params, padded, standard_size

_LOG_HEIGHTS = 30.0  # the dispersion of the prior on each ln phi of steps and splines


def _ordered(pair: tuple[str, str] | None, likelihood: Likelihood, params: Params) -> Array:
    """ln L where the first of a pair of interchangeable parameters is the greater, and minus infinity elsewhere."""
    return jnp.where(pair is None or params[pair[0]] >= params[pair[1]], likelihood(params), -jnp.inf)


def _of_heights(block: Block, constant: Array, widths: Array, params: Params) -> Array:
    masses = params["phi"] * widths
    return block.log_likelihood(UnitSteps(), UnitSteps.parameters(masses, jnp.log(masses))) + constant


def _of_fields(fields: Fields, params: Params) -> Array:
    return CosmicVariance().log_likelihood(params, fields)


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
    """Invert the covariance of logarithms whose common offset is arbitrary, however that offset was fixed."""
    if not np.isfinite(covariance).all():
        return None
    mean = np.full(covariance.shape, 1 / len(covariance))
    centre = np.eye(len(covariance)) - mean
    return np.asarray(np.linalg.inv(centre @ covariance @ centre + mean) - mean)


def _sigma_start(fit: JointFit | VarianceFit) -> tuple[float, float]:
    """A value of sigma_v off the boundary, and its rough error."""
    low, high = fit.intervals["sigma_v"] if fit.intervals else (0.0, 0.0)
    value = max(fit.params["sigma_v"], min(fit.upper_limit or 5.0, 5.0) / 3)
    return value, min(max((high - low) / 2, 1e-3 * value) if high else value, value)


def _sample_of(fit: LuminosityFit) -> Sample:
    require_unweighted(sample := fit.sample("A posterior"), "A posterior")
    if fit.status == "failed":
        raise InputError(f"{fit.model.name} cannot be sampled. {' '.join(fit.notes)}")
    return sample


@singledispatch
def make_target(fit: Any, level: int) -> Target:
    """Set up the posterior around a fit, by default a form's. `level` is the accuracy of a smooth model's summary."""
    form, sample = getattr(fit.model, "form", fit.model), _sample_of(fit)
    placed, found = form.place(sample), fit.is_measurement or fit.status == "inaccurate"
    likelihood = eqx.Partial(_ordered, form.ordered, fit.model.likelihood(sample, LEVELS[level]))
    priors, start = {}, {}
    for name, p in placed.items():
        priors[name] = dist.TruncatedNormal(p.start, p.dispersion, low=p.low, high=p.high)
        start[name] = fit.params[name] if found else p.start
    return Target(likelihood, priors, start, _inverse(fit.covariance), form.bounds(sample))


@make_target.register
def _joint(fit: JointFit, level: int) -> Target:
    if not np.isfinite(fit.log_likelihood):
        raise InputError(f"The joint model cannot be sampled: the status of its form's fit is {fit.status}.")
    shape, (sigma_v, error) = make_target.dispatch(Fit)(fit, level), _sigma_start(fit)
    covariance, phi_star = np.pad(fit.covariance[:-1, :-1], (0, 1)), fit.params["phi_star"]
    covariance[-1, -1] = error**2
    priors = {"phi_star": dist.LogNormal(np.log(phi_star), 10.0), "sigma_v": dist.HalfNormal(1.0)}
    start = shape.start | {"phi_star": phi_star, "sigma_v": sigma_v}
    bounds = shape.bounds | dict.fromkeys(priors, (0.0, np.inf))
    return Target(shape.likelihood, shape.priors | priors, start, _inverse(covariance), bounds)


@make_target.register
def _spline(fit: SplineFit, level: int) -> Target:
    sample, ln_phi = _sample_of(fit), fit.params["ln_phi"]
    return Target(
        fit.model.likelihood(sample, LEVELS[level]),
        {"ln_phi": dist.Normal(0.0, _LOG_HEIGHTS)},
        {"ln_phi": ln_phi - ln_phi.mean()},
        _scale_free_inverse(fit.covariance),
        report=lambda draws: {"ln_phi": draws["ln_phi"] @ fit.model.gauge(fit.mean_mag).T},
        dims={"ln_phi": ("knot", fit.positions)},
    )


@make_target.register
def _steps(fit: StepsFit, level: int) -> Target:
    """The occupied, constrained bins are sampled. The others stay as they are in the fit."""
    solver = StepSolver(fit.measured_sample(_sample_of(fit)))
    grid = solver.solve(fit.edges).grid
    (points, windows, constant), bins = solver.terms(grid), grid.occupancy().bins
    used = windows.weight != 0
    size = standard_size(int(used.sum()), 2048)
    bright, faint = (padded(np.asarray(column)[used], size) for column in windows[:2])
    windows = Windows(bright, faint, padded(windows.weight[used], size, 0))
    block = Block(Points(*(each[: len(bins)] for each in points)), windows)
    phi, widths = fit.params["phi"][bins], np.diff(fit.edges)[bins]
    start = phi / np.exp(np.log(phi).mean())
    precision = _scale_free_inverse(fit.covariance[np.ix_(bins, bins)] / np.outer(phi, phi))

    def report(draws: dict[str, Floats]) -> dict[str, Floats]:
        heights = np.tile(fit.params["phi"], (*draws["phi"].shape[:-1], 1))
        heights[..., bins] = draws["phi"] / (draws["phi"] @ widths)[..., None]
        return {"phi": heights}

    return Target(
        eqx.Partial(_of_heights, block, np.asarray(constant), widths),
        {"phi": dist.LogNormal(0.0, _LOG_HEIGHTS)},
        {"phi": start},
        None if precision is None else precision / np.outer(start, start),
        {"phi": (0.0, np.inf)},
        report,
        {"phi": ("bin", (fit.edges[1:] + fit.edges[:-1]) / 2)},
    )


@make_target.register
def _variance(fit: VarianceFit, level: int) -> Target:
    if fit.is_batch or fit.data is None:
        raise InputError("A posterior is for one catalogue of fields, not a batch.")
    sigma_v, error = _sigma_start(fit)
    return Target(
        eqx.Partial(_of_fields, fit.data.padded(standard_size(fit.n_data, 64))),
        {"mu": dist.Normal(fit.params["mu"], 10.0 * max(1.0, sigma_v)), "sigma_v": dist.HalfCauchy(1.0)},
        {"mu": fit.params["mu"], "sigma_v": sigma_v},
        _inverse(np.diag([fit.errors["mu"], error]) ** 2),
        {"sigma_v": (0.0, np.inf)},
    )

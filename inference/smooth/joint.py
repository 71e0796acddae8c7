"""The maximum of the joint model, from the separate fits of the shape and of the counts."""

from dataclasses import replace

import numpy as np

from phistar.inference.density.normalisation import Normalisation, with_densities
from phistar.inference.result import JointFit, LuminosityFit
from phistar.inference.smooth.assessment import assess
from phistar.inference.smooth.search import Maximum, Search
from phistar.models.data.sample import Sample
from phistar.models.forms.joint import Joint
from phistar.models.forms.luminosity_function import PER_MAG
from phistar.numerics.minimiser import Point


def fit_joint(
    model: Joint, shape: LuminosityFit, sample: Sample, density_range: tuple[float, float]
) -> JointFit:
    """Start from the fit of the form alone, which is close to the maximum."""
    search, size = Search(model, sample), len(shape.covariance) + 2
    model.counts(sample)
    if shape.status != "converged":
        failed = assess(
            JointFit, search, Maximum(Point(search.low, np.inf, np.zeros(size), np.eye(size)), 0, False)
        )
        return replace(failed, status=shape.status, params=failed.params | shape.params, notes=shape.notes)
    scale = Normalisation.of(shape, sample)
    variance = scale.variance
    sigma_v = 0.0 if variance is None else variance.params["sigma_v"]
    maximum = search.maximise(
        [model.pack(shape.params | {"phi_star": scale.value / PER_MAG, "sigma_v": sigma_v})[1]]
    )
    if (
        at_zero := maximum.point.x[-1] < 1e-4
    ):  # ln L is even in sigma_v, so a maximum there has no Hessian error
        search.high[-1] = maximum.point.x[-1] = 0.0
    fit = assess(JointFit, search, maximum)
    if at_zero and fit.status == "converged":
        fit.covariance[-1] = fit.covariance[:, -1] = fit.errors["sigma_v"] = np.nan
        fit = replace(fit, status="boundary", n_params=size, penalty=float(size), aic=fit.aic + 2)
        fit = replace(fit, bic=fit.bic + float(np.log(len(sample))))
    if variance is not None:
        limits = {"sigma_v": variance.intervals["sigma_v"]}
        fit = replace(fit.noting(variance.notes), intervals=limits, upper_limit=variance.upper_limit)
    return with_densities(fit, Normalisation.parameter_of(fit), density_range)

"""The maximum of the joint model, from the separate fits of the shape and of the counts."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from phistar.inference.criteria import make_fit
from phistar.inference.density.normalisation import field_variance
from phistar.inference.result import Fit
from phistar.inference.smooth.fitting import judge, resume
from phistar.models.data.sample import Sample
from phistar.models.forms.built_in import PER_MAG
from phistar.models.forms.joint import FieldCounts, Joint
from phistar.models.forms.luminosity_function import Curve
from phistar.models.likelihood.summary import LEVELS, Terms, make_terms
from phistar.numerics.arrays import Array
from phistar.numerics.compiling import compiled
from phistar.numerics.minimiser import Point, derivatives, minimise, newton


@compiled
def _maximise(
    curve: Curve, terms: Terms, counts: FieldCounts, start: Array, low: Array, high: Array
) -> Point:
    def loss(x: Array) -> Array:
        params = {**curve.unpack(x[:-2]), "phi_star": jnp.exp(x[-2]), "sigma_v": x[-1]}
        return -curve.total(params, terms) - counts.log_likelihood(curve, params)

    return minimise(lambda x: derivatives(loss, x), start, newton(), bounds=(low, high), tolerance=1e-10)


def fit_joint(model: Joint, shape: Fit, sample: Sample) -> Fit:
    """Where all fields have the same limits the two fits already are the maximum; otherwise they are close."""
    counts = FieldCounts.of(sample)
    if shape.status != "converged":
        unknown = {"phi_star": np.nan, "sigma_v": np.nan}
        return replace(
            shape,
            model=model,
            params=shape.params | unknown,
            errors=shape.errors | unknown,
            covariance=np.pad(shape.covariance, (0, 2), constant_values=np.nan),
            n_params=shape.n_params + 2,
            log_likelihood=np.nan,
            aic=np.nan,
            bic=np.nan,
        )
    variance = field_variance(shape, sample)
    assert variance is not None
    search, x = resume(shape, "The joint model")
    sigma_v = variance.params["sigma_v"]
    start = np.r_[x, variance.params["mu"] + sigma_v**2 / 2 - np.log(PER_MAG), sigma_v]
    # ln L is even in sigma_v, so a maximum at zero is held there.
    low, high = (
        np.r_[search.low, start[-2] - 50, 0.0],
        np.r_[search.high, start[-2] + 50, 20.0 if sigma_v else 0.0],
    )
    terms = make_terms(sample, LEVELS[shape.level])
    point = Point(*map(np.asarray, _maximise(search.curve, terms, counts, start, low, high)))

    names = [*model.form.parameters, "phi_star", "sigma_v"]
    search = replace(search, low=low, high=high)
    status, note = judge(search, point, names)
    values = np.r_[point.x[:-2], np.exp(point.x[-2]), point.x[-1]]
    covariance = np.full(point.hessian.shape, np.nan)
    if status == "converged":
        free, stretch = np.ix_(search.free, search.free), np.r_[np.ones(len(x)), values[-2], 1.0]
        covariance[free] = np.linalg.inv(point.hessian[free]) * np.outer(stretch, stretch)[free]
        status = variance.status
    return make_fit(
        model,
        sample,
        status=status,
        params=dict(zip(names, values.tolist(), strict=True)),
        covariance=covariance,
        log_likelihood=-float(point.loss),
        n_params=len(names),
        penalty=len(names),
        notes=[*filter(None, [note]), *variance.notes],
        details={
            "level": shape.level,
            "intervals": {"sigma_v": variance.intervals["sigma_v"]},
            "upper_limit": variance.upper_limit,
        },
    )

"""`fit`: maximise the likelihood of any model."""

from dataclasses import replace
from typing import Any, overload

import numpy as np

from phistar.errors import InputError, name_rows
from phistar.inference.density.normalisation import Normalisation, check_range, with_densities
from phistar.inference.result import Fit, JointFit, LuminosityFit, SplineFit, StepsFit, VarianceFit
from phistar.inference.smooth.fitting import fit_form, fit_joint, fit_spline
from phistar.inference.steps.scan import Scan, fit_stepwise
from phistar.inference.uncertainty.resampling import jackknife
from phistar.inference.variance.fitting import FEW_FIELDS, fit_variance
from phistar.models.data.fields import Fields
from phistar.models.data.sample import Sample, require_sample
from phistar.models.forms.joint import Joint
from phistar.models.forms.luminosity_function import LuminosityFunction
from phistar.models.forms.parametric import Form
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.model import Model
from phistar.models.registry import BUILT_IN
from phistar.numerics.devices import Device, running_on

MIN_GALAXIES = 4
FEW_GALAXIES = 50
# The models that need more than a search within bounds, since they choose their own number of parameters.
_FITTERS: dict[type, Any] = {Spline: fit_spline, Stepwise: fit_stepwise}


@overload
def fit(model: CosmicVariance, data: Fields, *, device: Device = None) -> VarianceFit: ...
@overload
def fit(model: Stepwise, data: Sample, *, density_range: Any = None, device: Device = None) -> StepsFit: ...
@overload
def fit(model: Spline, data: Sample, *, density_range: Any = None, device: Device = None) -> SplineFit: ...
@overload
def fit(model: Joint, data: Sample, *, density_range: Any = None, device: Device = None) -> JointFit: ...
@overload
def fit(model: Model, data: Any, *, density_range: Any = None, device: Device = None) -> LuminosityFit: ...
def fit(model: Model, data: Any, *, density_range: Any = None, device: Device = None) -> Fit:
    """Maximise the likelihood of `model` for a `Sample` or `Fields`. No starting values are needed.

    Check `status` on the result: a fit that went wrong says so there and in `notes`, and raises nothing.
    If the sample has an area, `density_range` gives the absolute magnitudes over which densities are quoted.
    """
    require_model(model)
    with running_on(device):
        if not isinstance(model, LuminosityFunction):
            return fit_variance(model, data)
        density_range = check_range(require_sample(type(model).__name__, data), density_range)
        if isinstance(model, Joint):
            return fit_joint(model, fit_shape(model.form, data), data, density_range)
        return fit_in_full(model, data, density_range)[0]


def require_model(model: object) -> None:
    """Stop unless this is a model that can be fitted. Only a form's fit follows the methods of a subclass."""
    if not isinstance(model, Model):
        raise InputError(f"Give a model, such as Schechter() with its brackets, not {model!r}.")
    if type(model) not in BUILT_IN.values() and not isinstance(model, Form):
        name = type(model).__name__
        raise InputError(f"A fit would ignore the methods of {name}. Derive it from phistar.Form.")


def fit_in_full(
    model: LuminosityFunction, sample: Sample, density_range: tuple[float, float]
) -> tuple[LuminosityFit, VarianceFit | None]:
    """Return the fit with its densities, cautions and jackknife, and the cosmic variance that its shape implies."""
    result, variance = fit_shape(model, sample), None
    if sample.area and result.status != "failed":
        scale = Normalisation.of(result, sample)
        result, variance = with_densities(result, scale, density_range), scale.variance
    result = result.noting(sample.cached("cautions", lambda: _cautions(sample)))
    return _with_jackknife(result, sample), variance


def _cautions(sample: Sample) -> list[str]:
    """Warn of too few galaxies or of dominant weights, which make any model's errors and criteria rough."""
    if len(sample) < FEW_GALAXIES:
        return [f"With {len(sample)} galaxies, errors are rough and AIC favours flexible models too readily."]
    if not sample.weighted:
        return []
    squares = sum((galaxies.weight**2).sum() for _, galaxies in sample.chunks())
    found = [part.start + np.flatnonzero(some.weight**2 > squares / 5) for part, some in sample.chunks()]
    if not (heavy := np.concatenate(found)).size:
        return []
    return [
        f"The weights of {name_rows(sample.rows(heavy))} are so large that they dominate the fit and its errors. "
        "Leave out the least complete part of the survey."
    ]


def _with_jackknife(fit: LuminosityFit, sample: Sample) -> LuminosityFit:
    if sample.regions is None or fit.status != "converged" or fit.stepped:
        return fit
    if fit.model.has_own_likelihood:
        return fit.noting(["A likelihood of your own cannot be split by field, so there is no jackknife."])
    if (found := jackknife(fit)) is None:
        return fit.noting(["All the galaxies are in one field, so there is no jackknife."])
    count = found["replicates"]
    caveat = f"With {count} fields, the jackknife errors are themselves uncertain by about {(2 * count - 2) ** -0.5:.0%}."
    return replace(fit.noting([caveat] if count < FEW_FIELDS else []), jackknife=found)


def fit_shape(model: LuminosityFunction, sample: Sample) -> LuminosityFit:
    """Fit a luminosity function without its normalisation."""
    if len(sample) < MIN_GALAXIES or sample.high.mag - sample.low.mag < 1e-3:
        raise InputError(
            f"A fit needs at least {MIN_GALAXIES} galaxies of differing magnitudes; there are {len(sample)}, "
            f"from {sample.low.mag:g} to {sample.high.mag:g}."
        )
    result: LuminosityFit = _FITTERS.get(type(model), fit_form)(model, sample)
    return result


def scan_bins(sample: Sample, *, device: Device = None) -> Scan:
    """Fit the steps for every number of bins K from 2 to min(2 sqrt N, N / 2)."""
    return Scan(fit(Stepwise(), sample, device=device))

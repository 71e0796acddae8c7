"""`fit`: the one door to maximum likelihood for every model."""

from typing import Any

import numpy as np

from phistar.errors import InputError, name_rows
from phistar.inference.density.normalisation import check_range, normalise
from phistar.inference.result import Fit
from phistar.inference.smooth.fitting import fit_form, fit_spline
from phistar.inference.smooth.joint import fit_joint
from phistar.inference.steps.fitting import fit_steps
from phistar.inference.steps.scan import Scan, scan_steps
from phistar.inference.uncertainty.resampling import jackknife
from phistar.inference.variance.fitting import FEW_FIELDS, fit_variance
from phistar.models.data.sample import Sample
from phistar.models.forms.joint import Joint
from phistar.models.forms.luminosity_function import require_sample
from phistar.models.forms.parametric import Form
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.model import Model
from phistar.numerics.devices import Device, running_on

MIN_GALAXIES = 4
FEW_GALAXIES = 50


def fit(model: Model, data: Any, *, density_range: Any = None, device: Device = None) -> Fit:
    """Maximise the likelihood of `model` for a `Sample` or `Fields`. No starting values are needed.

    Check `status` on the result: a fit that went wrong says so there and in `notes`, and raises nothing.
    If the sample has an area, `density_range` gives the absolute magnitudes over which densities are quoted.
    """
    if not isinstance(model, Form | Spline | Stepwise | CosmicVariance | Joint):
        raise InputError(f"Give a model, such as Schechter() with its brackets, not {model!r}.")
    with running_on(device):
        if isinstance(model, CosmicVariance):
            return fit_variance(model, data)
        require_sample(model, data)
        if isinstance(model, Joint):
            return fit_joint(model, fit_shape(model.form, data), data)
        density_range = check_range(data, density_range)
        result = normalise(fit_shape(model, data), data, density_range)
        return _with_jackknife(result.extended(data.cached("cautions", lambda: _cautions(data))), data)


def _cautions(sample: Sample) -> list[str]:
    """What makes the errors and criteria of any model rough."""
    if len(sample) < FEW_GALAXIES:
        return [f"With {len(sample)} galaxies, errors are rough and AIC favours flexible models too readily."]
    if not sample.weighted:
        return []
    squares = sum((galaxies.weight**2).sum() for _, galaxies in sample.chunks())
    heavy = np.concatenate(
        [part.start + np.flatnonzero(some.weight**2 > squares / 5) for part, some in sample.chunks()]
    )
    if not heavy.size:
        return []
    return [
        f"The weights of {name_rows(sample.rows(heavy))} are so large that they dominate the fit and its errors. "
        "Leave out the least complete part of the survey."
    ]


def _with_jackknife(fit: Fit, sample: Sample) -> Fit:
    if sample.regions is None or fit.status != "converged" or isinstance(fit.model, Stepwise):
        return fit
    found = jackknife(fit)
    if found is None:
        return fit.extended(notes=["All the galaxies are in one field, so there is no jackknife."])
    count = found["replicates"]
    caveat = f"With {count} fields, the jackknife errors are themselves uncertain by about {(2 * count - 2) ** -0.5:.0%}."
    return fit.extended(notes=[caveat] if count < FEW_FIELDS else [], jackknife=found)


def fit_shape(model: Model, sample: Sample) -> Fit:
    """Fit a luminosity function without its normalisation."""
    if len(sample) < MIN_GALAXIES or sample.high.mag - sample.low.mag < 1e-3:
        raise InputError(
            f"A fit needs at least {MIN_GALAXIES} galaxies of differing magnitudes; there are {len(sample)}, "
            f"from {sample.low.mag:g} to {sample.high.mag:g}."
        )
    if isinstance(model, Form):
        return fit_form(model, sample)
    if isinstance(model, Spline):
        return fit_spline(model, sample)
    assert isinstance(model, Stepwise)
    return fit_steps(model.resolve(sample), sample) if model.bins else scan_steps(sample)


def scan_bins(sample: Sample, *, device: Device = None) -> Scan:
    """Fit the steps for every number of bins K from 2 to min(2 sqrt N, N / 2)."""
    return Scan(fit(Stepwise(), sample, device=device))

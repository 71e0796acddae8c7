"""`compare`: fit several models to one sample, with whatever else is asked for."""

from dataclasses import replace
from typing import Any

from ..models.errors import InputError
from ..models.form import Form
from ..models.forms import DoublePowerLaw, DoubleSchechter, Saunders, Schechter
from ..models.model import Model
from ..models.sample import Sample
from ..models.spline import Spline
from ..models.stepwise import Stepwise
from .comparison import Comparison
from .fitting import fit
from .normalisation import field_variance
from .runtime import Device, progress, running_on

MODELS = {
    kind().name: kind for kind in (Schechter, DoubleSchechter, Saunders, DoublePowerLaw, Spline, Stepwise)
}


def choose_models(models: Any = None, bins: int | None = None) -> dict[str, Model]:
    """Models by name, from a dictionary, or from a list (or a string with commas) of models and names."""
    if isinstance(models, str | Model):
        models = models.split(",") if isinstance(models, str) else [models]
    pairs = (
        models.items()
        if isinstance(models, dict)
        else [(None, each) for each in (MODELS if models is None else models)]
    )
    chosen: dict[str, Model] = {}
    for name, model in pairs:
        if isinstance(model, str) and model.strip().lower() in MODELS:
            model = MODELS[model.strip().lower()]()
        if not isinstance(model, Form | Spline | Stepwise):
            raise InputError(f"{model!r} is not a luminosity function. The models are {', '.join(MODELS)}.")
        if (name := str(name or model.name)) in chosen:
            raise InputError(f"Two models are called {name}. Name them in a dictionary, or leave one out.")
        chosen[name] = model
    if not chosen:
        raise InputError(f"Give at least one model: {', '.join(MODELS)}.")
    if bins is not None:
        unset = [name for name, model in chosen.items() if isinstance(model, Stepwise) and not model.bins]
        if not unset:
            raise InputError("The number of bins is for the stepwise model, which is not among the models.")
        chosen |= dict.fromkeys(unset, Stepwise(bins))
    return chosen


def compare(
    sample: Sample,
    models: Any = None,
    *,
    bins: int | None = None,
    density_range: Any = None,
    cross_checks: bool = False,
    device: Device = None,
) -> Comparison:
    chosen = choose_models(models, bins)
    with running_on(device):
        fits = {
            name: fit(model, sample, density_range=density_range)
            for name, model in progress(chosen.items(), "Fitting")
        }
        result = Comparison(fits, replace(sample.origin, rows=None), sample.weighted)
        if result.best:
            result = replace(result, variance=field_variance(fits[result.best], sample))
        if cross_checks:
            from .crosschecks import cross_checks as check

            result = replace(result, checks=check(sample))
    return result

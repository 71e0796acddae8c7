"""`compare`: fit several models to one sample, with whatever else is asked for."""

from dataclasses import replace
from typing import Any

import numpy as np

from phistar.errors import InputError, whole_number
from phistar.inference import crosschecks
from phistar.inference.comparison import Comparison
from phistar.inference.criteria import require_unweighted
from phistar.inference.density.normalisation import field_variance
from phistar.inference.fit import fit
from phistar.inference.result import Fit
from phistar.inference.smooth.joint import fit_joint
from phistar.inference.uncertainty import goodness, resampling
from phistar.inference.uncertainty.profile import profile_intervals
from phistar.models.data.sample import Sample
from phistar.models.forms.built_in import DoublePowerLaw, DoubleSchechter, Saunders, Schechter
from phistar.models.forms.joint import Joint
from phistar.models.forms.luminosity_function import require_sample
from phistar.models.forms.parametric import Form
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise
from phistar.models.model import Model
from phistar.numerics.devices import Device, check_seed, concurrently, progress, running_on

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
    goodness_of_fit: int = 0,
    calibrate: int = 0,
    bootstrap: int = 0,
    profile: bool = False,
    posterior: bool = False,
    seed: int = 0,
    device: Device = None,
) -> Comparison:
    """Fit each model and rank them by AIC. A fit that goes wrong says so, and does not stop the others.

    Args:
        models: Names or models, or a dictionary of models by name. By default all of `MODELS`.
        bins: The number of steps, instead of the scan.
        density_range: The absolute magnitudes over which densities are quoted, if the sample has an area.
        cross_checks: Add 1/Vmax, the V/Vmax test and C-minus.
        goodness_of_fit: The number of mocks behind a probability for each form and the spline.
        calibrate: The number of mocks behind a probability for each model's Delta AIC against Schechter, or
            without it against the first model.
        bootstrap: The number of bootstrap replicates of each form and the spline.
        profile: Add each form's profile-likelihood intervals.
        posterior: Sample each model that converged, and add PSIS-LOO to the table.
        seed: For everything random.
    """
    chosen = choose_models(models, bins)
    require_sample(next(iter(chosen.values())), sample)
    check_seed(seed)
    for name, count, limits in (
        ("goodness_of_fit", goodness_of_fit, goodness.MOCKS),
        ("calibrate", calibrate, goodness.MOCKS),
        ("bootstrap", bootstrap, resampling.REPLICATES),
    ):
        if count:
            whole_number(name, count, *limits)
    unweighted = {"Goodness of fit": goodness_of_fit, "The calibration of Delta AIC": calibrate}
    for purpose, wanted in (unweighted | {"A profile likelihood": profile, "A posterior": posterior}).items():
        if wanted:
            require_unweighted(sample, purpose)

    def fit_in_full(model: Model) -> Fit:
        result, extras = fit(model, sample, density_range=density_range), dict[str, Any]()
        if result.status != "converged" or isinstance(model, Stepwise):
            return result
        if goodness_of_fit:
            extras["goodness_of_fit"] = goodness.goodness_of_fit(result, goodness_of_fit, seed=seed)
        if bootstrap:
            extras["bootstrap"] = resampling.bootstrap(result, bootstrap, seed=seed)
        if profile and isinstance(model, Form):
            extras["profile"] = profile_intervals(result)
        return result.extended(**extras)

    with running_on(device):
        fits = dict(
            zip(chosen, concurrently(fit_in_full, list(chosen.values()), "Fitting", alike=False), strict=True)
        )
        result = _with_fields(Comparison(fits, replace(sample.origin, rows=None), sample.weighted), sample)
        if cross_checks:
            result = replace(result, checks=crosschecks.cross_checks(sample))
        null = "schechter" if "schechter" in fits else next(iter(fits))
        if calibrate and null in result.ranked:
            result = replace(result, calibration=goodness.calibrate_aic(chosen, fits, null, calibrate, seed))
        elif calibrate:
            fits[null] = fits[null].extended(
                ["Delta AIC is not calibrated, as that needs mocks from this fit."]
            )
        return _with_posteriors(result, seed) if posterior else result


def _with_fields(result: Comparison, sample: Sample) -> Comparison:
    """Add sigma_v from the counts in fields of known area, and the joint fit of the best form."""
    variance = field_variance(result.fits[result.best], sample) if result.best else None
    if variance is None:
        return result
    shapes = [result.fits[name] for name in result.ranked]
    joints = (
        fit_joint(Joint(shape.model), shape, sample) for shape in shapes if isinstance(shape.model, Form)
    )
    return replace(result, variance=variance, joint=None if sample.weighted else next(joints, None))


def _with_posteriors(result: Comparison, seed: int) -> Comparison:
    from phistar.inference.bayes.diagnostics import diagnose
    from phistar.inference.bayes.loo import loo
    from phistar.inference.bayes.posterior import sample_fit

    fits, trees, elpds = dict(result.fits), {}, {}
    for name, each in progress(result.fits.items(), "Sampling"):
        if each.status != "converged":
            fits[name] = each.extended(["It was not sampled, as the data do not constrain it."])
            continue
        trees[name] = sample_fit(each, None, seed)
        sampled, (summary, elpds[name]) = diagnose(trees[name]), loo(each, trees[name], seed)
        fits[name] = each.extended(summary.pop("problems"), posterior=sampled, loo=summary)
    scored = {name: fits[name].loo for name in elpds if fits[name].loo}
    best = max(scored, key=lambda name: scored[name]["elpd_loo"], default="")
    for name, summary in scored.items():
        summary["elpd_diff"] = summary["elpd_loo"] - scored[best]["elpd_loo"]
        summary["elpd_diff_se"] = float(np.sqrt(result.n_galaxies) * np.std(elpds[name] - elpds[best]))
    joint = result.joint
    if joint is not None:
        trees["joint"] = sample_fit(joint, None, seed)
        joint = joint.extended(posterior=diagnose(trees["joint"]))
    return replace(result, fits=fits, joint=joint, posteriors=trees)

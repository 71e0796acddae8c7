"""`compare`: fit several models to one sample, with whatever else is asked for."""

from dataclasses import replace
from typing import Any

import numpy as np

from phistar.errors import InputError, whole_number
from phistar.inference import crosschecks
from phistar.inference.comparison import Comparison
from phistar.inference.criteria import require_unweighted
from phistar.inference.density.normalisation import check_range
from phistar.inference.fit import fit_in_full, require_model
from phistar.inference.result import LuminosityFit, VarianceFit
from phistar.inference.smooth.fitting import fit_joint
from phistar.inference.uncertainty import goodness, resampling
from phistar.inference.uncertainty.profile import profile_intervals
from phistar.models.data.sample import Sample, require_sample
from phistar.models.forms.joint import Joint
from phistar.models.forms.luminosity_function import LuminosityFunction
from phistar.models.forms.parametric import Form
from phistar.models.forms.stepwise import Stepwise
from phistar.models.model import Model
from phistar.models.registry import COMPARED
from phistar.numerics.devices import Device, check_seed, concurrently, progress, running_on


def choose_models(models: Any = None, bins: int | None = None) -> dict[str, LuminosityFunction]:
    """Name the models, given as a dictionary, or as a list (or a string with commas) of models and names."""
    models = list(COMPARED) if models is None else models
    if isinstance(models, str | Model):
        models = models.split(",") if isinstance(models, str) else [models]
    pairs: Any = models.items() if isinstance(models, dict) else [(None, each) for each in models]
    chosen: dict[str, LuminosityFunction] = {}
    for name, model in pairs:
        if isinstance(model, str) and model.strip().lower() in COMPARED:
            model = COMPARED[model.strip().lower()]()
        if not getattr(model, "conditional", False):
            raise InputError(f"{model!r} is not a luminosity function. The models are {', '.join(COMPARED)}.")
        require_model(model)
        if (name := str(name or model.name)) in chosen:
            raise InputError(f"Two models are called {name}. Name them in a dictionary, or leave one out.")
        chosen[name] = model
    if not chosen:
        raise InputError(f"Give at least one model: {', '.join(COMPARED)}.")
    if bins is not None:
        unset = [name for name, model in chosen.items() if model == Stepwise()]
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
        models: Names or models, or a dictionary of models by name. By default the four built-in forms, the spline and the steps.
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
    density_range = check_range(require_sample("compare", sample), density_range)
    check_seed(seed)
    counts = {"goodness_of_fit": goodness_of_fit, "calibrate": calibrate, "bootstrap": bootstrap}
    for name, count in counts.items():
        if count:
            whole_number(name, count, *(resampling.REPLICATES if name == "bootstrap" else goodness.MOCKS))
    unweighted = {"Goodness of fit": goodness_of_fit, "The calibration of Delta AIC": calibrate}
    for purpose, wanted in (unweighted | {"A profile likelihood": profile, "A posterior": posterior}).items():
        if wanted:
            require_unweighted(sample, purpose)

    def fit_one(model: LuminosityFunction) -> tuple[LuminosityFit, VarianceFit | None]:
        fit, variance = fit_in_full(model, sample, density_range)
        if fit.status != "converged" or fit.stepped:
            return fit, variance
        if model.has_own_likelihood and (goodness_of_fit or bootstrap):
            fit = fit.noting(["It has a likelihood of its own, so it has no goodness of fit or bootstrap."])
        if goodness_of_fit and not model.has_own_likelihood:
            fit = replace(fit, goodness_of_fit=goodness.goodness_of_fit(fit, goodness_of_fit, seed=seed))
        if bootstrap and not model.has_own_likelihood:
            fit = replace(fit, bootstrap=resampling.bootstrap(fit, bootstrap, seed=seed))
        intervals = profile_intervals(fit) if profile and model.parametric else None
        return replace(fit, profile=intervals), variance

    with running_on(device):
        outcomes = concurrently(fit_one, list(chosen.values()), "Fitting", alike=False)
        found = dict(zip(chosen, outcomes, strict=True))
        fits = {name: fit for name, (fit, _) in found.items()}
        result = Comparison(fits, replace(sample.origin, rows=None), sample.weighted)
        if variance := result.best and found[result.best][1]:
            result = replace(result, variance=variance)
            for name in result.ranked:
                if isinstance(form := chosen[name], Form) and not sample.weighted:
                    result = replace(result, joint=fit_joint(Joint(form), fits[name], sample, density_range))
                    break
        if cross_checks:
            result = replace(result, checks=crosschecks.cross_checks(sample))
        null = "schechter" if "schechter" in fits else next(iter(fits))
        if calibrate and null in result.ranked:
            result = replace(result, calibration=goodness.calibrate_aic(chosen, fits, null, calibrate, seed))
        elif calibrate:
            note = "Delta AIC is not calibrated, as that needs mocks from this fit."
            fits[null] = fits[null].noting([note])
        return _with_posteriors(result, seed) if posterior else result


def _with_posteriors(result: Comparison, seed: int) -> Comparison:
    from phistar.inference.bayes.diagnostics import diagnose
    from phistar.inference.bayes.loo import loo
    from phistar.inference.bayes.posterior import sample_fit

    fits, posteriors, scored, joint = dict(result.fits), {}, [], result.joint
    for name, fit in progress(result.fits.items(), "Sampling"):
        if fit.status != "converged":
            fits[name] = fit.noting(["It was not sampled, as the data do not constrain it."])
            continue
        tree = posteriors[name] = sample_fit(fit, None, seed)
        summary, by_galaxy, problems = loo(fit, tree, seed)
        fits[name] = replace(fit.noting(problems), posterior=diagnose(tree), loo=summary)
        scored += [(summary, by_galaxy)] if summary else []
    for summary, by_galaxy in scored:
        best = max(scored, key=lambda pair: pair[0]["elpd_loo"])
        summary["elpd_diff"] = summary["elpd_loo"] - best[0]["elpd_loo"]
        summary["elpd_diff_se"] = float(np.sqrt(result.n_galaxies) * np.std(by_galaxy - best[1]))
    if joint is not None:
        posteriors["joint"] = sample_fit(joint, None, seed)
        joint = replace(joint, posterior=diagnose(posteriors["joint"]))
    return replace(result, fits=fits, joint=joint, posteriors=posteriors)

"""`posterior`: NUTS for any model, returned as an ArviZ DataTree and checked in words."""

import json
import warnings
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import from_dict

from phistar.errors import InputError, whole_number
from phistar.inference.bayes import nuts
from phistar.inference.bayes.diagnostics import column_of, find_problems, summarise
from phistar.inference.bayes.targets import make_target
from phistar.inference.density.normalisation import log_scales
from phistar.inference.fit import fit as maximise
from phistar.inference.result import Fit
from phistar.inference.smooth.fitting import form_search, spline_search
from phistar.models.data.sample import Sample
from phistar.models.forms.joint import Joint
from phistar.models.forms.parametric import Form
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.likelihood.summary import LEVELS
from phistar.models.model import Model
from phistar.numerics.arrays import Floats
from phistar.numerics.compiling import compiled
from phistar.numerics.devices import Device, device_name, random_key, random_numbers, running_on

MAX_NUMBERS = 10**8  # chains x draws x parameters
_EFFICIENCY = 0.2  # effective draws for each draw, below which a run is repeated with more care
_AGREEMENT = 0.005  # in ln L, between the summary and the next, across the posterior


class SamplingWarning(UserWarning):
    """The draws may not represent the posterior."""


def posterior(
    model: Model,
    data: Any,
    priors: dict[str, Any] | None = None,
    seed: int = 0,
    *,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 400,
    device: Device = None,
) -> xr.DataTree:
    """Sample the posterior of `model` for a `Sample` or `Fields`.

    Args:
        priors: NumPyro distributions by parameter, in place of the defaults.
        seed: The same seed gives the same draws.

    Returns:
        A DataTree with the groups posterior, sample_stats and best_fit, and the settings in its attributes.
        Poor R-hat, few effective draws or divergences raise a `SamplingWarning` and are kept in
        `attrs["problems"]`.
    """
    with running_on(device):
        tree = sample_fit(maximise(model, data), priors, seed, chains, draws, warmup)
    for problem in json.loads(tree.attrs["problems"]):
        warnings.warn(f"{model.name}: {problem}", SamplingWarning, stacklevel=2)
    return tree


def sample_fit(
    fit: Fit, priors: Any, seed: int, chains: int = 4, draws: int = 1000, warmup: int = 400
) -> xr.DataTree:
    """Sample from the maximum that `fit` found. Call it inside `running_on`."""
    chains, warmup = whole_number("chains", chains, 2, 256), whole_number("warmup", warmup, 50, 10**6)
    draws = whole_number("draws", draws, max(20, chains), MAX_NUMBERS // (chains * (len(fit.covariance) + 8)))
    key, problems = random_key(seed), []
    for level in range(fit.details.get("level", 0), len(LEVELS)):
        target = make_target(fit, level)
        chosen = nuts.choose_priors(target, priors)
        for careful in [True] if target.precision is None else [False, True]:
            raw, stats = nuts.sample(target, chosen, key, chains, warmup, draws, careful)
            values = target.report(raw)
            ess = column_of(summarise(values), "ess_bulk")
            if not stats["diverging"].any() and not (ess < _EFFICIENCY * chains * draws).any():
                break
        if not np.isfinite(stats["lp"]).any():
            raise InputError(f"The priors leave no room where the likelihood of {fit.model.name} is defined.")
        if level + 1 == len(LEVELS):
            problems.append(
                "ln L did not settle as its integrals were refined. Declare the form's breakpoints."
            )
        elif _accurate(fit, values, level):
            break

    if "density" in fit.details:  # the count's own error is independent of the shape's
        noise = fit.density["count_error"] * random_numbers(seed).standard_normal((chains, draws))
        values["phi_star"] = fit.params["phi_star"] * np.exp(log_scales(fit, values) + noise)
    groups = {"posterior": values, "sample_stats": stats}
    dims, coords = {name: [axis] for name, (axis, _) in target.dims.items()}, dict(target.dims.values())
    if isinstance(fit.model, CosmicVariance):
        groups["log_likelihood"] = {
            "fields": np.asarray(_pointwise(fit.model, values, target.likelihood.fields))[..., : fit.n_data]
        }
        dims["fields"] = ["field"]
    tree: xr.DataTree = from_dict(groups, dims=dims, coords=coords)
    best = {name: (dims.get(name, []), value) for name, value in fit.params.items()}
    best |= {name: ([], getattr(fit, name)) for name in ("log_likelihood", "n_params", "aic", "bic")}
    if isinstance(fit.model, Stepwise):
        best["edges"] = (["edge"], fit.edges)
    tree["best_fit"] = xr.Dataset(best, coords=coords, attrs={"status": fit.status})
    tree.attrs.update(
        format=1,
        model=fit.model.name,
        n_data=fit.n_data,
        seed=seed,
        chains=chains,
        draws=draws,
        warmup=warmup,
        target_accept=nuts.ACCEPT[careful],
        max_tree_depth=nuts.MAX_DEPTH,
        device=device_name(),
        priors=json.dumps({name: _describe(prior) for name, prior in chosen.items()}),
    )
    tree.attrs["problems"] = json.dumps([*problems, *find_problems(fit, raw, values, stats["diverging"])])
    if isinstance(fit.data, Sample):
        fit.data.cached(("sampled", fit.model.name, fit.log_likelihood), lambda: fit.model)
    return tree


_pointwise = compiled(CosmicVariance.pointwise)


def _describe(prior: Any) -> str:
    def word(value: Any) -> str:
        return (
            _describe(value)
            if hasattr(value, "log_prob")
            else np.array2string(np.asarray(value), threshold=6)
        )

    names = [name for name in ("base_dist", *prior.arg_constraints) if hasattr(prior, name)]
    return f"{type(prior).__name__}({', '.join(f'{name}={word(getattr(prior, name))}' for name in names)})"


def _accurate(fit: Fit, values: dict[str, Floats], level: int) -> bool:
    """Whether the next level agrees with this one at the posterior's extremes, not only at the maximum."""
    model = fit.model.form if isinstance(fit.model, Joint) else fit.model
    if not isinstance(model, Form | Spline):
        return True
    search = (
        form_search(model, fit.data)
        if isinstance(model, Form)
        else spline_search(model, fit.data, fit.params["ln_phi"])[0]
    )
    vectors = model.pack(values)[1].reshape(-1, len(search.low))
    extremes = vectors[
        np.unique(np.argsort(vectors, axis=0)[[len(vectors) // 200, -1 - len(vectors) // 200]])
    ]
    coarse, fine = (search.run(search.terms(k), extremes, steps=1).loss for k in (level, level + 1))
    return bool(np.allclose(coarse, fine, rtol=1e-12, atol=_AGREEMENT))

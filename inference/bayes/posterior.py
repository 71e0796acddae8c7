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
from phistar.inference.bayes.refitting import remember
from phistar.inference.bayes.targets import make_target
from phistar.inference.density.normalisation import Normalisation
from phistar.inference.fit import fit as maximise
from phistar.inference.result import Fit, LuminosityFit, StepsFit, VarianceFit
from phistar.inference.smooth.assessment import PROBLEMS
from phistar.inference.smooth.search import Search
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.likelihood.summary import LEVELS
from phistar.models.model import Model
from phistar.numerics.arrays import Floats, slices, standard_size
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
    for level in range(getattr(fit, "level", 0), len(LEVELS)):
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
            problems.append(PROBLEMS["inaccurate"])
        elif not isinstance(fit, LuminosityFit) or fit.stepped or _accurate(fit, values, level):
            break

    if isinstance(fit, LuminosityFit) and fit.density and "phi_star" not in values:
        values["phi_star"] = _draw_phi_star(fit, values, seed)
    groups: dict[str, Any] = {"posterior": values, "sample_stats": stats}
    dims, coords = {name: [axis] for name, (axis, _) in target.dims.items()}, dict(target.dims.values())
    if isinstance(fit, VarianceFit) and fit.data is not None:
        pointwise = _pointwise(CosmicVariance(), values, fit.data.padded(standard_size(fit.n_data, 64)))
        groups["log_likelihood"] = {"fields": np.asarray(pointwise)[..., : fit.n_data]}
        dims["fields"] = ["field"]
    tree: xr.DataTree = from_dict(groups, dims=dims, coords=coords)
    best = {name: (dims.get(name, []), value) for name, value in fit.params.items()}
    best |= {name: ([], getattr(fit, name)) for name in ("log_likelihood", "n_params", "aic", "bic")}
    if isinstance(fit, StepsFit):
        best["edges"] = (["edge"], fit.edges)
    tree["best_fit"] = xr.Dataset(best, coords=coords, attrs={"status": fit.status})
    tree.attrs |= {"format": 1, "model": fit.model.name, "n_data": fit.n_data, "seed": seed}
    tree.attrs |= {"chains": chains, "draws": draws, "warmup": warmup, "target_accept": nuts.ACCEPT[careful]}
    tree.attrs |= {"max_tree_depth": nuts.MAX_DEPTH, "device": device_name()}
    tree.attrs["priors"] = json.dumps({name: _describe(prior) for name, prior in chosen.items()})
    tree.attrs["problems"] = json.dumps([*problems, *find_problems(fit, raw, values, stats["diverging"])])
    remember(fit)
    return tree


_pointwise = compiled(CosmicVariance.pointwise)


def _describe(prior: Any) -> str:
    """Write a prior as a call, such as "Normal(loc=0., scale=1.)". Its arguments are arrays or other priors."""
    if not hasattr(prior, "log_prob"):
        return np.array2string(np.asarray(prior), threshold=6)
    names = [name for name in ("base_dist", *prior.arg_constraints) if hasattr(prior, name)]
    arguments = ", ".join(f"{name}={_describe(getattr(prior, name))}" for name in names)
    return f"{type(prior).__name__}({arguments})"


def _draw_phi_star(fit: LuminosityFit, values: dict[str, Floats], seed: int) -> Floats:
    """phi_star for each draw of the shape: what the count implies for that shape, scattered by the count's error."""
    scale = Normalisation.of(fit, fit.sample("A posterior"))
    chains, length = next(iter(values.values())).shape[:2]
    draws = {name: each.reshape(chains * length, *each.shape[2:]) for name, each in values.items()}
    pieces = [{name: each[part] for name, each in draws.items()} for part in slices(chains * length, 1000)]
    pieces.append({name: np.asarray(value)[None] for name, value in fit.params.items()})
    shapes = (fit.model.evaluate_draws(each, scale.nodes, fit.mag_error) for each in pieces)
    expected = np.concatenate([phi @ scale.volumes for phi in shapes])
    noise, variance = np.zeros(chains * length), scale.count_error**2
    if np.any(scale.count_covariance):  # part of the count's error then follows the shape
        slopes = np.linalg.lstsq(np.nan_to_num(fit.covariance), scale.count_covariance, rcond=1e-12)[0]
        offsets = np.column_stack([each - fit.params[name] for name, each in draws.items()])
        noise = np.nan_to_num(offsets) @ slopes
        variance = max(variance - float(slopes @ scale.count_covariance), 0.0)
    noise += np.sqrt(variance) * random_numbers(seed).standard_normal(chains * length)
    phi_star: Floats = fit.params["phi_star"] * expected[-1] / expected[:-1] * np.exp(noise)
    return phi_star.reshape(chains, length)


def _accurate(fit: LuminosityFit, values: dict[str, Floats], level: int) -> bool:
    """Whether the next level agrees with this one at the posterior's extremes, not only at the maximum."""
    search, x = Search.of_fit(fit, "A posterior")
    vectors = fit.model.pack(values)[1].reshape(-1, len(x))
    ranks = [len(vectors) // 200, -1 - len(vectors) // 200]
    extremes = vectors[np.unique(np.argsort(vectors, axis=0)[ranks])]
    coarse, fine = (search.run(search.terms(k), extremes, steps=1).loss for k in (level, level + 1))
    return bool(np.allclose(coarse, fine, rtol=1e-12, atol=_AGREEMENT))

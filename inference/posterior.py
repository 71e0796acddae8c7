"""`posterior`: NUTS for any model, returned as an ArviZ DataTree and checked in words."""

import json
import warnings
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import from_dict
from arviz_stats.base import array_stats

from ..models.arrays import Floats
from ..models.compiling import compiled
from ..models.cosmic_variance import CosmicVariance
from ..models.curve import Curve
from ..models.errors import InputError, whole_number
from ..models.form import Form
from ..models.joint import Joint
from ..models.model import Model
from ..models.sample import Sample
from ..models.spline import Spline
from ..models.stepwise import Stepwise
from ..models.summary import LEVELS
from . import nuts
from .curves import form_search, spline_search
from .fitting import fit as maximise
from .normalisation import log_scales
from .result import Fit
from .runtime import Device, device_name, random_key, random_numbers, running_on
from .targets import make_target

R_HAT, ESS = 1.01, 400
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
            ess = _column(_summary(values), "ess_bulk")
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
    tree.attrs["problems"] = json.dumps([*problems, *_problems(fit, _summary(values), stats["diverging"])])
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
    coarse, fine = (
        [point.loss for point in search.run(search.terms(k), extremes, steps=1)] for k in (level, level + 1)
    )
    return bool(np.allclose(coarse, fine, rtol=1e-12, atol=_AGREEMENT))


def _summary(draws: dict[str, Floats]) -> dict[str, dict[str, Any]]:
    summary = {}
    for name, variable in draws.items():
        values = np.moveaxis(variable, (0, 1), (-2, -1))
        rows = values.reshape(-1, *values.shape[-2:])
        # An empty or unconstrained bin is not sampled.
        moves = np.ptp(rows, axis=(1, 2)) > 0
        r_hat, ess = np.full((2, len(rows)), np.nan)
        if moves.any():
            r_hat[moves], ess[moves] = (
                array_stats.rhat(rows[moves]),
                array_stats.ess(rows[moves], method="bulk"),
            )
        low, high = np.quantile(rows, [0.158655, 0.841345], axis=(1, 2))
        columns = {"mean": rows.mean((1, 2)), "sd": rows.std((1, 2), ddof=1), "low": low, "high": high}
        columns |= {"r_hat": r_hat, "ess_bulk": ess}
        summary[name] = {key: column if values.ndim > 2 else column.item() for key, column in columns.items()}
    return summary


def _column(summary: dict[str, dict[str, Any]], key: str) -> Floats:
    return np.concatenate([np.ravel(row[key]) for row in summary.values()])


def _problems(fit: Fit, summary: dict[str, dict[str, Any]], diverging: Floats) -> list[str]:
    r_hat, ess = _column(summary, "r_hat"), _column(summary, "ess_bulk")
    problems = []
    if np.isnan(r_hat).all():
        return ["The chains never moved. Check that the priors allow values that fit the data."]
    if fit.status != "converged" and isinstance(fit.model, Curve):
        problems.append(
            f"The fit's status is {fit.status}, so the posterior depends on the priors. Prefer a simpler model."
        )
    if np.nanmax(r_hat) >= R_HAT:
        problems.append(
            f"The chains disagree (R-hat {np.nanmax(r_hat):.3f}, over {R_HAT}). Take more draws and warm-up; "
            "if that does not help, the data do not constrain this model."
        )
    if np.nanmin(ess) <= ESS:
        problems.append(f"There are only {np.nanmin(ess):.0f} effective draws, under {ESS}. Take more draws.")
    if diverging.any():
        problems.append(
            f"{diverging.sum()} of {diverging.size} transitions diverged, so part of the posterior may be missed. "
            "Give tighter priors, or use a simpler model."
        )
    return problems


def diagnose(tree: xr.DataTree) -> dict[str, Any]:
    """Each parameter's mean, sd, central 68% interval, R-hat and bulk ESS, and any problems in words."""
    return {
        "summary": _summary({str(name): v.to_numpy() for name, v in tree["posterior"].data_vars.items()}),
        "divergences": int(tree["sample_stats"]["diverging"].sum()),
        "problems": json.loads(tree.attrs["problems"]),
    }


def _named_model(tree: xr.DataTree) -> Model:
    name, best = tree.attrs["model"], tree["best_fit"]
    if name == "stepwise":
        return Stepwise(edges=best["edges"].to_numpy())
    if name == "spline":
        knots = best["knot"].to_numpy()
        return Spline(len(knots), span=(knots[0], knots[-1]))
    if name == "cosmic_variance":
        return CosmicVariance()
    kinds = Form.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    for kind in reversed(kinds):
        if name in (kind.class_name(), f"joint_{kind.class_name()}"):
            return kind() if name == kind.class_name() else Joint(kind())
    raise InputError(f"This posterior is of the form {name!r}. Define or import its class first.")


def fit_of(tree: xr.DataTree, data: Any) -> Fit:
    """The fit behind a posterior, which may have been loaded from a file."""
    if not isinstance(tree, xr.DataTree) or "best_fit" not in tree:
        raise InputError("Give the DataTree that phistar.posterior returned, and then its data.")
    value = float(tree["best_fit"]["log_likelihood"])
    key = ("sampled", tree.attrs["model"], value)
    fit = maximise(
        data.cached(key, lambda: _named_model(tree)) if isinstance(data, Sample) else _named_model(tree), data
    )
    if fit.n_data != tree.attrs["n_data"] or (
        isinstance(data, Sample) and abs(fit.log_likelihood - value) > 0.01
    ):
        raise InputError("This posterior was not sampled from these data.")
    return fit

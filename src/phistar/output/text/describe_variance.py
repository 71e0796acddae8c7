"""A cosmic-variance fit, or a batch of them, as sections."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from phistar.inference.result import VarianceFit
from phistar.output.text.describe_fits import posterior
from phistar.output.text.sections import Detail, Row, Section, between, facts, measured, number, upper_limit


def _verdict(fit: VarianceFit) -> str:
    """Say in one sentence whether the fields differ by more than their errors."""
    if fit.status == "not_converged":
        return "No maximum was found, so there is no measurement."
    limited = np.isfinite(fit.upper_limit)
    limit = f"sigma_v < {fit.upper_limit:.3g} at 95%" if limited else "there is no upper limit"
    if fit.delta_aic <= 0:
        return f"The fields do not need cosmic variance (Delta AIC = {fit.delta_aic:.1f}); {limit}."
    low, high = fit.intervals["sigma_v"]
    return (
        f"The fields {'weakly ' if fit.delta_aic <= 2 else ''}favour cosmic variance (Delta AIC = "
        f"{fit.delta_aic:.1f}): sigma_v = {fit.params['sigma_v']:.3g}, with a 68% interval of {low:.3g} to {high:.3g}."
    )


def describe_variance(fit: VarianceFit, detail: Detail, within: bool = False) -> Iterator[Section]:
    """Describe the fit. `within` says that it is part of a comparison, and is of that sample's counts."""
    if fit.is_batch:
        yield from _batch(fit)
        return
    usable, counted = fit.status != "not_converged", fit.mean_rate is not None
    reml = getattr(fit.model, "reml", False)
    quantity = "density" if within else "count per unit area" if counted else "values"
    lines = {
        "source": fit.origin.source,
        "columns": ", ".join(f"{name}={value}" for name, value in fit.origin.cuts.items()),
        "fields": f"{fit.n_data}, with {'counts' if counted else 'measured values'}",
        "method": "restricted maximum likelihood" if reml else "maximum likelihood",
        "scale": f"the natural logarithm of the {quantity}",
        "device": "" if within else fit.device,
        "status": fit.status,
    }
    if usable:
        lines["likelihood"] = f"ln L = {fit.log_likelihood:.5f}, AIC = {fit.aic:.2f}, BIC = {fit.bic:.2f}"
        lines["Delta AIC"] = f"{fit.delta_aic:.2f}: the AIC without cosmic variance minus the AIC with it"
    yield facts("Cosmic variance", lines)
    if usable:
        yield _estimates(fit, within)
        yield posterior({fit.model.name: fit}, name="variance_posterior" if within else "posterior")
        if detail >= (Detail.REPORT if within else Detail.SCREEN):
            yield _fields(fit, within)
    yield Section("Notes on cosmic variance" if within else "Notes", notes=fit.notes, warns=True)
    if not within:
        yield Section("Verdict", notes=[_verdict(fit)])


def _estimates(fit: VarianceFit, within: bool) -> Section:
    """Within a comparison only sigma_v is shown: the mean is the business of phi_star."""
    bls = fit.bls or {}
    limit = upper_limit(fit.upper_limit) if np.isfinite(fit.upper_limit) else ""
    rows: list[Row] = [
        {
            "parameter": name,
            "value": measured(fit.params[name], fit.errors[name]),
            "interval": between(*fit.intervals[name]),
            "limit": limit if name == "sigma_v" else "",
            "REML": number(fit.reml[name], "#.4g"),
            "BLS": number(bls.get(name, np.nan), "#.4g"),
        }
        for name in (["sigma_v"] if within else ["mu", "sigma_v"])
    ]
    notes = ["Errors are from the Hessian. The intervals and the 95% limit hold for few fields too."]
    if within:
        notes.append(_verdict(fit))
    else:
        rows.append({"parameter": "sigma_v^2", "value": number(fit.params["sigma_v"] ** 2, ".5g")})
    if fit.mean_rate is not None and not within:
        rows.append({"parameter": "mean_rate", "value": measured(fit.mean_rate, fit.mean_rate_error)})
    if np.isfinite(bls.get("sigma_v", np.nan)):
        notes.append("BLS, a log-normal fitted to the histogram, is for comparison: it includes the errors.")
    return Section("Dispersion between fields" if within else "Estimates", rows, notes, "cosmic_variance")


def _fields(fit: VarianceFit, within: bool) -> Section:
    names, fields = fit.field_names, fit.data
    rows: list[Row] = []
    for k in range(fit.n_data):
        row: Row = {"field": names[k] if names else number(k + 1, "d")}
        if fields is not None and fields.counted:
            row["count"] = number(int(fields.counts[k]), "d")
        elif fields is not None:
            row["observed"] = measured(fields.x[k], fields.sigma[k])
        row["shrunken"] = measured(fit.shrunken[k] - within * fit.params["mu"], fit.shrunken_errors[k])
        rows.append(row)
    note = "Shrunken is the estimate of each field's true value, as a natural logarithm"
    note += " relative to the fitted median, exp(mu). With weights the count is an effective one." * within
    return Section("Fields", rows, [note.rstrip(".") + "."], "shrunken_fields")


def _batch(fit: VarianceFit) -> Iterator[Section]:
    statuses, counts = np.unique(fit.status, return_counts=True)
    lines = {
        "catalogues": f"{len(fit.status)}, of {fit.n_data} fields each",
        "status": ", ".join(f"{count} {status}" for status, count in zip(statuses, counts, strict=True)),
        "device": fit.device,
    }
    yield facts("Cosmic variance in a batch", lines)
    usable = np.not_equal(fit.status, "not_converged")
    columns: dict[str, Any] = {**fit.params, "upper_limit": fit.upper_limit, "delta_aic": fit.delta_aic}
    rows: list[Row] = []
    for name, values in columns.items() if usable.any() else ():
        low, middle, high = np.quantile(values[usable], [0.16, 0.5, 0.84], method="inverted_cdf")
        rows.append({"parameter": name, "median": number(middle, "#.4g"), "central 68%": between(low, high)})
    yield Section("Over the catalogues that have a maximum", rows, name="batch")
    yield Section("Notes", notes=fit.notes, warns=True)

"""The tables of what fits measured. A fit that did not converge is left out of the tables of parameters."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from phistar.inference.density.binned import drawable, step_points
from phistar.inference.density.estimate import estimate, reference_range
from phistar.inference.result import STATUSES, Fit, JointFit, LuminosityFit, SplineFit, StepsFit
from phistar.output.text.sections import Detail, Row, Section, between, counted, measured, number, upper_limit

Fits = dict[str, LuminosityFit]
_RESAMPLED = ("bootstrap", "jackknife")


def phi_unit(fit: LuminosityFit) -> str:
    return f"{fit.origin.per_volume} mag^-1" if "phi_star" in fit.params else "mag^-1"


def scale_note(fit: LuminosityFit) -> str:
    """Say how phi is scaled when the survey has no area. With an area the note is empty."""
    low, high = reference_range(fit)
    note = f"Shape only: each estimate is scaled to a unit integral from M = {low:.2f} to {high:.2f}."
    return "" if "phi_star" in fit.params else note


def estimates(fits: Fits, detail: Detail) -> Iterator[Section]:
    """Yield every table but the ranking. The heights of steps and knots are on screen only for a single model."""
    yield parameters(fits)
    yield densities(fits)
    yield goodness(fits)
    yield posterior(fits)
    yield loo(fits)
    heights = Detail.SCREEN if len(fits) == 1 else Detail.REPORT
    for name, fit in fits.items():
        if detail >= heights and fit.is_measurement and isinstance(fit, StepsFit):
            yield _steps(name, fit)
        if detail >= heights and fit.is_measurement and isinstance(fit, SplineFit):
            yield _knots(name, fit)
        if detail >= Detail.DATA and fit.scan and was_scanned(fit):
            rows = scan_rows(fit.scan, range(len(fit.scan["aic"])))
            yield Section(f"AIC against the size of {name}", rows, name=f"scan_{name}", detail=Detail.DATA)
    if detail >= Detail.DATA:
        yield _curves(fits)


def was_scanned(fit: LuminosityFit) -> bool:
    return fit.scan is not None and len(fit.scan["aic"]) > 1


def _resampled_errors(fit: LuminosityFit, parameter: str, index: Any = ()) -> Row:
    """The cells with a parameter's bootstrap and jackknife errors. `index` picks one step or knot."""
    row: Row = {}
    for method in _RESAMPLED:
        errors = refits["errors"].get(parameter) if (refits := getattr(fit, method)) else None
        row[f"{method}_error"] = "" if errors is None else number(np.asarray(errors)[index], "#.3g")
    return row


def _resampling_notes(fits: Fits) -> Iterator[str]:
    for method in _RESAMPLED:
        if used := [refits for fit in fits.values() if (refits := getattr(fit, method))]:
            counts = sorted({refits["replicates"] for refits in used})
            span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            note = f"The {method} errors are from {span} refits."
            if stuck := sum(refits.get("unconverged", 0) for refits in used):
                note += f" In all, {stuck} found no proper maximum and count where they stopped."
            yield note


def parameters(fits: Fits, title: str = "Parameters", name: str = "parameters") -> Section:
    rows: list[Row] = []
    for model, fit in fits.items():
        if not (fit.is_measurement and fit.model.parametric):
            continue
        profile = fit.profile or {}
        intervals = fit.intervals if isinstance(fit, JointFit) and fit.intervals else {}
        rows += [
            {
                "model": model,
                "parameter": parameter,
                "value": measured(value, fit.errors[parameter]),
                **_resampled_errors(fit, parameter),
                "profile": between(*profile[parameter]) if parameter in profile else "",
                "interval": between(*intervals[parameter]) if parameter in intervals else "",
                "unit": fit.origin.per_volume if parameter == "phi_star" else "",
            }
            for parameter, value in fit.params.items()
            if not np.ndim(value)
        ]
    return Section(title, rows, list(_resampling_notes(fits)) if rows else [], name)


def densities(fits: Fits) -> Section:
    found = {model: fit.density for model, fit in fits.items() if fit.is_measurement and fit.density}
    if not found:
        return Section("Densities")
    rows: list[Row] = [
        {
            "model": model,
            "mag_bright": number(density["mag_range"][0], ".2f"),
            "mag_faint": number(density["mag_range"][1], ".2f"),
            "number": measured(density["number"], density["number_error"]),
            "luminosity": measured(density["luminosity"], density["luminosity_error"]),
        }
        for model, density in found.items()
    ]
    origin = next(iter(fits.values())).origin
    notes = [
        f"Luminosity is in units of that of a source with {origin.magnitude} = 0.",
        "The errors of phi_star and the densities include the shape's, and cosmic variance from the fields."
        if next(iter(found.values()))["cosmic_variance"]
        else "The errors of phi_star and the densities include the shape's and Poisson noise, but no cosmic "
        "variance, which is usually larger. That needs at least three fields of known area.",
    ]
    units = dict.fromkeys(["number", "luminosity"], origin.per_volume)
    return Section("Densities", rows, notes, "densities", units)


def rejected(fit: LuminosityFit) -> bool:
    return fit.goodness_of_fit is not None and fit.goodness_of_fit["p_value"] <= 0.05


def goodness(fits: Fits) -> Section:
    rows: list[Row] = [
        {
            "model": name,
            "statistic": number(test["statistic"], ".3f"),
            "p_value": number(test["p_value"], ".3f" if test["mocks"] < 1000 else ".3g"),
            "mocks": number(test["mocks"], "d"),
        }
        for name, fit in fits.items()
        if (test := fit.goodness_of_fit)
    ]
    failures = [name for name, fit in fits.items() if rejected(fit)]
    note = "p is the chance that a refitted mock of the model fits as badly; it is at least 1 / (mocks + 1). "
    note += f"Rejected at 5%: {', '.join(failures) or 'none'}."
    return Section("Goodness of fit", rows, [note] if rows else [], "goodness_of_fit")


def posterior(fits: Mapping[str, Fit], title: str = "Posterior", name: str = "posterior") -> Section:
    """Steps and knots are too many to list, so each gets one row, with its worst diagnostics."""
    rows: list[Row] = []
    notes = []
    for model, fit in fits.items():
        if fit.posterior is None:
            continue
        for parameter, found in fit.posterior["summary"].items():
            if parameter == "phi_star" and not getattr(fit.model, "parametric", True):
                continue
            single = not np.ndim(found["mean"])
            row: Row = {
                "model": model,
                "parameter": parameter if single else f"{parameter} (worst of {np.size(found['ess_bulk'])})",
                "mean": measured(found["mean"], found["sd"]) if single else "",
                "interval": between(found["low"], found["high"]) if single else "",
                "r_hat": number(np.fmax.reduce(np.ravel(found["r_hat"])), ".3f"),
                "ess_bulk": number(np.fmin.reduce(np.ravel(found["ess_bulk"])), ".0f"),
            }
            rows.append(row)
        notes += [f"{model}: {problem}" for problem in fit.posterior["problems"]]
    return Section(title, rows, notes, name, warns=True)


def loo(fits: Fits) -> Section:
    rows: list[Row] = [
        {
            "model": name,
            "aic": number(fit.aic, ".2f"),
            "bic": number(fit.bic, ".2f"),
            "looic": number(-2 * each["elpd_loo"], ".2f"),
            "elpd_loo": measured(each["elpd_loo"], each["elpd_se"]),
            "elpd_diff": measured(each.get("elpd_diff", np.nan), each.get("elpd_diff_se", np.nan)),
            "p_loo": number(each["p_loo"], ".1f"),
            "pareto_k": number(each["pareto_k"], ".2f"),
        }
        for name, fit in fits.items()
        if (each := fit.loo)
    ]
    notes = ["looic is -2 elpd_loo, on the scale of AIC. Pareto k is the largest over the galaxies."]
    return Section("Leave-one-out cross-validation", rows, notes if rows else [], "loo")


def bin_row(low: float, high: float, n: int) -> Row:
    """The cells that start a bin's row: its edges in absolute magnitude, and its `n` galaxies."""
    return {"mag_bright": number(low, ".3f"), "mag_faint": number(high, ".3f"), "galaxies": number(n, "d")}


def _steps(name: str, fit: StepsFit) -> Section:
    points, scaled = step_points(fit, shared=True), "density" if fit.density else "shape"
    rows = []
    for k in range(fit.bins):
        row = bin_row(points.low[k], points.high[k], fit.counts[k])
        row |= {"phi": "", **_resampled_errors(fit, "phi", k), scaled: "", "remark": ""}  # in this order
        if not fit.constrained[k]:
            row["remark"] = "unconstrained"
        elif fit.counts[k]:
            row["phi"] = measured(fit.params["phi"][k], fit.errors["phi"][k], scientific=True)
            row[scaled] = measured(points.phi[k], points.error[k], scientific=True)
        else:
            row["phi"] = upper_limit(fit.upper_limits[k], ".2e")
            row |= {scaled: upper_limit(points.limit[k], ".2e"), "remark": "empty"}
        rows.append(row)
    notes = ["phi integrates to 1 over the constrained bins. Errors are correlated; upper limits are at 95%."]
    notes += filter(None, [scale_note(fit)])
    return Section(f"Steps of {name}", rows, notes, f"steps_{name}", {"phi": "mag^-1", scaled: phi_unit(fit)})


def _knots(name: str, fit: SplineFit) -> Section:
    scaled = "density" if fit.density else "shape"
    phi, log_error = estimate(fit, fit.positions)
    rows: list[Row] = [
        {
            "mag": number(mag, ".3f"),
            "ln_phi": measured(fit.params["ln_phi"][k], fit.errors["ln_phi"][k]),
            **_resampled_errors(fit, "ln_phi", k),
            scaled: measured(phi[k], phi[k] * log_error[k], scientific=True),
        }
        for k, mag in enumerate(fit.positions)
    ]
    notes = ["ln_phi, interpolated linearly between the knots, is 0 at the galaxies' mean magnitude."]
    notes += filter(None, [scale_note(fit)])
    return Section(f"Knots of {name}", rows, notes, f"knots_{name}", {scaled: phi_unit(fit)})


def scan_rows(scan: Mapping[str, Any], order: Iterable[int]) -> list[Row]:
    """Tabulate AIC against the number of bins or knots, for the entries of the scan that `order` lists."""
    specs = {"bins": "d", "knots": "d", "log_likelihood": ".3f", "aic": ".2f", "aic_eep": ".2f"}
    converged = scan.get("converged")
    return [
        {key: number(scan[key][k], spec) for key, spec in specs.items() if key in scan}
        | {"status": "" if converged is None else "converged" if converged[k] else "not_converged"}
        for k in order
    ]


def _curves(fits: Fits) -> Section:
    """Tabulate the smooth fits on a grid of absolute magnitudes, for users' own figures."""
    rows: list[Row] = []
    units, notes = {}, []
    for name, fit in fits.items():
        if drawable(fit) and not fit.stepped:
            mag = np.linspace(fit.mag_range[0], fit.mag_range[1], 200)
            rows += [
                {"model": name, "mag": number(at), "phi": measured(phi, phi * log_error)}
                for at, phi, log_error in zip(mag, *estimate(fit, mag), strict=True)
            ]
            units, notes = {"phi": phi_unit(fit)}, list(filter(None, [scale_note(fit)]))
    return Section("Fitted curves", rows, notes, "curves", units, detail=Detail.DATA)


def notes(fits: Fits) -> Section:
    """Gather the fits' notes. Each sentence appears once, after the names of the models that it is about."""
    about: dict[str, list[str]] = {}
    for name, fit in fits.items():
        sentences = list(fit.notes)
        if not fit.is_measurement:
            cause = sentences.pop(0) if sentences else f"{STATUSES.get(fit.status, fit.status).capitalize()}."
            sentences.insert(0, f"{cause} It is no measurement, and is not ranked, listed or drawn.")
        elif isinstance(fit, StepsFit) and (empty := int((fit.constrained & (fit.counts == 0)).sum())):
            sentences.append(f"Upper limits are given for {counted(empty, 'empty bin')}.")
        for sentence in sentences:
            about.setdefault(sentence, []).append(name)
    lines = [f"{', '.join(names)}: {text}" if len(fits) > 1 else text for text, names in about.items()]
    if error := next(iter(fits.values())).mag_error:
        lines.append(
            f"Parametric forms are the true functions, deconvolved from errors of {error:g} mag. Steps, splines "
            "and cross-checks describe the measured magnitudes, and lie above them at the bright end."
        )
    return Section("Notes", notes=lines, warns=True)

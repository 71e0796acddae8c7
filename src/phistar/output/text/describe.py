"""Samples, scans and comparisons as sections of tables and sentences."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from phistar.errors import InputError
from phistar.inference.comparison import CLOSE, Comparison
from phistar.inference.crosschecks import CrossChecks
from phistar.inference.density.binned import best_curve, bin_means, check_points
from phistar.inference.records import Calibration
from phistar.inference.result import Fit, LuminosityFit, SplineFit, StepsFit, VarianceFit
from phistar.inference.steps.scan import Scan
from phistar.models.data.sample import Sample
from phistar.output.text import describe_fits as parts
from phistar.output.text.describe_fits import Fits, phi_unit, scale_note
from phistar.output.text.describe_variance import describe_variance
from phistar.output.text.sections import Detail, Row, Section, counted, facts, measured, number

_LABELS = {"k_correction": "K-correction"}
_IMPLIED = ("magnitude", "volume")  # conventions that other lines of a sample's description state


def describe(result: Any, detail: Detail = Detail.SCREEN) -> list[Section]:
    """Describe a sample or a result as sections. Those that `detail` leaves out are not computed."""
    if isinstance(result, Comparison):
        sections = _comparison(result, detail)
    elif isinstance(result, Scan):
        sections = _scan(result.best, detail)
    elif isinstance(result, VarianceFit):
        sections = describe_variance(result, detail)
    elif isinstance(result, LuminosityFit):
        sections = _fit(result, detail)
    elif isinstance(result, Sample):
        sections = _sample(result)
    else:
        raise InputError(f"Give a fit, a scan or a comparison, not a {type(result).__name__}.")
    return [each for each in sections if each.detail <= detail and (each.rows or each.notes)]


def fits_of(result: Fit | Scan | Comparison) -> dict[str, Any]:
    """A result's fits by name, in the order of its table."""
    if isinstance(result, Comparison):
        return {name: result.fits[name] for name in result.rows}
    fit = result.best if isinstance(result, Scan) else result
    return {fit.model.name: fit}


def _option(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_option, value))}]"
    return "open" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def _origin(about: Sample | LuminosityFit, mag_range: Any, density: bool, extra: dict[str, str]) -> Section:
    """Say where the galaxies came from, and how they were cut. `density` says whether phi has a scale."""
    origin, size = about.origin, len(about) if isinstance(about, Sample) else about.n_data
    dropped = ["no rows"] if origin.source else []
    if total := sum(origin.dropped.values()):
        width = len(str(max(origin.dropped.values())))
        dropped = [counted(total, "row"), *(f"{n:{width}}  {why}" for why, n in origin.dropped.items())]
    conventions = {key: value for key, value in origin.conventions.items() if key not in _IMPLIED}
    no_scale = "none: without an area, the fits are a shape only"
    lines: dict[str, str | list[str]] = {
        "source": origin.source,
        "galaxies": f"{size}, with {origin.magnitude} from {mag_range[0]:.2f} to {mag_range[1]:.2f}",
        "cuts": ", ".join(f"{name}={_option(value)}" for name, value in origin.cuts.items()),
        "dropped": dropped,
        **{_LABELS.get(key, key): str(value) for key, value in conventions.items()},
        "densities": f"in {origin.per_volume}" if density else no_scale,
        **extra,
    }
    if about.weighted:
        lines.setdefault("weights", "unequal")
    if about.mag_error:
        lines["magnitude error"] = f"{about.mag_error:g} mag"
    return facts("Sample", lines, origin.notes, "sample")


def _sample(sample: Sample) -> Iterator[Section]:
    def span(low: Any, high: Any) -> str:
        return f"{low:.2f}" if low == high else f"{low:.2f} to {high:.2f}"

    extra = {
        "faint limits": span(sample.low.faint, sample.high.faint),
        "bright limits": span(sample.low.bright, sample.high.bright) if sample.two_limits else "none",
        "area": f"{sample.area:g} square degrees" if sample.area else "",
        "fields": "" if sample.regions is None else str(len(sample.regions.names)),
    }
    yield _origin(sample, (sample.low.mag, sample.high.mag), bool(sample.area), extra)


def _fitted_sample(fits: Fits) -> Section:
    fit = next(iter(fits.values()))
    density = any("phi_star" in each.params for each in fits.values())
    return _origin(fit, fit.mag_range, density, {"device": fit.device})


def _ranking(fits: Fits, ranks: dict[str, dict[str, Any]]) -> Section:
    rows: list[Row] = [
        {
            "model": name,
            "n_params": number(fit.n_params, "d"),
            "penalty": number(fit.penalty, ".2f") if fit.weighted else "",
            "log_likelihood": number(fit.log_likelihood, ".3f"),
            "aic": number(fit.aic, ".2f"),
            "delta_aic": number(ranks[name]["delta_aic"], ".2f") if ranks else "",
            "weight": number(ranks[name]["weight"], ".3f") if ranks else "",
            "bic": number(fit.bic, ".2f"),
            "status": fit.status,
        }
        for name, fit in fits.items()
    ]
    notes = []
    if any(fit.weighted for fit in fits.values()):
        notes.append(
            "With unequal weights, the criterion under AIC is -2 ln L + 2 tr(J^-1 V), whose trace is the "
            "penalty. BIC is undefined, and errors are from the sandwich covariance."
        )
    sizes = []
    for name, fit in fits.items():
        if isinstance(fit, StepsFit | SplineFit):
            size = f"{fit.bins} bins" if isinstance(fit, StepsFit) else f"{fit.knots} knots"
            sizes.append(f"{name} has {size}{' by AIC' if parts.was_scanned(fit) else ''}")
    if sizes:
        notes.append(f"k counts free parameters; {', '.join(sizes)}.")
    return Section("Models" if len(fits) > 1 else "Model", rows, notes, "models")


def _fit(fit: LuminosityFit, detail: Detail) -> Iterator[Section]:
    fits = {fit.model.name: fit}
    yield _fitted_sample(fits)
    yield _ranking(fits, {})
    yield from parts.estimates(fits, detail)
    yield parts.notes(fits)


def _scan(best: StepsFit, detail: Detail) -> Iterator[Section]:
    fits: Fits = {best.model.name: best}
    curve = best.scan
    assert curve is not None
    yield _fitted_sample(fits)
    close = int((curve["converged"] & (curve["aic"] <= best.aic + CLOSE)).sum())
    sentence = (
        f"Of K = {curve['bins'][0]} to {curve['bins'][-1]}, AIC is least at K = {best.bins}, where AIC_EEP = "
        f"{best.aic_eep:.2f}. Within {CLOSE:g} of it: {counted(close - 1, 'other')}."
        if best.status == "converged"
        else "No number of bins gave a converged fit."
    )
    order = np.lexsort([curve["aic"], ~curve["converged"]])[:10]
    yield Section("The best numbers of bins", parts.scan_rows(curve, order), [sentence])
    if detail >= Detail.REPORT:
        yield _ranking(fits, {})
        yield from parts.estimates(fits, detail)
    yield parts.notes(fits)


def _comparison(result: Comparison, detail: Detail) -> Iterator[Section]:
    fits = fits_of(result)
    yield _fitted_sample(fits)
    yield _ranking(fits, result.rows)
    yield from parts.estimates(fits, detail)
    if paper := result.paper:
        lines = {
            "AIC_EEP (eq. 53)": f"{paper['aic_eep']:.2f}, with K = {paper['bins']}",
            "AIC_STY (eq. 61)": f"{paper['aic_sty']:.2f}",
            "Delta AIC (eq. 62)": f"{paper['delta_aic']:.2f} = AIC_STY - AIC_EEP, which favours "
            + ("the steps" if paper["delta_aic"] > 0 else "Schechter"),
        }
        yield facts("Schechter against steps, as Takeuchi (2000) counts: K parameters for K bins", lines)
    if result.calibration:
        yield _calibration(result.calibration)
    if result.checks:
        yield from _checks(result.checks, result.fits, detail)
    if result.variance:
        yield from describe_variance(result.variance, detail, within=True)
    if result.joint:
        joint: Fits = {result.joint.model.name: result.joint}
        yield parts.parameters(joint, "Luminosity function and cosmic variance, fitted together", "joint")
        shared = result.variance.notes if result.variance else ()
        own = tuple(note for note in result.joint.notes if note not in shared)
        fits = fits | {result.joint.model.name: replace(result.joint, notes=own)}
        yield parts.posterior(joint, "Posterior of the joint model", "joint_posterior")
    yield parts.notes(fits)
    verdict = [result.verdict]
    if result.best and parts.rejected(best := result.fits[result.best]) and (test := best.goodness_of_fit):
        verdict.append(f"The goodness-of-fit test rejects even {result.best} (p = {test['p_value']:.3g}).")
    yield Section("Verdict", notes=verdict)


def _calibration(calibration: Calibration) -> Section:
    null = calibration["null"]
    rows: list[Row] = [
        {
            "alternative": name,
            "delta_aic": number(each["delta_aic"], ".2f"),
            "threshold": number(each["threshold"], ".2f"),
            "p_value": number(each["p_value"], ".3g"),
        }
        for name, each in calibration["alternatives"].items()
    ]
    note = (
        f"Delta AIC is the AIC of {null} minus the alternative's. In {counted(calibration['mocks'], 'mock')} of "
        f"{null}, p is the chance of one at least as large."
    )
    return Section(f"Delta AIC against {null}, calibrated", rows, [note], "calibration")


def _checks(checks: CrossChecks, fits: Fits, detail: Detail) -> Iterator[Section]:
    yield Section("Cross-checks", notes=[each for each in (checks.verdict, *checks.notes) if each])
    if detail < Detail.SCREEN:
        return
    low, high, first = checks.edges[:-1], checks.edges[1:], next(iter(fits.values()))
    found, best = check_points(checks, fits), best_curve(fits)
    counts = np.max([each.counts for each in (checks.vmax, checks.c_minus) if each is not None], axis=0)
    rows = list(map(parts.bin_row, low, high, counts))
    for name, points in found.items():
        for row, phi, error in zip(rows, points.phi, points.error, strict=True):
            row[name] = measured(phi, error, scientific=True)
    notes = ["A bin that was only partly observable gives the mean over that part."]
    notes.append(scale_note(first) or "C-minus has no scale of its own and is given the best fit's.")
    if best:
        for row, mean in zip(rows, bin_means(fits[best], low, high), strict=True):
            row["fit"] = number(mean, ".3e")
        notes.append(f"The fit is the mean of {best} over each bin.")
    units = dict.fromkeys(["vmax", "c_minus", "fit"], phi_unit(first))
    yield Section("1/Vmax and C-minus", rows, notes, "cross_checks", units, detail=Detail.SCREEN)

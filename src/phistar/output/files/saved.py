"""Results as JSON files, which every later release opens. Loading imports and runs nothing that a file names."""

import json
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from phistar.errors import InputError
from phistar.inference.comparison import Comparison
from phistar.inference.crosschecks import CrossChecks
from phistar.inference.nonparametric.bins import Binned
from phistar.inference.result import Fit, JointFit, LuminosityFit, SplineFit, StepsFit, VarianceFit
from phistar.inference.steps.scan import Scan
from phistar.models.data.sample import Origin
from phistar.models.forms.absent import AbsentForm
from phistar.models.model import Model
from phistar.models.registry import BUILT_IN
from phistar.output.files import strict_json
from phistar.output.files.folder import replacing

FORMAT = 1
_NUMBERS = ("covariance", "log_likelihood", "n_params", "aic", "bic", "n_data")
_COMMON = ("status", "params", "errors", *_NUMBERS, "device")
# The kinds of fit that add to `LuminosityFit`, by their model's name in files.
_KINDS = {"spline": SplineFit, "stepwise": StepsFit, "joint": JointFit, "cosmic_variance": VarianceFit}


def as_json(result: Fit | Scan | Comparison) -> Iterator[str]:
    """Yield the JSON text of a result, in pieces."""
    document = _document(result)
    types = strict_json.types_of(document) or {}
    yield from strict_json.write(document | {"types": [types]})  # in a list, it takes one line
    yield "\n"


def save(result: Fit | Scan | Comparison, path: Any) -> None:
    """Write a result as JSON. An earlier file is replaced only once the new one is complete."""
    with replacing(Path(path)) as partial, partial.open("w", encoding="ascii") as file:
        file.writelines(as_json(result))


def load(path: Any) -> Any:
    """Read a saved `Fit`, `Scan` or `Comparison`, or the result.json in the folder of a report.

    Everything comes back but the data and the posteriors' draws. A user's own form comes back as its numbers.
    """
    path = Path(path) / "result.json" if Path(path).is_dir() else Path(path)
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is damaged or is not JSON. Give a result saved by phistar.") from None
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is not a result saved by phistar: it has no format number.")
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this phistar reads up to {FORMAT}. Upgrade phistar."
        )
    try:
        return _load_result(strict_json.restore(document, *document["types"]))
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is damaged: {cause}. Save the result again.") from None


def _document(result: Any) -> dict[str, Any]:
    if isinstance(result, Fit | Scan):
        fit = result.best if isinstance(result, Scan) else result
        kind = "scan" if isinstance(result, Scan) else "fit"
        return {"format": FORMAT, "kind": kind, **_dump_sample(fit), **_dump_fit(fit)}
    if not isinstance(result, Comparison):
        raise InputError(f"Only a fit, a scan or a comparison can be saved, not a {type(result).__name__}.")
    ranking = {name: {key: row[key] for key in ("delta_aic", "weight")} for name, row in result.rows.items()}
    return {
        "format": FORMAT,
        "kind": "comparison",
        **_dump_sample(next(iter(result.fits.values()))),
        "best": result.best,
        "verdict": result.verdict,
        "ranking": ranking,
        "paper": result.paper,
        "models": {name: _dump_fit(fit) for name, fit in result.fits.items()},
        "cross_checks": result.checks and asdict(result.checks),
        "variance": result.variance and _dump_fit(result.variance),
        "joint": result.joint and _dump_fit(result.joint),
        "calibration": result.calibration,
    }


def _dump_sample(fit: Fit) -> dict[str, Any]:
    origin, source = fit.origin, {"source": fit.origin.source, "cuts": fit.origin.cuts}
    if not isinstance(fit, LuminosityFit):
        return source
    about = {"dropped": origin.dropped, "conventions": origin.conventions, "sample_notes": origin.notes}
    return {"n_galaxies": fit.n_data, **source, **about, "weighted": fit.weighted, "mag_error": fit.mag_error}


def _dump_fit(fit: Fit) -> dict[str, Any]:
    head = {"n_fields": fit.n_data, "field_names": fit.field_names} if isinstance(fit, VarianceFit) else {}
    common = {key: getattr(fit, key) for key in _COMMON}
    return {**head, **common, "model": _dump_model(fit.model), "notes": fit.notes, **fit.details}


def _dump_model(model: Model) -> dict[str, Any]:
    if BUILT_IN.get(model.class_name()) is not type(model):
        return {"kind": "own", "name": model.name}
    settings = {key: _dump_model(value) if key == "form" else value for key, value in model.settings.items()}
    return {"kind": model.class_name(), **settings}


def _load_model(saved: dict[str, Any]) -> Any:
    if (kind := saved["kind"]) == "own":
        return AbsentForm(str(saved["name"]))
    if kind not in BUILT_IN:
        raise ValueError(f"this phistar has no model {kind!r}")
    settings = {key: value for key, value in saved.items() if key != "kind"}
    if "form" in settings:
        settings["form"] = _load_model(settings["form"])
    return BUILT_IN[kind](**settings)


def _load_fit(saved: dict[str, Any], sample: dict[str, Any]) -> Any:
    """Rebuild one fit. `sample` is the part of the file that describes the data."""
    params, errors = saved["params"], saved["errors"]
    numbers = [*params.values(), *(errors[name] for name in params), *(saved[key] for key in _NUMBERS)]
    if any(np.asarray(each).dtype.kind not in "fi" for each in numbers):
        raise ValueError("a fit holds something else where a number belongs")
    kind: Any = _KINDS.get(saved["model"]["kind"], LuminosityFit)
    known = {key: saved[key] for key in (*_COMMON, *(saved.keys() & kind.detail_names()))}
    known |= {"model": _load_model(saved["model"]), "notes": tuple(saved["notes"])}
    if kind is VarianceFit:
        origin = Origin(saved.get("source", ""), cuts=dict(saved.get("cuts", {})))
        return kind(**known, origin=origin, field_names=saved["field_names"] and tuple(saved["field_names"]))
    dropped, cuts, conventions = (dict(sample[key]) for key in ("dropped", "cuts", "conventions"))
    origin = Origin(sample["source"], None, dropped, cuts, conventions, tuple(sample["sample_notes"]))
    return kind(**known, origin=origin, weighted=sample["weighted"], mag_error=sample["mag_error"])


def _load_checks(saved: dict[str, Any]) -> CrossChecks:
    known = {each.name: saved[each.name] for each in fields(CrossChecks)}
    known["notes"] = tuple(saved["notes"])
    known |= {name: saved[name] and Binned(**saved[name]) for name in ("vmax", "c_minus")}
    return CrossChecks(**known)


def _load_result(saved: dict[str, Any]) -> Any:
    if saved["kind"] in ("fit", "scan"):
        fit = _load_fit(saved, saved)
        return fit if saved["kind"] == "fit" else Scan(fit)
    if saved["kind"] != "comparison" or not saved["models"]:
        raise ValueError("it holds no fit")
    fits = {name: _load_fit(each, saved) for name, each in saved["models"].items()}
    return Comparison(
        fits=fits,
        origin=next(iter(fits.values())).origin,
        weighted=saved["weighted"],
        checks=saved["cross_checks"] and _load_checks(saved["cross_checks"]),
        variance=saved["variance"] and _load_fit(saved["variance"], saved),
        joint=saved["joint"] and _load_fit(saved["joint"], saved),
        calibration=saved["calibration"],
    )

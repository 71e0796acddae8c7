"""Results as JSON files, which every later release opens. Loading imports and runs nothing that a file names."""

import json
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from phistar.errors import InputError
from phistar.inference.comparison import Comparison
from phistar.inference.result import Fit
from phistar.inference.steps.scan import Scan
from phistar.models.data.sample import Origin
from phistar.models.forms.built_in import DoublePowerLaw, DoubleSchechter, Saunders, Schechter
from phistar.models.forms.joint import Joint
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.model import Model
from phistar.output.context import AbsentForm, Context, FitInContext, context_of
from phistar.output.files import strict_json
from phistar.output.files.folder import replacing

FORMAT = 1

# Each built-in model by its name in files, with the keywords that rebuild it.
_MODELS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "schechter": (Schechter, ()),
    "double_schechter": (DoubleSchechter, ()),
    "saunders": (Saunders, ()),
    "double_power_law": (DoublePowerLaw, ()),
    "spline": (Spline, ("knots", "span")),
    "stepwise": (Stepwise, ("edges",)),
    "cosmic_variance": (CosmicVariance, ("reml",)),
}
_FIT = (
    "status",
    "params",
    "errors",
    "covariance",
    "log_likelihood",
    "n_params",
    "aic",
    "bic",
    "n_data",
    "device",
)
_SAMPLE = ("n_galaxies", "source", "cuts", "dropped", "conventions", "sample_notes", "weighted", "mag_error")
# The keys of a fit that are not its details.
_RESERVED = {"format", "kind", "types", "model", "notes", "n_fields", "field_names", *_FIT, *_SAMPLE}


def as_json(result: Fit | Scan | Comparison) -> Iterator[str]:
    """The text of the file, in pieces."""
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
        return _result(strict_json.restore(document, *document["types"]))
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is damaged: {cause}. Save the result again.") from None


def _document(result: Any) -> dict[str, Any]:
    if isinstance(result, Fit | Scan):
        fit = result.best if isinstance(result, Scan) else result
        origin = context_of(fit).origin
        variance = isinstance(fit.model, CosmicVariance)
        sample = {"source": origin.source, "cuts": origin.cuts} if variance else _sample(fit, origin)
        return {"format": FORMAT, "kind": "fit" if fit is result else "scan", **sample, **_fit(fit)}
    if not isinstance(result, Comparison):
        raise InputError(f"Only a fit, a scan or a comparison can be saved, not a {type(result).__name__}.")
    return {
        "format": FORMAT,
        "kind": "comparison",
        **_sample(next(iter(result.fits.values())), result.origin),
        "best": result.best,
        "verdict": result.verdict,
        "ranking": {
            name: {key: row[key] for key in ("delta_aic", "weight")} for name, row in result.rows.items()
        },
        "paper": result.paper,
        "models": {name: _fit(fit) for name, fit in result.fits.items()},
        "cross_checks": result.checks and asdict(result.checks),
        "variance": result.variance and _fit(result.variance),
        "joint": result.joint and _fit(result.joint),
        "calibration": result.calibration,
    }


def _sample(fit: Fit, origin: Origin) -> dict[str, Any]:
    context = context_of(fit)
    about = (origin.source, origin.cuts, origin.dropped, origin.conventions, origin.notes)
    return dict(zip(_SAMPLE, (fit.n_data, *about, context.weighted, context.mag_error), strict=True))


def _fit(fit: Fit) -> dict[str, Any]:
    if clash := _RESERVED & fit.details.keys():
        raise InputError(
            f"A fit with details called {', '.join(sorted(clash))} cannot be saved. Rename them."
        )
    head = {"n_fields": fit.n_data, "field_names": context_of(fit).field_names}
    return {
        **(head if isinstance(fit.model, CosmicVariance) else {}),
        **{key: getattr(fit, key) for key in _FIT},
        "model": _model(fit.model),
        "notes": fit.notes,
        **fit.details,
    }


def _model(model: Model) -> dict[str, Any]:
    for name, (kind, keywords) in _MODELS.items():
        if type(model) is kind:
            return {"kind": name, **{keyword: getattr(model, keyword) for keyword in keywords}}
    if isinstance(model, Joint):
        return {"kind": "joint", "form": _model(model.form)}
    return {"kind": "own", "name": model.name}


def _load_model(saved: dict[str, Any]) -> Any:
    if saved["kind"] == "own":
        return AbsentForm(str(saved["name"]))
    if saved["kind"] == "joint":
        return Joint(_load_model(saved["form"]))
    if saved["kind"] not in _MODELS:
        raise ValueError(f"this phistar has no model {saved['kind']!r}")
    kind, keywords = _MODELS[saved["kind"]]
    return kind(**{keyword: saved[keyword] for keyword in keywords})


def _load_fit(saved: dict[str, Any], context: Context) -> Fit:
    if "n_fields" in saved:
        origin = Origin(saved.get("source", ""), cuts=dict(saved.get("cuts", {})))
        context = Context(origin, field_names=saved["field_names"] and tuple(saved["field_names"]))
    params, errors = saved["params"], saved["errors"]
    numbers = [*params.values(), *(errors[name] for name in params)]
    numbers += [saved[key] for key in ("covariance", "log_likelihood", "n_params", "aic", "bic", "n_data")]
    if any(np.asarray(each).dtype.kind not in "fi" for each in numbers):
        raise ValueError("a fit holds something else where a number belongs")
    return FitInContext(
        model=_load_model(saved["model"]),
        **{key: saved[key] for key in _FIT},
        notes=tuple(saved["notes"]),
        details={key: value for key, value in saved.items() if key not in _RESERVED},
        context=context,
    )


def _load_checks(saved: dict[str, Any]) -> Any:
    from phistar.inference.crosschecks import CrossChecks
    from phistar.inference.nonparametric.bins import Binned

    binned = {name: saved[name] and Binned(**saved[name]) for name in ("vmax", "c_minus")}
    known = {each.name: saved[each.name] for each in fields(CrossChecks) if each.name in saved}
    known |= binned | {"notes": tuple(saved["notes"])}
    return CrossChecks(**known)


def _result(saved: dict[str, Any]) -> Fit | Scan | Comparison:
    context = Context()
    if "n_fields" not in saved:
        about = [dict(saved[key]) for key in ("dropped", "cuts", "conventions")]
        origin = Origin(saved["source"], None, about[0], about[1], about[2], tuple(saved["sample_notes"]))
        context = Context(origin, saved["weighted"], saved["mag_error"])
    if saved["kind"] in ("fit", "scan"):
        fit = _load_fit(saved, context)
        return fit if saved["kind"] == "fit" else Scan(fit)
    if saved["kind"] != "comparison" or not saved["models"]:
        raise ValueError("it holds no fit")
    return Comparison(
        fits={name: _load_fit(each, context) for name, each in saved["models"].items()},
        origin=context.origin,
        weighted=context.weighted,
        checks=saved["cross_checks"] and _load_checks(saved["cross_checks"]),
        variance=saved["variance"] and _load_fit(saved["variance"], context),
        joint=saved["joint"] and _load_fit(saved["joint"], context),
        calibration=saved["calibration"],
    )

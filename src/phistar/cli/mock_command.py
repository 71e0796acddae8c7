"""`phistar mock`: a mock survey as a file, with the command that fits it."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

from phistar.errors import InputError
from phistar.inference.compare import MODELS
from phistar.models.forms.luminosity_function import Curve
from phistar.output.context import AbsentForm
from phistar.output.files.folder import replacing
from phistar.output.files.saved import load
from phistar.output.text.describe import fits_of
from phistar.output.text.sections import printable
from phistar.survey.mock import mock
from phistar.survey.options import flag, number

SIZE = 5000
PARAMS: dict[str, dict[str, Any]] = {
    "schechter": {"alpha": -1.2, "m_star": -20.5},
    "double_schechter": {"alpha_1": -0.3, "alpha_2": -1.5, "m_star": -20.3, "log10_ratio": -0.6},
    "saunders": {"alpha": 1.2, "m_star": -20.5, "sigma": 0.3},
    "double_power_law": {"alpha": -1.3, "beta": -4.0, "m_star": -21.0},
}
SURVEY: dict[str, Any] = {"z_range": (0.01, 0.2), "mag_limit": 17.6}
_FORMATS = {".csv": "csv", ".fits": "fits", ".fit": "fits", ".parquet": "parquet", ".pq": "parquet"}
# The options that `phistar fit` does not share.
_MOCK_ONLY = ("n", "fields", "sigma_v", "clustering", "seed", "device")


def write_mock(
    path: str, model: str | None = None, params: str = "", overwrite: bool = False, **options: Any
) -> None:
    file, kind = Path(path), _FORMATS.get(Path(path).suffix.lower())
    if kind is None:
        raise InputError(f"The name {path!r} must end in .csv, .fits or .parquet, which sets the format.")
    if os.path.lexists(file) and not overwrite:
        raise InputError(f"{path} exists. Give --overwrite to replace it.")
    curve, values = _truth(model, options.pop("from", None))
    values |= _changes(params, values)
    options = SURVEY | options
    if "area" in options and "phi_star" in values:
        if "n" in options and "phi_star" in _changes(params, values):
            raise InputError("phi_star and --area set the number of galaxies. Leave out phi_star or --n.")
    elif "phi_star" in _changes(params, values):
        raise InputError("phi_star sets the number of galaxies only together with --area. Give that too.")
    else:
        options.setdefault("n", SIZE)
    with replacing(file) as partial:
        table = mock(curve, values, **options)
        _write(table, partial, kind)
    drawn = listed(
        {name: value for name, value in values.items() if name != "phi_star" or "n" not in options}
    )
    message = f"Wrote {len(table)} galaxies of {curve.name}{drawn and f' ({drawn})'} to {path}. To fit them:"
    print(printable(message), file=sys.stderr)
    print(shlex.join(_fit_command(path, options)))


def listed(params: dict[str, Any]) -> str:
    """Word the parameters that are single numbers."""
    return ", ".join(f"{name} = {value:g}" for name, value in params.items() if isinstance(value, float))


def _truth(name: str | None, saved: str | None) -> tuple[Any, dict[str, Any]]:
    if saved is None:
        if (name := (name or "schechter").lower()) not in PARAMS:
            raise InputError(
                f"--model must be one of {', '.join(PARAMS)}, not {name!r}. For steps or a spline, give --from "
                "with a saved result."
            )
        return MODELS[name](), dict(PARAMS[name])
    fits = {key: fit for key, fit in fits_of(load(saved)).items() if isinstance(fit.model, Curve)}
    usable = [
        key
        for key, fit in fits.items()
        if fit.status == "converged" and not isinstance(fit.model, AbsentForm)
    ]
    if (name := name or next(iter(fits), "luminosity function")) not in usable:
        raise InputError(
            f"{saved} has no converged, built-in {name}. Those it has are: {', '.join(usable) or 'none'}."
        )
    return fits[name].model, dict(fits[name].params)


def _changes(text: str, values: dict[str, Any]) -> dict[str, float]:
    known = dict.fromkeys([*(name for name, value in values.items() if isinstance(value, float)), "phi_star"])
    changes = {}
    for pair in filter(None, text.split(",")):
        name, _, value = map(str.strip, pair.partition("="))
        if name not in known or not value:
            raise InputError(f"--params takes NAME=NUMBER with the names {', '.join(known)}, not {pair!r}.")
        changes[name] = number("params", value)
    return changes


def _write(table: Any, path: Path, kind: str) -> None:
    if kind == "fits":
        from astropy.table import Table

        Table.from_pandas(table).write(path, format="fits")
    elif kind == "parquet":
        table.to_parquet(path, index=False)
    else:
        import pyarrow
        import pyarrow.csv

        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False), path)


def _fit_command(path: str, options: dict[str, Any]) -> list[str]:
    shared = {"z": "z", "mag": "mag"} | {
        key: value for key, value in options.items() if key not in _MOCK_ONLY
    }
    if (fields := options.get("fields", 1)) > 1:
        shared["field"] = "field"
        if "area" in shared:  # it stays, so that a field with no galaxies is noticed
            shared["field_area"] = shared["area"] / fields
    words = ["phistar", "fit", f"./{path}" if path.startswith("-") else path]
    for name, value in shared.items():
        words += [
            flag(name),
            *(
                str(each).removesuffix(".0") if isinstance(each, float) else each
                for each in (value if isinstance(value, list | tuple) else [value])
            ),
        ]
    return words

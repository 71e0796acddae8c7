"""`phistar mock`: a mock survey as a file, with the command that fits it."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

from phistar.errors import InputError
from phistar.inference.density.binned import drawable
from phistar.models.registry import COMPARED
from phistar.output.files.folder import replacing
from phistar.output.files.saved import load
from phistar.output.text.describe import fits_of
from phistar.output.text.sections import printable
from phistar.survey.mock import declare, mock
from phistar.survey.options import MockOptions
from phistar.survey.parsing import flag, number

SIZE = 5000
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
    form, values = _truth(model, options.pop("from", None))
    changes = _parse_params(params, values)
    values |= changes
    declare(survey := MockOptions(form, values, **options))  # to print the defaults that apply
    options = survey.given()
    if {"area", "field_table"} & {*options} and "phi_star" in values:
        if "n" in options and "phi_star" in changes:
            raise InputError("phi_star and --area set the number of galaxies. Leave out phi_star or --n.")
    elif "phi_star" in changes:
        raise InputError("phi_star sets the number of galaxies only together with --area. Give that too.")
    else:
        options.setdefault("n", SIZE)
    with replacing(file) as partial:
        table = mock(form, values, **options)
        _write(table, partial, kind)
    used = listed({name: value for name, value in values.items() if name != "phi_star" or "n" not in options})
    message = f"Wrote {len(table)} galaxies of {form.name}{used and f' ({used})'} to {path}. To fit them:"
    print(printable(message), file=sys.stderr)
    print(shlex.join(_fit_command(path, options)))


def listed(params: dict[str, Any]) -> str:
    """Word the parameters that are single numbers."""
    return ", ".join(f"{name} = {value:g}" for name, value in params.items() if isinstance(value, float))


def _truth(name: str | None, saved: str | None) -> tuple[Any, dict[str, Any]]:
    """Return the model to draw from and its parameters: a built-in form's example, or a saved fit."""
    if saved is None:
        forms = [key for key, kind in COMPARED.items() if kind.parametric]
        if (name := (name or "schechter").lower()) not in forms:
            raise InputError(
                f"--model must be one of {', '.join(forms)}, not {name!r}. For steps or a spline, give --from "
                "with a saved result."
            )
        return COMPARED[name](), dict(COMPARED[name].example)
    fits = fits_of(load(saved))
    usable = [key for key, fit in fits.items() if drawable(fit) and fit.model.conditional]
    if (name := name or next(iter(fits), "luminosity function")) not in usable:
        others = ", ".join(usable) or "none"
        raise InputError(f"{saved} has no converged, built-in {name}. Those it has are: {others}.")
    return fits[name].model, dict(fits[name].params)


def _parse_params(text: str, values: dict[str, Any]) -> dict[str, float]:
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
    """Spell out the `phistar fit` that declares the same survey as the mock's options."""
    shared = {"z": "z", "mag": "mag"} | {key: options[key] for key in options if key not in _MOCK_ONLY}
    fields = options.get("fields", 1)
    if fields > 1 or "field_table" in shared:
        shared["field"] = "field"
    if fields > 1 and "area" in shared:  # the area stays, so that a field with no galaxies is noticed
        shared["field_area"] = shared["area"] / fields
    if "k_poly" in shared:
        shared["k_poly"] = ",".join(map(str, shared["k_poly"]))
    words = ["phistar", "fit", f"./{path}" if path.startswith("-") else path]
    for name, value in shared.items():
        values = value if isinstance(value, list | tuple) else [value]
        words += [flag(name), *(str(x).removesuffix(".0") if isinstance(x, float) else x for x in values)]
    return words

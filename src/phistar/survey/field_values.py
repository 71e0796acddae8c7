"""From a table with one row a field to `Fields`."""

from typing import Any

import numpy as np

from phistar.errors import InputError, name_rows
from phistar.models.data.fields import Fields
from phistar.numerics.arrays import Floats
from phistar.survey.io import units
from phistar.survey.io.opening import open_table
from phistar.survey.options import flag, one_of, refuse
from phistar.survey.selection import nines

MAX_ROWS = 1_000_000


def read_fields(
    source: Any,
    *,
    value: str | None = None,
    error: str | None = None,
    scale: str = "linear",
    counts: str | None = None,
    area: str | None = None,
    name: str | None = None,
    hdu: int | str | None = None,
) -> Fields:
    """Read one measurement, or one count, for each field. No row is ever dropped.

    Args:
        source: A path, an astropy Table or a DataFrame.
        value: The column of measured values. Give this and `error`, or `counts`.
        error: The column of their standard errors.
        scale: What those two columns are: "linear", "ln" or "log10".
        counts: The column of whole counts, which may be zero.
        area: The column of areas that goes with `counts`: in square degrees if it declares a solid angle.
        name: The column of labels.
        hdu: The number or name of the table, in a file that has several.

    Raises:
        InputError: Naming the row and the remedy, if a cell is missing or cannot be used.
    """
    if scale not in ("linear", "ln", "log10"):
        raise InputError(f"--scale must be linear, ln or log10, not {scale!r}.")
    if one_of(value=value, counts=counts) == "counts":
        reason = "goes with --value. Counts carry their own Poisson errors."
        refuse(reason, error=error, scale=None if scale == "linear" else scale)
    elif error is None:
        raise InputError("--value needs --error, the column of standard errors. For raw counts use --counts.")
    else:
        refuse("goes with --counts. Values are taken as densities already.", area=area)
    given = {"value": value, "error": error, "counts": counts, "area": area, "name": name}
    wanted = {option: str(column) for option, column in given.items() if column is not None}

    parts: list[dict[str, Floats]] = []
    names: list[str] = []
    with open_table(source, list(wanted.values()), hdu) as table:
        numeric = {option: table.find(column) for option, column in wanted.items()}
        text = {"name": numeric.pop("name")} if name is not None else {}
        if len(set(numeric.values())) < len(numeric):
            raise InputError(
                f"{' and '.join(map(flag, numeric))} name the same column. Give two different ones."
            )
        for start, numbers, labels in table.chunks(numeric, text):
            parts.append(numbers)
            if start + len(numbers[next(iter(numeric))]) > MAX_ROWS:
                raise InputError(
                    f"{table.name} has more than {MAX_ROWS} rows. Give a table with one row a field."
                )
            for index, distinct in labels.values():
                names += [distinct[i] or f"row {start + row + 1}" for row, i in enumerate(index)]
        cells = {option: np.concatenate([part[option] for part in parts]) for option in numeric}
        for option, values in cells.items():
            _check_placeholders(numeric[option], values, option)
        if counts is not None:
            areas = cells["area"] * units.solid_angle(table, numeric["area"]) if area is not None else None
            return Fields.from_counts(cells["counts"], areas, names=names or None)
        errors = cells["error"] * units.ratio(table, numeric["error"], numeric["value"], scale == "linear")
        return Fields(cells["value"], errors, scale=scale, names=names or None)


def _check_placeholders(column: str, values: Floats, option: str) -> None:
    """Stop at values such as -99 and 9999 that are far from all the others. `Fields` checks the rest."""
    size = np.abs(values)
    suspect = nines(size, 99, 99)
    others = size[~suspect & np.isfinite(size)]
    if len(others) and len(
        rows := np.flatnonzero(suspect & (size > (100 if option == "counts" else 10) * others.max()))
    ):
        raise InputError(
            f"In {name_rows((rows + 1).tolist())}, column {column!r} has {values[rows[0]]:g}, which looks like a "
            "placeholder. Fill in the measurement or remove the row."
        )

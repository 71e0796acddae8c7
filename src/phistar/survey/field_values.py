"""From a table with one row a field to `Fields`."""

import numpy as np

from phistar.errors import InputError, name_rows
from phistar.models.data.fields import Fields
from phistar.numerics.arrays import Floats
from phistar.survey.io import units
from phistar.survey.io.opening import open_table
from phistar.survey.options import FieldsOptions, taking
from phistar.survey.parsing import flag
from phistar.survey.selection import nines

MAX_ROWS = 1_000_000


@taking(FieldsOptions)
def read_fields(options: FieldsOptions) -> Fields:
    """Read one measurement with its error, or one count, for each field. No row is ever dropped.

    A cell that is missing or cannot be used raises InputError, which names the row and the remedy.

    Args:
        source: A path, an astropy Table or a DataFrame, with one row a field.
    """
    if (scale := options.scale) not in ("linear", "ln", "log10"):
        raise InputError(f"--scale must be linear, ln or log10, not {scale!r}.")
    if counted := options.one_of("value", "counts") == "counts":
        needless = ["error"] if scale == "linear" else ["error", "scale"]
        options.refuse(counted, "goes with --value. Counts carry their own Poisson errors.", *needless)
    elif options.error is None:
        raise InputError("--value needs --error, the column of standard errors. For raw counts use --counts.")
    options.refuse(not counted, "goes with --counts. Values are taken as densities already.", "area")
    wanted = {name: column for name, column in options.given().items() if name not in ("scale", "hdu")}

    with open_table(options.source, list(wanted.values()), options.hdu) as table:
        numeric = {option: table.find(column) for option, column in wanted.items()}
        label = numeric.pop("name", None)
        if len(set(numeric.values())) < len(numeric):
            both = " and ".join(map(flag, numeric))
            raise InputError(f"{both} name the same column. Give two different ones.")
        cells, labels = table.whole(numeric, label, MAX_ROWS)
        names = [label or f"row {row}" for row, label in enumerate(labels, 1)]
        for option, values in cells.items():
            _check_placeholders(numeric[option], values, option)
        if counted:
            areas = cells["area"] * units.solid_angle(table, numeric["area"]) if options.area else None
            return Fields.from_counts(cells["counts"], areas, names=names or None)
        errors = cells["error"] * units.ratio(table, numeric["error"], numeric["value"], scale == "linear")
        return Fields(cells["value"], errors, scale=scale, names=names or None)


def _check_placeholders(column: str, values: Floats, option: str) -> None:
    """Stop at values such as -99 and 9999 that are far from all the others. `Fields` checks the rest."""
    size = np.abs(values)
    suspect = nines(size, 99, 99)
    others = size[~suspect & np.isfinite(size)]
    ceiling = (100 if option == "counts" else 10) * others.max() if len(others) else np.inf
    if len(rows := np.flatnonzero(suspect & (size > ceiling))):
        raise InputError(
            f"In {name_rows((rows + 1).tolist())}, column {column!r} has {values[rows[0]]:g}, which looks like a "
            "placeholder. Fill in the measurement or remove the row."
        )

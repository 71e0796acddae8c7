"""Columns that are not what their option says, and what to tell a user who gave no usable range."""

import math
import re
from collections.abc import Mapping

import numpy as np

from phistar.errors import InputError
from phistar.numerics.arrays import Floats
from phistar.survey.cosmology import LIGHT_SPEED
from phistar.survey.io import units
from phistar.survey.io.columns import Table, listed
from phistar.survey.parsing import flag
from phistar.survey.selection import FILL, Selection, nines, placeholders
from phistar.survey.store import Columns

_REDSHIFT = re.compile(
    r".*redshift.*|z_?(spec|sp|phot|ph|cmb|hel|helio|obs|best|tonry)|(spec|photo?)_?z", re.I
)
_NOT_DISTANCES = {
    "redshifts. Give it as --z": re.compile(rf"z|{_REDSHIFT.pattern}", re.I),
    "velocities. Give it as --cz": re.compile(r"cz.*|vel|velocity|h?rv|v_?(cmb|hel|helio|lg|rad|sys)", re.I),
    "distance moduli. Give 10^(DM/5 - 5) Mpc": re.compile(r"dist_?mod.*|distance_?modulus|dmod|m-M", re.I),
}


def check_names(table: Table, columns: Mapping[str, str], options: Mapping[str, str]) -> None:
    """Stop if one column has two jobs, or a distance is named as something else. Both are keyed by role."""
    first: dict[str, str] = {}
    for role, column in columns.items():
        if (other := first.setdefault(column, role)) != role:
            both = f"{flag(options[other])} and {flag(options[role])}"
            raise InputError(f"Column {column!r} is given as both {both}. Name another for one of them.")
    column = columns["place"]
    if options["place"] == "distance" and not units.declared(table, column, "Mpc"):
        for what, names in _NOT_DISTANCES.items():
            if names.fullmatch(column):
                raise InputError(f"--distance needs Mpc, but the name of column {column!r} says {what}.")


def _usable(kind: str, values: Floats) -> Floats:
    values = values[np.isfinite(values)]
    return values[~placeholders(kind, values) & ((values > 0) | (kind == "mag"))]


def check_columns(
    table: Table, columns: Mapping[str, str], rows: Columns, cuts: Selection, far: float
) -> None:
    """Stop if most of a column cannot be the quantity that it was given as.

    `rows` is a sample of the table, and `far` the far end of the range, or 0 if none was given.
    """

    def require(role: str, good: bool, what: str, remedy: str) -> None:
        if not good:
            raise InputError(f"Column {columns[role]!r} has a median of {middle:.4g}, {what}. {remedy}.")

    def measured(values: Floats) -> Floats:
        """Leave out the placeholders of any quantity, which may fill much of a column."""
        size = np.abs(values)
        return values[(size < FILL) & ~np.isin(size, (0, 1, 100, 1000)) & ~nines(size, 9, 9)]

    values = measured(rows["place"])
    if len(values := values[values > 0]):
        middle = float(np.median(values))
        if cuts.place == "z":
            others = [name for name in filter(_REDSHIFT.fullmatch, table.columns) if name != columns["place"]]
            hint = f" (perhaps {listed(others, 3)})" if others else ""
            remedy = "Give km/s as --cz, and Mpc as --distance"
            require("place", middle < 30, "so it holds velocities or distances, not redshifts", remedy)
            early = middle <= min(far, 13)  # a search for the first galaxies
            what = "so it looks like magnitudes in the z band, not redshifts"
            require("place", middle < 7 or early, what, f"Give the column of redshifts{hint} as --z")
        elif cuts.place == "cz":
            require("place", middle > 30, "so it looks like redshifts, not km/s", "Give redshifts as --z")
            require("place", middle < 2e6, "so it looks like m/s, not km/s", "Divide it by 1000")
        elif not units.declared(table, columns["place"], "Mpc"):
            what = "so far that it looks like km/s, kpc or pc"
            require("place", middle < 5000, what, "Give km/s as --cz, or declare the column's unit")

    if len(values := measured(rows["light"])):
        low, first, middle, third, high = np.percentile(values, [5, 25, 50, 75, 95])
        # Fluxes trail off upwards from their limit. Magnitudes pile up just below theirs.
        trailing = len(values) >= 30 and third - middle > max(0.3 * middle, 1.3 * (middle - first))
        trailing &= (
            "faint" not in columns and "faint" not in cuts.by_field
        )  # so do magnitudes of several depths
        if cuts.light == "mag":
            remedy = "Give apparent ones as --mag, or pass these to phistar.Sample"
            require("light", middle > -2, "so it looks like absolute magnitudes", remedy)
            what = "and the size or spread of fluxes, not of magnitudes"
            require("light", middle < 40 and not trailing, what, "Give fluxes as --flux")
        else:
            piled = len(values) >= 20 and 5 < middle < 35 and high - middle < min(0.15 * middle, middle - low)
            what = "and the narrow spread of magnitudes, not of fluxes"
            require("light", not piled, what, "Give magnitudes as --mag")

    if "weight" in rows and len(values := _usable("weight", rows["weight"])):
        middle = float(np.median(values))
        fractions = values.min() < 1 - 1e-6 and values.max() <= 1 + 1e-6
        fractions |= middle < 0.99 and values.mean() < 0.99 and np.percentile(values, 95) <= 1.05
        fractions |= middle > 30 and values.min() < values.max() and 95 <= values.max() <= 100
        what = "and stays below about 1 (or 100%), so it looks like completeness"
        require("weight", not fractions, what, "A weight is 1 / completeness: give the inverse")


def _rounded(value: float, up: bool) -> float:
    """Round up or down to two significant figures."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return (math.ceil if up else math.floor)(value / step) * step


def suggest_range(distances: Floats) -> tuple[float, float]:
    """Suggest a range around the bulk of some positive redshifts or distances."""
    low, first, middle, third, high = np.percentile(distances, [2, 25, 50, 75, 99])
    # The percentiles alone would let in wild values that are common.
    return _rounded(max(low, first / 30, middle / 50), up=False), _rounded(min(high, 6 * third), up=True)


def missing_range(option: str, place: str, rows: Mapping[str, Floats]) -> str:
    """Ask for the range, and suggest one."""
    values = _usable(place, rows["place"]) / (LIGHT_SPEED if place == "cz" else 1)
    message = f"{flag(option)} is required, because a few wild values can change the whole fit."
    if not len(values):
        return f"{message} The column has no usable value above 0: check that it is the right one."
    near, far = suggest_range(values)
    share = np.mean((values >= near) & (values <= far))
    return f"{message} Try {flag(option)} {near:g} {far:g}, which holds {share:.0%} of the usable rows."


def nothing_left(columns: Mapping[str, str], rows: Mapping[str, Floats], dropped: Mapping[str, int]) -> str:
    """Say why no row is a galaxy of the sample."""
    reasons = ", ".join(f"{reason}: {count}" for reason, count in dropped.items())
    spans = [
        f"{columns[role]!r} runs from {values.min():.4g} to {values.max():.4g}"
        for role in ("place", "light")
        if len(values := rows[role][np.isfinite(rows[role])])
    ]
    found = f": {' and '.join(spans)}" if spans else ""
    remedy = f"Check the range and the limits against the columns{found}"
    return f"No galaxy passes the cuts ({reasons}). {remedy}."

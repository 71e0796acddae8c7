"""Units that a file declares, as factors to Jy, Mpc, km/s, degrees and square degrees."""

import re
from typing import Any

from phistar.errors import InputError
from phistar.survey.io.columns import BRACKETED, Table

# Spellings that astropy refuses or misreads (to it, Mpc/h is a speed), in lower case and without spaces.
_SPELLINGS = {
    "": ["", "-", "--", "---", "none", "null", "nan", "unitless", "dimensionless", "redshift", "z"],
    "mag": ["mag", "mags", "magnitude", "magnitudes", "ab", "abmag", "magab", "mag(ab)", "vega", "mag(vega)"],
    "Jy": ["jy", "jansky", "janskys"],
    "mJy": ["mjy", "millijy"],
    "uJy": ["ujy", "microjy", "mujy", "\N{GREEK SMALL LETTER MU}jy"],
    "nJy": ["njy"],
    "3.630780547701e-6 Jy": ["nmgy", "nanomaggy", "nanomaggies", "nanomaggie"],
    "3630.780547701 Jy": ["mgy", "maggy", "maggies"],
    "Mpc": ["mpc", "mpc/h", "h-1mpc", "h^-1mpc", "mpch-1", "mpch^-1", "mpc/littleh"],
    "kpc": ["kpc"],
    "km/s": ["km/s", "kms", "km/sec", "kms-1", "kms^-1"],
    "deg": ["deg", "degree", "degrees"],
    "hourangle": ["h", "hr", "hour", "hours"],
    "deg2": ["deg2", "sqdeg", "sq.deg", "sq.deg.", "squaredegrees"],
    "arcmin2": ["sqarcmin", "sq.arcmin", "sq_arcmin", "squarearcmin", "squarearcminutes"],
    "arcsec2": ["sqarcsec", "sq.arcsec", "sq_arcsec", "squarearcsec", "squarearcseconds"],
}
_UNIT = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings}
_SUFFIX = re.compile(r"(.+?)_(.?jy|[kmg]pc|(?:sq_?)?arc(?:min|sec)2?|sr|rad)", re.IGNORECASE)
_OPTION = {"mag": "--mag", "Jy": "--flux", "km/s": "--cz", "Mpc": "--distance"}


def declared(table: Table, column: str, target: str) -> str:
    """Return a column's unit, from the header or from a name such as 'flux (mJy)' or 'flux_mJy', or else ''."""
    if unit := table.units.get(column, "").strip():
        return unit if _spelled(unit) else ""
    match = BRACKETED.fullmatch(column) or _SUFFIX.fullmatch(column)
    # What follows the name of an area is its unit, even if it cannot be converted.
    return match[2] if match and target and (target == "deg2" or _factor(match[2], target)) else ""


def factor(table: Table, column: str, target: str, option: str) -> float | None:
    """Return the factor from a column's unit to `target`, or None if it declares none. '' is a pure number."""
    unit = declared(table, column, target)
    if not unit:
        return None
    if (scale := _factor(unit, target)) is not None:
        return scale
    fits = [other for quantity, other in _OPTION.items() if _factor(unit, quantity)]
    if not fits and target in ("", "mag") and _parse(unit) is None:
        return None  # a remark rather than a unit, on a quantity that has no scale to get wrong
    needed = f"a unit that converts to {target}" if target else "a pure number"
    remedy = f"If it is the right column, give it as {fits[0]}" if fits else "Correct the column or its unit"
    raise InputError(f"Column {column!r} is declared in {unit!r}, but {option} needs {needed}. {remedy}.")


def ratio(table: Table, column: str, other: str, linear: bool) -> float:
    """Return the factor from the unit of a column of errors to that of its values, if both declare one, or else 1."""
    unit, target = (declared(table, name, "") for name in (column, other))
    if not unit or unit == target or not (linear and (target or unit == "%")):
        return 1.0
    if unit == "%" or (scale := _factor(unit, _spelled(target))) is None:
        raise InputError(f"Column {column!r} is in {unit!r}. Give it in the unit of column {other!r}.")
    return scale


def solid_angle(table: Table, column: str) -> float:
    """Return the factor from a column's unit to square degrees if it declares a solid angle, and otherwise 1."""
    unit = declared(table, column, "deg2")
    return (unit and _factor(unit, "deg2")) or 1.0


def _spelled(unit: str) -> str:
    return unit if unit == "MJy" else _UNIT.get(unit.replace(" ", "").casefold(), unit)


def _parse(unit: str) -> Any:
    from astropy import units

    for format in ("generic", "cds"):
        parsed = units.Unit(unit, format=format, parse_strict="silent")
        if not isinstance(parsed, units.UnrecognizedUnit):
            return parsed
    return None


def _factor(unit: str, target: str) -> float | None:
    unit = _spelled(unit)
    if unit == target:
        return 1.0
    from astropy import units

    parsed, wanted = _parse(unit), _parse(target)
    physical = isinstance(parsed, units.UnitBase) and isinstance(wanted, units.UnitBase)  # not logarithms
    return float(parsed.to(wanted)) if physical and parsed.is_equivalent(wanted) else None


def is_usual(unit: str) -> bool:
    """Say whether text is one of the units that catalogues commonly give."""
    return _spelled(unit) in _SPELLINGS

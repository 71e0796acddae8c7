"""From a redshift catalogue to a `Sample`."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from phistar.errors import InputError, whole_number
from phistar.models.data.sample import MAX_ERROR, Origin, Regions, Sample
from phistar.models.data.survey import FULL_SKY, Survey
from phistar.numerics.arrays import Floats, as_floats, pick, slices
from phistar.survey.checks import depth, mixups, strays
from phistar.survey.cosmology import line_of_sight, polynomial_text
from phistar.survey.io import units
from phistar.survey.io.columns import Table
from phistar.survey.io.opening import open_table
from phistar.survey.options import flag, interval, number, number_or_column, numbers, one_of, refuse
from phistar.survey.regions import MAX_FIELDS, SPLIT_ROWS, FieldLabels, coordinate, split_sky
from phistar.survey.selection import Selection
from phistar.survey.store import Column, Thinned, thin

_UNITS = {"z": "", "cz": "km/s", "distance": "Mpc", "mag": "mag", "flux": "Jy", "k_correction": "mag"}
_UNITS |= {"weight": "", "field_area": "deg2", "ra": "deg", "dec": "deg"}


def read_catalog(
    source: Any,
    *,
    z: str | None = None,
    cz: str | None = None,
    distance: str | None = None,
    z_range: Any = None,
    distance_range: Any = None,
    mag: str | None = None,
    mag_limit: float | str | None = None,
    flux: str | None = None,
    flux_limit: float | str | None = None,
    bright_limit: float | str | None = None,
    abs_mag_range: Any = None,
    k_correction: str | None = None,
    k_poly: Any = None,
    evolution: float | None = None,
    pivot: float | None = None,
    weight: str | None = None,
    h0: float | None = None,
    omega_m: float | None = None,
    area: float | None = None,
    field: str | None = None,
    field_area: float | str | None = None,
    regions: int | None = None,
    ra: str | None = None,
    dec: str | None = None,
    mag_error: float | None = None,
    hdu: int | str | None = None,
) -> Sample:
    """Read a magnitude-limited catalogue, with M = m - DM(z) - K + Q (z - Z0) for each galaxy and its limits.

    Ranges and limits are inclusive. Rows that are left out are counted by reason in `sample.origin.dropped`.

    Args:
        source: A path, an astropy Table or a DataFrame.
        z: The column of redshifts. Give this, `cz` or `distance`.
        cz: The column of velocities, in km/s.
        distance: The column of luminosity distances, in Mpc. Space is then Euclidean.
        z_range: The redshifts to keep; required with `z` and `cz`.
        distance_range: The distances to keep, in Mpc; required with `distance`.
        mag: The column of apparent magnitudes. Give this or `flux`.
        mag_limit: The faint limit: a number or a column.
        flux: The column of flux densities, in Jy. They become AB magnitudes.
        flux_limit: The faint limit: a number or a column, in the unit of `flux`.
        bright_limit: The bright limit likewise, in the unit of `mag` or `flux`.
        abs_mag_range: The absolute magnitudes to keep. Every window is clipped to them.
        k_correction: The column of K-corrections.
        k_poly: C0, C1, ... of the K-correction C0 + C1 z + ...
        evolution: Q, in mag per unit redshift.
        pivot: Z0.
        weight: The column of weights, 1 / completeness.
        h0: The Hubble constant; 100 km/s/Mpc if not given.
        omega_m: The matter density of a flat universe; 0.3 if not given.
        area: The survey's square degrees.
        field: The column that labels each galaxy's field.
        field_area: The square degrees of each field: a column, or one number for all.
        regions: Instead of `field`, split the sky into this many regions of equal count.
        ra: The column of right ascensions for `regions`, if it has an unusual name.
        dec: The column of declinations likewise.
        mag_error: The Gaussian error of every magnitude.
        hdu: The number or name of the table, in a file that has several.

    Raises:
        InputError: If the file or the options cannot be used, or look mixed up.
    """
    given = {name: value for name, value in locals().items() if value is not None and name != "source"}
    place, light = one_of(z=z, cz=cz, distance=distance), one_of(mag=mag, flux=flux)
    cuts = _checked(given, place, light)
    extent = "distance_range" if place == "distance" else "z_range"
    # Without a range the options are checked all the same, and the table is read to suggest one.
    sight = line_of_sight(
        **{extent: cuts.get(extent, (0, 1))},
        **{name: given.get(name) for name in ("h0", "omega_m", "k_poly", "evolution", "pivot")},
        abs_range=abs_mag_range,
    )
    # What each column is to the selection, and the option that names it.
    roles = {"place": place, "light": light, "faint": f"{light}_limit", "bright": "bright_limit"}
    roles |= {name: name for name in ("k_correction", "weight", "field", "field_area", "ra", "dec")}
    wanted = [cuts[option] for option in roles.values() if isinstance(cuts.get(option), str)]

    with open_table(source, wanted, hdu) as table, ExitStack() as files:
        if regions is not None:
            cuts |= {option: cuts.get(option) or coordinate(table, option) for option in ("ra", "dec")}
        columns = {
            key: table.find(cuts[name]) for key, name in roles.items() if isinstance(cuts.get(name), str)
        }
        cuts |= {roles[key]: column for key, column in columns.items()}
        mixups.check_names(table, columns, roles)
        scales, notes = _scales(table, columns, roles)
        limits = {
            key: cuts[roles[key]] * scales["light"]
            for key in ("faint", "bright")
            if roles[key] in cuts and key not in columns
        }
        selection = Selection(sight, place, light, scales, limits)
        labels = FieldLabels(columns.get("field", ""))
        rows, galaxies = _read(table, columns, selection, labels, files, select=extent in cuts)

        mixups.check_columns(table, columns, rows, place, light, cuts.get(extent))
        if extent not in cuts:
            raise InputError(mixups.missing_range(extent, place, rows))
        dropped = {reason: count for reason, count in selection.dropped.items() if count}
        if not len(galaxies["row"]):
            raise InputError(mixups.nothing_left(columns, rows, dropped))
        parts = _regions(cuts, galaxies, labels, files)

    conventions, mean_k = sight.conventions(), None
    if light == "flux":
        conventions["photometry"] = f"AB magnitudes from column {columns['light']!r}"
    if k_correction is not None:
        mean_k, words = _mean_k(galaxies, "d" if place == "distance" else "z")
        conventions["k_correction"] = f"column {columns['k_correction']!r}; for volumes, its mean K = {words}"
    if weight is not None:
        conventions["weights"] = f"1 / completeness, from column {columns['weight']!r}"

    def apparent(key: str) -> Floats:
        fixed = selection.magnitude(limits[key]) if key in limits else -np.inf
        return as_floats(key, galaxies.get(key, fixed))

    survey = Survey(
        sight.geometry(mean_k),
        galaxies["place"],
        galaxies["light"],
        apparent("faint"),
        apparent("bright"),
        _area(cuts.get("area"), parts),
    )
    strays.check(galaxies, sight)
    notes += depth.check(galaxies, survey, cuts, scales["light"])
    depth.check_rounding(survey, cuts)
    return Sample(
        galaxies["abs_mag"],
        galaxies["abs_faint"],
        galaxies.get("abs_bright"),
        galaxies.get("weight"),
        mag_error=cuts.get("mag_error", 0.0),
        survey=survey,
        regions=parts,
        origin=Origin(table.name, galaxies["row"], dropped, cuts, conventions, (*table.notes, *notes)),
    )


def _checked(given: dict[str, Any], place: str, light: str) -> dict[str, Any]:
    """The options as plain numbers and names, once they are known to go together."""
    cuts = dict(given)

    def unless(allowed: bool, reason: str, *names: str) -> None:
        if not allowed:
            refuse(reason, **{name: given.get(name) for name in names})

    unless(
        place == "distance", f"goes with --distance. With {flag(place)}, give --z-range.", "distance_range"
    )
    unless(place != "distance", "needs redshifts. With --distance, give --distance-range.", "z_range")
    unless(light == "mag", "goes with --mag. With --flux, give --flux-limit.", "mag_limit")
    unless(light == "flux", "goes with --flux. With --mag, give --mag-limit.", "flux_limit")
    unless("k_poly" not in given, "and --k-poly would correct twice. Give one of them.", "k_correction")
    unless("field" not in given, "and --field both divide the sky. Give one of them.", "regions")
    unless("field" in given, "needs --field, the column that labels the fields.", "field_area")
    unless("regions" in given, "is used only to split the sky. Give --regions too.", "ra", "dec")
    limit = f"{light}_limit"
    if limit not in given:
        raise InputError(
            f"{flag(light)} needs {flag(limit)}, the survey's faint limit: a number or a column."
        )

    for name, value in given.items():
        if name in (limit, "bright_limit", "field_area"):
            cuts[name] = number_or_column(name, value)
            if isinstance(cuts[name], str):
                continue
            if name != "field_area" and light == "mag":
                number(name, value, -100, 100)
            elif cuts[name] <= 0:
                raise InputError(f"{flag(name)} must be above 0, not {value}.")
        elif name in ("field", *_UNITS):
            if not isinstance(value, str):
                raise InputError(f"{flag(name)} must be the name of a column, not {type(value).__name__}.")
        elif name.endswith("_range"):
            # Strict JSON has no infinity, so an open end is None.
            cuts[name] = [
                end if math.isfinite(end) or name != "abs_mag_range" else None
                for end in interval(name, value)
            ]
        elif name == "k_poly":
            cuts[name] = list(numbers(name, value))
        elif name == "regions":
            cuts[name] = whole_number(
                "--regions", int(value) if str(value).isdecimal() else value, 2, MAX_FIELDS
            )
        elif name == "hdu":
            cuts[name] = str(value)
        else:
            cuts[name] = number(
                name, value, *{"area": (1e-8, math.ceil(FULL_SKY)), "mag_error": (0, MAX_ERROR)}.get(name, ())
            )
    faint, bright = cuts[limit], cuts.get("bright_limit")
    fixed = isinstance(faint, float) and isinstance(bright, float)
    if fixed and (bright >= faint if light == "mag" else bright <= faint):
        raise InputError(f"--bright-limit {bright:g} must be brighter than {flag(limit)} {faint:g}.")
    return cuts


def _scales(
    table: Table, columns: dict[str, str], roles: dict[str, str]
) -> tuple[dict[str, float], list[str]]:
    """The factor that brings each numeric column to its standard unit, and a note of each conversion."""
    scales: dict[str, float] = {}
    notes = []
    for key, column in columns.items():
        if key == "field":
            continue
        limit = key in ("faint", "bright")
        target = _UNITS[roles["light" if limit else key]]
        scale = units.factor(table, column, target, flag(roles[key]))
        scales[key] = scale or (scales["light"] if limit else 1.0)
        unit = units.declared(table, column, target)
        if scale not in (None, 1):
            extra = {"light": f" Limits given as numbers are in {unit}.", "place": " The range was not."}
            notes.append(f"Column {column!r} was converted from {unit} to {target}.{extra.get(key, '')}")
        elif target == "Mpc" and "h" in unit:
            notes.append(f"Column {column!r} is in {unit}, so M stands for M - 5 log h and Mpc for Mpc/h.")
    return scales, notes


def _read(
    table: Table,
    columns: dict[str, str],
    selection: Selection,
    labels: FieldLabels,
    files: ExitStack,
    select: bool,
) -> tuple[dict[str, Floats], dict[str, NDArray[Any]]]:
    """Make one pass over the table. Return a fair sample of its rows, and with `select` all its galaxies."""
    rows = Thinned()
    kept: defaultdict[str, Column] = defaultdict(lambda: Column(files))
    numeric = {key: columns[key] for key in selection.scales}
    text = {key: column for key, column in columns.items() if key not in numeric}
    for start, values, texts in table.chunks(numeric, text):
        chunk: dict[str, NDArray[Any]] = dict(values)
        rows.append({key: chunk[key] for key in ("place", "light", "weight") if key in chunk})
        if not select:
            continue
        chunk["row"] = np.arange(start + 1, start + 1 + len(chunk["place"]))
        if texts:
            areas = (
                chunk.pop("field_area") * selection.scales["field_area"] if "field_area" in chunk else None
            )
            chunk["field"] = labels.add(texts["field"], areas, start)
        for key, column in selection.apply(chunk).items():
            kept[key].append(column)
    return selection.converted(rows.columns), {key: column.finish() for key, column in kept.items()}


def _regions(
    cuts: dict[str, Any], galaxies: dict[str, NDArray[Any]], labels: FieldLabels, files: ExitStack
) -> Regions | None:
    length = len(galaxies["row"])
    index = Column(files)
    if "regions" in cuts:
        ra, dec, some = galaxies.pop("ra"), galaxies.pop("dec"), thin(length, SPLIT_ROWS)
        assign = split_sky(pick(ra, some), pick(dec, some), cuts["regions"])
        for part in slices(length):
            index.append(assign(ra[part], dec[part]))
        return Regions(index.finish(), tuple(str(region + 1) for region in range(cuts["regions"])))
    if "field" not in cuts:
        return None
    names, renumber, areas = labels.finish()
    for part in slices(length):
        index.append(renumber[galaxies["field"][part]])
    if "field_area" not in cuts:
        return Regions(index.finish(), names)
    if isinstance(cuts["field_area"], float):
        areas = np.full(len(names), cuts["field_area"])
    for position in np.flatnonzero(np.isnan(areas))[:1]:
        raise InputError(
            f"Field {names[position]!r} has no area above 0 in column {cuts['field_area']!r}. Give one."
        )
    return Regions(index.finish(), names, as_floats("field_area", areas))


def _area(area: float | None, regions: Regions | None) -> float | None:
    if regions is None or regions.areas is None:
        return area
    total = float(regions.areas.sum())
    fields = f"The {len(regions.names)} fields add up to {total:g} square degrees"
    if area is not None and not math.isclose(area, total, rel_tol=1e-3):
        raise InputError(
            f"{fields}, but --area is {area:g}. Leave out --area, correct --field-area, "
            "or add a row with only a label and an area for each field that has no galaxies."
        )
    if total > 1.001 * FULL_SKY:
        raise InputError(f"{fields}, more than the whole sky. Give --field-area in square degrees.")
    return total


def _mean_k(galaxies: dict[str, NDArray[Any]], variable: str) -> tuple[Callable[[Floats], Floats], str]:
    """A least-squares polynomial through the K-corrections, held constant beyond the galaxies."""
    some = thin(len(galaxies["row"]), 1 << 18)
    place, k = pick(galaxies["place"], some), pick(galaxies["k_correction"], some)
    low, high = place.min(), place.max()
    degree = min(3, len(np.unique(place)) // 10 + (low < high))
    fitted = Polynomial.fit(place, k, degree) if degree else Polynomial([k.mean()])
    coefficients = fitted.convert().coef
    sizes = np.abs(coefficients) * high ** np.arange(len(coefficients))
    words = polynomial_text(np.where(sizes > 1e-6, coefficients, 0.0), variable)
    return lambda distance: fitted(np.clip(distance, low, high)), words

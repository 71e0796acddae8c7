"""From the options, the field table and the catalogue's rows to the declared `Survey`, with each galaxy placed in it."""

import math
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from phistar.errors import InputError
from phistar.models.data.sample import ROUNDING, Placement, Regions
from phistar.models.data.survey import FULL_SKY, Depth
from phistar.numerics.arrays import Bools, Floats, pick
from phistar.survey.checks.volume import check_empty_fields, check_missing_fields
from phistar.survey.common_window import field_limits, k_envelope
from phistar.survey.field_census import FieldCensus
from phistar.survey.options import CatalogOptions
from phistar.survey.regions import SPLIT_ROWS, split_sky, unit_vectors
from phistar.survey.selection import Selection
from phistar.survey.store import Columns, stored, thin

_WINDOW_ROWS = 1 << 18  # the most galaxies from which the common window is found


def declared_depths(selection: Selection, count: int, from_rows: Mapping[str, Floats] = {}) -> Depth:
    """Return the limits and range of `count` fields, as far as the options, a field table and `from_rows` give them."""
    in_table = dict.fromkeys(Depth._fields, np.full(count, np.nan)) | selection.by_field
    cuts = {key: selection.tighter(key, values, from_rows.get(key)) for key, values in in_table.items()}
    with np.errstate(divide="ignore"):
        return Depth(**cuts | {key: selection.magnitude(cuts[key]) for key in ("faint", "bright")})


def check_total_area(area: float | None, areas: Floats) -> None:
    """Stop unless the fields' areas agree with the survey's, if that was given too, and fit on the sky."""
    fields = f"The {len(areas)} fields add up to {areas.sum():g} square degrees"
    if area is not None and not math.isclose(area, areas.sum(), rel_tol=1e-3):
        raise InputError(
            f"{fields}, but --area is {area:g}. Leave out --area, correct the fields' areas, or list every field, "
            "empty ones included, in --field-table."
        )
    if areas.sum() > 1.001 * FULL_SKY:
        raise InputError(f"{fields}, more than the whole sky. Give --field-area in square degrees.")


def _field_areas(options: CatalogOptions, census: FieldCensus) -> Floats | None:
    if options.field_area is None and census.table is None:
        return None
    names = census.names
    areas = census.table.areas if census.table else census.areas[: len(names)]
    if isinstance(options.field_area, float):
        areas = np.full(len(names), options.field_area)
    for position in np.flatnonzero(np.isnan(areas))[:1]:
        column = options.field_area
        raise InputError(f"Field {names[position]!r} has no area above 0 in column {column!r}. Give one.")
    check_total_area(options.area, areas)
    if census.table is None and options.area is None:
        check_missing_fields(census.objects[: len(names)])
    return areas


def _regions(
    options: CatalogOptions, galaxies: Columns, census: FieldCensus, files: ExitStack
) -> Regions | None:
    length = len(galaxies["row"])
    if options.regions:
        ra, dec, some = galaxies["ra"], galaxies["dec"], thin(length, SPLIT_ROWS)
        assign = split_sky(unit_vectors(pick(ra, some), pick(dec, some)), options.regions)
        index = stored(files, length, lambda part: assign(unit_vectors(ra[part], dec[part])))
        return Regions(index, tuple(str(region + 1) for region in range(options.regions)))
    if not options.field:
        return None
    order, names = census.natural_order(), census.names
    renumber = np.argsort(order).astype(np.int32)
    index = stored(files, length, lambda part: renumber[galaxies["field"][part]])
    return Regions(index, tuple(names[code] for code in order))


def place_galaxies(
    options: CatalogOptions, census: FieldCensus, galaxies: Columns, files: ExitStack
) -> tuple[Placement, Regions | None]:
    """Declare the survey, and find each galaxy's field in it and whether densities count the galaxy."""
    regions = _regions(options, galaxies, census, files)
    areas = _field_areas(options, census)
    selection, sight = census.selection, census.selection.sight
    count, order = len(census.names), census.natural_order()
    some = thin(length := len(galaxies["row"]), _WINDOW_ROWS)
    from_rows = {key: census.limits[key][:count] for key in census.limits if key in selection.scales}
    listed = Depth(*(column[order] for column in declared_depths(selection, count, from_rows)))
    if regions is not None and areas is not None:
        depths, field, areas = listed, regions.of_galaxy, areas[order]
    else:  # fields of unknown area count as one
        depths, field = declared_depths(selection, 1), np.broadcast_to(np.int32(0), length)
        areas = None if options.area is None else np.array([options.area])
    for key, sign in ("faint", 1), ("bright", -1):
        if key in from_rows:
            mag, limit = (sign * pick(galaxies[column], some) for column in ("light", key))
            found = field_limits(mag, limit, pick(field, some), sign * getattr(depths, key))
            depths = depths._replace(**{key: sign * found})
    if regions is not None and options.field and areas is not None:
        check_empty_fields(regions, listed, depths)
    own_k = None
    if "k_correction" in galaxies:
        distance, k = pick(galaxies["place"], some), pick(galaxies["k_correction"], some)
        own_k = k_envelope(distance, k, sight.grid, in_mpc=options.place == "distance")
    survey = sight.survey(depths, areas, own_k)

    def within_common_window(part: slice) -> Bools:
        mag, own = galaxies["light"][part], field[part]
        least = most = mag  # what the magnitude would be with the least K, and with the greatest
        if own_k is not None:
            corrected, place = mag - galaxies["k_correction"][part], galaxies["place"][part]
            least, most = (corrected + np.interp(place, survey.distance, k) for k in own_k)
        return (most <= depths.faint[own] + ROUNDING) & (least >= depths.bright[own] - ROUNDING)

    counted = np.broadcast_to(True, length)
    if from_rows or own_k is not None:
        counted = stored(files, length, within_common_window)
    return Placement(survey, galaxies["place"], field, counted), regions

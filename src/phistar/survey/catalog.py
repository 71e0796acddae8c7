"""From a redshift catalogue to a `Sample`."""

import math
from collections import defaultdict
from contextlib import ExitStack

import numpy as np

from phistar.errors import InputError
from phistar.models.data.sample import Origin, Sample
from phistar.survey.checks import depth, mixups, strays, volume
from phistar.survey.cosmology import LineOfSight
from phistar.survey.field_census import FieldCensus
from phistar.survey.field_table import read_field_table
from phistar.survey.footprint import declared_depths, place_galaxies
from phistar.survey.io import units
from phistar.survey.io.columns import Table
from phistar.survey.io.opening import open_table
from phistar.survey.options import CatalogOptions, declared, taking
from phistar.survey.parsing import flag
from phistar.survey.regions import coordinate
from phistar.survey.selection import Selection
from phistar.survey.store import Column, Columns, RowSample


@taking(CatalogOptions)
def read_catalog(options: CatalogOptions) -> Sample:
    """Read a magnitude-limited catalogue, with M = m - DM(z) - K + Q (z - Z0) for each galaxy and its limits.

    Name one column for distance and one for brightness, and give the range of the first and the limit of the second.
    Both are inclusive. Rows that are left out are counted by reason in `sample.origin.dropped`. A file or options
    that cannot be used, or that look mixed up, raise InputError.

    Args:
        source: A path, an astropy Table or a DataFrame.
    """
    place, light, cuts, in_mpc = options.place, options.light, options.given(), options.place == "distance"
    range_option = "distance_range" if in_mpc else "z_range"
    # What each column is to the selection, and the option that names it.
    roles = {"place": place, "light": light, "faint": f"{light}_limit", "bright": "bright_limit"}
    roles |= {name: name for name in ("k_correction", "weight", "field", "field_area", "ra", "dec")}
    wanted = [cuts[option] for option in roles.values() if isinstance(cuts.get(option), str)]
    # This checks the options before any file is read.
    LineOfSight.of(options, cuts.get(range_option, (0, 1)), in_mpc)

    with open_table(options.source, wanted, options.hdu) as table, ExitStack() as files:
        if options.regions:
            cuts |= {option: cuts.get(option) or coordinate(table, option) for option in ("ra", "dec")}
        named = {key: cuts[option] for key, option in roles.items() if isinstance(cuts.get(option), str)}
        columns = {key: table.find(name) for key, name in named.items()}
        cuts |= {roles[key]: column for key, column in columns.items()}
        mixups.check_names(table, columns, roles)
        scales, notes = _scales(table, columns, roles, options.h0)
        fixed = [key for key in ("faint", "bright") if roles[key] in cuts and key not in columns]
        limits = {key: cuts[roles[key]] * scales["light"] for key in fixed}
        fields = None
        if options.field_table is not None:
            fields = read_field_table(options.field_table, light, in_mpc, scales["light"], columns["field"])
            cuts["field_table"] = fields.name
        # Without a range, the table is read all the same, to suggest one.
        extent = cuts.get(range_option) or (fields.extent if fields else None)
        sight = LineOfSight.of(options, extent or (0, 1), in_mpc)
        selection = Selection(sight, place, light, scales, limits, fields.cuts if fields else {})
        if fields and extent:
            depths = declared_depths(selection, len(fields.labels))
            volume.check_declared(fields.labels, depths, "faint" in columns)
        census = FieldCensus(columns.get("field", ""), selection, fields)
        rows, galaxies = _read(table, columns, census, files, select=bool(extent))

        mixups.check_columns(table, columns, rows, selection, extent[1] if extent else 0)
        if not extent:
            raise InputError(mixups.missing_range(range_option, place, rows))
        dropped = {reason: count for reason, count in selection.dropped.items() if count}
        if not len(galaxies["row"]):
            raise InputError(mixups.nothing_left(columns, rows, dropped))
        strays.check(galaxies, sight)
        limit = selection.magnitude(limits.get("faint", np.nan))
        notes += depth.check(galaxies, limit, cuts, scales["light"], census.names)
        placement, regions = place_galaxies(options, census, galaxies, files)

    conventions = sight.conventions()
    if light == "flux":
        conventions["photometry"] = f"AB magnitudes from column {columns['light']!r}"
    if options.k_correction:
        conventions["k_correction"] = f"column {columns['k_correction']!r}"
    if options.weight:
        conventions["weights"] = f"1 / completeness, from column {columns['weight']!r}"
    if placement.survey.area:
        notes += volume.check_counted(placement.counted)
        notes += volume.check_field_counts(placement, galaxies, regions.names if regions else ())
        notes += volume.check_expansion(galaxies["place"]) if in_mpc and options.h0 is None else []
    # Strict JSON has no infinity, so the open end of a range is None.
    for name, ends in cuts.items():
        if type(ends) is tuple:
            cuts[name] = [x if math.isfinite(x) else None for x in ends]
    sample = Sample(
        galaxies["abs_mag"],
        galaxies["abs_faint"],
        galaxies.get("abs_bright"),
        galaxies.get("weight"),
        mag_error=options.mag_error or 0.0,
        placement=placement,
        regions=regions,
        origin=Origin(table.name, galaxies["row"], dropped, cuts, conventions, (*table.notes, *notes)),
    )
    if sample.area:
        volume.check_range(sample, flag(range_option), bool(options.field))
    return sample


def _scales(
    table: Table, columns: dict[str, str], roles: dict[str, str], h0: float | None
) -> tuple[dict[str, float], list[str]]:
    """Return the factor that brings each numeric column to its standard unit, and a note of each conversion."""
    scales, notes, options = dict[str, float](), [], declared(CatalogOptions)
    for key, column in columns.items():
        if key == "field":
            continue
        limit = key in ("faint", "bright")
        target = options[roles["light" if limit else key]].unit
        scale = units.factor(table, column, target, flag(roles[key]))
        scales[key] = scale or (scales["light"] if limit else 1.0)
        unit = units.declared(table, column, target)
        if scale not in (None, 1):
            extra = {"light": f" Limits given as numbers are in {unit}.", "place": " The range was not."}
            notes.append(f"Column {column!r} was converted from {unit} to {target}.{extra.get(key, '')}")
        elif target == "Mpc" and "h" in unit:
            if h0 not in (None, 0, 100):
                problem = f"Column {column!r} is in {unit}, which takes H0 as 100, not {h0:g}"
                raise InputError(f"{problem}. Give --h0 100.")
            notes.append(f"Column {column!r} is in {unit}, so M stands for M - 5 log h and Mpc for Mpc/h.")
    return scales, notes


def _read(
    table: Table, columns: dict[str, str], census: FieldCensus, files: ExitStack, select: bool
) -> tuple[Columns, Columns]:
    """Make one pass over the table. Return a fair sample of its rows, and with `select` all its galaxies."""
    rows, selection = RowSample(), census.selection
    kept: defaultdict[str, Column] = defaultdict(lambda: Column(files))
    numeric = {key: columns[key] for key in selection.scales}
    text = {key: column for key, column in columns.items() if key not in numeric}
    for start, values, texts in table.chunks(numeric, text):
        chunk: Columns = dict(values)
        rows.append({key: chunk[key] for key in ("place", "light", "weight") if key in chunk})
        if not select:
            continue
        chunk["row"] = np.arange(start + 1, start + 1 + len(chunk["place"]))
        if texts:
            chunk["field"] = census.add(texts["field"], chunk, start)
            chunk.pop("field_area", None)
        for key, column in selection.apply(chunk).items():
            kept[key].append(column)
    return selection.converted(rows.columns), {key: column.finish() for key, column in kept.items()}

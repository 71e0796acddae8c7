"""Whether the declared survey is the one that found the galaxies. A wrong volume leaves shapes right and densities wrong."""

from collections.abc import Sequence

import numpy as np

from phistar.errors import InputError
from phistar.models.data.sample import Placement, Regions, Sample
from phistar.models.data.survey import Depth
from phistar.numerics.arrays import Bools, Floats, Ints, pick, slices
from phistar.survey.cosmology import LIGHT_SPEED
from phistar.survey.store import Columns, thin

_MATTERS = 0.01  # the share by which the densities would be wrong
_EUCLIDEAN = 0.12  # the same for expansion, which catalogues of nearby galaxies leave out by convention
_EMPTIER = 200  # a factor in density between a field and the rest
_USUAL_H0 = 70.0
_DECLARE = "List every field with its area and limits, empty ones included, in --field-table"


def large_fields(field: Ints, rows: Ints, names: Sequence[str]) -> dict[str, Ints]:
    """Return the `rows` of each field that holds over a twentieth of them, keyed by a phrase that names it."""
    large = np.flatnonzero(np.bincount(field) > len(field) / 20).tolist()
    return {f" of field {names[k]!r}": rows[field == k] for k in large}


def check_declared(labels: list[str], depths: Depth, limit_column: bool = False) -> None:
    """Stop unless each field of a field table has a faint limit, or may get one from a column, beyond its bright one."""
    if not limit_column and (unlimited := np.isnan(depths.faint)).any():
        remedy = "Give one in the field table, or for all fields"
        raise InputError(f"Field {labels[np.argmax(unlimited)]!r} has no faint limit. {remedy}.")
    if (crossed := depths.bright >= depths.faint).any():
        problem = "has a bright limit that is not brighter than its faint one"
        raise InputError(f"Field {labels[np.argmax(crossed)]!r} {problem}. Correct them.")


def check_counted(is_counted: Bools) -> list[str]:
    """Say how many of the galaxies densities count, and stop if that is next to none."""
    galaxies = len(is_counted)
    counted = sum(np.count_nonzero(is_counted[part]) for part in slices(galaxies))
    tally = f"{counted} of the {galaxies} galaxies lie within the limits that hold throughout their field and for every K"
    if counted < min(galaxies, 4):
        remedy = "Declare parts of differing depth in --field-table"
        raise InputError(f"Only {tally}, too few for a density. {remedy}.")
    return [f"{tally}. Densities count those, and shapes use all."] if counted < 0.99 * galaxies else []


def check_missing_fields(objects: Ints) -> None:
    """Stop if the fields that have rows hold so few objects that others must have had none, and so no row."""
    single, double = np.count_nonzero(objects == 1), np.count_nonzero(objects == 2)
    missing = single * (single - 1) / (2 * (double + 1))  # Chao's (1987) lower bound
    # A row that only declares a field shows that none is lost.
    if missing > _MATTERS * len(objects) and objects.all():
        raise InputError(
            f"{single} of the {len(objects)} fields hold a single object, so fields with none are probably missing "
            f"from the catalogue, and the densities would be too high. {_DECLARE}. If none is missing, confirm that "
            "with the total --area."
        )


def check_empty_fields(regions: Regions, listed: Depth, declared: Depth) -> None:
    """Stop if a field has no galaxy to show its limit, and that limit is unknown or its area is needed."""
    occupied = np.concatenate([np.unique(regions.of_galaxy[part]) for part in slices(len(regions.of_galaxy))])
    shallower = (listed.faint < declared.faint - 0.01) | (listed.bright > declared.bright + 0.01)
    unknown = np.isnan(declared.faint + np.where(np.isinf(declared.bright), 0, declared.bright))
    for field in np.setdiff1d(np.flatnonzero(shallower | unknown), occupied)[:1]:
        problem = "no limit" if unknown.any() else "is shallower than the others, but its area is unknown"
        raise InputError(f"Field {regions.names[field]!r} has no galaxy and {problem}. {_DECLARE}.")


def check_expansion(distance: Floats) -> list[str]:
    """For luminosity distances in Euclidean space: stop if that makes the densities far too low, or else say how far."""
    z = pick(distance, thin(len(distance))) * _USUAL_H0 / LIGHT_SPEED
    loss = 1 - float(np.mean((1 + z / (1 + 0.5 * z)) ** -3.0))  # the comoving volume is D_L^3 / (1 + z)^3
    effect = f"Euclidean space makes the densities about {loss:.0%} lower than comoving ones"
    if loss > _EUCLIDEAN:
        raise InputError(
            f"At these distances {effect}. Give the Hubble constant that the distances assume, such as --h0 70 "
            "(100 for Mpc/h), or --h0 0 if space really is Euclidean."
        )
    return [f"{effect}. For those, give --h0."] if loss > _MATTERS else []


def check_field_counts(placement: Placement, galaxies: Columns, names: Sequence[str]) -> list[str]:
    """Stop if a large field is far emptier than cosmic variance could make it, as with an area in the wrong unit.

    A galaxy is as likely to lie in a field as that field's share of its Vmax. A field without any is taken as
    declared, with a note.
    """
    survey, _, field, counted = placement
    if survey.areas is None or len(survey.areas) == 1:
        return []
    some, (depths, depth_of) = thin(len(field), 1 << 12), survey.depths
    mag = pick(galaxies["abs_mag"], some)
    weight = pick(counted, some) * (pick(galaxies["weight"], some) if "weight" in galaxies else 1.0)
    density = weight / np.where((vmax := survey.total_vmax(mag)) > 0, vmax, np.inf)
    expected = survey.areas * np.array([survey.vmax(depth, mag) @ density for depth in depths])[depth_of]
    found, total, notes = np.bincount(pick(field, some), weight, len(expected)), weight.sum(), []
    emptier = _EMPTIER * (found + weight.max() / 2) * (total - expected) < expected * (total - found)
    for k in np.flatnonzero(
        emptier & (expected > total / 20) & (found < expected - 20 * weight.max())
    ).tolist():
        due = f"by its area and limits it should have {expected[k] / total:.1%}"
        if found[k]:
            share = f"Field {names[k]!r} has {found[k] / total:.1%} of the galaxies"
            raise InputError(f"{share}, but {due}. Correct the fields' areas and limits.")
        remedy = "If its rows are missing from the catalogue, the densities are too low: leave the field out"
        notes.append(f"Field {names[k]!r} has none of the galaxies, but {due}. {remedy}.")
    return notes


def check_range(sample: Sample, option: str, by_field: bool) -> None:
    """Stop if an end of the range lies well beyond the last galaxy, although many should have been seen there.

    Each galaxy could have lain anywhere in its own Vmax, which gives the number to expect in every gap between
    neighbours in distance. Clustering leaves long gaps too, so the one at the end must be far longer than any other.
    """
    assert sample.placement is not None
    survey, *columns = sample.placement
    some = thin(len(sample), 1 << 12)
    (mag, *_, weight), (distance, field, counted) = sample.galaxies(some), (pick(x, some) for x in columns)
    groups: dict[str, Ints] = {"": np.arange(len(some))}
    if sample.regions and by_field:
        groups |= large_fields(pick(sample.regions.of_galaxy, some), groups[""], sample.regions.names)
    for where, rows in groups.items():
        if len(members := rows[counted[rows]]) < 10:
            continue

        def expected(within: Floats, members: Ints = members) -> Floats:
            shares = survey.share_nearer(field[members], mag[members], np.tile(within[:, None], len(members)))
            return np.asarray(np.nan_to_num(shares) @ weight[members])

        found = np.sort(distance[members])
        before, last, whole = expected(np.array([found[0], found[-1], np.inf]))
        least = max(_MATTERS * counted @ weight, 10 * np.quantile(weight[members], 0.99))
        if max(before, whole - last) < least:
            continue
        grid = np.interp(np.linspace(0, 1, 100), np.linspace(0, 1, len(found)), found)
        least = max(least, (3 if where else 2) * np.diff(np.interp(found, grid, expected(grid))).max())
        if max(before, whole - last) > least:
            near = found[0] if before > least else survey.distance[0]
            far = found[-1] if whole - last > least else survey.distance[-1]
            narrower = f"it, such as {option} {near:.3g} {far:.3g}"
            remedy = "each field's own range in --field-table" if where else narrower
            raise InputError(
                f"The galaxies{where} lie from {found[0]:.4g} to {found[-1]:.4g}, but the rest of the range should hold "
                f"at least {(before + whole - last) / whole:.0%} of them. The catalogue seems cut to a narrower range, "
                f"which would make the densities too low. Give {remedy}."
            )

"""Whether a catalogue reaches its stated limits. If it does not, a fit takes the shortfall for a real decline."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr

from phistar.errors import InputError
from phistar.numerics.arrays import Floats, Ints, pick
from phistar.survey.checks.volume import large_fields
from phistar.survey.parsing import flag
from phistar.survey.selection import AB_ZERO
from phistar.survey.store import Columns, thin

CHANCE = 1e-6  # of a shortfall this large in a complete sample
DROP = 5.0  # no luminosity function falls from its peak by this factor within half a magnitude
FALL = 0.4  # what counts that need not rise may keep from one stretch to the next
LEAST_GAP = 0.03  # mag
# The magnitudes counted before an edge and after it, and whether the latter must be empty.
_WIDTHS = ((0.25, 0.25, False), (0.5, 0.5, False))
# Counts rise with apparent magnitude, so there a long empty stretch is evidence even in a small sample.
_LONG = ((0.5, 1.5, True), (1.0, 5.0, True))
_BEYOND = np.concatenate([[0], np.geomspace(1e-3, 0.3, 24)])  # shares of the sample past the trial edges


class _Edge(NamedTuple):
    chance: float
    excess: float  # of the count beyond the edge over that expected; it ranks edges whose chance underflows
    at: float


def _cliff(
    value: Floats, reach: Floats, weight: Floats, rising: bool = False, beyond: Floats = _BEYOND
) -> _Edge:
    """Find the most significant sudden end of the counts of `value`, among galaxies whose windows reach past it."""
    order = np.argsort(value)
    value, reach, weight = value[order], reach[order], weight[order]
    best, farthest = _Edge(1.0, 0.0, math.nan), reach.max()
    for edge in np.unique(value[((len(value) - 1) * (1 - beyond)).astype(int)]):
        step = edge - value[max(int(np.searchsorted(value, edge - 1e-6)) - 1, 0)]  # of rounded magnitudes
        for before, after, empty in _WIDTHS + _LONG if rising else _WIDTHS:
            after = min(after, farthest - edge)
            if after <= max(LEAST_GAP, 1.01 * step):
                continue
            ends = np.searchsorted(value, edge + np.array([-2 * before, -before, 0, after]) + 1e-6)
            parts = [slice(*ends[i : i + 2]) for i in range(3)]
            earlier, inside, outside = (weight[part][reach[part] >= edge + after - 1e-9] for part in parts)
            level = inside.sum()
            if level < 0.6 * earlier.sum() or outside.sum() > (0 if empty else level * after / before / DROP):
                continue
            trials = len(inside) - 1 + len(outside)  # the galaxy at the edge was chosen to be there
            expected = after / before * (1 if rising else FALL)
            if len(inside) and len(later := weight[ends[2] :]):  # fewer are seen where each stands for more
                expected *= min(inside.mean() / later.mean(), 1)
            share, count = expected / (1 + expected), len(outside)
            best = min(best, _Edge(bdtr(count, max(trials, count), share), count - share * trials, edge))
    return best


def _fades(mag: Floats, bright: Floats, faint: Floats, place: Floats) -> bool:
    """Say whether far galaxies are much brighter than near ones, at magnitudes where both should be complete."""
    low, high = np.quantile(bright, 0.75, method="lower"), np.quantile(faint, 0.1)
    box = (bright <= low) & (faint >= high) & (mag >= low) & (mag <= high)
    mag = mag[box][np.argsort(place[box])]
    third = len(mag) // 3
    if third < 10:
        return False
    near, far = mag[:third], mag[-third:]
    faint_far = int(np.count_nonzero(far >= np.median(near)))
    return faint_far < 0.5 * third / DROP and bdtr(faint_far, third // 2 + faint_far, 0.5) < CHANCE


def check(
    galaxies: Columns, stated: float, cuts: Mapping[str, Any], scale: float, fields: Sequence[str]
) -> list[str]:
    """Stop if the galaxies, or a large field's, end well short of their faint limits. Note it at the bright end.

    `stated` is the faint limit in magnitudes if all galaxies have one, and `scale` the flux column's unit in Jy.
    """
    rows = thin(size := len(galaxies["light"]))
    groups = {"": rows} | (large_fields(pick(galaxies["field"], rows), rows, fields) if fields else {})
    notes = [_check_group(galaxies, some, where, stated, cuts, scale) for where, some in groups.items()]
    for where, some in groups.items() if "mag" in cuts else ():
        limits = pick(galaxies["faint"], some) if "faint" in galaxies else np.array([stated])
        if not np.ptp(limits):
            _check_rounding(pick(galaxies["light"], some), limits[0], size * len(some) / len(rows), where)
    return notes[0]


def _check_group(
    galaxies: Columns, rows: Ints, where: str, stated: float, cuts: Mapping[str, Any], scale: float
) -> list[str]:
    """Do what `check` does for the galaxies in `rows`, which `where` names unless they stand for all."""
    some = rows[thin(len(rows), 1 << 14)]

    def column(key: str, default: float = 0.0) -> Floats:
        return pick(galaxies[key], some) if key in galaxies else np.full(len(some), default)

    def spelled(mag: float, fainter: bool) -> str:
        """Write an apparent magnitude as the user would give it, rounded outwards."""
        if "mag" in cuts:
            return f"{(math.ceil(100 * mag - 1e-3) if fainter else math.floor(100 * mag + 1e-3)) / 100:g}"
        return f"{10 ** (0.4 * (AB_ZERO - mag)) / scale:.3g}"

    mag, faint, bright = column("abs_mag"), column("abs_faint"), column("abs_bright", -np.inf)
    light, limit, weight = column("light"), column("faint", stated), column("weight", 1.0)
    depth = light - limit
    # Counts need not rise in a thin shell or a complete volume, where M says nothing of the distance.
    offset = light - mag
    rising = len(mag) > 2 and bool(np.cov(offset, mag)[0, 1] < -0.4 * offset.var() < -0.04)
    apparent = _cliff(depth, depth + faint - mag, weight, rising)
    absolute = _cliff(mag, faint, weight)
    if absolute.chance < CHANCE and absolute < apparent:
        raise InputError(
            f"The galaxies{where} end abruptly at M = {absolute.at:.2f} although fainter ones are within the limit, so the "
            f"catalogue seems cut in absolute magnitude. Say so with --abs-mag-range -99 {absolute.at:.2f}."
        )
    abrupt = apparent.chance < CHANCE
    if abrupt or (np.quantile(depth, 0.99) < -0.5 and _fades(mag, bright, faint, column("place"))):
        ranked = np.sort(depth)
        before, after = np.diff(np.searchsorted(ranked, apparent.at + np.array([-0.25, 0, 0.25]), "right"))
        # Counts that trail off are complete at most to their peak, the middle of the fullest half magnitude.
        fullest = np.argmax(np.arange(len(ranked)) - np.searchsorted(ranked, ranked - 0.5))
        edge = apparent.at if abrupt and after <= 0.03 * before else ranked[fullest] - 0.25
        option, given = flag(name := "mag_limit" if "mag" in cuts else "flux_limit"), cuts.get(name)
        harm = "The fit would take the missing galaxies for a falling faint end."
        if "faint" in galaxies or where:
            source = f"column {given!r}" if isinstance(given, str) else cuts.get("field_table", option)
            remedy = ", for each field in --field-table" if where else ""
            raise InputError(
                f"The galaxies{where} run out {-edge:.2f} mag short of the limits in {source}. {harm} "
                f"Give the limits to which the catalogue is complete{remedy}."
            )
        real = spelled(limit[0] + edge, fainter=True)
        raise InputError(
            f"{option} is {given:g}, but the galaxies start to run out at {real}. {harm} "
            f"Give the limit to which the catalogue is complete, such as {option} {real}."
        )

    if where or "bright" in galaxies:  # the note is about the whole catalogue, and a number for its limit
        return []
    top = _cliff(-light, mag - light - bright, weight, beyond=_BEYOND[:1])
    if top.chance < CHANCE:
        real = spelled(-top.at, fainter=False)
        remedy = f"If brighter ones were left out, give --bright-limit {real}"
        return [f"The galaxies start abruptly at {real}. {remedy}."]
    return []


def _check_rounding(mag: Floats, limit: float, size: float, where: str) -> None:
    """Stop if magnitudes are so coarsely rounded that the limit is off by enough to bias the fit by its error.

    A catalogue cut on rounded values really ends half a step beyond the last of them. `mag` is a sample of `size`.
    """
    values, counts = np.unique(mag.round(4), return_counts=True)
    # A last value with half the galaxies of the one before was cut before it was rounded, which is harmless.
    if len(values) < 3 or counts[-2] < 50 or counts[-1] < 0.75 * counts[-2]:
        return
    step = values[-1] - values[-2]
    real = values[-1] + step / 2
    misplaced = abs(real - limit) / step * counts[-1] * size / len(mag)
    if misplaced > 2 * math.sqrt(size) and limit - values[-1] < step:  # then the bias is about one error
        raise InputError(
            f"The magnitudes{where} are rounded to {step:.2g} and {counts[-1] / len(mag):.1%} of them are {values[-1]:g}, so "
            f"the catalogue really ends at {real:g}, not {limit:g}, which would bias the fit. Give --mag-limit {real:g}, or that limit in the table."
        )

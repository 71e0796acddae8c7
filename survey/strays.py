"""Galaxies that wrong redshifts make absurdly bright or faint.

Each tail of the observed absolute magnitudes of a real survey falls exponentially or faster, however long it is.
For an exponential tail of scale t, the spacings i (x_i - x_(i+1)) between ranked values are independent with mean
t. So the mean of the outermost j spacings, which is how far those j galaxies lie beyond the next on average, is
set against the mean of the spacings that follow. Their ratio has an F distribution.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..models.arrays import Floats, Ints, slices
from ..models.errors import InputError, name_rows
from .chance import binomial_tail
from .cosmology import LineOfSight
from .mixups import suggest_range
from .store import thin

TAIL = 4096  # outermost galaxies that are ranked exactly
SHARE = 0.1  # the most of a sample that can be strays
RATIO = 4.0  # the least factor between the two mean spacings
BASELINES = (30, 300)  # the least numbers of spacings that set the scale; each is tried
# Strays lie at least so many magnitudes out on average, number at least so many, and have at most this chance.
LEVELS = ((1.5, 2, 1e-4), (2.5, 1, 1e-4), (5.0, 1, 1e-3))
GAP = 2.5  # mag; an empty stretch this long sets a group apart, whatever the ratio
LOCAL = 1e-3  # below this redshift, 300 km/s, a spectrum is likely a star's and says nothing of distance


def _outermost(mag: Floats, sign: int) -> Ints:
    best = np.empty(0, np.intp)
    for part in slices(len(mag)):
        values = sign * mag[part]
        floor = (sign * mag[best]).min() if len(best) == TAIL else -np.inf
        best = np.concatenate([best, part.start + np.flatnonzero(values > floor)])
        if len(best) > TAIL:
            best = best[np.argpartition(sign * mag[best], -TAIL)[-TAIL:]]
    return best


def _detached(x: Floats, baseline: int, need_gap: bool) -> int:
    """How many of the falling values `x` stand apart from the rest."""
    if len(x) < 10:
        return 0
    gaps = -np.diff(x)
    total = np.concatenate([[0], np.cumsum(gaps * np.arange(1, len(x)))])
    outer = np.arange(1, max(int(SHARE * len(x)), 2) + 1)
    inner = np.minimum(np.maximum(outer, baseline), len(x) // 2)
    reach = total[outer] / outer
    scale = np.maximum((total[outer + inner] - total[outer]) / inner, 1e-3)
    suspect = gaps[outer - 1] >= GAP
    if not need_gap:
        suspect |= (reach >= LEVELS[0][0]) & (reach >= RATIO * scale)
    strength = outer * np.log1p(reach / scale)
    for i in np.flatnonzero(suspect)[np.argsort(-strength[suspect])][:64]:
        j, m = int(outer[i]), int(inner[i])
        chance = binomial_tail(j - 1, j + m - 1, j * reach[i] / (j * reach[i] + m * scale[i]))
        if any(reach[i] >= out and j >= least and chance < math.log(most) for out, least, most in LEVELS):
            # Ordinary galaxies only pad the group: it ends at its widest spacing.
            return 1 + int(np.argmax(gaps[:j] * outer[:j]))
    return 0


def _stars(mag: Floats, z: Floats, far: float) -> int:
    """How many of the faintest, in falling `mag`, are stars: too many at local redshifts, or far too faint.

    For any slope above -2, fewer galaxies lie within LOCAL than between it and twice as far.
    """
    local, shell = z < LOCAL, int(np.count_nonzero((z >= LOCAL) & (z < 2 * LOCAL)))
    if far < 2 * LOCAL or local.all() or not local[0]:
        return 0
    count = int(np.argmin(local))
    crowded = binomial_tail(shell, shell + int(local.sum()), 0.5) < math.log(1e-3)
    return count if crowded or mag[count - 1] - mag[count] >= 2 * GAP else 0


def check(galaxies: Mapping[str, NDArray[Any]], sight: LineOfSight) -> None:
    """Stop if some galaxies are far brighter or fainter than the rest allow, naming their rows."""
    mag, place = galaxies["abs_mag"], galaxies["place"]
    some = thin(len(mag))
    problems, strays = [], []
    low, high = -np.inf, np.inf
    for sign, word in ((-1, "bright"), (1, "faint")):
        # A few strays show among the outermost, and very many in a fair sample.
        for index in [some] if len(some) == len(mag) else [some, _outermost(mag, sign)]:
            index = index[np.argsort(-sign * mag[index], kind="stable")]
            # A nearby cluster or an upturn can lengthen the faint tail, so there its slope is no evidence.
            count = max(_detached(sign * mag[index], baseline, need_gap=sign > 0) for baseline in BASELINES)
            if sign > 0 and sight.cosmology is not None:
                count = max(count, _stars(mag[index], place[index], sight.far))
            if count:
                edge = mag[index[count]]
                break
        else:
            continue
        found = np.concatenate(
            [p.start + np.flatnonzero(sign * mag[p] > sign * edge) for p in slices(len(mag))]
        )
        found = found[np.argsort(-sign * mag[found], kind="stable")]
        low, high = (edge, high) if sign < 0 else (low, edge)
        strays.append(found)
        at = f"{place[found[0]]:.3g} Mpc" if sight.cosmology is None else f"z = {place[found[0]]:.3g}"
        problems.append(
            f"{name_rows(galaxies['row'][found].tolist())} would be absurdly {word} "
            f"(M = {mag[found[0]]:.1f} at {at}, while the rest end at {edge:.1f})"
        )
    if not problems:
        return

    option, noun = (
        ("--distance-range", "distances") if sight.cosmology is None else ("--z-range", "redshifts")
    )
    wild = place[np.concatenate(strays)]
    first, last = suggest_range(place[some][(mag[some] >= low) & (mag[some] <= high)])
    first, last = max(first, sight.near), min(last, sight.far)
    left = np.count_nonzero((wild >= first) & (wild <= last))
    cut = f"--abs-mag-range {max(low - 0.5, sight.abs_range[0], -99):.1f} "
    cut += f"{min(high + 0.5, sight.abs_range[1], 99):.1f}"
    remedy = f"Try {option} {first:g} {last:g}" if left <= 0.1 * len(wild) else f"Try {cut}"
    raise InputError(
        f"Wrong {noun} or magnitudes would distort the fit: {', and '.join(problems)}. {remedy}, or correct those rows."
    )

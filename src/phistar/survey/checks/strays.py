"""Galaxies that wrong redshifts make absurdly bright or faint.

Each tail of the observed absolute magnitudes of a real survey falls exponentially or faster, however long it is.
For an exponential tail of scale t, the spacings i (x_i - x_(i+1)) between ranked values are independent with mean
t. So the mean of the outermost j spacings, which is how far those j galaxies lie beyond the next on average, is
set against the mean of the spacings that follow. Their ratio has an F distribution.
"""

import numpy as np
from scipy.special import bdtr

from phistar.errors import InputError, name_rows
from phistar.numerics.arrays import Floats, Ints, pick, slices
from phistar.survey.checks.mixups import suggest_range
from phistar.survey.cosmology import LineOfSight
from phistar.survey.store import Columns, thin

TAIL = 4096  # outermost galaxies that are ranked exactly
SHARE = 0.1  # the most of a sample that can be strays
RATIO = 4.0  # the least factor between the two mean spacings
BASELINES = (10, 30, 300)  # the least numbers of spacings that set the scale; each is tried
# Strays lie at least so many magnitudes out on average, number at least so many, and have at most this chance.
LEVELS = ((1.5, 2, 1e-4), (2.5, 1, 1e-4), (5.0, 1, 1e-3))
GAP = 2.5  # mag; an empty stretch this long sets a group apart, whatever the ratio
FAINT_SCALE = 1.0  # mag; the faint tail of a flux-limited sample with a slope of -1.4
LOCAL = 1e-3  # below this redshift, 300 km/s, a spectrum is likely a star's and says nothing of distance
STAR_GAP = 6.0  # mag


def _outermost(mag: Floats, sign: int) -> Ints:
    """Return the positions of the TAIL faintest galaxies, or of the brightest if `sign` is -1."""
    best = np.empty(0, np.intp)
    for part in slices(len(mag)):
        values = sign * mag[part]
        floor = (sign * mag[best]).min() if len(best) == TAIL else -np.inf
        best = np.concatenate([best, part.start + np.flatnonzero(values > floor)])
        if len(best) > TAIL:
            best = best[np.argpartition(sign * mag[best], -TAIL)[-TAIL:]]
    return best


def _detached(x: Floats, baseline: int, faint: bool) -> int:
    """Count the first of the falling values `x` that stand apart from the rest.

    A nearby cluster or an upturn can lengthen the faint tail, so there only an empty stretch is evidence.
    """
    if len(x) < 10:
        return 0
    gaps = -np.diff(x)
    total = np.concatenate([[0], np.cumsum(gaps * np.arange(1, len(x)))])
    outer = np.arange(1, max(int(SHARE * len(x)), 2) + 1)
    inner = np.minimum(np.maximum(outer, baseline), len(x) // 2)
    reach = total[outer] / outer
    scale = np.maximum((total[outer + inner] - total[outer]) / inner, FAINT_SCALE if faint else 1e-3)
    suspect = gaps[outer - 1] >= GAP
    if not faint:
        suspect |= (reach >= LEVELS[0][0]) & (reach >= RATIO * scale)
    strength = outer * np.log1p(reach / scale)
    for i in np.flatnonzero(suspect)[np.argsort(-strength[suspect])][:64]:
        j, m = int(outer[i]), int(inner[i])
        chance = bdtr(j - 1, j + m - 1, j * reach[i] / (j * reach[i] + m * scale[i]))
        if any(reach[i] >= out and j >= least and chance < most for out, least, most in LEVELS):
            # Ordinary galaxies only pad the group: it ends at its widest spacing.
            return 1 + int(np.argmax(gaps[:j] * outer[:j]))
    return 0


def _crowded(z: Floats, far: float) -> bool:
    """Say whether too many redshifts are local. For slopes above -2, more lie between LOCAL and twice that."""
    local = sum(np.count_nonzero(z[part] < LOCAL) for part in slices(len(z)))
    both = sum(np.count_nonzero(z[part] < 2 * LOCAL) for part in slices(len(z)))
    return far >= 2 * LOCAL and bdtr(both - local, both, 0.5) < 1e-3


def _stars(mag: Floats, z: Floats, crowded: bool) -> int:
    """Count the stars at the start of the falling `mag`: they are local, and either too many or far too faint."""
    count = int(np.argmin(z < LOCAL))
    return count if count and (crowded or mag[count - 1] - mag[count] >= STAR_GAP) else 0


def check(galaxies: Columns, sight: LineOfSight) -> None:
    """Stop if some galaxies are far brighter or fainter than the rest allow, naming their rows."""
    mag, place = galaxies["abs_mag"], galaxies["place"]
    some = thin(len(mag))
    problems, strays = [], []
    low, high = -np.inf, np.inf
    for sign, word in ((-1, "bright"), (1, "faint")):
        # A few strays show among the outermost, and very many in a fair sample.
        for index in [some] if len(some) == len(mag) else [_outermost(mag, sign), some]:
            index = np.sort(index)
            mags, places = pick(mag, index), pick(place, index)
            order = np.argsort(-sign * mags, kind="stable")
            mags, places = mags[order], places[order]
            count = max(_detached(sign * mags, baseline, faint=sign > 0) for baseline in BASELINES)
            if sign > 0 and not sight.in_mpc:
                count = max(count, _stars(mags, places, _crowded(place, sight.far)))
            if count:
                edge, between = mags[count], mags[count - 1 : count + 1].mean()
                break
        else:
            continue
        beyond = [part.start + np.flatnonzero(sign * mag[part] > sign * between) for part in slices(len(mag))]
        found = np.concatenate(beyond)
        found = found[np.argsort(-sign * mag[found], kind="stable")]
        low, high = (edge, high) if sign < 0 else (low, edge)
        strays.append(found)
        at = f"{place[found[0]]:.3g} Mpc" if sight.in_mpc else f"z = {place[found[0]]:.3g}"
        problems.append(
            f"{name_rows(galaxies['row'][found].tolist())} would be absurdly {word} "
            f"(M = {mag[found[0]]:.1f} at {at}, while the rest end at {edge:.1f})"
        )
    if not problems:
        return

    option, noun = ("--distance-range", "distances") if sight.in_mpc else ("--z-range", "redshifts")
    wild = place[np.concatenate(strays)]
    first, last = suggest_range(place[some][(mag[some] >= low) & (mag[some] <= high)])
    first = max(first, sight.near) if high < np.inf or not sight.near > 1e-6 * sight.far else sight.near
    last = min(last, sight.far) if low > -np.inf else sight.far
    remedy = f"{option} {first:g} {last:g}"
    if np.mean((wild >= first) & (wild <= last)) > 0.5:  # their magnitudes are at fault, or no range helps
        ends = np.clip([low - 0.5, high + 0.5], *np.clip(sight.abs_range, -99, 99)).round(1)
        remedy = f"--abs-mag-range {ends[0]:g} {ends[1]:g}"
    harm = f"Wrong {noun} or magnitudes would distort the fit"
    raise InputError(f"{harm}: {', and '.join(problems)}. Try {remedy}, or correct those rows.")

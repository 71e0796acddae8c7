"""The lines in the (bright, faint) plane on which a survey's windows lie.

With fixed apparent limits every window has one width, unless a cut in absolute magnitude fixes one of its
ends. So nearly all windows lie on at most three lines, along which sums over galaxies are one-dimensional.
"""

from typing import NamedTuple

import numpy as np

from phistar.models.data.sample import Galaxies, Sample
from phistar.numerics.arrays import Bools, Floats

_SAME = 1e-12  # mag


class Line(NamedTuple):
    """Windows placed by one magnitude t, from `low` to `high`. An end is t plus its offset, or stays there."""

    bright: float
    faint: float
    bright_moves: bool
    faint_moves: bool
    low: float
    high: float

    def windows(self, t: Floats) -> tuple[Floats, Floats]:
        """Return the bright and faint limits at each t."""
        return self.bright + self.bright_moves * t, self.faint + self.faint_moves * t

    def position(self, galaxies: Galaxies) -> Floats:
        """Return the t of each galaxy's window."""
        return galaxies.faint if self.faint_moves else galaxies.bright

    def crossings(self, magnitudes: Floats) -> Floats:
        """Return every t at which an end of the window is at one of `magnitudes`."""
        ends = [(self.bright, self.bright_moves), (self.faint, self.faint_moves)]
        return np.concatenate([magnitudes - offset for offset, moves in ends if moves])

    def holds(self, galaxies: Galaxies) -> Bools:
        """Mark the galaxies whose windows lie on this line."""
        if self.bright_moves and self.faint_moves:
            return np.abs(galaxies.bright - galaxies.faint - self.bright) <= _SAME
        fixed: Bools = galaxies.bright == self.bright if self.faint_moves else galaxies.faint == self.faint
        return fixed


def window_lines(sample: Sample) -> tuple[list[Line], int]:
    """Return the lines that hold any of a sample's windows, and the number of windows scattered off them."""

    def census() -> tuple[list[Line], int]:
        lines = _candidates(sample)
        if len(lines) == 1:
            return lines, 0
        counts = [[np.count_nonzero(on) for on in sort_onto(lines, part)] for _, part in sample.chunks()]
        *on_lines, scattered = np.sum(counts, axis=0)
        return [line for line, count in zip(lines, on_lines, strict=True) if count], int(scattered)

    return sample.cached("lines", census)


def _candidates(sample: Sample) -> list[Line]:
    low, high = sample.low, sample.high
    fixed_bright = Line(low.bright, 0.0, False, True, low.faint, high.faint)
    if low.bright == high.bright:
        return [fixed_bright]
    widest, least = 0.0, high.bright
    for _, galaxies in sample.chunks():
        moving = galaxies.bright > low.bright
        widest = np.max(galaxies.faint - galaxies.bright, where=moving, initial=widest)
        least = np.min(galaxies.bright, where=moving, initial=least)
    sliding = Line(-widest, 0.0, True, True, low.faint, high.faint)
    return [sliding, fixed_bright, Line(0.0, high.faint, True, False, least, high.bright)]


def sort_onto(lines: list[Line], galaxies: Galaxies) -> list[Bools]:
    """Mark the galaxies of each line, and last the scattered ones that are on none."""
    left = np.ones(len(galaxies.mag), bool)
    masks = []
    for line in lines:
        masks.append(left & line.holds(galaxies) if left.any() else left)
        left = left & ~masks[-1]
    return [*masks, left]


def log_width(bright: Floats, faint: Floats) -> Floats:
    """Return ln of each window's width, or 0 for an open one."""
    return np.log(faint - bright, where=bright > -np.inf, out=np.zeros(len(faint)))


def sum_log_widths(sample: Sample) -> float:
    """Sum weight x `log_width` over the galaxies."""
    sums = (float((log_width(part.bright, part.faint) * part.weight).sum()) for _, part in sample.chunks())
    return sample.cached("log_widths", lambda: sum(sums)) if sample.two_limits else 0.0

"""The numbers of a mock's galaxies in narrow cells of magnitude, without drawing the galaxies.

Those whose windows round to the same run of cells form a group. Cutting every run at the midpoint of the whole
range, then at its quarters and so on, divides each group by one binomial draw, and equal runs merge. So a few
thousand draws give the exact multinomial counts of any number of galaxies.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phistar.models.data.sample import Sample
from phistar.models.likelihood.terms import Windows
from phistar.models.mocks.magnitudes import Cumulative
from phistar.numerics.arrays import Array, Floats, Ints, padded, slices, standard_size

_WIDEST = 0.05  # mag
_MARGIN = 1.0  # mag beyond the brightest galaxy; the first cell holds all that is brighter still


class Cells(NamedTuple):
    """The cell of each step of a `Cumulative`'s grid, the step's share of it, and each cell's mean count."""

    of_step: Ints
    shares: Floats
    expected: Floats


def _share(start: Floats, middle: Array, end: Floats) -> Floats:
    """Return the share of an interval's galaxies before a point, from ln N(<M) at its start, the point and its end."""
    whole = -np.expm1(np.minimum(start - end, -1e-300))
    return np.asarray(np.exp(middle - end) * -np.expm1(start - middle) / whole).clip(0, 1)


def _groups(sample: Sample, edges: Floats) -> tuple[Ints, Floats]:
    """List the distinct runs, as first edge x len(edges) + last edge, and the number of galaxies with each."""
    count, width = len(edges), edges[-1] - edges[-2]
    numbers = np.zeros(count**2)
    for _, galaxies in sample.chunks():
        first, last = (np.rint((limit - edges[0]) / width) for limit in (galaxies.bright, galaxies.faint))
        first = first.clip(0, count - 2)
        np.add.at(numbers, (first * count + np.maximum(last, first + 1)).astype(int), 1.0)
    return (runs := np.flatnonzero(numbers)), numbers[runs]


class Splits(NamedTuple):
    """The rounds of binomial draws that divide a sample's galaxies among the cells."""

    numbers: Array  # (groups,): the galaxies in each group before the first round
    shares: Array  # (rounds, groups): the chance that a galaxy falls in its group's brighter part
    parts: Array  # (rounds, 2, groups): the next round's group for the brighter part, and for the fainter

    @classmethod
    def of(cls, sample: Sample, truth: Cumulative) -> tuple["Splits", Cells]:
        low, high = max(sample.low.mag - _MARGIN, sample.low.bright), sample.high.faint
        count = standard_size(int((high - low) / _WIDEST), 256)
        edges = np.linspace(low, high, count + 1)
        runs, numbers = sample.cached("groups", lambda: _groups(sample, edges))
        edges[0] = max(sample.low.bright, truth.grid[0])
        logs, rounds = np.interp(edges, *truth), []
        expected: Array = numbers
        for bit in reversed(range(count.bit_length() - 1)):
            first, last = np.divmod(runs, count + 1)
            cut = (last - 1) >> bit << bit
            whole = cut <= first
            cut = np.where(whole, last, cut)
            share = np.where(whole, 1.0, _share(logs[first], logs[cut], logs[last]))
            halves = [first * (count + 1) + cut, np.where(whole, first, cut) * (count + 1) + last]
            runs, parts = np.unique(np.concatenate(halves), return_inverse=True)
            expected = np.bincount(parts, np.concatenate([share * expected, (1 - share) * expected]))
            if not bit:  # every run is one cell now
                parts[:] = (runs // (count + 1))[parts]
            rounds.append((share, parts.reshape(2, -1)))
        size = standard_size(max(count, *(len(share) for share, _ in rounds)), 1024)
        shares = np.array([padded(share, size, 0) for share, _ in rounds])
        parts = np.array([padded(part, size, 0) for _, part in rounds])

        # A step of the grid belongs to the cell that holds its middle.
        index = np.searchsorted(edges[1:-1], (truth.grid[1:] + truth.grid[:-1]) / 2).astype(np.int32)
        start, end = logs[index], logs[index + 1]
        before, after = (at.clip(start, end) for at in (truth.log_number[:-1], truth.log_number[1:]))
        steps = _share(start, after, end) - _share(start, before, end)
        steps /= np.maximum(np.bincount(index, steps), 1e-300)[index]
        cells = Cells(index, steps, np.bincount(runs // (count + 1), expected, count).astype(float))
        return cls(padded(numbers, size, 0.0), shares, parts), cells

    def draw(self, key: jax.Array) -> Array:
        """Draw one mock's count in each cell. Padding follows the cells."""

        def cut(numbers: Array, step: Any) -> tuple[Array, None]:
            key, share, parts = step
            brighter = jax.random.binomial(key, numbers, share)
            return jnp.zeros_like(numbers).at[parts].add(jnp.stack([brighter, numbers - brighter])), None

        keys = jax.random.split(key, len(self.shares))
        return jax.lax.scan(cut, self.numbers, (keys, self.shares, self.parts))[0]


def expected_numbers(truth: Cumulative, windows: Windows) -> Floats:
    """Return the mean number in each step of the grid. Summarised windows make it right only in smooth sums."""
    *limits, weight = windows.listed()
    starts, ends = (np.interp(limit, *truth)[:, None] for limit in limits)
    logs = truth.log_number[None, truth.grid <= windows.faint.max() + 0.01]
    before: Any = sum(
        weight[part] @ _share(starts[part], logs.clip(starts[part], ends[part]), ends[part])
        for part in slices(len(ends), 128)
    )
    return padded(np.diff(before), len(truth.grid) - 1, 0.0)

"""One stepwise fit in full: heights, covariance, upper limits and what the data leave unconstrained."""

import numpy as np

from ..models.arrays import Floats, Ints, slices
from ..models.binning import Binning, Layout
from ..models.sample import Sample
from ..models.stepwise import Stepwise, just_inside
from .criteria import make_fit
from .result import Fit
from .step_solver import StepSolution, solve_steps

_UPPER_LIMIT = -np.log(0.05)  # the expected count that gives none 5% of the time

# A vector over bins for each galaxy, as a sum of vectors that are constant below an index and zero from it on.
_Ramps = list[tuple[Ints, Floats]]


def _ramps(low: Floats, high: Floats, scale: Floats, size: int) -> _Ramps:
    """`scale` times the fraction of each bin that lies between two positions."""
    ramps = []
    for position, factor in (high, scale), (low, -scale):
        if position.any():
            index = np.minimum(position.astype(int), size - 1)
            ramps += [(index, factor * (index + 1 - position)), (index + 1, factor * (position - index))]
    return ramps


def _sum(ramps: _Ramps, size: int) -> Floats:
    corners = np.sum([np.bincount(index, value, size + 1) for index, value in ramps], axis=0)
    total: Floats = corners[:0:-1].cumsum()[::-1]
    return total


def _outer_sum(ramps: _Ramps, size: int) -> Floats:
    """The sum of each galaxy's vector times its transpose, without an N x K matrix."""
    corners = np.zeros((size + 1) ** 2)
    for part in slices(len(ramps[0][0])):
        for k, (row, left) in enumerate(ramps):
            for j, (column, right) in enumerate(ramps[: k + 1]):
                np.add.at(
                    corners, row[part] * (size + 1) + column[part], left[part] * right[part] / (1 + (j == k))
                )
    half: Floats = corners.reshape(size + 1, -1)[:0:-1, :0:-1].cumsum(0).cumsum(1)[::-1, ::-1]
    return half + half.T


def _window_masses(solution: StepSolution, masses: Floats) -> Floats:
    ticks, sums = np.arange(len(masses) + 1), np.r_[0, masses.cumsum()]
    low, high = np.interp([solution.terms.low, solution.terms.high], ticks, sums)
    return np.asarray(high - low)


def _polish(solution: StepSolution, weighted: bool) -> tuple[Floats, Floats, float]:
    """Take a last Newton step. Return ln(mass), its covariance, and what weights add to AIC's penalty."""
    layout, (counts, low, high, weight, _) = solution.layout, solution.terms
    masses, size = np.exp(solution.log_masses), len(counts)
    seen = _window_masses(solution, masses)
    expected = masses * _sum(_ramps(low, high, weight / seen, size), size)
    information = np.diag(expected) - np.outer(masses, masses) * _outer_sum(
        _ramps(low, high, weight**0.5 / seen, size), size
    )

    # The scale of each component is arbitrary, so hold its fullest bin.
    ends = np.cumsum([len(bins) for bins in layout.components])
    held = [part[counts[part].argmax()] for part in np.split(np.arange(size), ends[:-1])]
    free = np.ix_(*[np.delete(np.arange(size), held)] * 2)
    covariance = np.zeros((size, size))
    covariance[free] = np.linalg.inv(information[free])
    log_masses = solution.log_masses + covariance @ (counts - expected)
    if not weighted:
        return log_masses, covariance, 0.0
    slot = np.repeat(np.arange(size), layout.members[layout.bins])
    own = weight / masses[slot]
    scores = [(slot + 1, own), (slot, -own), *_ramps(low, high, -weight / seen, size)]
    ratio = covariance @ (np.outer(masses, masses) * _outer_sum(scores, size))
    return log_masses, ratio @ covariance, float(np.trace(ratio)) - (size - len(held))


def _exposures(sample: Sample, solution: StepSolution, masses: Floats) -> Floats:
    """The count that each bin would have for a unit mass, through the windows of the main component."""
    layout, galaxies = solution.layout, Binning.of(sample).galaxies
    rank, ticks = layout.galaxies(layout.components[0]), np.arange(len(layout.edges))
    low, high = (np.interp(limit[rank], layout.edges, ticks) for limit in (galaxies.bright, galaxies.faint))
    scale = galaxies.weight[rank] / _window_masses(solution, masses)[: len(rank)]
    covered = _sum(_ramps(low, high, np.ones(len(rank)), len(ticks) - 1), len(ticks) - 1) > 1e-6
    return _sum(_ramps(low, high, scale, len(ticks) - 1), len(ticks) - 1) * covered


def _notes(layout: Layout) -> list[str]:
    if len(layout.components) == 1:
        return []
    bins = np.concatenate(layout.components[1:])
    return [
        f"No galaxy's window ties {len(bins)} of the occupied bins, with {layout.members[bins].sum()} of the "
        "galaxies, to the rest. They are marked as unconstrained, and ln L is its supremum."
    ]


def fit_steps(model: Stepwise, sample: Sample) -> Fit:
    """Fit steps whose edges are placed. The heights are the fixed point of eq. 52."""
    edges = model.grid
    (solution,) = solve_steps(sample, [edges], exact=True, keep=lambda solution: solution)
    layout, widths, bins = solution.layout, np.diff(edges), len(edges) - 1
    log_masses, log_covariance, excess = _polish(solution, sample.weighted)

    excess += Binning.of(sample).overfit(layout)

    main = layout.components[0]
    masses = np.exp(log_masses)
    masses /= masses[: len(main)].sum()
    exposures = np.ones(bins) if layout.members.all() else _exposures(sample, solution, masses)
    empty = (layout.members == 0) & (exposures > 0)
    phi, upper_limits = np.full((2, bins), np.nan)
    phi[main], phi[empty] = masses[: len(main)] / widths[main], 0.0
    upper_limits[empty] = _UPPER_LIMIT / (exposures * widths)[empty]

    # Change from one bin held to a unit total.
    inner, share = log_covariance[: len(main), : len(main)], masses[: len(main)]
    with_total = inner @ share
    covariance = np.full((bins, bins), np.nan)
    covariance[np.ix_(main, main)] = np.outer(phi[main], phi[main]) * (
        inner - with_total[:, None] - with_total[None, :] + share @ with_total
    )
    notes = _notes(layout)
    if len(main) == 1:
        notes.append("No two bins are tied together, so the steps say nothing about the shape.")
    status = "not_converged" if not solution.converged else "singular" if len(main) == 1 else "converged"
    return make_fit(
        model,
        sample,
        status=status,
        params={"phi": phi},
        covariance=covariance,
        log_likelihood=solution.log_likelihood,
        n_params=bins - 1,
        penalty=bins - 1 + excess,
        notes=notes,
        details={
            "bins": bins,
            "edges": edges,
            "counts": layout.members,
            "constrained": ~np.isnan(phi),
            "upper_limits": upper_limits,
            "aic_eep": 2 * (bins + excess - solution.log_likelihood),
        },
    )


def constrained_sample(fit: Fit, sample: Sample) -> Sample:
    """The galaxies of which a fit gives the distribution: for steps, those in constrained bins."""
    if not isinstance(fit.model, Stepwise) or fit.counts[fit.constrained].sum() == len(sample):
        return sample
    bins = np.searchsorted(fit.edges[1:-1], just_inside(*sample.galaxies()[:3]), side="right")
    return sample.replaced(np.flatnonzero(fit.constrained[bins]))

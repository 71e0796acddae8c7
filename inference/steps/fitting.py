"""One stepwise fit in full: heights, covariance, upper limits and what the data leave unconstrained."""

from typing import Any

import numpy as np

from phistar.inference.criteria import make_fit, sandwich
from phistar.inference.result import StepsFit
from phistar.inference.steps.solver import StepSolution, StepSolver
from phistar.inference.steps.sums import window_sums
from phistar.models.data.sample import Sample
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.steps.binning import BinnedSample
from phistar.models.likelihood.steps.ranking import Ranking
from phistar.numerics.arrays import Floats

_UPPER_LIMIT = -np.log(0.05)  # the expected count that gives none 5% of the time
_SETTLED = 1e-4  # a step in ln(mass) after which ln L and the covariance need not be evaluated again
_MOST_STEPS = 50


def _polish(galaxies: Ranking, solution: StepSolution, weighted: bool) -> tuple[Any, Floats, Floats, float]:
    """Refine the summary's maximum by Newton's steps on the sum over galaxies, and return that solution.

    Also return the inverse Hessian and the covariance of ln(mass), and what unequal weights add to AIC's penalty.
    """
    occupancy = solution.grid.occupancy()
    counts, size = occupancy.counts, len(occupancy.counts)
    log_masses = solution.log_masses[:size]
    # The scale of each component is arbitrary, so hold its fullest bin.
    ends = np.cumsum([len(bins) for bins in occupancy.components])
    held = [part[counts[part].argmax()] for part in np.split(np.arange(size), ends[:-1])]
    free, covariance = np.ix_(*[np.delete(np.arange(size), held)] * 2), np.zeros((size, size))
    for _ in range(_MOST_STEPS):
        masses = np.exp(log_masses)
        sums = window_sums(galaxies, solution.grid, masses, 1 + weighted)
        expected = masses * sums.vector
        covariance[free] = np.linalg.inv((np.diag(expected) - np.outer(masses, masses) * sums.outer)[free])
        step = covariance @ (counts - expected)
        length = np.abs(step).max()
        log_masses = log_masses + step / max(length, 1)
        value = float(sums.log_likelihood + step @ (counts - expected) / 2)
        if not length > _SETTLED:
            break
    solution = solution._replace(log_masses=log_masses, log_likelihood=value, converged=length <= _SETTLED)
    if not weighted:
        return solution, covariance, covariance, 0.0
    robust, penalty = sandwich(covariance, np.outer(masses, masses) * sums.scores)
    return solution, covariance, robust, penalty - (size - len(held))


def _exposures(galaxies: Ranking, grid: BinnedSample, masses: Floats) -> Floats:
    """The count that each bin would have for a unit mass, through the windows of the main component."""
    edges, _, (main, *_), _ = grid.occupancy()
    # Every bin gets a slot, and the strays see only one more, which is dropped.
    size = len(edges) - 1
    ticks = np.minimum(np.arange(len(grid.ticks), dtype=float), size)
    grid = grid._replace(ticks=ticks, ends=np.broadcast_to([[size], [size + 1.0]], grid.ends.shape))
    in_bins = np.append(np.bincount(main, masses[: len(main)], size), 1.0)
    covered = np.diff(edges.clip(*grid.reach)) > 1e-6 * np.diff(edges)
    return np.asarray(window_sums(galaxies, grid, in_bins, 0).vector[:size] * covered)


def fit_steps(model: Stepwise, sample: Sample, solver: StepSolver) -> StepsFit:
    """Fit steps whose edges are placed. The heights are the fixed point of eq. 52."""
    edges, galaxies = model.grid, solver.windows.galaxies
    solution, inverse, log_covariance, excess = _polish(galaxies, solver.solve(edges), sample.weighted)
    occupancy, widths, bins = solution.grid.occupancy(), np.diff(edges), len(edges) - 1
    excess += solver.cautions.overfit(occupancy)

    main = occupancy.components[0]
    masses = np.exp(solution.log_masses)
    masses /= masses[: len(main)].sum()
    exposures = np.ones(bins) if occupancy.members.all() else _exposures(galaxies, solution.grid, masses)
    empty = (occupancy.members == 0) & (exposures > 0)
    phi, upper_limits = np.full((2, bins), np.nan)
    phi[main], phi[empty] = masses[: len(main)] / widths[main], 0.0
    upper_limits[empty] = _UPPER_LIMIT / (exposures * widths)[empty]

    def of_heights(matrix: Floats) -> Floats:
        """Change a covariance from ln(mass) with one bin held, to heights with a unit total."""
        inner, share = matrix[: len(main), : len(main)], masses[: len(main)]
        full = np.full((bins, bins), np.nan)
        with_total = inner @ share
        centred = inner - with_total[:, None] - with_total[None, :] + share @ with_total
        full[np.ix_(main, main)] = np.outer(phi[main], phi[main]) * centred
        return full

    notes = []
    if (untied := occupancy.bins[len(main) :]).size:
        notes.append(
            f"No galaxy's window ties {len(untied)} of the occupied bins, with {occupancy.members[untied].sum()} "
            "of the galaxies, to the rest. They are marked as unconstrained, and ln L is its supremum."
        )
    if len(main) == 1:
        notes.append("No two bins are tied together, so the steps say nothing about the shape.")
    status = "not_converged" if not solution.converged else "singular" if len(main) == 1 else "converged"
    return make_fit(
        StepsFit,
        sample,
        model=model,
        status=status,
        params={"phi": phi},
        covariance=(covariance := of_heights(log_covariance)),
        inverse_hessian=of_heights(inverse) if sample.weighted else covariance,
        log_likelihood=solution.log_likelihood,
        n_params=bins - 1,
        penalty=float(bins - 1 + excess),
        notes=tuple(notes),
        bins=bins,
        edges=edges,
        counts=occupancy.members,
        constrained=~np.isnan(phi),
        upper_limits=upper_limits,
        aic_eep=2 * (bins + excess - solution.log_likelihood),
    )

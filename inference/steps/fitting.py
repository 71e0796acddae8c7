"""One stepwise fit in full: heights, covariance, upper limits and what the data leave unconstrained."""

import numpy as np

from phistar.inference.criteria import make_fit
from phistar.inference.result import Fit
from phistar.inference.steps.solver import StepSolution, StepSolver
from phistar.inference.steps.sums import window_sums
from phistar.models.data.sample import Sample
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.steps.binning import Grid, Layout
from phistar.models.likelihood.steps.ranking import Ranking
from phistar.numerics.arrays import Floats

_UPPER_LIMIT = -np.log(0.05)  # the expected count that gives none 5% of the time
_SETTLED = 1e-4  # a step in ln(mass) after which ln L and the covariance need not be evaluated again
_MOST_STEPS = 50


def _polish(galaxies: Ranking, solution: StepSolution, weighted: bool) -> tuple[StepSolution, Floats, float]:
    """Newton's steps on the sum over galaxies. Also return ln(mass)'s covariance, and what weights add to AIC's penalty."""
    layout = solution.grid.layout()
    counts, size = layout.counts, len(layout.counts)
    log_masses = solution.log_masses[:size]
    # The scale of each component is arbitrary, so hold its fullest bin.
    ends = np.cumsum([len(bins) for bins in layout.components])
    held = [part[counts[part].argmax()] for part in np.split(np.arange(size), ends[:-1])]
    free, covariance = np.ix_(*[np.delete(np.arange(size), held)] * 2), np.zeros((size, size))
    for _ in range(_MOST_STEPS):
        masses = np.exp(log_masses)
        sums = window_sums(galaxies, solution.grid, masses, 1 + weighted)
        value = counts @ (log_masses - np.log(np.diff(layout.edges)[layout.bins])) - sums.log_mass
        expected = masses * sums.vector
        covariance[free] = np.linalg.inv((np.diag(expected) - np.outer(masses, masses) * sums.outer)[free])
        step = covariance @ (counts - expected)
        length = np.abs(step).max()
        log_masses, value = log_masses + step / max(length, 1), float(value + step @ (counts - expected) / 2)
        if not length > _SETTLED:
            break
    solution = solution._replace(log_masses=log_masses, log_likelihood=value, converged=length <= _SETTLED)
    if not weighted:
        return solution, covariance, 0.0
    ratio = covariance @ (np.outer(masses, masses) * sums.scores)
    return solution, ratio @ covariance, float(np.trace(ratio)) - (size - len(held))


def _exposures(galaxies: Ranking, grid: Grid, masses: Floats) -> Floats:
    """The count that each bin would have for a unit mass, through the windows of the main component."""
    edges, _, (main, *_), _ = grid.layout()
    # Every bin gets a slot, and the strays see only one more, which is dropped.
    size = len(edges) - 1
    ticks = np.minimum(np.arange(len(grid.ticks), dtype=float), size)
    grid = grid._replace(ticks=ticks, ends=np.broadcast_to([[size], [size + 1.0]], grid.ends.shape))
    in_bins = np.append(np.bincount(main, masses[: len(main)], size), 1.0)
    covered = np.diff(edges.clip(*grid.reach)) > 1e-6 * np.diff(edges)
    exposures: Floats = window_sums(galaxies, grid, in_bins, 0).vector[:size] * covered
    return exposures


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
    edges, solver = model.grid, StepSolver.of(sample)
    galaxies = solver.windows.galaxies
    solution, log_covariance, excess = _polish(galaxies, solver.solve(edges), sample.weighted)
    layout, widths, bins = solution.grid.layout(), np.diff(edges), len(edges) - 1
    excess += solver.cautions.overfit(layout)

    main = layout.components[0]
    masses = np.exp(solution.log_masses)
    masses /= masses[: len(main)].sum()
    exposures = np.ones(bins) if layout.members.all() else _exposures(galaxies, solution.grid, masses)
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


def constrained_count(fit: Fit) -> int:
    """The number of galaxies of which a fit gives the distribution: for steps, those in constrained bins."""
    return int(fit.counts[fit.constrained].sum()) if isinstance(fit.model, Stepwise) else fit.n_data


def constrained_sample(fit: Fit, sample: Sample) -> Sample:
    """Those galaxies."""
    if not isinstance(fit.model, Stepwise) or constrained_count(fit) == len(sample):
        return sample
    return sample.replaced(np.flatnonzero(fit.constrained[fit.model.own_bins(sample)]))

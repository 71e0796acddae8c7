"""The choice of the number of bins by AIC (Takeuchi 2000, section 3.1)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from phistar.inference.records import SizeScan
from phistar.inference.result import StepsFit
from phistar.inference.steps.fitting import fit_steps
from phistar.inference.steps.solver import StepSolution, StepSolver
from phistar.models.data.sample import Sample
from phistar.models.forms.stepwise import MAX_BINS, Stepwise, most_bins
from phistar.numerics.arrays import Array
from phistar.presentable import Result

if TYPE_CHECKING:
    import pandas as pd

_REFITS = 5  # with unequal weights, how many of the best grids get the exact penalty


def fit_stepwise(model: Stepwise, sample: Sample) -> StepsFit:
    """Fit the model's bins. If it has none, fit every number of them and return the best, with AIC for all in `scan`."""
    if model.bins:
        return fit_steps(model.resolve(sample), sample, StepSolver(sample))
    bins, solver = np.arange(2, min(most_bins(sample), MAX_BINS) + 1), StepSolver(sample)
    rounding = solver.cautions.rounding

    def summarise(solution: StepSolution) -> tuple[Array | float, float, Array]:
        excess = solver.cautions.rough_excess(solution.grid.occupancy()) if sample.weighted else 0.0
        return solution.log_likelihood, excess, solution.converged and solution.grid.ticks[-1] > 1

    values, excesses, usable = map(np.array, zip(*solver.scan(bins.tolist(), summarise), strict=True))
    penalties = bins - 1 + excesses
    # Bins that hold unequal numbers of the rounded values fit that pattern, which gains about
    # N (step / width)^2 / 6 in 2 ln L. Choose among those for which this is under half of AIC's penalty.
    most = bins[-1]
    if rounding:
        most = int(np.clip(6 * ((sample.high.mag - sample.low.mag) / rounding) ** 2 / len(sample), 2, most))
    fits = []
    for row in np.lexsort([penalties - values, ~usable, bins > most])[: _REFITS if sample.weighted else 1]:
        fits.append(fit_steps(Stepwise(bins[row]).resolve(sample), sample, solver))
        values[row], penalties[row] = fits[-1].log_likelihood, fits[-1].penalty
    best = min(fits, key=lambda fit: (fit.status != "converged", fit.aic))
    aic = 2 * (penalties - values)
    curve = SizeScan(bins=bins, log_likelihood=values, aic=aic, aic_eep=aic + 2, converged=usable)
    if most < bins[-1]:
        cause = f"The magnitudes are rounded to {rounding:.2g}. More than {most} bins would fit the rounding"
        best = best.noting([f"{cause}, so no more are chosen. The spline is a fairer yardstick."])
    elif best.bins == bins[-1]:
        limit = f"the most bins that {len(sample)} galaxies allow ({best.bins})"
        best = best.noting([f"AIC is least at {limit}: it has no minimum."])
    return replace(best, scan=curve)


@dataclass(frozen=True, repr=False)
class Scan(Result):
    """The stepwise fits for K = 2 ... min(2 sqrt N, N / 2) bins, of which `best` has the least AIC."""

    best: StepsFit

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each K: bins, log_likelihood, aic, aic_eep and converged."""
        import pandas as pd

        return pd.DataFrame(self.best.scan)

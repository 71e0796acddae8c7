"""The choice of the number of bins by AIC (Takeuchi 2000, section 3.1)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..models.binning import Binning, most_bins
from ..models.sample import Sample
from ..models.shown import Result
from ..models.stepwise import MAX_BINS, Stepwise
from .result import Fit
from .step_solver import StepSolution, solve_scan
from .steps import fit_steps

if TYPE_CHECKING:
    import pandas as pd

_REFITS = 5  # with unequal weights, how many of the best grids get the exact penalty


def scan_steps(sample: Sample) -> Fit:
    """Fit every number of bins and return the best, with the whole curve in `details["scan"]`."""
    bins = np.arange(2, min(most_bins(sample), MAX_BINS) + 1)
    binning = Binning.of(sample)
    squares = np.r_[0, np.cumsum(binning.galaxies.weight**2)] if sample.weighted else None

    def summarise(solution: StepSolution) -> tuple[float, float, bool]:
        layout, counts, penalty = solution.layout, solution.grid.counts, len(solution.layout.edges) - 2.0
        if squares is not None:  # the diagonal part of tr(J^-1 V), less the overall scale's
            excess = np.diff(squares[layout.starts])[layout.bins] / counts - 1
            penalty += excess.sum() - excess @ counts / len(sample) + binning.overfit(layout)
        return solution.log_likelihood, penalty, solution.converged and len(layout.components[0]) > 1

    values, penalties, usable = map(np.array, zip(*solve_scan(sample, bins.tolist(), summarise), strict=True))
    # Bins that hold unequal numbers of the rounded values fit that pattern, which gains about
    # N (step / width)^2 / 6 in 2 ln L. Choose among those for which this is under half of AIC's penalty.
    most = bins[-1]
    if binning.rounding:
        most = int(
            np.clip(6 * ((sample.high.mag - sample.low.mag) / binning.rounding) ** 2 / len(sample), 2, most)
        )
    fits = []
    for row in np.lexsort([penalties - values, ~usable, bins > most])[: _REFITS if sample.weighted else 1]:
        fits.append(fit_steps(Stepwise(bins[row]).resolve(sample), sample))
        values[row], penalties[row] = fits[-1].log_likelihood, fits[-1].penalty
    best = min(fits, key=lambda fit: (fit.status != "converged", fit.aic))
    aic = 2 * (penalties - values)
    curve = {"bins": bins, "log_likelihood": values, "aic": aic, "aic_eep": aic + 2, "converged": usable}
    notes = best.notes
    if most < bins[-1]:
        notes += (
            f"The magnitudes are rounded to {binning.rounding:.2g}. More than {most} bins would fit the rounding, "
            "so no more are chosen. The spline is a fairer yardstick.",
        )
    elif best.bins == bins[-1]:
        notes += (
            f"AIC is least at the most bins that {len(sample)} galaxies allow ({best.bins}): it has no minimum.",
        )
    return replace(best, notes=notes, details={**best.details, "scan": curve})


@dataclass(frozen=True, repr=False)
class Scan(Result):
    """The stepwise fits for K = 2 ... min(2 sqrt N, N / 2).

    Attributes:
        best: The fit with the least AIC.
    """

    best: Fit

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each K: bins, log_likelihood, aic, aic_eep and converged."""
        import pandas as pd

        return pd.DataFrame(self.best.scan)

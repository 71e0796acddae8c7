"""The choice of the number of bins by AIC (Takeuchi 2000, section 3.1)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..models.binning import Binning
from ..models.sample import Sample
from ..models.shown import Result
from ..models.stepwise import MAX_BINS, Stepwise, paper_edges
from .result import Fit
from .runtime import progress
from .step_solver import most_bins, solve_steps
from .steps import fit_steps

if TYPE_CHECKING:
    import pandas as pd

_REFITS = 5  # with unequal weights, how many of the best grids get the exact penalty


def scan_steps(sample: Sample) -> Fit:
    """Fit every number of bins and return the best, with the whole curve in `details["scan"]`."""
    bins = np.arange(2, min(most_bins(sample), MAX_BINS) + 1)
    grids = [paper_edges(sample.low.mag, sample.high.mag, k) for k in bins.tolist()]
    squares = np.r_[0, np.cumsum(Binning.of(sample).galaxies.weight ** 2)] if sample.weighted else None
    values, penalties, usable = np.zeros(len(bins)), bins - 1.0, np.zeros(len(bins), bool)
    solutions = progress(solve_steps(sample, grids, exact=False), "Scanning bin numbers", len(bins))
    for row, (layout, terms, _, value, converged) in enumerate(solutions):
        values[row], usable[row] = value, converged and len(layout.components[0]) > 1
        if squares is not None:  # the diagonal part of tr(J^-1 V), less the overall scale's
            excess = np.diff(squares[layout.starts])[layout.bins] / terms.counts - 1
            penalties[row] += excess.sum() - excess @ terms.counts / len(sample)

    fits = []
    for row in np.lexsort([penalties - values, ~usable])[: _REFITS if sample.weighted else 1]:
        fits.append(fit_steps(Stepwise(bins[row]).resolve(sample), sample))
        values[row], penalties[row] = fits[-1].log_likelihood, fits[-1].penalty
    best = min(fits, key=lambda fit: (fit.status != "converged", fit.aic))
    aic = 2 * (penalties - values)
    curve = {"bins": bins, "log_likelihood": values, "aic": aic, "aic_eep": aic + 2, "converged": usable}
    notes = best.notes
    if best.bins == bins[-1]:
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

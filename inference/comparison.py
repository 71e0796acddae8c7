"""The ranking of several models fitted to one sample."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from phistar.inference.crosschecks import CrossChecks
from phistar.inference.records import Calibration
from phistar.inference.result import JointFit, LuminosityFit, StepsFit, VarianceFit
from phistar.models.data.sample import Origin
from phistar.presentable import Result

if TYPE_CHECKING:
    import pandas as pd

CLOSE = 2.0  # in AIC
_LOO_COLUMNS = ("elpd_loo", "elpd_se", "p_loo", "elpd_diff", "elpd_diff_se", "pareto_k")


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """Fits of several models to one sample.

    Attributes:
        fits: Each model's fit by its name, in the order asked for.
        origin: The file, cuts, dropped rows and conventions.
        weighted: Whether the galaxies have unequal weights, so that AIC's penalty is tr(J^-1 V).
        checks: 1/Vmax, V/Vmax and C-minus, if asked for.
        variance: Cosmic variance from the counts in fields of known area.
        joint: The best form and those counts, fitted together.
        calibration: The distribution of Delta AIC in mocks, if asked for.
        posteriors: ArviZ trees by model name, and "joint", if asked for. They are saved apart.
    """

    fits: dict[str, LuminosityFit]
    origin: Origin
    weighted: bool = False
    checks: CrossChecks | None = None
    variance: VarianceFit | None = None
    joint: JointFit | None = None
    calibration: Calibration | None = None
    posteriors: dict[str, Any] = field(default_factory=dict)

    @property
    def n_galaxies(self) -> int:
        return next(iter(self.fits.values())).n_data

    @property
    def ranked(self) -> list[str]:
        """The converged fits, from the least AIC up. No other fit is ranked."""
        names = [name for name, fit in self.fits.items() if fit.status == "converged"]
        return sorted(names, key=lambda name: self.fits[name].aic)

    @property
    def best(self) -> str | None:
        return next(iter(self.ranked), None)

    @property
    def paper(self) -> dict[str, float] | None:
        """Eqs. 53, 61 and 62 of Takeuchi (2000), which count K parameters for K steps."""
        steps = self.fits.get("stepwise")
        if not {"schechter", "stepwise"} <= {*self.ranked} or not isinstance(steps, StepsFit):
            return None
        sty, eep = self.fits["schechter"].aic, steps.aic_eep
        return {"bins": steps.bins, "aic_sty": sty, "aic_eep": eep, "delta_aic": sty - eep}

    @property
    def verdict(self) -> str:
        """One sentence that names every converged model within 2 of the least AIC."""
        if not self.ranked:
            return "No model converged, so there is nothing to rank."
        best, *others = self.ranked
        if not others:
            reason = "was fitted" if len(self.fits) == 1 else "converged"
            return f"Only {best} {reason}, so there is nothing to compare it with."
        behind = {name: self.fits[name].aic - self.fits[best].aic for name in others}
        close = [name for name in others if behind[name] <= CLOSE]
        sentence = f"The data favour {best}"
        if close:
            sentence += f", but cannot tell it from {' or '.join(close)} (within {CLOSE:g} in AIC)"
        if rest := others[len(close) :]:
            sentence += f"; the next, {rest[0]}, is worse by {behind[rest[0]]:.1f} in AIC"
        return f"{sentence}."

    @property
    def rows(self) -> dict[str, dict[str, Any]]:
        """The rows of `table` as plain dictionaries, by model name."""
        order = [*self.ranked, *(name for name in self.fits if name not in self.ranked)]
        aic = np.array([self.fits[name].aic if name in self.ranked else np.nan for name in order])
        odds = np.exp((aic[0] - aic) / 2)  # Akaike's weights are these, scaled to add up to 1
        rows = {}
        for name, delta, weight in zip(order, aic - aic[0], odds / (np.nansum(odds) or 1), strict=True):
            fit = self.fits[name]
            rows[name] = {key: getattr(fit, key) for key in ("status", "n_params", "log_likelihood", "aic")}
            rows[name] |= {"delta_aic": float(delta), "weight": float(weight), "bic": fit.bic}
            if fit.goodness_of_fit:
                rows[name]["p_value"] = fit.goodness_of_fit["p_value"]
            rows[name] |= {key: value for key, value in (fit.loo or {}).items() if key in _LOO_COLUMNS}
        return rows

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each model, the best first. Fits that did not converge come last and get no weight."""
        import pandas as pd

        return pd.DataFrame(list(self.rows.values()), pd.Index(list(self.rows), name="model"))

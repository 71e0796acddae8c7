"""Whether draws can be trusted, in numbers and in words."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from phistar.inference.records import Diagnosis
from phistar.inference.result import Fit
from phistar.numerics.arrays import Array, Floats, Params

R_HAT, ESS = 1.01, 400


def summarise(draws: Params) -> dict[str, dict[str, Any]]:
    summary = {}
    for name, variable in draws.items():
        values = np.moveaxis(variable, (0, 1), (-2, -1))
        rows = values.reshape(-1, *values.shape[-2:])
        # An empty or unconstrained bin is not sampled.
        moves = np.ptp(rows, axis=(1, 2)) > 0
        r_hat, ess = np.full((2, len(rows)), np.nan)
        if moves.any():
            r_hat[moves] = array_stats.rhat(rows[moves])
            ess[moves] = array_stats.ess(rows[moves], method="bulk")
        low, high = np.quantile(rows, [0.158655, 0.841345], axis=(1, 2))
        columns = {"mean": rows.mean((1, 2)), "sd": rows.std((1, 2), ddof=1), "low": low, "high": high}
        columns |= {"r_hat": r_hat, "ess_bulk": ess}
        summary[name] = {key: column if values.ndim > 2 else column.item() for key, column in columns.items()}
    return summary


def column_of(summary: dict[str, dict[str, Any]], key: str) -> Floats:
    return np.concatenate([np.ravel(row[key]) for row in summary.values()])


def find_problems(fit: Fit, sampled: Params, reported: Params, diverging: Array) -> Iterator[str]:
    """Word each reason to distrust the draws, which are given both as `sampled` and as `reported`."""
    if frozen := " and ".join(name for name, draws in sampled.items() if (np.ptp(draws, axis=1) == 0).any()):
        yield f"A chain never moved in {frozen}. Check that the priors allow values that fit the data."
        return
    summary = summarise(reported)
    # Steps with one occupied bin have nothing to report.
    r_hat, ess = np.r_[1.0, column_of(summary, "r_hat")], np.r_[np.inf, column_of(summary, "ess_bulk")]
    if not fit.is_measurement:
        yield f"The fit's status is {fit.status}, so the posterior depends on the priors. Prefer a simpler model."
    if np.nanmax(r_hat) >= R_HAT:
        yield (
            f"The chains disagree (R-hat {np.nanmax(r_hat):.3f}, over {R_HAT}). Take more draws and warm-up; "
            "if that does not help, the data do not constrain this model."
        )
    if np.nanmin(ess) <= ESS:
        yield f"There are only {np.nanmin(ess):.0f} effective draws, under {ESS}. Take more draws."
    if diverging.any():
        yield (
            f"{diverging.sum()} of {diverging.size} transitions diverged, so part of the posterior may be missed. "
            "Give tighter priors, or use a simpler model."
        )


def diagnose(tree: xr.DataTree) -> Diagnosis:
    """Each parameter's mean, sd, central 68% interval, R-hat and bulk ESS, and any problems in words."""
    return {
        "summary": summarise({str(name): v.to_numpy() for name, v in tree["posterior"].data_vars.items()}),
        "divergences": int(tree["sample_stats"]["diverging"].sum()),
        "problems": json.loads(tree.attrs["problems"]),
    }

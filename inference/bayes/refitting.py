"""From a posterior, perhaps loaded from a file, back to its model and fit."""

from typing import Any

import xarray as xr

from phistar.errors import InputError
from phistar.inference.fit import fit as maximise
from phistar.inference.result import Fit
from phistar.models.data.sample import Sample
from phistar.models.forms.joint import Joint
from phistar.models.forms.parametric import Form
from phistar.models.forms.spline import Spline
from phistar.models.forms.stepwise import Stepwise
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.models.model import Model


def _named_model(tree: xr.DataTree) -> Model:
    name, best = tree.attrs["model"], tree["best_fit"]
    if name == "stepwise":
        return Stepwise(edges=best["edges"].to_numpy())
    if name == "spline":
        knots = best["knot"].to_numpy()
        return Spline(len(knots), span=(knots[0], knots[-1]))
    if name == "cosmic_variance":
        return CosmicVariance()
    kinds = Form.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    for kind in reversed(kinds):
        if name in (kind.class_name(), f"joint_{kind.class_name()}"):
            return kind() if name == kind.class_name() else Joint(kind())
    raise InputError(f"This posterior is of the form {name!r}. Define or import its class first.")


def fit_of(tree: xr.DataTree, data: Any) -> Fit:
    """The fit behind a posterior, which may have been loaded from a file."""
    if not isinstance(tree, xr.DataTree) or "best_fit" not in tree:
        raise InputError("Give the DataTree that phistar.posterior returned, and then its data.")
    value = float(tree["best_fit"]["log_likelihood"])
    key = ("sampled", tree.attrs["model"], value)
    fit = maximise(
        data.cached(key, lambda: _named_model(tree)) if isinstance(data, Sample) else _named_model(tree), data
    )
    if fit.n_data != tree.attrs["n_data"] or (
        isinstance(data, Sample) and abs(fit.log_likelihood - value) > 0.01
    ):
        raise InputError("This posterior was not sampled from these data.")
    return fit

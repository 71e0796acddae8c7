"""From a posterior, perhaps loaded from a file, back to its model and fit."""

from typing import Any
from weakref import WeakKeyDictionary

import xarray as xr

from phistar.errors import InputError
from phistar.inference.fit import fit as maximise
from phistar.inference.result import Fit
from phistar.models.data.sample import Sample
from phistar.models.forms.joint import Joint
from phistar.models.forms.parametric import Form
from phistar.models.model import Model
from phistar.models.registry import BUILT_IN

# The models that were sampled in this process, by name and ln L. A user's form may have settings that no tree holds.
_SAMPLED: WeakKeyDictionary[Sample, dict[tuple[str, float], Model]] = WeakKeyDictionary()


def remember(fit: Fit) -> None:
    """Let `fit_of` find this fit's model for as long as its sample lives."""
    if isinstance(fit.data, Sample):
        _SAMPLED.setdefault(fit.data, {})[fit.model.name, fit.log_likelihood] = fit.model


def _named_model(name: str, best: Any) -> Any:
    if name.startswith("joint_"):
        return Joint(_named_model(name.removeprefix("joint_"), best))
    forms = Form.__subclasses__()
    for kind in forms:
        forms += kind.__subclasses__()
    if name not in (kinds := BUILT_IN | {kind.class_name(): kind for kind in forms}):
        raise InputError(f"This posterior is of the form {name!r}. Define or import its class first.")
    if "knot" in best.coords:
        return kinds[name](best["knot"].size, span=best["knot"].to_numpy()[[0, -1]])
    return kinds[name](edges=best["edges"].to_numpy()) if "edges" in best else kinds[name]()


def fit_of(tree: xr.DataTree, data: Any) -> Any:
    """The fit behind a posterior, made again from its data."""
    if not isinstance(tree, xr.DataTree) or "best_fit" not in tree:
        raise InputError("Give the DataTree that phistar.posterior returned, and then its data.")
    name, value = tree.attrs["model"], float(tree["best_fit"]["log_likelihood"])
    galaxies = isinstance(data, Sample)
    known = _SAMPLED.get(data, {}).get((name, value)) if galaxies else None
    fit = maximise(known or _named_model(name, tree["best_fit"]), data)
    if fit.n_data != tree.attrs["n_data"] or (galaxies and abs(fit.log_likelihood - value) > 0.01):
        raise InputError("This posterior was not sampled from these data.")
    return fit

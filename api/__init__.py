"""Galaxy luminosity functions and cosmic variance: fit, compare and sample.

The public names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "InputError": "models.errors",
    "Sample": "models.sample",
    "Fields": "models.fields",
    "Form": "models.form",
    "Parameter": "models.parameters",
    "Magnitude": "models.parameters",
    "Schechter": "models.forms",
    "DoubleSchechter": "models.forms",
    "Saunders": "models.forms",
    "DoublePowerLaw": "models.forms",
    "Spline": "models.spline",
    "Stepwise": "models.stepwise",
    "CosmicVariance": "models.cosmic_variance",
    "read_catalog": "survey.catalog",
    "read_fields": "survey.field_table",
    "mock": "simulate",
    "Fit": "inference.result",
    "fit": "inference.fitting",
    "scan_bins": "inference.fitting",
    "compare": "inference.analysis",
    "load": "output.saved",
    "Joint": "models.joint",
    "estimate": "inference.shapes",
    "bootstrap": "inference.resampling",
    "goodness_of_fit": "inference.goodness",
    "profile_intervals": "inference.profile",
    "profile_contours": "inference.profile",
    "cross_checks": "inference.crosschecks",
    "diagnose": "inference.diagnostics",
    "plot_bands": "output.posterior_plots",
    "plot_corner": "output.posterior_plots",
    "plot_predictive": "output.posterior_plots",
    "write_report": "output.report",
    "posterior": "inference.posterior",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'phistar' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__

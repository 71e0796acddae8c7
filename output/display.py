"""Samples and results as text, as HTML for a notebook, and as figures."""

from typing import Any

from ..inference.result import Fit
from ..models.cosmic_variance import CosmicVariance
from ..models.sample import Sample
from .describe import describe
from .render import to_html, to_text
from .sections import Detail

MOST_ROWS = 80  # of a table on screen; files have them all
_TRACED = "Sample (inside a JAX transformation)"


def as_text(result: Any, detail: Detail = Detail.SCREEN) -> str:
    if isinstance(result, Sample) and not result.concrete:
        return _TRACED
    return to_text(describe(result, detail), MOST_ROWS)


def as_html(result: Any) -> str:
    if isinstance(result, Sample) and not result.concrete:
        return _TRACED
    return to_html(describe(result), MOST_ROWS)


def as_figure(result: Any) -> Any:
    """A scan's AIC against K, the fields of a cosmic-variance fit, or else the luminosity function."""
    from ..inference.scan import Scan
    from .canvas import for_notebooks
    from .curve_plots import plot_fits, plot_scan

    if isinstance(result, Scan):
        return plot_scan(result)
    if isinstance(result, Fit) and isinstance(result.model, CosmicVariance):
        from .variance_plot import plot_fields

        return for_notebooks(plot_fields(result))
    return plot_fits(result)

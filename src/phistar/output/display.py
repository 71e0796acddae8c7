"""Samples and results as text, as HTML for a notebook, and as figures."""

from typing import Any

from phistar.inference.result import VarianceFit
from phistar.inference.steps.scan import Scan
from phistar.models.data.sample import Sample
from phistar.output.text.describe import describe
from phistar.output.text.render import to_html, to_text
from phistar.output.text.sections import Detail

MOST_ROWS = 80  # the most rows of a table on screen; files have them all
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
    """Draw a scan's AIC against K, the fields of a cosmic-variance fit, or else the luminosity function."""
    from phistar.output.plots.canvas import for_notebooks
    from phistar.output.plots.fits import plot_fits, plot_scan
    from phistar.output.variance_plot import plot_fields

    if isinstance(result, VarianceFit):
        return for_notebooks(plot_fields(result))
    return plot_scan(result) if isinstance(result, Scan) else plot_fits(result)

"""A result as a folder: one self-contained web page, with its figures, tables and numbers as files beside it."""

import base64
import re
import tempfile
from collections.abc import Iterator, Mapping
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from phistar.errors import InputError
from phistar.inference.comparison import Comparison
from phistar.inference.density.binned import best_curve, drawable
from phistar.inference.result import Fit, LuminosityFit, StepsFit, VarianceFit
from phistar.inference.steps.scan import Scan
from phistar.numerics.devices import Device, progress, running_on
from phistar.output.files.folder import check_folder, publish
from phistar.output.files.saved import as_json
from phistar.output.text.describe import describe, fits_of
from phistar.output.text.describe_fits import scale_note
from phistar.output.text.render import html_table, to_ecsv, to_latex
from phistar.output.text.sections import Detail, printable

MOST_ROWS = 2000  # the most rows of a table on the page or in LaTeX; its ECSV file has them all
_PIXELS_PER_INCH = 115  # of a figure, as the page shows it
# The names that a report may use: those of any report, then those of a luminosity function's.
_TABLES = (
    "cosmic_variance shrunken_fields posterior batch",
    "sample models parameters densities goodness_of_fit loo calibration cross_checks joint joint_posterior "
    "variance_posterior curves steps_* knots_* scan_*",
)
_FIGURES = ("cosmic_variance corner_*", "luminosity_function aic_bins contours_* bands_* predictive_*")

_Files = dict[str, bytes]  # each file's contents, by its name
_Figures = Iterator[tuple[str, str, Any]]  # each figure's name, its caption, and the figure


def check_directory(directory: Any, variance: bool = False) -> None:
    """Stop unless a report, or with `variance` one on cosmic variance alone, could be written there."""
    patterns = ["report.html", "result.json", "posterior_*.nc"]
    for names, extensions in (_TABLES, ("ecsv", "tex")), (_FIGURES, ("pdf", "png")):
        stems = " ".join(names[: 1 if variance else 2]).split()
        patterns += [f"{stem}.{extension}" for stem in stems for extension in extensions]
    check_folder(_folder(directory), patterns)


def _folder(directory: Any) -> Path:
    if not str(directory):
        raise InputError(
            "The folder for the report has an empty name. Give one, or . for the current folder."
        )
    return Path(directory).expanduser()


def write_report(
    result: Fit | Scan | Comparison,
    directory: Any,
    command: str | None = None,
    *,
    posteriors: Mapping[str, Any] | None = None,
    device: Device = None,
) -> Path:
    """Write report.html, figures, tables and result.json in `directory`, and return the path of the page.

    An earlier report there is replaced as a whole, and only once the new one is ready. No other file is touched.

    Args:
        command: What made the result, to be shown on the page.
        posteriors: ArviZ trees by model name, besides those that a comparison holds.
    """
    import jinja2

    folder, files = _folder(directory), {"result.json": "".join(as_json(result)).encode()}
    check_folder(folder, [])
    first = next(iter(fits_of(result).values()))
    posteriors = {**getattr(result, "posteriors", {}), **(posteriors or {})}
    for name, tree in posteriors.items():
        _add(files, f"posterior_{name}", nc=_netcdf(tree))
    others = list(files)
    with running_on(device):
        sections, verdict = _add_tables(files, others, result, first)
        drawn = progress(_figures(result, posteriors), "Drawing figures")
        figures = [_add_figure(files, *each) for each in drawn]
    template = resources.files("phistar.output.files").joinpath("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(template).render(
        title="Cosmic variance" if isinstance(first, VarianceFit) else "Luminosity function",
        source=printable(first.origin.source),
        command=printable(command or ""),
        version=metadata.version("phistar"),
        verdict=verdict,
        sections=sections,
        figures=figures,
        others=others,
    )
    publish(folder, files | {"report.html": page.encode()})
    return folder / "report.html"


def _add(files: _Files, name: str, **contents: bytes) -> list[str]:
    """Add a file for each extension, under a safe name that none has yet, and return their names."""
    stem = re.sub(r"[^a-z0-9]+", "_", name.lower())[:80]
    while any(f"{stem}.{extension}" in files for extension in contents):
        stem += "_"
    added = {f"{stem}.{extension}": content for extension, content in contents.items()}
    files |= added
    return list(added)


def _netcdf(tree: Any) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        tree.to_netcdf(Path(scratch, "posterior.nc"), engine="h5netcdf")
        return Path(scratch, "posterior.nc").read_bytes()


def _add_tables(files: _Files, others: list[str], result: Any, first: Fit) -> tuple[list[Any], list[str]]:
    """Add the tables' files, and return the page's sections and its verdict.

    Every file repeats the conventions of the fit `first`. Those of tables not on the page are named in `others`.
    """
    conventions = {} if isinstance(first, VarianceFit) else first.origin.conventions
    meta = {key: printable(value) for key, value in {"source": first.origin.source, **conventions}.items()}
    stated = "; ".join(str(value) for key, value in conventions.items() if key != "volume")
    remarks = [f"Conventions: {stated}."] if len(conventions) > 1 else []
    sections, verdict = [], []
    for section in describe(result, Detail.DATA):
        shown, names = section.detail < Detail.DATA, []
        if section.name and section.rows:
            contents = {"ecsv": to_ecsv(section, meta).encode()}
            if shown and len(section.rows) <= MOST_ROWS:
                contents["tex"] = to_latex(section, remarks * section.headed).encode()
            names = _add(files, section.name, **contents)
        notes = list(map(printable, section.notes))
        if section.title == "Verdict":
            verdict = notes
        elif shown:
            about = {"title": printable(section.title), "warns": section.warns, "length": len(section.rows)}
            sections.append(about | {"table": html_table(section, MOST_ROWS), "notes": notes, "files": names})
        else:
            others += names
    return sections, verdict


def _add_figure(files: _Files, name: str, caption: str, figure: Any) -> dict[str, Any]:
    """Add a figure's PDF and PNG, and return what the page needs to show it."""
    from phistar.output.plots.canvas import encoded

    png = encoded(figure)
    figure.set_layout_engine("none")  # it is laid out now
    return {
        "files": _add(files, name, pdf=encoded(figure, "pdf"), png=png),
        "png": base64.b64encode(png).decode(),
        "caption": printable(caption),
        "width": round(_PIXELS_PER_INCH * figure.get_figwidth()),
    }


def _figures(result: Any, posteriors: Mapping[str, Any]) -> _Figures:
    from phistar.output.plots.contours import plot_contours
    from phistar.output.plots.fits import plot_fits, plot_scan
    from phistar.output.variance_plot import plot_fields

    fits = fits_of(result)
    first = next(iter(fits.values()))
    if any(map(drawable, fits.values())) or getattr(result, "checks", None):
        caption = "The converged fits, with 68% errors; unconstrained bins are left out."
        if first.density and first.density["cosmic_variance"]:
            caption += " The band includes cosmic variance, which the points' bars leave out."
        if best_curve(fits):
            caption += " Residuals set each bin against the reference's mean over it; triangles mark bins off the scale."
        yield "luminosity_function", f"{caption} {scale_note(first)}", plot_fits(result)
    if any(isinstance(fit, StepsFit) and fit.scan is not None for fit in fits.values()):
        yield "aic_bins", "AIC against the number of steps. Lines mark the other models.", plot_scan(result)
    for fit in first, getattr(result, "variance", None):
        if isinstance(fit, VarianceFit) and fit.data is not None and not fit.is_batch:
            label = None if fit is first else "density, arbitrary scale"
            caption = "The fields, and their distribution with and without errors."
            yield "cosmic_variance", caption, plot_fields(fit, label)
    for name, fit in fits.items():
        if isinstance(fit, LuminosityFit) and fit.data is not None and len(fit.profile or ()) > 1:
            yield f"contours_{name}", f"Profile likelihood of {name}.", plot_contours(fit)
    if posteriors:
        yield from _posterior_figures(fits | {"joint": getattr(result, "joint", None) or first}, posteriors)


def _posterior_figures(fits: dict[str, Any], posteriors: Mapping[str, Any]) -> _Figures:
    """Models with few parameters get a corner plot. The best and Schechter get bands and a predictive check."""
    from phistar.output.plots.posterior import corner_of, plot_bands, plot_predictive

    sampled = {name: fit for name, fit in fits.items() if name in posteriors and fit.data is not None}
    for k, (name, fit) in enumerate(sampled.items()):
        tree, sample = posteriors[name], fit.data
        if drawable(fit) and (k == 0 or name == "schechter"):
            yield f"bands_{name}", f"Posterior of {name}. {scale_note(fit)}", plot_bands(tree, sample)
            caption = f"Observed magnitudes among those drawn from the posterior of {name}, at each galaxy's limits."
            yield f"predictive_{name}", caption, plot_predictive(tree, sample)
        if getattr(fit.model, "parametric", True) or not fit.is_measurement:
            yield f"corner_{name}", f"Posterior and likelihood of {name}.", corner_of(tree, fit)

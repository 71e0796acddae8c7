"""What each command does. It gets the line that was typed, and the options that were given as keywords."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from phistar.inference.compare import choose_models, compare
from phistar.inference.fit import fit
from phistar.models.data.sample import Origin, Sample
from phistar.models.forms.built_in import Schechter
from phistar.models.likelihood.cosmic_variance import CosmicVariance
from phistar.numerics.devices import check_seed, find_device, running_on
from phistar.output.display import as_text
from phistar.output.files.report import check_directory, write_report
from phistar.output.files.saved import as_json
from phistar.output.text.describe import describe
from phistar.output.text.sections import Detail, printable
from phistar.survey.catalog import read_catalog

REPORT_MOCKS = 199  # for the goodness of fit under --out
DEMO_PARAMS = {"alpha": -1.2, "m_star": -20.5, "phi_star": 0.012}
DEMO_SURVEY: dict[str, Any] = {"z_range": (0.02, 0.2), "mag_limit": 17.6, "area": 200.0}
DEMO_OPTIONS = {"models": "schechter,double_power_law,spline,stepwise", "seed": 1}


def run(command: str, line: str, options: dict[str, Any]) -> None:
    """Refuse at once what would otherwise fail after the long work, and then do it."""
    device = find_device(options.get("device"))
    check_seed(options.get("seed", 0))
    if "out" in options:
        check_directory(options["out"], command == "variance")
    if command == "mock":
        from phistar.cli.mock_command import write_mock

        write_mock(**options)
        return
    with running_on(device):
        result, posteriors = {"demo": _demo, "fit": _fit, "variance": _variance}[command](options)
        try:
            _show(result, options)
        except BrokenPipeError:  # nobody reads what is printed, but the files are still wanted
            _report(result, posteriors, line, options)
            raise
        _report(result, posteriors, line, options)


def _show(result: Any, options: dict[str, Any]) -> None:
    if options.get("json"):
        for note in (note for each in describe(result, Detail.BRIEF) if each.warns for note in each.notes):
            print(printable(f"phistar: note: {note}"), file=sys.stderr)
        sys.stdout.writelines(as_json(result))
    else:
        print(as_text(result, Detail.BRIEF if "out" in options else Detail.SCREEN))
    sys.stdout.flush()


def _report(result: Any, posteriors: dict[str, Any], line: str, options: dict[str, Any]) -> None:
    if "out" in options:
        page = write_report(result, options["out"], line, posteriors=posteriors)
        print(printable(f"Wrote {page}, with its figures and tables."), file=sys.stderr)


def _taken_by(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Pick the options for which `function` has a keyword."""
    keywords = inspect.signature(function).parameters
    return {name: value for name, value in options.items() if name in keywords}


# A result, and the posteriors that it does not hold itself.
_Outcome = tuple[Any, dict[str, Any]]


def _compare(sample: Sample, options: dict[str, Any]) -> _Outcome:
    report = "out" in options
    mocks = options.get("gof", REPORT_MOCKS if report and not sample.weighted else 0)
    defaults = {"cross_checks": report, "goodness_of_fit": mocks}
    return compare(sample, **_taken_by(compare, defaults | options)), {}


def _fit(options: dict[str, Any]) -> _Outcome:
    choose_models(options.get("models"), options.get("bins"))
    return _compare(read_catalog(options["path"], **_taken_by(read_catalog, options)), options)


def _demo(options: dict[str, Any]) -> _Outcome:
    from phistar.cli.mock_command import listed
    from phistar.survey.mock import mock

    options = DEMO_OPTIONS | options
    table = mock(Schechter(), DEMO_PARAMS, **DEMO_SURVEY, **_taken_by(mock, options))
    sample = read_catalog(table, z="z", mag="mag", **DEMO_SURVEY)
    sample.origin = replace(sample.origin, source=f"a Schechter mock with {listed(DEMO_PARAMS)}")
    return _compare(sample, options)


def _variance(options: dict[str, Any]) -> _Outcome:
    from phistar.survey.field_values import read_fields

    columns = _taken_by(read_fields, options)
    fields = read_fields(options["path"], **columns)
    result = fit(CosmicVariance(reml=options.get("reml", False)), fields)
    posteriors = {}
    if options.get("posterior"):
        from phistar.inference.bayes.diagnostics import diagnose
        from phistar.inference.bayes.posterior import sample_fit

        draws = posteriors[result.model.name] = sample_fit(result, None, options.get("seed", 0))
        result = replace(result, posterior=diagnose(draws))
    return replace(result, origin=Origin(Path(options["path"]).name, cuts=columns)), posteriors

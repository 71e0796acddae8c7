"""One declaration gives the signatures, the docstrings, the command line and the manual."""

import inspect
import runpy
from pathlib import Path

import pytest

import phistar as ps
from phistar.cli.arguments import COMMANDS
from phistar.models.registry import COMPARED


@pytest.mark.parametrize(
    ("function", "command"), [(ps.read_catalog, "fit"), (ps.read_fields, "variance"), (ps.mock, "mock")]
)
def test_every_keyword_is_documented_and_is_an_option(function, command):
    keywords = inspect.signature(function).parameters
    assert all(f"    {name}: " in function.__doc__ for name in keywords)
    assert keywords.keys() - {"source"} <= COMMANDS[command].options.keys()


def test_the_help_lists_the_registered_models():
    assert f"of {', '.join(COMPARED)} (" in COMMANDS["fit"].options["models"].meaning


def test_the_manual_has_the_declared_options():
    script = runpy.run_path(Path(__file__).parents[2] / "docs" / "option_tables.py")
    page = script["PAGE"].read_text()
    assert "`--field-table FILE`" in page and script["with_tables"](page) == page, "run `make docs`"

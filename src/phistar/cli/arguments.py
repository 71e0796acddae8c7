"""The command line's options. Each has the name of the keyword that it becomes, and no default of its own."""

import argparse
import re
from typing import Any, NamedTuple, NoReturn

from phistar.errors import InputError
from phistar.survey import options as survey
from phistar.survey.options import RUNNING, SKY, STRUCTURE, Option, declared
from phistar.survey.parsing import flag

# argparse takes -0.2,1.1 or -1e3 for an option, unless it starts with a space.
_NEGATIVE = re.compile(r" ?-(\.?\d|inf$)", re.IGNORECASE)
_TYPES = {"N": int, "K": int, "X|COL": str, "COL": str, "DIR": str, "FILE": str, "NAME": str, "LIST": str}
_ALIASES = {"n": ["-n"], "gof": ["--goodness-of-fit"]}

_ANALYSIS = "analysis"
_MODELS = "schechter, double_schechter, saunders, double_power_law, spline, stepwise"
_MOCK = declared(survey.MockOptions)
_POSTERIOR = {"posterior": Option(_ANALYSIS, "", "Sample the posterior with NUTS")}
_RUN = {
    **{name: _MOCK[name] for name in ("device", "seed")},
    "out": Option(RUNNING, "DIR", "Write a report, figures, tables and result.json there"),
    "json": Option(RUNNING, "", "Print result.json instead of the tables, and the notes on stderr"),
}
_FIT = declared(survey.CatalogOptions) | {
    "density_range": Option(SKY, "A B", "The absolute magnitudes that quoted densities span (the galaxies')"),
    "models": Option(_ANALYSIS, "LIST", f"Some of {_MODELS} (all)"),
    "bins": Option(_ANALYSIS, "K", "The number of steps (chosen by AIC)"),
    "cross_checks": Option(_ANALYSIS, "", "Add 1/Vmax, V/Vmax and C-minus (on with --out)"),
    "gof": Option(_ANALYSIS, "N", "The number of goodness-of-fit mocks (0; with --out and no weights, 199)"),
    "calibrate": Option(_ANALYSIS, "N", "The number of mocks for the distribution of Delta AIC"),
    "bootstrap": Option(_ANALYSIS, "N", "The number of refits for bootstrap errors"),
    "profile": Option(_ANALYSIS, "", "Add profile-likelihood intervals, and with --out their contours"),
}
_REML = {"reml": Option(_ANALYSIS, "", "Maximise the restricted likelihood")}
_TRUTH = {
    "model": Option(STRUCTURE, "NAME", "A parametric form (schechter), or any model in --from (its best)"),
    "params": Option(STRUCTURE, "LIST", "Such as alpha=-1.2,m_star=-20.5; the others keep their defaults"),
    "from": Option(STRUCTURE, "FILE", "Take a saved result's model and parameters, but not its survey"),
}


class Command(NamedTuple):
    """What a command does, its options, and the name and meaning of any positional argument."""

    summary: str
    options: dict[str, Option]
    positional: tuple[str, str] | None = None


COMMANDS = {
    "demo": Command(
        "fit a mock survey that is made on the spot",
        _RUN | {"seed": Option(RUNNING, "N", "The seed of the mock and of every other random draw (1)")},
    ),
    "fit": Command(
        "compare luminosity functions on a redshift catalogue",
        _FIT | _POSTERIOR | _RUN,
        ("CATALOG", "a table with columns for distance and brightness: FITS, CSV, Parquet and others"),
    ),
    "variance": Command(
        "measure cosmic variance from a table of fields",
        declared(survey.FieldsOptions) | _REML | _POSTERIOR | _RUN,
        ("FIELDS", "a table with one row a field"),
    ),
    "mock": Command(
        "draw a mock survey and write it as a catalogue",
        _TRUTH | _MOCK | {"overwrite": Option(RUNNING, "", "Replace OUT if it exists")},
        ("OUT", "the file to write: .csv, .fits or .parquet"),
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        as_typed = message.replace("' -", "'-")  # `parse` puts a space before a negative number
        raise InputError(f"{as_typed}. See '{self.prog} --help'.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("phistar", version("phistar"))
        parser.exit()


def _text(word: str) -> str:
    return word.lstrip() if _NEGATIVE.match(word) else word


def _add(group: Any, name: str, values: str, meaning: str) -> None:
    flags, kind = [flag(name), *_ALIASES.get(name, [])], _TYPES.get(values, float)
    if not values:
        group.add_argument(*flags, action="store_true", help=meaning)
    elif " " in values:
        group.add_argument(*flags, nargs=2, type=float, metavar=tuple(values.split()), help=meaning)
    else:
        group.add_argument(*flags, type=_text if kind is str else kind, metavar=values, help=meaning)


def parse(words: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the command's name and the given options as keywords. The positional argument becomes `path`."""
    style: dict[str, Any] = {"allow_abbrev": False, "argument_default": argparse.SUPPRESS}
    parser = _Parser("phistar", description="Galaxy luminosity functions and cosmic variance.", **style)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, prog="phistar")
    for name, (summary, options, positional) in COMMANDS.items():
        usage = f"phistar {name} {positional[0] + ' ' if positional else ''}[options]"
        description = f"{summary.capitalize()}. Defaults are in brackets."
        command = commands.add_parser(name, help=summary, usage=usage, description=description, **style)
        if positional:
            command.add_argument("path", type=_text, metavar=positional[0], help=positional[1])
        titles = dict.fromkeys(option.group for option in options.values())
        groups = {title: command.add_argument_group(title) for title in titles}
        for keyword, option in options.items():
            _add(groups[option.group], keyword, option.values, option.meaning)
    spaced = [f" {word}" if _NEGATIVE.match(word) else word for word in words]
    found, unknown = parser.parse_known_args(spaced)
    given = vars(found)
    name = given.pop("command")
    if unknown:
        commands.choices[name].error(f"unrecognised arguments: {' '.join(unknown)}")
    return name, given

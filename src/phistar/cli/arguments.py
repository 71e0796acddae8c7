"""The command line's options. Each has the name of the keyword that it becomes, and no default of its own."""

import argparse
import re
import sys
from typing import Any, NoReturn

from phistar.errors import InputError

MODELS = "schechter, double_schechter, saunders, double_power_law, spline, stepwise"
# argparse takes -0.2,1.1 or -1e3 for an option, unless it starts with a space.
_NEGATIVE = re.compile(r" ?-(\.?\d|inf$)", re.IGNORECASE)
_TYPES = {"N": int, "K": int, "X|COL": str, "COL": str, "DIR": str, "FILE": str, "NAME": str, "LIST": str}

# Each option's values, as its help names them, and what it means.
_OPTIONS = {
    "z": ("COL", "redshift"),
    "cz": ("COL", "velocity in km/s"),
    "distance": ("COL", "luminosity distance in Mpc; space is then Euclidean"),
    "z-range": ("A B", "redshifts to keep"),
    "distance-range": ("A B", "distances to keep, in Mpc"),
    "mag": ("COL", "apparent magnitude"),
    "mag-limit": ("X|COL", "faint limit in magnitude"),
    "flux": ("COL", "flux density in Jy, which becomes an AB magnitude"),
    "flux-limit": ("X|COL", "faint limit in flux"),
    "bright-limit": ("X|COL", "bright limit, in the unit of the faint one"),
    "abs-mag-range": ("A B", "absolute magnitudes to keep; it also clips every window"),
    "k-correction": ("COL", "K-correction in mag"),
    "k-poly": ("LIST", "C0,C1,... of the K-correction C0 + C1 z + ..."),
    "evolution": ("Q", "M gains Q (z - Z0)"),
    "pivot": ("Z0", "the redshift about which --evolution acts"),
    "weight": ("COL", "1 / completeness"),
    "mag-error": ("SIGMA", "Gaussian error of every magnitude"),
    "h0": ("H0", "Hubble constant in km/s/Mpc (100)"),
    "omega-m": ("OMEGA", "matter density of a flat universe (0.3)"),
    "hdu": ("NAME", "number or name of the table, in a file that has several"),
    "area": ("DEG2", "the survey's square degrees, for phi_star and densities"),
    "density-range": ("A B", "absolute magnitudes over which densities are quoted (the galaxies')"),
    "field": ("COL", "each galaxy's field, for jackknife errors"),
    "field-area": ("X|COL", "square degrees of each field, for cosmic variance"),
    "regions": ("N", "instead of --field, split the sky into N regions of equal count"),
    "ra": ("COL", "right ascension for --regions, if its name is unusual"),
    "dec": ("COL", "declination likewise"),
    "models": ("LIST", f"some of {MODELS}, with commas (all)"),
    "bins": ("K", "number of steps (chosen by AIC)"),
    "cross-checks": ("", "1/Vmax, V/Vmax and C-minus (on with --out)"),
    "gof": ("N", "mocks for the goodness of fit (0; with --out and no weights, 199)"),
    "calibrate": ("N", "mocks for the distribution of Delta AIC"),
    "bootstrap": ("N", "refits for bootstrap errors"),
    "profile": ("", "profile-likelihood intervals, and with --out their contours"),
    "posterior": ("", "sample the posterior with NUTS"),
    "value": ("COL", "each field's measured value"),
    "error": ("COL", "its standard error"),
    "scale": ("NAME", "what those columns are: linear, ln or log10 (linear)"),
    "counts": ("COL", "instead of --value, whole counts, which may be zero"),
    "variance area": ("COL", "each field's area, with --counts"),
    "name": ("COL", "each field's label"),
    "reml": ("", "maximise the restricted likelihood"),
    "model": ("NAME", "a parametric form (schechter), or with --from any model in that result (its best)"),
    "params": ("LIST", "such as alpha=-1.2,m_star=-20.5; the rest keep their defaults"),
    "from": ("FILE", "take the model and its parameters from a saved result"),
    "n": ("N", "number of galaxies (5000; with --area and phi_star, a Poisson draw)"),
    "mock z-range": ("A B", "redshifts (0.01 0.2)"),
    "mock mag-limit": ("X", "faint limit in magnitude (17.6)"),
    "mock bright-limit": ("X", "bright limit in magnitude"),
    "fields": ("N", "number of fields of equal area (1)"),
    "sigma-v": ("SIGMA", "dispersion of ln(density) between the fields"),
    "clustering": ("SIGMA", "dispersion of ln(density) between 40 shells in redshift"),
    "overwrite": ("", "replace OUT if it exists"),
    "device": ("NAME", "cpu, gpu or a numbered one such as gpu:1 (JAX's default)"),
    "seed": ("N", "of every random draw (0)"),
    "demo seed": ("N", "of the mock and every other random draw (1)"),
    "out": ("DIR", "write a report, figures, tables and result.json there"),
    "json": ("", "print one JSON object instead of the tables"),
}
_RUN = {"running": "device seed out json"}
# Each command's summary, its positional argument, and its options by group.
_COMMANDS: dict[str, tuple[str, tuple[str, str] | None, dict[str, str]]] = {
    "demo": ("fit a mock survey that is made on the spot", None, _RUN),
    "fit": (
        "compare luminosity functions on a redshift catalogue",
        ("CATALOG", "a table: FITS, CSV, Parquet, ECSV, VOTable, HDF5, plain text and others"),
        {
            "distance (one column and its range are required)": "z cz distance z-range distance-range",
            "brightness (one column and its limit are required)": "mag mag-limit flux flux-limit bright-limit",
            "corrections and cuts": "abs-mag-range k-correction k-poly evolution pivot weight mag-error h0 "
            "omega-m hdu",
            "densities and fields": "area density-range field field-area regions ra dec",
            "analysis": "models bins cross-checks gof calibrate bootstrap profile posterior",
            **_RUN,
        },
    ),
    "variance": (
        "measure cosmic variance from a table of fields",
        ("FIELDS", "a table with one row a field"),
        {"columns": "value error scale counts area name hdu", "analysis": "reml posterior", **_RUN},
    ),
    "mock": (
        "draw a mock survey and write it as a catalogue",
        ("OUT", "the file to write: .csv, .fits or .parquet"),
        {
            "luminosity function": "model params from n",
            "survey": "z-range mag-limit bright-limit abs-mag-range k-poly evolution pivot mag-error h0 omega-m",
            "structure": "area fields sigma-v clustering",
            "running": "device seed overwrite",
        },
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.replace(chr(39) + ' -', chr(39) + '-')}. See '{self.prog} --help'.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        sys.stdout.write(f"phistar {version('phistar')}\n")
        parser.exit()


def _text(word: str) -> str:
    return word.lstrip() if _NEGATIVE.match(word) else word


def _add(group: Any, command: str, option: str) -> None:
    values, meaning = _OPTIONS.get(f"{command} {option}") or _OPTIONS[option]
    flags = [f"--{option}", *{"n": ["-n"], "gof": ["--goodness-of-fit"]}.get(option, [])]
    kind = _TYPES.get(values, float)
    if not values:
        group.add_argument(*flags, action="store_true", help=meaning)
    elif " " in values:
        group.add_argument(*flags, nargs=2, type=float, metavar=tuple(values.split()), help=meaning)
    else:
        group.add_argument(*flags, type=_text if kind is str else kind, metavar=values, help=meaning)


def parse(words: list[str]) -> tuple[str, dict[str, Any]]:
    """The command, and the options that were given as keywords. The positional argument is `path`."""
    style: dict[str, Any] = {"allow_abbrev": False, "argument_default": argparse.SUPPRESS}
    parser = _Parser("phistar", description="Galaxy luminosity functions and cosmic variance.", **style)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, prog="phistar")
    for name, (summary, positional, groups) in _COMMANDS.items():
        usage = f"phistar {name} {positional[0] + ' ' if positional else ''}[options]"
        description = f"{summary.capitalize()}. Defaults are in brackets."
        command = commands.add_parser(name, help=summary, usage=usage, description=description, **style)
        if positional:
            command.add_argument("path", type=_text, metavar=positional[0], help=positional[1])
        for title, options in groups.items():
            group = command.add_argument_group(title)
            for option in options.split():
                _add(group, name, option)
    found, unknown = parser.parse_known_args(
        [f" {word}" if _NEGATIVE.match(word) else word for word in words]
    )
    given = vars(found)
    name = given.pop("command")
    if unknown:
        commands.choices[name].error(f"unrecognised arguments: {' '.join(unknown)}")
    return name, given

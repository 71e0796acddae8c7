"""The `phistar` command: its entry point, and how it ends. Nothing heavy is imported until there is work."""

import atexit
import gc
import io
import os
import shlex
import sys
from collections.abc import Sequence

from phistar.cli.arguments import parse
from phistar.errors import InputError

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if argv is None:  # imports and tracing make millions of lasting objects, not worth searching for cycles
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if sys.stdout is None:
        return _fail("Standard output is closed. To discard the output, redirect it to /dev/null.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except InputError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("There is not enough memory. Ask for fewer bins, mocks or galaxies.")
    except KeyboardInterrupt:
        if argv is None:  # as a program, do not wait for threads that are still compiling or fitting
            os._exit(INTERRUPTED)
        return INTERRUPTED
    except OSError as error:
        if sys.stdout is sys.__stdout__:  # Python would flush it again as it exits, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return PIPE_CLOSED if isinstance(error, BrokenPipeError) else _fail(str(error))
    return status


def _run(words: list[str]) -> int:
    try:
        name, options = parse(words)
    except SystemExit as stop:  # after --help or --version
        return int(stop.code or 0)
    from phistar.cli.cache import compilation_cache
    from phistar.cli.commands import run

    with compilation_cache():
        run(name, shlex.join(["phistar", *words]), options)
    return 0


def _fail(message: str) -> int:
    from phistar.output.text.sections import printable

    print(f"phistar: error: {printable(' '.join(message.split()))}", file=sys.stderr)
    return BAD_INPUT

"""Open any supported table, judging a file by its content and not by its name."""

import bz2
import gzip
import lzma
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from phistar.errors import InputError
from phistar.survey.io import formats
from phistar.survey.io.columns import Table
from phistar.survey.io.text import text_table

HEAD = 1 << 18  # bytes in which a format must show itself
_COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_ASTROPY_TEXT = {
    "ecsv": rb"\A\W*%ECSV",
    "mrt": rb"(?m)^Byte-by-byte Description",
    "sextractor": rb"\A# +1 [A-Z_]+ .*\n# +\d+ [A-Z]",
    "ipac": rb"\A(\s*\\.*\n)*\s*\|.*\|\s*\n(\|.*\n){0,3}(?!\|)[^|\n]+(\n|\Z)",
}


@contextmanager
def open_table(
    source: Any, wanted: Sequence[str], hdu: Any = None, name: str = "the table"
) -> Iterator[Table]:
    """Open a path, an astropy Table or a DataFrame. A damaged file raises InputError, also while it is read.

    Args:
        source: The table.
        wanted: The columns that will be asked for. They help to find a header, or one table among several.
        hdu: The number or name of a table in a FITS, HDF5 or VOTable file.
        name: What messages call a table that is in memory.
    """
    if not isinstance(source, str | os.PathLike):
        if hdu is not None:
            raise InputError("--hdu picks a table in a file, but this table is in memory.")
        yield formats.memory_table(source, name)
        return
    path = Path(os.path.expanduser(source))
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{str(path)!r} {problem}. Give the path of a table.")
    with _damage(path):
        table = _open(path, wanted, hdu)

    def read(positions: list[int]) -> Iterator[list[Any]]:
        chunks = table.read(positions)
        while True:
            with _damage(path):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    yield replace(table, read=read)


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    """Word the libraries' errors, and silence their remarks on headers that depart from a standard."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own, with no common base
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path.name} cannot be read ({cause}). Check that it is a whole table.") from error


def _open(path: Path, wanted: Sequence[str], hdu: Any) -> Table:
    with path.open("rb") as file:
        magic = file.read(8)
    opener: Any = next((opener for start, opener in _COMPRESSED.items() if magic.startswith(start)), open)
    stream: formats.Stream = partial(opener, path, "rb")
    with stream() as content:
        head = content.read(HEAD)
    if head.startswith(b"SIMPLE  ="):
        return formats.choose(path.name, formats.fits_tables(path, stream), wanted, hdu)
    if magic.startswith(b"\x89HDF"):
        return formats.choose(path.name, formats.hdf5_tables(path), wanted, hdu)
    if re.match(rb"\W*<", head) and b"VOTABLE" in head:
        return formats.choose(path.name, formats.vo_tables(path, stream), wanted, hdu)
    if hdu is not None:
        raise InputError(
            f"--hdu picks a table in a FITS, HDF5 or VOTable file, and {path.name} is none of these."
        )
    if magic.startswith(b"PAR1"):
        return formats.parquet_table(path)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path.name} is a workbook or a zip archive. Save the sheet as CSV, or unpack it.")
    if head.count(0) > len(head) / 50:
        raise InputError(
            f"{path.name} is neither UTF-8 text nor FITS, Parquet or HDF5. If it is UTF-16, save it as CSV UTF-8."
        )
    for name, pattern in _ASTROPY_TEXT.items():
        if re.search(pattern, head):
            return formats.astropy_text_table(path, stream, name)
    return text_table(path.name, stream, wanted)

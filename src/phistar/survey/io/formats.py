"""The formats that describe their own columns: FITS, Parquet, HDF5, VOTable, and tables in memory."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from phistar.errors import InputError
from phistar.numerics.arrays import slices
from phistar.survey.io.columns import ROWS, Table, listed

Stream: TypeAlias = Callable[[], IO[bytes]]  # opens a file's content, decompressed
Choices: TypeAlias = list[tuple[tuple[str, ...], Table]]  # a file's tables, each with its number and name

BLOCK = 1 << 23  # bytes read at a time


def as_text(content: IO[bytes]) -> io.TextIOWrapper:
    """Decode UTF-8, with or without a byte-order mark. Other bytes stay distinct, as escapes."""
    return io.TextIOWrapper(content, encoding="utf-8-sig", errors="backslashreplace")


def choose(name: str, tables: Choices, wanted: Sequence[str], hdu: Any) -> Table:
    """Pick the table that the user named, or else the only one that has the wanted columns."""
    if not tables:
        raise InputError(f"{name} holds no table.")

    def titles(some: Choices) -> str:
        return listed([" ".join(keys).strip() for keys, _ in some])

    if hdu is not None:
        key = str(hdu).strip("/").casefold()
        found = [(keys, table) for keys, table in tables if key in map(str.casefold, keys)]
        if not found:
            raise InputError(f"{name} has no table {hdu!r}. Its tables are: {titles(tables)}.")
    else:
        scores = [sum(map(table.has, wanted)) for _, table in tables]
        found = [choice for choice, score in zip(tables, scores, strict=True) if score == max(scores)]
    if len(found) > 1:
        problem = f"{name} has several tables that could be meant: {titles(found)}"
        raise InputError(f"{problem}. Pick one with --hdu.")
    keys, table = found[0]
    return table if len(tables) == 1 else replace(table, name=f"{name}[{keys[0]}]")


def memory_table(source: Any, name: str) -> Table:
    """Wrap an astropy Table or a DataFrame, which messages will call `name`."""
    if hasattr(source, "colnames"):
        columns = list(source.columns.values())
        units = {key: str(getattr(source[key], "unit", None) or "") for key in source.colnames}
        return Table(name, source.colnames, lambda which: iter([[_plain(columns[i]) for i in which]]), units)
    if hasattr(source, "iloc") and hasattr(source, "columns"):

        def read(positions: list[int]) -> Iterator[list[Any]]:
            for part in slices(len(source), 16 * ROWS):
                series = [source.iloc[part, position] for position in positions]
                yield [np.ma.array(column.to_numpy(), mask=column.isna().to_numpy()) for column in series]

        return Table(name, [str(column) for column in source.columns], read)
    given = type(source).__name__
    raise InputError(f"The table must be a path, an astropy Table or a DataFrame, not {given}.")


def _plain(column: Any) -> Any:
    """Turn an astropy column or quantity into a NumPy array, masked if it was."""
    values = np.asarray(getattr(column, "unmasked", column))
    return np.ma.array(values, mask=np.asarray(column.mask)) if hasattr(column, "mask") else values


def astropy_text_table(path: Path, stream: Stream, format: str) -> Table:
    """Have astropy parse a whole ECSV, IPAC, SExtractor or machine-readable table."""
    from astropy.io import ascii

    with as_text(stream()) as text:
        return memory_table(ascii.read(text.read().splitlines(), format=format, guess=False), path.name)


def vo_tables(path: Path, stream: Stream) -> Choices:
    """List the tables of a VOTable file, numbered from 1."""
    from astropy.io import votable

    with stream() as content:
        document = votable.parse(io.BytesIO(content.read()), verify="ignore")
    return [
        ((str(number), table.name or ""), memory_table(table.to_table(use_names_over_ids=True), path.name))
        for number, table in enumerate(document.iter_tables(), 1)
    ]


def fits_tables(path: Path, stream: Stream) -> Choices:
    """List the tables of a FITS file, by extension."""
    from astropy.io import fits

    tables: Choices = []
    with fits.open(path, memmap=False) as hdus:
        for number, hdu in enumerate(hdus):
            if isinstance(hdu, fits.TableHDU):
                from astropy.table import Table as AstropyTable

                table = memory_table(AstropyTable.read(hdu), path.name)
            elif isinstance(hdu, fits.BinTableHDU):
                columns, header = list(hdu.columns), hdu.header
                record = hdu.columns.dtype.newbyteorder(">")
                if record.itemsize != header["NAXIS1"]:
                    raise ValueError("the columns do not add up to the width of a row")
                start = hdu.fileinfo()["datLoc"]
                read = partial(_fits_rows, stream, start, header["NAXIS2"], record, columns)
                table = Table(path.name, hdu.columns.names, read, {c.name: c.unit or "" for c in columns})
            else:
                continue
            tables.append(((str(number), hdu.name), table))
    return tables


def _fits_rows(
    stream: Stream, start: int, length: int, record: np.dtype[Any], columns: list[Any], positions: list[int]
) -> Iterator[list[Any]]:
    """Read a binary table's records in order. Astropy would map the whole file, or unpack all of it."""
    with stream() as content:
        content.seek(start)
        for part in slices(length, max(1, min(ROWS, BLOCK // record.itemsize))):
            size = (part.stop - part.start) * record.itemsize
            block = content.read(size)
            if len(block) < size:
                raise EOFError("the file ends before its last row")
            rows = np.frombuffer(block, record)
            yield [_fits_values(rows[columns[i].name], columns[i]) for i in positions]


def _fits_values(stored: Any, column: Any) -> Any:
    if column.format.format in "LXPQ":
        raise InputError(f"Column {column.name!r} holds flags or arrays, not one number or label a row.")
    values = stored
    if column.bscale in (None, 1) and column.bzero == 1 << 63:  # unsigned labels, which a float would merge
        values = stored.astype(np.uint64) ^ np.uint64(1 << 63)
    elif column.bscale not in (None, 1) or column.bzero not in (None, 0):
        values = stored.astype(np.float64) * (column.bscale or 1) + float(column.bzero or 0)
    if column.null is not None and stored.dtype.kind in "iu":
        values = np.ma.array(values, mask=stored == column.null)
    return values


def _yaml_units(lines: Sequence[str]) -> dict[str, str]:
    """Read the units from the header that astropy adds to Parquet and HDF5 files."""
    from astropy.table.meta import get_header_from_yaml

    return {column["name"]: column.get("unit", "") for column in get_header_from_yaml(lines)["datatype"]}


def _astropy_masks(table: Table) -> Table:
    """Apply the masks that astropy saves as columns of their own, beside data that look valid."""

    def read(positions: list[int]) -> Iterator[list[Any]]:
        names = [f"{table.columns[position]}.mask" for position in positions]
        masks = {i: table.columns.index(name) for i, name in enumerate(names) if name in table.columns}
        for chunk in table.read([*positions, *masks.values()]):
            for i, mask in zip(masks, chunk[len(positions) :], strict=True):
                chunk[i] = np.ma.array(np.asarray(chunk[i]), mask=np.asarray(mask))
            yield chunk[: len(positions)]

    return replace(table, read=read)


def parquet_table(path: Path) -> Table:
    """Open a Parquet file. Units come from astropy's header or from each field's metadata."""
    import pyarrow.parquet as pq

    schema = pq.read_schema(path)
    units = {field.name: (field.metadata or {}).get(b"unit", b"").decode() for field in schema}
    if header := (schema.metadata or {}).get(b"table_meta_yaml"):
        units |= _yaml_units(header.decode().splitlines())

    def read(positions: list[int]) -> Iterator[list[Any]]:
        names = [schema.names[position] for position in positions]
        # With a buffer and no read-ahead, even one huge row group is never held whole.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(ROWS, columns=names, use_threads=False):
                yield [batch.column(name) for name in names]

    return _astropy_masks(Table(path.name, schema.names, read, units))


def hdf5_tables(path: Path) -> Choices:
    """List the tables of an HDF5 file: datasets of records, and groups with a dataset for each column."""
    import h5py

    def read(where: str, names: Sequence[str], positions: list[int]) -> Iterator[list[Any]]:
        with h5py.File(path, "r") as file:
            node = file[where]
            select = node.fields if isinstance(node, h5py.Dataset) else node.__getitem__
            columns = [select(names[position]) for position in positions]
            if len({len(column) for column in columns}) > 1:
                raise InputError(f"The columns of {path.name} differ in length. Give columns of one table.")
            for part in slices(len(columns[0]), ROWS):
                yield [column[part] for column in columns]

    tables: Choices = []

    def visit(where: str, node: Any) -> None:
        if isinstance(node, h5py.Group):
            if "pandas_type" in node.attrs:
                remedy = "Pass pandas.read_hdf(...), or save as Parquet"
                raise InputError(f"{path.name} is a pandas store. {remedy}.")
            units = {
                name: np.asarray(item.attrs.get("unit", item.attrs.get("units", ""))).astype(str).item()
                for name, item in node.items()
                if isinstance(item, h5py.Dataset) and item.shape and not item.dtype.names
                if not name.endswith("__table_column_meta__")
            }
        elif isinstance(node, h5py.Dataset) and node.shape and node.dtype.names:
            header = node.file.get(f"{where}.__table_column_meta__")
            declared = {} if header is None else _yaml_units([line.decode() for line in header])
            units = {name: declared.get(name, "") for name in node.dtype.names}
        else:
            return
        if names := list(units):
            table = Table(path.name, names, partial(read, where, names), units)
            tables.append(((where.strip("/") or "/",), _astropy_masks(table)))

    with h5py.File(path, "r") as file:
        visit("/", file)
        file.visititems(visit)
    return tables

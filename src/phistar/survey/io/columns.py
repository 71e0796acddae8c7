"""A table as named columns that arrive in chunks, and the cells of a column as numbers or labels."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from phistar.errors import InputError
from phistar.numerics.arrays import Floats, Ints, slices

ROWS = 1 << 16  # in a chunk
# Cells that mean "no value", in lower case.
BLANKS = frozenset(
    "|nan|-nan|null|none|na|n/a|n.a.|<na>|#n/a|#div/0!|#value!|#num!|indef|\\n|?|.|-|--|---|...|"  # noqa: SIM905
    "\N{EN DASH}|\N{EM DASH}|\N{HORIZONTAL ELLIPSIS}".split("|")
)
NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
BRACKETED = re.compile(r"(.+?)\s*[(\[]([^()\[\]]+)[)\]]")  # such as "flux (mJy)"


class Labels(NamedTuple):
    """Cells as positions in a list of their distinct texts. The empty text stands for no value."""

    codes: Ints
    names: list[str]


@dataclass(frozen=True)
class Table:
    """An open table. Nothing but its header has been read.

    Attributes:
        name: The file's name, for messages.
        columns: The names of its columns.
        read: From positions in `columns` to chunks, each a list of NumPy or Arrow arrays in that order.
        units: The units that the file declares, by column.
        decimal_commas: The columns of text whose decimal mark is a comma.
        notes: What the user should know about the reading. Complete once every chunk has been read.
    """

    name: str
    columns: Sequence[str]
    read: Callable[[list[int]], Iterator[list[Any]]]
    units: Mapping[str, str] = field(default_factory=dict)
    decimal_commas: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)

    def has(self, wanted: str) -> bool:
        return bool(matches(wanted, self.columns))

    def find(self, wanted: str) -> str:
        """Return the column that the user means, as the file spells it."""
        found = matches(wanted, self.columns)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{self.name} has {len(found)} columns that could be {wanted!r}: {listed(found)}. "
                "Give the exact name, and rename any that share one."
            )
        raise InputError(f"{self.name} has no column {wanted!r}. Its columns are: {listed(self.columns)}.")

    def chunks(
        self, numeric: Mapping[str, str], text: Mapping[str, str]
    ) -> Iterator[tuple[int, dict[str, Floats], dict[str, Labels]]]:
        """Yield the number of rows so far, then numbers (NaN where missing) and labels, keyed as asked."""
        columns = list(dict.fromkeys([*numeric.values(), *text.values()]))
        start = 0
        for chunk in self.read([self.columns.index(column) for column in columns]):
            for part in slices(len(chunk[0]), ROWS):
                cells = {column: values[part] for column, values in zip(columns, chunk, strict=True)}
                numbers = {key: self._numbers(name, cells[name], start) for key, name in numeric.items()}
                yield start, numbers, {key: _labels(name, cells[name]) for key, name in text.items()}
                start += part.stop - part.start
        if not start:
            raise InputError(f"{self.name} has no rows of data.")

    def whole(
        self, numeric: Mapping[str, str], label: str | None, most: int
    ) -> tuple[dict[str, Floats], list[str]]:
        """Read a table of up to `most` fields: its numbers, keyed as asked, and any column of labels."""
        parts, labels = [], list[str]()
        for start, numbers, texts in self.chunks(numeric, {"label": label} if label else {}):
            parts.append(numbers)
            labels += [names[code] for codes, names in texts.values() for code in codes]
            if start + len(next(iter(numbers.values()))) > most:
                raise InputError(f"{self.name} has more than {most} rows. Give a table with one row a field.")
        return {key: np.concatenate([part[key] for part in parts]) for key in numeric}, labels

    def _numbers(self, column: str, cells: Any, start: int) -> Floats:
        comma = column in self.decimal_commas
        if not isinstance(cells, np.ndarray):
            cells = _from_arrow(cells, parse=not comma)
        cells = _flat(column, cells)
        if cells.dtype.kind in "fiu":
            with np.errstate(invalid="ignore"):  # signalling NaNs
                return np.asarray(np.ma.filled(cells.astype(np.float64, copy=False), np.nan))
        if cells.dtype.kind not in "OSUT":
            raise InputError(f"Column {column!r} holds {cells.dtype.name} values, not numbers.")
        values = np.empty(len(cells))
        for row, cell in enumerate(cells.tolist()):
            try:
                values[row] = parse_number(_text(cell), comma)
            except ValueError as error:
                where = f"Row {start + row + 1} of {self.name} has {_text(cell)[:40]!r} in column {column!r}"
                raise InputError(f"{where}, {error}") from None
        return values


def matches(wanted: str, columns: Sequence[str]) -> list[str]:
    """List the columns of that name: exactly, or else in any letter case, or else without a bracketed unit."""

    def fold(name: str) -> str:
        return " ".join(name.split()).casefold()

    def bare(name: str) -> str:
        return match[1] if (match := BRACKETED.fullmatch(name)) else name

    return (
        [name for name in columns if name == wanted]
        or [name for name in columns if fold(name) == fold(wanted)]
        or [name for name in columns if fold(bare(name)) == fold(wanted)]
    )


def listed(names: Sequence[str], most: int = 200) -> str:
    """Join names on one line, with any control characters escaped."""
    shown = [name if name.isprintable() else repr(name) for name in names[:most] if name]
    return ", ".join(name[:80] for name in shown) + (f" and {len(names) - most} more" if names[most:] else "")


def parse_number(cell: str, decimal_comma: bool = False) -> float:
    """Read one trimmed cell. The ValueError's text ends a sentence that names the cell."""
    cell = cell.lower()
    if cell in BLANKS:
        return np.nan
    cell = re.sub(r"(?<=[\d.,])d(?=[+-]?\d)", "e", cell.replace("\N{MINUS SIGN}", "-"))  # Fortran's 1.0D+3
    cell = re.sub(r"(?<=\d)[\xa0\u202f'](?=\d{3}(\D|$))", "", cell)  # these can only separate thousands
    mark, group = ",." if decimal_comma else ".,"
    if group in cell:
        if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+[{mark}]\d+", cell):
            cell = cell.replace(group, "")
        elif re.fullmatch(r"[+-]?[\d.,]+", cell):
            raise ValueError(
                f"where {group!r} could be a decimal mark or separate thousands. "
                "Save the file with decimal points and no thousands separators."
            )
    cell = cell.replace(mark, ".")
    if not re.fullmatch(NUMBER, cell):
        raise ValueError("which is not a number. Correct it, or leave the cell empty.")
    return float(cell)


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else str(cell).strip()


def _flat(column: str, cells: Any) -> Any:
    if cells.size != len(cells):
        width = cells.size // len(cells)
        raise InputError(f"Column {column!r} holds {width} values a row, but one is needed.")
    return cells.reshape(len(cells))


def _from_arrow(cells: Any, parse: bool) -> Any:
    """Bring an Arrow array into NumPy: as numbers if `parse` is set and Arrow can, and otherwise as objects."""
    import pyarrow as pa

    if pa.types.is_fixed_size_list(cells.type) and cells.type.list_size == 1 and not cells.null_count:
        cells = cells.flatten()
    if parse and not (pa.types.is_boolean(cells.type) or pa.types.is_temporal(cells.type)):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if pa.types.is_string(cells.type):
                import pyarrow.compute as pc

                cells = pc.ascii_trim_whitespace(cells)
            values = cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)
            # Through the buffers, because Arrow's own conversion imports pandas.
            valid, data = values.buffers()
            part = slice(values.offset, values.offset + len(values))
            numbers = np.frombuffer(data, np.float64, part.stop)[part]
            if not values.null_count:
                return numbers
            present = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[part]
            return np.where(present, numbers, np.nan)
    return np.fromiter(cells.to_pylist(), object, len(cells))


def _labels(column: str, cells: Any) -> Labels:
    if isinstance(cells, np.ndarray):
        cells = _flat(column, cells)
        data = np.ma.getdata(cells)
        if data.dtype.kind == "O":
            data = np.array([_text(cell) for cell in data.tolist()])
        distinct, index = np.unique(data, return_inverse=True)
        index[np.ma.getmaskarray(cells)] = len(distinct)
        names = [*distinct.tolist(), ""]
    else:
        import pyarrow as pa

        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        encoded = cells.dictionary_encode(null_encoding="encode")
        index = _from_arrow(encoded.indices, parse=True).astype(np.intp)
        names = encoded.dictionary.to_pylist()
    texts = (
        re.sub(r"^(\d+)\.0$", r"\1", _text(name)) for name in names
    )  # as pandas saves whole numbers with gaps
    return Labels(index, ["" if text.lower() in BLANKS else text for text in texts])

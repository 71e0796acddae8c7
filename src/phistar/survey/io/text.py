"""Delimited text: find the header and the separator in the first lines, then stream the rows through Arrow."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from phistar.errors import InputError
from phistar.survey.io.columns import BLANKS, Table, matches
from phistar.survey.io.formats import BLOCK, Stream, as_text
from phistar.survey.io.units import is_usual

HEAD_LINES = 5000  # in which the header must be
TRIAL_LINES = 100  # without '#', on which separators are tried
# A space stands for any run of spaces and tabs. Earlier ones win ties.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}

_NUMERIC = re.compile(r"[+\-\N{MINUS SIGN}]?[.,]?\d[\d.,]*([ed][+-]?\d+)?", re.IGNORECASE)
_COMMENT = r"[ \t]*#(?!N/A|DIV/0!|VALUE!|NUM!|REF!|NAME\?)"  # a spreadsheet's error cells are data
# A blank line, one of separators alone, or a rule that only lays the table out.
_RULE = re.compile(r'(?:[-= \t\xa0\x1a,;|+:]|"")*+|```.*')
_SUMMARY = r'(?i:"?(?:grand )?(?:totals?|sum|mean|average|median):?"?)[ \t,;|]'
# Whole lines, each with the newline before it. Most lines start with a digit, and are passed at once.
_NOT_DATA = re.compile(rf"\n(?![0-9])(?:{_COMMENT}|{_SUMMARY}).*")
_EMPTY = re.compile(rf"\n(?![0-9])(?:{_RULE.pattern})(?=\n)")


class _Layout(NamedTuple):
    separator: str
    columns: list[str]
    units: dict[str, str]
    start: int  # lines before the data
    rows: list[list[str]]  # the first ones
    score: tuple[int, bool, float]  # wanted columns found, several columns, share of rows that fit


def text_table(name: str, stream: Stream, wanted: Sequence[str]) -> Table:
    """Open a table separated by commas, semicolons, tabs, bars or white space."""
    lines, plain = [], 0
    with as_text(stream()) as text:
        for line in islice(text, HEAD_LINES):
            lines.append(line.rstrip("\n"))
            plain += not (re.match(_COMMENT, line) or _RULE.fullmatch(line.strip()))
            if plain == TRIAL_LINES:
                break
    if not plain:
        raise InputError(f"{name} has no rows of data. Lines that start with '#' are comments.")
    layouts = [layout for separator in SEPARATORS if (layout := _layout(lines, separator, wanted))]
    if not layouts:
        raise InputError(
            f"{name} has no header: no line above its first row of numbers gives one name to each column. "
            "Add one, with quotes around names that hold spaces."
        )
    layout = max(layouts, key=lambda layout: layout.score)
    notes: list[str] = []
    read = partial(_rows, name, stream, layout, notes)
    return Table(name, layout.columns, read, layout.units, _decimal_commas(layout), notes)


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").replace("\xa0", " ").strip()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _layout(lines: list[str], separator: str, wanted: Sequence[str]) -> _Layout | None:
    """Read the first lines with one separator, if a line above the first row of numbers can be the header."""
    cells = {i: _split(line, separator) for i, line in enumerate(lines) if not _RULE.fullmatch(line)}
    numeric = {  # for each line that is no comment, where it has numbers
        i: {position for position, cell in enumerate(row) if _NUMERIC.fullmatch(cell)}
        for i, row in cells.items()
        if not re.match(_COMMENT, lines[i])
    }
    tally = Counter(position for positions in numeric.values() for position in positions)
    usual = {position for position, count in tally.items() if 2 * count >= max(tally.values())}
    widths = [len(cells[i]) for i in numeric if numeric[i] or not tally]
    width = Counter(reversed(widths)).most_common(1)[0][0]

    def found(names: list[str]) -> int:
        return sum(bool(matches(column, names)) for column in wanted)

    headers: list[tuple[tuple[int, ...], int, list[str]]] = []
    for i, row in cells.items():
        if i not in numeric:
            comment = lines[i].lstrip(" \t#")
            readings = [_split(comment, separator), comment.replace(",", " ").split()]
            readings += [] if separator == " " else [row]  # where '#' can head a column of numbering
            readings = [names for names in readings if len(names) == width]
        elif len(row) == width and 2 * len(numeric[i] & usual) > len(usual) and not found(row):
            break  # titles and headers may hold a number or two, but not in most of the numeric columns
        else:
            readings = [row] if len(row) == width or found(row) else []
            if len(row) == width > 1 and not numeric[i] and BLANKS.isdisjoint(map(str.lower, row)):
                # A full row of names follows, so the comments so far were prose.
                headers = [header for header in headers if header[1] in numeric]
        for names in readings:
            # Among equals, a title lies above the header, and a row of units below it.
            hits = found(names)
            rank = (hits, len(names) == width, i in numeric, sum(map(bool, names)), i if hits else -i)
            headers.append((rank, i, names))
    if not headers or not (tally or len(numeric) == 1 or max(headers)[0][0]):
        return None
    best, last, columns = max(headers)

    below = [i for i in numeric if i > last]
    units: dict[str, str] = {}
    if below and not numeric[below[0]]:
        row = cells[below[0]]
        if any(cell.lower() not in BLANKS and cell[0] != "#" for i, cell in enumerate(row) if i in usual):
            last = below.pop(0)
            # VizieR underlines its units, and there brackets mean a logarithm.
            vizier = separator != " " and "".join(lines[last + 1 : last + 2]).startswith("--")
            units = dict(zip(columns, row if vizier else [_unbracketed(unit) for unit in row], strict=False))
    elif last + 1 in cells and last + 1 not in numeric:  # a comment can hold the units too
        row = [_unbracketed(cell) for cell in _split(lines[last + 1].lstrip(" \t#"), separator)]
        if len(row) == len(columns):
            units = {name: unit for name, unit in zip(columns, row, strict=True) if is_usual(unit)}
    rows = [cells[i] for i in below]
    if not any(columns[width:]) and not any(cell for row in rows for cell in row[len(columns) :]):
        columns = (columns + [""] * width)[:width]  # a separator ends only the header, or only the rows
    share = sum(len(row) == len(columns) for row in rows) / max(len(rows), 1)
    return _Layout(separator, columns, units, last + 1, rows, (best[0], len(columns) > 1, share))


def _unbracketed(unit: str) -> str:
    return unit[1:-1] if unit.startswith(("(", "[")) and unit.endswith((")", "]")) else unit


def _decimal_commas(layout: _Layout) -> frozenset[str]:
    """Name the columns with decimal commas. One whose own cells show no mark follows the rest of the file."""

    def marks(position: int) -> set[str]:
        cells = [row[position] for row in layout.rows if position < len(row)]
        last = [re.search(r"[.,](?=\d+([eEdD].*)?$)", cell) for cell in cells if _NUMERIC.fullmatch(cell)]
        return {m[0] for m in last if m and not re.fullmatch(r"\D?[1-9]\d{0,2}([.,]\d{3})+", m.string)}

    shown = [marks(position) for position in range(len(layout.columns))]
    overall = set().union(*shown)
    return frozenset(name for i, name in enumerate(layout.columns) if (shown[i] or overall) == {","})


def _single_spaces(block: bytes) -> bytes:
    """Leave one space between cells, and none at either end of a line. The block starts with a newline."""
    chars = np.frombuffer(block.replace(b"\t", b" ").replace("\xa0".encode(), b" "), np.uint8)
    repeated = (chars[1:] == ord(" ")) & (chars[:-1] <= ord(" "))
    return bytes(chars[1:][~repeated]).replace(b" \n", b"\n")


def _rows(
    name: str, stream: Stream, layout: _Layout, notes: list[str], positions: list[int]
) -> Iterator[list[Any]]:
    count = skipped = 0
    with as_text(stream()) as text:
        for _ in range(layout.start):
            text.readline()
        while block := text.read(BLOCK // 2):
            block += text.readline()
            if block.count('"') % 2:  # finish a quoted cell that spans lines
                for line in islice(text, TRIAL_LINES):
                    block += line
                    if line.count('"') % 2:
                        break
            block, removed = _NOT_DATA.subn("", f"\n{block}\n")
            skipped += removed
            data = _EMPTY.sub("", block).encode()
            data = _single_spaces(data) if layout.separator == " " else data[1:]
            if data:
                chunk = _parse(name, data, layout, positions, count)
                count += len(chunk[0])
                yield chunk
    if skipped:
        notes.append(f"Lines among the data that start with '#' or hold totals were not read: {skipped}.")


def _parse(name: str, data: bytes, layout: _Layout, positions: list[int], count: int) -> list[Any]:
    """Split whole lines into columns of text. `count` rows came before them."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    ragged = []

    def stop(row: Any) -> str:
        ragged.append(row)
        return "error"

    keys = [str(position) for position in positions]
    width, separator = len(layout.columns), layout.separator
    if b' "' in data and separator != " ":  # Arrow sees a quote only straight after the separator
        data = re.sub(rb'(?m)(?:^|(?<=[%b])) +"' % separator.encode(), b'"', data)
    numbered = [str(position) for position in range(width)]
    reading = arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=numbered)
    parsing = arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=stop)
    types = dict.fromkeys(keys, pa.string())
    converting = arrow_csv.ConvertOptions(column_types=types, include_columns=keys, strings_can_be_null=True)
    try:
        table = arrow_csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"Row {count + row.number} of {name} ({row.text[:60]!r}) has {row.actual_columns} cells between "
            f"{SEPARATORS[separator]}, but the header has {width}. Fill in missing cells (NaN will do), put quotes "
            f"around cells that hold {SEPARATORS[separator]}, and start lines of notes with '#'."
        ) from None
    if b'"' in data and len(table) < data.count(b"\n"):
        whole = [line for line in data.splitlines() if line.count(separator.encode()) >= width - 1]
        if len(whole) > len(table):
            start = next((line for line in whole if line.count(b'"') % 2), b"").decode()[:60]
            raise InputError(
                f"An open quote in {name} swallows the rows after {start!r}. Close or remove it."
            )
    return [table[key].combine_chunks() for key in keys]

"""What a catalogue's rows say about its fields, whether or not they pass the cuts."""

import re

import numpy as np

from phistar.errors import InputError
from phistar.numerics.arrays import Ints
from phistar.survey.field_table import FieldTable
from phistar.survey.io.columns import Labels
from phistar.survey.options import MAX_FIELDS
from phistar.survey.selection import Selection
from phistar.survey.store import Columns


class FieldCensus:
    """The fields, numbered as the field table lists them, or else in order of appearance.

    Attributes:
        areas: Each field's square degrees, as a column gives them; NaN where it has none.
        limits: The tightest "faint" and "bright" limit among each field's rows, in mag or Jy; NaN where it has none.
        objects: The number of each field's rows that have a distance or a brightness. Other rows only declare it.
    """

    def __init__(self, column: str, selection: Selection, table: FieldTable | None) -> None:
        self._column, self.selection, self.table = column, selection, table
        self._codes = {label: code for code, label in enumerate(table.labels if table else [])}
        self.areas, self.objects = np.full(MAX_FIELDS, np.nan), np.zeros(MAX_FIELDS, int)
        self.limits = {key: np.full(MAX_FIELDS, np.nan) for key in ("faint", "bright")}

    def add(self, labels: Labels, chunk: Columns, start: int) -> Ints:
        """Take in a chunk that follows `start` rows, and return the number of each row's field, or -1 for none."""
        codes, selection = np.full(len(labels.names), -1, np.int32), self.selection
        for position in np.flatnonzero(np.bincount(labels.codes)):
            if (name := labels.names[position]) and not re.fullmatch(r"-99+(\.[09]*)?", name):
                if self.table and name not in self._codes:
                    raise InputError(
                        f"Row {start + int(np.argmax(labels.codes == position)) + 1} is in field {name!r}, which "
                        f"{self.table.name} does not list. Add the field there, or correct or remove its rows."
                    )
                codes[position] = self._codes.setdefault(name, len(self._codes))
        if len(self._codes) > MAX_FIELDS:
            problem = f"Column {self._column!r} has more than {MAX_FIELDS} different labels"
            raise InputError(f"{problem}, the most that --field takes.")
        index, converted = codes[labels.codes], selection.converted(chunk)
        real = selection.is_real("place", chunk["place"]) | selection.is_real("light", chunk["light"])
        self.objects += np.bincount(index[real & (index >= 0)], minlength=MAX_FIELDS)
        for key in self.limits.keys() & chunk.keys():
            known = (index >= 0) & selection.is_real(key, chunk[key])
            selection.tightest(key).at(self.limits[key], index[known], converted[key][known])
        if (areas := converted.get("field_area")) is not None:
            rows = np.flatnonzero((index >= 0) & (areas > 0) & np.isfinite(areas))
            new = rows[np.isnan(self.areas[index[rows]])][::-1]
            self.areas[index[new]] = areas[new]
            for row in rows[~np.isclose(areas[rows], self.areas[index[rows]], rtol=1e-6, atol=0)][:1]:
                raise InputError(
                    f"Row {start + row + 1} gives field {self.names[index[row]]!r} an area of {areas[row]:g}, "
                    f"but an earlier row gives {self.areas[index[row]]:g}. A field has one area: correct the row."
                )
        return index

    @property
    def names(self) -> list[str]:
        return list(self._codes)

    def natural_order(self) -> Ints:
        """Return the fields' numbers in the order that puts 'G9' before 'G12'."""
        spellings: dict[str, str] = {}
        for name in (names := sorted(self._codes, key=_natural)):
            if (other := spellings.setdefault(" ".join(name.casefold().split()), name)) != name:
                both = f"both {other!r} and {name!r}"
                raise InputError(f"Column {self._column!r} has {both}. Spell each field in one way.")
        return np.array([self._codes[name] for name in names], np.intp)


def _natural(name: str) -> list[tuple[int, str]]:
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]

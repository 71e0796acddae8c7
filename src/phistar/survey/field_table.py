"""`field_table=`: a survey declared with one row a field, whether or not the field holds a galaxy."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from phistar.errors import InputError, name_rows
from phistar.models.data.survey import FULL_SKY
from phistar.numerics.arrays import Bools, Floats
from phistar.survey.io import units
from phistar.survey.io.columns import listed
from phistar.survey.io.opening import open_table
from phistar.survey.options import MAX_FIELDS
from phistar.survey.selection import placeholders

# Names that sound like a limit or a range. Passing over such a column would leave the densities wrong.
_SUSPECT = re.compile(
    r".*(lim(?!b)|depth|faint|bright|cut).*|(z.*|cz|[drm]|dist.*|mag.*|redshift|flux.*)[\W_]*(min|max|lo|low|hi|high)"
    r"|(min|max)(?![\W_]*(ra|dec)$).*"
)


class FieldTable(NamedTuple):
    """The declared fields.

    Attributes:
        name: The file's name.
        labels, areas: Each field's label and square degrees.
        cuts: Those of "faint" and "bright" (in mag or Jy) and "near" and "far" that it gives; NaN in a blank cell.
    """

    name: str
    labels: list[str]
    areas: Floats
    cuts: dict[str, Floats]

    @property
    def extent(self) -> tuple[float, float] | None:
        """The range of distance that covers every field, if each has its own."""
        near, far = (self.cuts.get(end, np.full(1, np.nan)) for end in ("near", "far"))
        return (float(near.min()), float(far.max())) if np.isfinite(near + far).all() else None


def read_field_table(
    source: Any, light: str, in_mpc: bool, scale: float = 1.0, label: str = "field"
) -> FieldTable:
    """Read the table for a catalogue of "mag" or "flux". Flux limits without a unit have the `scale` of the fluxes."""
    place, unit = "distance" if in_mpc else "z", "mag" if light == "mag" else "Jy"
    known = {"area": ("area", "deg2"), "faint": (f"{light}_limit", unit), "bright": ("bright_limit", unit)}
    known |= {"near": (f"{place}_min", "Mpc" * in_mpc), "far": (f"{place}_max", "Mpc" * in_mpc)}
    with open_table(source, ["field", "area"], name="the field table") as table:
        label = table.find(label if table.has(label) else "field")
        found = {
            key: table.find(name) for key, (name, _) in known.items() if key == "area" or table.has(name)
        }
        for column in table.columns:
            if column not in (label, *found.values()) and _SUSPECT.fullmatch(column.lower()):
                raise InputError(
                    f"Column {column!r} of {table.name} would be ignored, but looks like a limit. Remove it, or "
                    f"give it one of the names {listed([name for name, _ in known.values()][1:])}."
                )
        cells, labels = table.whole(found, label, MAX_FIELDS)

    def refuse(bad: Bools, problem: str) -> None:
        if bad.any():
            rows = name_rows((np.flatnonzero(bad) + 1).tolist())
            raise InputError(f"In {rows} of {table.name}, {problem}.")

    refuse(np.array(labels) == "", "the field has no label")
    repeats = Counter(labels)
    refuse(np.array([repeats[name] > 1 for name in labels]), "the label is repeated. Give each field one row")
    refuse((cells["area"] <= 0) | ~np.isfinite(cells["area"]), "the area is missing or not above 0")
    for key, column in found.items():
        values, limit = cells[key], key in ("faint", "bright")
        bad = placeholders("mag" if limit and light == "mag" else "limit", values) & np.isfinite(values)
        bad |= values < 0 if not limit else (values <= 0) & (light == "flux")
        remedy = "Correct it, or leave it blank"
        refuse(bad, f"column {column!r} has a placeholder or an impossible value. {remedy}")
        factor = units.factor(table, column, known[key][1], column)
        cells[key] = values * (factor or (scale if limit else 1.0))
    if "near" in cells:
        refuse(cells["near"] >= cells.get("far", np.inf), "the range of distance is empty")
    if (areas := cells.pop("area")).sum() > 1.001 * FULL_SKY:
        problem = f"The fields of {table.name} add up to more than the whole sky"
        raise InputError(f"{problem}. Give square degrees.")
    return FieldTable(table.name, labels, areas, cells)

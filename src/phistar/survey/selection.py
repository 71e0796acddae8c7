"""From rows of a catalogue to galaxies with windows, counting every row that is left out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phistar.models.data.sample import ROUNDING
from phistar.numerics.arrays import Bools, Floats
from phistar.survey.cosmology import LIGHT_SPEED, LineOfSight
from phistar.survey.store import Columns

# How far, relatively, a value may lie beyond a limit and still be at it: 17.6 is 17.6000004 in float32.
SLACK = float(np.finfo(np.float32).eps)
AB_ZERO = 8.9  # the magnitude of 1 Jy
FILL = 1e19  # fill values such as 1e20 and 1e30 lie above this
NOUNS = {"z": "redshift", "cz": "velocity", "distance": "distance", "mag": "magnitude", "flux": "flux"}
_NINES = np.array([10.0**whole - 10.0**-decimals for whole in range(1, 10) for decimals in range(6)])


def nines(values: Floats, least: float, sure: float) -> Bools:
    """Mark the values that are placeholders such as 9.9999, 99 or 9999.

    Those from `sure` up always are. Those from `least` up could be measurements, and count only where they
    repeat far more often than their neighbours.
    """
    found = np.zeros(len(values), bool)
    large = np.flatnonzero((values >= least * (1 - SLACK)) & (values < np.inf))
    candidates = values[large]
    nearest = _NINES[np.searchsorted(_NINES[:-1] * (1 + SLACK), candidates)]
    # In float32 the longest runs of nines round up, but a round number is a measurement.
    hit = (np.abs(candidates - nearest) <= SLACK * nearest) & (candidates % 10 != 0)
    for value, count in zip(*np.unique(candidates[hit], return_counts=True), strict=True):
        if value < sure * (1 - SLACK):
            if count < 3:
                continue
            distinct, repeats = np.unique(values[values != value], return_counts=True)
            at = int(np.searchsorted(distinct, value))
            if count <= 2 * repeats[max(at - 10, 0) : at + 10].max(initial=1):
                continue
        found[large[candidates == value]] = True
    return found


def placeholders(kind: str, values: Floats) -> Bools:
    """Mark the stand-ins for missing values in a column of this kind."""
    match kind:
        case "mag":
            return (values <= -9) | (values >= 50) | np.isin(values, (0, -1))
        case "k_correction":
            return (values <= -9) | (values >= 9)
        case "z":
            return (values <= -0.9) | (values >= 90) | nines(values, 9, 9.99)
        case "cz":
            return (values <= -999) | nines(values, 999, 99999)
    least, sure = {"limit": (9999, 9999), "weight": (99, 99)}.get(kind, (99, 9999))
    return (values <= -9) | (values >= FILL) | nines(values, least, sure)


def _within(values: Floats, low: Floats | float, high: Floats | float) -> Bools:
    """Mark the values from `low` to `high` inclusive, up to the rounding of single precision."""
    return (values >= low - SLACK * np.abs(low)) & (values <= high + SLACK * np.abs(high))


@dataclass
class Selection:
    """The cuts of one catalogue.

    Attributes:
        sight: The line of sight, with the ranges.
        place: "z", "cz" or "distance".
        light: "mag" or "flux".
        scales: What brings each numeric column to its standard unit.
        limits: Those of "faint" and "bright" that are numbers, in mag or Jy.
        by_field: What a field table gives of those, and of "near" and "far": a value for each field, or NaN.
        dropped: The rows left out so far, by the first reason that applied.
    """

    sight: LineOfSight
    place: str
    light: str
    scales: dict[str, float]
    limits: dict[str, float]
    by_field: dict[str, Floats]
    dropped: Counter[str] = field(default_factory=Counter)

    def magnitude(self, values: Any) -> Any:
        """Turn measurements or limits, in mag or Jy, into magnitudes."""
        return values if self.light == "mag" else AB_ZERO - 2.5 * np.log10(values)

    def tightest(self, key: str) -> np.ufunc:
        """Return fmin or fmax: the one that picks, of two such limits or ends of the range, that which cuts more."""
        return np.fmin if key in ("far", "faint" if self.light == "mag" else "bright") else np.fmax

    def tighter(self, key: str, own: Floats, column: Floats | None = None) -> Floats:
        """Tighten the fields' `own` limits or ends of the range by a column's, or else by the whole catalogue's."""
        unlimited = -np.inf if self.light == "mag" else np.inf
        whole = {"near": self.sight.near, "far": self.sight.far, "faint": np.nan, "bright": unlimited}
        return np.asarray(self.tightest(key)(own, (whole | self.limits)[key] if column is None else column))

    def is_real(self, key: str, values: Floats) -> Bools:
        """Mark the cells that hold a measurement or a limit, rather than a blank or a placeholder."""
        with np.errstate(invalid="ignore"):
            return np.asarray(np.all(list(self._valid({key: values}).values()), axis=0))

    def converted(self, chunk: Columns) -> Columns:
        """Bring a chunk to the standard units."""
        scaled = {key: scale for key, scale in self.scales.items() if scale != 1 and key in chunk}
        return {**chunk, **{key: chunk[key] * scale for key, scale in scaled.items()}}

    def apply(self, chunk: Columns) -> Columns:
        """Return the galaxies of a chunk: its columns, and "abs_mag", "abs_faint" and perhaps "abs_bright".

        "place" comes back as a redshift or Mpc, and "light", "faint" and "bright" as magnitudes.
        """
        # Placeholders are recognised as the file has them, before any change of unit.
        rows = self.converted(chunk)
        rows["place"] = rows["place"] / LIGHT_SPEED if self.place == "cz" else rows["place"]
        for key, values in self.by_field.items():
            rows[key] = self.tighter(key, values[rows["field"]], rows.get(key))
        with np.errstate(invalid="ignore"):
            rows = self._keep(rows, self._valid(chunk) | self._observable(rows))
        near, far = rows.pop("near", self.sight.near), rows.pop("far", self.sight.far)
        rows["place"] = np.clip(rows["place"], near, far)
        with np.errstate(divide="ignore"):
            rows |= {key: self.magnitude(rows[key]) for key in ("light", "faint", "bright") if key in rows}
        limits = {key: self.magnitude(value) for key, value in self.limits.items()} | rows
        rows["light"] = np.clip(rows["light"], limits.get("bright"), limits["faint"])

        offset = self.sight.offset(rows["place"]) + rows.get("k_correction", 0.0)
        brightest, faintest = self.sight.abs_range
        mag = rows["light"] - offset
        faint = np.minimum(limits["faint"] - offset, faintest)
        bright = np.maximum(limits.get("bright", -np.inf) - offset, brightest)
        rows |= {"abs_mag": np.clip(mag, bright, faint), "abs_faint": faint}
        if "bright" in limits or brightest > -np.inf:
            rows["abs_bright"] = bright
        inside = (mag >= brightest - ROUNDING) & (mag <= faintest + ROUNDING)
        rules = {
            "outside the absolute-magnitude range": inside,
            "window of zero width": bright + ROUNDING < faint,
        }
        if "faint" in chunk and len(mag):  # a limit such as 40, far beyond every galaxy and the usual limit
            deepest = max(rows["light"].max(), np.median(rows["faint"])) + 5
            rules["limit is a placeholder"] = rows["faint"] < deepest
        return self._keep(rows, rules)

    def _valid(self, rows: Columns) -> dict[str, Bools]:
        """Mark the rows that pass each test of their cells, keyed by the reason for dropping the others."""
        kinds = {
            "place": (self.place, NOUNS[self.place]),
            "light": (self.light, NOUNS[self.light]),
            "faint": (self.light, "limit"),
            "bright": (self.light, "bright limit"),
            "k_correction": ("k_correction", "K-correction"),
            "weight": ("weight", "weight"),
        }
        rules = {}
        for key, (kind, noun) in kinds.items():
            if key not in rows:
                continue
            values = rows[key]
            unlimited = key == "bright" and values == (-np.inf if kind == "mag" else np.inf)
            rules[f"{noun} missing"] = np.isfinite(values) | unlimited
            repeats = key in ("faint", "bright") and kind == "flux"  # as limits do by nature
            placeholder = placeholders("limit" if repeats else kind, values)
            rules[f"{noun} is a placeholder"] = ~placeholder | unlimited
            if kind not in ("mag", "k_correction"):
                rules[f"{noun} zero or negative"] = values > 0
        return rules

    def _observable(self, rows: Columns) -> dict[str, Bools]:
        """Mark likewise the rows that lie within the survey: on the sky, in distance and in brightness."""
        rules = {}
        if "field" in rows:
            rules["field missing"] = rows["field"] >= 0
        if "ra" in rows:
            rules["position missing"] = (rows["ra"] >= -180) & (rows["ra"] <= 360) & (abs(rows["dec"]) <= 90)
        noun = "distance" if self.place == "distance" else "redshift"
        cuts: dict[str, Any] = {"near": self.sight.near, "far": self.sight.far, **self.limits, **rows}
        rules[f"outside the {noun} range"] = _within(rows["place"], cuts["near"], cuts["far"])
        sign = 1 if self.light == "mag" else -1  # so that larger is fainter
        light = sign * rows["light"]
        rules["fainter than the limit"] = _within(light, -np.inf, sign * cuts["faint"])
        if "bright" in cuts:
            rules["brighter than the bright limit"] = _within(light, sign * cuts["bright"], np.inf)
        return rules

    def _keep(self, rows: Columns, rules: dict[str, Bools]) -> Columns:
        keep = np.ones(len(rows["place"]), bool)
        left = len(keep)
        for reason, good in rules.items():
            keep &= good
            before, left = left, int(np.count_nonzero(keep))
            self.dropped[reason] += before - left
        if left == len(keep):
            return rows
        index = np.flatnonzero(keep)
        return {key: values[index] for key, values in rows.items()}

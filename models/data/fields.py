"""One measurement, or one count, in each of several fields on the sky."""

from collections.abc import Sequence
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from phistar.errors import InputError, name_rows
from phistar.numerics.arrays import Array, Bools, Floats, as_floats, padded

SCALES = ("linear", "ln", "log10", "counts")
MIN_FIELDS = 3
MAX_LN = 1000.0  # beyond the logarithm of any float64
MAX_COUNT = 1e12
MIN_ERROR, MAX_ERROR = 1e-12, 1e12  # in the logarithm

Names = Sequence[Any] | None


class Fields(eqx.Module):
    """A positive quantity with its error in each field. A leading axis is a batch of catalogues.

    This is a pytree, so it can pass through `jit` and `vmap`. It can also be made from traced
    arrays, whose numbers cannot be checked.

    Args:
        values: The measured value in each field.
        errors: Their standard errors: one number, one a field, or one a value.
        scale: What the two arguments are. `from_ln`, `from_log10` and `from_counts` set it.
        rows: Each field's row of data in a file, counted from 1, for messages.
        names: The fields' labels.

    Attributes:
        x: The natural logarithm of each value. None for counts.
        sigma: The error of `x`: error / value. None for counts.
        counts, areas: The count in each field, and its area. None for measured values.
        used: False for the filler that `padded` adds.
    """

    x: Any
    sigma: Any
    counts: Any
    areas: Any
    used: Array
    scale: str = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self, values: Any, errors: Any, *, scale: str = "linear", rows: Any = None, names: Names = None
    ) -> None:
        if scale not in SCALES:
            raise InputError(f"The scale must be one of {', '.join(SCALES)}, not {scale!r}.")
        nouns = ("counts", "areas") if scale == "counts" else ("values", "errors")
        traced = isinstance(values, jax.core.Tracer) or isinstance(errors, jax.core.Tracer)
        xp: Any = jnp if traced else np
        if traced:
            values, errors = jnp.asarray(values, float), jnp.asarray(errors, float)
        else:
            values, errors = as_floats(nouns[0], values), as_floats(nouns[1], errors)
        _check_shapes(*nouns, values.shape, errors.shape, rows=rows, names=names)
        errors = xp.broadcast_to(errors, values.shape)
        self.scale, self.names = scale, None if names is None else tuple(str(name) for name in names)
        self.used = np.ones(values.shape, bool)
        self.x = self.sigma = self.counts = self.areas = None
        with np.errstate(all="ignore"):  # the checks below name the rows at fault
            if scale == "counts":
                self.counts, self.areas = values, errors
            elif scale == "linear":
                self.x, self.sigma = xp.log(values), errors / values
            else:
                unit = np.log(10.0) if scale == "log10" else 1.0
                self.x, self.sigma = values * unit, errors * unit
        if not traced:
            self._check(values, errors, rows)

    @classmethod
    def from_ln(cls, x: Any, sigma: Any, *, rows: Any = None, names: Names = None) -> "Fields":
        """Make fields from natural logarithms and their errors."""
        return cls(x, sigma, scale="ln", rows=rows, names=names)

    @classmethod
    def from_log10(cls, x: Any, sigma: Any, *, rows: Any = None, names: Names = None) -> "Fields":
        """Make fields from decimal logarithms and errors in dex. Results are still in natural logarithms."""
        return cls(x, sigma, scale="log10", rows=rows, names=names)

    @classmethod
    def from_counts(cls, n: Any, areas: Any = None, *, rows: Any = None, names: Names = None) -> "Fields":
        """Make fields from whole counts, zeros included. Rates are per unit of `areas`, or else per field."""
        return cls(n, 1.0 if areas is None else areas, scale="counts", rows=rows, names=names)

    @property
    def counted(self) -> bool:
        return self.counts is not None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape is (fields,), or (catalogues, fields) for a batch."""
        return tuple(self.used.shape)

    def __len__(self) -> int:
        return self.shape[-1]

    def padded(self, size: int) -> "Fields":
        """Pad to `size` unnamed fields with the same likelihood, so that similar catalogues share a compilation."""
        first, second = (self.counts, self.areas) if self.counted else (self.x, self.sigma)
        leaves = [padded(first, size), padded(second, size), padded(self.used, size, False)]
        return cast(Fields, jax.tree.unflatten(jax.tree.structure(_BLANKS[self.counted]), leaves))

    def _check(self, values: Floats, errors: Floats, rows: Any) -> None:
        def require(good: Bools, problem: str, remedy: str) -> None:
            if good.all():
                return
            catalogue = int(np.argmin(good.all(axis=-1))) if good.ndim == 2 else ()
            bad = np.flatnonzero(~good[catalogue])
            where = name_rows((bad + 1 if rows is None else np.asarray(rows)[bad]).tolist())
            if self.names is not None and len(bad) == 1:
                where += f" (field {self.names[bad[0]]!r})"
            if good.ndim == 2:
                where += f" of catalogue {catalogue} (from 0)"
            raise InputError(f"In {where}, {problem}. {remedy}.")

        first, second = ("count", "area") if self.counted else ("value", "error")
        for noun, column in ((first, values), (second, errors)):
            require(np.isfinite(column), f"the {noun} is missing or infinite", "Fill it in or remove the row")
        if self.scale == "linear":
            remedy = (
                "For counts, which may be zero, use --counts (Fields.from_counts); "
                "for logarithms use --scale ln or log10 (Fields.from_ln, Fields.from_log10)"
            )
            require(values > 0, "the value is zero or negative and has no logarithm", remedy)
        remedy = f"Give a positive {second} or remove the row"
        require(errors > 0, f"the {second} is zero or negative", remedy)
        if self.counted:
            require(values >= 0, "the count is negative", "Correct or remove the row")
            whole = (values == np.round(values)) & (values <= MAX_COUNT)
            remedy = "Give raw counts with areas, or densities with their errors (--value and --error)"
            require(whole, f"the count is not a whole number up to {MAX_COUNT:g}", remedy)
            any_counted = np.broadcast_to(values.any(axis=-1, keepdims=True), values.shape)
            remedy = "Use larger fields or a wider selection"
            require(any_counted, "every count is zero, so there is no rate to measure", remedy)
        else:
            remedy = "Remove placeholders such as -9999, and check the scale"
            require(np.abs(self.x) <= MAX_LN, "the value is too far from zero to be a logarithm", remedy)
            plausible = (self.sigma >= MIN_ERROR) & (self.sigma <= MAX_ERROR)
            remedy = "Give errors in the unit of the values, and remove placeholders"
            require(plausible, f"the relative error is not between {MIN_ERROR:g} and {MAX_ERROR:g}", remedy)


def _check_shapes(first: str, second: str, shape: Sequence[int], other: Sequence[int], **labels: Any) -> None:
    if len(shape) not in (1, 2) or 0 in shape[:-1]:
        raise InputError(f"The {first} must have shape (fields,) or (catalogues, fields), not {shape}.")
    if shape[-1] < MIN_FIELDS:
        raise InputError(
            f"Cosmic variance needs at least three fields, one a row, but got {shape[-1]}. "
            "Add fields, or split the survey into smaller ones."
        )
    if other not in ((), shape[-1:], shape):
        raise InputError(f"The {second} must be one number or match the {first}, {shape}, but are {other}.")
    for name, given in labels.items():
        if given is not None and len(given) != shape[-1]:
            raise InputError(f"{name} must list {shape[-1]} entries, one a field, but has {len(given)}.")


_BLANKS = {False: Fields.from_ln(np.zeros(MIN_FIELDS), 1.0), True: Fields.from_counts(np.ones(MIN_FIELDS))}

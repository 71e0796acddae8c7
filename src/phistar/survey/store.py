"""Columns that grow a chunk at a time, in memory that does not grow with them."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from phistar.errors import InputError
from phistar.numerics.arrays import mapped, slices

# Arrays of one length, keyed by role: "place" is the redshift or distance, and "light" the magnitude or flux.
Columns: TypeAlias = dict[str, NDArray[Any]]

SAMPLE_ROWS = 1 << 16  # the most rows that a fair sample usually holds
SPILL = 1 << 21  # rows kept in memory; longer columns go to temporary files


class Column:
    """A growing column. Past SPILL rows it moves to a file that has no name and vanishes with its last reader."""

    def __init__(self, files: ExitStack) -> None:
        self._files = files
        self._dtype: np.dtype[Any] = np.dtype(np.float64)
        self._memory = bytearray()
        self._file: IO[bytes] | None = None

    def append(self, values: NDArray[Any]) -> None:
        """Add values, which always have the same type."""
        self._dtype = values.dtype
        self._memory += np.ascontiguousarray(values).data
        if self._file is None and len(self._memory) <= SPILL * self._dtype.itemsize:
            return
        try:
            self._file = self._file or self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._file.write(self._memory)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"A catalogue this large needs temporary files, and writing one failed ({error.strerror}). "
                "Set TMPDIR to a folder with room."
            ) from None
        self._memory = bytearray()

    def finish(self) -> NDArray[Any]:
        """Return the whole column, read-only."""
        if self._file is None:
            return np.frombuffer(memoryview(self._memory).toreadonly(), self._dtype)
        return mapped(self._file, self._dtype)


def stored(files: ExitStack, length: int, values_at: Callable[[slice], NDArray[Any]]) -> NDArray[Any]:
    """Compute a `Column` of `length` rows, a slice at a time."""
    column = Column(files)
    for part in slices(length):
        column.append(values_at(part))
    return column.finish()


class RowSample:
    """A fair sample of the rows, which is all of them up to SAMPLE_ROWS. One table always gives the same one."""

    def __init__(self) -> None:
        self._share = 1.0
        self._random = np.random.default_rng(0)
        self.columns: Columns = {}

    def append(self, chunk: Columns) -> None:
        take = self._random.random(len(chunk["place"])) < self._share
        for key, values in chunk.items():
            self.columns[key] = np.concatenate([self.columns.get(key, values[:0]), values[take]])
        while (length := len(self.columns["place"])) > SAMPLE_ROWS:
            self._share /= 2
            take = self._random.random(length) < 0.5
            self.columns = {key: values[take] for key, values in self.columns.items()}


def thin(length: int, size: int = SAMPLE_ROWS) -> NDArray[np.intp]:
    """Return the rising positions of a fair sample of at most `size` rows, one from each equal stretch."""
    if length <= size:
        return np.arange(length)
    edges = np.arange(size + 1) * length // size
    return np.random.default_rng(0).integers(edges[:-1], edges[1:]).astype(np.intp)

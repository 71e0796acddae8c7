"""Columns that grow a chunk at a time, in memory that does not grow with them."""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from phistar.errors import InputError
from phistar.numerics.arrays import mapped

SPILL = 1 << 21  # rows kept in memory; longer columns go to temporary files


class Column:
    """One column. Past SPILL rows it moves to a file that has no name and vanishes with its last reader."""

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
        """The whole column, read-only."""
        if self._file is None:
            return np.frombuffer(memoryview(self._memory).toreadonly(), self._dtype)
        return mapped(self._file, self._dtype)


def stored(files: ExitStack, pieces: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """A whole `Column` of these pieces."""
    column = Column(files)
    for piece in pieces:
        column.append(piece)
    return column.finish()


class Thinned:
    """A fair sample of the rows, which is all of them up to `size`. The same table always gives the same one."""

    def __init__(self, size: int = 1 << 16) -> None:
        self._size, self._share = size, 1.0
        self._random = np.random.default_rng(0)
        self.columns: dict[str, NDArray[Any]] = {}

    def append(self, chunk: Mapping[str, NDArray[Any]]) -> None:
        take = self._random.random(len(next(iter(chunk.values())))) < self._share
        self.columns = {
            key: np.concatenate([self.columns.get(key, values[:0]), values[take]])
            for key, values in chunk.items()
        }
        while (length := len(next(iter(self.columns.values())))) > self._size:
            self._share /= 2
            take = self._random.random(length) < 0.5
            self.columns = {key: values[take] for key, values in self.columns.items()}


def thin(length: int, size: int = 1 << 16) -> NDArray[np.intp]:
    """Rising positions of a fair sample of at most `size` rows: one at random from each equal stretch."""
    if length <= size:
        return np.arange(length)
    edges = np.arange(size + 1) * length // size
    return np.random.default_rng(0).integers(edges[:-1], edges[1:]).astype(np.intp)

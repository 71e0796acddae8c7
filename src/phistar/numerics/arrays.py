"""Array conventions: double precision, validation of users' numbers, and a few standard sizes."""

import math
import mmap
import threading
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeAlias
from weakref import WeakSet

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from phistar.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
# An array on the host or the device, possibly traced.
Array: TypeAlias = jax.Array | NDArray[Any]
Params: TypeAlias = Mapping[str, Any]

CHUNK = 1 << 16
_MAPPED: "WeakSet[mmap.mmap]" = WeakSet()
_MAPPING = threading.RLock()


def require_float64(*values: Any) -> None:
    """Refuse single precision: ln L is of order N, and its differences of order 1 matter."""
    dtypes = [np.dtype(leaf.dtype) for leaf in jax.tree.leaves(values) if hasattr(leaf, "dtype")]
    single = any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in dtypes)
    if single or jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise InputError(
            'log_likelihood needs float64: call jax.config.update("jax_enable_x64", True) '
            "before making any arrays, and pass no float32 parameters."
        )


def as_floats(name: str, values: Any) -> Floats:
    """Return read-only float64 values that the caller cannot change later. Masked cells become NaN."""
    if type(values) is np.ndarray and values.dtype == np.float64 and _frozen(values):
        return values
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if isinstance(getattr(values, "mask", None), np.ndarray):
        array[values.mask] = np.nan
    array.flags.writeable = False
    return array


def _frozen(array: Floats) -> bool:
    base = array.base
    return not array.flags.writeable and (not isinstance(base, np.ndarray) or _frozen(base))


def mapped(file: IO[bytes], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Map a file as a read-only array. A pass over it by `slices` keeps only one piece in memory."""
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if hasattr(pages, "madvise"):  # not on Windows
        with _MAPPING:
            _MAPPED.add(pages)
    return np.frombuffer(pages, dtype)


def slices(length: int, size: int = CHUNK) -> Iterator[slice]:
    """Cover `range(length)` in pieces, so that temporary arrays stay small, and so do `mapped` ones."""
    for start in range(0, length, size):
        yield slice(start, min(start + size, length))
        with _MAPPING:
            for pages in _MAPPED:
                pages.madvise(mmap.MADV_DONTNEED)


def pick(values: NDArray[Any], positions: Ints) -> NDArray[Any]:
    """Return `values[positions]` for rising positions, reading a piece at a time."""
    ends = np.searchsorted(positions, np.arange(0, len(values) + 16 * CHUNK, 16 * CHUNK))
    return np.concatenate([values[positions[ends[k.start] : ends[k.stop]]] for k in slices(len(ends) - 1, 1)])


def positions_by_label(labels: Ints) -> list[Ints]:
    """Return the rising positions at which each label occurs, for the labels in rising order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def standard_size(length: int, least: int = 1, factor: int = 2) -> int:
    """Round up to `least` times a power of `factor`, so that similar inputs share one compilation."""
    size = least
    while size < length:
        size *= factor
    return size


def capacity(length: int) -> int:
    """Round a number of galaxies up to a standard size: a power of 4 times 8192, or a multiple of 2^20."""
    return min(standard_size(length, 1 << 13, 4), max(-(-length // 2**20), 1) * 2**20)


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> NDArray[Any]:
    """Return zeros at an address from which JAX can use them on a CPU without a copy."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)


def padded(values: ArrayLike, size: int, fill: float | None = None, *, rows: bool = False) -> NDArray[Any]:
    """Lengthen the last axis, or with `rows` the first, to `size`: with `fill`, or by repeating the last value."""
    values = np.asarray(values)
    if rows:
        return padded(values.T, size, fill).T
    length = values.shape[-1]
    if length == size:
        return values
    out = (aligned_zeros if size > CHUNK else np.empty)((*values.shape[:-1], size), values.dtype)
    out[..., :length] = values
    out[..., length:] = values[..., -1:] if fill is None else fill
    return out

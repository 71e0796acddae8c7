"""Nested numbers, text and arrays as strict JSON, and back without loss.

Arrays are written as lists, and NaN and infinities as null. A second tree, which has an entry only where it
is needed, says what they were: [dtype, shape, flat positions of +inf, flat positions of -inf].
"""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from phistar.errors import InputError

_DTYPES = {"f": "float64", "i": "int64", "u": "int64", "b": "bool", "U": "str"}


def types_of(value: Any) -> Any:
    """Build the tree of types that `restore` needs to undo `write`. It is None if none is needed."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {str(key): found for key, item in items if (found := types_of(item))} or None
    if value is None or isinstance(value, str | int):
        return None
    array = np.asarray(value)
    if array.dtype.kind not in _DTYPES:
        raise InputError(
            f"A value of type {type(value).__name__} cannot be saved. Use numbers, text and arrays."
        )
    floats = array.dtype.kind == "f"
    if not array.ndim and not (floats and not np.isfinite(array)):
        return None
    infinite = [np.flatnonzero(array == end).tolist() if floats else [] for end in (math.inf, -math.inf)]
    return [_DTYPES[array.dtype.kind], list(array.shape), *(infinite if any(infinite) else [])]


def write(value: Any, indent: str = "", depth: int = 4) -> Iterator[str]:
    """Yield the JSON text in pieces, with a line for each key down to `depth`."""
    if isinstance(value, dict) and value:
        inner = f"\n{indent} " if depth > 0 else ""
        for k, (key, item) in enumerate(value.items()):
            yield f"{',' if k else '{'}{inner}{json.dumps(str(key))}: "
            yield from write(item, indent + " ", depth - 1)
        yield inner[:-1] + "}"
    elif isinstance(value, list | tuple) and value:
        for k, item in enumerate(value):
            yield ", " if k else "["
            yield from write(item, indent, 0)
        yield "]"
    elif value is None or isinstance(value, str | int | dict | list | tuple):
        yield json.dumps(value)
    else:
        array = np.asarray(value)
        plain = np.where(np.isfinite(array), array, np.array(None)) if array.dtype.kind == "f" else array
        yield json.dumps(plain.tolist(), allow_nan=False)


def restore(value: Any, types: Any) -> Any:
    """Put arrays, NaN and infinities back into parsed JSON. It raises whatever a damaged tree leads to."""
    if isinstance(types, dict):
        for key, inner in types.items():
            place = key if isinstance(value, dict) else int(key)
            value[place] = restore(value[place], inner)
        return value
    dtype, shape, *infinite = types
    if dtype not in _DTYPES.values():
        raise ValueError(f"unknown type {dtype!r}")
    array = np.array(value, dtype).reshape(shape)
    for positions, end in zip(infinite, (math.inf, -math.inf), strict=False):
        array.flat[positions] = end
    return array if shape else array.item()

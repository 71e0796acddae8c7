"""Where and how work runs: the device, double precision, batches and progress."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, cast

import jax
import numpy as np

from phistar.errors import InputError, whole_number
from phistar.numerics.arrays import standard_size

T = TypeVar("T")
R = TypeVar("R")
# "cpu", "gpu", "gpu:1", a JAX device, or None for JAX's default.
Device: TypeAlias = Any


def find_device(device: Device = None) -> Any:
    """Return the JAX device that `device` names."""
    if device is None:
        device = getattr(jax.config, "jax_default_device", None) or jax.devices()[0]
    if isinstance(device, jax.Device):
        return device
    platform, _, number = str(device).lower().partition(":")
    if platform not in ("cpu", "gpu", "cuda") or not (number or "0").isdecimal():
        choices = "'cpu', 'gpu' or a numbered one such as 'gpu:1'"
        raise InputError(f"The device must be {choices}, not {device!r}.")
    try:
        return jax.devices(platform)[int(number or 0)]
    except (RuntimeError, IndexError):
        found = ", ".join(f"{each.platform}:{each.id}" for each in jax.devices())
        raise InputError(
            f"There is no device '{device}'; JAX finds {found}. "
            "An NVIDIA GPU needs its driver and phistar's 'cuda' extra."
        ) from None


def device_name() -> str:
    """Name the device in use for outputs, as in "cpu:0"."""
    device = find_device()
    kind = "" if device.platform == "cpu" else f" ({device.device_kind})"
    return f"{device.platform}:{device.id}{kind}"


@contextmanager
def running_on(device: Device = None) -> Iterator[None]:
    """Compute in float64 on `device`, leaving JAX's global settings alone."""
    with jax.enable_x64(True), jax.default_device(find_device(device)):
        yield


def is_parallel() -> bool:
    """Whether the device is best used on many items at once. A CPU core is faster on one at a time."""
    return bool(find_device().platform != "cpu")


def map_batch(function: Callable[[Any], R], items: Any) -> R:
    """Map over a leading axis inside `jit`: all at once on a GPU, and in turn on a CPU."""
    return cast(R, jax.vmap(function)(items) if is_parallel() else jax.lax.map(function, items))


def batch_size(count: int, cost: int) -> int:
    """Choose how many of `count` items, of about `cost` numbers each, to hand to the device at once."""
    if count == 1 or not is_parallel():
        return 1
    return min(standard_size(count, 16, 8), 1024, max(1, 2**27 // cost))


def concurrently(function: Callable[[T], R], items: Sequence[T], label: str, alike: bool = True) -> list[R]:
    """Call compiled work on each item: on a CPU from a thread for each core, as one call uses about one.

    If the items are `alike`, the first runs alone, so that it compiles for the rest.
    """
    results, device = [function(items[0])] if alike or len(items) == 1 else [], find_device()
    if len(items) == 1:
        return results

    def call(item: T) -> Any:
        with running_on(device):
            return jax.block_until_ready(function(item))

    # A cluster's job may use only some of its machine's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(1 if is_parallel() else min(cores, 8))
    try:
        futures = [pool.submit(call, item) for item in items[len(results) :]]
        return results + [future.result() for future in progress(futures, label)]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def check_seed(seed: int) -> int:
    return whole_number("seed", seed, 0, 2**63 - 1)


def random_key(seed: int) -> Any:
    return jax.random.key(check_seed(seed))


def random_numbers(seed: int) -> np.random.Generator:
    return np.random.default_rng(check_seed(seed))


def progress(items: Iterable[T], label: str) -> Iterable[T]:
    """Show a progress bar on stderr once the work has taken two seconds."""
    from tqdm import tqdm

    bar = tqdm(items, desc=label, delay=2, mininterval=1, leave=False, position=0, file=sys.stderr)
    return cast(Iterable[T], bar)

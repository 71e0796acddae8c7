"""The command line's cache of compiled code, which saves most of a repeated run's time.

JAX writes an entry in place and never rewrites one, so a run that is killed, or a full disk, can leave an
entry that fails for ever. It reports that, and any failure to write, as a warning and then compiles afresh.
Here those warnings are silenced, and an entry that cannot be read is removed so that JAX writes it again.
"""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache.compilation_cache import reset_cache

VARIABLE = "PHISTAR_CACHE"
MAX_BYTES = 500 << 20
_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


def cache_folder() -> Path | None:
    """Return the folder in which compiled code is kept, or None if the cache is turned off."""
    given = os.environ.get(VARIABLE)
    if given is not None and given.lower() in ("", "0", "off"):
        return None
    return Path(given or platformdirs.user_cache_path("phistar")).absolute() / "compiled"


def _prune(folder: Path) -> None:
    """Keep the newest entries, up to MAX_BYTES."""
    entries = [(path.stat(), path) for path in folder.glob("*-cache")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink()


@contextmanager
def compilation_cache() -> Iterator[None]:
    """Use the cache inside this block, and leave JAX's settings as they were."""
    if (folder := cache_folder()) is None:
        yield
        return
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _prune(folder)
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_enable_xla_caches": "none",  # on a GPU, they fail loudly in a read-only folder
    }
    earlier, show = {name: getattr(jax.config, name) for name in settings}, warnings.showwarning

    def on_warning(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (trouble := re.match(_TROUBLE, str(message))):
            show(message, *details, **more)
        elif trouble[1] == "reading":
            with suppress(OSError):  # the warning names the function, but not which of its entries
                for path in folder.glob(f"{escape(trouble[2])}-*-cache"):
                    path.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _TROUBLE)
        warnings.showwarning = on_warning
        try:
            _configure(settings)
            yield
        finally:
            _configure(earlier)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from phistar.cli import cache

PROGRAM = [sys.executable, "-m", "phistar"]


def use_cache():
    """Compile a new copy of one function, and return whether it came from the cache."""
    events = []

    def listen(event, **details):
        events.append(event)

    jax.monitoring.register_event_listener(listen)
    with cache.compilation_cache():
        assert float(jax.jit(lambda x: 3 * x + 1)(np.float32(2))) == 7
    jax.monitoring.unregister_event_listener(listen)
    return "/jax/compilation_cache/cache_hits" in events


def test_the_cache_is_used_and_mends_itself(monkeypatch, tmp_path, capfd):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "not" / "there"))
    before = jax.config.jax_compilation_cache_dir
    assert [use_cache(), use_cache()] == [False, True]
    (entry,) = cache.cache_folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:100])  # as another run leaves it when halfway, or when killed
    assert [use_cache(), use_cache()] == [False, True]
    monkeypatch.setattr(cache, "MAX_BYTES", 10)
    assert not use_cache()
    assert capfd.readouterr() == ("", "")
    assert jax.config.jax_compilation_cache_dir == before


def test_a_cache_that_cannot_be_written_is_silent(monkeypatch, tmp_path, capfd):
    def refuse(*_):
        raise PermissionError("read-only")

    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "fields.csv" / "cache"))
    assert [use_cache(), use_cache()] == [False, False]
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(type(tmp_path), "write_bytes", refuse)  # permissions would not stop root
    assert [use_cache(), use_cache()] == [False, False]
    assert capfd.readouterr() == ("", "")


def test_the_cache_is_in_the_users_folder_unless_turned_off(monkeypatch):
    assert cache.cache_folder() is None
    monkeypatch.delenv(cache.VARIABLE)
    assert "phistar" in cache.cache_folder().parts


@pytest.mark.validation
def test_a_repeated_posterior_compiles_nothing_whatever_the_hash_seed(tmp_path):
    entries = []
    for seed in "03":  # these put NumPyro's arrays in different orders
        settings = {cache.VARIABLE: str(tmp_path / "cache"), "PYTHONHASHSEED": seed}
        words = ["variance", "fields.csv", "--value", "x", "--error", "sigma", "--scale", "ln", "--posterior"]
        subprocess.run([*PROGRAM, *words], env=os.environ | settings, capture_output=True, check=True)
        entries.append(set((tmp_path / "cache" / "compiled").iterdir()))
    assert entries[0] == entries[1] != set()

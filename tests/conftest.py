import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import phistar as ps

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 2)

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=25, database=None)
settings.load_profile("quick")

DATA = Path(os.environ.get("PHISTAR_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of public catalogues, which is not part of the repository."""
    if not DATA.is_dir():
        leave = pytest.fail if os.environ.get("PHISTAR_REQUIRE_DATA") else pytest.skip
        leave(f"real-data check left out: there is no {DATA} (PHISTAR_DATA names another folder)")
    return DATA


@pytest.fixture
def x64():
    """Double precision, as direct calls of a likelihood need."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one name whenever JAX compiles."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def sdss(real_data):
    cuts = {"mag_limit": 17.6, "bright_limit": 14.5, "z_range": (0.02, 0.22), "k_poly": (-0.2135, 1.1)}
    return ps.read_catalog(real_data / "sdss_dr7_stripe.fits", z="z", mag="r", **cuts)


@pytest.fixture(scope="session")
def iras(real_data):
    cuts = {"flux_limit": 5.24, "distance_range": (1, 1000)}
    return ps.read_catalog(real_data / "iras_rbgs.txt", distance="D", flux="F60", **cuts)

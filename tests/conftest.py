import gc
import os

import pytest
from hypothesis import settings

from legation.sandbox.flux import launch
from tests.rig import guard

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
# `make fuzz`: other examples each time, and none may take long.
settings.register_profile("fuzz", deadline=500, max_examples=int(os.environ.get("LEGATION_FUZZ") or 1), print_blob=True)
settings.load_profile("fuzz" if os.environ.get("LEGATION_FUZZ") else "seeded")
# The control planes live for minutes, so they may spend memory and safety to save time.
os.environ.update(GOGC="400", ETCD_UNSAFE_NO_FSYNC="true")
gc.set_threshold(50_000)  # the SDKs and moto make millions of lasting objects, which the default walks again and again
pytest.register_assert_rewrite("tests.rig.api", "tests.rig.hosts", "tests.rig.scenarios", "tests.rig.world")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Flux, for the tests that use it: {launch.describe()}")


@pytest.fixture(scope="session", autouse=True)
def tripwire():
    with guard.Tripwire() as wire:
        yield wire


@pytest.fixture(autouse=True)
def stays_on_this_machine(tripwire):
    yield
    assert tripwire.take() == [], "a connection was about to leave this machine"

import contextlib

import pytest

from tests.rig.hub import Hub
from tests.rig.runner import shipped_python  # noqa: F401


@contextlib.contextmanager
def running(tripwire, hub):
    tripwire.programs()
    try:
        hub.start()
        yield hub
    finally:
        hub.down()
    logs = "".join(path.read_text() for path in (hub.directory / "logs").glob("operator*.log"))
    assert "Traceback" not in logs, logs[logs.index("Traceback") - 200 :][:4000]
    assert "eyJhbGci" not in logs, "a token was logged"


@pytest.fixture(scope="session")
def hub(tripwire, tmp_path_factory):
    """Each worker has its own, and runs one test at a time on it."""
    with running(tripwire, Hub(tmp_path_factory.mktemp("hub"))) as found:
        yield found


@pytest.fixture
def spare_hub(tripwire, tmp_path):
    """For a test that leaves a hub unfit for others. Its second cluster starts when the test first uses it."""
    with running(tripwire, Hub(tmp_path / "hub", lazy=True)) as found:
        yield found


@pytest.fixture
def new_world(hub):
    made = []

    def make():
        made.append(hub.world())
        return made[-1]

    yield make
    for world in made:
        world.clear()


@pytest.fixture
def world(new_world):
    return new_world()


@pytest.fixture
def cluster(hub, world):
    """The second cluster, with Flux (real or the stand-in) and the kubelet's stand-in running."""
    hub.start_flux()
    yield hub.cluster.within(world.namespace)
    hub.clear_flux()

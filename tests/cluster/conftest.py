import pytest
import yaml

from hack.images import IMAGES
from legation import __version__
from legation.sandbox import programs
from tests.rig import containers, scenarios, spire
from tests.rig.nodes import NodeHub, needs_nodes
from tests.rig.world import run


@pytest.fixture(scope="package")
def prepared(tripwire, tmp_path_factory):
    needs_nodes(tmp_path_factory.getbasetemp())
    tripwire.programs()
    with tripwire.installing():
        programs.coredns()


@pytest.fixture(scope="package")
def hub(prepared, tripwire, tmp_path_factory):
    engine = containers.engine()
    spire.ensure(tripwire)
    with tripwire.installing():
        hub = NodeHub(tmp_path_factory.mktemp("hub"), containers.build_settings(engine))
    try:
        hub.start()
        for name in IMAGES:
            run(*engine, "untag", f"{hub.team}/{name}:{__version__}", check=False)
        yield hub
    finally:
        hub.down()


@pytest.fixture
def world(hub):
    made = hub.world()
    yield made
    made.clear()


@pytest.fixture(scope="package")
def edge(hub):
    """The namespace of the Target `edge`: the second cluster, joined by the README's steps."""
    world = hub.world()
    hub.start_flux()
    world.add_registry()
    objects = list(yaml.safe_load_all(world.legation("publish", f"--registry={hub.team}").stdout))
    objects[1]["spec"]["values"]["reportInterval"] = "2s"
    world.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(objects))
    token = world.target(delivered=True)
    world.delivery("agent")
    printed = world.legation("target", "join", "edge", f"--namespace={world.namespace}", "--interval=5s").stdout
    hub.target.kubectl("apply", "--filename=-", stdin=printed)
    scenarios.reports_with(world, token)
    return world

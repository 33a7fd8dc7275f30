import contextlib
import json
import os
import secrets

import pytest

from tests.container.conftest import build_settings, engine, pushed, spire_image  # noqa: F401
from tests.rig import clouds, netns, spire
from tests.rig.agent_releases import Releases
from tests.rig.hub import Hub
from tests.rig.machine import Machine, disk
from tests.rig.registries import PASSWORD, USER, Gate, private_registry, serving

SUBNET = f"198.19.{secrets.randbelow(256)}"  # reserved for tests
HUB = f"{SUBNET}.1"


class ReachableHub(Hub):
    """Docker trusts any registry on loopback, and a container has a loopback of its own."""

    @property
    def values(self):
        outside = (
            f"gateway.url=https://{HUB}:{self.ports['gateway']}",
            f"spire.serverAddress={HUB}:{self.ports['spire']}",
        )
        return [*super().values, *outside]


def relayed(port):
    return serving(Gate(port, port, HUB, records=False))


@pytest.fixture(scope="package")
def network(engine):  # noqa: F811
    """The machine's, with one cable to the address of the hub and the registry."""
    with netns.namespace() as made, pytest.MonkeyPatch.context() as patch:
        netns.Namespace(None).ip(
            f"link add name {made.name} type veth peer name eth0 netns {made.name}",
            f"address add {HUB}/24 dev {made.name}",
            f"link set {made.name} up",
        )
        made.ip(f"address add {SUBNET}.2/24 dev eth0", "link set eth0 up")
        for name in ("NO_PROXY", "no_proxy"):
            patch.setenv(name, f"{os.environ[name]},{HUB}")
        yield made


@pytest.fixture(scope="package")
def hub(network, tripwire, tmp_path_factory):
    tripwire.programs()
    spire.ensure(tripwire)
    hub = ReachableHub(tmp_path_factory.mktemp("hub"), lazy=True)
    try:
        hub.start(spire=True)
        with relayed(hub.ports["gateway"]), relayed(hub.ports["spire"]):
            yield hub
    finally:
        hub.down()


@pytest.fixture(scope="package")
def releases(hub, pushed, spire_image, tmp_path_factory):  # noqa: F811
    """The newest AgentRelease, signed. The hub has the registry's login and CA, and hands both to its hosts."""
    folder = tmp_path_factory.mktemp("private")
    with private_registry(folder, "basic", address=HUB) as (registry, ca), relayed(int(registry.partition(":")[2])):
        made = Releases(hub, f"{registry}/legation", folder, ca)
        made.crane("auth", "login", registry, f"--username={USER}", "--password-stdin", stdin=PASSWORD)
        sources = {
            "agent": ("legation", "{repository}@{digest}".format(**pushed["image"])),
            "runner": ("legation-runner", pushed["hosts"]["images"]["runner"]),
            "spireAgent": ("spire-agent", spire_image),
        }
        made.registry, made.ca, made.images = registry, ca, {}
        for part, (name, source) in sources.items():
            made.crane("copy", source, f"{registry}/{name}:1")
            made.images[part] = f"{registry}/{name}@{source.partition('@')[2]}"
            made.sign(made.images[part])
        login = json.dumps({"auths": {registry: {"username": USER, "password": PASSWORD}}})
        hub.system.create("Secret", "pull", stringData={".dockerconfigjson": login})
        hub.system.create("ConfigMap", "roots", data={"registry.crt": ca.read_text()})
        trust = {"trustedCertsRef": {"name": "roots"}, "registryCredentialsRef": {"name": "pull"}}
        hub.api.patch("AgentTrust", "default", {"spec": trust})
        made.publish("v1", "1.0.0", **made.images)
        yield made


@pytest.fixture
def machine(network, tripwire, tmp_path):
    with tripwire.installing():
        image = disk.ensure()
    with contextlib.closing(Machine(image, tmp_path / "machine", network)) as made:
        yield made
        print(made.console[-8000:])


@pytest.fixture
def in_cloud(hub, tmp_path):
    """Starts a cloud's fake, which builds no machine but keeps the user-data, and makes a class of that name."""
    with contextlib.ExitStack() as stack:

        def start(name):
            cloud = stack.enter_context(clouds.start(name, tmp_path))
            hub.system.apply("Secret", name, "test", stringData=cloud.credentials)
            spec = {"allowedNamespaces": ["*"], "credentialsSecretRef": {"name": name}, name: cloud.section}
            hub.api.create("AgentHostClass", name, spec=spec)
            stack.callback(hub.api.delete, "AgentHostClass", name)
            return cloud

        yield start

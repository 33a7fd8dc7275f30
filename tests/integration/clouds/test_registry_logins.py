"""Pushing with the operator's cloud identity, through the real SDKs, to fakes of ECR, ACR and Artifact Registry."""

import contextlib
import json
import re
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from legation.api import times
from legation.api.registry import Registry
from legation.errors import Blocked
from legation.hosts.clouds import registries
from legation.hosts.clouds.registry_provider import RegistryIdentity
from legation.hosts.signatures import Signatures
from legation.kube.client import Client
from legation.oci import chart
from legation.oci.access import Access
from legation.oci.client import RegistryClient
from legation.protocol.settings import Trust
from legation.sandbox.hub import NAMESPACE
from tests.rig import clouds, hosted
from tests.rig.api import eventually, refused
from tests.rig.clouds.azure import server as entra

pytestmark = pytest.mark.xdist_group("registry-logins")
_CLOCK = SimpleNamespace(now=times.now)

CHART = chart.pack({"name": "b", "version": "0.0.1"}, {})
MANUAL = Path(__file__).parents[3] / "docs/registries.md"


@pytest.fixture
def fakes(hub, world, tmp_path, monkeypatch):
    """For each cloud: its registry, and an entry of registryIdentities whose Secret exists."""
    with contextlib.ExitStack() as stack:
        azure, google = (stack.enter_context(clouds.start(name, tmp_path)) for name in ("azure", "gcp"))
        ecr = stack.enter_context(hosted.Ecr())
        acr = stack.enter_context(hosted.Acr(lambda token: token == entra.REGISTRY_TOKEN))
        gar = stack.enter_context(hosted.ArtifactRegistry(google.opens_api))
        (bundle := tmp_path / "bundle.crt").write_text(hosted.CA + Path(azure.env["SSL_CERT_FILE"]).read_text())
        monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
        made = {}
        for name, registry, cloud, more in (
            ("aws", ecr, ecr, {"region": "eu-central-1", "endpointURL": ecr.endpoint}),
            ("azure", acr, azure, {"authorityURL": azure.section["authorityURL"]}),
            ("gcp", gar, google, {}),
        ):
            hub.system.create("Secret", secret := f"{world.namespace}-{name}", stringData=cloud.credentials)
            entry = {"provider": name, "hostname": registry.host, "repositoryPrefix": "project/charts", **more}
            entry |= {"allowedNamespaces": [world.namespace], "credentialsSecret": secret}
            made[name] = SimpleNamespace(registry=registry, cloud=cloud, entry=entry)
        yield made


@pytest.fixture
def later(monkeypatch):
    """Moves the clock by which logins are renewed."""
    offset = [timedelta()]
    monkeypatch.setattr(_CLOCK, "now", lambda: times.now() + offset[0])

    def move(**span):
        offset[0] += timedelta(**span)

    return move


def spec_for(entry):
    return {"hostname": entry["hostname"], "repositoryPrefix": "project/charts", "hubProvider": entry["provider"]}


@contextlib.asynccontextmanager
async def connected(hub, entry):
    metadata = {"name": "deploy", "namespace": entry["allowedNamespaces"][0]}
    registry = Registry.model_validate({"metadata": metadata, "spec": spec_for(entry)})
    async with await Client.from_file(hub.hub.kubeconfig) as api:
        logins = registries.RegistryLogins(
            api, NAMESPACE, [RegistryIdentity.parse(json.dumps(entry))], lambda: _CLOCK.now()
        )
        async with RegistryClient(Access(entry["hostname"], cloud=logins.for_registry(registry))) as client:
            yield client


def test_the_operator_delivers_to_each_cloud_and_only_for_the_namespaces_allowed(hub, world, new_world, fakes):
    def holds_only(registry, delivery):
        (wrapper,) = delivery["releases"]
        return registry.tags(wrapper["repository"].partition(f"{registry.host}/")[2]) == [wrapper["revision"]]

    with hub.configured(f"--set-json=registryIdentities={json.dumps([fake.entry for fake in fakes.values()])}"):
        world.with_agent()
        for name, fake in fakes.items():
            world.api.create("Registry", name, spec=spec_for(fake.entry))
            world.api.create("Target", name, spec={"renderRegistryRef": {"name": name}})
        first = {name: world.delivery("agent", name=name) for name in fakes}
        world.api.patch("Release", "solar-agent", {"spec": {"values": {"changed": True}}})
        for name, fake in fakes.items():
            second = world.delivery("agent", name=name, after=first[name])
            eventually(lambda: holds_only(fake.registry, second))  # noqa: B023
            world.api.wait("Registry", name, "Reachable")
        assert fakes["aws"].registry.calls.count("GetAuthorizationToken") == 1
        said = world.legation("doctor", "-n", world.namespace, "--output=json", check=False).stdout
        assert said.count("accepts the operator's cloud identity") == 3

        stranger, spec = new_world(), spec_for(fakes["gcp"].entry)
        refused(403, f"allows the namespace {stranger.namespace}", stranger.api.create, "Registry", "gcp", spec=spec)
        elsewhere = {"spec": {"hostname": fakes["azure"].registry.host}}
        refused(403, "has no gcp entry", world.api.patch, "Registry", "gcp", elsewhere)
    world.api.wait("Registry", "gcp", "NotAllowed")


async def test_hosts_images_are_read_with_the_identity_that_names_their_registry(hub, fakes):
    entry = fakes["aws"].entry
    repository = f"project/charts/{entry['allowedNamespaces'][0]}/b"
    async with connected(hub, entry) as client:
        await client.push(repository, CHART)
    installation = AsyncMock(**{"trust.return_value": Trust(trusted_certs=hosted.CA)})
    installation.docker_config.return_value = {"auths": {}}
    async with await Client.from_file(hub.hub.kubeconfig) as api:

        def resolve(entry):
            logins = registries.RegistryLogins(
                api, NAMESPACE, [RegistryIdentity.parse(json.dumps(entry))], lambda: _CLOCK.now()
            )
            return Signatures(installation, logins, None).resolved(f"{image}:{CHART.version}")

        image = f"{entry['hostname']}/{repository}"
        assert await resolve(entry) == f"{image}@{chart.digest_of(CHART.manifest)}"
        with pytest.raises(Blocked) as refusal:
            await resolve(fakes["gcp"].entry)
    assert refusal.value.reason == "RegistryUnauthorized"


async def test_ecrs_password_is_renewed_before_it_expires_and_after_it_is_refused(hub, fakes, later):
    ecr = fakes["aws"].registry
    async with connected(hub, fakes["aws"].entry) as client:
        await client.ping()
        ecr.passwords[next(iter(ecr.passwords))] = False
        with pytest.raises(Blocked, match=r"403 DENIED.*the operator's cloud identity"):
            await client.ping()
        for span, passwords in (({"seconds": 6}, 2), ({"hours": 11}, 2), ({"minutes": 59}, 3)):
            later(**span)
            await client.ping()
            assert len(ecr.passwords) == passwords


async def test_what_aws_refuses_is_named_and_the_manual_lists_what_is_called(hub, fakes, later):
    ecr = fakes["aws"].registry
    ecr.throttled, ecr.denied = True, {"CreateRepository"}
    async with connected(hub, fakes["aws"].entry) as client:
        for _ in range(3):
            with pytest.raises(Blocked, match="ThrottlingException") as failure:
                await client.ping()
        assert (failure.value.reason, ecr.calls) == ("CloudBusy", ["GetAuthorizationToken"])
        ecr.throttled = False
        later(seconds=6)
        with pytest.raises(Blocked, match=r"AWS refused ecr:CreateRepository.*docs/registries\.md") as failure:
            await client.push("project/charts/a/b", CHART)
        assert failure.value.reason == "CloudRefused"
    policy = json.loads(re.search(r"(?s)```json\n(.*?)```", MANUAL.read_text())[1])
    assert {f"ecr:{call}" for call in ecr.calls} <= {one for rule in policy["Statement"] for one in rule["Action"]}


async def test_the_identity_is_not_used_outside_its_prefix(hub, fakes):
    """A Target's record can name the path of a Registry's earlier spec, which the sweep then empties."""
    async with connected(hub, fakes["gcp"].entry) as client:
        for repository in ("project/other/a/b", "project/charts/nested/a/b", "a/b"):
            with pytest.raises(Blocked, match="outside the path"):
                await client.remove(repository, "0.0.1")
    assert fakes["gcp"].registry.requests == []


async def test_credentials_that_are_missing_or_refused_are_named_and_not_quoted(hub, fakes):
    _, azure, google = fakes.values()
    azure.cloud.reject_credentials()
    hub.system.patch("Secret", google.entry["credentialsSecret"], {"stringData": {"credentials.json": "s3cret"}})
    for entry, reason, words in (
        (azure.entry, "CloudRefused", "Azure does not accept the credentials"),
        (google.entry, "CloudRefused", "is not JSON"),
        (google.entry | {"credentialsSecret": "missing"}, "SecretNotFound", f"{NAMESPACE}/missing"),
    ):
        async with connected(hub, entry) as client:
            with pytest.raises(Blocked, match=words) as failure:
                await client.ping()
        assert failure.value.reason == reason and not re.search(f"s3cret|{entra.SECRET}", str(failure.value))


async def test_with_no_secret_azures_workload_identity_is_used(hub, fakes, tmp_path, monkeypatch):
    (token := tmp_path / "token").write_text(entra.ASSERTION)
    pod = {"AZURE_TENANT_ID": entra.TENANT, "AZURE_CLIENT_ID": entra.CLIENT, "AZURE_FEDERATED_TOKEN_FILE": str(token)}
    for name, value in pod.items():
        monkeypatch.setenv(name, value)
    async with connected(hub, fakes["azure"].entry | {"credentialsSecret": None}) as client:
        await client.push("project/charts/a/b", CHART)
    assert fakes["azure"].registry.tags("project/charts/a/b") == ["0.0.1"]
    async with connected(hub, fakes["azure"].entry | {"hostname": fakes["gcp"].registry.host}) as client:
        with pytest.raises(Blocked, match=r"does not accept the operator's Azure identity \(HTTP 404\)"):
            await client.ping()

"""What the hub renders for Flux, where no cluster is needed to tell."""

import json

import pytest

from legation.api.base import Status
from legation.api.registry import Registry, RegistrySpec
from legation.api.release import Release
from legation.api.target import Target
from legation.cli import joining
from legation.delivery import flux
from legation.delivery.joining import first_contact
from legation.errors import Failure
from legation.protocol import pull_login

ECR = RegistrySpec(hostname="1.dkr.ecr.eu-west-1.amazonaws.com", target_provider="aws")


def release(name="agent", **spec):
    body = {"metadata": {"namespace": "a", "name": name}, "spec": {"componentVersionRef": {"name": "c"}, **spec}}
    return Release.model_validate(body)


@pytest.mark.parametrize(
    ("host", "provider"), [(ECR.hostname, "aws"), ("ghcr.example.com", None), (f"{ECR.hostname}.example.com", None)]
)
def test_the_provider_is_for_the_registrys_own_host(host, provider):
    assert flux.source("s", ECR, f"oci://{host}/chart", {}, insecure=False)["spec"].get("provider") == provider


def test_the_bootstrap_is_pulled_with_the_provider():
    target = Target.model_validate({"metadata": {"namespace": "a", "name": "edge"}})
    assert first_contact(target, ECR, namespace="flux", interval="1m")[1]["spec"]["provider"] == "aws"


def test_a_source_is_named_for_its_chart():
    addresses = [("a", {"tag": "1"}), ("b", {"tag": "1"}), ("a", {"tag": "2"}), ("a", {"tag": "1", "digest": "d"})]
    sources = [flux.pinned_source("app", ECR, url, ref, insecure=False) for url, ref in addresses]
    assert len({source["metadata"]["name"] for source in sources}) == 4


@pytest.mark.parametrize(
    ("agents", "asked", "secret"),
    [
        pytest.param([release(targetNamespace="ops")], None, ("ops", "legation-recipient"), id="its Release's"),
        pytest.param([release()], None, ("flux", "legation-recipient"), id="beside the bootstrap"),
        pytest.param([release(values={"recipientSecret": "k"})], None, ("flux", "k"), id="under another name"),
        pytest.param([release(), release(targetNamespace="ops")], "ops", ("ops", "legation-recipient"), id="chosen"),
        pytest.param(
            [release(), release(targetNamespace="legation-agent")],
            None,
            ("legation-agent", "legation-recipient"),
            id="the usual one of several",
        ),
        pytest.param([], "ops", ("ops", "legation-recipient"), id="installed by hand"),
        pytest.param([], None, ("legation-agent", "legation-recipient"), id="not published yet"),
    ],
)
def test_the_key_goes_where_the_agent_looks(agents, asked, secret):
    assert joining.new_key(agents, flux_namespace="flux", asked=asked).secret == secret


def test_a_namespace_in_which_flux_installs_no_agent_is_named():
    key = joining.new_key([release(targetNamespace="ops")], flux_namespace="flux", asked="own")
    assert (key.secret[0], "a/agent into ops" in key.because) == ("own", True)


def test_the_key_is_never_put_away_from_the_published_agent():
    agent = release(targetNamespace="ops", componentVersionRef={"name": "legation-agent-v0-1-0"})
    assert joining.new_key([agent, release("other")], flux_namespace="flux", asked=None).secret[0] == "ops"
    with pytest.raises(Failure, match="no agent would find the key"):
        joining.new_key([agent], flux_namespace="flux", asked="own")


def test_a_registry_takes_a_plain_status():
    registry = Registry(metadata={"name": "r"}, spec=ECR, status=Status(observed_generation=3))
    assert registry.status.observed_generation == 3


def test_the_keys_namespace_is_not_guessed_among_several():
    with pytest.raises(Failure, match="a/agent into flux, a/other into ops"):
        joining.new_key([release(), release("other", targetNamespace="ops")], flux_namespace="flux", asked=None)


@pytest.mark.parametrize(
    ("host", "old", "new"),
    [
        ("r.example.com", "r.example.com", "r.example.com"),
        ("r.example.com", "https://r.example.com/team", "r.example.com"),
        ("docker.io", "https://index.docker.io/v1/", "index.docker.io"),
    ],
)
def test_a_new_login_replaces_every_one_for_its_host_and_no_other(host, old, new):
    offered = pull_login.docker_config(host, "user", "new")
    present = json.dumps({"auths": {old: {"auth": "old"}, "r.example.com:5000": {"auth": "other"}}}).encode()
    merged = pull_login.merged(present, offered)
    assert json.loads(merged) == {"auths": {new: {"auth": "dXNlcjpuZXc="}, "r.example.com:5000": {"auth": "other"}}}
    assert pull_login.merged(merged, offered) is None

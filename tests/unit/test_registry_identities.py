"""Which Registries an entry of the chart value registryIdentities lets use the operator's cloud identity."""

import json

import pytest

from legation.api.registry import Registry
from legation.errors import Failure
from legation.hosts.clouds.registry_provider import RegistryIdentity

HOST = "111122223333.dkr.ecr.eu-central-1.amazonaws.com"
ENTRY = {"provider": "aws", "hostname": HOST, "repositoryPrefix": "charts", "allowedNamespaces": ["team-a"]}


def entry(**changes):
    return RegistryIdentity.parse(json.dumps(ENTRY | changes))


def registry(namespace="team-a", **changes):
    spec = {"hostname": HOST, "repositoryPrefix": "charts", "hubProvider": "aws"} | changes
    return Registry.model_validate({"metadata": {"name": "r", "namespace": namespace}, "spec": spec})


@pytest.mark.parametrize(
    ("changes", "allowed"),
    [
        ({}, True),
        ({"hostname": HOST.upper()}, True),
        ({"namespace": "team-b"}, False),
        ({"hostname": f"{HOST}.test"}, False),
        ({"hostname": f"{HOST}:8443"}, False),
        ({"hostname": HOST.replace("1111", "9999")}, False),
        ({"repositoryPrefix": "charts/team-b"}, False),
        ({"repositoryPrefix": None}, False),
        ({"hubProvider": "gcp"}, False),
        ({"plainHTTP": True}, False),
        ({"caSecretRef": {"name": "mine"}}, False),
    ],
)
def test_a_registry_must_match_in_everything(changes, allowed):
    assert entry().allows(registry(**changes)) == allowed


def test_a_star_allows_every_namespace():
    assert entry(allowedNamespaces=["*"]).allows(registry("team-b"))


@pytest.mark.parametrize(
    ("host", "region"),
    [
        (HOST, "eu-central-1"),
        ("111122223333.dkr.ecr-fips.us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("111122223333.dkr.ecr.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("111122223333.dkr-ecr.us-west-1.on.aws", "us-west-1"),
    ],
)
def test_ecrs_hostname_gives_its_account_and_region(host, region):
    assert (entry(hostname=host).aws_account, entry(hostname=host).aws_region) == ("111122223333", region)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hostname": "ecr.test"}, "needs a region"),
        ({"hostname": f"https://{HOST}"}, "hostname"),
        ({"allowedNamespaces": []}, "allowedNamespaces"),
        ({"prefix": "charts"}, "prefix: Extra inputs"),
        ({"endpointURL": "http://ecr.test"}, "endpointURL"),
        ({"provider": "gcp", "region": "eu"}, "only for the provider aws"),
        ({"authorityURL": "https://login.test"}, "only for the provider azure"),
    ],
)
def test_a_bad_entry_is_named(changes, words):
    with pytest.raises(Failure, match=f"registryIdentities is not usable: .*{words}"):
        entry(**changes)

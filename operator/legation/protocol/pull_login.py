"""A registry login on its way from the hub, through the bootstrap chart, to the pull Secret on a cluster."""

import base64
import json

from legation.api.base import Json, Key

CONFIG = ".dockerconfigjson"
SECRET_TYPE = "kubernetes.io/dockerconfigjson"

# The other keys of the Secret that the bootstrap chart offers it in.
SEALED = "sealed"
TARGET = "target"
REPLACES = "replaces"
SOURCES = "sources"

NOT_OPENED = b'{"auths": "sealed"}'
"""Stands for a sealed login. Flux cannot read it, so no anonymous pull passes for a pull with that login."""

_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


def purpose(target: Key) -> tuple[str, ...]:
    return "pull-login", *target


def docker_config(host: str, username: str, password: str) -> bytes:
    auth = base64.b64encode(f"{username}:{password}".encode()).decode()
    return json.dumps({"auths": {_host_of(host): {"auth": auth}}}).encode()


def merged(present: bytes, offered: bytes) -> bytes | None:
    """`present` with the offered login in the place of every other for that host, or None if it is so already.

    Logins for other hosts stay, since Releases' charts are pulled with the same Secret. Raises ValueError.
    """
    config, new = _parsed(present), _parsed(offered)["auths"]
    hosts = set(map(_host_of, new))
    auths = {address: entry for address, entry in config["auths"].items() if _host_of(address) not in hosts} | new
    return None if auths == config["auths"] else json.dumps(config | {"auths": auths}).encode()


def _parsed(content: bytes) -> Json:
    try:
        config = json.loads(content)
    except ValueError:
        config = None
    if not isinstance(config, dict) or not isinstance(config.setdefault("auths", {}), dict):
        raise ValueError("it is not a Docker configuration in JSON")
    return config


def _host_of(address: str) -> str:
    """As Flux looks it up, which for Docker Hub is under one name only."""
    host = address.split("://")[-1].partition("/")[0]
    return "index.docker.io" if host.lower() in _DOCKER_HUB else host

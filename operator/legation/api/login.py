"""A tenant's kubeconfig, of which only the server, the inline CA and the token are ever used."""

import base64
import json
import re
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

import yaml

from legation import net, pki
from legation.errors import Blocked

KEY = "kubeconfig"
_MAX_SIZE = 64 * 1024
_REFUSED = {
    "exec": "runs a program",
    "auth-provider": "runs a program",
    "tokenFile": "reads a file",
    "client-certificate": "reads a file",
    "client-key": "reads a file",
    "certificate-authority": "reads a file",
    "insecure-skip-tls-verify": "skips TLS checks",
}


@dataclass(frozen=True)
class Login:
    server: str
    ca: str
    """As PEM."""
    token: str = field(repr=False)

    @classmethod
    def read(cls, content: bytes | None, where: str) -> Self:
        try:
            return cls(*_parts(content))
        except ValueError as error:
            remedy = f"its key {KEY} must hold an https:// server, certificate-authority-data and a token"
            raise Blocked("LoginInvalid", f"{where} {error}; {remedy}.") from None

    def kubeconfig(self) -> bytes:
        cluster = {"server": self.server, "certificate-authority-data": base64.b64encode(self.ca.encode()).decode()}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "target",
            "clusters": [{"name": "target", "cluster": cluster}],
            "users": [{"name": "target", "user": {"token": self.token}}],
            "contexts": [{"name": "target", "context": {"cluster": "target", "user": "target"}}],
        }
        return json.dumps(config).encode()


def _parts(content: bytes | None) -> tuple[str, str, str]:
    if not content:
        raise ValueError("has no kubeconfig")
    if len(content) > _MAX_SIZE:
        raise ValueError(f"has a kubeconfig of over {_MAX_SIZE // 1024} KiB")
    try:
        cluster, user = _current(yaml.safe_load(content))
        settings = {**cluster, **user}
    except (
        yaml.YAMLError,
        RecursionError,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
    ):  # they may quote the token
        raise ValueError("has no kubeconfig whose current-context names a cluster and a user") from None
    if refused := next((name for name in _REFUSED if settings.get(name)), None):
        raise ValueError(f"has a kubeconfig that {_REFUSED[refused]} ({refused})")
    server, ca, token = (
        value.strip() if isinstance(value, str) else ""
        for value in (cluster.get("server"), cluster.get("certificate-authority-data"), user.get("token"))
    )
    if not re.fullmatch(r"https://[-\w.:\[\]]+(/[-\w./~]*)?", server, re.ASCII):
        raise ValueError("has a kubeconfig with no https:// server")
    if net.is_off_limits(urlsplit(server).hostname or ""):
        raise ValueError("has a kubeconfig whose server is link-local or a metadata service")
    if not (authorities := pki.bundle_in(base64.b64decode(ca.encode() + b"=="))):
        raise ValueError("has a kubeconfig with no inline CA")
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("has a kubeconfig with no inline token")
    return server.rstrip("/"), authorities, token


def _current(config: Any) -> tuple[Any, Any]:
    def named(kind: str, name: str) -> Any:
        return {entry["name"]: entry[kind] for entry in config[f"{kind}s"]}[name]

    if name := config.get("current-context"):
        context = named("context", name)
    else:
        (context,) = (entry["context"] for entry in config["contexts"])
    return named("cluster", context["cluster"]), named("user", context["user"])

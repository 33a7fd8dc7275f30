"""A tenant's kubeconfig: a server, an inline CA and a token. Any other field that kubectl would act on is refused."""

import base64
import json
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from legation import clientconfig, net, pki
from legation.errors import Stalled
from legation.reasons import Reason

KEY = "kubeconfig"
_MAX_SIZE = 64 * 1024
# Extensions are for plugins, and no login's requests are compressed.
_TAKEN = ("server", "certificate-authority-data", "token", "extensions", "disable-compression")
_REFUSED = {
    "runs a program": ("exec", "auth-provider"),
    "reads a file": ("tokenFile", "client-certificate", "client-key", "certificate-authority"),
    "skips TLS checks": ("insecure-skip-tls-verify",),
    "impersonates": ("as", "as-uid", "as-groups", "as-user-extra"),
    "has a credential that is not a token": ("client-certificate-data", "client-key-data", "username", "password"),
    "does not reach its server directly": ("proxy-url", "tls-server-name"),
}


@dataclass(frozen=True)
class Login:
    server: str
    ca: str
    """As PEM."""
    token: str = field(repr=False)
    namespace: str = ""
    """Its context's, for whatever names none itself."""

    @classmethod
    def read(cls, content: bytes | None, where: str) -> Self:
        try:
            return cls(*_parts(content))
        except ValueError as error:
            remedy = f"its key {KEY} must hold an https:// server, certificate-authority-data and a token"
            raise Stalled(Reason.LOGIN_INVALID, f"{where} {error}; {remedy}.") from None

    def kubeconfig(self) -> bytes:
        cluster = {"server": self.server, "certificate-authority-data": base64.b64encode(self.ca.encode()).decode()}
        context = {"cluster": "target", "user": "target"} | ({"namespace": self.namespace} if self.namespace else {})
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "target",
            "clusters": [{"name": "target", "cluster": cluster}],
            "users": [{"name": "target", "user": {"token": self.token}}],
            "contexts": [{"name": "target", "context": context}],
        }
        return json.dumps(config).encode()


def _parts(content: bytes | None) -> tuple[str, str, str, str]:
    if not content:
        raise ValueError("has no kubeconfig")
    if len(content) > _MAX_SIZE:
        raise ValueError(f"has a kubeconfig of over {_MAX_SIZE // 1024} KiB")
    context, cluster, user = _current(content)
    if refused := [name for part in (user, cluster) for name in part.fields_in_use() if name not in _TAKEN]:
        deed = next((deed for deed, names in _REFUSED.items() if refused[0] in names), "does more than a login may")
        raise ValueError(f"has a kubeconfig that {deed}, so remove {', '.join(refused)} from it")
    server, token = cluster.server.strip(), user.token.strip()
    if not re.fullmatch(r"https://[-\w.:\[\]]+(/[-\w./~]*)?", server, re.ASCII):
        raise ValueError("has a kubeconfig with no https:// server")
    try:
        host, _ = (address := urlsplit(server)).hostname or "", address.port
    except ValueError:
        raise ValueError("has a kubeconfig whose server has no valid host or port") from None
    if net.is_off_limits(host):
        raise ValueError("has a kubeconfig whose server is link-local or a metadata service")
    if not (authorities := pki.bundle_in(cluster.certificate_authority_data)):
        raise ValueError("has a kubeconfig with no inline CA")
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("has a kubeconfig with no inline token")
    return server.rstrip("/"), authorities, token, context.namespace


def _current(content: bytes) -> tuple[clientconfig.Context, clientconfig.Cluster, clientconfig.User]:
    """A kubeconfig's only context needs no current-context."""
    lacking = "has no kubeconfig whose current-context names a cluster and a user"
    try:
        config = clientconfig.parse(content)
    except ValueError as error:
        raise ValueError(f"{lacking}: {error}") from None
    only = config.contexts[0].name if len(config.contexts) == 1 else ""
    context = config.context(config.current_context or only)
    if not (context and (cluster := config.cluster(context.cluster)) and (user := config.user(context.user))):
        raise ValueError(lacking)
    return context, cluster, user

"""The part of a bootstrap chart with which a cluster tries a new pull login before it depends on it. No I/O.

Flux pulls with the new login through sources that no HelmRelease uses. Only when they are ready does the agent copy the
login into the cluster's pull Secret, so a wrong one changes nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from legation.api import names
from legation.api.base import Json, Model
from legation.api.registry import RegistrySpec
from legation.api.target import Target
from legation.delivery import flux
from legation.errors import Failure
from legation.kube import secrets
from legation.kube.resources import OCI_REPOSITORIES, ROLE_BINDINGS, ROLES, SECRETS
from legation.protocol import pull_login, sealing


@dataclass(frozen=True)
class PullLogin:
    id: str
    config: bytes = field(repr=False)


class SealedLogin(Model):
    """Sealing gives other bytes each time, and so another chart. The result is recorded, to be used again."""

    id: str
    recipient: str
    ciphertext: str


def sealed_for(target: Target, login: PullLogin | None, before: SealedLogin | None) -> SealedLogin | None:
    recipient = target.spec.credential_recipient
    if login is None or recipient is None:
        return None
    if before and (before.id, before.recipient) == (login.id, recipient):
        return before
    try:
        ciphertext = sealing.seal(login.config, recipient, pull_login.purpose(target.key))
    except Failure:
        return None  # the Target's credential condition names the unusable key
    return SealedLogin(id=login.id, recipient=recipient, ciphertext=ciphertext)


def objects(
    offer: PullLogin | SealedLogin,
    target: Target,
    registry: RegistrySpec,
    *,
    pulls: Sequence[tuple[str, Json]],
    agents: Mapping[str, str | None],
) -> list[Json]:
    """`pulls` are the URLs and refs that the login must open. `agents` are ServiceAccounts, each with its namespace."""
    name, live = names.pull_trial(offer.id), registry.target_pull_secret_name or ""
    trying = registry.model_copy(update={"target_pull_secret_name": name})
    named = {names.source(name, url, *ref.values()): (url, ref) for url, ref in pulls}
    sources = [flux.source(own, trying, url, ref, insecure=registry.plain_http) for own, (url, ref) in named.items()]
    tried = list(named)
    data = {
        pull_login.TARGET: "/".join(target.key).encode(),
        pull_login.REPLACES: live.encode(),
        pull_login.SOURCES: " ".join(tried).encode(),
    }
    metadata: Json = {"name": name}
    if isinstance(offer, SealedLogin):
        sealed = f"{offer.recipient}:{offer.ciphertext}".encode()
        data |= {pull_login.CONFIG: pull_login.NOT_OPENED, pull_login.SEALED: sealed}
        metadata["annotations"] = {"helm.toolkit.fluxcd.io/driftDetection": "disabled"}  # the agent writes it
    else:
        data[pull_login.CONFIG] = offer.config
    secret = SECRETS.typed({"metadata": metadata, "type": pull_login.SECRET_TYPE, "data": secrets.encode(data)})
    return [secret, *sources, *_rights(name, [name, live], tried, agents)]


def _rights(name: str, secret_names: list[str], sources: list[str], agents: Mapping[str, str | None]) -> list[Json]:
    """No `create`: whoever may create a Secret beside Flux can obtain the token of Flux's ServiceAccount."""
    group = OCI_REPOSITORIES.api_version.partition("/")[0]
    rules = [
        {"apiGroups": [""], "resources": [SECRETS.plural], "resourceNames": secret_names, "verbs": ["get", "patch"]},
        {"apiGroups": [group], "resources": [OCI_REPOSITORIES.plural], "resourceNames": sources, "verbs": ["get"]},
    ]
    binding = {
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [
            {"kind": "ServiceAccount", "name": account} | ({"namespace": namespace} if namespace else {})
            for account, namespace in agents.items()
        ],
    }
    return [ROLES.typed({"metadata": {"name": name}, "rules": rules}), ROLE_BINDINGS.typed(binding)]

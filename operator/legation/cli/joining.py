"""The parts of `legation target join`: what it tells the reader, and the key that `--sealed` makes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from legation.api import conditions, names
from legation.api.base import Json, Key
from legation.api.kubeconfig import RECIPIENT_KEY, RECIPIENT_SECRET, RECIPIENT_TARGET
from legation.api.registry import Registry, RegistrySpec
from legation.api.release import Release
from legation.api.target import Target
from legation.cli.common import fetch
from legation.delivery.encryption import DeliveryKey
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube import resources, secrets
from legation.kube.client import ApiError, Client
from legation.kube.conflicts import retry_on_conflict
from legation.protocol import pull_login, sealing

_AGENT_CHART = _USUAL_NAMESPACE = "legation-agent"


@dataclass(frozen=True)
class NewKey:
    private: str = field(repr=False)
    secret: Key
    because: str
    """Why it goes into that namespace."""

    def objects(self, target: Target, flux_namespace: str) -> list[Json]:
        namespace, name = self.secret
        data = secrets.encode({RECIPIENT_KEY: self.private.encode(), RECIPIENT_TARGET: "/".join(target.key).encode()})
        secret = {"metadata": {"name": name, "namespace": namespace}, "type": "Opaque", "data": data}
        home = [] if namespace == flux_namespace else [resources.NAMESPACES.typed({"metadata": {"name": namespace}})]
        return [*home, resources.SECRETS.typed(secret)]


def instructions(
    target: Target, registry: RegistrySpec, namespace: str, key: NewKey | DeliveryKey | None, *, key_only: bool
) -> Iterator[str]:
    yield f"Apply this to the cluster of Target {'/'.join(target.key)}. It needs Flux 2.7 or later."
    if isinstance(key, NewKey):
        yield f"The Secret {key.secret[1]} is the only copy of a private key. Keep it out of Git."
    elif key:
        yield f"The Secret {names.DELIVERY_KEY} decrypts the token. Keep it out of Git: --no-key prints the rest."
    elif target.needs_delivery_key:
        yield f"A token arrives only if the cluster also has the Secret {names.DELIVERY_KEY}, from --key-only."
    elif target.spec.credential_recipient:
        yield f"The token is sealed, so the agent's namespace needs its Secret {RECIPIENT_SECRET}."
        yield "If that is lost, make another with --sealed --replace-key."
    elif not registry.target_pull_secret_name and not registry.target_ca_secret_name:
        yield "It needs no Secret: the Registry names none."
    if key_only:
        return
    if pull := registry.target_pull_secret_name:
        yield f"It needs the Secret {pull} in {namespace} there, with a pull login for {registry.hostname}."
        yield f"Its type must be {pull_login.SECRET_TYPE}, as `kubectl create secret docker-registry` makes it."
        yield "Flux ignores one of type Opaque, and pulls anonymously."
    if ca := registry.target_ca_secret_name:
        yield f"It needs the Secret {ca} in {namespace} there, with the CA of {registry.hostname} in ca.crt."
    if account := target.spec.flux_service_account:
        yield f"Flux installs everything as the ServiceAccount {account}, which this makes a cluster-admin."
    yield f"If the ConfigMap {names.JOINED} is refused as immutable, the cluster is joined under another name,"
    yield "and nothing is uninstalled. Set this Target's spec.formerName to that name, and join again."


def incomplete(target: Target) -> str | None:
    rendered = target.status.condition(conditions.RELEASES_RENDERED)
    if rendered is None or rendered.holds or rendered.reason in conditions.UNREMARKABLE:
        return None
    return (
        f"The Target's charts are not complete ({rendered.reason}). A cluster that is joined as another Target would "
        "uninstall what they lack, so there, wait until this one is Ready."
    )


async def registry_of(client: Client, target: Target) -> RegistrySpec:
    if target.registry_key is None:
        raise Failure(
            f"Target {target.key[1]} has no spec.renderRegistryRef; set one, or use `legation target kubeconfig`"
        )
    if (body := await client.get(resource_of(Registry), target.registry_key)) is None:
        raise Failure(f"Registry {'/'.join(target.registry_key)} does not exist; create it first")
    return Registry.model_validate(body).spec


async def annotated_releases(client: Client, target: Target) -> Sequence[Release]:
    """Those delivered to the Target or, before any is, those of its namespace. Only what the user may read counts."""
    kind, delivery = resource_of(Release), target.status.delivery
    found: list[Release] = []
    for entry in delivery.releases if delivery else ():
        namespace, _, name = entry.release.partition("/")
        with _unless_forbidden():
            if body := await client.get(kind, (namespace, name)):
                found.append(Release.model_validate(body))
    if not found:
        with _unless_forbidden():
            found += map(Release.model_validate, await client.list(kind, target.key[0]))
    return [release for release in found if release.wants_credential]


def new_key(agents: Sequence[Release], *, flux_namespace: str, asked: str | None) -> NewKey:
    """A key for the namespace in which the agent will look for it."""
    published = [release for release in agents if release.spec.component_version_ref.name.startswith(_AGENT_CHART)]
    homes = {release.spec.target_namespace or flux_namespace: release for release in published or agents}
    listed = ", ".join(f"{'/'.join(release.key)} into {namespace}" for namespace, release in sorted(homes.items()))
    if not homes:
        because = "as asked" if asked else "since no annotated Release was found. Move it if the agent runs elsewhere"
        return NewKey(sealing.new_key(), (asked or _USUAL_NAMESPACE, RECIPIENT_SECRET), because)
    if asked is None and len(homes) > 1 and _USUAL_NAMESPACE not in homes:
        raise Failure(f"several annotated Releases are installed ({listed}); name the agent's with --agent-namespace")
    namespace = asked or (_USUAL_NAMESPACE if _USUAL_NAMESPACE in homes else next(iter(homes)))
    if (release := homes.get(namespace)) is None:
        if published:
            raise Failure(
                f"--agent-namespace is {asked}, where no agent would find the key: Flux installs Release {listed}. "
                "Leave the flag out, or change the Release's targetNamespace first"
            )
        because = f"as asked. Only an agent that you install there finds it, since Flux installs Release {listed}"
        return NewKey(sealing.new_key(), (namespace, RECIPIENT_SECRET), because)
    name = (release.spec.values or {}).get("recipientSecret")
    secret = namespace, name if isinstance(name, str) and name else RECIPIENT_SECRET
    return NewKey(sealing.new_key(), secret, f"where Release {'/'.join(release.key)} is installed")


async def set_recipient(client: Client, target: Target, recipient: str, *, replace: bool) -> None:
    """Only on the version that was read, so that of two people who join at once, one is told."""

    async def write() -> None:
        if target.spec.credential_recipient and not replace:
            raise Failure(
                f"Target {target.key[1]} is already sealed to a key. Leave out --sealed to print the Flux objects "
                "alone, or add --replace-key to make a new key and rotate the token"
            )
        read = {"resourceVersion": target.metadata.resource_version}
        patch = {"metadata": read, "spec": {"credentialRecipient": recipient}}
        stored = await client.patch(resource_of(Target), target.key, patch)
        if Target.model_validate(stored).spec.credential_recipient != recipient:
            raise Failure("the hub's CRD does not know spec.credentialRecipient; upgrade Legation there")

    async def refresh() -> None:
        nonlocal target
        target = await fetch(client, Target, *target.key)

    await retry_on_conflict(write, refresh)


@contextmanager
def _unless_forbidden() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise

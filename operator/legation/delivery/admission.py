"""What the webhook refuses of Targets and their delivery."""

from collections.abc import Iterable
from itertools import groupby
from typing import TypeVar
from urllib.parse import urlsplit

import orjson

from legation.admission.refusals import (
    BadRequestError,
    ForbiddenError,
    check_depth,
    check_no_merge_key,
    need_secret,
    same_spec,
)
from legation.api import keys, names
from legation.api.base import Key, Object
from legation.api.bounds import UNAPPLIABLE
from legation.api.grant import ReferenceGrant
from legation.api.registry import Discovery, Registry
from legation.api.release import VALUES_LIMIT, ComponentVersion, Release
from legation.api.target import USERDATA_LIMIT, Target
from legation.errors import Blocked, Failure
from legation.hub.author import Author
from legation.hub.cloud_logins import CloudLogins
from legation.hub.context import Hub
from legation.hub.resources import resource_of
from legation.net import is_off_limits
from legation.oci import ranges
from legation.protocol import sealing

User = TypeVar("User", bound=Object)


class DeliveryRules:
    def __init__(self, hub: Hub, cloud_logins: CloudLogins) -> None:
        self._hub = hub
        self._cloud_logins = cloud_logins
        self._operator = f"system:serviceaccount:{hub.namespace}:{hub.release}"

    async def release(self, author: Author, new: Release, old: Release | None) -> None:
        value = new.metadata.annotations.get(keys.TARGET_CREDENTIAL)
        if value not in (None, "true"):
            raise BadRequestError(
                f'the annotation {keys.TARGET_CREDENTIAL} must be "true"; remove it to deliver no credential'
            )
        if new.metadata.annotations.get(keys.SPIRE_AGENT) not in (None, "true"):
            raise BadRequestError(
                f'the annotation {keys.SPIRE_AGENT} must be "true"; remove it to render no SPIRE values'
            )
        overrides = [override.values for override in new.spec.overrides]
        check_depth("spec.values", new.spec.values)
        check_depth("spec.overrides", *overrides)
        if same_spec(new, old) and old and old.wants_credential >= new.wants_credential:
            return
        _check_free_form("spec.values", new.spec.values, VALUES_LIMIT)
        check_no_merge_key("spec.values", new.spec.values)
        _check_free_form("spec.overrides", [override.wire() for override in new.spec.overrides], VALUES_LIMIT)
        for number, values in enumerate(overrides):
            check_no_merge_key(f"spec.overrides[{number}].values", values)
        if new.wants_credential:
            if new.spec.depends_on:
                raise BadRequestError(
                    "a Release that receives the credential cannot have dependsOn, since a new token would then wait"
                )
            await _need_verb(author, [new], "this Release receives each Target's credential")
        elif secrets := new.spec.credential_secrets:
            await _need_verb(author, [new], f"a Secret named {secrets[0]} may hold a Target's credential")

    async def component(self, author: Author, new: ComponentVersion, old: ComponentVersion | None) -> None:
        # The operator writes only what it has discovered, for somebody whom the Registry's rule has checked.
        if not same_spec(new, old) and author.name != self._operator:
            users = [r for r in await self._releases_with_credential() if r.component_key == new.key]
            reaching = await self._reaching(users, new)
            await _need_verb(
                author, reaching, "this ComponentVersion chooses the chart that receives Targets' credentials"
            )

    async def target(self, author: Author, new: Target, old: Target | None) -> None:
        check_depth("spec.userdata", new.spec.userdata)
        if not same_spec(new, old):
            _check_free_form("spec.userdata", new.spec.userdata, USERDATA_LIMIT)
        if old is not None and old.registry_key != new.registry_key:
            await _need_tokens(author, [old], "spec.renderRegistryRef")
        if (recipient := new.spec.credential_recipient) != (old.spec.credential_recipient if old else None):
            _check_recipient(recipient)
            await _need_tokens(author, [old] if old else [], "spec.credentialRecipient")
        if old is not None and new.spec.credential_delivery == "Clear" != old.spec.credential_delivery:
            await _need_tokens(author, [old], "spec.credentialDelivery")

    async def registry(self, author: Author, new: Registry, old: Registry | None) -> None:
        if same_spec(new, old):
            return
        _check_host(new.spec.hostname)
        try:
            if new.spec.hub_provider:
                self._cloud_logins.for_registry(new)
        except Blocked as error:
            raise ForbiddenError(str(error)) from None
        await need_secret(author, "solarSecretRef", new.key[0], new.spec.solar_secret_ref)
        await need_secret(author, "caSecretRef", new.key[0], new.spec.ca_secret_ref)
        await need_secret(author, "targetPullSecretRef", new.key[0], new.spec.target_pull_secret_ref)
        if new.spec.discovery:
            await self._check_discovery(author, new, new.spec.discovery)
        if old is None or old.spec.destination != new.spec.destination:
            users = self._hub.cache.targets_by_registry[new.key]
            await _need_tokens(author, await self._reaching(users, new), "this Registry's address")

    async def _check_discovery(self, author: Author, registry: Registry, discovery: Discovery) -> None:
        for repository in discovery.repositories:
            try:
                ranges.parse(repository.semver)
            except Failure as error:
                raise BadRequestError(f"spec.discovery, for {repository.name}: {error}") from None
        namespace, because = registry.key[0], "discovery makes ComponentVersions, which may get Targets' credentials"
        if not await author.may_inject((namespace, "")):
            raise ForbiddenError(
                f"{because}, so {author.name} needs the verb {keys.INJECT_VERB} on the Releases in {namespace}; "
                "an administrator can bind the chart's target-credential-injector ClusterRole"
            )
        users = (release for release in await self._releases_with_credential() if release.component_key[0] == namespace)
        reaching = (one for one in users if self._hub.grants.may_refer(one, ComponentVersion, one.component_key))
        await _need_verb(author, reaching, because)

    async def grant(self, author: Author, new: ReferenceGrant, old: ReferenceGrant | None) -> None:
        """Without this, one could take a grant away, change what it exposed unchecked, and put the grant back."""

        def opens(source: Object, kind: type[Object], key: Key | None) -> bool:
            if key is None or key[0] != new.key[0] or key[0] == source.metadata.namespace:
                return False
            return new.allows(source, kind, key[1]) and not (old and old.allows(source, kind, key[1]))

        releases = [r for r in await self._releases_with_credential() if opens(r, ComponentVersion, r.component_key)]
        await _need_verb(author, releases, "this grant chooses the chart that receives Targets' credentials")
        targets = [target for target in self._hub.cache.targets if opens(target, Registry, target.registry_key)]
        await _need_tokens(author, targets, "this grant")

    async def _releases_with_credential(self) -> list[Release]:
        """From the API server: the cache could miss one that was annotated a moment ago."""
        releases = map(Release.model_validate, await self._hub.client.list(resource_of(Release)))
        return [release for release in releases if release.wants_credential or release.spec.credential_secrets]

    async def _reaching(self, users: list[User], used: Object) -> list[User]:
        """The `users` whose reference works. A stranger's object that merely names `used` has no say in it."""
        namespace, name = used.key
        if all(user.metadata.namespace == namespace for user in users):
            return users
        bodies = await self._hub.client.list(resource_of(ReferenceGrant), namespace)
        grants = list(map(ReferenceGrant.model_validate, bodies))
        return [
            user
            for user in users
            if user.metadata.namespace == namespace or any(grant.allows(user, type(used), name) for grant in grants)
        ]


def _check_free_form(field: str, content: object, limit: int) -> None:
    text = orjson.dumps(content)
    if len(text) > limit:
        raise BadRequestError(f"{field} is {len(text)} bytes as JSON, and the limit is {limit}")
    if found := UNAPPLIABLE.search(text.decode()):
        raise BadRequestError(f"{field} holds the character U+{ord(found[0]):04X}, which Helm cannot apply; remove it")


def _check_recipient(recipient: str | None) -> None:
    """The schema takes any 32 bytes, but a few of them are points that nothing can be sealed to."""
    try:
        if recipient is not None:
            sealing.seal(b"", recipient, ())
    except Failure:
        raise BadRequestError(
            "spec.credentialRecipient is not a usable X25519 public key; `legation target join --sealed` makes one"
        ) from None


def _check_host(hostname: str) -> None:
    try:
        address = urlsplit(f"//{hostname}")
        host, _ = address.hostname or "", address.port
    except ValueError as error:
        raise BadRequestError(f"spec.hostname is not an address: {error}") from None
    if is_off_limits(host):
        raise BadRequestError("spec.hostname is link-local or a metadata service; name a registry")


async def _need_verb(author: Author, releases: Iterable[Release], because: str) -> None:
    for release in releases:
        if not await author.may_inject(release.key):
            raise ForbiddenError(
                f"{because}, so {author.name} needs the verb {keys.INJECT_VERB} on Release {'/'.join(release.key)}; "
                "an administrator can bind the chart's target-credential-injector ClusterRole"
            )


async def _need_tokens(author: Author, targets: Iterable[Target], what: str) -> None:
    for namespace, group in groupby(sorted(targets, key=lambda t: t.key), lambda target: target.metadata.namespace):
        if await author.may_get_secret((namespace, "")):
            continue
        for target in group:
            # Only a name of this Target's counts: status is not proof against whoever may write it.
            held = target.status.agent_credential
            _, serial = (held and names.split_credential_secret(held.secret_name)) or ("", 1)
            secret = names.credential_secret(target.metadata.name, serial)
            if not await author.may_get_secret((namespace, secret)):
                raise ForbiddenError(
                    f"{what} decides where the token of Target {'/'.join(target.key)} goes, "
                    f"so {author.name} needs `get` on Secret {namespace}/{secret}"
                )

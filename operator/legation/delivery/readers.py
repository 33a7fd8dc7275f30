"""Who can read a Target's token in its charts, and what follows when one of them no longer may. No I/O."""

from collections.abc import Collection
from typing import Literal

from legation.api import conditions, names
from legation.api.base import Condition, Model
from legation.api.registry import RegistrySpec
from legation.api.target import Target
from legation.fleet.handoff import Withdrawal

Form = Literal["Encrypted", "Sealed", "Clear"]


class Readers(Model):
    form: Form = "Encrypted"
    key: str = ""
    """The fingerprint of the delivery key, if the Target has one."""
    registry: str = ""
    releases: tuple[str, ...] = ()
    """The annotated ones, as namespace/name."""


def address_of(registry: RegistrySpec) -> str:
    return "/".join(filter(None, (registry.hostname.lower(), registry.repository_prefix)))


def form_for(target: Target, before: Readers, fingerprint: str, reported: Collection[str] | None) -> Form:
    """A cluster that gets its token in the clear goes on doing so until it has shown that it has the key."""
    if target.spec.credential_recipient:
        return "Sealed"
    if target.spec.credential_delivery:
        return target.spec.credential_delivery
    return "Clear" if before.form == "Clear" and fingerprint not in (reported or ()) else "Encrypted"


def withdrawal(before: Readers, after: Readers, token: str | None) -> Withdrawal | None:
    """`token` is the ID of the newest. A change of the recipient is left out, since that rotates it anyway."""
    if token is None or not before.releases:
        return None
    if before.registry != after.registry:
        because = f"the last one was pushed to {before.registry}, which the Target no longer uses"
    elif gone := sorted(set(before.releases) - set(after.releases)):
        because = f"Release {gone[0]} had the last one, and no longer receives it"
    elif (before.form, after.form) == ("Clear", "Encrypted"):
        because = "the last one was pushed in the clear"
    elif before.form == after.form == "Encrypted" and before.key and before.key != after.key:
        because = "the delivery key was replaced"
    else:
        return None
    return Withdrawal(token=token, because=because, by_release=not set(before.releases) <= set(after.releases))


def key_trouble(target: Target, readers: Readers, reported: Collection[str] | None) -> Condition | None:
    """`reported` is None for an agent that does not look for keys, and while there is no report."""
    if not (readers.key and readers.releases) or readers.key in (reported or ()):
        return None
    if readers.form == "Clear":
        harm = "The cluster has no delivery key, so whoever can pull its charts can read its token."
    elif reported is not None:
        harm = "The cluster lacks the delivery key that the hub has, so no new token reaches it."
    else:
        return None
    namespace, name = target.key
    remedy = f"Run `legation target join {name} --namespace {namespace} | kubectl --context CLUSTER apply -f -`."
    if reported is None:
        remedy += f" Only a current agent reports the Secret {names.DELIVERY_KEY}; `legation publish` upgrades it."
    return conditions.false(conditions.DELIVERY_KEY_APPLIED, "KeyNotApplied", f"{harm} {remedy}")

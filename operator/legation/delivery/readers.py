"""Who can read a Target's token in its charts, and what follows when one of them no longer may. No I/O."""

from typing import Literal

from legation.api import conditions, names
from legation.api.base import Changeable, Condition
from legation.api.registry import RegistrySpec
from legation.api.target import Target
from legation.hub.reports import JoinState
from legation.hub.results import Withdrawal
from legation.reasons import Reason

Form = Literal["Encrypted", "Sealed", "Clear"]


class Readers(Changeable):
    form: Form = "Encrypted"
    clear_for: str = ""
    """The UID of the Target that asked for the clear form. A recreated one does not inherit it."""
    key: str = ""
    """The fingerprint of the delivery key, if the Target has one."""
    registry: str = ""
    releases: tuple[str, ...] = ()
    """The annotated ones, as namespace/name."""


def address_of(registry: RegistrySpec) -> str:
    return "/".join(filter(None, (registry.hostname.lower(), registry.repository_prefix)))


def following(
    before: Readers, target: Target, *, key: str, joined: JoinState, registry: str, releases: tuple[str, ...]
) -> Readers:
    """A cluster that gets its token in the clear goes on doing so until it has shown that it has the key."""
    uid, asked = target.metadata.uid, target.spec.credential_delivery
    waits = before.form == "Clear" and before.clear_for in ("", uid) and key not in (joined.key_fingerprints or ())
    form: Form = "Sealed" if target.spec.credential_recipient else asked or ("Clear" if waits else "Encrypted")
    clear_for = "" if form != "Clear" else uid if asked else before.clear_for
    return Readers(form=form, clear_for=clear_for, key=key, registry=registry, releases=releases)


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


def key_problem(target: Target, readers: Readers, joined: JoinState) -> Condition | None:
    reported = joined.key_fingerprints
    if not (readers.key and readers.releases) or readers.key in (reported or ()):
        return None
    if readers.form == "Clear":
        harm = "The cluster has no delivery key, so whoever can pull its charts can read its token."
    elif reported is not None:
        harm = "The cluster lacks the delivery key that the hub has, so no new token reaches it."
    else:
        return None
    namespace, name = target.key
    where = "" if joined.flux_namespace in (None, "flux-system") else f" --flux-namespace {joined.flux_namespace}"
    remedy = f"Run `legation target join {name} --namespace {namespace}{where} | kubectl --context CLUSTER apply -f -`."
    if reported is None:
        remedy += f" Only a current agent reports the Secret {names.DELIVERY_KEY}; `legation publish` upgrades it."
    return conditions.false(conditions.DELIVERY_KEY_APPLIED, Reason.KEY_NOT_APPLIED, f"{harm} {remedy}")

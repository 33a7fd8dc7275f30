"""Adds, replaces and removes a Target's logins for changes, with the user's own rights."""

import contextlib
from typing import Literal

from legation.api import keys, login, names
from legation.api.base import Json, LocalRef
from legation.api.login import Login
from legation.api.target import Changes, Target
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube import secrets
from legation.kube.client import ApiError, Client
from legation.kube.resources import SECRETS, key_of

Which = Literal["readLoginSecretRef", "loginSecretRef"]
_COMPONENT = "change-login"
_FOR = f"{keys.GROUP}/login-for"


def saved(target: Target, which: Which) -> LocalRef | None:
    changes = target.spec.changes or Changes()
    return changes.login_secret_ref if which == "loginSecretRef" else changes.read_login_secret_ref


async def save(client: Client, target: Target, which: Which, new: Login, more: Json) -> None:
    """Into a new Secret, so that the old login stands until the hub has taken the Target's new spec.

    `more` has other fields of `spec.changes` to set with it.
    """
    purpose = "changer" if which == "loginSecretRef" else "reader"
    metadata = {
        "namespace": target.key[0],
        "generateName": f"{names.shorten(target.key[1], 40)}-{purpose}-",
        "labels": {keys.COMPONENT: _COMPONENT, _FOR: names.label_value(target.key[1])},
    }
    made = await client.create(SECRETS, {"metadata": metadata, "data": secrets.encode({login.KEY: new.kubeconfig()})})
    try:
        await _set(client, target, {which: {"name": made["metadata"]["name"]}, **more})
    except ApiError as error:
        if error.status:  # with no answer, the Target may be using it
            with contextlib.suppress(Failure):
                await client.delete(SECRETS, key_of(made), made["metadata"]["uid"])
        raise
    await _delete_own(client, target, which)


async def remove(client: Client, target: Target, which: Which) -> None:
    await _set(client, target, {which: None})
    await _delete_own(client, target, which)


async def _set(client: Client, target: Target, changes: Json) -> None:
    patch = {"metadata": {"uid": target.metadata.uid}, "spec": {"changes": changes}}
    await client.patch(resource_of(Target), target.key, patch)


async def _delete_own(client: Client, target: Target, which: Which) -> None:
    """The Secret that the Target named before, if `save` made it for this Target. Any other is left to its owner."""
    old = await client.get(SECRETS, (target.key[0], ref.name)) if (ref := saved(target, which)) else None
    own = {keys.COMPONENT: _COMPONENT, _FOR: names.label_value(target.key[1])}
    if old and own.items() <= old["metadata"].get("labels", {}).items():
        await client.delete(SECRETS, key_of(old), old["metadata"]["uid"])

"""Reads and replaces a Target's delivery key, with the user's own rights."""

import asyncio

from legation.api import conditions, keys
from legation.api.base import Json
from legation.api.target import Target
from legation.cli.common import fetch
from legation.delivery import encryption
from legation.delivery.encryption import DeliveryKey
from legation.errors import Blocked, Failure
from legation.kube.client import ApiError, Client
from legation.kube.resources import SECRETS
from legation.reasons import Reason

_LOOKS, _PAUSE = 40, 0.25  # the operator makes the key a moment after the Target


async def read(client: Client, target: Target, *, needed: bool) -> DeliveryKey | None:
    """None for a Target that has no use for one, which is an error if the key is `needed`."""
    found = await _secret(client, target)
    if isinstance(found, str):
        if needed:
            raise Failure(found)
        return None
    if isinstance(key := DeliveryKey.read(found), Blocked):
        raise key
    return key


async def replace(client: Client, target: Target) -> DeliveryKey:
    """Only on the version that was read, so that of two people who replace it at once, one is told."""
    if isinstance(found := await _secret(client, target), str):
        raise Failure(found + ("; --replace-key goes with --sealed" if target.spec.credential_recipient else ""))
    if not keys.is_ours(found["metadata"].get("labels")):
        raise Failure(str(DeliveryKey.read(found)))
    key, read = DeliveryKey(), {"resourceVersion": found["metadata"]["resourceVersion"]}
    patch = {"metadata": read, "data": key.on_hub(target.key)["data"]}
    await client.patch(SECRETS, encryption.secret_of(target.key), patch)
    return key


async def _secret(client: Client, target: Target) -> Json | str:
    """Or why the Target has none."""
    where, name = encryption.secret_of(target.key), target.key[1]
    if not target.needs_delivery_key:
        form = "sealed" if target.spec.credential_recipient else "delivered in the clear"
        return f"Target {name} has no delivery key, since its token is {form}"
    for _ in range(_LOOKS):
        try:
            if secret := await client.get(SECRETS, where):
                return secret
        except ApiError as error:
            if error.status != 403:
                raise
            raise Failure(
                f"the output holds the Target's delivery key, so you need `get` on Secret {'/'.join(where)}. "
                "Or add --no-key, and have somebody who may read it apply the output of --key-only"
            ) from None
        state = (await fetch(client, Target, *target.key)).status.condition(conditions.CREDENTIAL_READY)
        if state and state.reason == Reason.DISABLED:
            return f"Target {name} has no delivery key, since the hub's agent credentials are off"
        await asyncio.sleep(_PAUSE)
    raise Failure(
        f"the operator has not made the delivery key, Secret {'/'.join(where)}; check that it runs and is not on "
        "hold. --no-key prints the rest"
    )

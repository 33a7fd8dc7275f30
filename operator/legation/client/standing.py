"""Whether what the hub shows can be believed: who is asking, whether the namespace exists, and if the operator runs."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from legation.api import times
from legation.api.base import Key
from legation.api.trust import AgentTrust
from legation.kube.client import ApiError, Client
from legation.kube.resources import LEASES, NAMESPACES, SELF_REVIEWS

NO_LEADER = "The operator is not running, so nothing is renewed or revoked, and every status may be out of date."
LEADER_UNKNOWN = "Whether the operator runs is unknown, since you may not read the AgentTrust and the operator's Lease."


@dataclass(frozen=True)
class Renewal:
    at: str
    age: timedelta
    """By the API server's clock. A Lease that nobody holds is as old as can be."""


async def user_of(client: Client) -> str:
    return str((await client.create(SELF_REVIEWS, {"metadata": {}}))["status"]["userInfo"]["username"])


async def is_missing(client: Client, namespace: str) -> bool:
    """A list in a namespace that does not exist is empty, and no error. False if the user may not ask."""
    try:
        return await client.get(NAMESPACES, ("", namespace)) is None
    except ApiError as error:
        if error.status != 403:
            raise
        return False


def lease_of(trust: AgentTrust | None) -> Key | None:
    namespace, _, name = (trust.status.lease or "" if trust else "").partition("/")
    return (namespace, name) if name else None


async def last_renewal(client: Client, lease: Key | None) -> Renewal | None:
    """None if that cannot be told."""
    try:
        if lease is None:
            return None
        spec = (await client.get(LEASES, lease) or {}).get("spec", {})
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    if not spec.get("holderIdentity"):
        return Renewal("", timedelta.max)
    return Renewal(spec["renewTime"], times.now() + client.clock_offset() - datetime.fromisoformat(spec["renewTime"]))

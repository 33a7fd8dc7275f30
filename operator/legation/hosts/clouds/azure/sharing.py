"""Who else a NAT gateway on the hosts' subnet would serve."""

from legation.hosts.clouds.azure import resources
from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.azure.session import Session
from legation.hosts.clouds.provider import BadCredentialsError, CloudRefusedError

_ENOUGH = 5  # each may cost a request


def others(session: Session, subnet: Resource) -> list[str]:
    """A subnet lists every address in it, whichever resource group or scale set it belongs to."""
    users = {entry["id"].rsplit("/", 2)[0] for entry in subnet["properties"].get("ipConfigurations") or ()}
    ours = {nic["id"].lower() for nic in session.list_all(resources.NIC) if session.owns(nic)} if users else set()
    found: list[str] = []
    for user in sorted(users):
        if len(found) < _ENOUGH and user.lower() not in ours and _is_anothers(session, user):
            found.append("/".join(resources.names_of(user)))
    return found


def _is_anothers(session: Session, user: str) -> bool:
    """It may be our host's NIC in another resource group, or a private endpoint's, which only answers."""
    if not resources.same(resources.kind_of(user), resources.NIC):
        return True
    try:
        nic = session.get(user)
    except BadCredentialsError:
        raise
    except CloudRefusedError:  # our role does not reach there
        return True
    return nic is not None and not session.owns(nic) and not nic["properties"].get("privateEndpoint")

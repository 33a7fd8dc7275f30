"""Which VM sizes the subscription may have in the class's location."""

from collections.abc import Collection, Iterator
from urllib.parse import parse_qsl, urlsplit

from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.azure.session import Session

_VERSION = "2021-07-01"


def unavailable(session: Session, sizes: Collection[str]) -> dict[str, str]:
    location = session.section.location
    offered = {sku["name"].lower(): sku for sku in _skus(session) if sku.get("resourceType") == "virtualMachines"}
    found = {}
    for size in sizes:
        if (sku := offered.get(size.lower())) is None:
            found[size] = f"Azure has no size {size} in {location}. Choose another."
        elif code := _restriction(sku):
            found[size] = f"This subscription may not have {size} in {location} ({code}). Choose another size."
    return found


def _restriction(sku: Resource) -> str | None:
    """One on some zones does not count, since our VMs name no zone."""
    whole = (entry for entry in sku.get("restrictions") or () if entry.get("type") == "Location")
    return next((entry.get("reasonCode") or "restricted" for entry in whole), None)


def _skus(session: Session) -> Iterator[Resource]:
    path = f"/subscriptions/{session.section.subscription_id}/providers/Microsoft.Compute/skus"
    query = {"$filter": f"location eq '{session.section.location}'"}
    while query:
        page = session.send("GET", path, _VERSION, "list the VM sizes", query)
        yield from page.get("value", ())
        query = dict(parse_qsl(urlsplit(page.get("nextLink") or "").query))

"""Reading a subnetwork, of the class's project or of a shared VPC."""

import re

from legation.api.hostclass import Network
from legation.hosts.clouds.gcp.errors import translated
from legation.hosts.clouds.gcp.resources import LIMITS, path_of
from legation.hosts.clouds.gcp.session import Session
from legation.hosts.clouds.provider import CloudRefusedError

_SUBNET = re.compile(r"(?:projects/([a-z][-a-z0-9.:]*)/regions/([-a-z0-9]+)/subnetworks/)?([a-z][-a-z0-9]*)")
_FOR_MACHINES = ("", "PRIVATE", "PRIVATE_RFC_1918")


def describe(session: Session, subnet: str) -> Network:
    """`egress_scope` is the subnetwork's full path, however the class writes it."""
    zone = session.section.zone
    if not (parts := _SUBNET.fullmatch(subnet)):
        raise CloudRefusedError(
            f"Write subnetwork {subnet} as a name, or as projects/PROJECT/regions/REGION/subnetworks/NAME."
        )
    project, region, name = parts[1] or session.section.project, parts[2] or session.region, parts[3]
    if region != session.region:
        raise CloudRefusedError(f"Subnetwork {subnet} is not in the region of {zone}. Correct the class's zone.")
    if project not in session.projects:
        # Removal and the sweep know only the class, and would never look in a third project.
        raise CloudRefusedError(
            f"Subnetwork {subnet} is in neither the class's project nor that of its own subnetwork. "
            "Give it a class of its own."
        )
    with translated(f"read subnetwork {subnet}"):
        found = session.subnetworks.get(project=project, region=region, subnetwork=name, **LIMITS)
    if found.purpose not in _FOR_MACHINES or not found.ip_cidr_range:
        raise CloudRefusedError(
            f"Subnetwork {subnet} cannot hold a host. Choose one with the purpose PRIVATE and an IPv4 range."
        )
    with translated(f"read zone {zone}"):
        session.zones.get(**session.zonal, **LIMITS)
    return Network(
        subnet=subnet,
        id=path_of(found.network),
        subnet_ranges=(found.ip_cidr_range,),
        egress_scope=path_of(found.self_link),
    )

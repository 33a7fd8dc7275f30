"""The identity, the SDK's clients, and the places that one class reaches."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from google.cloud import compute_v1

from legation.api.hostclass import Gcp
from legation.hosts.clouds import transport
from legation.hosts.clouds.gcp import identity
from legation.hosts.clouds.gcp.resources import Resources


class Session:
    def __init__(
        self, section: Gcp, secret: Mapping[str, bytes] | None, installation: str, clock: Callable[[], datetime]
    ) -> None:
        self.section = section
        self.installation = installation
        self.now = clock
        self.region = section.zone.rpartition("-")[0]
        self.zonal = {"project": section.project, "zone": section.zone}
        shared = [section.subnetwork.split("/")[1]] if section.subnetwork.startswith("projects/") else []
        self.projects = tuple(dict.fromkeys([section.project, *shared]))
        """Where firewall rules and routers of ours can be: they go in the project that has the network."""

        endpoint = {"api_endpoint": section.endpoint_url.rstrip("/")} if section.endpoint_url else None
        self.credentials = identity.credentials_for(secret)

        def client(kind: Any) -> Any:
            made = kind(credentials=self.credentials, client_options=endpoint)
            session = made.transport._session  # the SDK takes no session of ours
            transport.adapt(session)
            transport.adapt(session._auth_request.session)
            return made

        self.images = client(compute_v1.ImagesClient)
        self.machine_types = client(compute_v1.MachineTypesClient)
        self.routes = client(compute_v1.RoutesClient)
        self.subnetworks = client(compute_v1.SubnetworksClient)
        self.zones = client(compute_v1.ZonesClient)

        in_zone = client(compute_v1.ZoneOperationsClient), self.zonal, installation, clock
        self.instances = Resources("instance", client(compute_v1.InstancesClient), *in_zone)
        self.disks = Resources("disk", client(compute_v1.DisksClient), *in_zone)
        self._firewalls = client(compute_v1.FirewallsClient), client(compute_v1.GlobalOperationsClient)
        self._routers = client(compute_v1.RoutersClient), client(compute_v1.RegionOperationsClient)

    def firewalls(self, project: str) -> Resources:
        return Resources("firewall", *self._firewalls, {"project": project}, self.installation, self.now)

    def routers(self, project: str) -> Resources:
        return Resources(
            "router", *self._routers, {"project": project, "region": self.region}, self.installation, self.now
        )


def project_of(path: str) -> str:
    return path.split("/")[1]

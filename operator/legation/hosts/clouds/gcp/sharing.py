"""Who else a Cloud NAT for the hosts' subnetwork would serve."""

from legation.api.hostclass import Network
from legation.hosts.clouds.gcp.errors import translated
from legation.hosts.clouds.gcp.resources import LIMITS, path_of
from legation.hosts.clouds.gcp.session import Session, project_of


def others(session: Session, network: Network) -> list[str]:
    """A subnetwork does not list its users, and spans its region, so the VMs of every zone are read."""
    if (project := project_of(network.egress_scope)) != session.section.project:
        return [f"any VM that another project has in it, since it is in the shared VPC of {project}"]
    with translated(f"list the instances of {project}"):
        zones = list(session.instances.client.aggregated_list(request={"project": project}, **LIMITS))
    return sorted(
        f"the VM {machine.name}"
        for _, zone in zones
        for machine in zone.instances
        if not session.instances.owns(machine)
        and any(path_of(nic.subnetwork) == network.egress_scope for nic in machine.network_interfaces)
    )

"""A launch: a firewall rule that shuts the VM in, then the VM with its disk. They go in the opposite order."""

from collections.abc import Collection
from typing import Any

from legation.hosts.clouds.gcp import marks
from legation.hosts.clouds.gcp.errors import NotFoundError, ResourceBusyError, failure_of, translated
from legation.hosts.clouds.gcp.resources import LIMITS, path_of, pending, recent
from legation.hosts.clouds.gcp.session import Session, project_of
from legation.hosts.clouds.provider import Instance, Launch

_DISK_GB = 30
_ARM_SERIES = ("t2a", "c4a", "n4a", "a4x")
# These default to a spinning disk, which at this size is slow to unpack images. Newer series choose well themselves.
_OLD_SERIES = ("e2", "n1", "n2", "n2d", "t2a", "t2d", "c2", "c2d")
_PULL_SCOPE = "https://www.googleapis.com/auth/devstorage.read_only"
_STARTING = ("PENDING", "PROVISIONING", "STAGING", "REPAIRING")


def unavailable_sizes(session: Session, sizes: Collection[str]) -> dict[str, str]:
    found = {}
    for size in sizes:
        try:
            _machine_type(session, size)
        except NotFoundError:
            found[size] = f"Google Cloud has no machine type {size} in {session.section.zone}. Choose another size."
    return found


def image_for(session: Session, size: str) -> str:
    """Ubuntu, since the runner needs nftables and the kernel of Container-Optimized OS is built without."""
    arm = _machine_type(session, size).architecture == "ARM64" or _series(size) in _ARM_SERIES  # the field is optional
    family = f"ubuntu-2404-lts-{'arm64' if arm else 'amd64'}"
    with translated(f"read image family {family}"):
        return path_of(session.images.get_from_family(project="ubuntu-os-cloud", family=family, **LIMITS).self_link)


def launch(session: Session, request: Launch) -> Instance | None:
    """None until the VM or its failure shows, so that an insert that fails for a passing reason is made again."""
    history = session.instances.history(request.name)
    if (machine := session.instances.get(request.name)) is not None:
        session.instances.require_ours(machine)
    if found := _state(session, machine, history):
        return found
    firewalls = session.firewalls(project_of(request.network.id))
    if not pending(history) and firewalls.ensure(_deny_inbound(session, request)) is not None:
        session.instances.insert(_machine(session, request))
    return None


def find(session: Session, name: str) -> Instance | None:
    machine = session.instances.get(name)
    if machine is not None and not session.instances.owns(machine):
        return None
    up = machine is not None and machine.status == "RUNNING"
    return _state(session, machine, [] if up else session.instances.history(name))


def console(session: Session, name: str) -> str:
    try:
        with translated(f"read the console of {name}"):
            return str(
                session.instances.client.get_serial_port_output(**session.zonal, instance=name, **LIMITS).contents
            )
    except (NotFoundError, ResourceBusyError):  # Google serves it only while the VM runs
        return ""


def terminate(session: Session, name: str) -> bool:
    return (
        session.instances.remove(name)
        and is_gone(session, name)
        and remove_disk(session, name)
        and all(session.firewalls(project).remove(_rule_name(name)) for project in session.projects)
    )


def is_gone(session: Session, name: str) -> bool:
    """Whether this launch has no VM, not even one that is about to show. Until then its firewall rule must stay."""
    history = session.instances.history(name)
    if (machine := session.instances.get(name)) is not None:
        return not session.instances.owns(machine)
    found = _state(session, None, history)
    ours = [operation for operation in history if session.instances.asked_for(operation)]
    return not pending(ours) and (found is None or found.state != "starting")


def remove_disk(session: Session, name: str) -> bool:
    """A boot disk goes with its VM, unless somebody detached it or turned that off."""
    return session.disks.remove(name, lambda disk: not disk.users)


def _state(session: Session, machine: Any | None, history: list[Any]) -> Instance | None:
    inserts = [
        operation
        for operation in history
        if operation.operation_type == "insert" and session.instances.asked_for(operation) and not pending([operation])
    ]
    made = next((operation for operation in inserts if not operation.error.errors), None)
    if machine is not None and machine.status == "RUNNING":
        return Instance(str(machine.id), "running")
    if made is None:
        for operation in inserts:
            if cause := failure_of(operation):
                return Instance(str(operation.target_id), "failed", cause)
    if machine is not None:
        # A VM that Google finds no room for shows as stopping before its insert says why.
        being_made = made is None and pending([each for each in history if each.operation_type == "insert"])
        if being_made or machine.status in _STARTING:
            return Instance(str(machine.id), "starting")
        return Instance(str(machine.id), "stopped", machine.status_message or f"The VM is {machine.status}.")
    if made is None:
        return None
    if recent(made, session.now()) and not any(operation.operation_type == "delete" for operation in history):
        return Instance(str(made.target_id), "starting")
    return Instance(str(made.target_id), "stopped", "The VM was deleted.")


def _machine_type(session: Session, size: str) -> Any:
    with translated(f"read machine type {size}"):
        return session.machine_types.get(**session.zonal, machine_type=size, **LIMITS)


def _series(size: str) -> str:
    return size.partition("-")[0]


def _rule_name(name: str) -> str:
    return f"{name}-deny-inbound"


def _deny_inbound(session: Session, request: Launch) -> dict[str, Any]:
    """Networks often allow all internal traffic. Priority 0 is the highest, and a deny wins a tie."""
    tags = {**marks.of_launch(session.installation, request), marks.ZONE: session.section.zone}
    return {
        "name": _rule_name(request.name),
        "description": marks.description(tags),
        "network": request.network.id,
        "direction": "INGRESS",
        "priority": 0,
        "source_ranges": ["0.0.0.0/0"],
        "target_tags": [request.name],
        "denied": [{"I_p_protocol": "all"}],
    }


def _machine(session: Session, request: Launch) -> dict[str, Any]:
    zone, account = session.section.zone, session.section.service_account
    labels = marks.of_launch(session.installation, request)
    disk = {"disk_name": request.name, "source_image": request.image, "disk_size_gb": _DISK_GB, "labels": labels}
    if _series(request.size) in _OLD_SERIES:
        disk["disk_type"] = f"zones/{zone}/diskTypes/pd-balanced"
    metadata = {"user-data": request.user_data, "block-project-ssh-keys": "TRUE"}
    return {
        "name": request.name,
        "machine_type": f"zones/{zone}/machineTypes/{request.size}",
        "labels": labels,
        "tags": {"items": [request.name]},
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        "disks": [{"boot": True, "auto_delete": True, "initialize_params": disk}],
        # An IPv6 address could be an external one, and the firewall rule covers IPv4 only.
        "network_interfaces": [{"subnetwork": request.network.egress_scope, "stack_type": "IPV4_ONLY"}],
        "shielded_instance_config": {
            "enable_secure_boot": True,
            "enable_vtpm": True,
            "enable_integrity_monitoring": True,
        },
        "service_accounts": [{"email": account, "scopes": [_PULL_SCOPE]}] if account else [],
    }

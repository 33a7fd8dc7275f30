"""A launch: a security group, a NIC, and a VM with its disk, all named after it."""

import base64
import re

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from legation.hosts.clouds.azure import errors, resources
from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.azure.session import Session
from legation.hosts.clouds.provider import INSTALLATION, OWNER_NAME, CloudBusyError, CloudRefusedError, Instance, Launch

_PUBLISHER = "Canonical"
_OFFER = "ubuntu-24_04-lts"
# Among the letters after a size's CPU count, `p` means Arm: Standard_D2ps_v5, Standard_B2pts_v2.
_ARM_SIZE = re.compile(r"(?i)[a-z]+_[a-z]+[0-9]+(-[0-9]+)?[a-z]*p")
_USER = "legation"
_TAG_LENGTH = 256
_CONSOLE_BYTES = 64 * 1024
_STOPPED = ("stopping", "stopped", "deallocating", "deallocated")

# A security group's default rules admit the whole VNet.
_DENY_INBOUND = {
    "name": "deny-inbound",
    "properties": {
        "priority": 100,
        "direction": "Inbound",
        "access": "Deny",
        "protocol": "*",
        "sourceAddressPrefix": "*",
        "sourcePortRange": "*",
        "destinationAddressPrefix": "*",
        "destinationPortRange": "*",
    },
}


def image_for(session: Session, size: str) -> str:
    sku, location = "server-arm64" if _ARM_SIZE.match(size) else "server", session.section.location
    with session.trying("list Ubuntu's images"):
        images = session.compute.virtual_machine_images.list(location, _PUBLISHER, _OFFER, sku)
    if not images:
        raise CloudRefusedError(
            f"Azure has no image {_PUBLISHER}:{_OFFER}:{sku} in {location}; check the class's location."
        )
    version = max((image["name"] for image in images), key=lambda name: [int(n) for n in re.findall("[0-9]+", name)])
    return f"{_PUBLISHER}:{_OFFER}:{sku}:{version}"


def launch(session: Session, request: Launch) -> Instance | None:
    machine, _, nic, group = _parts(session, request.name)
    image = _image_reference(request.image)
    tags = {**request.tags, INSTALLATION: session.installation, OWNER_NAME: request.owner_name[:_TAG_LENGTH]}
    if not session.ensure(group, {"tags": tags, "properties": {"securityRules": [_DENY_INBOUND]}}):
        return None
    private = {"subnet": {"id": request.network.subnet}, "privateIPAllocationMethod": "Dynamic"}
    wiring = {"networkSecurityGroup": {"id": group}, "ipConfigurations": [{"name": "primary", "properties": private}]}
    if not session.ensure(nic, {"tags": tags, "properties": wiring}):
        return None
    # Only now, since Azure allows few reads of a VM, and the steps above are repeated while they take.
    if found := session.claim(machine, expand="instanceView"):
        return _instance(machine, found)
    # The disk has no tags of its own to set: Azure copies the VM's when it makes it.
    body: Resource = {"location": session.section.location, "tags": tags, "properties": _machine(request, image, nic)}
    if identity := session.section.identity_id:
        body["identity"] = {"type": "UserAssigned", "userAssignedIdentities": {identity: {}}}
    # If reads do not show an earlier create yet, this one must not become an update of it.
    return _instance(machine, session.put(machine, body, {"If-None-Match": "*"}))


def find(session: Session, name: str) -> Instance | None:
    machine = session.id_of(resources.MACHINE, name)
    found = session.get_ours(machine, expand="instanceView")
    return _instance(machine, found) if found else None


def console(session: Session, name: str) -> str:
    try:
        if session.get_ours(session.id_of(resources.MACHINE, name)) is None:
            return ""
        with session.trying(f"find the console log of {name}"):
            links = session.compute.virtual_machines.retrieve_boot_diagnostics_data(
                session.section.resource_group, name, sas_uri_expiration_time_in_minutes=5
            )
    except CloudRefusedError:
        return ""
    try:
        log = session.download(url) if (url := links.get("serialConsoleLogBlobUri")) else b""
    except CloudBusyError:
        # The log is in Azure Storage, which an operator behind a firewall may never reach.
        return ""
    # It is a page blob, padded with zeros.
    return log.replace(b"\0", b"")[-_CONSOLE_BYTES:].decode(errors="replace")


def terminate(session: Session, name: str) -> bool:
    machine, *rest = _parts(session, name)
    # Azure keeps the NIC while a VM uses it, so this is not true early even if reads miss the VM.
    return session.removals.step(machine, lambda: session.remove(machine)) and all(map(session.remove, rest))


def _parts(session: Session, name: str) -> tuple[str, str, str, str]:
    """In the order in which they can be deleted."""
    return (
        session.id_of(resources.MACHINE, name),
        session.id_of(resources.DISK, f"{name}-disk"),
        session.id_of(resources.NIC, f"{name}-nic"),
        session.id_of(resources.SECURITY_GROUP, f"{name}-nsg"),
    )


def _image_reference(image: str) -> dict[str, str]:
    if image.lower().startswith("/subscriptions/"):
        return {"id": image}
    if len(parts := image.split(":")) != 4:
        raise CloudRefusedError(f"The image {image!r} is neither publisher:offer:sku:version nor a resource ID.")
    return dict(zip(("publisher", "offer", "sku", "version"), parts, strict=True))


def _machine(request: Launch, image: dict[str, str], nic: str) -> Resource:
    key = {"path": f"/home/{_USER}/.ssh/authorized_keys", "keyData": _key_that_nobody_holds()}
    return {
        "hardwareProfile": {"vmSize": request.size},
        "storageProfile": {
            "imageReference": image,
            "osDisk": {
                "name": f"{request.name}-disk",
                "createOption": "FromImage",
                "deleteOption": "Delete",
                # Every managed disk is encrypted at rest. Encryption at host needs a feature of the subscription's.
                "managedDisk": {"storageAccountType": "StandardSSD_LRS"},
            },
        },
        "osProfile": {
            "computerName": request.name,
            "adminUsername": _USER,
            "customData": base64.b64encode(request.user_data.encode()).decode(),
            "linuxConfiguration": {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [key]}},
        },
        "networkProfile": {"networkInterfaces": [{"id": nic, "properties": {"deleteOption": "Delete"}}]},
        "diagnosticsProfile": {"bootDiagnostics": {"enabled": True}},
    }


def _key_that_nobody_holds() -> str:
    """Azure insists on a way to log in."""
    public = rsa.generate_private_key(65537, 2048).public_key()
    return public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def _instance(machine_id: str, machine: Resource) -> Instance:
    statuses = machine["properties"].get("instanceView", {}).get("statuses", ())
    messages = {status.get("code", ""): status.get("message", "") for status in statuses}
    power = next((code.removeprefix("PowerState/") for code in messages if code.startswith("PowerState/")), "")
    state = resources.state_of(machine)
    # Failed is only the outcome of the last operation, as when the guest was slow to report or an extension broke.
    if state == "Failed" and power not in ("starting", "running"):
        causes = [
            errors.plain(f"{code.rpartition('/')[2]}: {message}")
            for code, message in messages.items()
            if code.startswith("ProvisioningState/failed")
        ]
        return Instance(machine_id, "failed", "; ".join(causes) or "Azure could not provision the VM")
    if state == "Deleting":
        return Instance(machine_id, "stopped", "the VM is being deleted")
    # A VM that is still being made may show as stopped before its first boot.
    if power in _STOPPED and state != "Creating":
        return Instance(machine_id, "stopped", f"the VM is {power}")
    return Instance(machine_id, "running" if power == "running" else "starting")

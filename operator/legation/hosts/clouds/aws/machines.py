"""EC2 instances, with their volumes and network interfaces."""

from collections.abc import Collection
from typing import Literal

from legation.api.hostclass import Aws, Network
from legation.api.names import digest
from legation.hosts.clouds.aws.inventory import Inventory, Part
from legation.hosts.clouds.aws.session import Item, Session
from legation.hosts.clouds.provider import LAUNCH, CloudRefusedError, Instance, Launch

_IMAGES = {
    "x86_64": "/aws/service/ecs/optimized-ami/amazon-linux-2023/recommended/image_id",
    "arm64": "/aws/service/ecs/optimized-ami/amazon-linux-2023/arm64/recommended/image_id",
}
_MIN_DISK_GIB = 30
_NO_CAPACITY = "Server.InsufficientInstanceCapacity"
# RunInstances succeeds, and the instance is then terminated with one of these reasons.
_FAILED_LAUNCH = (
    "Client.InternalError",
    "Client.InvalidKMSKey",
    "Client.InvalidSnapshot",
    "Client.VolumeLimitExceeded",
    _NO_CAPACITY,
    "Server.InternalError",
)


class Machines:
    def __init__(self, section: Aws, session: Session, inventory: Inventory) -> None:
        self._section = section
        self._session = session
        self._inventory = inventory

    def unavailable_sizes(self, network: Network, sizes: Collection[str]) -> dict[str, str]:
        offerings = self._session.listing(
            "ec2:DescribeInstanceTypeOfferings",
            "InstanceTypeOfferings",
            {"location": network.zone or ""},
            LocationType="availability-zone",
        )
        where = f"{network.zone}, the zone of {network.subnet}"
        missing = set(sizes) - {offering["InstanceType"] for offering in offerings}
        return {size: f"AWS offers no {size} in {where}. Choose another size or subnet." for size in missing}

    def image_for(self, size: str) -> str:
        reply = self._session.call("ec2:DescribeInstanceTypes", InstanceTypes=[size], tolerate={"InvalidInstanceType"})
        if not reply.get("InstanceTypes"):
            raise CloudRefusedError(f"There is no instance type {size} in {self._section.region}. Choose another size.")
        for architecture in reply["InstanceTypes"][0]["ProcessorInfo"]["SupportedArchitectures"]:
            if architecture in _IMAGES:
                return str(self._session.call("ssm:GetParameter", Name=_IMAGES[architecture])["Parameter"]["Value"])
        raise CloudRefusedError(f"Instance type {size} is neither x86_64 nor arm64. Choose another size.")

    def launch(self, request: Launch) -> Instance | None:
        if found := self.find(request.name):
            return found
        # A mismatch means that the class changed after this launch made its instance, which the lists will soon show.
        reply = self._session.call(
            "ec2:RunInstances", tolerate={"IdempotentParameterMismatch"}, **self._parameters(request)
        )
        return _instance(reply["Instances"][0]) if reply else None

    def find(self, name: str) -> Instance | None:
        parts = self._inventory.find("instance", {LAUNCH: name})
        return _instance(min(parts, key=lambda part: part.gone).item) if parts else None

    def console(self, name: str) -> str:
        if not (found := self.find(name)):
            return ""
        # Only Nitro instances offer the latest output. Others have what was saved shortly after boot.
        for latest in (True, False):
            reply = self._session.call(
                "ec2:GetConsoleOutput",
                InstanceId=found.id,
                Latest=latest,
                tolerate={"UnsupportedOperation", "IncorrectInstanceState", "InvalidInstanceID.NotFound"},
            )
            if reply.get("Output"):
                return str(reply["Output"])
        return ""

    def terminate(self, name: str) -> bool:
        left = [
            part
            for kind in ("instance", "disk", "nic")
            for part in self._inventory.find(kind, {LAUNCH: name})
            if not part.gone
        ]
        for part in left:
            self.remove(part)
        return not left

    def remove(self, part: Part) -> None:
        """A volume or interface that is still attached goes with its instance."""
        call = self._session.call
        if part.kind == "instance" and part.state != "shutting-down":
            call("ec2:TerminateInstances", InstanceIds=[part.id], tolerate={"InvalidInstanceID.NotFound"})
        elif part.kind == "disk" and part.state in ("available", "error"):
            call("ec2:DeleteVolume", VolumeId=part.id, tolerate={"InvalidVolume.NotFound", "VolumeInUse"})
        elif part.kind == "nic" and part.state == "available":
            tolerate = {"InvalidNetworkInterfaceID.NotFound", "InvalidNetworkInterface.InUse"}
            call("ec2:DeleteNetworkInterface", NetworkInterfaceId=part.id, tolerate=tolerate)

    def _parameters(self, request: Launch) -> Item:
        tags = {"Name": request.name, **request.tags}
        interface = {
            "DeviceIndex": 0,
            "SubnetId": request.network.subnet,
            "Groups": list(self._section.security_group_ids),
            "AssociatePublicIpAddress": False,
            "Ipv6AddressCount": 0,  # the subnet may hand out public ones by default
            "DeleteOnTermination": True,
        }
        profile = self._section.instance_profile
        return {
            "ClientToken": digest(self._inventory.installation, request.name, length=64),
            "MinCount": 1,
            "MaxCount": 1,
            "ImageId": request.image,
            "InstanceType": request.size,
            "UserData": request.user_data,
            "NetworkInterfaces": [interface],
            "BlockDeviceMappings": [self._root_disk(request.image)],
            # Amazon Linux defaults to two hops, which would give every container the instance's role and user-data.
            "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 1},
            "TagSpecifications": self._inventory.tag_specifications(tags, "instance", "volume", "network-interface"),
            **({"IamInstanceProfile": {"Name": profile}} if profile else {}),
        }

    def _root_disk(self, image_id: str) -> Item:
        """Under any device name but the image's own, this would be a second disk beside an unencrypted root."""
        unknown = {"InvalidAMIID.NotFound", "InvalidAMIID.Malformed", "InvalidAMIID.Unavailable"}
        images = self._session.call("ec2:DescribeImages", ImageIds=[image_id], tolerate=unknown).get("Images")
        if not images:
            raise CloudRefusedError(
                f"There is no image {image_id} in {self._section.region} that this account may use."
            )
        device = images[0]["RootDeviceName"]
        disks = {disk["DeviceName"]: disk.get("Ebs", {}) for disk in images[0].get("BlockDeviceMappings", [])}
        size = max(_MIN_DISK_GIB, disks.get(device, {}).get("VolumeSize", 0))
        return {
            "DeviceName": device,
            "Ebs": {"Encrypted": True, "VolumeType": "gp3", "VolumeSize": size, "DeleteOnTermination": True},
        }


def _instance(item: Item) -> Instance:
    state = item["State"]["Name"]
    if state in ("pending", "running"):
        return Instance(item["InstanceId"], "starting" if state == "pending" else "running")
    reason = item.get("StateReason", {})
    code, detail = reason.get("Code") or "", reason.get("Message") or state
    ended: Literal["failed", "stopped"] = "failed" if code.startswith(_FAILED_LAUNCH) else "stopped"
    return Instance(item["InstanceId"], ended, detail, lacked_capacity=code == _NO_CAPACITY)

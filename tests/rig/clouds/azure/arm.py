"""Resource Manager's state and rules. An operation ends a few requests after it began."""

import copy
import uuid

from tests.rig.clouds.azure import bodies
from tests.rig.clouds.azure.bodies import Fault

SUBSCRIPTION = "11111111-2222-3333-4444-555555555555"
GROUP = "legation-hosts"
_SHARED = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/Shared-Network/providers"
THEIR_GROUP = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/Databases/providers"
NETWORK = f"{_SHARED}/Microsoft.Network/virtualNetworks/main"
SUBNET = f"{NETWORK}/subnets/hosts"
OPEN_SUBNET = f"{NETWORK}/subnets/open"
SECURITY_GROUP = f"{_SHARED}/Microsoft.Network/networkSecurityGroups/locked-down"
ROUTE_TABLE = f"{_SHARED}/Microsoft.Network/routeTables/office"
IDENTITY = f"{_SHARED}/Microsoft.ManagedIdentity/userAssignedIdentities/puller"
_CLOSED = {"type": "Location", "values": ["westeurope"], "reasonCode": "NotAvailableForSubscription"}
SIZES = {
    "Standard_B2s": [_CLOSED],  # as for every new subscription
    "Standard_B2pts_v2": [],
    "Standard_D2s_v5": [{**_CLOSED, "type": "Zone", "restrictionInfo": {"locations": ["westeurope"], "zones": ["1"]}}],
    "Standard_B2ls_v2": [],
}
VERSIONS = ("24.04.202609010", "24.04.202611200", "24.04.99")

_REQUESTS_PER_OPERATION = 3
_IN_USE = {
    "disks": (409, "OperationNotAllowed"),
    "networkInterfaces": (400, "NicInUse"),
    "networkSecurityGroups": (400, "InUseNetworkSecurityGroupCannotBeDeleted"),
    "natGateways": (400, "InUseNatGatewayCannotBeDeleted"),
    "publicIPAddresses": (400, "PublicIPAddressCannotBeDeleted"),
}


def kind_of(resource_id):
    return resource_id.split("/")[-2]


def type_of(path):
    parts = path.split("/")
    return "/".join([parts[6], *parts[7::2]])


def state_of(resource):
    return resource["properties"]["provisioningState"]


def links(value):
    """Every ID that some properties refer to."""
    if isinstance(value, dict):
        return [link for key, inner in value.items() for link in ([inner] if key == "id" else links(inner))]
    return [link for inner in value for link in links(inner)] if isinstance(value, list) else []


class Arm:
    def __init__(self, permissions):
        self.permissions = permissions
        self.resources = {}
        self.faults = set()
        self._operations = {}
        self._reserved = set()
        self.guests = {}
        """By a VM's name: its power state, and the error with which its provisioning failed, if it did."""
        address = f"{_SHARED}/Microsoft.Network/publicIPAddresses/theirs"
        nat = f"{_SHARED}/Microsoft.Network/natGateways/theirs"
        self.seed(NETWORK, addressSpace={"addressPrefixes": ["10.20.0.0/16"]})
        self.seed(IDENTITY)
        self.seed(address, publicIPAllocationMethod="Static")
        self.seed(nat, publicIpAddresses=[{"id": address}])
        self.seed(SECURITY_GROUP)
        self.seed_rule("no-internet", 4000, "Deny")
        self.seed_rule("no-mail", 3999, "Deny", destinationPortRange="25")
        self.seed_route("192.168.0.0/16", "VirtualNetworkGateway")
        self.seed(OPEN_SUBNET, addressPrefix="10.20.2.0/24", natGateway={"id": nat})
        self.seed(
            SUBNET,
            addressPrefix="10.20.1.0/24",
            networkSecurityGroup={"id": SECURITY_GROUP},
            routeTable={"id": ROUTE_TABLE},
            defaultOutboundAccess=False,
            settingFromTheFuture="unknown to the SDK",
        )

    def seed(self, resource_id, **properties):
        located = {} if kind_of(resource_id) in ("subnets", "securityRules") else {"location": "westeurope"}
        return self._store(resource_id, {**located, "properties": properties}, "Succeeded")

    def seed_rule(self, name, priority, access, group=SECURITY_GROUP, **changes):
        rule = {
            "direction": "Outbound",
            "protocol": "*",
            "sourceAddressPrefix": "*",
            "sourcePortRange": "*",
            "destinationAddressPrefix": "Internet",
            "destinationPortRange": "*",
        }
        self.seed(f"{group}/securityRules/{name}", priority=priority, access=access, **{**rule, **changes})

    def seed_route(self, prefix, hop):
        self.seed(ROUTE_TABLE, routes=[{"name": "only", "properties": {"addressPrefix": prefix, "nextHopType": hop}}])

    def find(self, resource_id):
        return self.resources.get(resource_id.lower())

    def all(self, kind, under=""):
        return [
            resource
            for key, resource in self.resources.items()
            if kind_of(resource["id"]) == kind and key.startswith(under.lower())
        ]

    def rules(self, group_id):
        return self.all("securityRules", f"{group_id}/")

    def users(self, resource_id):
        return [
            resource
            for resource in self.resources.values()
            if resource_id.lower() in map(str.lower, links(resource["properties"]))
        ]

    def tick(self):
        for key, (left, finish) in list(self._operations.items()):
            self._operations[key] = (left - 1, finish)
            if left == 1:
                del self._operations[key]
                finish()

    def get(self, resource_id, expand=None):
        found = self.find(resource_id)
        if found is None or self._is_hidden(found):
            code = "NotFound" if kind_of(resource_id) in ("subnets", "securityRules") else "ResourceNotFound"
            raise Fault(404, code, f"Resource {resource_id} not found.")
        shown = copy.deepcopy(found)
        properties, kind = shown["properties"], kind_of(resource_id)
        if kind == "networkSecurityGroups":
            properties["securityRules"] = copy.deepcopy(self.rules(resource_id))
            if any(state_of(rule) != "Succeeded" for rule in properties["securityRules"]):
                properties["provisioningState"] = "Updating"
        elif kind == "natGateways" and (users := self.users(resource_id)):
            # Azure does not keep the case of an ID.
            properties["subnets"] = [{"id": user["id"].replace("Shared-Network", "SHARED-NETWORK")} for user in users]
        elif kind == "subnets" and (users := self.users(resource_id)):
            # Here Azure gives the names in upper case.
            owners = (user["id"].rpartition("/") for user in users)
            properties["ipConfigurations"] = [
                {"id": f"{path}/{name.upper()}/ipConfigurations/PRIMARY"} for path, _, name in owners
            ]
        elif kind == "disks":
            del shown["etag"]
        elif kind == "virtualMachines":
            properties["osProfile"].pop("customData", None)
            if expand == "instanceView":
                properties["instanceView"] = {"statuses": _statuses(found, *self.guests.get(found["name"], ()))}
        return shown

    def list(self, path):
        kind = path.rpartition("/")[2]
        if "lists" in self.faults and kind == "networkInterfaces":
            raise Fault(500, "InternalServerError", "An error occurred.")
        return [self.get(found["id"]) for found in self.all(kind, f"{path}/") if not self._is_hidden(found)]

    def put(self, resource_id, body, headers):
        kind, old = kind_of(resource_id), self.find(resource_id)
        if kind == "subnets":
            body["properties"].pop("ipConfigurations", None)  # read-only, and so ignored
        bodies.check(body, bodies.SHAPES[kind])
        if old and (headers.get("If-None-Match") == "*" or headers.get("If-Match", old["etag"]) != old["etag"]):
            raise Fault(412, "PreconditionFailed", "The precondition is not met.")
        if resource_id.lower() in self._operations:
            raise Fault(409, "AnotherOperationInProgress", "Another operation on this resource is in progress.")
        for link in links(body["properties"]):
            self.permissions.add(f"{type_of(link)}/join/action")
            if (target := self.find(link)) is None:
                raise Fault(400, "InvalidResourceReference", f"Resource {link} was not found.")
            if state_of(target) != "Succeeded":
                raise Fault(400, "ReferencedResourceNotProvisioned", f"Resource {link} is {state_of(target)}.")
        if kind == "virtualMachines":
            self._admit_machine(resource_id, body, old)
        elif kind == "securityRules":
            self._admit_rule(resource_id, body["properties"])
        for rule in body["properties"].pop("securityRules", ()):
            self.seed(f"{resource_id}/securityRules/{rule['name']}", **rule["properties"])
        stored = self._store(
            old["id"] if old else resource_id, body, "Creating" if kind == "virtualMachines" else "Updating"
        )
        outcome = "Failed" if kind == "virtualMachines" and "allocation" in self.faults else "Succeeded"
        self._begin(resource_id, lambda: self._store(stored["id"], stored, outcome))
        return 200 if old else 201, copy.deepcopy(stored)

    def delete(self, resource_id):
        if (found := self.find(resource_id)) is None:
            return 204
        if "quota" in self.faults and resource_id.lower() in self._reserved:
            raise Fault(400, "NicReservedForAnotherVm", "The NIC is reserved for another VM for 180 seconds.")
        if users := self.users(resource_id):
            raise Fault(*_IN_USE[kind_of(resource_id)], f"{resource_id} is in use by {users[0]['id']}.")
        found["properties"]["provisioningState"] = "Deleting"
        self._begin(resource_id, lambda: self.destroy(resource_id))
        return 202

    def destroy(self, resource_id, *, cascade=True):
        self._operations.pop(resource_id.lower(), None)
        properties = self.resources.pop(resource_id.lower(), {}).get("properties")
        for rule in self.rules(resource_id):
            self.destroy(rule["id"])
        if properties and cascade and kind_of(resource_id) == "virtualMachines":
            disk, (nic,) = properties["storageProfile"]["osDisk"], properties["networkProfile"]["networkInterfaces"]
            if disk.get("deleteOption") == "Delete":
                self.destroy(disk["managedDisk"]["id"])
            if nic.get("properties", {}).get("deleteOption") == "Delete":
                self.destroy(nic["id"])

    def _admit_machine(self, resource_id, body, old):
        properties = body["properties"]
        if old:
            raise Fault(409, "PropertyChangeNotAllowed", "Changing linuxConfiguration.ssh.publicKeys is not allowed.")
        image, profile = properties["storageProfile"]["imageReference"], properties["osProfile"]
        if image["version"] not in VERSIONS:
            raise Fault(404, "PlatformImageNotFound", "The platform image is not available.")
        for key in profile["linuxConfiguration"]["ssh"]["publicKeys"]:
            bodies.check(key["path"], {f"/home/{profile['adminUsername']}/.ssh/authorized_keys"}, "the key's path")
        for identity in body.get("identity", {}).get("userAssignedIdentities", ()):
            self.permissions.add(f"{type_of(identity)}/assign/action")
            if self.find(identity) is None:
                raise Fault(400, "FailedIdentityOperation", f"Identity {identity} was not found.")
        if _CLOSED in SIZES.get(size := properties["hardwareProfile"]["vmSize"], [_CLOSED]):
            raise Fault(409, "SkuNotAvailable", f"The requested VM size {size} is not available in this location.")
        (nic,) = links(properties["networkProfile"])
        if self.users(nic):
            raise Fault(400, "NicInUse", f"{nic} is in use.")
        if "quota" in self.faults:
            self._reserved.add(nic.lower())
            raise Fault(409, "OperationNotAllowed", "It would exceed the approved standardBSFamily Cores quota.")
        self.permissions.add("Microsoft.Compute/disks/write")
        disk = properties["storageProfile"]["osDisk"]
        disk["managedDisk"]["id"] = f"{resource_id.rsplit('/', 2)[0]}/disks/{disk['name']}"
        made = self.seed(disk["managedDisk"]["id"], encryption={"type": "EncryptionAtRestWithPlatformKey"})
        made["tags"] = dict(body.get("tags", {}))

    def _admit_rule(self, resource_id, rule):
        group_id = resource_id.rsplit("/", 2)[0]
        if self.find(group_id) is None:
            raise Fault(404, "ResourceNotFound", f"Resource {group_id} not found.")
        for other in self.rules(group_id):
            clashes = all(other["properties"][field] == rule[field] for field in ("priority", "direction"))
            if clashes and other["id"].lower() != resource_id.lower():
                raise Fault(400, "SecurityRuleConflict", "Rules cannot have the same priority and direction.")

    def _is_hidden(self, resource):
        return "hidden" in self.faults and kind_of(resource["id"]) == "virtualMachines"

    def _begin(self, resource_id, finish):
        self._operations[resource_id.lower()] = (_REQUESTS_PER_OPERATION, finish)

    def _store(self, resource_id, body, state):
        self.resources[resource_id.lower()] = stored = {
            **body,
            "id": resource_id,
            "name": resource_id.rpartition("/")[2],
            "type": type_of(resource_id),
            "etag": f'W/"{uuid.uuid4()}"',
            "properties": {**body["properties"], "provisioningState": state},
        }
        return stored


def _statuses(machine, power="running", error=None):
    if error:
        return [{"code": f"ProvisioningState/failed/{error}", "message": "It failed."}, {"code": f"PowerState/{power}"}]
    if state_of(machine) == "Failed":
        return [{"code": "ProvisioningState/failed/AllocationFailed", "message": "No capacity for this size."}]
    power = "starting" if state_of(machine) == "Creating" else power
    return [{"code": f"ProvisioningState/{state_of(machine).lower()}"}, {"code": f"PowerState/{power}"}]

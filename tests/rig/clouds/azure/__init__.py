"""Azure on loopback. The hosts' subnet has a route table, and a security group that denies the internet."""

import base64
import contextlib
import json
import threading

import yaml

from tests.rig.clouds import ROLES
from tests.rig.clouds.azure import arm, server


@contextlib.contextmanager
def start(folder):
    with server.Server(folder) as served:
        threading.Thread(target=served.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield Azure(served)
        finally:
            served.flowing.set()
            served.shutdown()


class Azure:
    size = "Standard_B2ls_v2"
    unavailable_size = "Standard_B2s"
    subnet = arm.SUBNET
    open_subnet = arm.OPEN_SUBNET
    missing_subnet = f"{arm.NETWORK}/subnets/nowhere"

    def __init__(self, served):
        self.server = served
        self.section = {
            "subscriptionID": arm.SUBSCRIPTION,
            "resourceGroup": arm.GROUP,
            "location": "westeurope",
            "subnetID": self.subnet,
            "nat": {},
            "endpointURL": served.url,
            "authorityURL": served.url,
        }
        self.credentials = {
            "AZURE_TENANT_ID": server.TENANT,
            "AZURE_CLIENT_ID": server.CLIENT,
            "AZURE_CLIENT_SECRET": server.SECRET,
        }
        self.env = {"SSL_CERT_FILE": str(served.ca_file)}
        self.permissions, self.throttle = served.permissions, served.throttle
        self._start = self._snapshot()

    @property
    def arm(self):
        return self.server.arm

    exchanges = property(
        lambda self: self.server.exchanges, lambda self, value: setattr(self.server, "exchanges", value)
    )

    def documented_permissions(self):
        return set(json.loads((ROLES / "azure-role.json").read_text())["Actions"])

    def reset(self):
        with self.server.lock:
            self.server.reset()

    def machines(self):
        with self.server.lock:
            return [self._machine(machine) for machine in self.arm.all("virtualMachines")]

    def made(self):
        now = self._snapshot()
        return sorted(
            f"{'added' if key not in self._start else 'changed' if key in now else 'removed'} {key}"
            for key in now.keys() | self._start.keys()
            if now.get(key) != self._start.get(key)
        )

    def has_egress(self, subnet, ports=(80, 443)):
        with self.server.lock:
            found = self.arm.find(subnet)
            nat, table = self._linked(found, "natGateway"), self._linked(found, "routeTable")
            routes = [route["properties"] for route in table["properties"]["routes"]] if table else []
            hop = next((route["nextHopType"] for route in routes if route["addressPrefix"] == "0.0.0.0/0"), "Internet")
            translated = nat and arm.state_of(nat) == "Succeeded" and nat["properties"].get("publicIpAddresses")
            group = self._linked(found, "networkSecurityGroup")
            allowed = all(self._allows_out(group, found["properties"]["addressPrefix"], str(port)) for port in ports)
            return allowed and (bool(translated) if hop == "Internet" else hop.startswith("Virtual"))

    def add_cluster(self, name, server, ca, *, ready=True, group=None, **properties):
        cluster = {"server": server, "certificate-authority-data": base64.b64encode(ca.encode()).decode()}
        kubeconfig = {
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": "clusterUser", "user": {"exec": {"command": "kubelogin"}}}],
        }
        usual = {
            "provisioningState": "Succeeded" if ready else "Creating",
            "powerState": {"code": "Running"},
            "aadProfile": {"managed": True},
        }
        self.server.clusters[group or arm.GROUP, name] = (
            usual | properties,
            base64.b64encode(yaml.dump(kubeconfig).encode()).decode(),
        )

    def admits(self, token, cluster):
        return token in self.server.cluster_tokens

    def opens_api(self, token):
        return token == server.TOKEN

    def add_neighbour(self, subnet, owner="networkInterfaces/database", **properties):
        provider = "Microsoft.Network" if owner.startswith("network") else "Microsoft.Compute"
        wiring = [{"name": "primary", "properties": {"subnet": {"id": subnet}}}]
        with self.server.lock:
            self.arm.seed(f"{arm.THEIR_GROUP}/{provider}/{owner}", ipConfigurations=wiring, **properties)
        return owner.split("/")[1]

    def widen_role(self):
        """Let the identity read the neighbours' resource group too, until `heal`."""
        self.arm.faults.add("wide role")

    def lose_create_reply(self):
        self.arm.faults.add("lost")

    def hide(self):
        self.arm.faults.add("hidden")

    def refuse_create(self):
        self.arm.faults.add("quota")

    def fail_allocation(self):
        """Accept VM creates and fail them afterwards, until `heal`."""
        self.arm.faults.add("allocation")

    def fail_nat(self):
        with self.server.lock:
            for nat in self.arm.all("natGateways"):
                if "tags" in nat:
                    nat["properties"]["provisioningState"] = "Failed"

    def block_outbound(self, subnet):
        with self.server.lock:
            self.arm.find(subnet)["properties"]["networkSecurityGroup"] = {"id": arm.SECURITY_GROUP}

    def fail_lists(self):
        self.arm.faults.add("lists")

    def reject_credentials(self):
        self.arm.faults.add("credentials")

    def hang(self):
        self.server.flowing.clear()

    def heal(self):
        self.arm.faults.clear()
        self.throttle.lift()
        self.server.flowing.set()

    def set_console(self, text):
        self.server.console = text

    def kill(self, name, *, cascade=True):
        with self.server.lock:
            (machine,) = (machine for machine in self.arm.all("virtualMachines") if machine["name"] == name)
            self.arm.destroy(machine["id"], cascade=cascade)

    def _snapshot(self):
        with self.server.lock:
            return {
                key: json.dumps({**found, "etag": ""}, sort_keys=True)
                for key, found in self.arm.resources.items()
                if not found["id"].startswith(arm.THEIR_GROUP)
            }

    def _linked(self, resource, field):
        link = resource["properties"].get(field)
        return link and self.arm.find(link["id"])

    def _rules(self, group, direction):
        rules = [rule["properties"] for rule in self.arm.rules(group["id"])] if group else []
        return sorted((rule for rule in rules if rule["direction"] == direction), key=lambda rule: rule["priority"])

    def _allows_out(self, group, source, port):
        for rule in self._rules(group, "Outbound"):
            sources = rule.get("sourceAddressPrefixes") or [rule["sourceAddressPrefix"]]
            ports = rule.get("destinationPortRanges") or [rule["destinationPortRange"]]
            outward = rule["destinationAddressPrefix"] in ("*", "Internet") and rule["protocol"] in ("*", "Tcp")
            if outward and {"*", source} & set(sources) and {"*", port} & set(ports):
                return rule["access"] == "Allow"
        return True

    def _machine(self, machine):
        properties = machine["properties"]
        nic = self.arm.find(properties["networkProfile"]["networkInterfaces"][0]["id"])
        (wiring,) = (entry["properties"] for entry in nic["properties"]["ipConfigurations"])
        first = next(iter(self._rules(self._linked(nic, "networkSecurityGroup"), "Inbound")), {})
        fields = (
            "protocol",
            "sourceAddressPrefix",
            "sourcePortRange",
            "destinationAddressPrefix",
            "destinationPortRange",
        )
        disk = self.arm.find(properties["storageProfile"]["osDisk"]["managedDisk"]["id"])
        return {
            "name": machine["name"],
            "size": properties["hardwareProfile"]["vmSize"],
            "subnet": wiring["subnet"]["id"],
            "tags": machine.get("tags", {}),
            "user_data": base64.b64decode(properties["osProfile"].get("customData", "")).decode(),
            "public_address": "publicIPAddress" in wiring,
            "open_inbound": first.get("access") != "Deny" or any(first.get(field) != "*" for field in fields),
            "encrypted": "encryption" in disk["properties"],
        }

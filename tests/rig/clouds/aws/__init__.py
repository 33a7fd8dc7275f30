"""AWS: moto's server, behind a proxy of ours. Both run in this process, on loopback."""

import base64
import contextlib
import logging
import threading

from moto.server import ThreadedMotoServer

from tests.rig.clouds.aws import iam, sts
from tests.rig.clouds.aws.account import REGION, Account
from tests.rig.clouds.aws.proxy import Faults, Proxy


@contextlib.contextmanager
def start(folder):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with contextlib.ExitStack() as stack:
        moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        stack.callback(moto.stop)
        account = Account()
        proxy = stack.enter_context(Proxy(account, moto.get_host_and_port()[1], Aws.credentials["AWS_ACCESS_KEY_ID"]))
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(proxy.shutdown)
        stack.callback(proxy.flowing.set)
        yield Aws(account, proxy)


class Aws:
    size = "t3.medium"
    unavailable_size = "m1.small"
    missing_subnet = "subnet-0123456789abcdef0"
    credentials = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret-for-loopback"}
    env = {}

    def __init__(self, account, proxy):
        self.account = account
        self.proxy = proxy
        self.subnet, self.open_subnet = account.subnet, account.open_subnet
        self.permissions, self.throttle = proxy.permissions, proxy.throttle
        self.section = {
            "region": REGION,
            "subnetID": account.subnet,
            "securityGroupIDs": [account.group],
            "nat": {"publicSubnetID": account.public_subnet},
            "endpointURL": f"http://127.0.0.1:{proxy.server_address[1]}",
        }

    def documented_permissions(self):
        return {action for statement in iam.policy()["Statement"] for action in statement["Action"]}

    def reset(self):
        self.heal()
        with self.proxy.lock:
            self.account.reset()
            self.proxy.tokens.clear()
            self.proxy.clusters.clear()
            self.proxy.console, self.proxy.policy = "", iam.policy()

    exchanges = property(lambda self: self.proxy.exchanges, lambda self, value: setattr(self.proxy, "exchanges", value))

    def machines(self):
        with self.proxy.lock:
            return [self._machine(instance) for instance in self.account.instances()]

    def _machine(self, instance):
        ec2, nic = self.account.ec2, instance.nics[0]
        tags = {tag["key"]: tag["value"] for tag in instance.get_tags()}
        disks = {device: ec2.get_volume(disk.volume_id) for device, disk in instance.block_device_mapping.items()}
        return {
            "name": tags["Name"],
            "size": instance.instance_type,
            "subnet": instance.subnet_id,
            "tags": tags,
            "user_data": base64.b64decode(str(instance.user_data)).decode(),
            "public_address": bool(nic.public_ip),
            "open_inbound": not nic.group_set or any(group.ingress_rules for group in nic.group_set),
            "encrypted": instance.root_device_name in disks and all(disk.encrypted for disk in disks.values()),
        }

    def made(self):
        with self.proxy.lock:
            return self.account.made()

    def has_egress(self, subnet):
        with self.proxy.lock:
            nat = (route := self.account.default_route(subnet)) and route.nat_gateway
            return bool(nat) and nat.state == "available" and nat.subnet_id == self.account.public_subnet

    def add_cluster(self, name, server, ca, *, ready=True, **fields):
        made = {"endpoint": server, "certificateAuthority": {"data": base64.b64encode(ca.encode()).decode()}}
        state = {"status": "ACTIVE", **made} if ready else {"status": "CREATING"}
        self.proxy.clusters[name] = {"name": name, **state, **fields}

    def admits(self, token, cluster):
        return sts.admits(token, cluster, self.credentials)

    def opens_api(self, token):
        """Only the secret key signs other calls."""
        return self.credentials["AWS_SECRET_ACCESS_KEY"].encode() in base64.urlsafe_b64decode(
            f"{token.partition('.')[2]}=="
        )

    def add_neighbour(self, subnet):
        with self.proxy.lock:
            return self.account.add_interface(subnet).id

    def lose_create_reply(self):
        self.proxy.faults.lose_create_reply = True

    def hide(self):
        self.proxy.faults.hide = True

    def refuse_create(self):
        self.proxy.faults.refuse_create = True

    def fail_nat(self):
        with self.proxy.lock:
            for nat in self.account.our_nats():
                if nat.state in ("pending", "available"):
                    self.account.end_nat(nat, "failed", "InternalError")

    def fail_new_nats(self, code):
        """Until `heal`."""
        self.proxy.faults.nat_failure = code

    def run_out(self, where, *, later=False):
        """Of capacity, `where(subnet, size)`, until `heal`. If `later`, a launch is accepted and then terminated."""
        self.proxy.faults.full, self.proxy.faults.full_shows_later = where, later

    def block_outbound(self, subnet):
        self.account.outbound_rules.clear()

    def fail_lists(self):
        self.proxy.faults.fail_lists = True

    def reject_credentials(self):
        self.proxy.faults.reject_credentials = True

    def hang(self):
        self.proxy.flowing.clear()

    def heal(self):
        self.proxy.faults = Faults()
        self.throttle.lift()
        self.proxy.flowing.set()

    def set_console(self, text):
        self.proxy.console = text

    def kill(self, name):
        with self.proxy.lock:
            for instance in self.account.instances():
                if self._machine(instance)["name"] == name:
                    instance.terminate()

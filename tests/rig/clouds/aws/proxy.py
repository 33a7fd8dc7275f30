"""Stands before moto's server: enforces the policy, injects faults, and behaves as AWS does where moto does not."""

import base64
import http.client
import json
import re
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from moto.ec2.models.instances import StateReason

from tests.rig.clouds.aws import iam
from tests.rig.clouds.throttle import Throttle

_XMLNS = 'xmlns="http://ec2.amazonaws.com/doc/2016-11-15/"'


@dataclass
class Faults:
    lose_create_reply: bool = False
    hide: bool = False
    refuse_create: bool = False
    fail_lists: bool = False
    reject_credentials: bool = False
    full: Callable[[str, str], bool] = lambda subnet, size: False
    """Where there is no capacity."""
    full_shows_later: bool = False
    nat_failure: str | None = None
    """The code with which each new NAT gateway fails."""


def _error(status, code, message):
    errors = f"<Errors><Error><Code>{code}</Code><Message>{message}</Message></Error></Errors>"
    return status, f"<Response>{errors}<RequestID>{uuid.uuid4()}</RequestID></Response>".encode()


def _reply(action, content):
    return 200, f"<{action}Response {_XMLNS}>{content}</{action}Response>".encode()


class Proxy(ThreadingHTTPServer):
    def __init__(self, account, moto_port, access_key):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._account = account
        self._moto_port = moto_port
        self._access_key = access_key
        self.lock = threading.RLock()  # moto's models are not thread-safe
        self.flowing = threading.Event()
        self.flowing.set()
        self.permissions = set()
        self.policy = iam.policy()
        self.exchanges = None
        self.addressed = set()
        """Each service that was called, with the path of its endpoint."""
        self.faults = Faults()
        self.throttle = Throttle()
        self.tokens = {}
        self.clusters = {}
        self.console = ""

    def answer(self, path, headers, body):
        """The status and body, or None to drop the connection."""
        self.flowing.wait()
        target = headers.get("X-Amz-Target")
        form = {} if target else dict(parse_qsl(body.decode(), keep_blank_values=True))
        action = target.partition(".")[2] if target else form["Action"]
        with self.lock:
            if target:
                needs = [iam.Access(f"ssm:{action}", "parameter", json.loads(body)["Name"].lstrip("/"))]
            else:
                needs = iam.needed_by(form, self._account.ec2)
            if refusal := self._turn_away(path, headers, needs, in_json=bool(target)):
                return refusal
            amend = getattr(self, f"_on_{action}", lambda form, forward: forward())
            return self._noted("ssm" if target else "ec2", action, amend(form, lambda: self._forward(headers, body)))

    def describe_cluster(self, path, headers):
        self.flowing.wait()
        path, _, name = path.rpartition("/clusters/")
        with self.lock:
            if refusal := self._turn_away(
                path, headers, [iam.Access("eks:DescribeCluster", "cluster", name)], in_json=True
            ):
                return refusal
            if name not in self.clusters:
                return 404, b'{"__type": "ResourceNotFoundException", "message": "No cluster found"}'
            return self._noted("eks", "DescribeCluster", (200, json.dumps({"cluster": self.clusters[name]}).encode()))

    def _noted(self, service, action, reply):
        if self.exchanges is not None and reply and reply[0] == 200:
            self.exchanges.append((service, action, reply[1]))
        return reply

    def _turn_away(self, path, headers, needs, *, in_json):
        self.permissions |= {need.action for need in needs}
        self.addressed.add((needs[0].action.partition(":")[0], path.strip("/")))
        if self.throttle.refuses():
            if in_json:
                return 400, b'{"__type": "ThrottlingException", "message": "Rate exceeded"}'
            return _error(503, "RequestLimitExceeded", "Request limit exceeded.")
        if self.faults.reject_credentials or f"Credential={self._access_key}/" not in headers.get("Authorization", ""):
            if in_json:
                return 400, b'{"__type": "UnrecognizedClientException", "message": "The security token is invalid."}'
            return _error(401, "AuthFailure", "AWS was not able to validate the provided access credentials")
        if denied := next((need for need in needs if not iam.allows(self.policy, need)), None):
            words = f"You are not authorized to perform {denied.action} on {denied.type} {denied.id}."
            if in_json:
                return 400, json.dumps({"__type": "AccessDeniedException", "message": words}).encode()
            return _error(403, "UnauthorizedOperation", words)
        return None

    def _forward(self, headers, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._moto_port, timeout=60)
        try:
            connection.request("POST", "/", body, {**headers, "x-moto-account-id": self._account.id})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def _once(self, form, create):
        token = form["ClientToken"]
        if len(token) > 64 or any(len(value) > 256 for name, value in form.items() if ".Tag." in name):
            return _error(400, "InvalidParameterValue", "The client token or a tag is too long")
        if token not in self.tokens:
            if (reply := create())[0] != 200:
                return reply
            self.tokens[token] = form, reply
        first, reply = self.tokens[token]
        return reply if first == form else _error(400, "IdempotentParameterMismatch", "The arguments differ")

    def _on_RunInstances(self, form, forward):
        def create():
            if self.faults.refuse_create:
                return _error(400, "VcpuLimitExceeded", "You have requested more vCPU capacity than your limit allows")
            is_full = self.faults.full(form["NetworkInterface.1.SubnetId"], form["InstanceType"])
            if is_full and not self.faults.full_shows_later:
                words = f"We currently do not have sufficient {form['InstanceType']} capacity in the Availability Zone"
                return _error(500, "InsufficientInstanceCapacity", words)
            if len(base64.b64decode(form.get("UserData", ""))) > 16384:
                return _error(400, "InvalidParameterValue", "User data is limited to 16384 bytes")
            status, body = forward()
            if status == 200:
                instance = self._account.ec2.get_instance(re.search(rb"<instanceId>(.+?)<", body)[1].decode())
                instance.nics[0].add_tags(iam.tags_in(form, "network-interface"))
                if is_full:
                    instance.terminate()
                    code = "Server.InsufficientInstanceCapacity"
                    instance.state_reason = StateReason(f"{code}: Insufficient capacity.", code)
            return status, body

        reply = self._once(form, create)
        return None if self.faults.lose_create_reply else reply

    def _on_DescribeInstances(self, form, forward):
        return _reply("DescribeInstances", "<reservationSet/>") if self.faults.hide else forward()

    def _on_DescribeVolumes(self, form, forward):
        return _error(500, "InternalError", "An internal error has occurred") if self.faults.fail_lists else forward()

    def _on_GetConsoleOutput(self, form, forward):
        return _reply("GetConsoleOutput", f"<output>{base64.b64encode(self.console.encode()).decode()}</output>")

    def _on_CreateNatGateway(self, form, forward):
        def create():
            status, body = forward()
            if status == 200:
                self._account.our_nats()[-1].state = "pending"
            return status, body.replace(b">available<", b">pending<")

        return self._once(form, create)

    def _on_DeleteNatGateway(self, form, forward):
        if (nat := self._account.ec2.nat_gateways.get(form["NatGatewayId"])) is None:
            return _error(400, "NatGatewayNotFound", "The NAT gateway was not found")
        if nat.state in ("pending", "available"):
            nat.state = "deleting"
        return _reply("DeleteNatGateway", f"<natGatewayId>{nat.id}</natGatewayId>")

    def _on_DescribeNatGateways(self, form, forward):
        """Each passing state is shown once."""
        reply = forward()
        for nat in self._account.ec2.nat_gateways.values():
            if nat.state == "deleting":
                self._account.end_nat(nat, "deleted")
            elif nat.state == "pending" and self.faults.nat_failure:
                self._account.end_nat(nat, "failed", self.faults.nat_failure)
            elif nat.state == "pending":
                nat.state = "available"
        return reply

    def _on_CreateRoute(self, form, forward):
        reply = forward()
        self._account.repair_routes()
        return reply

    def _on_ReleaseAddress(self, form, forward):
        if any(address.eni for address in self._account.ec2.addresses if address.allocation_id == form["AllocationId"]):
            return _error(400, "AuthFailure", "You do not have permission to access the specified resource.")
        return forward()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(self.server.describe_cluster(self.path, self.headers))

    def do_POST(self):
        self._send(self.server.answer(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))

    def _send(self, reply):
        if reply is None:
            return
        status, body = reply
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # the client gave up during a hang

    def log_message(self, *_):
        pass

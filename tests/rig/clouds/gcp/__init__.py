"""Google Cloud: a fake of Compute Engine, GKE's clusters and the token service, on loopback.

Given a service account's key, the SDK signs its own tokens for the APIs, and the fake verifies them.
"""

import base64
import contextlib
import copy
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jwt
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.rig.clouds import ROLES
from tests.rig.clouds.gcp import account
from tests.rig.clouds.gcp.account import PROJECT, REGION, ZONE, ApiError, GkeError, path_of
from tests.rig.clouds.gcp.compute import Compute
from tests.rig.clouds.throttle import Throttle

_EMAIL = f"operator@{PROJECT}.iam.gserviceaccount.com"
EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
CLOUD_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


@contextlib.contextmanager
def start(folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.cloud = Google(f"http://127.0.0.1:{server.server_address[1]}")
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield server.cloud
    finally:
        server.cloud.heal()
        server.shutdown()
        server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # an operator may be killed with its connections open
            super().handle()

    def serve(self):
        url = urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_form = "urlencoded" in self.headers.get("Content-Type", "")
        body = dict(parse_qsl(content)) if is_form else json.loads(content or "null")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            status, reply = (
                200,
                self.server.cloud.answer(self.command, url.path, dict(parse_qsl(url.query)), body, token),
            )
        except ApiError as error:
            status, reply = error.status, error.body
        if reply is None:
            self.close_connection = True
            return
        data = json.dumps(reply).encode()
        with contextlib.suppress(ConnectionError):  # a held request's client may have given up
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass


class Google:
    size = "e2-medium"
    unavailable_size = "a3-highgpu-8g"
    exchanges = None
    subnet = "hosts"
    open_subnet = "open"
    missing_subnet = "nowhere"

    def __init__(self, url):
        key = rsa.generate_private_key(65537, 2048)
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        info = {"client_email": _EMAIL, "private_key": pem.decode(), "token_uri": f"{url}/token"}
        self.credentials = {"credentials.json": json.dumps({"type": "service_account", **info})}
        self.section = {"project": PROJECT, "zone": ZONE, "subnetwork": self.subnet, "nat": {}, "endpointURL": url}
        self.env = {}
        self.permissions = set()
        self.throttle = Throttle()
        self._public_key = key.public_key()
        self._lock = threading.RLock()
        self._flowing = threading.Event()
        self.reset()

    def answer(self, method, path, query, body, token):
        """The reply, or None to drop the connection."""
        self._flowing.wait()
        with self._lock:
            if path in ("/token", "/tokeninfo"):
                return self._grant(body) if path == "/token" else self._token_info(body)
            self._authenticate(token)
            if path.startswith("/v1/"):
                return self._noted(method, path, body, self._cluster(path.removeprefix("/v1/")))
            if self.throttle.refuses():
                raise ApiError(403, "rateLimitExceeded", "Quota exceeded for quota metric 'Queries'.")
            if self._lists_fail and path.endswith("/firewalls") and method == "GET":
                raise ApiError(503, "backendError", "Internal error. Please try again. (Code: '5F3A')")
            reply = self.compute.serve(method, path.removeprefix("/compute/v1/"), query, body)
            if self._replies_lost and method == "POST" and path.endswith("/instances"):
                self.compute.finish_all()
                return None
            return self._noted(method, path, body, copy.deepcopy(reply))  # it is sent after the lock is released

    def _noted(self, method, path, body, reply):
        if self.exchanges is not None:
            self.exchanges.append((method, path, body, reply))
        return reply

    def _authenticate(self, token):
        if self._rejecting or not self.opens_api(token):
            raise ApiError(401, "authError", "Invalid Credentials")

    def _signed_by_key(self, token, **expected):
        try:
            return jwt.decode(token, self._public_key, ["RS256"], issuer=_EMAIL, leeway=5, **expected)
        except jwt.InvalidTokenError:
            return None

    def _grant(self, form):
        if not (claims := self._signed_by_key(form["assertion"], audience="https://oauth2.googleapis.com/token")):
            raise ApiError(400, "invalid_grant", "Invalid JWT Signature.")
        return {"access_token": self.issue(*claims["scope"].split()), "expires_in": 3599, "token_type": "Bearer"}

    def _token_info(self, form):
        if form["access_token"] not in self._scopes:
            raise ApiError(400, "invalid_token", "Invalid Value")
        return {"scope": " ".join(self._scopes[form["access_token"]])}

    def _cluster(self, path):
        self.permissions.add("container.clusters.get")
        if self.throttle.refuses():
            raise GkeError(429, "RESOURCE_EXHAUSTED", "Quota exceeded.")
        if not path.startswith(f"projects/{PROJECT}/"):
            raise GkeError(403, "PERMISSION_DENIED", f'Required "container.clusters.get" permission(s) for "{path}".')
        if path not in self._clusters:
            raise GkeError(404, "NOT_FOUND", f"Not found: {path}.")
        return self._clusters[path]

    def issue(self, *scopes):
        """An access token, as the token service or a metadata server gives them."""
        self._scopes[token := f"dummy-access-token-{uuid.uuid4()}"] = scopes
        return token

    def add_cluster(self, name, server, ca, *, ready=True, location=REGION, **fields):
        self._clusters[f"projects/{PROJECT}/locations/{location}/clusters/{name}"] = {
            "name": name,
            "status": "RUNNING" if ready else "PROVISIONING",
            "endpoint": server.removeprefix("https://"),
            "masterAuth": {"clusterCaCertificate": base64.b64encode(ca.encode()).decode()},
            **fields,
        }

    def admits(self, token, cluster):
        return EMAIL_SCOPE in self._scopes.get(token, ())

    def opens_api(self, token):
        return CLOUD_SCOPE in self._scopes.get(token, ()) or bool(self._signed_by_key(token))

    def documented_permissions(self):
        role = yaml.safe_load((ROLES / "gcp-role.yaml").read_text())
        return {*role["includedPermissions"], "iam.serviceAccounts.actAs"}  # which is granted on the one account

    def reset(self):
        with self._lock:
            self.compute = Compute(self.permissions)
            self._clusters, self._scopes = {}, {}
            self.heal()

    def heal(self):
        with self._lock:
            self.throttle.lift()
            self._replies_lost = self._lists_fail = self._rejecting = False
            self.compute.hidden, self.compute.failing = set(), {}
        self._flowing.set()

    def machines(self):
        with self._lock:
            return [self._describe(machine) for machine in self.compute.all("instances")]

    def _describe(self, machine):
        (interface,) = machine["networkInterfaces"]
        subnet = self.compute.resources[path_of(interface["subnetwork"])]
        local = path_of(subnet["selfLink"]).startswith(f"projects/{PROJECT}/")
        return {
            "name": machine["name"],
            "size": machine["machineType"].rpartition("/")[2],
            "subnet": subnet["name"] if local else path_of(subnet["selfLink"]),
            "tags": machine.get("labels", {}),
            "user_data": {item["key"]: item["value"] for item in machine["metadata"]["items"]}.get("user-data"),
            "public_address": bool(interface.get("accessConfigs") or interface.get("ipv6AccessConfigs")),
            "open_inbound": self._open_inbound(machine, subnet["network"]),
            "encrypted": True,  # Google has no other kind of disk
        }

    def _open_inbound(self, machine, network):
        tags = set(machine.get("tags", {}).get("items", []))
        rules = [
            rule
            for rule in self.compute.all("firewalls")
            if path_of(rule["network"]) == path_of(network)
            and rule.get("direction", "INGRESS") == "INGRESS"
            and (not rule.get("targetTags") or tags & set(rule["targetTags"]))
        ]
        walls = [
            rule.get("priority", 1000)
            for rule in rules
            if {"IPProtocol": "all"} in rule.get("denied", []) and "0.0.0.0/0" in rule["sourceRanges"]
        ]
        return any(rule.get("allowed") and rule.get("priority", 1000) < min(walls, default=65535) for rule in rules)

    def made(self):
        with self._lock:
            before, now = account.resources(), self.compute.resources
            changed = {path for path in {*before, *now} if before.get(path) != now.get(path)}
            return sorted(changed | self.compute.in_progress())

    def has_egress(self, subnet):
        path = subnet if "/" in subnet else f"projects/{PROJECT}/regions/{REGION}/subnetworks/{subnet}"
        with self._lock:
            network = path_of(self.compute.resources[path]["network"])
            return any(path in self.compute.covered(nat, network) for nat in self.compute.nats(network))

    def add_neighbour(self, subnet):
        """In another zone of the region, which the subnetwork spans."""
        nic = {"subnetwork": account.link(f"projects/{PROJECT}/regions/{REGION}/subnetworks/{subnet}")}
        with self._lock:
            path = f"projects/{PROJECT}/zones/{REGION}-c/instances/{(name := f'database-in-{subnet}')}"
            self.compute.neighbours |= account.resource(path, networkInterfaces=[nic])
        return name

    def lose_create_reply(self):
        self._replies_lost = True

    def hide(self):
        self.compute.hidden = {"instances", "operations"}

    def refuse_create(self):
        self.compute.failing["instances"] = (
            "QUOTA_EXCEEDED",
            f"Quota 'CPUS' exceeded.  Limit: 8.0 in region {REGION}.",
        )

    def fail_nat(self):
        """A Cloud NAT has no failed state. What can happen is that it is taken off its router."""
        with self._lock:
            for router in self.compute.all("routers"):
                if path_of(router["selfLink"]) not in account.resources():
                    router.pop("nats", None)

    def block_outbound(self, subnet):
        self.compute.resources |= account.resource(
            f"projects/{PROJECT}/global/firewalls/deny-egress",
            network=account.link(account.NETWORK),
            direction="EGRESS",
            priority=1000,
            destinationRanges=["0.0.0.0/0"],
            denied=[{"IPProtocol": "all"}],
        )

    def fail_lists(self):
        self._lists_fail = True

    def reject_credentials(self):
        self._rejecting = True

    def hang(self):
        self._flowing.clear()

    def set_console(self, text):
        self.compute.console = text

    def kill(self, name):
        with self._lock:
            self.compute.delete(f"projects/{PROJECT}/zones/{ZONE}/instances/{name}", None)
            self.compute.finish_all()

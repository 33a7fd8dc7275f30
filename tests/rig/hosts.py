"""An AgentHost as its user sees it, and an agent that speaks the gateway's protocol from its description alone."""

import base64
import hashlib
import json
import re
import secrets
import ssl
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime

import jwt
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from legation.hosts.userdata import files_in
from legation.sandbox.local import PREFIX, LocalCloud
from tests.rig.api import decoded, eventually

CONFIG = "/var/lib/legation/config"


class Host:
    def __init__(self, hub, world, name="shop", metadata=(), **spec):
        self.hub, self.world, self.api, self.name = hub, world, world.api, name
        self.uid = self.api.create("AgentHost", name, metadata, spec=spec)["metadata"]["uid"]
        self.id = eventually(lambda: self.status["agentID"])

    @property
    def status(self):
        return self.api.get("AgentHost", self.name)["status"]

    def phase(self, phase, timeout=45):
        def reached():
            status = self.status
            assert status.get("phase") == phase, status
            return status

        return eventually(reached, timeout)

    def reason(self, reason, type="Ready"):
        return self.api.wait("AgentHost", self.name, reason, type)["message"]

    def order(self, *verbs):
        marks = {f"solar.opendefense.cloud/{verb}": secrets.token_hex(4) for verb in verbs}
        self.api.patch("AgentHost", self.name, {"metadata": {"annotations": marks}}, manager="kubectl-annotate")

    def revoke(self, value="revoked"):
        self.api.annotate("AgentHost", self.name, "agent-credential", value)

    def edit(self, **spec):
        self.api.patch("AgentHost", self.name, {"spec": spec})

    def delete(self):
        self.api.delete("AgentHost", self.name)
        self.gone()

    def gone(self):
        eventually(lambda: not self.api.exists("AgentHost", self.name))
        eventually(
            lambda: not any(self.hub.system.exists(kind, f"legation-host-{self.id}") for kind in ("Secret", "Lease"))
        )

    def record(self):
        return json.loads(decoded(self.hub.system.get("Secret", f"legation-host-{self.id}"))["record.v1.json"])

    def falls_silent(self):
        self.hub.system.patch(
            "Lease", f"legation-host-{self.id}", {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
        )

    def routes(self):
        mine = (
            route["spec"] for route in self.api.list("AgentRoute") if route["spec"]["agentHostRef"]["name"] == self.name
        )
        return {spec["range"]: spec.get("location") for spec in mine}

    def enrol(self):
        """The agent that the script of `legation host enrol` would start."""
        script = self.world.legation("host", "enrol", self.name, "-n", self.world.namespace).stdout
        code, settings = re.findall(r"<<'END'\n(.*)\nEND", script)
        return Agent(json.loads(settings), code)

    # In the class `local`.

    def home(self):
        return LocalCloud(self.hub.directory).home(self.status["instanceID"])

    def process(self, instance=None):
        return self.hub.processes.find(PREFIX + (instance or self.status["instanceID"]))

    def power_off(self):
        self.hub.processes.stop(PREFIX + self.status["instanceID"], gently=False)

    def thief(self):
        """Somebody with a copy of the running agent's key."""
        agent = Agent(
            json.loads((self.home() / "config/settings.json").read_text()), (self.home() / "config/code").read_text()
        )
        signing = eventually(lambda: json.loads((self.home() / "state/keys.v1.json").read_text())["current"]["signing"])
        agent.key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(signing))
        return agent


def give_up_last_sweeps(hub):
    """For when a cloud's fake has stopped. Every later start of the operator would load its SDK to sweep it."""
    hub.hub.kubectl(
        "delete", "configmaps", "-n", hub.system.namespace, "-l", "app.kubernetes.io/component=sweep-record"
    )


def open_window(world, seconds, name="window"):
    """A ChangeWindow that is open for this long from now. Returns its end."""
    now = datetime.now(UTC)
    spec = {"schedule": f"{now.minute} {now.hour} * * *", "duration": f"{now.second + seconds}s"}
    world.api.apply("ChangeWindow", name, "test", spec=spec)
    return int(now.timestamp()) + seconds


def moment(text):
    return datetime.fromisoformat(text).timestamp()


class Agent:
    def __init__(self, settings, code):
        self.settings, self.code, self.id, self.url = settings, code, settings["agentID"], settings["gatewayURL"]
        self.key, self.opener, self.svid = Ed25519PrivateKey.generate(), X25519PrivateKey.generate(), ""

    @classmethod
    def booted(cls, user_data):
        files = {path: content.decode() for path, (content, _) in files_in(user_data).items()}
        return cls(json.loads(files[f"{CONFIG}/settings.json"]), files[f"{CONFIG}/code"])

    @property
    def keys(self):
        return {
            "signing": self.key.public_key().public_bytes_raw().hex(),
            "sealing": self.opener.public_key().public_bytes_raw().hex(),
        }

    def sign(self, action, message, *, path_id=None, path=None, **claims):
        """The arguments of `send`."""
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        path, now = f"{path or f'/v1/hosts/{path_id or self.id}'}/{action}", int(time.time())
        bound = {
            "aud": self.settings["gatewayURL"],
            "iss": self.id,
            "htu": path,
            "sha256": hashlib.sha256(body).hexdigest(),
        }
        return (
            path,
            body,
            jwt.encode(
                {**bound, "jti": secrets.token_hex(8), "iat": now, "exp": now + 30, **claims}, self.key, "EdDSA"
            ),
        )

    def send(self, path, body, token, url=None):
        context = ssl.create_default_context(cadata=self.settings["trust"]["caBundle"])
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        request = urllib.request.Request(
            (url or self.url) + path, body, {"Authorization": f"Bearer {token}", "Legation-SVID": self.svid}
        )
        try:
            with opener.open(request, timeout=40) as answer:
                return answer.status, json.load(answer)
        except urllib.error.HTTPError as refusal:
            return refusal.code, json.load(refusal)

    def enrol(self, **options):
        return self.send(*self.sign("enrol", {"code": self.code, "keys": self.keys}, **options))[0]

    @property
    def audience(self):
        return "legation-key:" + hashlib.sha256("{signing}\0{sealing}".format(**self.keys).encode()).hexdigest()

    def open(self, sealed, *purpose):
        suite = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
        return json.loads(
            suite.decrypt(base64.b64decode(sealed), self.opener, "\0".join(["legation.v1", *purpose]).encode())
        )

    def attest(self, svid):
        self.svid = svid
        return self.send(*self.sign("attest", self.keys))[0]

    def poll(self, wait=0, **report):
        return self.send(*self.sign("poll", {"report": {"version": "test", **report}, "wait": wait}))[0]

    def online(self):
        eventually(lambda: self.enrol() == 200)
        assert self.poll() == 200
        return self

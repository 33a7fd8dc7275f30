"""One namespace of the hub, with the steps that users and agents take in it."""

import json
import subprocess
import time
import uuid
from datetime import UTC, datetime

import jwt
import yaml

from legation.api import names
from legation.sandbox.pod import LEGATION
from tests.rig.api import GROUP, Refused, decoded, eventually

CREDENTIAL = "AgentCredentialReady"
ANNOTATED = {"annotations": {f"{GROUP}/target-credential": "true"}}


def claims(token):
    return jwt.decode(token, options={"verify_signature": False})


def run(*command, env=None, stdin="", check=True, cwd=None):
    done = subprocess.run(command, input=stdin, env=env, cwd=cwd, capture_output=True, text=True, check=False)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


class World:
    def __init__(self, hub, env, registry):
        self.namespace = f"t-{uuid.uuid4().hex[:8]}"
        hub.create("Namespace", self.namespace)
        self.api = hub.within(self.namespace)
        self.env, self.registry = env, registry

    def clear(self):
        """Leave nothing for the operator to act on. Deleting the namespace would go through fifty kinds, twice."""
        ours = f"/apis/{GROUP}/v1alpha1"
        for kind in self.api.call("GET", ours)["resources"]:
            if kind["namespaced"] and "deletecollection" in kind["verbs"]:
                self.api.status_of("DELETE", f"{ours}/namespaces/{self.namespace}/{kind['name']}")
        for kind in ("Secret", "Event"):
            self.api.status_of("DELETE", f"{self.api.path(kind)}?labelSelector=app.kubernetes.io/component!=audit")

    def legation(self, *arguments, **options):
        return run(*LEGATION, *arguments, env=self.env, **options)

    def kubectl(self, *arguments, **options):
        return run("kubectl", f"--namespace={self.namespace}", *arguments, env=self.env, **options)

    def user(self, name, *rules):
        """Somebody with these (verbs, resources[, names]) rules in the namespace."""
        made = [
            {
                "apiGroups": ["", GROUP],
                "verbs": verbs.split(),
                "resources": resources.split(),
                "resourceNames": list(names),
            }
            for verbs, resources, *names in rules
        ]
        self.api.create("Role", name, rules=made)
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
        self.api.create("RoleBinding", name, roleRef=role, subjects=[{"kind": "User", "name": name}])
        verbs, resources, *names = rules[-1]
        resource = resources.split()[0]
        asked = "/".join([resource if resource == "secrets" else f"{resource}.{GROUP}", *names[:1]])
        eventually(
            lambda: "yes" in self.kubectl("auth", "can-i", verbs.split()[0], asked, f"--as={name}", check=False).stdout
        )
        return self.api.as_user(name)

    def member(self, name, role):
        """Somebody with a ClusterRole in the namespace."""
        ref = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
        self.api.create("RoleBinding", name, roleRef=ref, subjects=[{"kind": "User", "name": name}])
        eventually(lambda: self.api.as_user(name).status_of("GET", self.api.path("Target")) == 200)
        return self.api.as_user(name)

    def audit(self, *arguments):
        """Who did what, and what came of it."""
        found = json.loads(self.legation("audit", "-n", self.namespace, "-ojson", *arguments).stdout)["items"]
        return [(record["user"], record["action"], record["outcome"]) for record in found]

    def kubeconfig_of(self, user, folder):
        """A file with a token that has the Role that `user` made."""
        self.api.create("ServiceAccount", user)
        account = {"kind": "ServiceAccount", "name": user, "namespace": self.namespace}
        self.api.patch("RoleBinding", user, {"subjects": [account]})
        config = json.loads(self.kubectl("config", "view", "--raw", "--flatten", "--output=json").stdout)
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", user).stdout.strip()}
        (folder / user).write_text(json.dumps(config))
        return folder / user

    # Targets and their credentials.

    def target(self, name="edge", *, delivered=False, metadata=(), **spec):
        """Create a Target and return its first token."""
        spec |= {"renderRegistryRef": {"name": "deploy"}} if delivered else {}
        self.api.create("Target", name, metadata, spec=spec)
        return self.token(name)

    def status(self, name="edge"):
        return self.api.get("Target", name)["status"]

    def secret(self, name="edge", serial=None):
        def issued():
            assert self.api.condition("Target", name, CREDENTIAL)["status"] == "True"
            held = self.status(name)["agentCredential"]["secretName"]
            assert serial is None or held.endswith(f"-{serial}")
            return self.api.get("Secret", held)

        return eventually(issued)

    def token(self, name="edge", serial=None):
        return decoded(self.secret(name, serial))["token"]

    def serials(self, name="edge"):
        held = self.api.names("Secret", labelSelector=f"{GROUP}/target={name}")
        return sorted(int(secret.rpartition("-")[2]) for secret in held)

    def rotate(self, serial, name="edge"):
        self.api.annotate("Target", name, "rotate-agent-credential", f"to-{serial}")
        return self.token(name, serial)

    def revoke(self, name="edge"):
        self.api.annotate("Target", name, "agent-credential", "revoked")

    def lift(self, name="edge"):
        self.api.annotate("Target", name, "agent-credential", None)

    def answer_to(self, token, name="edge"):
        return self.api.with_token(token).status_of("GET", self.api.path("Target", name))

    def report(self, token, name="edge", **spec):
        """Like the real agent, it tries again when it is too soon after the last."""
        agent, deadline = self.api.with_token(token), time.monotonic() + 10
        while True:
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            whole = {"lastReportTime": now, "credentialID": claims(token)["jti"], **spec}
            try:
                return agent.replace({**agent.get("TargetReport", name), "spec": whole})
            except Refused as refusal:
                if "one report a second" not in str(refusal) or time.monotonic() > deadline:
                    raise
            time.sleep(1.01 - time.time() % 1)

    def awaiting(self, words, name="edge"):
        """Wait until the operator says that this is why it keeps the older tokens."""

        def said():
            assert words in self.api.condition("Target", name, CREDENTIAL)["message"]
            return True

        eventually(said)

    def events(self, name="edge"):
        found = self.api.list("Event", fieldSelector=f"involvedObject.name={name},reason!=Audit")
        return [event["reason"] for event in found]

    # Delivery.

    def add_registry(self, name="deploy", api=None, **spec):
        return (api or self.api).create("Registry", name, spec={"hostname": self.registry, "plainHTTP": True, **spec})

    def component(self, name="app", repository=None, api=None):
        chart = {
            "repository": repository or f"{self.registry}/charts/{name[:40].rstrip('-.')}",
            "tag": "0.1.0",
            "insecure": True,
        }
        spec = {"componentRef": {"name": name}, "tag": "0.1.0", "resources": {"chart": chart}}
        return (api or self.api).create(
            "ComponentVersion", name, spec={**spec, "entrypoint": {"resourceName": "chart"}}
        )

    def release(self, name, component="app", *, annotated=False, everywhere=True, **spec):
        self.api.create(
            "Release", name, ANNOTATED if annotated else (), spec={"componentVersionRef": {"name": component}, **spec}
        )
        if everywhere:
            self.api.create("Profile", name, spec={"releaseRef": {"name": name}, "targetSelector": {}})

    def with_agent(self, **registry):
        """A Registry, and an annotated Release for every Target."""
        self.add_registry(**registry)
        self.component("agent")
        self.release("solar-agent", "agent", annotated=True)

    def delivery(self, *releases, name="edge", after=None):
        """Wait for a bootstrap that installs exactly these uniqueNames and is newer than the delivery `after`."""

        def delivered():
            assert self.api.condition("Target", name, "ReleasesRendered")["status"] == "True"
            found = self.status(name)["delivery"]
            assert [release["name"] for release in found["releases"]] == sorted(releases)
            assert after is None or found["version"] != after["version"]
            return found

        return eventually(delivered)

    def pull(self, repository, version, *flags, bootstrap=None):
        """What real Helm renders from a chart in the registry, with the delivery key of the `bootstrap`'s Target."""
        keys = [
            f"--set-literal=deliveryKey={decoded(secret)['key']}"
            for secret in self.api.list("Secret", labelSelector="app.kubernetes.io/component=delivery-record")
            if (bootstrap or repository).endswith(
                names.bootstrap_repository(self.namespace, secret["metadata"]["annotations"][f"{GROUP}/target"])
            )
        ]
        flags = (*(flags or ["--plain-http"]), *keys)
        text = run("helm", "template", "x", repository, f"--version={version}", *flags, env=self.env).stdout
        return [body for body in yaml.safe_load_all(text) if body and "kind" in body]

    def wrapper(self, delivery, unique_name="agent", *flags):
        (release,) = (release for release in delivery["releases"] if release["name"] == unique_name)
        bodies = self.pull(release["repository"], release["revision"], *flags, bootstrap=delivery["repository"])
        return {body["kind"]: body for body in bodies}

    def delivered_token(self, delivery, unique_name="agent", *flags):
        if (secret := self.wrapper(delivery, unique_name, *flags).get("Secret")) is None:
            return None
        kubeconfig = json.loads(decoded(secret)["values.yaml"])["apiserverKubeconfig"]["content"]
        return yaml.safe_load(kubeconfig)["users"][0]["user"]["token"]

    def tags(self, repository):
        return run("crane", "ls", repository.removeprefix("oci://"), env=self.env, check=False).stdout.split()


def ready_on(delivery):
    return [
        {"name": release["name"], "revision": release["revision"], "ready": True} for release in delivery["releases"]
    ]


def charts_of(delivery):
    """Without how its Releases fare, which changes with each report."""
    pushed = "name", "release", "repository", "revision"
    return delivery | {"releases": [{key: release[key] for key in pushed} for release in delivery["releases"]]}

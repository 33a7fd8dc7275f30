"""A namespace on the second cluster with things to change, and the people who propose and approve."""

import yaml

from legation.api.login import Login
from legation.changes import rights
from tests.rig.api import GROUP, decoded, eventually

BOT = "system:serviceaccount:default:bot"
POD = {"containers": [{"name": "app", "image": "app"}]}
WORKLOAD = {"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": POD}}


class Shop:
    def __init__(self, hub, world):
        self.hub, self.world, self.name = hub, world, world.namespace
        self.there = hub.cluster.within(self.name)
        self.there.create("Namespace", self.name)
        self.there.create("Deployment", "checkout", spec=WORKLOAD)
        self.there.create("ConfigMap", "flags", data={"cache": "on"})
        for user, role in (
            (BOT, "proposer"),
            ("dev", "proposer"),
            (BOT, "approver"),
            ("dev", "approver"),
            ("ann", "approver"),
        ):
            ref = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": f"solar-change-{role}"}
            world.api.create(
                "RoleBinding", f"{user[-3:]}-{role}", roleRef=ref, subjects=[{"kind": "User", "name": user}]
            )
        self.setup = {"enabled": True, "namespaces": [self.name], "readLoginSecretRef": {"name": "reader"}}
        self.save("reader")

    def login(self, purpose):
        name = f"{self.name}-{purpose}"
        objects = rights.manifests(purpose, name, "legation-changes", [self.name])
        self.hub.target.kubectl("apply", "--validate=false", "-f-", stdin=yaml.safe_dump_all(objects))
        token = eventually(lambda: decoded(self.there.within("legation-changes").get("Secret", name))["token"])
        return Login(self.hub.target.url, self.hub.target.ca.read_text(), token).kubeconfig().decode()

    def save(self, purpose):
        self.world.api.create("Secret", purpose, stringData={"kubeconfig": self.login(purpose)})
        return {"name": purpose}

    def switch_on(self, **more):
        self.world.api.apply(
            "Target", "shop", "test", spec={"changes": {k: v for k, v in (self.setup | more).items() if v is not None}}
        )
        return self

    def through_its_agent(self):
        return self.switch_on(readLoginSecretRef=None, clusterAgent={})

    def at(self, kind, name, **more):
        return {"kind": kind, "namespace": self.name, "name": name, **more}

    def scale(self, replicas=4):
        return {"scale": self.at("Deployment", "checkout", replicas=replicas)}

    def note(self, name, **more):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": self.name}}
        return {"create": {"manifest": manifest | more}}

    @property
    def replicas(self):
        return self.there.get("Deployment", "checkout")["spec"]["replicas"]

    def propose(self, name, *steps, by=BOT, metadata=(), previewed=True):
        spec = {"targetRef": {"name": "shop"}, "reason": "it is \x1b[2Jstuck\nPhase: Applied", "steps": steps}
        self.world.api.as_user(by).create("ClusterChange", name, metadata, spec=spec)
        return eventually(lambda: self.status(name)["previewDigest"]) if previewed else None

    def decide(self, name, verb="approved", by="ann", signed=None):
        patch = {"metadata": {"annotations": {f"{GROUP}/{verb}-by": signed or by}}}
        self.world.api.as_user(by).patch("ClusterChange", name, patch)

    def status(self, name):
        return self.world.api.get("ClusterChange", name)["status"]

    def outcome(self, name):
        """Its phase, its reason and the state of each step."""
        status = eventually(lambda: (found := self.status(name))["phase"] not in ("Proposed", "Running") and found)
        return status["phase"], status["conditions"][0]["reason"], [step["state"] for step in status["steps"]]

    def carry_out(self, name, *steps):
        self.propose(name, *steps)
        self.decide(name)
        return self.outcome(name)

"""A Release with Targets whose agents report only what a test tells them to."""

import json

from tests.rig.api import eventually

CANARY = {"name": "canary", "targetSelector": {"matchLabels": {"ring": "canary"}}}
PRODUCTION = {"name": "production", "targetSelector": {}}


def staged(canary=(), production=(), **rollout):
    return {"stages": [CANARY | dict(canary), PRODUCTION | dict(production)], **rollout}


class Shop:
    """The Release `shop`, which is on every Target."""

    def __init__(self, world, *, annotated=False, rollout=None, values=None, **targets):
        """`targets` has each one's labels. All are healthy on revision 1 before `rollout` is set."""
        self.world, self.api, self.tokens = world, world.api, {}
        world.add_registry()
        world.component("shop")
        world.release("shop", "shop", annotated=annotated, values=values or {"version": 1})
        for name, labels in targets.items():
            self.api.create("Target", name, {"labels": labels}, spec={"renderRegistryRef": {"name": "deploy"}})
        for name in targets:
            self.tokens[name] = world.token(name)
            self.healthy(name, 1)
        if targets:
            self.says("Healthy")
        if rollout:
            self.change(rollout=rollout)
            self.in_phase("Complete")

    def add(self, name, **labels):
        self.tokens[name] = self.world.target(name, delivered=True, metadata={"labels": labels})

    def change(self, api=None, **spec):
        (api or self.api).patch("Release", "shop", {"spec": spec})

    @property
    def status(self):
        body = self.api.get("Release", "shop")
        assert body["status"]["observedGeneration"] == body["metadata"]["generation"]
        return body["status"]

    def says(self, reason):
        return self.api.wait("Release", "shop", reason, "Healthy")["message"]

    def in_phase(self, phase, stage=None, words=""):
        def reached():
            rollout = self.status["rollout"]
            assert (rollout["phase"], rollout.get("stage")) == (phase, stage) and words in rollout["message"], rollout
            return rollout

        return eventually(reached)

    def entry(self, target):
        releases = self.world.status(target).get("delivery", {}).get("releases", ())
        return next((entry for entry in releases if entry["name"] == "shop"), {})

    def gets(self, target, revision):
        return eventually(lambda: (entry := self.entry(target))["releaseRevision"] == revision and entry)

    def revisions(self):
        """Once the operator has caught up."""
        return {name: self.entry(name).get("releaseRevision") for name in self.tokens}

    def values(self, target):
        wrapper = self.world.wrapper(self.world.status(target)["delivery"], "shop")
        return wrapper["HelmRelease"]["spec"].get("values")

    def report(self, target, revision, *, every=600, **state):
        state = {"name": "shop", "revision": self.gets(target, revision)["revision"], **state}
        self.world.report(self.tokens[target], target, releases=[state], heartbeatSeconds=every)

    def healthy(self, target, revision, **more):
        self.report(target, revision, ready=True, **more)

    def failing(self, target, revision):
        self.report(target, revision, reason="UpgradeFailed", message="Helm upgrade failed: no such image")

    def disconnect(self, target):
        spec = self.api.get("TargetReport", target)["spec"] | {"lastReportTime": "2020-01-01T00:00:00Z"}
        self.world.report(self.tokens[target], target, **spec)
        self.api.wait("Target", target, "HeartbeatMissed", "AgentConnected")

    def cli(self, command, *arguments, **options):
        return self.world.legation(
            "release", command, "shop", f"--namespace={self.world.namespace}", *arguments, **options
        )

    def json(self, command, *arguments):
        return json.loads(self.cli(command, *arguments, "--output=json").stdout)

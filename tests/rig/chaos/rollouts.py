"""The agent's Release, rolled out to a canary and then, behind an approval, to a main and an offline cluster."""

import gzip
import itertools
import random
import re
import time

from legation.api import names
from tests.rig.api import GROUP
from tests.rig.chaos.actors import Actor, Cluster
from tests.rig.chaos.checker import RUSHED, Violation
from tests.rig.rollouts import staged

_VERSION = re.compile(rb'"values": \{"version": (-?[0-9]+)')


class Rollout(Actor):
    kind = "Release"

    def __init__(self, stage, *, offline=True):
        super().__init__(stage, Cluster.world_for(stage), "rollout")
        self.name, self._has_offline = "solar-agent", offline
        self.canary, self.main = Cluster(stage, self.world), Cluster(stage, self.world)
        self._numbers, self._approved, self._rushed, self._spec = itertools.count(1), set(), [], None
        stage.tap.listeners.append(self._overhear)

    def marks(self):
        return [self.world.namespace, names.digest(self.world.namespace, self.name, length=32)]

    def is_crash_point(self, call):
        """A crash in the midst of a push is among those of a rotation."""
        return "/releases/" in call.path or bool({"rollout.v1.json", "revision.v1.json"} & call.secret_data.keys())

    def prepare(self):
        self.canary.mint()
        self.main.mint()
        if self._has_offline:
            self.api.create("Target", "offline", spec={"renderRegistryRef": {"name": "deploy"}})
        self.api.patch("Target", self.canary.name, {"metadata": {"labels": {"ring": "canary"}}})
        self._change(rollout=staged({"soak": "1s"}, {"approvalRequired": True}))
        self.world.user("approver", ("patch approve", "releases"))

    def roll_out(self):
        self._finish(self._begin())

    def change_twice(self):
        self._begin()
        time.sleep(random.random() * 3)
        self.roll_out()

    def fail(self):
        """It halts, the main cluster gets a token with what it had, and a rollback mends the canary."""
        good, passed = self.main.version, self.until(lambda: self.status["rollout"]["revision"], "has a revision")
        self._begin(failing=True)
        self._reaches("Halted")
        self.main.rotate()
        assert self.main.version == good, f"a rotation brought {self.main.version} along"
        self.annotate("rollback-to", None)
        self.annotate("rollback-to", str(passed))
        self._reaches("RolledBack")
        self.until(lambda: self.canary.version == good, "has mended its canary")

    def check(self, *, thoroughly=False):
        if self._rushed:
            raise Violation(RUSHED, self._rushed[0])
        if thoroughly and self._spec:
            assert self.api.get(self.kind, self.name)["spec"] == self._spec, "the spec has been written"

    def _overhear(self, call):
        """Each chart that is pushed for a later stage, whether or not its cluster ever pulls it."""
        later = tuple(f"/v2/{self.world.namespace}/release-{name}-" for name in (self.main.name, "offline"))
        if call.path.startswith(later) and call.body.startswith(b"\x1f\x8b"):
            found = _VERSION.search(gzip.decompress(call.body))
            if found and int(found[1]) not in self.canary.was_healthy_on & self._approved:
                self._rushed.append(f"version {int(found[1])} went to {call.path.split('/')[3]}")

    def _change(self, **spec):
        self._spec = self.until(lambda: self.api.patch(self.kind, self.name, {"spec": spec}), "is changed")["spec"]

    def _begin(self, *, failing=False):
        self._change(values={"version": (version := next(self._numbers) * (-1 if failing else 1))})
        return version

    def _finish(self, version):
        asked, approver = f"production@{self._reaches('Waiting', 'approval')['revision']}", self.api.as_user("approver")
        self._approved.add(version)
        patch = {"metadata": {"annotations": {f"{GROUP}/approve-stage": asked}}}
        self.until(lambda: approver.patch(self.kind, self.name, patch), "is approved")
        self._reaches("Complete")
        self.until(lambda: self.main.version == version, "has reached its main cluster")
        self.until(lambda: (counts := self.status["targets"])["updated"] == counts["total"], "has updated every Target")

    def _reaches(self, phase, words=""):
        def reached():
            body = self.api.get(self.kind, self.name)
            rollout, is_current = (
                body["status"]["rollout"],
                body["status"]["observedGeneration"] == body["metadata"]["generation"],
            )
            return is_current and rollout["phase"] == phase and words in rollout["message"] and rollout

        return self.until(reached, f"is {phase}")

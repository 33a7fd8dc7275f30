"""The types of run. To add one, give it a field in `api/run.py`, subclass `RunType` here, and list it in `RunTypes`."""

from legation.api.run import AgentRun
from legation.hub.context import Hub
from legation.hub.dispatch import HostAvailability
from legation.runs.settings import RunSettings
from legation.runs.types.ansible import AnsibleRuns
from legation.runs.types.base import RunType
from legation.runs.types.kubernetes import KubernetesRuns


class RunTypes:
    def __init__(self, hub: Hub, settings: RunSettings, hosts: HostAvailability) -> None:
        self.all: list[RunType] = [AnsibleRuns(hub), KubernetesRuns(hub, settings, hosts)]

    def of(self, run: AgentRun) -> RunType:
        return next(one for one in self.all if one.matches(run))

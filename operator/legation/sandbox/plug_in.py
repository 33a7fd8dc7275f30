"""What the sandbox adds to the operator: the cloud `local`, and a stand-in that runs the worker's Jobs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from legation.api.hostclass import Account
from legation.hosts import clouds
from legation.hosts.clouds.cloud import Cloud, Credentials
from legation.hosts.clouds.provider import Provider
from legation.hub.context import Hub
from legation.hub.feature import Feature
from legation.kube.controller import Service
from legation.sandbox import jobs, programs
from legation.sandbox.local import LocalCloud
from legation.settings import Settings


class Local(Cloud):
    name = "local"

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def connect(
        self, account: Account, credentials: Credentials, installation: str, clock: Callable[[], datetime]
    ) -> Provider:
        return LocalCloud(self._directory)


def install(settings: Settings, directory: Path) -> tuple[Settings, Callable[[Hub], Sequence[Feature[Any]]]]:
    """Returns the arguments for `app.run`."""
    clouds.register(Local(directory))
    spire = settings.spire
    if spire is not None:  # its hosts are processes of this user
        spire = replace(spire, agent_uids=spire.agent_uids | {os.getuid()})

    def features(hub: Hub) -> list[Feature[Any]]:
        kubelet = Service(partial(jobs.run, directory, settings.runs.worker_namespace, hub.client))
        return [Feature(provides=None, services=[kubelet])] if settings.runs.worker_namespaces else []

    return replace(settings, hosts=replace(settings.hosts, find_cosign=programs.cosign), spire=spire), features

"""All that the hosts feature knows of one cloud. Only `connect` and `connect_registry` import its SDK."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from threading import Lock
from typing import cast

from legation.api.hostclass import Account
from legation.errors import needs_extra
from legation.hosts.clouds.provider import Provider
from legation.hosts.clouds.registry_provider import RegistryIdentity, RegistryProvider
from legation.hub.host_records import Attestor

Credentials = Mapping[str, bytes] | None
"""The data of an administrator's Secret, or None for the operator's own workload identity."""

METADATA_URL = "http://169.254.169.254"
INSTALL_DOCKER = {"package_update": True, "packages": ["docker.io"]}
"""A `cloud_config` for Ubuntu's images, which come without it."""
_IMPORTING = Lock()  # the SDKs' lazy imports are not safe from several threads at once


class Cloud:
    name: str
    """Its section in an AgentHostClass, its folder, and its extra."""
    sdk_module: str | None = None
    user_data_limit = 256 * 1024
    cloud_config: Mapping[str, object] = {}
    """More keys for a VM's user-data."""
    docker_settings: Mapping[str, object] = {}
    """More keys for its daemon.json."""
    find_interval = timedelta(0)
    """The least time between two looks at one VM."""
    attestor: Attestor = "join_token"
    """The SPIRE NodeAttestor for its instance identity."""
    nat_scope = "a subnet"
    """What hosts need of their own, so that nobody else shares their NAT."""

    def connect(
        self, account: Account, credentials: Credentials, installation: str, clock: Callable[[], datetime]
    ) -> Provider:
        """By default, through `connect` in the module `hosts` of its folder."""
        with _IMPORTING, needs_extra(self.name):
            adapter = importlib.import_module(f"{__package__}.{self.name}.hosts")
            return cast(Provider, adapter.connect(getattr(account, self.name), credentials, installation, clock))

    def connect_registry(self, identity: RegistryIdentity, credentials: Credentials) -> RegistryProvider:
        """Likewise, through the module `registry`."""
        with _IMPORTING, needs_extra(self.name):
            adapter = importlib.import_module(f"{__package__}.{self.name}.registry")
        return cast(RegistryProvider, adapter.connect(identity, credentials))

    def boot_commands(self, account: Account) -> Sequence[Sequence[str]]:
        """What a VM runs before the boot script."""
        return ()

    def may_replace(self, size: str, other: str) -> bool:
        """Whether `other` runs the same images, so that it is worth trying where there is no capacity for `size`."""
        return False

    def node_selectors(self, account: Account, machine: str) -> tuple[str, ...]:
        """The SPIRE selectors that only this VM has, as far as they are known before its launch."""
        return ()

    def attestor_settings(self, account: Account) -> str:
        """The `plugin_data` of the attestor, in HCL."""
        return ""

    def registry_login(self, account: Account, host: str) -> str | None:
        """If a VM's own identity can pull from this registry: a function of boot.sh, with its arguments."""
        return None

    def sweep_scope(self, account: Account) -> tuple[str | None, ...]:
        """The same for two accounts whose sweeps find the same resources. It is part of a stored name."""
        return account.place

"""The clouds. Each has a folder with a subclass of `Cloud`, and is registered here.

A cloud's SDK is imported in its folder only, and on first use. Its adapters for hosts and for registry logins are
separate modules, because a registry login needs little of an SDK.
"""

from legation.errors import Stalled
from legation.hosts.clouds.aws import AwsCloud
from legation.hosts.clouds.azure import AzureCloud
from legation.hosts.clouds.cloud import Cloud
from legation.hosts.clouds.gcp import GcpCloud
from legation.reasons import Reason

_CLOUDS: dict[str, Cloud] = {cloud.name: cloud for cloud in (AwsCloud(), AzureCloud(), GcpCloud())}


def register(cloud: Cloud) -> None:
    """For a cloud that is not built in. Call this before the operator starts."""
    _CLOUDS[cloud.name] = cloud


def registered() -> list[Cloud]:
    return list(_CLOUDS.values())


def named(name: str) -> Cloud:
    if name not in _CLOUDS:
        raise Stalled(Reason.NOT_ALLOWED, f"spec.{name} is not offered by this operator; use {' or '.join(_CLOUDS)}")
    return _CLOUDS[name]

"""What delivery needs of the clouds: logins for their registries. The hosts feature provides them."""

from typing import Protocol

from legation.api.registry import Registry
from legation.oci.access import CloudLogin


class CloudLogins(Protocol):
    def for_registry(self, registry: Registry) -> CloudLogin:
        """The login for a Registry with `hubProvider`. Raises Blocked unless an administrator has allowed it."""

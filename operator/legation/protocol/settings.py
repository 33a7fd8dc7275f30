"""The files that a host agent starts from. It never edits them."""

from typing import Annotated

from pydantic import Field

from legation.api import names
from legation.api.base import Json, Model

HOME = "/var/lib/legation"
SETTINGS_FILE = "settings.json"
POLICY_FILE = "policy.yaml"
CODE_FILE = "code"
UPDATE_FILE = "state/settings.v1.json"
TRUSTED_FILE = "state/trusted.crt"
"""Docker's certs.d links to this, unless it begins with PLACEHOLDER."""
PLACEHOLDER = "# Placeholder"
WORKER_KEYS_FILE = "keys.json"
SPIRE_SOCKET = "spire/api/agent.sock"
AGENT_UID = 65532


class Trust(Model):
    ca_bundle: str = ""
    """The gateway's CAs. If empty, the system's are trusted."""
    trusted_certs: str = ""
    registry_revision: str = ""
    """Names the registry login that the hub held, and reveals nothing of it."""
    serving: str = ""
    """Just after the gateway has changed its CA, that CA. To acknowledge it, an agent must connect anew."""

    @property
    def digest(self) -> str:
        parts = self.ca_bundle, self.trusted_certs, self.registry_revision, *filter(None, [self.serving])
        return names.digest(*parts, length=16)


class Update(Model):
    """It travels sealed."""

    trust: Trust = Trust()
    logins: Annotated[Json | None, Field(repr=False)] = None
    """As Docker's config.json."""


class Settings(Model):
    gateway_url: Annotated[str, Field(alias="gatewayURL", pattern="^https://")]
    agent_id: Annotated[str, Field(alias="agentID", pattern="^[0-9a-f]{24}$")]
    trust: Trust = Trust()
    runner_image: str = ""
    attests: bool = False
    """Through the SPIRE agent on this machine. Its own keys then stay in memory."""

"""What agents are told about the hub. It is checked at start-up, and the CA follows its file from then on."""

import logging
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from legation import pki
from legation.api import kubeconfig, times
from legation.errors import Failure

log = logging.getLogger(__name__)


@dataclass
class HubAccess:
    url: str
    ca: bytes
    token_ttl: timedelta
    ca_file: Path
    _last_read: bytes | str = field(default=b"", init=False, repr=False)
    """The certificates that the last look at the file found, or what was wrong with it."""

    @classmethod
    def from_flags(
        cls,
        service_account_dir: Path,
        agent_apiserver_url: Annotated[str, "The hub's address, as agents reach it. Empty is off."] = "",
        agent_apiserver_ca_file: Annotated[Path | None, "Its CA. Defaults to the pod's."] = None,
        agent_token_ttl: Annotated[str, "The token lifetime to ask for."] = "8760h",
    ) -> Self | None:
        return cls.load(agent_apiserver_url, agent_apiserver_ca_file or service_account_dir / "ca.crt", agent_token_ttl)

    @classmethod
    def load(cls, url: str, ca_file: Path, token_ttl: str) -> Self | None:
        """None if `url` is empty, which switches agent credentials off."""
        ttl = times.duration_setting("controller.agent.tokenTTL", token_ttl, "10m", "1193046h")  # as Kubernetes allows
        if not url:
            return None
        parts = urlsplit(url)
        if parts.scheme != "https" or not parts.hostname or parts.username or parts.query or parts.fragment:
            raise Failure(
                "controller.agent.apiserverURL must be an https:// address, like https://hub.example.com:6443"
            )
        return cls(url.rstrip("/"), _read_ca(ca_file), ttl, ca_file)

    @property
    def digest(self) -> str:
        return kubeconfig.hub_digest(self.url, self.ca)

    def refresh(self, *, at_once: bool = False) -> bool:
        """Look at the CA's file again, and say whether the CA is another. A damaged file changes nothing.

        A bundle that is cut between two certificates looks whole, so unless `at_once` two looks in a row must agree.
        """
        before = self._last_read
        try:
            self._last_read = ca = _read_ca(self.ca_file)
        except Failure as error:
            self._last_read = str(error)
            if self._last_read != before:
                log.warning("%s; agents keep the last good CA", error)
            return False
        if ca == self.ca or not (at_once or ca == before):
            return False
        self.ca = ca
        log.info("The CA in %s has changed, and goes to every Target", self.ca_file)
        return True


def _read_ca(file: Path) -> bytes:
    """Only certificates are passed on: a private key kept in the same file must not reach the agents."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise Failure(f"controller.agent.apiserverCAFile: cannot read {file}: {error.strerror}") from None
    if not (bundle := pki.bundle_in(content).encode()):
        raise Failure(f"controller.agent.apiserverCAFile: {file} holds no PEM certificate, or a damaged one")
    last_line = content.rstrip().rpartition(b"\n")[2].strip()
    is_cut = bundle.count(b"BEGIN CERTIFICATE") < content.count(b"BEGIN CERTIFICATE")
    if is_cut or b"-----BEGIN CERTIFICATE".startswith(last_line):
        raise Failure(f"controller.agent.apiserverCAFile: {file} ends in the middle of a certificate")
    return bundle

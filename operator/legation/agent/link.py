"""The agent's way to the hub: a kubeconfig file and, if that is sealed, a key. Each may come, change or go."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from legation.api import keys, kubeconfig, times
from legation.api.base import Json, Key
from legation.api.report import TOO_SOON, TargetReport, TargetReportSpec
from legation.api.target import GatewayAddress, Target
from legation.errors import Failure
from legation.kube.client import FIELD_MANAGER, ApiError, Client
from legation.kube.conflicts import retry_on_conflict
from legation.kube.resources import Resource
from legation.protocol import sealing

log = logging.getLogger(__name__)

_REPORTS = Resource(keys.API_VERSION, TargetReport.__name__, TargetReport.plural)
_TARGETS = Resource(keys.API_VERSION, Target.__name__, Target.plural)
_MOST_MANAGERS, _MOST_MANAGED = 8, 64 * 1024
SPACING = 1.0
"""The seconds that the hub wants between two reports."""
_KEY_REMEDY = "apply the Secret from `legation target join --sealed` in the agent's namespace"
_REMEDIES = {
    401: "the token is expired or revoked; a new one arrives with the next chart",
    403: "the credential is revoked, or may not get and update this TargetReport",
    404: "create this TargetReport on the hub; the agent only ever updates it",
}


@dataclass(frozen=True)
class Connection:
    client: Client
    target: Key
    token: str | None = field(repr=False)
    """The kubeconfig's inline one."""
    hub_digest: str | None

    async def gateway(self) -> GatewayAddress | None:
        """Only this part of the Target is parsed, since a later hub may have changed others."""
        status = (await self.client.request("GET", _TARGETS.path(*self.target))).get("status", {})
        found = status.get("abilities", {}).get("gateway")
        return GatewayAddress.model_validate(found) if found else None

    async def send(self, report: TargetReportSpec) -> None:
        token = await self.client.token()
        claims = kubeconfig.read_claims(token) if token else None
        report = report.model_copy(update={"credential_id": claims and claims.id, "hub_digest": self.hub_digest})

        async def write() -> None:
            body = await self.client.request("GET", _REPORTS.path(*self.target))
            # By the hub's clock, so that a cluster whose own is wrong does not look disconnected.
            moment = (times.now() + self.client.clock_offset()).replace(microsecond=0)
            stamped = report.model_copy(update={"last_report_time": moment})
            try:
                await self.client.replace(_REPORTS, {"metadata": _tidied(body["metadata"]), "spec": stamped.wire()})
            except ApiError as error:
                if error.status != 403 or TOO_SOON not in str(error):
                    raise
                # The last one may be from before a restart, or have gone through an API server with another clock.
                await asyncio.sleep(SPACING)
                raise ApiError(409, str(error)) from None

        try:
            await retry_on_conflict(write)
        except ApiError as error:
            raise Failure(f"{error} ({_REMEDIES[error.status]})" if error.status in _REMEDIES else str(error)) from None


def _tidied(metadata: Json) -> Json:
    """The hub tells a report's time from its managedFields, which whoever had an earlier token may have stuffed."""
    entries = metadata.get("managedFields", ())
    if len(entries) <= _MOST_MANAGERS and len(str(entries)) <= _MOST_MANAGED:
        return metadata
    own = {"manager": FIELD_MANAGER, "operation": "Update", "apiVersion": keys.API_VERSION, "fieldsType": "FieldsV1"}
    return {**metadata, "managedFields": [{**own, "fieldsV1": {"f:spec": {}}}]}


@dataclass(frozen=True)
class _Recipient:
    """What the Secret from `legation target join --sealed` holds."""

    key: str = field(repr=False)
    target: str

    @classmethod
    def read(cls, folder: Path | None) -> Self:
        files = (folder and folder / name for name in (kubeconfig.RECIPIENT_KEY, kubeconfig.RECIPIENT_TARGET))
        return cls(*(_read(file).strip().decode(errors="replace") for file in files))

    def open(self, recipient: str, ciphertext: str, purpose: Sequence[str] = ()) -> bytes:
        """Without a `purpose`, it opens the kubeconfig of the Target that the Secret names."""
        if not self.key:
            raise Failure(f"it is sealed, and there is no key; {_KEY_REMEDY}")
        namespace, _, name = self.target.partition("/")
        if not namespace or not name:
            raise Failure(f"it is sealed, and the key's Secret has no `target` as NAMESPACE/NAME; {_KEY_REMEDY}")
        try:
            own = sealing.recipient_of(self.key)
        except ValueError:
            raise Failure(f"it is sealed, and the key is not 64 hex digits; {_KEY_REMEDY}") from None
        if own != recipient:
            raise Failure(
                f"it is sealed to another key. The one here is for the credentialRecipient {own}; "
                f"if the Target has that, the next chart brings its token, and otherwise {_KEY_REMEDY}"
            )
        try:
            return sealing.unseal(ciphertext, self.key, purpose or kubeconfig.purpose((namespace, name)))
        except Failure:
            raise Failure(f"it is damaged, or sealed for another Target than {self.target}") from None


def _read(file: Path | None) -> bytes:
    try:
        return file.read_bytes() if file else b""
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise Failure(f"cannot read {file}: {error.strerror}") from None


class Link:
    def __init__(self, path: Path | None, namespace: str, name: str, recipient_dir: Path | None = None) -> None:
        """An empty `namespace` or `name` is taken from the kubeconfig."""
        self.connection: Connection | None = None
        self._path = path
        self._namespace = namespace
        self._name = name
        self._recipient_dir = recipient_dir
        self._found: tuple[bytes, _Recipient | None] | None = None
        self._in_use: bytes | None = None
        self._complaint = ""

    async def refresh(self) -> bool:
        """Take up changed files, and say whether the connection is another. What cannot be used changes nothing."""
        try:
            content = _read(self._path)  # not stripped, which would spoil UTF-16 and an indented first line
            sealed = kubeconfig.sealed_parts(content.strip())
            recipient = _Recipient.read(self._recipient_dir) if sealed else None
            if (content, recipient) == self._found:
                return False
            self._found, self._complaint = (content, recipient), ""
            if sealed and recipient:
                content = recipient.open(*sealed)
            if content == self._in_use:
                return False
            connection = await self._connect(content) if content.strip() else None
        except Failure as error:
            if str(error) != self._complaint:
                kept = ". The credential in use is kept" if self.connection else ""
                log.error("Ignoring %s: %s%s", self._path, error, kept)
            self._complaint = str(error)
            return False
        self._in_use = content
        await self.close()
        self.connection = connection
        if connection is None:
            log.info("Running standalone: there is no credential, so nothing is sent to a hub")
        else:
            log.info("Took up a credential for Target %s/%s at %s", *connection.target, connection.client.server)
        return True

    def unseal(self, recipient: str, ciphertext: str, purpose: Sequence[str]) -> bytes:
        return _Recipient.read(self._recipient_dir).open(recipient, ciphertext, purpose)

    async def close(self) -> None:
        if self.connection:
            await self.connection.client.close()

    async def _connect(self, content: bytes) -> Connection:
        client = await Client.from_bytes(content, self._path)
        namespace = self._namespace or client.context.get("namespace")
        name = self._name or kubeconfig.named_target(client.context)
        if not namespace or not name:
            raise Failure("it does not say which Target this is; set the chart's target.namespace and target.name")
        digest = kubeconfig.hub_digest_in(content, client.context)
        return Connection(client, (namespace, name), client.config.user.token or None, digest)

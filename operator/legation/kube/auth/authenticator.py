"""Chooses among a user's credentials as kubectl does, and renews the choice when it expires or is refused."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from time import time

from legation import pki
from legation.errors import Failure
from legation.kube.auth import oidc, plugin
from legation.kube.auth.credential import Credential
from legation.kube.config import ClientConfig

_FILE_SECONDS = 60
RETRY_SECONDS = 10
"""How long a failure stands. Otherwise each of the console's watches would open its own login window."""


class Authenticator:
    """Several clients may share one, so that a command runs a plugin once however often it connects."""

    def __init__(self, config: ClientConfig, source: Callable[[], Awaitable[Credential]] | None = None) -> None:
        """`source` takes the place of the user in `config`. It raises Failure."""
        self.config = config
        self._source = source or self._obtain
        self.failure = ""
        """Why the last attempt gave no credential. Empty if it gave one."""
        self._failed_at = 0.0
        self._credential: Credential | None = None
        self._file_token = config.user.token
        self._provider = oidc.Provider(config) if config.user.auth_provider else None
        self._renewal: asyncio.Task[None] | None = None

    async def credential(self, refused: Credential | None = None) -> Credential:
        """Raises Failure. `refused` is one that the server has answered with 401."""
        held = self._credential
        if held is not None and held is not refused and time() < held.expires_at:
            return held
        if not self.failure or time() >= self._failed_at + RETRY_SECONDS:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            await asyncio.shield(self._renewal)  # a watch that is replaced must not end a login that others wait for
        if self._credential is None:
            raise Failure(self.failure)
        return self._credential

    async def _renew(self) -> None:
        try:
            found = await self._source()
            if re.search(r"[\0-\x1f\x7f]", found.token):
                raise Failure("the user's token has a line break or a control character in it")
            self._credential, self.failure = found, ""
        except Failure as error:
            self._credential, self.failure, self._failed_at = None, str(error), time()

    async def _obtain(self) -> Credential:
        user = self.config.user
        has_files = user.token_file or user.client_certificate
        own = Credential(self._token(), self._certificate(), time() + _FILE_SECONDS if has_files else math.inf)
        if own.token or user.username:
            return own
        if self._provider:
            token, expires_at = await self._provider.id_token()
            return replace(own, token=token, expires_at=min(expires_at, own.expires_at))
        return await plugin.run(user.exec, self.config.cluster) if user.exec and not own.certificate else own

    def _token(self) -> str:
        """The file comes first. While it cannot be read, what it last held serves, or else the inline token."""
        if file := self.config.user.token_file:
            try:
                self._file_token = _read(file).decode(errors="replace").strip() or self._file_token
            except Failure:
                if not self._file_token:
                    raise
            if not self._file_token:
                raise Failure(f"the token file {file} is empty")
        return self._file_token.strip()

    def _certificate(self) -> pki.Pair | None:
        user = self.config.user
        if not user.client_certificate and not user.client_certificate_data:
            return None
        certificate = user.client_certificate_data or _read(user.client_certificate)
        return pki.Pair(certificate, user.client_key_data or _read(user.client_key))


def _read(file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise Failure(f"cannot read {file}: {error.strerror}") from None

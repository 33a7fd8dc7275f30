"""Signing in to Google Cloud: with an administrator's Secret, or as the operator's pod."""

import json
from collections.abc import Mapping
from typing import Any

import google.auth
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from legation.hosts.clouds import transport
from legation.hosts.clouds.gcp.errors import translated
from legation.hosts.clouds.provider import BadCredentialsError, CloudBusyError

_KEY = "credentials.json"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TIMEOUT = 15.0


class SingleRequest:
    """google-auth's transport, without its two-minute timeout and the sleeps that follow a busy reply."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._request = Request(transport.new_session())

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        reply = self._request(*arguments, **{**options, "timeout": _TIMEOUT})
        if reply.status in (408, 429) or reply.status >= 500:
            raise CloudBusyError(
                f"Cannot {self._doing} yet: Google Cloud is throttling or unavailable (HTTP {reply.status})."
            )
        return reply


def credentials_for(secret: Mapping[str, bytes] | None) -> Any:
    return _workload_identity() if secret is None else _key(secret)


def _workload_identity() -> Any:
    with translated("find the operator's workload identity"):
        return google.auth.default(scopes=_SCOPES)[0]


def _key(secret: Mapping[str, bytes]) -> Any:
    if not secret.get(_KEY):
        raise BadCredentialsError(f"The Secret has no {_KEY}. Put a service account's JSON key there.")
    try:
        info = json.loads(secret[_KEY])
    except ValueError:
        raise BadCredentialsError(f"The Secret's {_KEY} is not JSON. Put a service account's JSON key there.") from None
    # The other types name files to read, programs to run and URLs to fetch, all as the operator.
    if not isinstance(info, dict) or info.get("type") != "service_account":
        raise BadCredentialsError(f"The Secret's {_KEY} must have the type service_account.")
    for field in ("client_email", "private_key", "token_uri"):
        if not info.get(field) or not isinstance(info[field], str):
            raise BadCredentialsError(f"The Secret's {_KEY} has no {field}. Put the whole key file there.")
    try:
        credentials = service_account.Credentials.from_service_account_info(info, scopes=_SCOPES)
        credentials.sign_bytes(b"")  # a key of the wrong kind loads, and fails only here
    except (ValueError, TypeError):
        raise BadCredentialsError(f"The Secret's {_KEY} has no usable private_key. Make a new key.") from None
    return credentials

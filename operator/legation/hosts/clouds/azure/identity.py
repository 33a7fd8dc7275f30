"""Signing in to Microsoft Entra: with a Secret, or as the operator's pod. There is no chain of fallbacks."""

import os
from collections.abc import Mapping
from typing import Any

from azure.core.pipeline.transport import RequestsTransport
from azure.identity import ClientSecretCredential, WorkloadIdentityCredential

from legation.hosts.clouds.azure import errors
from legation.hosts.clouds.provider import BadCredentialsError, CloudBusyError
from legation.hosts.clouds.transport import new_session

_KEYS = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")
_CONNECT_SECONDS = 5
_READ_SECONDS = 20


def new_transport() -> Any:
    made = RequestsTransport(
        session=new_session(),
        connection_timeout=_CONNECT_SECONDS,
        read_timeout=_READ_SECONDS,
        # Left to itself, requests ignores SSL_CERT_FILE.
        connection_verify=os.environ.get("SSL_CERT_FILE") or True,
    )
    made.open()  # on first use, threads would race to do it
    return made


def secret_in(credentials: Mapping[str, bytes] | None) -> str:
    return _value(credentials or {}, "AZURE_CLIENT_SECRET")


def credential_for(credentials: Mapping[str, bytes] | None, authority: str | None, transport: Any) -> Any:
    options = {"authority": authority, "transport": transport, "retry_total": 0, "raw_response_hook": _notice_outage}
    if credentials is None:
        try:
            return WorkloadIdentityCredential(**options)
        except ValueError:
            raise BadCredentialsError(
                "No Secret is named, and the operator's pod has no Azure workload identity. "
                "Name one, or set the chart's serviceAccount.annotations and controller.podLabels."
            ) from None
    if missing := [key for key in _KEYS if not _value(credentials, key)]:
        raise BadCredentialsError(f"The Secret lacks {', '.join(missing)}.")
    try:
        # Discovery would ask the public cloud about an authority that an administrator has already vouched for.
        return ClientSecretCredential(
            *(_value(credentials, key) for key in _KEYS), disable_instance_discovery=True, **options
        )
    except ValueError:
        raise BadCredentialsError("AZURE_TENANT_ID in the Secret is not a tenant's ID or domain.") from None


def _value(credentials: Mapping[str, bytes], key: str) -> str:
    return credentials.get(key, b"").decode(errors="replace").strip()


def _notice_outage(response: Any) -> None:
    # MSAL drops the status, after which throttling looks like a wrong secret.
    if errors.is_transient(status := response.http_response.status_code):
        raise CloudBusyError(f"Microsoft Entra cannot issue a token just now (HTTP {status}).")

"""What each failure of the SDKs means for the caller."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator

from azure.core.exceptions import AzureError, ClientAuthenticationError, ServiceRequestError, ServiceResponseError

from legation.hosts.clouds.provider import BadCredentialsError, CloudBusyError, CloudRefusedError, CloudThrottledError

# It logs a traceback for each error that is not JSON, such as a proxy's. What matters is raised, and translated here.
logging.getLogger("azure").setLevel(logging.ERROR)

_PASSING = {
    "AnotherOperationInProgress",
    "CanceledAndSupersededDueToAnotherOperation",
    "Conflict",
    "ExpiredAuthenticationToken",
    "OperationPreempted",
    "ReferencedResourceNotProvisioned",
    "RetryableError",
    "RetryableErrorDueToAnotherOperation",
    "SecurityRuleConflict",
}
_ROLE = "Check the identity's role, and where it is assigned."
_REMEDIES = {
    "AuthorizationFailed": _ROLE,
    "LinkedAuthorizationFailed": _ROLE,
    "MissingSubscriptionRegistration": "Register Microsoft.Compute and Microsoft.Network in the subscription.",
    "OperationNotAllowed": "Check the subscription's quotas in this location.",
    "QuotaExceeded": "Check the subscription's quotas in this location.",
    "RequestDisallowedByPolicy": "Check the subscription's Azure Policy assignments.",
    "ResourceGroupNotFound": "Check the class's resourceGroup.",
    "ScopeLocked": "Remove the resource lock.",
    "SkuNotAvailable": "Choose another size.",
    "SubscriptionNotFound": "Check the class's subscriptionID.",
}
_TRACE = re.compile(r"(?is)\b(trace|correlation|tracking|request|activity|operation)[ _-]?id\b['\"]?\s*(:|=|is\b).*")


class RejectedError(CloudRefusedError):
    """A refusal that some callers expect, and tell apart by its code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def is_transient(status: int) -> bool:
    return status in (408, 412, 429) or status >= 500


def plain(text: str, secret: str = "") -> str:
    """Azure's words on one line, without the IDs and times that would change a status at every attempt."""
    masked = text.replace(secret, "***") if secret else text
    return " ".join(_TRACE.sub("", masked).split())[:700].rstrip(" .,(")


@contextlib.contextmanager
def translated(doing: str, secret: str) -> Iterator[None]:
    try:
        yield
    except (AzureError, OSError, json.JSONDecodeError) as error:
        # The original may quote a signed URL.
        raise _meaning(error, doing, secret) from None


def _meaning(error: Exception, doing: str, secret: str) -> CloudBusyError | CloudRefusedError:
    # azure-identity reports everything as a failure to authenticate, even a timeout.
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, CloudBusyError):
            return cause
        if isinstance(cause, ServiceRequestError | ServiceResponseError | OSError | json.JSONDecodeError):
            hint = "its certificate is not trusted" if "CERTIFICATE_VERIFY_FAILED" in str(cause) else "no usable reply"
            return CloudBusyError(f"Cannot reach Azure to {doing}: {hint}.")
        cause = cause.__cause__

    status = getattr(error, "status_code", None) or 0
    body = getattr(error, "error", None)
    code = getattr(body, "code", None) or f"HTTP {status}"
    words = plain(getattr(body, "message", None) or str(error), secret)
    if code in _PASSING or is_transient(status):
        return (CloudThrottledError if status == 429 else CloudBusyError)(f"Azure cannot {doing} just now ({code}).")
    if isinstance(error, ClientAuthenticationError):
        source = "the Secret with them" if secret else "the operator's workload identity"
        return BadCredentialsError(f"Azure does not accept the credentials: {words}. Check {source}.")
    if status < 300:
        return CloudBusyError(f"Cannot reach Azure to {doing}: no usable reply.")
    remedy = _REMEDIES.get(code, "Check the class and the host's size.")
    return RejectedError(code, f"Azure refused to {doing}: {code}: {words}. {remedy}")

"""Google's errors, from a request or from its operation, as `CloudBusyError` or `CloudRefusedError`."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError
from google.protobuf.json_format import ParseError

from legation.hosts.clouds.provider import BadCredentialsError, CloudBusyError, CloudRefusedError, CloudThrottledError

# Compute Engine throttles with a 403, so the status alone cannot tell that from a missing permission.
_THROTTLED = {"rateLimitExceeded", "userRateLimitExceeded"}
_BUSY = {"resourceNotReady", "resourceInUseByAnotherResource"}
_PASSING = {
    "INTERNAL_ERROR",
    "RATE_LIMIT_EXCEEDED",
    "RESOURCE_ALREADY_EXISTS",
    "RESOURCE_NOT_READY",
    "RESOURCE_OPERATION_RATE_EXCEEDED",
    "SERVICE_UNAVAILABLE",
}
_CHECK_IDENTITY = "Check the Secret with the key, or without one the operator's workload identity."


class NotFoundError(CloudRefusedError):
    """What the request names is not there."""


class ResourceBusyError(CloudBusyError):
    """The resource is being changed, is in use, or has just been made."""


@contextlib.contextmanager
def translated(doing: str) -> Iterator[None]:
    """The SDK's own messages quote the URL with its request ID, so they are neither used nor chained."""
    try:
        yield
    except GoogleAPICallError as error:
        raise _from_reply(doing, error) from None
    except GoogleAuthError as error:
        if error.retryable or isinstance(error, TransportError) or isinstance(error.__cause__, TransportError):
            raise CloudBusyError(f"Cannot {doing} yet: no access token could be had. {_CHECK_IDENTITY}") from None
        raise BadCredentialsError(
            f"Google Cloud gave no identity ({type(error).__name__}). {_CHECK_IDENTITY}"
        ) from None
    except (OSError, ParseError) as error:
        raise CloudBusyError(f"Cannot {doing} yet: Compute Engine did not answer ({type(error).__name__}).") from None


def failure_of(operation: Any) -> str | None:
    """Why an operation failed, unless it did not, or trying again is the cure."""
    lasting = [error for error in operation.error.errors if error.code not in _PASSING]
    if not lasting:
        return None
    return _explain(lasting[0].code, lasting[0].message)


def from_gke(doing: str, status: int, body: Mapping[str, Any]) -> CloudRefusedError:
    """GKE's errors have a status where Compute Engine's have a list of reasons."""
    error = body["error"] if isinstance(body.get("error"), dict) else {}
    reason = error.get("status") or f"HTTP {status}"
    if status == 401:
        return BadCredentialsError(f"Google Cloud does not accept the credentials ({reason}). {_CHECK_IDENTITY}")
    words = " ".join(error.get("message", "No reason was given").split())[:500].rstrip(".")
    remedy = "Check the class's clusters, that the GKE API is on, and that the identity has container.clusters.get."
    return CloudRefusedError(f"Cannot {doing}. {reason}: {words}. {remedy}")


def _from_reply(doing: str, error: Any) -> CloudBusyError | CloudRefusedError:
    status = error.response.status_code
    first: dict[str, str] = next(iter(error.errors), {})
    reason = first.get("reason") or f"HTTP {status}"
    if status == 401:
        return BadCredentialsError(f"Google Cloud does not accept the credentials ({reason}). {_CHECK_IDENTITY}")
    if status == 409 or reason in _BUSY:
        return ResourceBusyError(f"Cannot {doing} yet: it is busy ({reason}).")
    if status == 429 or reason in _THROTTLED:
        return CloudThrottledError(f"Cannot {doing} yet: Compute Engine is throttling ({reason}).")
    if status == 408 or status >= 500:
        return CloudBusyError(f"Cannot {doing} yet: Compute Engine is unavailable ({reason}).")
    kind = (
        NotFoundError if status == 404 and first else CloudRefusedError
    )  # a bare 404 comes from a proxy or a wrong endpoint
    return kind(f"Cannot {doing}. {_explain(reason, first.get('message', 'No reason was given'))}")


def _explain(code: str, words: str) -> str:
    if "resource.metadata" in words:  # Google quotes an invalid value, and the user-data holds an enrolment code
        words = "The VM's metadata is invalid"
    kind = code.lower()
    if "quota" in kind:
        remedy = "Raise the quota, or free some of it."
    elif "exhausted" in kind:
        remedy = "Try again later, or choose another size, zone or subnetwork."
    elif "forbidden" in kind or "permission" in kind:
        remedy = "Check the role that the class's identity has in that project."
    else:
        remedy = "Check the class's gcp section and the host's size."
    return f"{code}: {' '.join(words.split())[:500].rstrip('.')}. {remedy}"

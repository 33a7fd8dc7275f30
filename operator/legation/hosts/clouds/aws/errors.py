"""What each of AWS's errors means for the caller."""

import re
from dataclasses import dataclass

from botocore import exceptions

from legation.hosts.clouds.provider import (
    BadCredentialsError,
    CloudBusyError,
    CloudRefusedError,
    CloudThrottledError,
    NoCapacityError,
)

_PASSING = {
    "ConcurrentTagAccess",
    "IDPCommunicationError",
    "IncorrectInstanceState",
    "IncorrectState",
}
_THROTTLED = {"EC2ThrottledException", "RequestLimitExceeded", "RequestThrottled", "Throttling", "ThrottlingException"}
_NO_IDENTITY = {
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
# The first comes with the status 500, but trying the same again does not help.
_NO_CAPACITY = {"InsufficientInstanceCapacity", "Unsupported"}
_FORBIDDEN = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
# These differ each time, and would make every repeat of a message look like news.
_PER_REQUEST = re.compile(r"\s*Encoded authorization failure message:.*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Advice:
    """Where a person corrects what a session was made from. The defaults are those of an AgentHostClass."""

    secret: str = "the class's credentialsSecretRef"
    settings: str = "the class's aws section and the host's size"
    endpoint: str = "aws.region, aws.endpointURL and aws.endpointURLs"
    policy: str = "examples/clouds/aws-policy.json"


def code_of(error: Exception) -> str:
    return str(error.response.get("Error", {}).get("Code") or "") if isinstance(error, exceptions.ClientError) else ""


def translate(error: Exception, action: str, advice: Advice) -> CloudBusyError | CloudRefusedError:
    if isinstance(error, exceptions.ClientError):
        return _answered(error, action, advice)
    # The SDK's own words can quote a header or a credential provider's reply, so only the kind of error is passed on.
    kind = type(error).__name__
    if isinstance(error, exceptions.SSLError):
        return CloudBusyError(
            f"TLS to AWS failed for {action}. If it lasts, check {advice.endpoint}, and the certificate."
        )
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return BadCredentialsError(f"The operator has no AWS identity. Give it one, or set {advice.secret}.")
    if isinstance(error, exceptions.InvalidConfigError | FileNotFoundError | PermissionError):
        return BadCredentialsError(
            f"The operator's AWS identity cannot be loaded ({kind}). Check its role and token file."
        )
    if isinstance(error, exceptions.ParamValidationError | exceptions.InvalidRegionError | ValueError):
        return CloudRefusedError(f"{action} could not be sent ({kind}). Check {advice.settings}.")
    return CloudBusyError(f"AWS did not answer {action} ({kind}). If it lasts, check {advice.endpoint}.")


def _answered(error: exceptions.ClientError, action: str, advice: Advice) -> CloudBusyError | CloudRefusedError:
    code = code_of(error)
    words = _PER_REQUEST.sub("", error.response.get("Error", {}).get("Message") or "").strip().rstrip(".")[:500]
    said = f"{code}: {words}"
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code in _NO_CAPACITY and error.operation_name == "RunInstances":
        return NoCapacityError(f"AWS refused {action} ({said}).")
    if (throttled := code in _THROTTLED or status == 429) or code in _PASSING or status >= 500:
        return (CloudThrottledError if throttled else CloudBusyError)(f"AWS put off {action} ({said}).")
    # Under workload identity, the error may be that of the STS call which the SDK makes first.
    if code in _NO_IDENTITY or error.operation_name.startswith("AssumeRole"):
        # Without AWS's words, since a complaint about a signature quotes the session token.
        return BadCredentialsError(
            f"AWS does not accept the credentials ({code}). "
            f"Check the Secret in {advice.secret} or, if there is none, the operator's workload identity."
        )
    if code in _FORBIDDEN:
        remedy = f"Compare the IAM policy with the one in {advice.policy}."
    elif code.endswith("LimitExceeded"):
        remedy = "Free some of the account's quota in this region, or have it raised."
    else:
        remedy = f"Check {advice.settings}."
    return CloudRefusedError(f"AWS refused {action} ({said}). {remedy}")

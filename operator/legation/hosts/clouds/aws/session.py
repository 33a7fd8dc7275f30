"""The only way to AWS: credentials, timeouts and paging. Its errors are those of `provider.py`."""

import re
import threading
from collections.abc import Collection, Mapping
from typing import Any

import boto3
import botocore.utils
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError

from legation import net
from legation.hosts.clouds.aws import errors
from legation.hosts.clouds.provider import BadCredentialsError

Item = dict[str, Any]

_REQUIRED = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_OPTIONAL = "AWS_SESSION_TOKEN"
_ERRORS = (BotoCoreError, ClientError, ResponseParserError, OSError, ValueError)

# A client's own setting would not reach the clients that the SDK makes for itself, to get a workload identity.
botocore.utils.should_bypass_proxies = lambda url: net.proxy_for(url) is None


class _Factory:
    """A boto3 session holds the parsed API models, so it is shared. Unlike its clients, it is not thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._session: Any = None

    def client(self, service: str, region: str, endpoint: str | None, keys: Mapping[str, str]) -> Any:
        config = Config(
            connect_timeout=5,
            read_timeout=20,
            # The caller repeats. A retry in the SDK would sleep, and after a lost reply allocate a second address.
            retries={"mode": "standard", "total_max_attempts": 1},
            defaults_mode="standard",
            ignore_configured_endpoint_urls=True,
        )
        with self._lock:
            self._session = self._session or boto3.Session()
            return self._session.client(service, region_name=region, endpoint_url=endpoint, config=config, **keys)


# Apart, because the search for a workload identity can be slow and happens under the lock.
_WITH_SECRET, _WITH_WORKLOAD_IDENTITY = _Factory(), _Factory()


class Session:
    def __init__(
        self,
        region: str,
        endpoints: Mapping[str, str | None],
        credentials: Mapping[str, bytes] | None,
        advice: errors.Advice,
    ) -> None:
        """A service that is not among `endpoints` has AWS's public address."""
        self._region = region
        self._endpoints = endpoints
        self._advice = advice
        self._factory = _WITH_WORKLOAD_IDENTITY if credentials is None else _WITH_SECRET
        self._keys = {} if credentials is None else _keys(credentials)
        self._clients: dict[str, Any] = {}

    def call(self, action: str, *, tolerate: Collection[str] = (), **parameters: Any) -> Item:
        """Make a call, named as in IAM. The reply is empty after an error whose code is in `tolerate`."""
        service, _, operation = action.partition(":")
        method = re.sub(r"(?<!^)(?=[A-Z])", "_", operation).lower()
        try:
            if (client := self._clients.get(service)) is None:
                client = self._clients[service] = self._factory.client(
                    service, self._region, self._endpoints.get(service), self._keys
                )
            reply: Item = getattr(client, method)(**parameters)
        except _ERRORS as error:
            if isinstance(error, NoCredentialsError):
                self._clients.pop(service, None)  # a client looks for an identity only when it is made
            if errors.code_of(error) in tolerate:
                return {}
            raise errors.translate(error, action, self._advice) from None
        return reply

    def presign_identity(self, headers: Mapping[str, str]) -> str:
        """A URL with which its holder can ask STS who we are, and nothing else, as long as these headers go along."""

        def add_headers(request: Any, **_: Any) -> None:
            for name, value in headers.items():
                request.headers[name] = value

        try:
            # The cluster makes this call, not we, and only to STS's public address.
            client = self._factory.client("sts", self._region, None, self._keys)
            client.meta.events.register("before-sign.sts.GetCallerIdentity", add_headers)
            # STS ignores the expiry, and allows 15 minutes. 60 is what AWS's own tools send.
            return str(client.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET"))
        except _ERRORS as error:
            raise errors.translate(error, "sts:GetCallerIdentity", self._advice) from None

    def listing(self, action: str, key: str, filters: Mapping[str, str], **parameters: Any) -> list[Item]:
        """Every page. A filter that matches nothing is no error, unlike an unknown ID."""
        parameters["Filters"] = [{"Name": name, "Values": [value]} for name, value in filters.items()]
        items: list[Item] = []
        while True:
            page = self.call(action, **parameters)
            items += page.get(key, [])
            if not page.get("NextToken"):
                return items
            parameters["NextToken"] = page["NextToken"]


def _keys(secret: Mapping[str, bytes]) -> dict[str, str]:
    given = {key: value for key in (*_REQUIRED, _OPTIONAL) if (value := secret.get(key, b"").strip())}
    if missing := [key for key in _REQUIRED if key not in given]:
        raise BadCredentialsError(
            f"The Secret lacks {' and '.join(missing)}. It needs {' and '.join(_REQUIRED)}, and may have {_OPTIONAL}."
        )
    if garbled := [key for key, value in given.items() if not re.fullmatch(rb"[!-~]+", value)]:
        raise BadCredentialsError(f"The Secret's {' and '.join(garbled)} must be printable ASCII without spaces.")
    return {key.lower(): value.decode() for key, value in given.items()}

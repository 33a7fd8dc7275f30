"""The hosted registries on loopback: one store of charts behind each one's own way of logging in and refusing."""

import base64
import contextlib
import hashlib
import json
import re
import ssl
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import jwt

from legation import pki
from legation.api import times
from tests.rig.registries import PASSWORD, USER, serving

_VALIDITY = {"now": times.now(), "lifetime": timedelta(days=1)}
_AUTHORITY = pki.new_authority("hosted registries", **_VALIDITY)
CA = _AUTHORITY.certificate.decode()
_ROUTE = re.compile(r"/v2/(?:(?P<name>.+)/(?P<kind>tags|manifests|blobs/uploads|blobs)/(?P<reference>[^/]*))?")


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def login(self):
        scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        return tuple(base64.b64decode(value).decode().split(":", 1)) if scheme == "Basic" else None


def error(status, code, **headers):
    return status, {name.replace("_", "-"): value for name, value in headers.items()}, {"errors": [{"code": code}]}


@contextlib.contextmanager
def listening(answer, *, secure=True):
    """Yields the host and port."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with lock:
                status, headers, content = answer(
                    Request(self.command, url.path, parse_qs(url.query), self.headers, body)
                )
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = serve

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if secure:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        pki.issue(_AUTHORITY, "registry", hosts=["127.0.0.1"], **_VALIDITY).load_into(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with serving(server) as port:
        yield f"127.0.0.1:{port}"


class Registry(contextlib.ExitStack):
    """Needs no login. The next requests get the answers in `interruptions`, if there are any."""

    creates_on_push = True

    def __init__(self):
        super().__init__()
        self.repositories, self.requests, self.interruptions = {}, [], []
        self._content = {}
        self.host = self.enter_context(listening(self._answer))

    def tags(self, repository):
        return sorted(self.repositories.get(repository, ()))

    def refusal(self, request, name, kind):
        return None

    def other(self, request):
        return error(404, "NOT_FOUND")

    def _answer(self, request):
        self.requests.append(request)
        if self.interruptions:
            return self.interruptions.pop(0)
        if not (route := _ROUTE.fullmatch(request.path)):
            return self.other(request)
        name, kind, reference = route.groups()
        if refusal := self.refusal(request, name, kind):
            return refusal
        if name is None:
            return 200, {}, {}
        if request.method == "POST" and self.creates_on_push:
            self.repositories.setdefault(name, {})
        if name not in self.repositories:
            return error(404, "NAME_UNKNOWN")
        return self._serve(request, name, kind, reference)

    def _serve(self, request, name, kind, reference):
        tags, digest = self.repositories[name], f"sha256:{hashlib.sha256(request.body).hexdigest()}"
        match request.method, kind:
            case "GET", "tags":
                return 200, {}, {"name": name, "tags": sorted(tags)}
            case "POST", _:
                return 202, {"Location": f"/v2/{name}/blobs/uploads/{uuid.uuid4()}"}, b""
            case "PUT", _:
                self._content[digest] = request.body
                if kind == "manifests":
                    tags[reference] = digest
                return 201, {}, b""
            case "GET", _ if (found := tags.get(reference, reference)) in self._content:
                return 200, {}, self._content[found]
            case "DELETE", _:
                return self.delete(tags, reference)
        return error(404, "MANIFEST_UNKNOWN")

    def delete(self, tags, reference):
        if not reference.startswith("sha256:"):
            return error(405, "UNSUPPORTED")
        for tag in [tag for tag, digest in tags.items() if digest == reference]:
            del tags[tag]
        return 202, {}, b""


class WithTokens(Registry):
    """Gives a token for just the actions that were asked for, and names the ones that it needs in its challenge."""

    realm = "/token"

    def __init__(self):
        self.granted = {}
        super().__init__()

    def needs(self, method, kind):
        return {"pull"} if method == "GET" else {"pull", "push"}

    def knows(self, login):
        return login == (USER, PASSWORD)

    def refusal(self, request, name, kind):
        needed = self.needs(request.method, kind) if name else set()
        held = self.granted.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if held is not None and needed <= held.get(name, set()):
            return None
        scope = f',scope="repository:{name}:{",".join(sorted(needed))}"' if name else ""
        challenge = f'Bearer realm="https://{self.host}{self.realm}",service="{self.host}"{scope}'
        return error(401, "UNAUTHORIZED", Www_Authenticate=challenge)

    def other(self, request):
        if (request.method, request.path) != ("GET", self.realm):
            return super().other(request)
        return self.grant(request.query.get("scope", ())) if self.knows(request.login) else error(401, "UNAUTHORIZED")

    def grant(self, scopes, field="token"):
        token = uuid.uuid4().hex
        self.granted[token] = {name: set(actions.split(",")) for _, name, actions in (s.split(":") for s in scopes)}
        return 200, {}, {field: token}


class Quay(WithTokens):
    """With nested repositories off. It knows three actions, and deletes by digest for whoever may push."""

    realm = "/v2/auth"

    def grant(self, scopes, field="token"):
        for _, name, actions in (scope.split(":") for scope in scopes):
            if not set(actions.split(",")) <= {"pull", "push", "*"}:
                return error(400, "INVALID_REQUEST")
            if name.count("/") > 1:
                return error(400, "NAME_INVALID")
        return super().grant(scopes, field)


class Acr(WithTokens):
    """Listing tags is an action of its own. A refresh token, given for one of Entra's, logs in in two ways."""

    realm = "/oauth2/token"
    NOBODY = "00000000-0000-0000-0000-000000000000"

    def __init__(self, is_entra_token=lambda token: False):
        self.refresh_tokens, self._is_entra_token = set(), is_entra_token
        super().__init__()

    def new_refresh_token(self):
        token = jwt.encode({"exp": int(time.time()) + 3 * 3600, "jti": uuid.uuid4().hex}, "k" * 32)
        self.refresh_tokens.add(token)
        return token

    def needs(self, method, kind):
        return (
            {"metadata_read"} if kind == "tags" else {"delete"} if method == "DELETE" else super().needs(method, kind)
        )

    def knows(self, login):
        return super().knows(login) or (login and login[0] == self.NOBODY and login[1] in self.refresh_tokens)

    def other(self, request):
        if request.method != "POST":
            return super().other(request)
        form = {name: value for name, (value,) in parse_qs(request.body.decode()).items()}
        match request.path, form.get("grant_type"), form.get("service") == self.host:
            case "/oauth2/exchange", "access_token", True if self._is_entra_token(form["access_token"]):
                return 200, {}, {"refresh_token": self.new_refresh_token()}
            case "/oauth2/token", "refresh_token", True if form["refresh_token"] in self.refresh_tokens:
                return self.grant(form.get("scope", "").split(), "access_token")
        return error(401, "UNAUTHORIZED")


class ArtifactRegistry(WithTokens):
    """It takes Google's access tokens, and keeps a manifest until its tags are deleted."""

    realm = "/v2/token"

    def __init__(self, is_access_token):
        self._is_access_token = is_access_token
        super().__init__()

    def knows(self, login):
        return login and login[0] == "oauth2accesstoken" and self._is_access_token(login[1])

    def delete(self, tags, reference):
        if reference in tags.values():
            return error(400, "GOOGLE_MANIFEST_DANGLING_TAG")
        tags.pop(reference, None)
        return 202, {}, b""


class Ecr(Registry):
    """With its API at `endpoint`. A password lasts twelve hours, and a repository must be made before a push."""

    creates_on_push = False
    credentials = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret-for-loopback"}

    def __init__(self):
        self.passwords, self.calls, self.denied, self.throttled = {}, [], set(), False
        """`passwords` says of each whether it is still valid."""
        super().__init__()
        self.endpoint = f"http://{self.enter_context(listening(self._api, secure=False))}"

    def new_password(self):
        self.passwords[password := uuid.uuid4().hex] = True
        return password

    def refusal(self, request, name, kind):
        user, password = request.login or ("", "")
        if user != "AWS" or password not in self.passwords:
            return 401, {"Www-Authenticate": f'Basic realm="https://{self.host}/",service="ecr.amazonaws.com"'}, b""
        return None if self.passwords[password] else error(403, "DENIED")

    def _api(self, request):
        def failure(kind):
            return 400, {}, {"__type": kind, "message": "As AWS words it."}

        action, parameters = request.headers["X-Amz-Target"].partition(".")[2], json.loads(request.body)
        self.calls.append(action)
        if f"Credential={self.credentials['AWS_ACCESS_KEY_ID']}/" not in request.headers["Authorization"]:
            return failure("UnrecognizedClientException")
        if self.throttled or action in self.denied:
            return failure("ThrottlingException" if self.throttled else "AccessDeniedException")
        if action == "GetAuthorizationToken":
            token = base64.b64encode(f"AWS:{self.new_password()}".encode()).decode()
            return 200, {}, {"authorizationData": [{"authorizationToken": token, "expiresAt": time.time() + 12 * 3600}]}
        if (name := parameters["repositoryName"]) in self.repositories:
            return failure("RepositoryAlreadyExistsException")
        self.repositories[name] = {}
        return 200, {}, {"repository": {"repositoryName": name}}

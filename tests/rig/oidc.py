"""A real OpenID Connect provider, Ory Hydra. It leaves the login form to its operator, so one is served here."""

import contextlib
import http.server
import shutil
import threading
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import requests
import yaml
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from legation import pki
from legation.api import times
from legation.sandbox import programs
from legation.sandbox.cluster import answers
from legation.sandbox.ports import free_port
from tests.rig.guard import needs

CLIENT, SECRET = "legation-console", "a-dummy-client-secret"
_VERSION = "v2.3.0"
_POP = "github.com/gobuffalo/pop/v6=github.com/ory/pop/v6@v6.2.1-0.20241121111754-e5dfc0f3344b"  # from its own go.mod
_SCOPES = "openid email profile offline_access"
_FILES = {"cert": "oidc.crt", "key": "oidc.key"}
_FORM = b'<!doctype html><form method="post"><input name="user" aria-label="User"><button>Sign in</button></form>'


def program(tripwire):
    folder = programs.cache() / f"hydra-{_VERSION}" / "bin"
    needs(folder.exists() or shutil.which("go"), "Go, to build Hydra")
    with tripwire.installing():
        return (
            programs.built_with_go("Hydra", folder, ["github.com/ory/hydra/v2"], _VERSION, tags="sqlite", replace=_POP)
            / "hydra"
        )


class Provider:
    def __init__(self, folder):
        self.url, self._admin = f"https://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self._folder, self.ca = folder, folder / "oidc-ca.crt"

    @property
    def apiserver_flags(self):
        flags = {"issuer-url": self.url, "client-id": CLIENT, "ca-file": self.ca, "username-claim": "email"}
        return [f"--oidc-{name}={value}" for name, value in flags.items()]

    @contextlib.contextmanager
    def running(self, hydra, processes, redirect, id_token_life):
        validity = {"now": times.now(), "lifetime": timedelta(days=1)}
        authority = pki.new_authority("oidc", **validity)
        pair = pki.issue(authority, "oidc", hosts=["127.0.0.1"], **validity)
        self.ca.write_bytes(authority.certificate)
        (self._folder / "oidc.crt").write_bytes(pair.certificate)
        (self._folder / "oidc.key").write_bytes(pair.key)
        tls = {"enabled": True} | {part: {"path": str(self._folder / name)} for part, name in _FILES.items()}
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), self._login_form()) as form:
            threading.Thread(target=form.serve_forever, daemon=True).start()
            self.form_url = f"http://127.0.0.1:{form.server_port}"
            config = {
                # In memory, two requests at once would fail on SQLite's table locks.
                "dsn": f"sqlite://{self._folder}/hydra.db?_fk=true&_journal_mode=WAL&_txlock=immediate&_sync=OFF",
                "secrets": {"system": ["a-dummy-system-secret"]},
                "serve": {
                    "cookies": {"same_site_mode": "Lax"},
                    "public": {"host": "127.0.0.1", "port": urlsplit(self.url).port, "tls": tls},
                    "admin": {"host": "127.0.0.1", "port": urlsplit(self._admin).port},
                },
                "urls": {"self": {"issuer": self.url}}
                | {step: f"{self.form_url}/{step}" for step in ("login", "consent")},
                "oauth2": {"pkce": {"enforced": True}, "hashers": {"pbkdf2": {"iterations": 1}}},
                "ttl": {"id_token": id_token_life},
            }
            (file := self._folder / "hydra.yaml").write_text(yaml.safe_dump(config))
            programs.run([hydra, "migrate", "sql", "up", "--yes", config["dsn"]])
            processes.start("hydra", [hydra, "serve", "all", "--dev", "--sqa-opt-out", f"--config={file}"])
            processes.wait_until("hydra", lambda: answers(f"{self._admin}/health/ready"))
            self._give_signing_keys()
            client = {"client_id": CLIENT, "client_secret": SECRET, "redirect_uris": [redirect]}
            client |= {"grant_types": ["authorization_code", "refresh_token"], "scope": _SCOPES}
            self._call("POST", "clients", client)
            try:
                yield self
            finally:
                processes.stop("hydra", gently=False)
                form.shutdown()

    def withdraw(self, user):
        """As when somebody leaves the company: no token of theirs is renewed."""
        self._call("DELETE", f"oauth2/auth/sessions/consent?subject={user}&all=true")

    def _give_signing_keys(self):
        """Or Hydra makes its own in the first request, which on a busy machine outlasts its write timeout of 10 s."""
        for name in ("hydra.openid.id-token", "hydra.jwt.access-token"):
            key = RSAAlgorithm.to_jwk(rsa.generate_private_key(65537, 2048), as_dict=True)
            self._call("PUT", f"keys/{name}", {"keys": [key | {"kid": name, "alg": "RS256", "use": "sig"}]})

    def _call(self, method, path, body=None):
        answer = requests.request(method, f"{self._admin}/admin/{path}", json=body, timeout=30)
        assert answer.ok, answer.text
        return answer.content and answer.json()

    def _login_form(self):
        call = self._call

        class Form(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                if self.path.startswith("/consent"):
                    asked = call("GET", f"oauth2/auth/requests{self.path}")
                    claims = {"email": asked["subject"], "email_verified": True}
                    self.accept({"grant_scope": asked["requested_scope"], "session": {"id_token": claims}})
                else:
                    self.answer(200, {"Content-Type": "text/html"}, _FORM)

            def do_POST(self):
                posted = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
                self.accept({"subject": posted["user"]})

            def accept(self, body):
                accepted = call("PUT", f"oauth2/auth/requests{self.path.replace('?', '/accept?', 1)}", body)
                self.answer(303, {"Location": accepted["redirect_to"]})

            def answer(self, status, headers, body=b""):
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        return Form

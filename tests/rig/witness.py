"""Loopback servers that record who a Kubernetes client turned out to be, and by which way it came."""

import contextlib
import json
import select
import socket
import socketserver
import ssl
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import jwt

from legation import pki
from legation.api import times
from tests.rig.registries import serving

_VALIDITY = {"now": times.now(), "lifetime": timedelta(days=1)}
AUTHORITY, STRANGER = (pki.new_authority(name, **_VALIDITY) for name in ("hub", "stranger"))


def certificate(name):
    return pki.issue(AUTHORITY, name, **_VALIDITY)


def id_token(subject, seconds):
    return jwt.encode({"sub": subject, "exp": int(time.time()) + seconds}, "k" * 32)


RENEWED = id_token("renewed", 86400)


class _Api(BaseHTTPRequestHandler):
    """An API server that takes any ConfigMap from any token but `refused`, and an OIDC issuer under /issuer."""

    def do_GET(self):
        if self.path == "/issuer/.well-known/openid-configuration":
            self._answer(200, {"token_endpoint": f"https://{self.headers['Host']}/issuer/token"})
        else:
            self._answer(404, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/issuer/token":
            form = parse_qs(body.decode())
            is_good = (form["refresh_token"], form.get("client_secret")) == (["first"], ["s3cret"])
            tokens = {"access_token": "-", "id_token": RENEWED, "refresh_token": "second"}
            return self._answer(200, tokens) if is_good else self._answer(400, {"error": "invalid_grant"})
        prefix, _, rest = self.path.partition("/api/v1/namespaces/")
        peer = self.connection.getpeercert() if isinstance(self.connection, ssl.SSLSocket) else None
        names = {name.lower() for name in self.headers if name.lower().startswith(("impersonate-", "authorization"))}
        seen = {
            "server": self.server.name + prefix,
            "namespace": rest.partition("/")[0],
            "certificate": peer and peer["subject"][-1][0][1],
            "compressed": "gzip" in self.headers.get("Accept-Encoding", ""),
            **{name: " | ".join(self.headers.get_all(name)) for name in names},
        }
        self.server.witness.requests.append(seen)
        if seen.get("authorization") == "Bearer refused":
            return self._answer(401, {"kind": "Status", "apiVersion": "v1", "message": "Unauthorized", "code": 401})
        return self._answer(201, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe"}})

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class _Proxy(socketserver.StreamRequestHandler):
    """HTTP CONNECT or SOCKS5. Whatever is asked for, it leads to the first API server."""

    rbufsize = 0

    def handle(self):
        if (first := self.rfile.read(1)) == b"\5":
            self.rfile.read(self.rfile.read(1)[0])
            self.wfile.write(b"\5\0")
            is_name = self.rfile.read(4)[3] == 3
            host = self.rfile.read(self.rfile.read(1)[0]).decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
            self.rfile.read(2)
            way, welcome = f"SOCKS {host}", b"\5\0\0\1" + bytes(6)
        else:
            lines = [first + self.rfile.readline(), *iter(self.rfile.readline, b"\r\n")]
            logins = [line.split()[-1].decode() for line in lines if line.lower().startswith(b"proxy-authorization")]
            way, welcome = " ".join([lines[0].decode().partition(":")[0], *logins]), b"HTTP/1.1 200 OK\r\n\r\n"
        self.server.witness.ways.append(way)
        self.wfile.write(welcome)
        with socket.create_connection(("127.0.0.1", self.server.witness.ports["one"])) as far:
            other = {far: self.connection, self.connection: far}
            with contextlib.suppress(OSError):
                while chunk := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(chunk)


class Witness(contextlib.ExitStack):
    """`one` and `two` serve 127.0.0.1 and hub.test, `named` only hub.test, and `plain` has no TLS."""

    def __init__(self):
        super().__init__()
        self.requests, self.ways, self.ports = [], [], {}
        both = ["127.0.0.1", "hub.test"]
        for name, hosts in {"one": both, "two": both, "named": ["hub.test"], "plain": None, "proxy": None}.items():
            server = ThreadingHTTPServer(("127.0.0.1", 0), _Proxy if name == "proxy" else _Api)
            server.name, server.witness = name, self
            if hosts:
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=AUTHORITY.certificate.decode())
                context.verify_mode = ssl.CERT_OPTIONAL
                pki.issue(AUTHORITY, name, hosts=hosts, **_VALIDITY).load_into(context)
                server.socket = context.wrap_socket(server.socket, server_side=True)
            self.ports[name] = self.enter_context(serving(server))

    def take(self):
        """The last request since the last call, if there was one."""
        seen = self.requests[-1] | {"way": self.ways[-1] if self.ways else None} if self.requests else None
        self.requests.clear()
        self.ways.clear()
        return seen
